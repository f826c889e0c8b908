"""Choose the stages that form a chain, and lay it out.

Every part is a row program with the same threads and the same units in a block. A temporary that
only the chain uses stays in shared memory, and what two parts read is still cached for the second.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.program import Program, Storage
from rtckern.ir.shapes import VECTOR_BYTES, dense_strides
from rtckern.ir.stage import Stage, stages_of
from rtckern.schedule.bundles import bundled
from rtckern.schedule.chains.locality import Units, passed_between, units_of
from rtckern.schedule.chains.row_form import as_row_program
from rtckern.schedule.layout import Layout, Loop
from rtckern.schedule.operands import operands_of
from rtckern.schedule.records import Chain, Launch, traffic_of
from rtckern.schedule.resident.plan import plan_in_chain
from rtckern.schedule.resident.rows import describe_rows
from rtckern.schedule.resident.sharing import Residence, Sharer, Sharing
from rtckern.schedule.resident.vectors import RowAccess, choose_access
from rtckern.targets.chip import Chip
from rtckern.util.integers import divide_up, round_up

_MOST_PARTS = 4
_MOST_STATEMENTS = 200  # of a part; a longer one is bound by arithmetic, and would gain nothing
# A shorter unit would need slabs, and the cache could not hold all the running blocks' longer ones.
_SHORTEST_UNIT, _LONGEST_UNIT = 32, 16384  # elements
_LEAST_GAIN = 10  # a chain must save a tenth of the bytes, since other loops are a little quicker
_THREADS = 128, 256, 512


class _Part(NamedTuple):
    stage: Stage
    access: RowAccess
    sharing: Sharing


class Found(NamedTuple):
    chain: Chain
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
        stages = self._stages[first : first + _MOST_PARTS]
        count = next((n for n, stage in enumerate(stages) if not _can_join(stage)), len(stages))
        for end in range(count, 1, -1):
            parts, steps = stages[:end], range(first, first + end)
            on_chip = [name for name in passed_between(parts) if self._can_stay(name, steps)]
            if not self._is_worth_it(parts, on_chip):
                continue
            if chain := self._in_any_units(parts, on_chip):
                return Found(chain)
            if _reduces_rows_and_more(parts[-1]):
                by_rows, combining = self._rows_first(parts[-1])
                if chain := self._in_any_units([*parts[:-1], by_rows], on_chip):
                    return Found(chain, combining)
        return None

    def _in_any_units(self, stages: Sequence[Stage], on_chip: Sequence[str]) -> Chain | None:
        chains = (self._chain(stages, units, on_chip) for units in units_of(stages, self._specs))
        return next(filter(None, chains), None)

    def _chain(self, stages: Sequence[Stage], units: Units, on_chip: Sequence[str]) -> Chain | None:
        longest = max(math.prod(stage.shape) for stage in stages) // units.total
        if not _SHORTEST_UNIT <= longest <= _LONGEST_UNIT:
            return None
        pairs = zip(stages, units.axes, strict=True)
        programs = [bundled(as_row_program(*pair), self._specs) for pair in pairs]
        for threads in _THREADS:
            parts = self._parts(programs, units, threads)
            fits = all(part.sharing.residence is Residence.REGISTERS for part in parts)
            if parts and (fits or threads == _THREADS[-1]):
                return self._laid_out(parts, units.total, on_chip)
        return None

    def _can_stay(self, name: str, steps: range) -> bool:
        """Tell whether only these steps use a buffer, and each unit's stretch of it has no gaps."""
        spec, lifetime = self._specs[name], self._lifetimes[name]
        is_own = self._storage[name] is Storage.TEMPORARY and set(lifetime) <= set(steps)
        dense = dense_strides(spec.shape, spec.dtype.itemsize)
        return is_own and all(
            n == 1 or a == b for n, a, b in zip(spec.shape, spec.strides, dense, strict=True)
        )

    def _is_worth_it(self, stages: Sequence[Stage], on_chip: Sequence[str]) -> bool:
        if not any(stage.axes for stage in stages):  # elementwise stages have quicker loops
            return False
        apart = sum(stage.bytes_moved(self._specs) for stage in stages)
        together = sum(sum(side.values()) for side in traffic_of(stages, on_chip, self._specs))
        return _LEAST_GAIN * (apart - together) >= apart

    def _parts(self, stages: Sequence[Stage], units: Units, threads: int) -> list[_Part]:
        """Share each stage's rows among so many threads. Return nothing if one does not suit."""
        parts = []
        for stage, axes in zip(stages, units.axes, strict=True):
            operands = operands_of(stage, self._specs)
            described = describe_rows(stage, *operands, outermost=axes) if stage.axes else None
            if not (described and described[0].is_inner):
                return []
            rows, extras = described
            extras = extras._replace(chain_threads=threads)
            access = choose_access(rows, extras, stage.body.statement_count)
            if not (sharing := next(Sharer(stage.body, access, self._chip).choices(), None)):
                return []
            parts.append(_Part(stage, access, sharing))
        return parts

    def _laid_out(self, parts: Sequence[_Part], units: int, on_chip: Sequence[str]) -> Chain | None:
        unit_rows = [math.prod(part.access.rows.kept) // units for part in parts]
        pairs = list(zip(parts, unit_rows, strict=True))
        # A block has the units that give all its threads work in the largest part.
        largest, its_rows = max(pairs, key=lambda pair: math.prod(pair[0].stage.shape))
        block_units = divide_up(largest.sharing.rows, its_rows)
        shares = {name: block_units * (self._specs[name].size // units) for name in on_chip}
        launches = tuple(
            Launch(
                stage,
                plan_in_chain(
                    stage.body,
                    access,
                    sharing,
                    self._chip,
                    block_units * rows,
                    _pitches(stage, shares),
                ),
            )
            for (stage, access, sharing), rows in pairs
        )
        layouts = [launch.layout for launch in launches]
        places, end = {}, max(layout.shared_bytes for layout in layouts)
        for name, share in shares.items():
            places[name] = end
            end += round_up(share * self._specs[name].dtype.itemsize, VECTOR_BYTES)
        first, loops = layouts[0], tuple(layout.loop for layout in layouts)
        if end > self._chip.shared_bytes or len({loop.index_bits for loop in loops}) > 1:
            return None
        constants = ("THREADS", _THREADS[-1]), ("LEAST_BLOCKS", 1)
        loop = Loop("chain", first.loop.index_bits, constants, (), (), parts=loops)
        return Chain(launches, Layout(loop, (), first.blocks, first.threads, 1, end), places)


def _can_join(stage: Stage) -> bool:
    is_scatter = stage.body.outputs[0].position is not None
    is_light = stage.body.statement_count <= _MOST_STATEMENTS
    return is_light and not (is_scatter or stage.column_axes or 0 in stage.shape)


def _reduces_rows_and_more(stage: Stage) -> bool:
    """Tell whether a stage is a plain reduction along its last axis and others, as a loss is."""
    reducers = [out.reducer for out in stage.body.outputs if out.reducer]
    is_plain = bool(reducers) and all(reducer.dtype.kind != "V" for reducer in reducers)
    return is_plain and len(stage.axes) > 1 and stage.axes[-1] == len(stage.shape) - 1


def _pitches(stage: Stage, shares: Mapping[str, int]) -> dict[str, int]:
    """Return, for each field that stands for a buffer on the chip, a block's elements of that."""
    body = stage.body
    names = *(input.name for input in body.inputs), *(f"out{n}" for n in range(len(body.outputs)))
    pairs = zip(names, (*stage.reads, *stage.writes), strict=True)
    pitches = {name: shares[access.buffer] for name, access in pairs if access.buffer in shares}
    tables = zip(body.arguments, stage.arguments, strict=True)
    return pitches | {
        table.name: 0 for table, buffer in tables if table.is_table and buffer in shares
    }
