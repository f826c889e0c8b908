"""Differentiate the value of one statement, by the same rules as any graph."""

from collections.abc import Collection

from rtckern.ir.dtypes import DType
from rtckern.ir.nest.statements import Buffer, Place
from rtckern.ir.nest.values import converted, merged, with_leaves
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import (
    COMBINED,
    CONSTANT,
    CONTENTS,
    CONVERT,
    ELEMENT,
    HALF_POWER,
    ROUND,
    VARIABLE,
)
from rtckern.ir.types import Type
from rtckern.loops.unfit import Unfit
from rtckern.ops import core
from rtckern.ops.array import Array
from rtckern.transforms.autodiff import differentiate
from rtckern.transforms.call_type import CallType
from rtckern.transforms.infer import Inference
from rtckern.transforms.lower import Lowering


def has_gradient(dtype: DType) -> bool:
    return dtype.kind in "fc"


def active_nodes(value: Node, active: Collection[Buffer]) -> set[Node]:
    """Return the nodes of a value that carry a gradient to some buffers."""
    nodes: set[Node] = set()
    for node in toposort([value]):
        is_load = node.op is ELEMENT and node.attrs["place"].buffer in active
        follows_active = not (nodes.isdisjoint(node.args) or node.op.is_detach)
        if (is_load or follows_active) and node.type.dtype.kind in "fcV":
            nodes.add(node)
    return nodes


def contributions(value: Node, upstream: Node, active: Collection[Buffer]) -> dict[Place, Node]:
    """Return what a value's gradient adds to that of each element which it reads."""
    (value,) = merged([value])
    varying = active_nodes(value, active)
    inference, typed = Inference(CallType({})), dict[Node, Node]()

    def opaque(node: Node) -> Node:
        dtype = node.type.dtype.widened
        if node.op is CONSTANT:
            return inference.constant(dtype.numpy.type(node.attrs["value"]))
        return Node(CONTENTS, (), {"node": node}, Type(dtype))

    for node in toposort([value], lambda node: node.args if node in varying else ()):
        if node not in varying:
            typed[node] = opaque(node)
        elif node.op is ELEMENT:
            typed[node] = inference.call(VARIABLE, [opaque(node)])
        else:
            typed[node] = _applied(node, [typed[arg] for arg in node.args], inference)
    loads = [node for node in typed if node.op is ELEMENT and node in varying]
    if not loads:
        return {}
    seed, users_ops = opaque(upstream), [node.op for node in varying if node.op.custom]
    gradients = differentiate(
        inference, [typed[value]], [seed], [typed[n] for n in loads], users_ops, ()
    )
    lowered = Lowering(False, False).nodes_for(
        [_guarded(Array(inference, g), seed) for g in gradients]
    )
    return {
        load.attrs["place"]: converted(
            with_leaves(gradient, lambda leaf: leaf.attrs.get("node", leaf)),
            load.type.dtype.widened,
        )
        for load, gradient in zip(loads, lowered, strict=True)
    }


def _applied(node: Node, args: list[Node], inference: Inference) -> Node:
    """Return a lowered op as a typed one."""
    op, first = node.op, Array(inference, args[0])
    if op in (CONVERT, ROUND):
        return first.as_dtype(node.type.dtype.widened).node
    if op is COMBINED and node.attrs["reduction"] in core.SUMS:
        op = core.ADD
    op = core.POWER if op is HALF_POWER else op
    if op.attributes or len(args) != len(op.operands) or op is COMBINED or not op.derivatives:
        raise Unfit(f"{node.attrs.get('reduction', op).name} has no gradient in a compiled loop")
    return inference.call(op, args)


def _guarded(gradient: Array, seed: Node) -> Node:
    """Give 0 for a value that nothing uses, even where its derivative is not finite. It may be the
    branch of a `where` that was not taken."""
    is_safe = all(node.op.is_cheap for node in toposort([gradient.node]) if node.op.code)
    return gradient.node if is_safe else (gradient.wrap(seed) != 0).where(gradient, 0).node
