"""A tiled stage computes several stencils in turn, each tile with a halo of its own.

Its shape is a *torus*: every axis is a ring, so a periodic edge is a neighbour like any other. An
array covers an *arc* of each ring. Outside its arcs a value is arbitrary, and no result uses it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.node import Node
from rtckern.ir.primitives import NEIGHBOUR
from rtckern.ir.shapes import Shape


class Arc(NamedTuple):
    """Some consecutive points of one ring. They may pass its end, and go on from its start."""

    axis: int
    start: int
    size: int


class Cover(NamedTuple):
    """Says where on the torus an access lies. Its index counts from the starts of the arcs."""

    arcs: tuple[int, ...]  # by their numbers; it is broadcast along the other axes
    hole: tuple[int, ...] = ()  # the arcs of a box whose elements nothing uses, if there is one


class Tiling(NamedTuple):
    arcs: tuple[Arc, ...]
    reads: tuple[Cover, ...]
    writes: tuple[Cover, ...]
    order: Shape  # the axes in most of its arrays' memory, from the slowest to the fastest

    def shape_of(self, cover: Cover, rank: int) -> Shape:
        sizes = {self.arcs[number].axis: self.arcs[number].size for number in cover.arcs}
        return tuple(sizes.get(axis, 1) for axis in range(rank))


class Reach(NamedTuple):
    """Says how far around a result's point a value is needed, along each axis.

    One side is negative if the value is needed only beyond the point, on the other side."""

    before: Shape
    after: Shape

    @classmethod
    def of_one_point(cls, rank: int) -> "Reach":
        return cls((0,) * rank, (0,) * rank)

    def moved(self, offset: Shape) -> "Reach":
        return Reach(
            tuple(side - step for side, step in zip(self.before, offset, strict=True)),
            tuple(side + step for side, step in zip(self.after, offset, strict=True)),
        )

    def joined(self, other: "Reach") -> "Reach":
        return Reach(
            tuple(map(max, self.before, other.before)), tuple(map(max, self.after, other.after))
        )


def reaches_of(nodes: Sequence[Node], results: Sequence[Node], rank: int) -> dict[Node, Reach]:
    """Return the reach of each of a tiled body's nodes, which come in order."""
    reaches = dict.fromkeys(results, Reach.of_one_point(rank))
    for node in reversed(nodes):
        reach = reaches[node].moved(node.attrs["offset"]) if node.op is NEIGHBOUR else reaches[node]
        for arg in node.args:
            known = reaches.setdefault(arg, reach)
            if known != reach:
                reaches[arg] = known.joined(reach)
    return reaches
