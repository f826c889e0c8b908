"""Turn the choice of vectors and threads into a launch's numbers and its shared memory."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.body import Body
from rtckern.ir.primitives import LOAD
from rtckern.ir.shapes import VECTOR_BYTES
from rtckern.ops.sorting.primitives import MERGED_KEYS
from rtckern.schedule.layout import (
    WARP,
    WORD_BYTES,
    Layout,
    LayoutBuilder,
    Operand,
    access_pattern,
    aligned_look_ups,
)
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.resident.sharing import Residence, Sharer, Sharing
from rtckern.schedule.resident.vectors import Extras, RowAccess, choose_access, slabs_in_a_block
from rtckern.targets.chip import REGISTERS, Chip
from rtckern.util.integers import common_divisor, divide_up, round_up

_BARRIER_BYTES = 16  # a cluster's two, at the start of shared memory


class ResidentLayout(NamedTuple):
    layout: Layout
    parts: int  # of each sum down the columns
    is_on_chip: bool
    is_simple: bool  # whether it is the usual case, which no other loop does better
    summed_lanes: int  # the neighbouring elements of each partial result, if it sums lanes


def plan_resident(body: Body, rows: Reduction, extras: Extras, chip: Chip) -> ResidentLayout | None:
    """Plan a row program, or return None if the chip has no room for its totals or column sums."""
    access = choose_access(rows, extras, body.statement_count)
    for sharing in Sharer(body, access, chip).choices():
        planner = _Planner(body, access, sharing, chip, pitches={})
        layout, parts = planner.layout(extras.batches, sharing.rows)
        if layout.shared_bytes <= chip.shared_bytes:
            is_one_run = len(rows.reduced) == 1 or extras.segment > 1
            is_simple = access.is_inner and is_one_run and sharing.cluster == 1
            is_simple &= not _streams_better(access)
            is_on_chip = sharing.residence is not Residence.MEMORY
            lanes = planner.summing_threads * sharing.width
            return ResidentLayout(layout, parts, is_on_chip, is_simple, lanes)
    return None


def plan_piped(body: Body, rows: Reduction, chip: Chip) -> Layout | None:
    """Plan a row program that the copy engine feeds, or return None if it does not suit that."""
    access = choose_access(rows, Extras(stays=True), body.statement_count)
    for sharing in Sharer(body, access, chip).choices() if access.may_be_piped else ():
        planner = _Planner(body, access, sharing, chip, pitches={})
        if planner.stages:
            return planner.layout(1, sharing.rows)[0]
    return None


def plan_in_chain(
    body: Body,
    access: RowAccess,
    sharing: Sharing,
    chip: Chip,
    rows: int,
    pitches: Mapping[str, int],
    tables: Sequence[str],
) -> Layout:
    """Plan a part of a chain, in which each block takes `rows` rows.

    The operands in `pitches` lie in shared memory, where a block holds that many elements of each.
    The `tables` lie there too."""
    layout, _ = _Planner(body, access, sharing, chip, pitches).layout(1, rows)
    return layout._replace(loop=layout.loop._replace(on_chip=(*pitches, *tables)))


def _streams_better(access: RowAccess) -> bool:
    """Tell whether a streaming loop is quicker. With nothing to store, the exchanges of a long odd
    row have only its read to hide behind."""
    is_long = access.rows.reduced[-1] >= access.tuning.least_streamed_row
    return access.is_ragged and access.is_large and is_long and not access.rows.stores


class _Planner:
    def __init__(
        self,
        body: Body,
        access: RowAccess,
        sharing: Sharing,
        chip: Chip,
        pitches: Mapping[str, int],
    ) -> None:
        self._body, self._access, self._sharing, self._chip = body, access, sharing, chip
        self._rows = rows = access.rows
        self._tuning = access.tuning
        self._is_looping = sharing.residence is not Residence.REGISTERS
        self._slab = None if self._is_looping else access.slab
        self._results = 1 if access.is_inner else sharing.width
        self._kept = (*rows.kept[:-1], rows.kept[-1] // self._results)
        self._operands = [*rows.inputs, *rows.stores, *rows.totals]
        staged = list(self._slab.pitches) if self._slab else []
        self._builder = LayoutBuilder(rows.shape, self._operands, staged)
        self._builder.number(**{f"{name}_pitch": pitch for name, pitch in pitches.items()})
        self._shared_bytes = _BARRIER_BYTES if sharing.cluster > 1 else 0
        self._fixed: dict[str, int] = {}
        neighbours = sharing.members if access.is_inner else sharing.rows
        run = access.extras.summed_run // sharing.width
        self.summing_threads = common_divisor([WARP, neighbours, run]) if run else 0
        self.stages = self._stage_count()

    def _of_block(self, **numbers: int) -> None:
        """Add numbers that follow from a block's shape. A huge call is worth a kernel for those."""
        if self._access.is_huge:
            self._fixed |= numbers
        else:
            self._builder.number(**numbers)

    def layout(self, batches: int, part_rows: int) -> tuple[Layout, int]:
        """Return the layout, and the number of parts that a batch's rows are dealt out to."""
        rows, access, sharing, builder = self._rows, self._access, self._sharing, self._builder
        length, width = access.length(sharing.width), sharing.width
        builder.number(vectors=length, run=rows.reduced[-1])
        # A piped block's share of a row is one stretch, and is not interleaved with the others'.
        self._of_block(
            group=sharing.members if self.stages else sharing.group,
            members=sharing.members,
            rows=sharing.rows,
        )
        if access.extras.segment > 1:
            self._of_block(segment=access.extras.segment // width)
        if self.summing_threads:
            self._of_block(
                summing=self.summing_threads,
                summed_bits=(self.summing_threads * width).bit_length() - 1,
            )
        self._reserve_exchange()
        if key_bytes := sharing.steps.key_bytes:
            thread_bytes = (sharing.unroll * width + 1) * key_bytes if sharing.members > 1 else 0
            self._of_block(keys_at=self._reserve(sharing.threads * thread_bytes))
        parts = self._deal_rows(batches, part_rows)
        if not access.is_huge:
            block = sharing.rows, sharing.members
            builder.extents("threads", block if access.is_inner else block[::-1])
        builder.extents("kept", self._kept)
        builder.extents("reduced", (*rows.reduced[:-1], length // math.prod(rows.reduced[:-1])))
        builder.strides(self._operands)
        if self.stages:
            builder.number(barriers_at=self._reserve(8 * self.stages))
            sizes = (self.stages * self._stage_bytes(input) for input in access.streamed)
            builder.array("stages_at", [self._reserve(size) for size in sizes])
        elif ring := self._in_ring():
            sizes = (2 * sharing.unroll * sharing.threads * width * row.itemsize for row in ring)
            builder.array("rings_at", [self._reserve(size) for size in sizes])
        if sharing.residence is Residence.SHARED:
            slots = divide_up(length, sharing.group) - sharing.in_registers
            sizes = (
                slots * sharing.threads * width * dtype.itemsize
                for dtype in sharing.steps.buffer_dtypes
            )
            builder.array("buffers_at", [self._reserve(size) for size in sizes])
        if access.columns:
            widest = max(WORD_BYTES, *(column.itemsize for column in access.columns))
            place = self._reserve(sharing.threads * width * widest if sharing.rows > 1 else 0)
            builder.number(columns_at=place, part_size=batches * math.prod(rows.reduced))
        return self._finish(batches * parts), parts

    def _finish(self, blocks: int) -> Layout:
        rows, access, sharing, tuning = self._rows, self._access, self._sharing, self._tuning
        axis = -1 if access.is_inner else len(rows.kept) - 1
        patterns = {
            operand.name: access_pattern(operand, sharing.width, axis, is_anywhere=access.is_ragged)
            for operand in (*rows.inputs, *rows.stores)
        }
        if not access.is_ragged:
            patterns |= aligned_look_ups(rows.inputs, sharing.width, axis)
        threads, least_blocks = (tuning.looping_threads, 1) if self._is_looping else self._bounds()
        is_exact = access.is_huge and access.length(sharing.width) == sharing.group * sharing.unroll
        # A thread may have this many vectors fewer than `unroll`, at the end of a row.
        most_missing = 0 if is_exact else sharing.cluster if self.stages else 1
        layout = self._builder.finish(
            "resident",
            blocks,
            patterns,
            sharing.residence.value,
            threads=threads,
            least_blocks=least_blocks,
            kept_rank=len(rows.kept),
            reduced_rank=len(rows.reduced),
            width=sharing.width,
            results=self._results,
            unroll=sharing.unroll,
            in_registers=sharing.in_registers,
            whole=max(sharing.unroll - most_missing, 0) if sharing.is_fitted else 0,
            is_alone=int(sharing.is_fitted and sharing.group == 1),
            is_inner=int(access.is_inner),
            is_ragged=int(access.is_ragged),
            is_clustered=int(sharing.cluster > 1),
            sums_lanes=int(self.summing_threads > 0),
            stages=self.stages,
        )
        loop = layout.loop._replace(
            steps=sharing.steps,
            streamed=tuple(operand.name for operand in access.streamed),
            preloaded=self._preloaded() if sharing.residence is Residence.SHARED else (),
            prefetched=tuple(
                operand.name for operand in (access.streamed if self.stages else self._in_ring())
            ),
            fixed=tuple(self._fixed.items()),
            invariant=self._invariant() if self._slab or access.stays else (),
        )
        block = sharing.threads, sharing.cluster, self._shared_bytes
        return Layout(loop, layout.values, blocks, *block)

    def _bounds(self) -> tuple[int, int]:
        """Return the most threads of a block, and the blocks that must fit a processor."""
        sharing, tuning = self._sharing, self._tuning
        if self._access.is_huge and self._access.stays:
            return sharing.threads, self._blocks_at_once()
        if self._access.is_huge and any(sort.op is MERGED_KEYS for sort in self._body.sorts):
            return sharing.threads, self._fitting(tuning.merging_registers)
        # Left alone, the compiler takes so many registers that only one or two large blocks fit.
        fit_at_ease = self._fitting(sharing.registers + tuning.working_registers)
        fit_if_cramped = self._fitting(sharing.registers + tuning.fewest_working)
        is_unbounded = tuning.least_blocks == 1 and not self._access.extras.chain
        is_worth_it = fit_at_ease < tuning.taking_turns <= fit_if_cramped
        if self._access.is_huge and is_unbounded and is_worth_it:
            return sharing.threads, tuning.taking_turns
        return tuning.most_threads, tuning.least_blocks

    def _fitting(self, registers: int) -> int:
        """Return how many blocks fit a processor, if each thread has so many registers. Warps are
        dealt out to its four quarters, each with registers of its own."""
        return REGISTERS // registers // (4 * WARP) * 4 * WARP // self._sharing.threads

    def _blocks_at_once(self) -> int:
        """Return how many staying blocks share a processor."""
        sharing, tuning = self._sharing, self._tuning
        if not self._access.is_huge:
            return max(tuning.most_threads * tuning.least_blocks // sharing.threads, 1)
        at_ease = max(sharing.registers + tuning.working_registers, tuning.least_registers)
        blocks = self._fitting(at_ease)
        if blocks * sharing.threads < tuning.least_staying:
            blocks = min(blocks + 1, self._fitting(sharing.registers + tuning.fewest_working))
        return max(blocks, 1)

    def _stage_count(self) -> int:
        """Return how many rows the copy engine brings to a block ahead of time, or 0 if it does
        not. The cards that have clusters have that engine."""
        access, sharing = self._access, self._sharing
        if not access.may_be_piped or self._chip.most_cluster == 1 or sharing.rows > 1:
            return 0
        later = (node for step in sharing.steps.steps[1:] for node in {*step.nodes} - {*step.reads})
        read_later = [self._rows.inputs[node.attrs["index"]] for node in later if node.op is LOAD]
        is_one_run = len(self._rows.reduced) == 1
        if not (is_one_run and access.streamed) or any(
            input.strides[-1] != 1 or input in read_later for input in access.streamed
        ):
            return 0
        room = self._chip.shared_bytes * 7 // 8 // self._blocks_at_once()
        stages = min(room // sum(map(self._stage_bytes, access.streamed)), self._tuning.most_stages)
        return stages if stages > 1 else 0

    def _stage_bytes(self, input: Operand) -> int:
        sharing = self._sharing
        return sharing.unroll * sharing.members * sharing.width * input.itemsize + VECTOR_BYTES

    def _in_ring(self) -> list[Operand]:
        """Return the inputs of which a staying block copies its next two rows to shared memory."""
        access, sharing, width = self._access, self._sharing, self._sharing.width
        if not (access.columns and access.is_large) or access.is_ragged:
            return []
        inputs = [
            input
            for input in self._rows.inputs
            if input in access.streamed
            and WORD_BYTES <= width * input.itemsize <= VECTOR_BYTES
            and (width == 1 or input.allows_vectors(width, self._rows.lane_axis))
        ]
        own_bytes = sharing.unroll * width * sum(input.itemsize for input in inputs)
        has_room = (
            2 * own_bytes * sharing.threads * self._blocks_at_once()
            <= self._chip.shared_bytes * 3 // 4
        )
        return inputs if has_room and own_bytes <= self._tuning.most_ring_bytes else []

    def _preloaded(self) -> tuple[str, ...]:
        """Return the inputs whose vectors are aligned, and so can go straight to shared memory."""
        rows, access, width = self._rows, self._access, self._sharing.width

        def phases(operand: Operand) -> list[int]:
            return [n % width for n in (operand.misalignment // operand.itemsize, *operand.strides)]

        def is_aligned(operand: Operand) -> bool:
            if access.is_ragged:
                return operand.strides[-1] == 1 and phases(operand) == phases(access.streamed[0])
            return width == 1 or operand.allows_vectors(width, rows.lane_axis)

        keeps = self._sharing.steps.steps[0].keeps
        inputs = (rows.inputs[node.attrs["index"]] for node in keeps if node.op is LOAD)
        whole_words = (input for input in inputs if width * input.itemsize >= WORD_BYTES)
        return tuple(word.name for word in whole_words if is_aligned(word))

    def _invariant(self) -> tuple[str, ...]:
        """Return the inputs that are the same for every row, and worth their registers."""
        access, most_bytes = self._access, self._tuning.most_invariant_bytes
        names = [
            input.name
            for input, declared in zip(self._rows.inputs, self._body.inputs, strict=True)
            if 0 < input.itemsize * self._sharing.width <= most_bytes
            and not (
                declared.per_row
                or input in access.streamed
                or any(input.strides[: len(self._kept)])
            )
        ]
        return () if access.is_ragged else tuple(names[: self._tuning.most_invariant])

    def _deal_rows(self, batches: int, part_rows: int) -> int:
        """Cut a batch's rows into parts, each the work of one block, and return their number."""
        count, block_rows = math.prod(self._kept) // batches, self._sharing.rows
        part_step, round_step = part_rows, block_rows
        if self._slab:
            slabs = slabs_in_a_block(self._slab, block_rows, self._tuning)
            part_rows = part_step = slabs * self._slab.rows
            for operand, pitch in self._slab.pitches.items():
                whole = (count // self._slab.rows - 1) * pitch + self._slab.reaches[operand]
                place = self._reserve(slabs * pitch * operand.itemsize + VECTOR_BYTES)
                self._builder.array(f"{operand.name}_slab", (place, slabs * pitch, whole))
        parts = divide_up(count, part_step)
        if self._access.stays:
            turns, parts = parts, self._staying_blocks(parts, batches)
            round_step = parts * block_rows
            part_rows = divide_up(turns, parts) * round_step
        self._builder.number(batch_rows=count, part_rows=part_rows)
        self._builder.number(part_step=part_step, round_step=round_step)
        self._builder.extents("blocks", (batches, parts))
        return parts

    def _staying_blocks(self, turns: int, batches: int) -> int:
        """Return how many blocks take a batch's `turns`. Each leaves partial sums, so few are
        best."""
        sharing, tuning, processors = self._sharing, self._tuning, self._chip.processors
        at_once = self._chip.clusters_at_once(sharing.cluster) * self._blocks_at_once()
        is_one_wave = batches * tuning.least_parts <= at_once and sharing.rows < tuning.many_rows
        most = max((1 if is_one_wave else tuning.waves) * at_once // batches, 1)
        rounds = max(divide_up(turns, most), min(tuning.least_rounds, turns // processors))
        parts = divide_up(turns, rounds)
        if self._access.is_ragged and rounds > 1:  # so that a block's rows are aligned alike
            return max(parts - parts % sharing.width, min(sharing.width, turns))
        return parts

    def _reserve_exchange(self) -> None:
        """Reserve the memory in which totals are combined: within warps, between them, and between
        blocks."""
        sharing = self._sharing
        if self._access.is_inner:
            in_warp, lane_step = min(sharing.members, WARP), 1
        else:
            in_warp, lane_step = max(WARP // sharing.rows, 1), sharing.rows
        warps = sharing.members // in_warp
        entries = warps if warps > 1 else 0  # a lone warp needs no memory
        if sharing.cluster > 1:
            entries = warps + sharing.cluster
        steps = sharing.steps
        entry_bytes = max(self._results * steps.totals_bytes, sharing.unroll * steps.scan_bytes)
        half = _aligned(entries * sharing.rows * entry_bytes)
        self._of_block(shuffles=(in_warp - 1) * lane_step, warp_shift=in_warp.bit_length() - 1)
        self._of_block(warps=warps, cluster=sharing.cluster)
        self._of_block(exchange_at=self._reserve(2 * half), half_bytes=half)

    def _reserve(self, nbytes: int) -> int:
        place = self._shared_bytes
        self._shared_bytes += _aligned(nbytes)
        return place


def _aligned(nbytes: int) -> int:
    return round_up(nbytes, VECTOR_BYTES)
