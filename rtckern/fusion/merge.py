"""Merge the partition's groups into the stages that are launched.

Groups over the same rows become one *row program*, in which a reduction's result never leaves the
chip. Its sums down the columns, such as a weight's gradient, may come along.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from rtckern.fusion.groups import Group, Store, Walk
from rtckern.fusion.partition import MOST_OUTPUTS, MOST_REDUCTIONS, Partition
from rtckern.ir.affine import broadcast_index
from rtckern.ir.primitives import LOOP
from rtckern.ir.shapes import Shape, reduced_shape
from rtckern.transforms.index_space import Indexed, IndexSpace

_MOST_GROUPS = 128  # in one program, which bounds its compile time
_MOST_SKIPPED = 16  # groups that are passed over in search of more, which keeps this pass linear
_MOST_COLUMN_SUMS = 4


def merge(partition: Partition, *, rows: bool, columns: bool) -> list[Group]:
    merger = _Merger(partition, columns)
    groups = merger.programs(partition.groups) if rows else partition.groups
    groups = _stores_into_reductions(groups)
    reasons = ["", *map(merger.reason, groups, groups[1:])]
    return [group._replace(reason=reason) for group, reason in zip(groups, reasons, strict=False)]


class _Merger:
    def __init__(self, partition: Partition, takes_columns: bool) -> None:
        self._sources = partition.sources
        self._has_temporaries = any(source.level for source in partition.sources.values())
        self._takes_columns = takes_columns
        self._walk = cache(lambda group: Walk(group, self._sources))
        self._loads = cache(self._temporaries_loaded)
        self._is_apart = cache(self._has_scan_or_loop)
        self._readers = self._count_readers(partition.groups)

    def programs(self, groups: Sequence[Group]) -> Iterator[Group]:
        waiting = list(groups)
        while waiting:
            before, members, after = self._gather(waiting)
            if len(members) > 1 and _written(members) & self._read(members):
                yield from self.programs(before)
                yield self._program(members)
                waiting = after
            else:
                yield waiting.pop(0)

    def reason(self, before: Group, group: Group) -> str:
        needed = self._read([group])
        if stores := [store for store in before.stores if store.buffer in needed]:
            what = " and ".join(dict.fromkeys(map(_noun, stores)))
            return f"it needs the {what} that an earlier launch finds"
        if group.is_scatter or before.is_scatter:
            return "a scatter has a launch to itself"
        if group.updates_in_place and before.updates_in_place:
            return "each assignment writes its own part of the array"
        if group.is_scan or before.is_scan:
            return "a launch has one scan, and no reduction beside it"
        if group.shape != before.shape:
            return "it loops over another shape"
        if group.axes != before.axes:
            return "it reduces other axes"
        return f"a launch has room for {MOST_REDUCTIONS} reductions, or {MOST_OUTPUTS} outputs"

    def _gather(self, groups: Sequence[Group]) -> tuple[list[Group], list[Group], list[Group]]:
        """Gather a row program from the first group on. Return the groups before, in and after
        it."""
        before: list[Group] = []
        members, after = [groups[0]], list[Group]()
        for number, group in enumerate(groups[1:], start=1):
            is_over = len(members) == _MOST_GROUPS or len(before) + len(after) == _MOST_SKIPPED
            if (
                is_over
                or group.updates_in_place
                or not members[0].axes
                or self._is_apart(members[0])
            ):
                return before, members, [*after, *groups[number:]]
            needed = self._read([group])
            if needed & _written(after):
                after.append(group)
            elif not self._is_apart(group) and (joined := self._joined(group, members)):
                members.append(joined)
            else:
                (after if needed & _written(members) else before).append(group)
        return before, members, after

    def _joined(self, group: Group, members: Sequence[Group]) -> Group | None:
        """Return the group as a part of the program, if it can be one."""
        if group.shape != members[0].shape:
            lifted = (
                _for_each_row(group, members[0])
                if self._read([group]) & _written(members)
                else None
            )
            return lifted and self._joined(lifted, members)
        return group if self._joins(group, members) else None

    def _joins(self, group: Group, members: Sequence[Group]) -> bool:
        shape, axes = members[0].shape, members[0].axes
        kept = tuple(n for n, size in enumerate(shape) if size != 1 and n not in axes)
        sums = [member for member in members if member.axes not in (axes, ())]
        if self._read([group]) & _written(sums):
            return False
        buffers, writes = (
            _written(members),
            {(store.buffer, store.written) for member in members for store in member.stores},
        )
        for node, index in self._loads(group):
            if (buffer := self._sources[node].buffer) in buffers and (buffer, index) not in writes:
                return False
        if group.axes in (axes, ()):
            return True
        has_room = sum(len(member.stores) for member in (group, *sums)) <= _MOST_COLUMN_SUMS
        is_like_others = all(total.axes == group.axes for total in sums)
        crosses_rows = not set(kept).isdisjoint(group.axes)
        return self._takes_columns and has_room and is_like_others and crosses_rows

    def _program(self, members: Sequence[Group]) -> Group:
        first, needed = members[0], self._readers - self._count_readers(members)
        stores, read = [store for member in members for store in member.stores], self._read(members)
        inner = tuple(store for store in stores if store.buffer in read)
        stored = tuple(
            store for store in stores if store.buffer not in read or store.buffer in needed
        )
        columns = next(
            (member.axes for member in members if member.axes not in (first.axes, ())), ()
        )
        return first._replace(stores=stored, inner=inner, column_axes=columns)

    def _temporaries_loaded(self, group: Group) -> list[Indexed]:
        loads = self._walk(group).loads if self._has_temporaries else ()
        return [(node, index) for node, index in loads if self._sources[node].level]

    def _has_scan_or_loop(self, group: Group) -> bool:
        """Tell whether a group has a scan or a loop. A row program's steps can hold neither."""
        return group.is_scan or any(node.op is LOOP for node, _ in self._walk(group).order)

    def _count_readers(self, groups: Sequence[Group]) -> Counter[str]:
        return Counter(buffer for group in groups for buffer in self._read([group]))

    def _read(self, groups: Sequence[Group]) -> set[str]:
        loaded = {self._sources[node].buffer for group in groups for node, _ in self._loads(group)}
        return loaded.union(store.base for group in groups for store in group.stores if store.base)


