"""Choose the stages that form a chain.

A temporary that only the chain uses stays in shared memory, and what two parts read is still in a
cache for the second.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rtckern.ir.program import Program, Storage
from rtckern.ir.shapes import dense_strides
from rtckern.ir.stage import Stage, stages_of
from rtckern.schedule.chains.layout import lay_out
from rtckern.schedule.chains.locality import passed_between, units_of
from rtckern.schedule.records import Chain, traffic_of
from rtckern.targets.chip import Chip

_MOST_STAGES = 4
_MOST_STATEMENTS = 200  # of a part; a longer one is bound by arithmetic, and would gain nothing
# A shorter unit would need slabs, and the cache could not hold all the running blocks' longer ones.
_SHORTEST_UNIT, _LONGEST_UNIT = 32, 16384  # elements
_LEAST_GAIN = 10  # a chain must save a tenth of the bytes, since other loops are a little quicker


class Found(NamedTuple):
    chain: Chain
    stage_count: int
    combining: Stage | None = None  # finishes a reduction that the last part does for each row


class Chainer:
    def __init__(
        self, program: Program, chip: Chip, rows_first: Callable[[Stage], tuple[Stage, Stage]]
    ) -> None:
        self._specs, self._storage, self._chip = program.specs, program.storage, chip
        self._stages = stages_of(program)
        self._lifetimes = program.lifetimes()
        self._rows_first = rows_first

    def longest_from(self, first: int) -> Found | None:
        """Return the longest chain that begins with a stage and is worth it, if there is one."""
        stages = self._stages[first : first + _MOST_STAGES]
        count = next((n for n, stage in enumerate(stages) if not _can_join(stage)), len(stages))
        for end in range(count, 1, -1):
            parts, steps = stages[:end], range(first, first + end)
            on_chip = [name for name in passed_between(parts) if self._can_stay(name, steps)]
            if not self._is_worth_it(parts, on_chip):
                continue
            if chain := self._in_any_units(parts, on_chip):
                return Found(chain, end)
            if _reduces_rows_and_more(parts[-1]):
                by_rows, combining = self._rows_first(parts[-1])
                if chain := self._in_any_units([*parts[:-1], by_rows], on_chip):
                    return Found(chain, end, combining)
        return None

    def _in_any_units(self, stages: Sequence[Stage], on_chip: Sequence[str]) -> Chain | None:
        elements = max(math.prod(stage.shape) for stage in stages)
        for units in units_of(stages, self._specs):
            is_suitable = _SHORTEST_UNIT <= elements // units.total <= _LONGEST_UNIT
            if is_suitable and (chain := lay_out(stages, units, on_chip, self._specs, self._chip)):
                return chain
        return None

    def _can_stay(self, name: str, steps: range) -> bool:
        """Tell whether only these steps use a buffer, and each unit's stretch of it has no gaps."""
        spec, lifetime = self._specs[name], self._lifetimes[name]
        is_own = self._storage[name] is Storage.TEMPORARY and set(lifetime) <= set(steps)
        in_order = dense_strides(spec.shape, spec.dtype.itemsize)
        strides = zip(spec.shape, spec.strides, in_order, strict=True)
        return is_own and all(size == 1 or own == dense for size, own, dense in strides)

    def _is_worth_it(self, stages: Sequence[Stage], on_chip: Sequence[str]) -> bool:
        if not any(stage.axes for stage in stages):  # elementwise stages have quicker loops
            return False
        apart = sum(stage.bytes_moved(self._specs) for stage in stages)
        together = sum(sum(side.values()) for side in traffic_of(stages, on_chip, self._specs))
        return _LEAST_GAIN * (apart - together) >= apart


def _can_join(stage: Stage) -> bool:
    is_scatter = stage.body.outputs[0].position is not None
    is_light = stage.body.statement_count <= _MOST_STATEMENTS
    return is_light and not (is_scatter or stage.column_axes or 0 in stage.shape)


def _reduces_rows_and_more(stage: Stage) -> bool:
    """Tell whether a stage is a plain reduction along its last axis and others, as a loss is."""
    reducers = [out.reducer for out in stage.body.outputs if out.reducer]
    is_plain = bool(reducers) and all(reducer.dtype.kind != "V" for reducer in reducers)
    return is_plain and len(stage.axes) > 1 and stage.axes[-1] == len(stage.shape) - 1
