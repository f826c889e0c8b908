"""How a row program's threads share a row, and where they keep it."""

import enum
import math
from typing import NamedTuple

from rtckern.chip import PORTABLE_CLUSTER, Chip
from rtckern.ir.stage import Body
from rtckern.schedule.layout import SECTOR_BYTES, WARP
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.row_vectors import RowVectors, is_large, streamed
from rtckern.schedule.steps import Steps, steps_of
from rtckern.schedule.tuning import RowTuning
from rtckern.shapes import divide_up, power_of_two_above, power_of_two_below


class Residence(enum.Enum):
    REGISTERS = "registers"
    SHARED = "shared"
    MEMORY = "memory"  # each step reads the row again


class Sharing(NamedTuple):
    residence: Residence
    steps: Steps
    width: int
    unroll: int  # vectors that a thread loads at a time; in registers, all that it has
    members: int  # a block's threads for one row
    rows: int  # that a block works on at a time, in vectors if those run across rows
    cluster: int = 1
    block_bytes: int = 0  # of shared memory, for what it carries
    is_fitted: bool = False  # whether every thread has all its vectors but the last

    @property
    def threads(self) -> int:
        return self.members * self.rows


class RowSharer:
    def __init__(
        self, body: Body, rows: Reduction, vectors: RowVectors, chip: Chip, tuning: RowTuning
    ) -> None:
        self._body, self._rows, self._vectors = body, rows, vectors
        self._chip, self._tuning = chip, tuning
        large = streamed(rows, rows.inputs)
        pairs = enumerate(zip(rows.inputs, body.inputs, strict=True))
        self._held = frozenset(n for n, (it, own) in pairs if it in large and not own.per_row)
        self._loaded_bytes = sum(it.itemsize for it in large) or 4
        moved = streamed(rows, [*large, *rows.stores])
        self._itemsize = max((it.itemsize for it in moved), default=4)
        is_odd = rows.kept[-1] * self._itemsize % SECTOR_BYTES > 0
        self._lines = tuning.odd_line_bytes if is_odd else tuning.outer_line_bytes
        reducers = (out.reducer for out in body.outputs if out.reducer)
        self._column_bytes = sum(it.accumulator.itemsize for it in reducers)

    def steps_along_row(self, width: int) -> int:
        vectors, reduced = self._vectors, self._rows.reduced
        if not vectors.is_inner:
            return math.prod(reduced)
        run = reduced[-1] + (width - 1) * vectors.is_ragged
        return math.prod(reduced[:-1]) * divide_up(run, width)

    def in_registers(self) -> Sharing | None:
        tuning, width = self._tuning, self._vectors.width
        steps = steps_of(
            self._body,
            self._held,
            tuning.column_cost if self._column_bytes else tuning.register_cost,
        )
        room = tuning.column_room if self._column_bytes else tuning.register_room
        is_plain = self._vectors.is_inner and not self._vectors.slab
        elements = min(
            max(tuning.bytes_in_flight // self._loaded_bytes, tuning.least_elements * is_plain),
            room // (steps.peak_bytes + self._column_bytes or 1),
            tuning.most_elements,
            tuning.most_statements // steps.statement_count,
        )
        elements = power_of_two_below(max(elements, 1))
        if not self._vectors.is_inner:  # a thread has totals for each lane, so few lanes are best
            in_one_thread = power_of_two_below(elements // self.steps_along_row(1))
            width = min(width, max(in_one_thread, tuning.outer_vector_bytes // self._itemsize, 1))
        unroll = min(max(elements // width, 1), tuning.most_unroll)
        length = self.steps_along_row(width)
        # To ask whether a thread has each of many narrow vectors would cost as much as the work.
        is_narrow = self._vectors.slab or width * self._itemsize < tuning.least_guarded_bytes
        is_fitted = is_narrow and is_large(self._rows, tuning) and not self._vectors.is_ragged
        fewer = power_of_two_above(divide_up(length, unroll)) // 2
        may_stretch = (
            self._vectors.is_inner and is_large(self._rows, tuning) and not self._column_bytes
        )
        if (
            may_stretch
            and 0 < fewer <= 2 * WARP
            and length <= fewer * (more := int(unroll * tuning.stretch))
        ):
            unroll = more
        clusters = min(self._chip.most_cluster, PORTABLE_CLUSTER) if self._column_bytes else 1
        for cluster in _doublings(clusters):
            members, rows = self._block(divide_up(length, unroll * cluster), width, length)
            if members * rows <= tuning.most_threads and not (cluster > 1 and self._vectors.slab):
                unroll = divide_up(length, members * cluster) if is_fitted else unroll
                block = members, rows, cluster
                return Sharing(
                    Residence.REGISTERS, steps, width, unroll, *block, 0, bool(is_fitted)
                )
        return None

    def in_shared_memory(self) -> Sharing | None:
        tuning, chip, width = self._tuning, self._chip, self._vectors.width
        if self._column_bytes:
            return None
        choices = (
            steps_of(self._body, self._held, it)
            for it in (tuning.register_cost, tuning.shared_cost)
        )
        steps = min(choices, key=lambda it: it.buffer_bytes)
        if not self._vectors.is_inner:
            width = min(width, max(tuning.outer_shared_bytes // self._itemsize, 1))
        row_bytes = self.steps_along_row(width) * width * steps.buffer_bytes
        lines = (1,) if self._vectors.is_inner else self._lines
        portable = min(chip.most_cluster, PORTABLE_CLUSTER)
        for share, clusters in (
            (min(tuning.lone_share, chip.shared_bytes // 2), 1),
            (min(tuning.shared_share, chip.shared_bytes // 2), portable),
            (chip.shared_bytes // 2, chip.most_cluster),
            (chip.shared_bytes, portable),
            (chip.shared_bytes, chip.most_cluster),
        ):
            for rows in (
                self._rows_across(line, width) for line in lines[: 1 if clusters == 1 else None]
            ):
                cluster = divide_up(row_bytes * rows, share * 15 // 16) or 1
                cluster = cluster if tuning.any_cluster else power_of_two_above(cluster)
                if cluster <= clusters:
                    return self._looping(steps, width, rows, cluster, row_bytes * rows // cluster)
        return None

    def in_memory(self) -> Sharing:
        steps = steps_of(self._body, frozenset(), math.inf)
        line = 1 if self._vectors.is_inner else self._lines[0]
        rows = self._rows_across(line, self._vectors.width)
        sharing = self._looping(steps, self._vectors.width, rows, 1, 0)
        return sharing._replace(residence=Residence.MEMORY)

    def _looping(
        self, steps: Steps, width: int, rows: int, cluster: int, block_bytes: int
    ) -> Sharing:
        """The blocks that fit a processor share its threads."""
        tuning, pairs = self._tuning, zip(self._rows.inputs, self._body.inputs, strict=True)
        loaded = sum(it.itemsize for it, own in pairs if not own.per_row) or 4
        unroll = min(
            tuning.looping_bytes // (loaded * width),
            tuning.most_statements // (steps.statement_count * width),
            tuning.most_unroll,
        )
        blocks = max(self._chip.shared_bytes // (block_bytes + (4 << 10)), 1)
        threads = max(tuning.most_looping // blocks, tuning.least_looping, rows)
        members = threads // max(rows, WARP) * max(WARP // rows, 1)
        unroll = power_of_two_below(max(unroll, 1))
        return Sharing(Residence.SHARED, steps, width, unroll, members, rows, cluster, block_bytes)

    def _block(self, needed: int, width: int, length: int) -> tuple[int, int]:
        """The threads for a row, of which it needs at least so many, and the rows of a block."""
        tuning, count = self._tuning, math.prod(self._rows.kept)
        threads = tuning.slab_threads if self._vectors.slab else tuning.block_threads
        threads = tuning.column_threads if self._column_bytes else threads
        if self._vectors.is_inner:
            if not self._vectors.slab:
                line = tuning.line_bytes // (width * self._itemsize)
                # While the card is far from full, all that counts is how long one thread takes.
                idle = self._chip.processors * tuning.most_threads // count
                wanted = min(max(line, idle), length, tuning.most_threads)
                needed = max(needed, power_of_two_below(wanted))
            members = power_of_two_above(needed) if needed < WARP else _whole(needed, WARP)
            is_alone = self._column_bytes and self._vectors.is_ragged  # rows differ in alignment
            return (max(members, WARP), 1) if is_alone else (members, max(threads // members, 1))
        for line in self._lines[:2]:
            rows = max(self._rows_across(line, width), power_of_two_below(threads // needed))
            members = _whole(needed, max(WARP // rows, 1))
            if members * rows <= tuning.most_threads:
                break
        return members, rows

    def _rows_across(self, line_bytes: int, width: int) -> int:
        """How many neighbouring vectors make a line, or all that there are."""
        vectors = max(line_bytes // (width * self._itemsize), 1)
        return min(vectors, power_of_two_above(self._rows.kept[-1] // width))


def _doublings(most: int) -> list[int]:
    return [1 << power for power in range(most.bit_length())]


def _whole(count: int, unit: int) -> int:
    return divide_up(count, unit) * unit
