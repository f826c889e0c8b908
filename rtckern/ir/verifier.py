"""The rules that graphs and programs keep. A pass that breaks one is caught before any C is
written."""

import math
from collections.abc import Iterable

from rtckern.errors import BadValue
from rtckern.ir.node import Node
from rtckern.ir.op import Kind
from rtckern.ir.primitives import (
    BATCH,
    BROADCAST,
    CARRY,
    CHECK,
    DOMAIN,
    LOOP,
    RESHAPE,
    RESULT,
    ROUTINE,
    STORE,
    VARIABLE,
    VJP,
)
from rtckern.ir.program import Program, Step, Storage
from rtckern.ir.shapes import broadcast, reduced_shape
from rtckern.ir.structure import STRUCTURE


def verify_graph(nodes: Iterable[Node]) -> None:
    """Raise for the first node that breaks a rule. Either all nodes have types, or none has."""
    for node in nodes:
        fault = _fault_in_arguments(node) if node.type is None else _fault_in_type(node)
        if fault:
            raise BadValue(f"the graph is not valid: {node.op.name} {fault}")


def _fault_in_arguments(node: Node) -> str | None:
    op, args = node.op, node.args
    if op is VJP:
        targets = args[2 * node.attrs["outputs"] :]
        is_valid = targets and all(target.op is VARIABLE for target in targets)
        return None if is_valid else "must end in variables"
    if op is RESULT and [arg.op for arg in args] != [VJP]:
        return "must be that of a vjp"
    if op.kind is Kind.POSITIONAL:
        if not args or args[-1].op is not DOMAIN:
            return "has no index domain"
        args = args[:-1]
    if op.kind is Kind.COMPOSITE:
        return None if STRUCTURE in node.attrs else "has no structure"
    if op not in (DOMAIN, CHECK, BATCH, LOOP) and len(args) != len(op.operands):
        return f"has {len(args)} arguments for {len(op.operands)} operands"
    missing = op.attributes - set(node.attrs)
    return f"has no {min(missing)}" if missing else None


def _fault_in_type(node: Node) -> str | None:
    op, shape = node.op, node.type.shape
    shapes = [arg.type and arg.type.shape for arg in node.args]
    if None in shapes:
        return "has an argument without a type"
    if op.kind is Kind.REDUCTION:
        is_valid = shape == reduced_shape(shapes[0], node.attrs["axis"], keepdims=True)
    elif op is RESHAPE:
        is_valid = math.prod(shape) == math.prod(shapes[0])
    elif op.kind is Kind.MOVEMENT or op is ROUTINE or shapes.count(shape) == len(shapes):
        return None
    else:
        is_valid = all(broadcast(shape, other) == shape for other in shapes)
        if shapes and op not in (BROADCAST, STORE, CARRY) and shape not in shapes:
            is_valid &= all(any(dim in other for other in shapes) for dim in shape)
    return None if is_valid else f"cannot have the shape {shape}, from {shapes}"


def verify_program(program: Program) -> None:
    """Raise for the first step that breaks a rule. The sizes must be plain numbers."""
    unwritten = {*program.buffers_in(Storage.TEMPORARY), *program.buffers_in(Storage.RESULT)}
    unwritten = {name for name in unwritten if program.specs[name].size}
    for number, step in enumerate(program.steps, start=1):
        if fault := _fault_in_buffers(step, program, unwritten) or step.find_fault(program.specs):
            raise BadValue(f"the program is not valid: step {number} {fault}")
        unwritten.difference_update(step.written_buffers)
    if missing := unwritten.intersection(program.buffers_in(Storage.RESULT)):
        raise BadValue(f"the program is not valid: no step writes {min(missing)}")


def _fault_in_buffers(step: Step, program: Program, unwritten: set[str]) -> str | None:
    for name in (*step.read_buffers, *step.written_buffers):
        if name not in program.specs:
            return f"uses the unknown buffer {name}"
    for name in unwritten.intersection(step.read_buffers):
        return f"reads {name} before any step has written it"
    for name in step.written_buffers:
        if program.storage[name] in (Storage.CONSTANT, Storage.IOTA):
            return f"writes the {program.storage[name]} {name}"
    return None
