"""The fast path of `foreach`: guards for each array, and the rest at once for all of them."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtckern.frontend.trace import Static, static_key
from rtckern.ir.dtypes import UINT8
from rtckern.ir.shapes import VECTOR_BYTES, dense_spec
from rtckern.runtime.captures import capturing_stream
from rtckern.runtime.context import Context
from rtckern.runtime.fast_path.generic_launch import settings_of
from rtckern.runtime.lists.arguments import Lists
from rtckern.runtime.lists.execute import Joined, ListOutcome
from rtckern.runtime.overlap import writes_are_apart
from rtckern.runtime.view import View
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.util.picking import picker


class ListFastPath:
    """Repeats an earlier call. `given` is that call as the user made it, and `read` is its
    reading."""

    def __init__(
        self, given: Lists, read: Lists, outcome: ListOutcome, joined: Joined, context: Context
    ) -> None:
        library, guard = context.library, context.library.guard
        assert guard is not None
        self._library, self._device, self._tables = library, context.device, joined.tables
        traits = {entry.planned.interface.traits for entry in joined.prepared}
        settings = (setting for each in traits for setting in settings_of(context, each))
        self._conditions, self._address_of = (*guard.conditions, *settings), guard.address
        self._partition = context.device.partition_of(context.stream)
        self._is_recording = library.recording_test(list(given.items())) or bool
        self._current_stream = None if context.is_host else library.stream_getter(context.device)

        items, kinds = list(given.items()), list(read.items())
        self._types = list(map(type, items))
        self._statics = {n: kind.key for n, kind in enumerate(kinds) if isinstance(kind, Static)}
        self._positions = [n for n, kind in enumerate(kinds) if isinstance(kind, View)]
        views, count = joined.slots[: len(self._positions)], len(self._positions)
        slots = {id(slot): number for number, slot in enumerate(joined.slots)}
        # An array that is passed twice, as for an update in place, is looked at once.
        firsts: dict[int, int] = {}
        same = [
            firsts.setdefault(id(items[position]), n) for n, position in enumerate(self._positions)
        ]
        self._repeated = [(n, first) for n, first in enumerate(same) if n != first]
        self._distinct = list(firsts.values())
        checks = [
            (number, *check)
            for number, n in enumerate(self._distinct)
            for check in guard.checks(items[self._positions[n]], False)
        ]
        checked, self._getters, self._expected = zip(*checks, strict=True)
        self._pick_checked = picker(checked)
        distinct = [items[self._positions[n]] for n in self._distinct]
        self._joint_check = guard.joint_check and guard.joint_check(distinct, False)
        self._distinct_of = np.searchsorted(self._distinct, same)

        self._written = [slots[id(view)] for view in outcome.written]
        specs = [view.spec for view in views]
        self._misalignments = np.array([spec.misalignment for spec in specs])
        self._is_empty = np.array([not spec.size for spec in specs])
        self._in_place, self._compared = _in_place_and_rest(views, joined, self._written)
        self._reaches = (
            np.array([specs[n].reach for n in self._compared], np.int64).reshape(-1, 2).T
        )
        self._is_written = np.isin(self._compared, self._written)

        self._results = [
            [slots[id(view)] for view in result] if isinstance(result, list) else slots[id(result)]
            for result in outcome.results
        ]
        outputs = {
            n
            for result in self._results
            for n in (result if isinstance(result, list) else [result])
        }
        others = range(count, len(joined.slots))
        self._constants = {n: joined.slots[n] for n in others if n not in outputs}
        self._fresh = [n for n in others if n in outputs]
        allocated = [joined.slots[n].spec for n in self._fresh]
        if scratch := joined.tables.scratch_bytes:
            self._fresh.append(len(joined.slots))
            allocated.append(dense_spec((scratch,), UINT8))
        allocators = {spec: library.allocator(spec, context.memory) for spec in set(allocated)}
        self._allocators = [allocators[spec] for spec in allocated]
        self._known = np.zeros(len(joined.slots) + 1, np.int64)
        self._known[list(self._constants)] = [
            constant.pointer for constant in self._constants.values()
        ]

    def __call__(self, lists: Lists) -> list[Any] | None:
        """Return the results, or None if this call differs."""
        items = list(lists.items())
        if list(map(type, items)) != self._types:
            return None
        if any(static_key(items[n]) != key for n, key in self._statics.items()):
            return None
        arrays = [items[n] for n in self._positions]
        distinct = [arrays[n] for n in self._distinct]
        if any(arrays[n] is not arrays[first] for n, first in self._repeated):
            return None
        if any(setting() != expected for setting, expected in self._conditions):
            return None
        actual = map(operator.call, self._getters, self._pick_checked(distinct))
        if self._is_recording() or not all(map(operator.eq, actual, self._expected)):
            return None
        if self._joint_check and not self._joint_check(*distinct):
            return None
        given = np.array([*map(self._address_of, distinct)], np.int64)[self._distinct_of]
        stream = self._current_stream() if self._current_stream else DEFAULT_STREAM
        if not (self.allows(given) and self._can_launch_on(stream)):
            return None
        try:
            if (scalars := self._tables.packed_scalars(lists.operands)) is None:
                return None
            fresh = [allocate() for allocate in self._allocators]
        except Exception:  # the full path tries again, and says what is wrong
            return None
        addresses = self._known.copy()
        addresses[: len(given)], addresses[self._fresh] = given, [*map(self._address_of, fresh)]
        self._tables.launch(addresses, scalars, stream)
        if self._written:
            self._library.note_write([arrays[n] for n in self._written])
        slots = dict(enumerate(arrays)) | dict(zip(self._fresh, fresh, strict=True))
        return [
            [slots[n] for n in result] if isinstance(result, list) else slots[result]
            for result in self._results
        ]

    def _can_launch_on(self, stream: int) -> bool:
        """Tell whether this path may launch. Only the full one raises an earlier fault, or keeps
        memory alive for a graph."""
        device = self._device
        if device.status.shared.fault or device.may_be_capturing(stream):
            return False
        is_captured = self._current_stream is None and capturing_stream(device) is not None
        return not is_captured and device.partition_of(stream) == self._partition

    def allows(self, addresses: np.ndarray[Any, Any]) -> bool:
        is_aligned = (addresses % VECTOR_BYTES == self._misalignments) & (addresses != 0)
        starts, ends = addresses[self._compared] + self._reaches
        return bool(
            (is_aligned | self._is_empty).all()
            and (addresses[self._in_place[0]] == addresses[self._in_place[1]]).all()
            and (not self._written or writes_are_apart(starts, ends, self._is_written))
        )


def _in_place_and_rest(
    views: Sequence[View], joined: Joined, written: Sequence[int]
) -> tuple[Any, Any]:
    """Return the pairs of an operand and the output in its place, and then all other arrays."""
    slots, pairs, outs = {id(view): n for n, view in enumerate(views)}, [], set(written)
    for prepared in joined.prepared:
        of_entry = [slots[id(view)] for view in prepared.views.values() if id(view) in slots]
        places = {(views[n].pointer, views[n].spec): n for n in of_entry if n in outs}
        matches = (
            (n, places.get((views[n].pointer, views[n].spec))) for n in of_entry if n not in outs
        )
        pairs += [(n, out) for n, out in matches if out is not None]
    covered = {n for n, _ in pairs}
    rest = [n for n, view in enumerate(views) if view.spec.size and n not in covered]
    return np.array(pairs, np.intp).reshape(-1, 2).T, np.array(rest, np.intp)
