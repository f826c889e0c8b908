"""Choose the stages that form a chain.

A temporary that only the chain uses stays in shared memory, and what two parts read is still in a
cache for the second.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from rtckern.ir.op import ALONG_ROWS
from rtckern.ir.program import Program, Storage
from rtckern.ir.shapes import dense_strides
from rtckern.ir.stage import Stage, work_in
from rtckern.schedule.chains.layout import lay_out
from rtckern.schedule.chains.locality import passed_between, units_of
from rtckern.schedule.records import Chain, traffic_of
from rtckern.targets.chip import Chip

_MOST_STAGES = 4
_MOST_STATEMENTS = 200  # of a part; a longer one is bound by arithmetic, and would gain nothing
_MOST_EXCHANGES = 16  # of a part, for the same reason; a kernel with many also compiles slowly
# Shorter units need slabs, which chains lack. Longer ones would not stay cached between the parts.
_SHORTEST_UNIT, _LONGEST_UNIT = 32, 16384  # elements
# A chain must save one byte in this many, since the other loops are a little quicker.
_LEAST_SAVING = 10


class ChosenChain(NamedTuple):
    chain: Chain
    stage_count: int  # how many of the program's stages it replaces
    combining: Stage | None = None  # finishes a reduction that the last part does for each row


class Chainer:
    """Looks for chains among a program's stages. `split_by_rows` turns a reduction into a stage
    that reduces each row, and a stage that combines the rows' results."""

    def __init__(
        self, program: Program, chip: Chip, split_by_rows: Callable[[Stage], tuple[Stage, Stage]]
    ) -> None:
        self._specs, self._storage, self._chip = program.specs, program.storage, chip
        self._steps = work_in(program)
        self._lifetimes = program.lifetimes()
        self._split_by_rows = split_by_rows

    def longest_from(self, first: int) -> ChosenChain | None:
        """Return the longest chain that begins with a stage and is worth it, if there is one."""
        stages: list[Stage] = []
        for step in self._steps[first : first + _MOST_STAGES]:
            if not (isinstance(step, Stage) and _can_join(step)):
                break
            stages.append(step)
        for end in range(len(stages), 1, -1):
            parts, steps = stages[:end], range(first, first + end)
            on_chip = [
                name for name in passed_between(parts) if self._can_stay_on_chip(name, steps)
            ]
            if not self._is_worth_it(parts, on_chip):
                continue
            if chain := self._in_smallest_units(parts, on_chip):
                return ChosenChain(chain, end)
            if _reduces_rows_and_more(parts[-1]):
                by_rows, combining = self._split_by_rows(parts[-1])
                if chain := self._in_smallest_units([*parts[:-1], by_rows], on_chip):
                    return ChosenChain(chain, end, combining)
        return None

    def _in_smallest_units(self, stages: Sequence[Stage], on_chip: Sequence[str]) -> Chain | None:
        elements = max(math.prod(stage.shape) for stage in stages)
        for units in units_of(stages, self._specs):
            is_suitable = _SHORTEST_UNIT <= elements // units.total <= _LONGEST_UNIT
            if is_suitable and (chain := lay_out(stages, units, on_chip, self._specs, self._chip)):
                return chain
        return None

    def _can_stay_on_chip(self, name: str, steps: range) -> bool:
        """Tell whether only these steps use a buffer, and whether it is in C order."""
        spec, lifetime = self._specs[name], self._lifetimes[name]
        is_private = self._storage[name] is Storage.TEMPORARY and set(lifetime) <= set(steps)
        in_order = dense_strides(spec.shape, spec.dtype.itemsize)
        strides = zip(spec.shape, spec.strides, in_order, strict=True)
        return is_private and all(size == 1 or step == dense for size, step, dense in strides)

    def _is_worth_it(self, stages: Sequence[Stage], on_chip: Sequence[str]) -> bool:
        if not any(stage.axes for stage in stages):  # elementwise stages have quicker loops
            return False
        apart = sum(stage.bytes_moved(self._specs) for stage in stages)
        together = sum(sum(side.values()) for side in traffic_of(stages, on_chip, self._specs))
        return _LEAST_SAVING * (apart - together) >= apart


def _can_join(stage: Stage) -> bool:
    is_scatter = stage.body.outputs[0].position is not None
    exchanges = sum(node.op.kind in ALONG_ROWS for node in stage.body.nodes)
    is_light = stage.body.statement_count <= _MOST_STATEMENTS and exchanges <= _MOST_EXCHANGES
    return is_light and not (is_scatter or stage.tiling or stage.column_axes or 0 in stage.shape)


def _reduces_rows_and_more(stage: Stage) -> bool:
    """Tell whether a stage is a plain reduction along its last axis and others, as a loss is."""
    reducers = [out.reducer for out in stage.body.outputs if out.reducer]
    is_plain = bool(reducers) and all(reducer.dtype.kind != "V" for reducer in reducers)
    return is_plain and len(stage.axes) > 1 and stage.axes[-1] == len(stage.shape) - 1
