"""Cut a group's loop where its indices change their form, as a stencil's do near the edges."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from rtckern.fusion.groups import Group, Source, Walk
from rtckern.ir.affine import Affine, IndexMap, loop_index, substituted
from rtckern.ir.geometry import Box, Span, box_shape, whole_box
from rtckern.ir.node import Node

_LEAST_INTERIOR = 0.75  # of the elements
_MOST_REGIONS = 128


class Region(NamedTuple):
    box: Box
    group: Group  # its loop runs over the box, and counts from 0

    def unshifted(self, index: IndexMap) -> IndexMap:
        """Turn a strided index in the region's loop into one in the whole loop."""
        return substituted(
            index, [Affine.of(n).plus(-span.start) for n, span in enumerate(self.box)]
        )


def interior(group: Group, sources: Mapping[Node, Source]) -> Region | None:
    """Return a region that has most of the elements, and simpler indices than the whole."""
    whole = region = _whole(group)
    while halves := _halves(region, sources):
        region = max(halves, key=_size)
        if _size(region) < _LEAST_INTERIOR * _size(whole):
            return None
    return None if region is whole else region


def regions(group: Group, sources: Mapping[Node, Source]) -> list[Group]:
    """Cut a group into parts that each have the simplest indices, unless there would be many."""
    finished, waiting = list[Group](), [_whole(group)]
    while waiting and len(finished) + len(waiting) <= _MOST_REGIONS:
        halves = _halves(region := waiting.pop(), sources)
        if not halves:
            finished.append(region.group)
        waiting += halves
    return [group] if waiting else finished


def _whole(group: Group) -> Region:
    shape: Any = group.shape
    return Region(whole_box(shape), group)


def _halves(region: Region, sources: Mapping[Node, Source]) -> list[Region]:
    box, group = region
    if group.axes or group.is_scatter or not (seams := Walk(group, sources).space.seams):
        return []
    axis, start = seams[0]
    return [
        _part(region, axis, span) for span in (Span(0, start), Span(start, box[axis].size - start))
    ]


def _part(region: Region, axis: int, span: Span) -> Region:
    box = list(region.box)
    box[axis] = Span(box[axis].start + span.start, span.size)
    shape = box_shape(box)
    axes = [index.plus(span.start if n == axis else 0) for n, index in enumerate(loop_index(shape))]
    stores = tuple(store.moved(axes) for store in region.group.stores)
    return Region(tuple(box), region.group._replace(shape=shape, stores=stores))


def _size(region: Region) -> int:
    return math.prod(box_shape(region.box))