def _stores_into_reductions(groups: Iterable[Group]) -> list[Group]:
    """Merge plain stores into a reduction of their level and shape, so that they share its
    reads."""
    merged: list[Group] = []
    reductions: dict[tuple[int, Shape], int] = {}
    for group in groups:
        key = group.level, group.shape
        if group.inner or (merged and merged[-1].level != group.level):
            reductions.clear()
        if not (group.axes or group.updates_in_place) and key in reductions:
            reduction = merged[reductions[key]]
            merged[reductions[key]] = reduction._replace(stores=reduction.stores + group.stores)
            continue
        if group.axes and not (group.inner or group.is_scan):
            reductions.setdefault(key, len(merged))
        merged.append(group)
    return merged


def _written(groups: Sequence[Group]) -> set[str]:
    return {store.buffer for group in groups for store in group.stores}


def _for_each_row(group: Group, program: Group) -> Group | None:
    """Move a group that has one element for each of a row program's rows into that program's
    loop."""
    rows = reduced_shape(program.shape, program.axes, keepdims=True)
    if group.axes or math.prod(group.shape) != math.prod(rows):
        return None
    space = IndexSpace(program.shape)
    axes = space.reshaped(broadcast_index(space.loop, rows), rows, group.shape)
    if not all(axis.is_strided for axis in axes):
        return None
    stores = tuple(store.moved(axes)._replace(axes=program.axes) for store in group.stores)
    return group._replace(shape=program.shape, axes=program.axes, stores=stores)


def _noun(store: Store) -> str:
    node = store.chain[0] if store.chain else store.scan
    return (node.op.noun or node.op.name) if node else "value"
