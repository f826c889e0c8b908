"""Take a loop's trips on the host and log them, until some are seen to repeat. A graph then takes
over, and hands back each trip that goes another way."""

import operator
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

from rtckern.config import logger
from rtckern.errors import Error
from rtckern.ir.dtypes import BOOL
from rtckern.ir.graph import bits_of
from rtckern.ir.lists import Join
from rtckern.ir.script import (
    UNBOUND,
    Block,
    Branch,
    Free,
    HostCall,
    Loop,
    Move,
    Step,
    Variable,
    bodies_of,
    each_step,
)
from rtckern.loops.translate.variables import (
    assigned_in,
    may_gain_from_a_graph,
    reads_its_counter,
    tests_on_the_device,
    writable_variables,
)
from rtckern.runtime.context import Context, are_calls_checked
from rtckern.runtime.libraries import imported_libraries, view_of
from rtckern.runtime.scripts.arrays import copy_of
from rtckern.runtime.scripts.host_values import NUMBERS, Weak, is_array, without_weak
from rtckern.runtime.scripts.replay.events import (
    Assigned,
    Computed,
    Deviation,
    Event,
    Expected,
    Launched,
    Slots,
    Tested,
    Trip,
)
from rtckern.runtime.scripts.replay.log import LoggedRun
from rtckern.runtime.scripts.replay.rounds import MOST_SLOTS, Controls, Rounds
from rtckern.runtime.scripts.replay.scalars import Split, splitter_for
from rtckern.runtime.scripts.run import NO_VARIABLES, Left, Run
from rtckern.targets.cuda import while_graphs

if TYPE_CHECKING:
    from rtckern.runtime.scripts.linked_nests import NestCall, Outcome

# A logged trip is slower than a plain one. So a loop gets a fixed allowance of them, and earns one
# more for every few trips that a graph has replayed.
_FREE_LOGGED_TRIPS, _REPLAYED_FOR_EACH_LOGGED = 16, 4
_MOST_TESTS = 16  # in a round, since each is a level of nested nodes
# Trips that make more bytes than these hide the host's launches, or even its waits.
_MOST_BYTES, _MOST_BYTES_WITH_TESTS = 1 << 26, 1 << 30


def replay(run: Run, loop: Loop, trip: int, count: float) -> tuple[int, Left]:
    context = run._context
    if context is None or not _may_build_graphs(context):
        return trip, None
    if not may_gain_from_a_graph(loop, run._kernels.nest_of(loop).has_large_trips):
        return trip, None
    logged = _LoggedLoop(run, loop, context)
    try:
        return logged.take_trips(trip, count)
    finally:
        run.finish = logged.finish
        logged.close()


def _may_build_graphs(context: Context) -> bool:
    may_be_disturbed = imported_libraries() and while_graphs.has_other_threads()
    is_available = while_graphs.is_available(context.device, context.stream)
    return is_available and not (may_be_disturbed or are_calls_checked())


