"""The loop for transposed inputs, which are transposed in shared memory.

A tile's rows run along the outputs' fastest axis, and its columns along the staged inputs'.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.shapes import VECTOR_BYTES, Shape
from rtckern.schedule.layout import (
    SECTOR_BYTES,
    THREADS,
    WORD_BYTES,
    AccessPattern,
    Layout,
    LayoutBuilder,
    Operand,
    access_pattern,
    overlapping_width,
    widest_vectors,
)
from rtckern.schedule.tuning import Tuning
from rtckern.util.integers import divide_up, power_of_two_above, power_of_two_below

_MARGIN_VECTORS = SECTOR_BYTES // VECTOR_BYTES


class _Tile(NamedTuple):
    rows: int
    columns: int
    margin: int  # columns that the tile before it has too
    width: int  # of the vectors that are stored along a row
    depth: int  # of those that are loaded down a column


def plan_tiles(
    shape: Shape, inputs: Sequence[Operand], outputs: Sequence[Operand], tuning: Tuning
) -> Layout | None:
    """Return the layout, or None if no input would gain from tiles."""
    last = len(shape) - 1
    transposed = [p for p in inputs if p.itemsize and p.strides[last] and _fastest_axis(p) != last]
    if not transposed or tuning.has_long_body:
        return None
    down = _fastest_axis(
        max(transposed, key=lambda operand: (operand.is_streamed, operand.itemsize))
    )
    is_near = shape[last] < tuning.least_tiled_row and down == last - 1
    if is_near or math.prod(shape[down:]) <= tuning.least_tiled_area:
        return None
    names = [operand.name for operand in transposed if _fastest_axis(operand) == down][
        : tuning.most_staged
    ]
    order = [*(axis for axis in range(last) if axis != down), down, last]
    operands = [p._replace(strides=tuple(p.strides[a] for a in order)) for p in (*inputs, *outputs)]
    staged = [operand for operand in operands if operand.name in names]
    return _lay_out(
        tuple(shape[a] for a in order), operands, staged, operands[len(inputs) :], tuning
    )


def _lay_out(
    shape: Shape,
    operands: list[Operand],
    staged: list[Operand],
    outputs: list[Operand],
    tuning: Tuning,
) -> Layout:
    rows, columns = shape[-2:]
    tile = _choose_tile(shape, operands, staged, outputs, tuning)
    is_ragged = tile.margin > 0
    patterns = {p.name: access_pattern(p, tile.width, is_anywhere=is_ragged) for p in operands}
    for operand in staged:
        in_tile = operand._replace(strides=(1,), misalignment=0)
        patterns[f"{operand.name}_tile"] = access_pattern(
            in_tile, tile.width, is_anywhere=is_ragged
        )
        patterns[operand.name] = access_pattern(
            operand, tile.depth, -2, is_anywhere=rows % tile.depth > 0
        )

    # Tiles share cache lines with those below, which on a wide matrix would come too late.
    is_wide = (
        tile.rows * columns * sum(operand.itemsize for operand in operands) > tuning.band_bytes
    )
    down = divide_up(rows, tile.rows)
    across = divide_up(columns + max(tile.margin - 1, 0), tile.columns - tile.margin)
    bands = divide_up(down, tuning.band_tiles if is_wide else 1)
    band, grid = divide_up(down, bands), (*shape[:-2], bands, across)

    builder = LayoutBuilder(shape, operands, staged)
    builder.number(rows=rows, columns=columns)
    builder.extents("band", (1, band))
    builder.extents("tiles", grid)
    builder.strides(operands)
    sizes = {
        "rank": len(shape),
        **tile._asdict(),
        "pack_factor": _pack_factor(tile, staged, patterns),
    }
    variant = "ragged" if is_ragged else ""
    return builder.finish("tiles", math.prod(grid) * band, patterns, variant, **sizes)


def _choose_tile(
    shape: Shape,
    operands: list[Operand],
    staged: list[Operand],
    outputs: list[Operand],
    tuning: Tuning,
) -> _Tile:
    all_rows, all_columns = shape[-2:]
    rows, columns = _tile_size(all_rows, all_columns, staged, tuning)
    share = rows * columns // THREADS
    width, margin = _stores(
        min(tuning.width, columns, share), columns, all_columns, outputs, tuning
    )
    most = min(VECTOR_BYTES // max(operand.itemsize for operand in staged), rows, share)
    depth = max(widest_vectors(most, all_rows, staged, -2), overlapping_width(most, all_rows))
    # Ragged bytes are the costliest to transpose. Longer lines help, unless another input hides it.
    is_alone = len(staged) == 1 == sum(operand.is_streamed for operand in operands) - len(outputs)
    is_deep = margin and width == VECTOR_BYTES and is_alone and all_rows > 4 * rows
    return _Tile(rows * (2 if is_deep else 1), columns, margin, width, depth)


def _stores(
    most: int, columns: int, all_columns: int, outputs: list[Operand], tuning: Tuning
) -> tuple[int, int]:
    """Return the stores' width, and a margin. The L2 cache is slow to take a part of a sector. So
    if the outputs' rows begin within sectors, the tiles are ragged: they overlap by a margin,
    within which each row moves back to where a sector begins."""
    width, margin = widest_vectors(most, all_columns, outputs), most * _MARGIN_VECTORS
    is_misaligned = any(
        operand.strides[-2] * operand.itemsize % SECTOR_BYTES for operand in outputs
    )
    pays = width < most or (is_misaligned and all_columns > tuning.least_misaligned_tiles * columns)
    if pays and 4 * margin <= columns <= all_columns and all(p.strides[-1] == 1 for p in outputs):
        return most, margin
    return width, 0


def _pack_factor(tile: _Tile, staged: Sequence[Operand], patterns: dict[str, AccessPattern]) -> int:
    """Return how many of a thread's vectors lie side by side: enough to fill a word, or else
    one."""
    [count, *others] = {
        WORD_BYTES // operand.itemsize if patterns[operand.name].is_in_words else 1
        for operand in staged
    }
    return 1 if others or count * tile.depth * THREADS > tile.rows * tile.columns else count


def _fastest_axis(operand: Operand) -> int:
    steps = [(abs(stride), -axis) for axis, stride in enumerate(operand.strides) if stride]
    return -min(steps)[1]


def _tile_size(
    rows: int, columns: int, staged: Sequence[Operand], tuning: Tuning
) -> tuple[int, int]:
    """Return a tile that is as square as the matrix allows, or else stretched to the same area."""
    least = min(rows, columns)
    area = tuning.tile_area(sum(operand.itemsize for operand in staged), least)
    short = max(
        min(power_of_two_above(least), power_of_two_below(math.isqrt(area))), tuning.least_tile_side
    )
    return (short, area // short) if rows <= min(short, columns) else (area // short, short)
