"""Follow a script's steps."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from rtckern.errors import BadValue, Error
from rtckern.ir.lines import located
from rtckern.ir.lists import Appended, Rows
from rtckern.ir.script import (
    UNBOUND,
    Block,
    Branch,
    Free,
    HostCall,
    Jump,
    Loop,
    Looping,
    Move,
    Return,
    Scope,
    Section,
    Step,
    Variable,
)
from rtckern.loops.purposes import Purpose
from rtckern.runtime.context import Context
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.scripts.arrays import Arrays
from rtckern.runtime.scripts.blocks import BlockRunner
from rtckern.runtime.scripts.host_values import Weak, fetched, is_array, unbound, without_weak
from rtckern.runtime.scripts.kernels import ScriptKernels
from rtckern.runtime.scripts.tapes import Called, backward_of, results_of
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.loops.reverse.early_exits import Versions
    from rtckern.runtime.scripts import nests, recorded_nests
    from rtckern.runtime.scripts.batches import driver, recorded
    from rtckern.runtime.scripts.batches.batcher import Batcher, Goal
    from rtckern.runtime.scripts.linked_nests import NestCall, Outcome
else:
    driver = LazyModule("rtckern.runtime.scripts.batches.driver")
    recorded = LazyModule("rtckern.runtime.scripts.batches.recorded")
    recorded_nests = LazyModule("rtckern.runtime.scripts.recorded_nests")
    nests = LazyModule("rtckern.runtime.scripts.nests")

NO_VARIABLES: frozenset[int] = frozenset()
PLAIN_TRIPS = 32  # that the host drives before it tries a graph, which takes a while to build

Left = Scope | Return | None  # what a jump leaves, if there is one
# Takes some of a loop's trips as a graph, from one trip to a count. It returns the next trip.
Replay = Callable[["Run", Loop, int, float], tuple[int, Left]]


class Run:
    """A run executes a script's steps for one call, and holds the values of its variables."""

    def __init__(
        self,
        kernels: ScriptKernels,
        arrays: Arrays,
        owners: Sequence[Any],
        on_call: Any,
        kept: frozenset[int],
        replay: "Replay | None" = None,
    ) -> None:
        self._replay = replay
        self._kernels, self._arrays, self._on_call = kernels, arrays, on_call
        self._context = arrays.context
        self._values = values = kernels.initial.copy()
        values[: len(arrays.operands)] = arrays.operands
        for variable, number in kernels.script.owners.items() if owners else ():
            values[variable] = _Owner(owners[number])
        self._callers = {id(each) for n, each in enumerate(arrays.operands) if n not in kept}
        self._listed: set[int] = set()  # the ids of arrays that a list may hold
        self._unset: list[Any] = []  # the arrays of np.empty that are never written in place
        self._answers: dict[Branch, bool] = {}  # the way that each last went
        self.finish: Callable[[], Any] = lambda: None

    def follow(self, steps: Sequence[Step]) -> Left:
        """Run some steps, up to a jump."""
        for step in steps:
            try:
                if left := getattr(self, _METHODS[type(step)])(step):
                    return left
            except Error as error:
                lines = step.lines if isinstance(step, Block) else [getattr(step, "line", None)]
                located(error, next(iter(lines), None))
                raise
        return None

    def _block(self, block: Block) -> None:
        self._run_block(self._kernels.blocks[block], [self._values[v] for v in block.inputs])

    def _run_block(self, runner: BlockRunner, inputs: list[Any]) -> None:
        block, values, arrays, kept = runner.block, self._values, self._arrays, NO_VARIABLES
        if not arrays.is_in_place:
            kept = frozenset(v for v in block.written if id(values[v]) not in self._callers)
        on_host, evaluate, dispatcher, outputs, replaced, needs_anchor, has_weak, allocations = (
            runner.division(inputs, kept, arrays)
        )
        if on_host:
            for variable, value in zip(on_host, evaluate(inputs), strict=True):
                values[variable] = value
        for allocation in allocations:
            assert self._context is not None
            new = self._context.library.publish(self._context.empty(allocation.spec_for(inputs)))
            values[block.outputs[allocation.number]] = new
            if not arrays.is_in_place:
                self._unset.append(new)
        if dispatcher is None:
            return
        if has_weak:
            inputs = list(map(without_weak, inputs))
        if allocations:
            inputs += [
                values[block.outputs[each.number]] for each in allocations if each.is_assigned
            ]
        if needs_anchor:
            inputs.append(arrays.anchor)
        results = results_of(self._call(dispatcher, inputs))
        for (variable, is_weak), result in zip(outputs, results, strict=False):
            values[variable] = Weak(result) if is_weak else result
        for variable, result in zip(replaced, results[len(outputs) :], strict=False):
            self._replace(values[variable], result)
        if self._on_call:
            self._on_call(Called(partial(backward_of, dispatcher), inputs, results))

    def _call(self, dispatcher: Dispatcher, operands: Sequence[Any]) -> Any:
        return self._arrays.call(dispatcher, operands)

    def _replace(self, old: Any, new: Any) -> None:
        """Give every variable and every list that holds an array its new value."""
        values = self._values
        for variable, value in enumerate(values):
            if value is old:
                values[variable] = new
            elif type(value) is Appended and id(old) in self._listed and type(value.shared) is list:
                value.shared[:] = [
                    tuple(new if leaf is old else leaf for leaf in item) for item in value.shared
                ]
                self._listed.add(id(new))

    def _host_call(self, call: HostCall) -> None:
        inputs = [self._values[variable] for variable in call.inputs]
        if call.takes_arrays:
            if any(value is UNBOUND for value in inputs):
                raise unbound()
            self._listed.update(() if self._arrays.is_in_place else map(id, inputs))
        else:
            inputs = list(map(self._read, inputs))
        self._values[call.target] = call.function(*inputs)

    def _read(self, value: Any) -> Any:
        if type(value) is _Owner:
            return value.container
        if is_array(value):
            self._arrays.before_read()
        return fetched(value)

    def _move(self, move: Move) -> None:
        values = self._values
        for target, value in [(target, values[source]) for target, source in move.sources.items()]:
            values[target] = value

    def _free(self, free: Free) -> None:
        for variable in free.variables:
            self._values[variable] = UNBOUND

    def _branch(self, branch: Branch) -> Left:
        answer = self._answers[branch] = self._answer(branch)
        return self.follow(branch.if_true if answer else branch.if_false)

    def _answer(self, branch: Branch) -> bool:
        condition = self._read(self._values[branch.condition])
        try:
            return bool(condition)
        except ValueError as error:
            raise BadValue(str(error)) from None

    def _loop(self, loop: Loop) -> Left:
        values, context = self._values, self._context
        if context and self._kernels.settings.fast_math:
            block = self._kernels.as_scans(loop, values, nests.machine_of(context).chip)
            if block:
                return self.follow([block])
        if context and not self._arrays.is_in_place:  # A gradient follows this run.
            batcher = self._batcher_for(loop, context.device.chip)
            if batcher and batcher.can_be_recorded(values, self._callers):
                return self._in_recorded_batches(loop, batcher, context)
        elif batcher := self._batcher_for(loop, self._arrays.goal):
            return self._in_batches(loop, batcher)
        if context and (loop.count is None or values[loop.count] > 0):
            if not self._arrays.is_in_place and (versions := self._kernels.versions_of(loop)):
                return self._with_count(loop, versions, context)
            # A `while` loop that fills its lists' room comes back, and is launched again.
            while outcome := self._as_kernel(loop, context):
                for variable, value in outcome.values.items():
                    values[variable] = value
                match outcome.target:
                    case Scope() as scope:
                        return scope
                    case Return() as step:
                        return self._return(step)
                    case None if loop.count is not None:
                        return None
                    case ending if ending:
                        return self.follow(ending.steps)
        return self._by_host(loop)

    def _batcher_for(self, loop: Loop, goal: "Goal | None") -> "Batcher | None":
        batcher, context = self._kernels.batcher_for(loop, self._values), self._context
        if not (batcher and goal):
            return None
        if not (sample := batcher.sample(self._values, goal, self._arrays.is_in_place)):
            return None
        is_capturing = context and context.device.is_capturing(context.stream)
        return None if sample.has_guesses and is_capturing else batcher

    def _in_batches(self, loop: Loop, batcher: "Batcher") -> Left:
        count = math.inf if loop.count is None else self._values[loop.count]
        batches = driver.Driver(batcher, self._values, self._answers, self._arrays)
        return batches.run(count, partial(self._trips, loop))

    def _in_recorded_batches(self, loop: Loop, batcher: "Batcher", context: Context) -> Left:
        def follow(arrays: Arrays) -> tuple[Left, list[Any]]:
            inner = copy.copy(self)  # It shares the variables.
            inner._arrays, inner._context, inner._on_call = arrays, None, None
            return inner._in_batches(loop, batcher), self._values

        batches = recorded.RecordedBatches(follow, self._arrays, context)
        inputs = recorded.arrays_in(self._values[variable] for variable in batcher.inputs)
        self._listed.update(map(id, self._arrays.call_loop(batches, inputs)))
        return self._return(batches.left) if isinstance(batches.left, Return) else batches.left

    def _with_count(self, loop: Loop, versions: "Versions", context: Context) -> Left:
        """Record a loop that may end early, as one with a count and then its last trip."""
        values, runner = self._values, self._kernels.nest_of(versions.counting)
        count = math.inf if loop.count is None else values[loop.count]
        owned = runner.owned(values, self._arrays.operands)
        outcome = recorded_nests.on_copies(runner, runner.given(values), owned, context)
        if outcome is None or not (outcome.target or loop.count is not None):
            return self._by_host(loop)
        trips = values[loop.trips] = outcome.values[loop.counter] if outcome.target else int(count)
        self._loop(versions.complete)
        return self._trips(loop, trips, count)

    def _section(self, section: Section) -> Left:
        context = self._context
        if context and (outcome := self._as_kernel(section, context)):
            for variable in section.live - section.live_after:
                self._values[variable] = UNBOUND
            for variable, value in outcome.values.items():
                self._values[variable] = value
            return None
        return self.follow(section.body)

    def _as_kernel(self, loop: Looping, context: Context) -> "Outcome | None":
        if not self._arrays.is_in_place:
            return self._as_recorded_kernel(loop, context)
        runner = self._kernels.nest_of(loop)
        given, owned = runner.given(self._values), runner.owned(self._values, self._arrays.operands)
        call = runner.call_for(given, owned, context, Purpose.IN_PLACE)
        return self._launch(call) if call and call.can_wait and call.can_write else None

    def _launch(self, call: "NestCall") -> "Outcome":
        return call.launch()

    def _as_recorded_kernel(self, loop: Looping, context: Context) -> "Outcome | None":
        runner, arrays = self._kernels.nest_of(loop), self._arrays
        given, owned = runner.given(self._values), runner.owned(self._values, arrays.operands)
        call = runner.call_for(given, owned, context, Purpose.RECORDED)
        if not (call and call.can_wait):
            return None
        written = {variable: given[variable] for variable in call.linked.written_variables}
        if not self._callers.isdisjoint(map(id, written.values())):
            return None
        unset = {v for v, array in written.items() if any(array is each for each in self._unset)}
        nest = recorded_nests.RecordedNest(
            runner, call, owned, unset, partial(_by_blocks, self._kernels, loop)
        )
        results = arrays.call_loop(nest, [without_weak(given[v]) for v in nest.variables])
        for old, new in zip(written.values(), results, strict=False):
            self._replace(old, new)
        _, values = outcome = nest.take_outcome()
        for variable, value in values.items():
            if type(value) is Appended and isinstance(value.shared, Rows):
                values[variable] = value._replace(shared=arrays.rows(value.shared))
        return outcome

    def _by_host(self, loop: Loop) -> Left:
        values, trip = self._values, 0
        count = math.inf if loop.count is None else values[loop.count]
        if self._replay and self._arrays.is_in_place and count >= 2 * PLAIN_TRIPS:
            if left := self._trips(loop, 0, PLAIN_TRIPS):
                return left
            trip, left = self._replay(self, loop, PLAIN_TRIPS, count)
            if left:
                return left
        return self._trips(loop, trip, count)

    def _trips(self, loop: Loop, trip: int, end: float) -> Left:
        while trip < end:
            self._values[loop.counter] = trip
            if left := self.follow(loop.body):
                return left
            trip += 1
        return None

    def _scope(self, scope: Scope) -> Left:
        left = self.follow(scope.body)
        return None if left is scope else left

    def _jump(self, jump: Jump) -> Scope:
        return jump.out_of

    def _return(self, step: Return) -> Return:
        values = [self._values[variable] for variable in step.inputs]
        exported = self._arrays.exported
        self.finish = lambda: step.finish(
            *(v.container if type(v) is _Owner else exported(v) for v in values)
        )
        return step


def _by_blocks(
    kernels: ScriptKernels,
    loop: Looping,
    given: Mapping[Variable, Any],
    written: Sequence[Variable],
) -> tuple[Sequence[Any], Sequence[Any]]:
    """Drive a loop from some inputs, as a RecordedNest asks."""
    arrays = Arrays([without_weak(value) for value in given.values() if is_array(value)], {})
    arrays.operands = []
    run = Run(kernels, arrays, (), None, NO_VARIABLES)
    values = run._values
    for variable, value in nests.with_lists_gathered(given).items():
        values[variable] = value
    values += [given[variable] for variable in written]  # So they are replaced too.
    run.follow([loop])
    return values[len(values) - len(written) :], values


class _Owner(NamedTuple):
    """One of the caller's containers, which must not be taken for an array."""

    container: Any


_METHODS = {
    Block: "_block",
    HostCall: "_host_call",
    Move: "_move",
    Free: "_free",
    Branch: "_branch",
    Loop: "_loop",
    Section: "_section",
    Scope: "_scope",
    Jump: "_jump",
    Return: "_return",
}
