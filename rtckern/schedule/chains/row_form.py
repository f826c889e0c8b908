"""Write a reduction, a scan or an elementwise stage as a row program, which a chain is made of."""

import dataclasses
from weakref import WeakKeyDictionary

from rtckern.ir.affine import variables_of
from rtckern.ir.body import Body, Output
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import TOTAL
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Stage
from rtckern.ir.types import Type

_bodies: WeakKeyDictionary[Body, dict[tuple[bool, ...], Body]] = WeakKeyDictionary()


def as_row_program(stage: Stage, outer_axes: Shape) -> Stage:
    """Return the stage as a row program. An elementwise stage's row is all but its `outer_axes`."""
    body = stage.body
    if body.is_row_program:
        return stage
    others = (n for n, size in enumerate(stage.shape) if size != 1 and n not in outer_axes)
    axes = stage.axes or tuple(others)
    per_row = tuple(variables_of(access.at).isdisjoint(axes) for access in stage.reads)
    known = _bodies.setdefault(body, {})
    if per_row not in known:
        pairs = zip(body.inputs, per_row, strict=True)
        known[per_row] = dataclasses.replace(
            body,
            inputs=tuple(input._replace(per_row=is_per_row) for input, is_per_row in pairs),
            outputs=tuple(map(_with_reduction_inlined, body.outputs)),
            is_row_program=True,
        )
    return stage._replace(body=known[per_row], axes=axes, interior=None)


def _with_reduction_inlined(out: Output) -> Output:
    """Move an output's reduction, and its epilogue, among the body's nodes."""
    if not out.reducer:
        return out
    value = total = Node(out.reducer.op, (out.value,), {}, Type(out.reducer.dtype))
    copies: dict[Node, Node] = {}
    for node in toposort([out.epilogue] if out.epilogue else []):
        args = tuple([copies[arg] for arg in node.args])
        copy = Node(node.op, args, node.attrs, node.type) if args else node
        value = copies[node] = total if node.op is TOTAL else copy
    return Output(out.dtype, value, per_row=True)
