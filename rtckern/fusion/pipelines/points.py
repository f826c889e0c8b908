"""Turn some of a graph's values into what one point of a torus computes.

Each value gets one *home* on the torus, and whoever needs it elsewhere reads a neighbour.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from rtckern.fusion.nests import is_unit_reshape
from rtckern.fusion.pipelines.placements import MOST_OFFSET, Need, Placement, Placer, ring_of
from rtckern.fusion.pipelines.torus import Torus
from rtckern.ir.affine import IndexMap
from rtckern.ir.graph import Builder
from rtckern.ir.node import Node
from rtckern.ir.primitives import (
    BROADCAST,
    EXTEND,
    LOAD,
    NEIGHBOUR,
    OVERLAY,
    RESHAPE,
    UPDATE,
    VIEW,
)
from rtckern.ir.shapes import Shape
from rtckern.ir.sizes import untraced
from rtckern.ir.tiling import Arc
from rtckern.ir.types import Type
from rtckern.transforms.index_space import IndexSpace

VIEWS = VIEW, RESHAPE, BROADCAST

_THIN = 8  # An overlay is thin if it covers less than one point in so many.


class Read(NamedTuple):
    """A pipeline takes this value from memory. Its index counts from the starts of its arcs."""

    node: Node
    at: IndexMap
    arcs: tuple[Arc, ...]


class Points:
    """`is_input` tells whether a value is to be loaded, and `is_stencil` whether it is computed
    from neighbours. `too_far` gets the stencils that are needed at points which are not near."""

    def __init__(
        self,
        torus: Torus,
        order: Sequence[Node],
        roots: Sequence[Need],
        is_input: Callable[[Node], bool],
        is_stencil: Callable[[Node], bool],
        overwritten: Collection[Node],
    ) -> None:
        self.reads: dict[Read, Node] = {}  # each with its load
        self.too_far: set[Node] = set()
        self._torus, self._builder = torus, Builder()
        self._homes: dict[Node, dict[Placement, Placement]] = {}
        self._values: dict[tuple[Node, Placement], Node] = {}
        self._uniform: set[Node] = set()  # the values that are the same at every point
        self._arrays: dict[Node, list[tuple[Node, Placement]]] = defaultdict(list)  # by value

        placer = Placer(torus, is_stencil)
        wanted: dict[Node, dict[Placement, None]] = defaultdict(dict)
        for root in roots:
            wanted[root.node][root.placement] = None
        steps: list[tuple[Node, Placement, list[Need] | None]] = []
        for node in (node for node in reversed(order) if node in wanted):
            placements = list(wanted[node])
            # A tile can write over an input only if it loads that where it will store it.
            unmoved = [each.unmoved for each in placements if node in overwritten]
            self._homes[node] = self._homes_for(node, [*unmoved, *placements])
            homes = dict.fromkeys(self._homes[node][each] for each in placements)
            if is_stencil(node) and node.op not in VIEWS and _has_repeats(homes):
                self.too_far.add(node)
                homes = dict.fromkeys(list(homes)[:1])
            for home in homes:
                needs = None if is_input(node) else placer.needs(node, home)
                steps.append((node, home, needs))
                for need in needs or ():
                    wanted[need.node][need.placement] = None
        for node, home, needs in () if self.too_far else reversed(steps):
            value = self._loaded(node, home) if needs is None else self._computed(node, home, needs)
            self._values[node, home] = value

    def value(self, need: Need) -> Node:
        """Return the node that gives a value at the point where it is needed."""
        home = self._homes[need.node][need.placement]
        value = self._values[need.node, home]
        if home == need.placement or value in self._uniform:
            return value
        offset = self._offset(need.placement, home)
        if value.op is NEIGHBOUR:
            offset = tuple(map(sum, zip(offset, value.attrs["offset"], strict=True)))
            (value,) = value.args
        if not any(offset):
            return value
        return self._builder.add(NEIGHBOUR, (value,), {"offset": offset}, value.type)

    def extent_of(self, value: Node) -> Shape:
        """Return the shape of the least box, from the torus's origin on, that holds all the arrays
        of a computed value."""
        ends = [0] * len(self._torus.shape)
        for node, home in self._arrays[value]:
            arc_ends = {arc.axis: arc.start + arc.size for arc in self._arcs_of(node, home)}
            for axis, ring in enumerate(self._torus.shape):
                ends[axis] = max(ends[axis], min(arc_ends.get(axis, ring), ring))
        return tuple(ends)

    def _homes_for(self, node: Node, wanted: Sequence[Placement]) -> dict[Placement, Placement]:
        """Give one home to the placements that are near each other."""
        if len(wanted) == 1 or node.op in VIEWS:
            return {placement: placement for placement in wanted}
        clusters: list[list[Placement]] = []
        for placement in wanted:
            near = next((each for each in clusters if self._is_near(each[0], placement)), None)
            if near is None:
                clusters.append(near := [])
            near.append(placement)
        return {each: self._middle(cluster) for cluster in clusters for each in cluster}

    def _is_near(self, first: Placement, second: Placement) -> bool:
        if first.kind != second.kind:
            return False
        distances = (self._distance(first, second, ring) for ring in first.rings)
        return all(-MOST_OFFSET <= distance <= MOST_OFFSET for distance in distances)

    def _middle(self, cluster: Sequence[Placement]) -> Placement:
        """Return the home among some placements that is nearest to the torus's own origin. Arrays
        then stay where they are from one time step to the next, and keep their alignment."""
        first, origins = cluster[0], list(cluster[0].origins)
        for ring in first.rings:
            distances = [self._distance(first, other, ring) for other in cluster]
            step = max(min(-first.origin(ring), max(distances)), min(distances))
            origins[ring] = self._torus.nearest(ring, first.origin(ring) + step)
        return first._replace(origins=tuple(origins))

    def _offset(self, start: Placement, end: Placement) -> Shape:
        rings = start.rings
        return tuple(
            untraced(self._distance(start, end, axis)) if axis in rings else 0
            for axis in range(len(self._torus.shape))
        )

    def _distance(self, start: Placement, end: Placement, ring: int) -> int:
        return self._torus.nearest(ring, end.origin(ring) - start.origin(ring))

    def _computed(self, node: Node, home: Placement, needs: Sequence[Need]) -> Node:
        args, type = tuple(map(self.value, needs)), Type(node.type.dtype)
        if node.op not in (*VIEWS, UPDATE, EXTEND):
            value = self._builder.add(node.op, args, node.attrs, type)
            self._arrays[value].append((node, home))
            if self._uniform.issuperset(args):
                self._uniform.add(value)
            return value
        value = args[0]
        for need, inside in zip(needs[1:], args[1:], strict=True):
            attrs = {"arcs": need.arcs, "is_thin": self._is_thin(need.arcs)}
            value = self._builder.add(OVERLAY, (value, inside), attrs, type)
            self._arrays[value].append((node, home))
        return value

    def _is_thin(self, arcs: Sequence[Arc]) -> bool:
        whole = math.prod(self._torus.shape[arc.axis] for arc in arcs)
        return _THIN * math.prod(arc.size for arc in arcs) < whole

    def _arcs_of(self, node: Node, home: Placement) -> list[Arc]:
        rings = zip(map(ring_of, home.at), node.type.shape, strict=True)
        return [
            self._torus.arc(ring, home.origin(ring), size)
            for ring, size in rings
            if ring is not None
        ]

    def _loaded(self, node: Node, home: Placement) -> Node:
        arcs = self._arcs_of(node, home)
        base, index = node, home.at
        while base.op in (VIEW, BROADCAST) or is_unit_reshape(base):
            ((base, index),) = IndexSpace(self._torus.shape).args((base, index))
        if (read := Read(base, index, tuple(sorted(arcs)))) not in self.reads:
            self.reads[read] = Node(LOAD, (), {"read": read}, Type(base.type.dtype))
        if not arcs:
            self._uniform.add(self.reads[read])
        return self.reads[read]


def _has_repeats(homes: Collection[Placement]) -> bool:
    """Tell whether a value would be computed twice, and not just once for each channel."""
    return len({home.kind for home in homes}) < len(homes)