class _LoggedLoop(LoggedRun):
    def __init__(self, run: Run, loop: Loop, context: Context) -> None:
        most_bytes = _MOST_BYTES_WITH_TESTS if tests_on_the_device(loop) else _MOST_BYTES
        super().__init__(run, context, most_bytes)
        self._replayed, self._assigned = loop, assigned_in([loop])
        self._writable = writable_variables(self._kernels.script)
        self._controls = Controls(context.device, self._kernels.settings.default_library)
        self._history: list[Trip] = []  # the latest trips, if a graph could repeat them all
        self._rounds: Rounds | None = None
        self._is_steady = False  # whether the graph's trips leave the host's numbers as they were
        self._first_numbers: dict[tuple[Block, Variable], Hashable] = {}
        self._changing: set[tuple[Block, Variable]] = set()

    def take_trips(self, trip: int, count: float) -> tuple[int, Left]:
        loop, first, logged = self._replayed, trip, 0
        while trip < count and not self._log.is_abandoned:
            replayed = trip - first - logged
            if logged >= _FREE_LOGGED_TRIPS + replayed // _REPLAYED_FOR_EACH_LOGGED:
                break
            branch = None
            if rounds := self._rounds_from(start := self._begin_trip()):
                is_steady = self._is_steady and rounds.trips[0].starts_with_same_numbers(start)
                trip, branch = rounds.run(self._values, trip, count, is_steady)
                if trip >= count:
                    break
            if left := self._resume(loop.body, branch) if branch else self._whole_trip(trip):
                return trip, left
            trip, logged = trip + 1, logged + 1
            if logged == 1:  # It takes a second to show which numbers change.
                self._note_unrepeatable()
        return trip, None

    def close(self) -> None:
        if self._rounds:
            self._rounds.close()

    def _begin_trip(self) -> Trip:
        self._log.events = []
        return Trip([self._values[v] for v in sorted(self._replayed.live)], self._log.events)

    def _rounds_from(self, trip: Trip) -> Rounds | None:
        """Return the graph that can take over as a trip begins."""
        if self._rounds is None:
            starts = (n for n, old in enumerate(self._history) if old.starts_with_same_arrays(trip))
            if (start := max(starts, default=None)) is None:
                self._history.append(trip)
                return None
            self._rounds, self._history = self._graph_of(self._history[start:], trip), []
        is_in_step = self._rounds and self._rounds.trips[0].starts_with_same_arrays(trip)
        return self._rounds if is_in_step else None

    def _graph_of(self, trips: Sequence[Trip], following: Trip) -> Rounds | None:
        loop, events = self._replayed, [event for trip in trips for event in trip.events]
        self._is_steady = trips[0].starts_with_same_numbers(following)
        self._is_steady &= not (reads_its_counter(loop) or Slots in map(type, events))
        tests = sum(isinstance(event, Tested) for event in events)
        try:
            if tests <= _MOST_TESTS and Launched in map(type, events):
                return Rounds(trips, loop.counter, self._controls, self._log)
        except Error as error:  # A library's call may be more than a while node can hold.
            logger.debug("the loop at %s is no graph: %s", loop.line, error)
        self._log.abandon()
        return None

    def _whole_trip(self, trip: int) -> Left:
        loop = self._replayed
        self._free(Free(sorted(self._assigned - loop.live - {loop.counter})))
        self._values[loop.counter] = trip
        return self.follow(loop.body)

    def _resume(self, steps: Sequence[Step], branch: Branch) -> Left:
        """Follow some steps from a branch within them."""
        position, step = next(pair for pair in enumerate(steps) if branch in each_step([pair[1]]))
        if step is branch:
            return self.follow(steps[position:])
        body = next(body for body in bodies_of(step) if branch in each_step(body))
        left = self._resume(body, branch)
        return left if left and left is not step else self.follow(steps[position + 1 :])

    def _note(self, event: Event) -> None:
        if not self._log.is_abandoned:
            self._log.events.append(event)

    def _note_unrepeatable(self) -> None:
        """Note that a graph could not take the present trip, though it may take others."""
        self._history.clear()

    def _block(self, block: Block) -> None:
        runner, values = self._kernels.blocks[block], self._values
        inputs = [values[variable] for variable in block.inputs]
        division = runner.division(inputs, NO_VARIABLES, self._arrays)
        if division.on_host:
            self._note(numbers := Computed(division.evaluate, block.inputs, division.on_host))
            numbers.apply(values)
        if self._log.is_abandoned or self._rounds or not self._ran_with_slots(block, inputs):
            self._run_block(runner, inputs)
        arrays = set(block.outputs).difference(division.on_host)
        self._note(Assigned({variable: values[variable] for variable in arrays}))

    def _ran_with_slots(self, block: Block, inputs: Sequence[Any]) -> bool:
        """Log the numbers that a block's launches take. If some have been seen to change, launch
        kernels that read those from the device."""
        runner, changing = self._kernels.blocks[block], set[Variable]()
        splitter = splitter_for(runner, inputs)
        for variable in self._assigned.intersection(splitter.launch_inputs):
            bits = bits_of(self._values[variable])
            is_new = (block, variable) not in self._changing
            if is_new and self._first_numbers.setdefault((block, variable), bits) != bits:
                self._changing.add((block, variable))
                del self._history[:-1]
            if (block, variable) in self._changing:
                changing.add(variable)
            else:
                self._note(Expected(variable, bits_of, bits))
        if not changing:
            return False
        try:
            split = splitter.split(runner, inputs, frozenset(changing))
            if split and self._controls.slots + len(split.types) <= MOST_SLOTS:
                self._run_block(split.runner, [*inputs, *self._slots(block, split)])
                return True
        except (Error, Deviation, OverflowError):
            pass  # Nothing has been launched, so the block can still run as it is.
        self._log.abandon()
        return False

    def _slots(self, block: Block, split: Split) -> list[Any]:
        controls, dtypes = self._controls, [type.dtype for type in split.types]
        self._note(event := Slots(split.compute, block.inputs, dtypes, controls.next_offset))
        controls.write(event.offset, event.content(self._values))
        slots = zip(map(controls.new_slot, dtypes), split.types, strict=True)
        return [Weak(slot) if type.is_weak else slot for slot, type in slots]

    def _host_call(self, call: HostCall) -> None:
        inputs = [self._values[variable] for variable in call.inputs]
        if call.has_effect or call.takes_arrays or not all(isinstance(x, NUMBERS) for x in inputs):
            self._note_unrepeatable()
        self._note(Computed(lambda numbers: [call.function(*numbers)], call.inputs, [call.target]))
        # A list or a view could keep an array that a later trip would reuse.
        kept = {v for v in call.inputs if call.takes_arrays and self._log.owns(self._values[v])}
        if kept and isinstance(call.function, Join) and kept.isdisjoint(self._writable):
            items = (self._copy_of(x) if self._log.owns(x) else x for x in inputs)
            self._values[call.target] = call.function(*items)
            return
        if kept:
            self._log.abandon()
        super()._host_call(call)

    def _copy_of(self, value: Any) -> Any:
        assert self._arrays.context is not None
        copy = copy_of(without_weak(value), self._arrays.context)
        return Weak(copy) if type(value) is Weak else copy

    def _move(self, move: Move) -> None:
        self._note(Computed(list, [*move.sources.values()], [*move.sources]))
        super()._move(move)

    def _free(self, free: Free) -> None:
        self._note(Assigned(dict.fromkeys(free.variables, UNBOUND)))
        super()._free(free)

    def _answer(self, branch: Branch) -> bool:
        answer, condition = super()._answer(branch), self._values[branch.condition]
        if not is_array(condition):
            self._note(Expected(branch.condition, operator.truth, answer))
        elif (view := view_of(without_weak(condition))).spec.dtype is BOOL:
            self._note(Tested(branch, view, answer))
        else:
            self._note_unrepeatable()
        return answer

    def _launch(self, call: "NestCall") -> "Outcome":
        outcome = super()._launch(call)
        if call.linked.waits:
            self._note_unrepeatable()
        for variable, value in call.given.items():
            if variable in self._assigned and isinstance(value, NUMBERS):
                self._note(Expected(variable, bits_of, bits_of(value)))
        self._note(Assigned(outcome.values))
        return outcome
