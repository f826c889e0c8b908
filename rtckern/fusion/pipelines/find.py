"""Find a lowered graph's pipelines, and what each has to leave in memory.

A value's *level* counts the pipelines that must end before it can be had. A total, a gather or a
far element of a stencil's result ends one.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from rtckern.fusion.nests import is_unit_reshape
from rtckern.fusion.pipelines.placements import Need, Placement, pieces_of
from rtckern.fusion.pipelines.points import VIEWS, Points, Read
from rtckern.fusion.pipelines.torus import MOST_CHANNELS, Torus
from rtckern.ir.affine import ZERO, Affine, IndexMap
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import (
    ARGUMENT,
    BROADCAST,
    CONSTANT,
    CONVERT,
    EXTEND,
    LOAD,
    NEIGHBOUR,
    STORE,
    UPDATE,
    VIEW,
)
from rtckern.ir.shapes import Shape
from rtckern.ir.tiling import Arc
from rtckern.ops.core import ORDER_FREE, SUMS
from rtckern.transforms.call_type import CHECKS

_MOST_TRIES = 4  # Each one cuts the pipelines at the values that the last could not place.


class Write(NamedTuple):
    """A value that a pipeline leaves in memory, for a node of the graph or one of its channels."""

    target: Node
    at: IndexMap
    arcs: tuple[Arc, ...]
    value: Node
    reduction: Op | None = None


class Pipeline(NamedTuple):
    torus: Torus
    reads: list[Read]
    writes: list[Write]
    extent_of: Callable[[Node], Shape]


class _Root(NamedTuple):
    write: Write  # whose value is still the graph's
    need: Need


def is_local(node: Node) -> bool:
    """Tell whether a tile can compute a value. A halo holds arbitrary numbers, which a user's own
    code must never see."""
    op = node.op
    if node.carries or node.type.dtype.kind == "V":
        return False
    if op.kind is Kind.POINTWISE:
        return not op.custom
    if op is UPDATE:
        spans = zip(node.attrs["box"], node.type.shape, strict=True)
        return all(span.step == 1 or size <= MOST_CHANNELS for span, size in spans)
    if op is EXTEND:
        return pieces_of(node) is not None
    return op in (VIEW, BROADCAST, ARGUMENT, CONSTANT, CONVERT) or is_unit_reshape(node)


def find_pipelines(order: Sequence[Node], least_points: int) -> list[Pipeline]:
    stencils: set[Node] = set()
    for node in order:
        is_moved = node.op in (VIEW, EXTEND) or not stencils.isdisjoint(node.args)
        if is_moved and math.prod(node.type.shape) >= least_points and is_local(node):
            stencils.add(node)
    if not stencils:
        return []
    torus, in_memory = Torus.of(order, stencils), set[Node]()
    for _ in range(_MOST_TRIES):
        finder = _Finder(order, torus, stencils, in_memory)
        if not finder.too_far:
            return finder.pipelines
        in_memory |= finder.too_far
    return []


class _Finder:
    """`stencils` are the large values that come of moved ones. Those `in_memory` end a level."""

    def __init__(
        self, order: Sequence[Node], torus: Torus, stencils: set[Node], in_memory: set[Node]
    ) -> None:
        self.pipelines: list[Pipeline] = []
        self.too_far: set[Node] = set()
        self._torus, self._stencils, self._in_memory = torus, stencils, in_memory
        self._order = order
        self._levels: dict[Node, int] = {}
        self._ready: dict[Node, int] = {}  # the first level that can use each value
        self._downstream: set[Node] = set()  # of a stencil, or of a large array's slice
        by_level: dict[int, list[Node]] = {}
        for node in order:
            by_level.setdefault(self._add_level(node), []).append(node)
        self._needed = {node for node in order if node.op is STORE}  # outside the pipelines
        for level in sorted(by_level, reverse=True):
            self._visit(level, by_level[level])

    def _add_level(self, node: Node) -> int:
        level = self._levels[node] = max((self._ready[arg] for arg in node.args), default=0)
        is_slice = node.op is VIEW and self._torus.axes_of(node.args[0].type.shape)
        if node in self._stencils or is_slice or not self._downstream.isdisjoint(node.args):
            self._downstream.add(node)
        ends_level = node in self._downstream and (node in self._in_memory or not is_local(node))
        self._ready[node] = level + ends_level
        return level

    def _visit(self, level: int, nodes: Sequence[Node]) -> None:
        """Make a pipeline of a level if it has one, and note what the level needs from outside."""
        needed, roots = set(self._needed), list[_Root]()
        for node in (node for node in reversed(nodes) if node in needed):
            if node_roots := list(self._roots_for(node, level)):
                roots[:0] = node_roots
            else:
                needed.update(node.args)
        if roots and (pipeline := self._pipeline(roots, level)):
            self.pipelines.append(pipeline)
            self._needed = needed.union(read.node for read in pipeline.reads)
            return
        for node in (node for node in reversed(nodes) if node in self._needed):
            self._needed.update(node.args)

    def _pipeline(self, roots: Sequence[_Root], level: int) -> Pipeline | None:
        def is_stencil(node: Node) -> bool:
            return node in self._stencils and not is_input(node)

        def is_input(node: Node) -> bool:
            if not is_local(node):
                return True
            if node in self._in_memory or (node in self._stencils and node.op not in VIEWS):
                return self._levels[node] < level
            return self._is_costly_table(node)

        names = {write.target.attrs["name"] for write, _ in roots if write.target.op is STORE}
        overwritten = {x for x in self._order if not x.args and x.attrs.get("name") in names}
        needs = [root.need for root in roots]
        points = Points(self._torus, self._order, needs, is_input, is_stencil, overwritten)
        awaited = (read.node for read in points.reads if read.node in self._downstream)
        too_far = points.too_far.union(node for node in awaited if self._levels[node] == level)
        if too_far:
            self.too_far |= too_far
            return None
        writes = [write._replace(value=points.value(need)) for write, need in roots]
        nodes = toposort(write.value for write in writes)
        reads = [node.attrs["read"] for node in nodes if node.op is LOAD]
        tapped = {node.args[0] for node in nodes if node.op is NEIGHBOUR}
        # A lone stencil gains only if it writes its own input, which would otherwise need a copy.
        if all(x.op is LOAD and x.attrs["read"].node not in overwritten for x in tapped):
            return None
        return Pipeline(self._torus, reads, writes, points.extent_of)

    def _is_costly_table(self, node: Node) -> bool:
        """Tell whether a value is small and costly, as a damping profile is."""
        shape = node.type.shape
        is_costly = node.op.kind is Kind.POINTWISE and not node.op.is_cheap
        is_table = math.prod(shape) > 1 and self._torus.axes_of(shape) is None
        return is_costly and is_table and node not in self._downstream

    def _roots_for(self, node: Node, level: int) -> Iterator[_Root]:
        """Yield the writes by which the pipeline of a level can give a value, if it can."""
        if node.op not in VIEWS and self._is_in_tiles(node, level):
            yield from self._whole(node, node)
        elif len(node.args) == 1 and self._is_in_tiles(source := node.args[0], level):
            if node.op is STORE and _is_plain_store(node):
                yield from self._whole(node, source)
            elif node.op is VIEW and self._torus.axes_of(node.type.shape) is None:
                yield from self._slice(node, source)
            elif _is_plain_total(node):
                totals = list(self._whole(node, source))
                for write, need in totals if len(totals) == 1 else ():
                    index = (ZERO,) * len(node.type.shape)
                    yield _Root(write._replace(at=index, reduction=node.op), need)

    def _is_in_tiles(self, node: Node, level: int) -> bool:
        is_ours = node in self._stencils and self._levels[node] == level
        return is_ours and self._torus.axes_of(node.type.shape) is not None

    def _whole(self, target: Node, value: Node) -> Iterator[_Root]:
        shape, rank = value.type.shape, len(self._torus.shape)
        axes = list(zip(self._torus.axes_of(shape) or (), shape, strict=True))
        arcs = tuple(Arc(ring, 0, size) for ring, size in axes if ring is not None)
        places = (
            map(Affine, range(size)) if ring is None else [Affine.of(ring)] for ring, size in axes
        )
        for index in itertools.product(*places):
            yield _Root(
                Write(target, index, arcs, value), Need(value, Placement.whole(index, rank))
            )

    def _slice(self, view: Node, source: Node) -> Iterator[_Root]:
        """Yield the write of a small box of one channel, such as a probe."""
        rings, shape = self._torus.axes_of(source.type.shape) or (), view.type.shape
        written, index, arcs = [ZERO] * len(shape), list[Affine](), list[Arc]()
        for ring, start, steps in zip(rings, *view.attrs["strides"], strict=True):
            moving = [axis for axis, step in enumerate(steps) if step]
            if ring is None and not moving:
                index.append(Affine(start))
                continue
            if ring is None or [steps[axis] for axis in moving] not in ([], [1]):
                return
            if moving and written[moving[0]] != ZERO:
                return
            index.append(Affine.of(ring))
            arcs.append(Arc(ring, start, shape[moving[0]] if moving else 1))
            for axis in moving:
                written[axis] = Affine.of(ring)
        if all(size == 1 or part.terms for size, part in zip(shape, written, strict=True)):
            need = Need(source, Placement.whole(tuple(index), len(arcs)))
            yield _Root(Write(view, tuple(written), tuple(arcs), source), need)


def _is_plain_store(store: Node) -> bool:
    is_output = store.attrs["name"] != CHECKS and not store.attrs.get("is_awaited")
    return is_output and store.type.shape == store.args[0].type.shape


def _is_plain_total(node: Node) -> bool:
    is_plain = node.op in ORDER_FREE or node.op in SUMS
    return is_plain and node.op.kind is Kind.REDUCTION and math.prod(node.type.shape) == 1
