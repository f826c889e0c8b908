"""How a row program's threads share a row, and where they keep it."""

import enum
import itertools
import math
from typing import NamedTuple

from rtckern.chip import PORTABLE_CLUSTER, Chip
from rtckern.ir.stage import Body
from rtckern.schedule.layout import WARP
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.row_tuning import RowTuning
from rtckern.schedule.row_vectors import RowVectors, is_large, streamed
from rtckern.schedule.steps import Steps, steps_of
from rtckern.shapes import VECTOR_BYTES, divide_up, power_of_two_above, power_of_two_below

_OTHER_BYTES = 4 << 10  # about what a block needs beside its share of the row
_EXCHANGE_BYTES = 1536  # the least, with what the driver reserves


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
    in_registers: int = 0  # a thread's vectors
    is_fitted: bool = False  # whether every thread has all its vectors but the last

    @property
    def threads(self) -> int:
        return self.members * self.rows


class RowSharer:
    def __init__(
        self,
        body: Body,
        rows: Reduction,
        vectors: RowVectors,
        itemsize: int,
        chip: Chip,
        tuning: RowTuning,
    ) -> None:
        self._body, self._rows, self._vectors, self._itemsize = body, rows, vectors, itemsize
        self._chip, self._tuning = chip, tuning
        pairs = enumerate(zip(rows.inputs, body.inputs, strict=True))
        self._along_rows = {number: it for number, (it, own) in pairs if not own.per_row}
        large = streamed(rows, rows.inputs)
        self._held = frozenset(number for number, it in self._along_rows.items() if it in large)
        reducers = (out.reducer for out in body.outputs if out.reducer)
        self._column_bytes = sum(it.accumulator.itemsize for it in reducers)

    def length(self, width: int) -> int:
        """The most vectors that a row has."""
        vectors, reduced = self._vectors, self._rows.reduced
        if not vectors.is_inner:
            return math.prod(reduced)
        run = reduced[-1] + (width - 1) * vectors.is_ragged
        return math.prod(reduced[:-1]) * divide_up(run, width)

    def in_registers(self) -> Sharing | None:
        tuning, vectors = self._tuning, self._vectors
        steps = steps_of(self._body, self._held, tuning.register_cost)
        width, unroll = self._in_one_thread(steps)
        # To ask whether a thread has each of many narrow vectors would cost as much as the work.
        is_narrow = bool(vectors.slab) or width * self._itemsize < VECTOR_BYTES
        is_fitted = is_narrow and is_large(self._rows, tuning) and not vectors.is_ragged
        length = self.length(width)
        clusters = range(
            1, min(1 if vectors.slab else tuning.register_cluster, self._chip.most_cluster) + 1
        )
        for least_rows, cluster in itertools.product(self._rows_across(width)[:2], clusters):
            members, rows = self._block(divide_up(length, unroll * cluster), width, least_rows)
            if members * rows <= tuning.most_threads:
                unroll = divide_up(length, members * cluster) if is_fitted else unroll
                block = members, rows, cluster
                return Sharing(Residence.REGISTERS, steps, width, unroll, *block, unroll, is_fitted)
        return None

    def in_shared_memory(self) -> Sharing | None:
        tuning, chip, width = self._tuning, self._chip, self._vectors.width
        costs = tuning.register_cost, tuning.shared_cost
        steps = min(
            (steps_of(self._body, self._held, it) for it in costs), key=lambda it: it.buffer_bytes
        )
        row_bytes = self.length(width) * width * steps.buffer_bytes
        portable, half = min(chip.most_cluster, PORTABLE_CLUSTER), chip.shared_bytes // 2
        choices = self._rows_across(width)
        # Blocks that share a processor work while each other's loads are on their way.
        for share, most_cluster, widths in (
            (min(tuning.lone_share, half), 1, choices[:1]),
            (min(tuning.cluster_share, half), min(portable, tuning.shared_cluster), choices[:2]),
            (min(tuning.cluster_share, half), portable, choices[1:]),
            (half, chip.most_cluster, choices),
            (chip.shared_bytes, chip.most_cluster, choices),
        ):
            for rows in widths:
                cluster = power_of_two_above(divide_up(row_bytes * rows, share * 15 // 16))
                if cluster <= most_cluster:
                    sharing = self._looping(
                        steps, width, rows, cluster, row_bytes * rows // cluster
                    )
                    return (share > half and self._two_to_a_processor(sharing)) or sharing
        return None

    def _two_to_a_processor(self, alone: Sharing) -> Sharing | None:
        """A block that would just fail to share a processor keeps a few vectors in registers."""
        vector_bytes, cluster = alone.width * alone.steps.buffer_bytes, self._chip.most_cluster
        held, members = self._tuning.spare_bytes // vector_bytes, alone.members // 2
        rest = divide_up(self.length(alone.width), members * cluster) - held
        if (
            held
            and rest * members * alone.rows * vector_bytes
            <= self._chip.shared_bytes // 2 - _EXCHANGE_BYTES
        ):
            return alone._replace(unroll=held, members=members, cluster=cluster, in_registers=held)
        return None

    def in_memory(self) -> Sharing:
        steps, width = steps_of(self._body, frozenset(), math.inf), self._vectors.width
        sharing = self._looping(steps, width, self._rows_across(width)[0], 1, 0)
        return sharing._replace(residence=Residence.MEMORY)

    def _in_one_thread(self, steps: Steps) -> tuple[int, int]:
        """The width and the number of the vectors that a thread keeps in registers."""
        tuning, width = self._tuning, self._vectors.width
        loaded = sum(self._along_rows[number].itemsize for number in self._held)
        most = min(
            max(tuning.bytes_in_flight // (loaded or 1), tuning.least_elements),
            tuning.register_room // (steps.peak_bytes + self._column_bytes or 1),
            tuning.most_statements // steps.statement_count,
            tuning.most_elements,
        )
        elements = power_of_two_below(max(most, 1))
        if not self._vectors.is_inner:  # a thread has totals for each lane, so few lanes are best
            whole_rows = power_of_two_below(elements // self.length(1))
            width = min(width, max(whole_rows, tuning.outer_vector_bytes // self._itemsize, 1))
        unroll = min(max(elements // width, 1), tuning.most_unroll)
        if self._vectors.is_inner and is_large(self._rows, tuning):
            length, stretched = self.length(width), int(unroll * tuning.stretch)
            fewer = power_of_two_above(divide_up(length, unroll)) // 2
            unroll = stretched if fewer <= 2 * WARP and length <= fewer * stretched else unroll
        return width, unroll

    def _block(self, needed: int, width: int, least_rows: int) -> tuple[int, int]:
        """The threads for a row, of which it needs at least so many, and the rows of a block."""
        tuning, vectors = self._tuning, self._vectors
        if not vectors.is_inner:
            rows = max(least_rows, power_of_two_below(tuning.block_threads // needed))
            return _whole(needed, max(WARP // rows, 1)), rows
        if not vectors.slab:
            line = tuning.line_bytes // (width * self._itemsize)
            # While the card is far from full, all that counts is how long one thread takes.
            idle = self._chip.processors * tuning.most_threads // math.prod(self._rows.kept)
            wanted = min(
                max(line, idle * (not self._column_bytes)), self.length(width), tuning.most_threads
            )
            needed = max(needed, power_of_two_below(wanted))
        fills_processor = needed < WARP or self._column_bytes
        members = power_of_two_above(needed) if fills_processor else _whole(needed, WARP)
        if (
            self._column_bytes and vectors.is_ragged
        ):  # neighbouring rows have other columns in a vector
            return max(members, WARP), 1
        return members, max(tuning.block_threads // members, 1)

    def _looping(
        self, steps: Steps, width: int, rows: int, cluster: int, block_bytes: int
    ) -> Sharing:
        """The blocks that fit a processor share its threads."""
        tuning, loaded = self._tuning, sum(it.itemsize for it in self._along_rows.values())
        most = min(
            tuning.looping_bytes // (loaded or 1),
            tuning.most_statements // steps.statement_count,
        )
        unroll = min(power_of_two_below(max(most // width, 1)), tuning.most_unroll)
        blocks = max(self._chip.shared_bytes // (block_bytes + _OTHER_BYTES), 1)
        threads = max(tuning.looping_threads // blocks, tuning.least_looping, rows)
        members = threads // max(rows, WARP) * max(WARP // rows, 1)
        return Sharing(Residence.SHARED, steps, width, unroll, members, rows, cluster)

    def _rows_across(self, width: int) -> list[int]:
        """How many neighbouring vectors of rows a block may take, the best first."""
        if self._vectors.is_inner:
            return [1]
        most = power_of_two_above(self._rows.kept[-1] // width)
        lines = (line // (width * self._itemsize) for line in self._tuning.outer_line_bytes)
        return [min(max(count, 1), most) for count in lines]


def _whole(count: int, unit: int) -> int:
    return divide_up(count, unit) * unit
