"""Cut a group's loop where its indices change their form, as a stencil's do near the edges."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from rtckern.fusion.jobs import Group, Source, Walk
from rtckern.ir.affine import Affine, IndexMap, loop_index, substituted
from rtckern.ir.geometry import Box, Span, box_shape, whole_box
from rtckern.ir.node import Node

_LEAST_INTERIOR = 0.75  # of the elements
_MOST_REGIONS = 128


class Region(NamedTuple):
    box: Box
    group: Group  # its loop runs over the box, and counts from 0

    def unshifted(self, index: IndexMap) -> IndexMap:
        """A strided index of its own, in the whole loop."""
        return substituted(index, [Affine.of(n).plus(-it.start) for n, it in enumerate(self.box)])


def interior(group: Group, sources: Mapping[Node, Source]) -> Region | None:
    """A region that has most of the elements, and simpler indices than the whole."""
    whole = region = _whole(group)
    while halves := _halves(region, sources):
        region = max(halves, key=_size)
        if _size(region) < _LEAST_INTERIOR * _size(whole):
            return None
    return None if region is whole else region


def regions(group: Group, sources: Mapping[Node, Source]) -> list[Group]:
    """Groups that do the same together, each with the simplest indices; unless there are many."""
    found, waiting = list[Group](), [_whole(group)]
    while waiting and len(found) + len(waiting) <= _MOST_REGIONS:
        halves = _halves(region := waiting.pop(), sources)
        found += [region.group] * (not halves)
        waiting += halves
    return [group] if waiting else found


def _whole(group: Group) -> Region:
    shape: Any = group.shape
    return Region(whole_box(shape), group)


def _halves(region: Region, sources: Mapping[Node, Source]) -> list[Region]:
    box, group = region
    if group.axes or group.is_scatter or not (seams := Walk(group, sources).space.seams):
        return []
    axis, start = seams[0]
    return [_part(region, axis, it) for it in (Span(0, start), Span(start, box[axis].size - start))]


def _part(region: Region, axis: int, span: Span) -> Region:
    box = list(region.box)
    box[axis] = Span(box[axis].start + span.start, span.size)
    shape = box_shape(box)
    axes = [it.plus(span.start * (n == axis)) for n, it in enumerate(loop_index(shape))]
    jobs = tuple(it.moved(axes) for it in region.group.jobs)
    return Region(tuple(box), region.group._replace(shape=shape, jobs=jobs))


def _size(region: Region) -> int:
    return math.prod(box_shape(region.box))
