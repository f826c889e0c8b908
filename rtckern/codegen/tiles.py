"""The loop for transposed inputs, which turn a corner in shared memory.

A tile's rows run along the outputs' fastest axis, and its columns along the staged inputs'.
"""

import math
from collections.abc import Sequence

from rtckern.codegen.layout import (
    SECTOR_BYTES,
    Layout,
    LayoutBuilder,
    Port,
    lanes_of,
    overlapping_width,
    widest_vectors,
)
from rtckern.codegen.tuning import THREADS, Tuning
from rtckern.shapes import VECTOR_BYTES, Shape, divide_up, power_of_two_above

_MOST_STAGED = 4
_LEAST_SIDE = 4
_LEAST_ASKEW_TILES = 8
_MARGIN_VECTORS = SECTOR_BYTES // VECTOR_BYTES


def plan_tiles(
    shape: Shape, inputs: Sequence[Port], outputs: Sequence[Port], tuning: Tuning
) -> Layout | None:
    """The layout, or None if no input would gain from tiles."""
    last = len(shape) - 1
    turned = [p for p in inputs if p.itemsize and p.strides[last] and _fastest_axis(p) != last]
    if not turned or tuning.has_long_body:
        return None
    down = _fastest_axis(max(turned, key=lambda port: (port.is_streamed, port.itemsize)))
    is_near = shape[last] < tuning.least_tiled_row and down == last - 1
    if is_near or math.prod(shape[down:]) <= tuning.least_tiled_area:
        return None
    names = [port.name for port in turned if _fastest_axis(port) == down][:_MOST_STAGED]

    order = [*(axis for axis in range(last) if axis != down), down, last]
    ports = [p._replace(strides=tuple(p.strides[a] for a in order)) for p in (*inputs, *outputs)]
    staged = [port for port in ports if port.name in names]
    return _lay_out(tuple(shape[a] for a in order), ports, staged, ports[len(inputs) :], tuning)


def _lay_out(
    shape: Shape, ports: list[Port], staged: list[Port], outputs: list[Port], tuning: Tuning
) -> Layout:
    all_rows, all_columns = shape[-2:]
    rows, columns = _tile_size(all_rows, all_columns, staged, tuning)
    share = rows * columns // THREADS
    width, margin = _stores(min(tuning.width, columns, share), columns, all_columns, outputs)
    lanes = {p.name: lanes_of(p, width, is_anywhere=margin > 0) for p in ports}

    most = min(VECTOR_BYTES // max(port.itemsize for port in staged), rows, share)
    depth = max(widest_vectors(most, all_rows, staged, -2), overlapping_width(most, all_rows))
    lanes |= {p.name: lanes_of(p, depth, -2, is_anywhere=all_rows % depth > 0) for p in staged}

    # Tiles share cache lines with those below, which on a wide matrix would come too late.
    # Ragged ones share more with those beside them.
    row_bytes = rows * all_columns * sum(port.itemsize for port in ports)
    is_wide = row_bytes > tuning.band_bytes * (2 if margin else 1)
    down = divide_up(all_rows, rows)
    bands = divide_up(down, tuning.band_tiles if is_wide else 1)
    band = divide_up(down, bands)
    grid = (*shape[:-2], bands, divide_up(all_columns + max(margin - 1, 0), columns - margin))

    builder = LayoutBuilder(shape, ports, staged)
    builder.number(rows=all_rows, columns=all_columns)
    builder.extents("band", (1, band))
    builder.extents("tiles", grid)
    builder.strides(ports)
    sizes = {"rows": rows, "columns": columns, "margin": margin, "depth": depth, "width": width}
    variant = "ragged" if margin else ""
    return builder.finish("tiles", math.prod(grid) * band, lanes, variant, rank=len(shape), **sizes)


def _stores(most: int, columns: int, all_columns: int, outputs: list[Port]) -> tuple[int, int]:
    """Their width, and a margin. The L2 cache is slow to take a part of a sector. So if the
    outputs' rows begin within sectors, the tiles are ragged: they overlap by a margin, within
    which each row moves back to where a sector begins."""
    width, margin = widest_vectors(most, all_columns, outputs), most * _MARGIN_VECTORS
    is_askew = any(port.strides[-2] * port.itemsize % SECTOR_BYTES for port in outputs)
    pays = width < most or (is_askew and all_columns > _LEAST_ASKEW_TILES * columns)
    if pays and 4 * margin <= columns <= all_columns and all(p.strides[-1] == 1 for p in outputs):
        return most, margin
    return width, 0


def _fastest_axis(port: Port) -> int:
    steps = [(abs(stride), -axis) for axis, stride in enumerate(port.strides) if stride]
    return -min(steps)[1]


def _tile_size(rows: int, columns: int, staged: Sequence[Port], tuning: Tuning) -> tuple[int, int]:
    """Square if the matrix allows it, else stretched along its long side to the same area."""
    element_bytes, side = sum(port.itemsize for port in staged), tuning.tile_side
    if element_bytes <= 2 and tuning.width >= 8 and min(rows, columns) > 2 * side:
        return 2 * side // element_bytes, 2 * side  # small elements, still in whole cache lines
    while side * (side + 1) * element_bytes > tuning.tile_bytes:
        side //= 2
    short = max(min(power_of_two_above(min(rows, columns)), side), _LEAST_SIDE)
    long = side * side // short
    return (short, long) if rows < columns else (long, short)
