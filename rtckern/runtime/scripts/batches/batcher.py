"""Decide whether a loop runs in batches, and keep their kernels from one call to the next."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rtckern.errors import Error
from rtckern.frontend.definition import GraphDefinition
from rtckern.fusion import plan
from rtckern.ir.dtypes import UINT8, as_dtype
from rtckern.ir.lists import Appended, Rows
from rtckern.ir.script import Block, Loop, Script, each_step, takes_a_view
from rtckern.ir.shapes import dense_spec
from rtckern.ir.stage import is_tiled
from rtckern.loops.translate.variables import assigned_in, inputs_of, writable_variables
from rtckern.runtime.call import read_call, without_data
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.planner import Purpose
from rtckern.runtime.scripts.batches.graphs import Batch, Wiring, batch_of, graph_of
from rtckern.runtime.scripts.batches.recording import LoopFacts, Obstacle, Recording
from rtckern.runtime.scripts.blocks import BlockRunner, Settings
from rtckern.runtime.scripts.host_values import StandIn, Weak, is_array, without_weak
from rtckern.runtime.view import View
from rtckern.targets.chip import Chip
from rtckern.util.memo import remember

# Each length divides into passes in several ways. The longest whose graph is small enough is used,
# and the next where something like a print interrupts that.
_LENGTHS = 12, 4, 2
_MOST_NODES = 1500  # of a batch
_MOST_WIRINGS = 8
_LARGEST_COPY = 4  # in grids, of an array that a batch copies because it may not write it

Goal = Chip | Purpose


class Sample(NamedTuple):
    """This is a loop's usual batch, on arrays without data."""

    dispatcher: Dispatcher
    operands: Sequence[Any]
    trips: int
    has_guesses: bool


class Batcher:
    def __init__(
        self, loop: Loop, script: Script, runners: Mapping[Block, BlockRunner], settings: Settings
    ) -> None:
        self.facts = LoopFacts(loop, runners, assigned_in([loop]))
        nodes = sum(len(step.graph.nodes) for step in each_step(loop.body) if type(step) is Block)
        self.lengths = [length for length in _LENGTHS if length * nodes <= _MOST_NODES][:2]
        self.inputs = inputs_of(loop, script)
        self._writable = writable_variables(script).intersection(self.inputs)
        self._takes_views = any(map(takes_a_view, each_step(loop.body)))
        self._settings, self._live = settings, sorted(loop.live)
        self._dispatchers: dict[Wiring, Dispatcher | None] = {}
        self._seen: dict[Wiring, None] = {}
        self._verdicts: dict[Hashable, bool] = {}
        self._samples: dict[Hashable, Sample | None] = {}

    def sample(self, values: Sequence[Any], goal: Goal, may_write: bool) -> Sample | None:
        """Return the loop's usual batch for some variables, if its stencils would run in tiles."""
        key = goal, may_write, *(_layout_of(values[variable]) for variable in self._live)
        if key not in self._samples:
            remember(self._samples, key, self._trial(values, goal, may_write))
        return self._samples.get(key)

    def can_be_recorded(self, values: Sequence[Any], callers: Collection[int]) -> bool:
        """Tell whether a log of the loop's calls would hold all that it does, and none of them
        would have to write one of the caller's arrays."""
        lists = (values[v] for v in self.inputs if type(values[v]) is Appended)
        has_rows = any(isinstance(each.shared, Rows) for each in lists)
        may_write = any(id(values[variable]) in callers for variable in self._writable)
        return not (self._takes_views or has_rows or may_write)

    def dispatcher_for(self, batch: Batch, goal: Goal) -> Dispatcher | None:
        """Return a batch's kernel, if it pays. A new wiring is planned only when it comes again, so
        the trips at which a loop changes its ways compile nothing."""
        wiring = batch.wiring
        if wiring in self._dispatchers or wiring in self._seen:
            return self._paying(batch, goal)
        return remember(self._seen, wiring, None)

    def _trial(self, values: Sequence[Any], goal: Goal, may_write: bool) -> Sample | None:
        # The first trip often differs from the others, as when a residual starts as a number.
        anchor = StandIn(dense_spec((), UINT8))
        first = Recording(self.facts, _stand_ins(values), {}, anchor, is_trial=True)
        if not (self.lengths and first.take(0, 1)):
            return None
        try:
            values = _stand_ins(first.values)
        except Error:
            return None
        later = Recording(self.facts, values, first.answers, anchor, is_trial=True)
        if not later.take(1, self.lengths[0]):
            return None
        batch = batch_of(later, may_write)
        if not (dispatcher := self._paying(batch, goal)):
            return None
        operands = _without_data(batch.operands)
        return Sample(dispatcher, operands, self.lengths[0], bool(batch.wiring.guesses))

    def _paying(self, batch: Batch, goal: Goal) -> Dispatcher | None:
        wiring, operands, _ = batch
        if wiring not in self._dispatchers and len(self._dispatchers) < _MOST_WIRINGS:
            name, library, fast_math = self._settings
            self._dispatchers[wiring] = None
            with suppress(Error, Obstacle):
                definition = GraphDefinition(name, graph_of(wiring))
                self._dispatchers[wiring] = Dispatcher(definition, library, fast_math)
        if not (dispatcher := self._dispatchers.get(wiring)):
            return None
        key = dispatcher, goal, *map(_layout_of, operands)
        if (pays := self._verdicts.get(key)) is None:
            pays = remember(self._verdicts, key, _pays(dispatcher, batch, goal))
        return dispatcher if pays else None


def _layout_of(value: Any) -> object:
    return (value.dtype, *value.shape) if is_array(value) else type(value)


def _stand_ins(values: Sequence[Any]) -> list[Any]:
    """Return variables whose arrays are only shapes and dtypes, and whose lists are empty."""
    given = filter(is_array, map(without_weak, values))
    arrays = {id(x): StandIn(dense_spec(tuple(x.shape), as_dtype(x.dtype))) for x in given}

    def stand_in(value: Any) -> Any:
        if type(value) is Weak:
            return Weak(arrays[id(value.array)])
        return Appended([], 0) if type(value) is Appended else arrays.get(id(value), value)

    return list(map(stand_in, values))


def _without_data(operands: Sequence[Any]) -> list[Any]:
    return [without_data(None, x.shape, x.dtype) if is_array(x) else x for x in operands]


def _pays(dispatcher: Dispatcher, batch: Batch, goal: Goal) -> bool:
    """Tell whether a batch's stencils run in tiles, and whether it is safe to guess."""
    wiring, operands = batch.wiring, _without_data(batch.operands)
    try:
        call = read_call(dispatcher.definition, operands, {})
        planned, _ = dispatcher.planner.plan(call.request(call.values), call.values, goal)
    except Error:  # The loop's own trips will raise it, if it is the user's.
        return False
    kernels, traits = planned.executable.kernels, planned.interface.traits
    if not (any(kernel.loop.tiles for kernel in kernels) or any(map(is_tiled, planned.programs))):
        return False
    if wiring.is_in_place or not (wiring.guesses or isinstance(goal, Chip)):
        return True
    sizes = [x.spec.size if isinstance(x, View) else 0 for x in operands]
    grid = min((size for size in sizes if size >= plan.LEAST_TILED), default=0)
    copies_much = any(sizes[number] > _LARGEST_COPY * grid for number in wiring.written)
    # Trips past the loop's end must neither report a fault nor go on for ever.
    is_risky = bool(wiring.guesses) and (traits.can_fail or traits.has_loops)
    return not (copies_much or is_risky)
