"""Note the calls that a loop makes, so that its gradient can repeat them from checkpoints.

The log holds no arrays. Each array has a *slot*, and the loop's inputs have the first ones.
"""

import math
import weakref
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.scripts.tapes import (
    Called,
    Gradients,
    active_among,
    backward_of,
    is_float_array,
    results_of,
)
from rtckern.runtime.view import Library

Slots = dict[int, Any]


class _Call(NamedTuple):
    dispatcher: Dispatcher
    operands: Sequence[int]
    results: Sequence[int]


class CallLog:
    """None of the calls may write its operands."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self._calls: list[_Call] = []
        self._constants: Slots = {}  # numbers, and any array that is neither an input nor a result
        self._is_float: list[bool] = []  # for each slot
        # An array's id may pass to another once the array is gone.
        self._alive = weakref.WeakValueDictionary[int, Any]()
        self._slots: dict[int, int] = {}
        for array in inputs:
            self._new_slot(array)

    def note(self, dispatcher: Dispatcher, operands: Sequence[Any], results: Sequence[Any]) -> None:
        given = [self._operand_slot(operand) for operand in operands]
        self._calls.append(_Call(dispatcher, given, list(map(self._new_slot, results))))

    def slot_of(self, array: Any) -> int | None:
        return self._slots[id(array)] if id(array) in self._alive else None

    def repeat(self, inputs: Sequence[Any], outputs: Sequence[int]) -> list[Any]:
        """Make the calls again on other inputs, and return the arrays in some slots."""
        calls, slots = self._needed_for(outputs), self._constants | dict(enumerate(inputs))
        for call in calls:
            self._make(call, slots)
        return [slots[output] for output in outputs]

    def gradients(
        self, inputs: Sequence[Any], seeds: Slots, are_wanted: Sequence[bool], library: Library
    ) -> list[Any]:
        """Return the gradient of each wanted input that the `seeds` reach, and else None.

        The calls are cut into as many segments as each has calls. Only the arrays that pass from
        one segment to the next are kept, and then those of one segment at a time."""
        calls = self._needed_for(seeds)
        length = math.isqrt(len(calls)) + 1
        checkpoints = self._checkpoints(calls, length, dict(enumerate(inputs)))
        backward = Gradients(self._active(calls, are_wanted), library)
        backward.sums |= seeds
        while checkpoints:
            slots = self._constants | checkpoints.pop()
            segment = calls[len(checkpoints) * length :][:length]
            for call in segment[:-1]:
                self._make(call, slots)
            for dispatcher, operands, results in reversed(segment):
                for result in results:
                    slots.pop(result, None)
                given = [slots[operand] for operand in operands]
                called = Called(partial(backward_of, dispatcher), given, ())
                backward.pass_back(called, operands, results)
        return [backward.sums.get(slot) for slot in range(len(inputs))]

    def _checkpoints(self, calls: Sequence[_Call], length: int, inputs: Slots) -> list[Slots]:
        """Return the arrays that are still needed as each segment begins."""
        last_uses = {slot: number for number, call in enumerate(calls) for slot in call.operands}
        checkpoints, slots = [inputs], self._constants | inputs
        last_start = (len(calls) - 1) // length * length
        for count, call in enumerate(calls[: max(last_start, 0)], 1):
            self._make(call, slots)
            for slot in (*call.operands, *call.results):
                if last_uses.get(slot, 0) < count:
                    slots.pop(slot, None)
            if not count % length:
                checkpoints.append({n: x for n, x in slots.items() if n not in self._constants})
        return checkpoints

    def _needed_for(self, outputs: Collection[int]) -> list[_Call]:
        """Leave out the calls that led nowhere, such as a batch whose guess was wrong."""
        calls, needed = [], set(outputs)
        for call in reversed(self._calls):
            if not needed.isdisjoint(call.results):
                calls.append(call)
                needed.update(call.operands)
        return calls[::-1]

    def _active(self, calls: Sequence[_Call], are_wanted: Sequence[bool]) -> set[int]:
        def floats(slots: Iterable[int]) -> list[int]:
            return [slot for slot in slots if self._is_float[slot]]

        wanted = floats(slot for slot, is_wanted in enumerate(are_wanted) if is_wanted)
        return active_among(wanted, ((call.operands, floats(call.results)) for call in calls))

    def _make(self, call: _Call, slots: Slots) -> None:
        operands = [slots[operand] for operand in call.operands]
        results = results_of(call.dispatcher.call(operands, {}))
        slots.update(zip(call.results, results, strict=True))

    def _operand_slot(self, operand: Any) -> int:
        if (slot := self.slot_of(operand)) is None:
            slot = len(self._is_float)
            self._is_float.append(False)
            self._constants[slot] = operand
        return slot

    def _new_slot(self, array: Any) -> int:
        slot = len(self._is_float)
        self._is_float.append(is_float_array(array))
        if id(array) not in self._alive:  # A kernel may return an operand, which has its slot.
            self._alive[id(array)], self._slots[id(array)] = array, slot
        return slot
