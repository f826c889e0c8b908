"""Run a loop in batches, and take singly the trips that no batch can.

A batch that tests values on the device guesses the answers, and writes only new arrays. If a guess
was wrong, the variables go back to where they were, and the host takes those trips again. So a loop
ends on the very trip on which it would in NumPy.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rtckern.errors import CompileError, Error, TargetError
from rtckern.ir.lists import Appended
from rtckern.ir.script import Branch, Return, Scope
from rtckern.runtime.libraries import view_of
from rtckern.runtime.scripts.arrays import Arrays
from rtckern.runtime.scripts.batches.batcher import Batcher
from rtckern.runtime.scripts.batches.graphs import Batch, batch_of
from rtckern.runtime.scripts.batches.recording import Recording
from rtckern.runtime.scripts.host_values import Weak, fetched, without_weak
from rtckern.runtime.scripts.tapes import results_of

_LONGEST_PAUSE = 1024  # trips, after guesses that keep failing

# Takes the trips from one number up to another singly, and returns what a jump has left.
TakeTrips = Callable[[int, float], Scope | Return | None]


class _Moved(NamedTuple):
    """This is an array whose latest values are in another, until the loop needs them back."""

    home: Any
    latest: Any


class _State(NamedTuple):
    trip: int
    values: list[Any]
    moved: dict[int, _Moved]  # by the id of each home
    private: dict[int, Any]  # the arrays that only variables refer to, by their ids


class Driver:
    """`values` and `answers` are those of the run, which its single trips change too."""

    def __init__(
        self, batcher: Batcher, values: list[Any], answers: Mapping[Branch, bool], arrays: Arrays
    ) -> None:
        self._batcher, self._values, self._answers = batcher, values, answers
        self._arrays = arrays
        self._settled = _State(0, values, {}, {})  # the latest state whose guesses are confirmed
        self._pause = 0

    def run(self, count: float, take_trips: TakeTrips) -> Scope | Return | None:
        trip, end = 0, 1  # The first trip settles the variables' types.
        while not (left := take_trips(trip, min(end, count))) and end < count:
            self._settled = _State(end, self._values.copy(), {}, {})
            try:
                single_trips = self._take_batches(count)
            finally:
                self._restore()
            trip = self._settled.trip
            end = trip + single_trips
        return left

    def _take_batches(self, count: float) -> int:
        """Go on for as long as batches can, and return the number of trips to take singly then."""
        state, verdict = self._settled, None
        while True:
            # The next batch is recorded while the device runs the last.
            recording, is_whole = self._recorded(state, count)
            if verdict is not None and not self._holds(verdict):
                recording.forget()
                self._pause = min(max(2 * self._pause, self._batcher.lengths[0]), _LONGEST_PAUSE)
                return self._pause
            self._settled = state
            self._pause = self._pause if verdict is None else 0
            if not is_whole:
                return recording.trips + 1
            if not (launched := self._launched(recording, state)):
                recording.forget()
                return recording.trips
            state, verdict = launched
            if verdict is None:
                self._settled = state

    def _recorded(self, state: _State, count: float) -> tuple[Recording, bool]:
        """Record the longest batch that can start from a state, and tell whether there is one."""
        batcher, anchor = self._batcher, self._arrays.anchor
        recording = Recording(batcher.facts, state.values, self._answers, anchor)
        longest, *shorter = batcher.lengths
        if state.trip + longest > count:
            recording.trips = int(count) - state.trip
            return recording, False
        if recording.take(state.trip, longest):
            return recording, True
        if not shorter or recording.trips < shorter[0]:
            return recording, False
        recording = Recording(batcher.facts, state.values, self._answers, anchor)
        return recording, recording.take(state.trip, shorter[0])

    def _holds(self, verdict: Any) -> bool:
        self._arrays.before_read()
        answer = fetched(verdict)
        return answer.size == 1 and bool(answer)

    def _launched(self, recording: Recording, state: _State) -> tuple[_State, Any] | None:
        """Launch a batch. Return the state after it, and whether its guesses were right if it has
        any. Return None if its trips have to be taken singly."""
        arrays, moved = self._arrays, state.moved
        assert arrays.goal is not None
        wiring, given, _ = batch = batch_of(recording, arrays.is_in_place)
        written = [given[number] for number in wiring.written]
        if not arrays.is_in_place:  # Its variables get the new arrays, which a list would not.
            state = state._replace(private={id(array): array for array in written})
            is_refused = written and Appended in map(type, recording.values)
        else:
            is_refused = any(view_of(array).read_only for array in written)
        if is_refused or not (dispatcher := self._batcher.dispatcher_for(batch, arrays.goal)):
            return None
        operands = [moved[id(x)].latest if id(x) in moved else x for x in batch.operands]
        try:
            results = list(results_of(arrays.call(dispatcher, operands)))
        except (TargetError, CompileError):
            raise
        except Error:  # An index may be out of range on one of its trips, which the host will find.
            return None
        verdict = results.pop() if wiring.guesses else None
        count = len(batch.promises)
        copies = list(zip(written, results[count:], strict=True)) if not wiring.is_in_place else []
        return _after(state, recording, batch, results[:count], copies), verdict

    def _restore(self) -> None:
        """Give the run the settled variables, with each array's values in that array itself."""
        self._values[:] = self._settled.values
        for home, latest in self._settled.moved.values():
            self._arrays.copy_into(latest, home)


def _after(
    state: _State,
    recording: Recording,
    batch: Batch,
    results: Sequence[Any],
    copies: Sequence[tuple[Any, Any]],
) -> _State:
    """Return the state after a batch. `copies` has each array that it would have written, with the
    new one that it has filled instead."""
    arrays: dict[int, Any] = dict(zip(map(id, batch.promises), results, strict=True))

    def real(value: Any) -> Any:
        if type(value) is Weak:
            return Weak(real(value.array))
        return arrays.get(id(value), value)

    listed = set[int]()
    for shared, length in recording.lists.values():
        assert isinstance(shared, list)
        shared[length:] = [tuple(map(real, item)) for item in shared[length:]]
        listed.update(id(without_weak(leaf)) for item in shared[length:] for leaf in item)
    moved = dict(state.moved)
    for old, new in copies:
        if id(old) in state.private and id(old) not in listed:
            arrays[id(old)] = new
        else:
            moved[id(old)] = _Moved(old, new)
    values = list(map(real, recording.values))
    ours = (state.private.keys() | set(map(id, arrays.values()))) - listed
    private = {id(value): value for value in values if id(value) in ours}
    return _State(state.trip + recording.trips, values, moved, private)
