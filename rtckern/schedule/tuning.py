"""The tuned numbers of every loop but the resident one, measured on an NVIDIA H100 80GB HBM3."""

from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.shapes import VECTOR_BYTES
from rtckern.schedule.layout import THREADS, Operand
from rtckern.schedule.resident.tuning import RowTuning
from rtckern.util.integers import divide_up, power_of_two_above, power_of_two_below

# Past this many statements a kernel is bound by arithmetic, and copies of its body only make the
# compiler slow.
_LONG_BODY = 200


class Tuning(NamedTuple):
    width: int  # elements in a full vector
    has_long_body: bool = False
    blocks_ahead: int = 512  # how far a lone input is prefetched; it matters on an H200
    most_unroll: int = 4  # of narrower vectors
    most_interleaved: int = 64  # rows, where a launch reads again what an earlier one has
    most_reread_bytes: int = 2 << 20  # of broadcast inputs; more would leave the L2 cache
    band_blocks: int = 512
    most_straddled_row: int = 1 << 16
    least_ragged_row: int = 18  # vectors; on shorter rows, partial ones cost more than they save
    most_crowded_pitch: int = 64  # bytes between rows, at which most sectors hold a row's end

    least_broadcast: int = 1 << 22  # elements; with fewer, the card needs every thread
    most_broadcast_row: int = 1 << 16
    least_broadcast_bands: int = 8  # so that the last, which may be part empty, counts for little
    most_broadcast_body: int = 24  # statements; a longer one gains less, and is slower to compile
    least_broadcast_rate: int = 30  # GB/s for each processor; an H100 has 25, and an H200 36
    broadcast_unroll: int = 2  # measured on an H200, where it matters

    tile_side: int = 64
    least_tile_side: int = 4
    least_misaligned_tiles: int = 8  # across the outputs, for ragged ones to pay
    most_staged: int = 4  # inputs that pass through shared memory in tiles
    tile_bytes: int = 16 << 10  # more would leave the L1 cache no room for the loads in flight
    least_tiled_area: int = 1024  # smaller matrices transpose within the L1 cache
    least_tiled_row: int = 9
    band_bytes: int = 12 << 20  # after a row of tiles this large, the L2 cache has forgotten it
    band_tiles: int = 32

    least_stencil: int = 1 << 16  # elements; smaller calls share the general kernels
    least_edged_row: int = 16  # vectors, if some elements are left over
    group_slots: int = 8192  # of rows whose vectors come before their single elements
    band_rows: int = 4  # that a block takes side by side, if they share their inputs
    bytes_ahead: int = 0  # how far its inputs are prefetched
    most_window_step: int = 4  # elements; with more, a warp's loads lie in too many lines
    most_window_reach: int = 12
    most_tap_step: int = 16  # beyond this, an input is more likely transposed

    accumulator_bytes: int = 64  # a thread, in registers and in shared memory
    reduce_bytes_in_flight: int = 64
    most_reduce_unroll: int = 16
    reduce_rounds: int = 4  # loops that a thread makes over its share of a reduction
    long_rounds: int = 5  # the same, where partial results cost more
    busy_rounds: int = 4  # the fewest that are worth a thread
    interleaves: bool = False  # whether parts take rounds in turn, and so end together
    reduce_blocks: int = 1024  # enough to fill the card, so that a reduction need not be split
    small_reduce: int = 1 << 18  # vectors; with fewer, the card is far from full
    group_rounds: float = 2  # the fewest that each thread keeps, when an inner group grows
    line_group: int = 8  # threads that read a cache line between them
    row_outputs: int = 16  # vectors of one row that a block reads at a time
    least_shared_run: int = 32  # steps; below this, a thread has an output to itself
    most_joined_outputs: int = 64  # vectors, of rows that are read end to end
    most_short_run: int = 255  # elements; such runs are reduced last
    least_paired: int = 64  # results and terms, of a sum over all pairs
    least_piped_run: int = 1024  # elements of a weighted sum, for the copy engine to bring them
    least_piped_rows: int = 1024
    least_outer_run: int = 128  # elements that must be reduced before them, for that to pay

    # Many short odd rows are reduced as a row program.
    least_short_rows: int = RowTuning().least_specialised  # elements; with fewer, it has no slabs
    most_short_row: int = 1280  # bytes, if the fastest axis is reduced
    most_short_kept_row: int = 256  # bytes, if it is kept
    even_row: int = 16  # elements; rows of a multiple of this suit the usual loop

    counter_bytes: int = 32 << 10  # of a scatter's block, in shared memory
    least_counter_hits: int = 8  # for each, if a block is to keep its own
    counting_blocks: int = 4  # on each processor, so that all run at once

    scan_total_bytes: int = 32  # that a thread exchanges in a round
    scan_bytes_in_flight: int = 32  # a thread; twice as many where few threads must fill the card
    most_scan_elements: int = 16  # likewise
    most_scan_unroll: int = 4  # likewise
    most_scan_threads: int = 512
    least_ragged_scan: int = 6  # vectors
    least_scan_use: float = 0.8  # of the threads, over all rounds
    most_spaced_lanes: int = 4  # where they lie a warp's width apart
    least_spaced_use: float = 0.5  # of such lanes
    least_scan_columns: int = 4  # full vectors side by side, where the scanned axis is slower
    scan_threads: int = 256  # for each processor, which such a scan aims at
    outer_scan_rounds: int = 3  # the fewest that its threads keep when more share a row
    few_scan_rows: int = 8  # for each processor
    lone_scan_rows: int = 1  # likewise; so few get the largest blocks
    long_scan: int = 16384  # elements, from which few rows get larger rounds
    long_lone_scan: int = 2048
    least_scan_share: float = 0.6  # of the processors; with fewer blocks, rows are cut into parts
    scan_rounds: int = 8  # but not if they take so few
    scan_parts: int = 64  # blocks for each processor
    outer_total_bytes: int = 32  # of a thread's lanes, where each has a row of its own
    most_light_total: int = 8  # bytes; a larger one needs twice the registers
    # A few long rows are cut into parts, each of which a block holds in its registers.
    part_bytes: int = 80 << 10
    most_part_unroll: int = 16
    resident_parts: int = 2  # on a processor
    scan_slab_bytes: int = 36 << 10
    scan_slab_vectors: int = 4  # a thread
    most_slab_steps: int = 160  # of a row that one thread scans; more if there are rows beside it

    def for_scanned_tuples(self, total_bytes: int) -> "Tuning":
        """Tuples cost more to exchange, so a thread takes more of a row, and of fewer rows."""
        share = 64 if total_bytes <= self.most_light_total else 128
        return self._replace(
            scan_bytes_in_flight=share, scan_total_bytes=share, outer_total_bytes=16
        )

    def for_tuples(self, *, is_inner: bool) -> "Tuning":
        """Adapt to an online reduction. Merging two of its tuples costs several elements' work, so
        each thread gathers more first."""
        if is_inner:
            return self._replace(reduce_rounds=8, long_rounds=8, interleaves=True)
        return self._replace(
            accumulator_bytes=128, reduce_bytes_in_flight=128, reduce_rounds=16, long_rounds=16
        )

    def for_weights(self) -> "Tuning":
        """Adapt to a weighted sum. A thread that has a short row loads its weights one by one."""
        return self._replace(most_short_row=min(self.most_short_row, 512))

    def for_all_pairs(self) -> "Tuning":
        """Adapt to a sum over all pairs. It waits for no memory, so long loops pay."""
        return self._replace(reduce_rounds=16, long_rounds=16)

    def unroll(self, width: int) -> int:
        """Return how many vectors of `width` a thread takes."""
        return min(self.width // width, self.most_unroll)

    def tile_area(self, element_bytes: int, shorter_side: int) -> int:
        """Return a tile's area. Small elements get larger tiles if the matrix fills them, so that
        whole cache lines move."""
        is_large = shorter_side > 2 * self.tile_side
        wanted = self.tile_side**2
        if is_large:
            wanted = max(wanted, THREADS * self.most_unroll * self.width)
        return min(wanted, power_of_two_below(self.tile_bytes // element_bytes))

    def reduce_unroll(self, width: int, element_bytes: int) -> int:
        """Return how many vectors a thread of a reduction takes. `element_bytes` is the sum of the
        inputs' item sizes."""
        needed = divide_up(self.reduce_bytes_in_flight, width * element_bytes or VECTOR_BYTES)
        return 1 if self.has_long_body else min(power_of_two_above(needed), self.most_reduce_unroll)


def tune(operands: Sequence[Operand], statements: int) -> Tuning:
    if statements > _LONG_BODY:
        return Tuning(width=1, has_long_body=True)
    tables = [operand.table_itemsize for operand in operands if operand.table_itemsize]
    widest = max([operand.itemsize for operand in operands if operand.is_streamed] or tables or [4])
    if widest == 1:  # 16 lanes take registers, so fewer blocks fit, and short ones do better
        return Tuning(width=VECTOR_BYTES, reduce_rounds=2, group_rounds=2.5, most_short_row=480)
    if widest == 2:
        # As for bytes, a third round that is nearly empty would show. A stencil's threads compute
        # for so long that too few loads are in flight.
        return Tuning(
            width=VECTOR_BYTES // 2, group_rounds=2.5, bytes_ahead=2 << 20, outer_scan_rounds=6
        )
    return Tuning(width=VECTOR_BYTES // widest or 1)
