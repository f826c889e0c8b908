"""The rules that every graph keeps. A pass that breaks one is caught before any C is written."""

from collections.abc import Iterable

from rtckern.errors import BadValue
from rtckern.ir.node import Node
from rtckern.ir.op import Kind
from rtckern.ir.primitives import (
    BATCH,
    BROADCAST,
    CARRY,
    CHECK,
    FRAME,
    LOOP,
    RESHAPE,
    RESULT,
    STORE,
    VARIABLE,
    VJP,
)
from rtckern.ir.shapes import broadcast, element_count, reduced_shape


def verify_graph(nodes: Iterable[Node]) -> None:
    """Raises for the first node that breaks a rule. The nodes all have types, or none has."""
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
        if not args or args[-1].op is not FRAME:
            return "has no frame"
        args = args[:-1]
    if op.kind is Kind.NESTED:
        return None if "form" in node.attrs else "has no form"
    if op not in (FRAME, CHECK, BATCH, LOOP) and len(args) != len(op.operands):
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
        is_valid = element_count(shape) == element_count(shapes[0])
    elif op.kind is Kind.MOVEMENT or shapes.count(shape) == len(shapes):
        return None
    else:
        is_valid = all(broadcast(shape, own) == shape for own in shapes)
        if shapes and op not in (BROADCAST, STORE, CARRY) and shape not in shapes:
            is_valid &= all(any(dim in own for own in shapes) for dim in shape)
    return None if is_valid else f"cannot have the shape {shape}, from {shapes}"
