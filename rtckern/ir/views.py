"""Follow a typed value through its views, reshapes and broadcasts, to find its strides."""

from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.node import Node
from rtckern.ir.primitives import BROADCAST, RESHAPE, VIEW
from rtckern.ir.shapes import VECTOR_BYTES, ArraySpec, reshaped_spec, strides_within


class Moved(NamedTuple):
    spec: ArraySpec
    offset: int  # in bytes, from the base's first element


def bases_of(value: Node) -> list[tuple[Node, list[Node]]]:
    """Return each node that a value is a view of, the furthest first, with the moves from there."""
    bases: list[tuple[Node, list[Node]]] = [(value, [])]
    while value.op in (VIEW, RESHAPE, BROADCAST):
        bases.insert(0, (value.args[0], [value, *bases[0][1]]))
        (value,) = value.args
    return bases


def moved(spec: ArraySpec, moves: Sequence[Node]) -> Moved | None:
    """Apply moves to a base's strides. Return None if a reshape needs a copy."""
    offset = 0
    for move in moves:
        shape, strides = move.type.shape, strides_within(spec)
        if move.op is VIEW:
            starts, steps = move.attrs["strides"]
            offset += _dot(starts, strides)
            strides = tuple(_dot([row[n] for row in steps], strides) for n in range(len(shape)))
        elif move.op is BROADCAST:
            strides = strides_within(spec, len(shape))
        elif reshaped := reshaped_spec(spec, shape):
            strides = reshaped.strides
        else:
            return None
        spec = spec._replace(shape=shape, strides=strides)
    return Moved(spec._replace(misalignment=(spec.misalignment + offset) % VECTOR_BYTES), offset)


def _dot(counts: Sequence[int], strides: Sequence[int]) -> int:
    return sum(count * stride for count, stride in zip(counts, strides, strict=True))
