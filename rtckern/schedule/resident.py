"""The loop for row programs: a group of threads keeps a row on the chip from its load to its store.

A *row* is all that one result of a reduction comes from, along whichever axes. A block may take
several *rounds* of rows: if they are short, or if it sums their columns.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.chip import Chip
from rtckern.ir.primitives import LOAD
from rtckern.ir.stage import Body
from rtckern.schedule.layout import (
    SECTOR_BYTES,
    WARP,
    WORD_BYTES,
    Layout,
    LayoutBuilder,
    Operand,
    access_pattern,
)
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.row_threads import Residence, RowSharer, Sharing
from rtckern.schedule.row_tuning import RowTuning, tune_rows
from rtckern.schedule.row_vectors import (
    RowVectors,
    choose_vectors,
    is_transposed,
    slabs_in_a_block,
    streamed,
    widest_itemsize,
)
from rtckern.shapes import VECTOR_BYTES, divide_up, power_of_two_below

_BARRIER_BYTES = 16


class ResidentLayout(NamedTuple):
    layout: Layout
    parts: int  # of each sum down the columns
    is_on_chip: bool  # and read in whole lines
    is_simple: bool  # whether it is the usual case, which no other loop does better


def plan_resident(
    body: Body, rows: Reduction, columns: Sequence[Operand], batches: int, chip: Chip
) -> ResidentLayout | None:
    """`columns` are those of the stores that take partial sums, which run over the rows within
    each of the `batches`. Only with them can there be no layout."""
    stores = [it for it in rows.stores if it not in columns]
    itemsize = widest_itemsize(rows, stores)
    is_odd = rows.kept[-1] * itemsize % SECTOR_BYTES > 0
    tuning = tune_rows(
        itemsize, is_outer=not rows.is_inner, is_odd=is_odd, has_columns=bool(columns)
    )
    most_width = power_of_two_below(max(tuning.most_statements // body.statement_count // 2, 1))
    vectors = choose_vectors(rows, stores, most_width, tuning, has_columns=bool(columns))
    sharer = RowSharer(body, rows, vectors, itemsize, chip, tuning)
    for attempt in (sharer.in_registers, sharer.in_shared_memory, sharer.in_memory):
        sharing = attempt()
        if sharing is None or (columns and sharing.residence is not Residence.REGISTERS):
            continue
        planner = _Planner(body, rows, vectors, sharing, tuning)
        length = sharer.length(sharing.width)
        layout, parts = planner.layout(stores, columns, length, batches, chip)
        if layout.shared_bytes <= chip.shared_bytes:
            is_on_chip = sharing.residence is not Residence.MEMORY
            is_simple = rows.is_inner and len(rows.reduced) == 1 and sharing.cluster == 1
            is_simple |= bool(vectors.slab) and sharing.residence is Residence.REGISTERS
            is_on_chip &= not is_transposed(rows, stores)
            return ResidentLayout(layout, parts, is_on_chip, is_simple)
    return None


class _Planner:
    def __init__(
        self, body: Body, rows: Reduction, vectors: RowVectors, sharing: Sharing, tuning: RowTuning
    ) -> None:
        self._body, self._rows, self._vectors = body, rows, vectors
        self._sharing, self._tuning = sharing, tuning
        self._slab = vectors.slab if sharing.residence is Residence.REGISTERS else None
        self._results = 1 if vectors.is_inner else sharing.width
        self._kept = (*rows.kept[:-1], rows.kept[-1] // self._results)
        self._operands = [*rows.inputs, *rows.stores, *rows.totals]
        staged = list(self._slab.pitches) if self._slab else []
        self._builder = LayoutBuilder(rows.shape, self._operands, staged)
        self._shared_bytes = _BARRIER_BYTES * (sharing.cluster > 1)

    def layout(
        self,
        stores: Sequence[Operand],
        columns: Sequence[Operand],
        length: int,
        batches: int,
        chip: Chip,
    ) -> tuple[Layout, int]:
        rows, sharing, builder = self._rows, self._sharing, self._builder
        is_inner, is_ragged, width = self._vectors.is_inner, self._vectors.is_ragged, sharing.width
        group = sharing.members * sharing.cluster
        builder.number(vectors=length, group=group, run=rows.reduced[-1])
        parts = self._rounds(batches, chip, has_columns=bool(columns))
        order = (sharing.rows, sharing.members) if is_inner else (sharing.members, sharing.rows)
        builder.extents("threads", order)
        builder.extents("kept", self._kept)
        builder.extents("reduced", (*rows.reduced[:-1], length // math.prod(rows.reduced[:-1])))
        self._exchanges()
        if sharing.residence is Residence.SHARED:
            elements = (divide_up(length, group) - sharing.in_registers) * sharing.threads * width
            sizes = (elements * dtype.itemsize for dtype in sharing.steps.buffer_dtypes)
            builder.array("buffers_at", [self._reserve(size) for size in sizes])
        if columns:
            widest = max(max(it.itemsize for it in columns), 4)
            size = sharing.threads * width * widest * (sharing.rows > 1)
            part_size = batches * math.prod(rows.reduced)
            builder.number(columns_at=self._reserve(size), part_size=part_size)
        builder.strides(self._operands)

        axis = -1 if is_inner else len(rows.kept) - 1
        patterns = {
            it.name: access_pattern(it, width, axis, is_anywhere=is_ragged)
            for it in (*rows.inputs, *rows.stores)
        }
        large = streamed(rows, [*stores, *rows.inputs])
        is_looping = sharing.residence is not Residence.REGISTERS
        is_packed = self._slab and width * sharing.unroll > 4 and self._tuning.least_blocks == 1
        layout = builder.finish(
            "resident",
            batches * parts,
            patterns,
            sharing.residence.value,
            threads=self._tuning.looping_threads if is_looping else self._tuning.most_threads,
            kept_rank=len(rows.kept),
            reduced_rank=len(rows.reduced),
            width=width,
            results=self._results,
            unroll=sharing.unroll,
            in_registers=sharing.in_registers,
            whole=(sharing.unroll - 1) * sharing.is_fitted,
            is_alone=int(sharing.is_fitted and group == 1),
            is_inner=int(is_inner),
            is_ragged=int(is_ragged),
            is_clustered=int(sharing.cluster > 1),
            least_blocks=1 if is_looping else 0 if is_packed else self._tuning.least_blocks,
        )
        loop = layout.loop._replace(
            steps=sharing.steps,
            streamed=tuple(it.name for it in large),
            preloaded=self._preloaded(large),
            invariant=self._invariant() if self._slab or columns else (),
        )
        block = sharing.threads, sharing.cluster, self._shared_bytes
        return Layout(loop, layout.values, layout.blocks, *block), parts

    def _preloaded(self, large: Sequence[Operand]) -> tuple[str, ...]:
        """The inputs whose vectors are aligned, and so can go straight to shared memory."""
        rows, width = self._rows, self._sharing.width
        if self._sharing.residence is not Residence.SHARED:
            return ()

        def phase(it: Operand) -> list[int]:
            return [n % width for n in (it.misalignment // it.itemsize, *it.strides)]

        def is_aligned(it: Operand) -> bool:
            if self._vectors.is_ragged:
                return it.strides[-1] == 1 and phase(it) == phase(large[0])
            return width == 1 or it.allows_vectors(width, rows.lane_axis)

        kept = {it.attrs["index"] for it in self._sharing.steps.steps[0].keeps if it.op is LOAD}
        inputs = (it for number, it in enumerate(rows.inputs) if number in kept and it in large)
        return tuple(
            it.name for it in inputs if is_aligned(it) and width * it.itemsize >= WORD_BYTES
        )

    def _invariant(self) -> tuple[str, ...]:
        pairs, rank = zip(self._rows.inputs, self._body.inputs, strict=True), len(self._kept)
        most = (
            self._tuning.most_invariant_bytes // self._sharing.width * (not self._vectors.is_ragged)
        )
        along_rows = (it for it, own in pairs if 0 < it.itemsize <= most and not own.per_row)
        large = streamed(self._rows, self._rows.inputs)
        names = [it.name for it in along_rows if it not in large and not any(it.strides[:rank])]
        return tuple(names[: self._tuning.most_invariant])

    def _rounds(self, batches: int, chip: Chip, *, has_columns: bool) -> int:
        """Deals the rows of a batch out to parts, each a block's work, and returns their number."""
        sharing, tuning = self._sharing, self._tuning
        count = math.prod(self._kept) // batches
        part_rows = part_step = round_step = sharing.rows
        if self._slab:
            slabs = slabs_in_a_block(self._slab, sharing.rows, tuning)
            part_rows = part_step = slabs * self._slab.rows
            self._stage(slabs, count // self._slab.rows)
        parts = divide_up(count, part_step)
        if has_columns:  # the blocks stay, and take rows in turn
            at_once = chip.processors * max(tuning.most_threads // sharing.threads, 1)
            at_once //= sharing.cluster
            waves = 1 if batches * tuning.least_parts <= at_once else tuning.waves
            rounds = divide_up(parts, max(waves * at_once // batches, 1))
            rounds = max(rounds, min(tuning.least_rounds, parts // chip.processors))
            parts = divide_up(parts, rounds)
            if self._vectors.is_ragged and rounds > 1:  # so that a block's rows are aligned alike
                parts = max(parts - parts % sharing.width, min(sharing.width, count))
                rounds = divide_up(count, parts)
            round_step = parts * sharing.rows
            part_rows = rounds * round_step
        self._builder.number(batch_rows=count, part_rows=part_rows)
        self._builder.number(part_step=part_step, round_step=round_step)
        self._builder.extents("blocks", (batches, parts))
        return parts

    def _stage(self, block_slabs: int, slabs: int) -> None:
        """For each copy: its place, a block's elements, and all the elements."""
        assert self._slab is not None
        for operand, pitch in self._slab.pitches.items():
            span, whole = block_slabs * pitch, (slabs - 1) * pitch + self._slab.reaches[operand]
            place = self._reserve(span * operand.itemsize + VECTOR_BYTES)
            self._builder.array(f"{operand.name}_slab", (place, span, whole))

    def _exchanges(self) -> None:
        """Totals are combined within warps, then between a block's warps, then between blocks."""
        sharing = self._sharing
        if self._vectors.is_inner:
            in_warp, lane_step = min(sharing.members, WARP), 1
        else:
            in_warp, lane_step = max(WARP // sharing.rows, 1), sharing.rows
        warps = sharing.members // in_warp
        entries = (
            warps + sharing.cluster if sharing.cluster > 1 else warps * (warps > 1)
        ) * sharing.rows
        half_bytes = _aligned(entries * self._results * sharing.steps.totals_bytes)
        self._builder.number(
            shuffles=(in_warp - 1) * lane_step, warp_shift=in_warp.bit_length() - 1
        )
        self._builder.number(warps=warps, cluster=sharing.cluster, half_bytes=half_bytes)
        self._builder.number(exchange_at=self._reserve(2 * half_bytes))

    def _reserve(self, nbytes: int) -> int:
        place = self._shared_bytes
        self._shared_bytes += _aligned(nbytes)
        return place


def _aligned(nbytes: int) -> int:
    return divide_up(nbytes, VECTOR_BYTES) * VECTOR_BYTES
