"""A loop in batches as one step of a gradient. Its backward is the gradient of each batch."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from rtckern.ir.lists import Appended
from rtckern.ir.script import Return, Scope
from rtckern.runtime.context import Context
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.scripts.arrays import Arrays
from rtckern.runtime.scripts.batches.call_log import CallLog
from rtckern.runtime.scripts.host_values import is_array, without_weak
from rtckern.runtime.scripts.tapes import results_of
from rtckern.targets.chip import Chip

# Runs the loop on some arrays. It returns what a jump has left, and the variables.
Follow = Callable[[Arrays], tuple[Scope | Return | None, Sequence[Any]]]


class _LoggedArrays(Arrays):
    """Nothing is written, and every call goes into a log."""

    def __init__(self, outer: Arrays, chip: Chip, log: CallLog) -> None:
        super().__init__([], {})
        self.anchor, self._outer, self._chip, self._log = outer.anchor, outer, chip, log

    @property
    def goal(self) -> Chip:
        return self._chip

    def call(self, dispatcher: Dispatcher, operands: Sequence[Any]) -> Any:
        returned = super().call(dispatcher, operands)
        self._log.note(dispatcher, operands, results_of(returned))
        return returned

    def before_read(self) -> None:
        self._outer.before_read()


class RecordedBatches:
    """It has the methods of a RecordedNest, and keeps no arrays alive once it has run forwards."""

    def __init__(self, follow: Follow, outer: Arrays, context: Context) -> None:
        self._pending, self._context = [(follow, outer)], context
        self._outputs: list[int] = []  # their slots
        self.left: Scope | Return | None = None

    def forward(self, arrays: Sequence[Any]) -> list[Any]:
        """Return the new arrays that the variables hold after the loop."""
        follow, outer = self._pending.pop()
        self._log = log = CallLog(arrays)
        self.left, values = follow(_LoggedArrays(outer, self._context.device.chip, log))
        slots = ((log.slot_of(array), array) for array in arrays_in(values))
        results = {slot: x for slot, x in slots if slot is not None and slot >= len(arrays)}
        self._outputs = list(results)
        return list(results.values())

    def kept_among(self, results: Sequence[Any]) -> list[Any]:
        return []

    def backward(
        self,
        kept: Sequence[Any],
        arrays: Sequence[Any],
        seeds: Sequence[Any],
        are_wanted: Sequence[bool],
    ) -> list[Any]:
        pairs = zip(self._outputs, seeds, strict=True)
        seeded = {slot: seed for slot, seed in pairs if seed is not None}
        return self._log.gradients(arrays, seeded, are_wanted, self._context.library)

    def by_host(self, arrays: Sequence[Any]) -> list[Any]:
        """Return the same as `forward`, by calls that can be differentiated twice."""
        return self._log.repeat(arrays, self._outputs)


def arrays_in(values: Iterable[Any]) -> list[Any]:
    """Return each array that some variables hold, also in the lists that the host has filled."""
    leaves: list[Any] = []
    for value in values:
        if type(value) is not Appended:
            leaves.append(value)
        elif isinstance(value.shared, list):
            leaves += (leaf for item in value.items for leaf in item)
    return list({id(x): x for x in map(without_weak, leaves) if is_array(x)}.values())
