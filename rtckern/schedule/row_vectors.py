"""How a row program's threads reach memory: the vectors, and the copies that short rows need."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.schedule.layout import SECTOR_BYTES, Operand, merged, widest_vectors
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.row_tuning import RowTuning
from rtckern.shapes import VECTOR_BYTES, divide_up


class Slab(NamedTuple):
    """All that belongs to one step along the outer kept axes: most often a row."""

    rows: int
    pitches: dict[Operand, int]  # in elements, of the operands that pass through shared memory
    reaches: dict[Operand, int]


class RowVectors(NamedTuple):
    width: int
    is_inner: bool  # whether a vector runs along a row, or else across neighbouring rows
    is_ragged: bool = False  # whether each row's vectors are moved to where they are aligned
    slab: Slab | None = None


def streamed(rows: Reduction, operands: Sequence[Operand]) -> list[Operand]:
    """Those that have an element of their own for each step of the loop."""
    return [
        it
        for it in operands
        if it.itemsize
        and all(step or n == 1 for step, n in zip(it.strides, rows.shape, strict=True))
    ]


def widest_itemsize(rows: Reduction, stores: Sequence[Operand]) -> int:
    return max((it.itemsize for it in streamed(rows, [*stores, *rows.inputs])), default=4)


def choose_vectors(
    rows: Reduction, stores: Sequence[Operand], most: int, tuning: RowTuning, *, has_columns: bool
) -> RowVectors:
    """`stores` are the outputs that have a value for each element, and `most` limits the width.

    A thread that sums columns must meet the same ones in every row, and all lanes in the same row.
    """
    large = streamed(rows, [*stores, *rows.inputs])
    itemsize = widest_itemsize(rows, stores)
    full = max(min(VECTOR_BYTES // itemsize, most), 1)
    extent = rows.shape[rows.lane_axis]
    width = widest_vectors(full, extent, stores, rows.lane_axis)
    run_bytes = extent * itemsize
    is_odd = width < full if rows.is_inner else run_bytes % SECTOR_BYTES > 0
    is_short = run_bytes <= (tuning.most_odd_slab_run if is_odd else tuning.most_slab_run)
    if has_columns and not (rows.is_inner and len(rows.kept) == 1 and not is_short):
        return RowVectors(width if rows.is_inner else 1, rows.is_inner)
    is_worth_a_copy = is_short and len(rows.reduced) == 1 and is_large(rows, tuning)
    slab = _slab(rows, large, stores, tuning) if is_worth_a_copy else None
    if slab:
        return RowVectors(width if rows.is_inner else 1, is_inner=True, slab=slab)
    is_ragged = rows.is_inner and is_odd and len(rows.reduced) == 1 and extent >= 2 * full
    if is_ragged and large and all(it.strides[-1] == 1 for it in (large[0], *stores)):
        return RowVectors(full, is_inner=True, is_ragged=True)
    return RowVectors(width if width == full or is_large(rows, tuning) else 1, rows.is_inner)


def is_large(rows: Reduction, tuning: RowTuning) -> bool:
    return math.prod(rows.shape) >= tuning.least_specialised


def is_transposed(rows: Reduction, stores: Sequence[Operand]) -> bool:
    """Whether a large operand's neighbours in memory go to threads that are far apart."""

    def steps(operand: Operand) -> list[int]:
        return [abs(s) for s, n in zip(operand.strides, rows.shape, strict=True) if n > 1]

    return any(
        abs(it.strides[rows.lane_axis]) * it.itemsize >= SECTOR_BYTES
        and min(steps(it)) < abs(it.strides[rows.lane_axis])
        for it in streamed(rows, [*stores, *rows.inputs])
    )


def _slab(
    rows: Reduction, large: Sequence[Operand], stores: Sequence[Operand], tuning: RowTuning
) -> Slab | None:
    """An input may have small gaps between its slabs, and an output none."""
    outer = rows.kept if rows.is_inner else rows.kept[:-1]
    inner = rows.shape[len(outer) :]
    size, pitches, reaches = math.prod(inner), {}, {}
    for operand in large:
        sizes, (joined,) = merged(outer, [operand], range(len(outer)))
        steps = operand.strides[len(outer) :]
        reach = 1 + sum((n - 1) * step for n, step in zip(inner, steps, strict=True))
        pitch = joined.strides[0] if math.prod(outer) > 1 else reach
        most = size if operand in stores else 2 * size + VECTOR_BYTES // operand.itemsize
        if len(sizes) == 1 and min(steps) > 0 and reach <= pitch <= most:
            pitches[operand], reaches[operand] = pitch, reach
    slab_bytes = sum(pitch * it.itemsize for it, pitch in pitches.items())
    if not 0 < slab_bytes <= tuning.most_slab_bytes or len(pitches) > tuning.most_staged:
        return None
    return Slab(size // rows.reduced[0], pitches, reaches)


def slabs_in_a_block(slab: Slab, block_rows: int, tuning: RowTuning) -> int:
    """As many as fill the block's rounds best, within its room if one round fits there."""
    slab_bytes = sum(pitch * operand.itemsize for operand, pitch in slab.pitches.items())
    most_rounds = tuning.slab_bytes // slab_bytes * slab.rows // block_rows
    if most_rounds < tuning.few_rounds:
        most_rounds = tuning.most_slab_bytes // slab_bytes * slab.rows // block_rows
    most_rounds = max(most_rounds, divide_up(slab.rows, block_rows))
    counts = (n * block_rows // slab.rows for n in range(most_rounds, most_rounds // 2, -1))
    return max(counts, key=lambda count: count / (divide_up(count * slab.rows, block_rows) or 1))
