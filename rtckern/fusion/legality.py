"""The one test of whether groups that share a loop may be one stage.

They may if each needs the others' results only at the index at which those are found, and if all
that is waited for lies within a *row*. A stage whose threads exchange totals is a *row program*.
"""

import math
from collections.abc import Collection, Sequence

from rtckern.fusion.groups import Group, Store, Walks, written_by
from rtckern.fusion.partition import MOST_OUTPUTS, MOST_REDUCTIONS, accumulators_of
from rtckern.ir.shapes import Shape

_MOST_COLUMN_SUMS = 4
_LONGEST_SEGMENT, _LONGEST_SEGMENTED = 128, 8192  # elements
_MOST_TERMS = 16  # of one reduction, at each step of the loop

ACROSS_ROWS = "an element needs what other rows find"
NO_ROOM = f"a launch has room for {MOST_REDUCTIONS} reductions, or {MOST_OUTPUTS} outputs"


def fused(members: Sequence[Group], walks: Walks, needed_later: Collection[str]) -> Group | str:
    """Return the members as one group, or else say why they cannot be one."""
    stores = [store for member in members for store in member.stores]
    written_inside = written_by(*members)
    writes = {(store.buffer, store.written) for store in stores}
    reads = {
        (source.buffer, index)
        for member in members
        for source, index in walks.reads(member)
        if source.level and source.buffer in written_inside
    }
    if not reads <= writes:
        return "an element needs what another row finds"
    awaited = {buffer for buffer, _ in reads}
    inner = tuple(store for store in stores if store.buffer in awaited)
    kept = tuple(s for s in stores if s.buffer not in awaited or s.buffer in needed_later)
    rows = _rows_of(members[0].shape, stores, inner)
    others = [store for store in stores if store.axes not in (rows, ())]
    segments = {store.axes for store in others if set(store.axes) < set(rows)}
    columns = [store for store in others if store.axes not in segments]
    if any(store.scan for store in others) or not all(_ends_with(rows, axes) for axes in segments):
        return "they run along different axes"
    if any(store.buffer in awaited or not _is_plain_reduction(store) for store in columns):
        return ACROSS_ROWS
    column_axes = {store.axes for store in columns}
    if len(segments) > 1 or len(column_axes) > 1 or len(columns) > _MOST_COLUMN_SUMS:
        return "it reduces other axes"

    along = [store for store in stores if store.axes]
    is_scan = len(along) == 1 and bool(along[0].scan) and not along[0].sorts
    is_reduction = not (inner or others) and all(map(_is_plain_reduction, along))
    is_full = is_reduction and sum(map(accumulators_of, along)) > MOST_REDUCTIONS
    if is_full or len(kept) > MOST_OUTPUTS or any(len(s.terms) > _MOST_TERMS for s in stores):
        return NO_ROOM
    group = Group(members[0].shape, rows, kept, inner, not (is_scan or is_reduction))
    return group._replace(
        column_axes=min(column_axes, default=()), segment_axes=min(segments, default=())
    )


def with_columns_as_rows(group: Group) -> Group | None:
    """Return the group the other way round, if it has sums along both that nothing waits for."""
    if not group.column_axes or group.inner or not set(group.axes).isdisjoint(group.column_axes):
        return None
    along_rows = [store for store in group.stores if store.axes == group.axes]
    if group.segment_axes or len(along_rows) > _MOST_COLUMN_SUMS:
        return None
    turned = group._replace(axes=group.column_axes, column_axes=group.axes)
    return turned if all(map(_is_plain_reduction, along_rows)) else None


def _rows_of(shape: Shape, stores: Sequence[Store], inner: Sequence[Store]) -> Shape:
    """Return the most axes that a total is waited for along or, if none is, the last ones.

    Short rows become the segments of longer ones, if something is reduced along those."""
    awaited = [store.axes for store in stores if store.scan or (store.chain and store in inner)]
    if not awaited:
        return max((store.axes for store in stores), key=lambda axes: (axes[-1:], -len(axes)))
    rows = max(awaited, key=len)
    for axes in (store.axes for store in stores if len(store.axes) > len(rows)):
        short, long = (math.prod(shape[axis] for axis in some) for some in (rows, axes))
        if _ends_with(axes, rows) and short <= _LONGEST_SEGMENT and long <= _LONGEST_SEGMENTED:
            return axes
    return rows


def _is_plain_reduction(store: Store) -> bool:
    """Tell whether a store's total needs no more work once its threads have combined theirs."""
    if not store.chain or store.ends:
        return False
    return not (store.also_at and store.chain[0].type.dtype.kind == "V")


def _ends_with(rows: Shape, segment: Shape) -> bool:
    return rows[-len(segment) :] == segment
