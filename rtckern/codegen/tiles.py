"""The loop for transposed inputs, which turn a corner in shared memory.

A tile's rows run along the outputs' fastest axis, and its columns along the tiled inputs'.
"""

import math
from collections.abc import Sequence

from rtckern.codegen.layout import (
    Layout,
    LayoutBuilder,
    Port,
    lanes_anywhere,
    lanes_of,
    overlapping_width,
    widest_vectors,
)
from rtckern.codegen.rows import ragged_width
from rtckern.codegen.tuning import THREADS, Tuning
from rtckern.shapes import VECTOR_BYTES, Shape, divide_up

_MOST_TILED = 4
_LEAST_SIDE = 4


def plan_tiles(
    shape: Shape, inputs: Sequence[Port], outputs: Sequence[Port], tuning: Tuning
) -> Layout | None:
    """The layout, or None if no input would gain from tiles."""
    last = len(shape) - 1
    turned = [p for p in inputs if p.itemsize and p.strides[last] and _fastest_axis(p) != last]
    if not turned or tuning.most_unroll == 1:
        return None
    down = _fastest_axis(max(turned, key=lambda port: (port.is_streamed, port.itemsize)))
    is_near = shape[last] < tuning.least_tiled_row and down == last - 1
    if is_near or math.prod(shape[down:]) <= tuning.least_tiled_area:
        return None
    names = [port.name for port in turned if _fastest_axis(port) == down][:_MOST_TILED]

    order = [*(axis for axis in range(last) if axis != down), down, last]
    shape = tuple(shape[axis] for axis in order)
    ports = [p._replace(strides=tuple(p.strides[a] for a in order)) for p in (*inputs, *outputs)]
    return _lay_out(shape, ports[: len(inputs)], ports[len(inputs) :], names, tuning)


def _lay_out(
    shape: Shape, inputs: list[Port], outputs: list[Port], names: list[str], tuning: Tuning
) -> Layout:
    """Where the outputs' rows start at any address, the tiles are `ragged`: they overlap by a
    margin, within which each row's vectors move to where they are aligned."""
    ports, (all_rows, all_columns) = [*inputs, *outputs], shape[-2:]
    tiled = [port for port in inputs if port.name in names]
    rows, columns = _tile_size(all_rows, all_columns, tiled, tuning)
    share = rows * columns // THREADS

    most_width = min(tuning.width, columns, share)
    width, margin = widest_vectors(most_width, all_columns, outputs), 0
    if (wider := ragged_width(most_width, min(all_columns, columns), outputs, tuning)) > width:
        width = margin = wider
    lanes = {p.name: (lanes_anywhere if margin else lanes_of)(p, width) for p in ports}

    most_depth = min(VECTOR_BYTES // max(port.itemsize for port in tiled), rows, share)
    aligned = widest_vectors(most_depth, all_rows, tiled, axis=-2)
    depth = max(aligned, overlapping_width(most_depth, all_rows, tuning.least_overlapping_vectors))
    if tiled[0].itemsize > tuning.most_deep_itemsize:
        depth = aligned
    lanes |= {p.name: (lanes_of if depth == aligned else lanes_anywhere)(p, depth, -2) for p in tiled}

    down = divide_up(all_rows, rows)
    bands = divide_up(down, tuning.band_tiles)
    band = divide_up(down, bands)
    grid = (*shape[:-2], bands, divide_up(all_columns + max(margin - 1, 0), columns - margin))
    builder = LayoutBuilder(shape, ports)
    builder.staged = tuple(names)
    builder.number(rows=all_rows, columns=all_columns)
    builder.extents("band", (1, band))
    builder.extents("tiles", grid)
    builder.strides(ports)
    sizes = {"rows": rows, "columns": columns, "margin": margin, "depth": depth, "width": width}
    variant = "ragged" if margin else ""
    return builder.finish("tiles", math.prod(grid) * band, lanes, variant, rank=len(shape), **sizes)


def _fastest_axis(port: Port) -> int:
    steps = [(abs(stride), -axis) for axis, stride in enumerate(port.strides) if stride]
    return -min(steps)[1]


def _tile_size(rows: int, columns: int, tiled: Sequence[Port], tuning: Tuning) -> tuple[int, int]:
    """Square if the matrix allows it, else stretched along its long side to the same area."""
    element_bytes, side = sum(port.itemsize for port in tiled), tuning.tile_side
    if element_bytes <= tuning.most_big_tile_bytes and tuning.width >= 8 and min(rows, columns) > 2 * side:
        side *= 2
    while side * (side + 1) * element_bytes > tuning.tile_bytes:
        side //= 2
    short = max(min(1 << (min(rows, columns) - 1).bit_length(), side), _LEAST_SIDE)
    long = side * side // short
    return (short, long) if rows < columns else (long, short)
