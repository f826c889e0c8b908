"""The loop for any other outputs: each row has vectors of its own.

They are as wide as the outputs' alignment allows. Long rows that start at any address are
`ragged`: their vectors are wider than that, and aligned in the first output, and of each row's
first and last only a part is stored.
"""

import math
from collections.abc import Sequence

from rtckern.ir.shapes import Shape
from rtckern.schedule.layout import (
    LINE_BYTES,
    SECTOR_BYTES,
    THREADS,
    Layout,
    LayoutBuilder,
    Operand,
    access_pattern,
    widest_vectors,
)
from rtckern.schedule.tuning import Tuning
from rtckern.util.integers import divide_up, power_of_two_below


def plan_rows(
    shape: Shape, inputs: Sequence[Operand], outputs: Sequence[Operand], tuning: Tuning
) -> Layout:
    operands, row = [*inputs, *outputs], shape[-1]
    width = widest_vectors(tuning.width, row, outputs)
    wider = min(tuning.width, power_of_two_below(row // tuning.least_ragged_row))
    is_ragged = wider > width and all(operand.strides[-1] == 1 for operand in outputs)
    width = wider if is_ragged else width
    grid = (*shape[:-1], divide_up(row + width - 1 if is_ragged else row, width))
    vectors, unroll = math.prod(grid), tuning.unroll(width)

    builder = LayoutBuilder(shape, operands)
    builder.number(vectors=vectors, row=row)
    builder.extents("extents", grid)
    builder.strides(operands)
    patterns = {
        operand.name: access_pattern(operand, width, is_anywhere=is_ragged) for operand in operands
    }
    blocks, variant = max(divide_up(vectors, THREADS * unroll), 1), "ragged" if is_ragged else ""
    sizes = {"width": width, "unroll": unroll, "rank": len(shape)}
    partial_bytes = _partial_bytes(outputs[0], row, tuning)
    return builder.finish("rows", blocks, patterns, variant, partial_bytes=partial_bytes, **sizes)


def _partial_bytes(output: Operand, row: int, tuning: Tuning) -> int:
    """Return how much to prefetch where a row ends within a sector, or 0 if rows never do."""
    pitches = [abs(stride) * output.itemsize for stride in output.strides[:-1]]
    offsets = output.misalignment, row * output.itemsize, *pitches
    if not pitches or not any(offset % SECTOR_BYTES for offset in offsets):
        return 0
    return LINE_BYTES if pitches[-1] <= tuning.most_crowded_pitch else SECTOR_BYTES
