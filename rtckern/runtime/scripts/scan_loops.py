"""Decide, for each call, whether a loop's recurrences run as scans in one block."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from rtckern.errors import Error
from rtckern.ir.node import Node
from rtckern.ir.script import UNBOUND, Block, Loop
from rtckern.loops.all_trips import AllTrips, Trip
from rtckern.loops.unfit import Unfit
from rtckern.loops.walks import Walk
from rtckern.runtime.scripts.host_values import NUMBERS, evaluator, inference_for, is_array
from rtckern.targets.chip import Chip

_LEAST_TRIPS = 2048
_BUSY_LANES = 256  # With this many on each processor, the plain loop keeps the card busy.


class ScanLoop:
    def __init__(self, loop: Loop) -> None:
        """Raise Unfit if the loop cannot run as scans, whatever the call's arguments are."""
        self._trip = trip = Trip(loop)
        self._starts = evaluator(trip.block.graph, [walk.moving for walk in trip.walks.values()])
        self._are_basic: dict[Any, bool] = {}  # whether the subscripts use only integers, by types
        self._blocks: dict[Any, Block | None] = {}  # by the inputs' types and the reads' lags

    def block_for(self, values: Sequence[Any], chip: Chip) -> Block | None:
        trip, count = self._trip, values[self._trip.count]
        inputs = [0 if v == trip.loop.counter else values[v] for v in trip.block.inputs]
        if count is UNBOUND or count < _LEAST_TRIPS or not self._can_take(inputs):
            return None
        types = tuple(map(_kind_of, inputs))
        try:
            if types not in self._are_basic:
                type_of = inference_for(trip.block.graph, inputs).type_of
                walks = trip.walks.values()
                self._are_basic[types] = all(walk.has_only_integers(type_of) for walk in walks)
            if not self._are_basic[types]:
                return None
            starts = dict(zip(trip.walks, map(int, self._starts(inputs)), strict=True))
            lanes = [_lanes(trip.walks[node], at, count, inputs) for node, at in starts.items()]
        except (Error, ArithmeticError, IndexError):  # The loop raises it again, in its own time.
            return None
        if max(lanes, default=math.inf) >= _BUSY_LANES * chip.processors:
            return None
        lags = trip.lags(starts)
        if (key := (types, *lags.values())) not in self._blocks:
            self._blocks[key] = self._built(inputs, lags, count)
        return self._blocks[key]

    def _can_take(self, inputs: Sequence[Any]) -> bool:
        """Tell whether the inputs are arrays and numbers, and no written array has two names."""
        ids = list(map(id, inputs))
        are_apart = all(ids.count(ids[x.attrs["index"]]) == 1 for x in self._trip.stores)
        return are_apart and all(is_array(x) or isinstance(x, NUMBERS) for x in inputs)

    def _built(self, inputs: Sequence[Any], lags: Mapping[Node, float], count: int) -> Block | None:
        with suppress(Unfit, Error):
            type_of = inference_for(self._trip.block.graph, inputs).type_of
            block = AllTrips(self._trip, lags, type_of).block()
            inference = inference_for(block.graph, [*inputs, count])
            for root in block.graph.roots:  # An assignment may fit one trip, and not all at once.
                inference.type_of(root)
            return block
        return None


def _lanes(walk: Walk, start: int, count: int, inputs: Sequence[Any]) -> int:
    """Count the elements across a walk. Raise if a trip's index is negative or too large."""
    shape = inputs[walk.operand.attrs["index"]].shape
    size = shape[walk.axis]
    if not (0 <= start < size and 0 <= start + (count - 1) * walk.step < size):
        raise IndexError
    return math.prod(shape) // size


def _kind_of(value: Any) -> object:
    return (type(value), value.dtype, len(value.shape)) if is_array(value) else type(value)
