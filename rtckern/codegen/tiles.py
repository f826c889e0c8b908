"""The loop for transposed inputs, which turn a corner in shared memory.

A tile's rows run along the outputs' fastest axis, and its columns along the tiled inputs'.
"""

import math
from collections.abc import Sequence

from rtckern.codegen.layout import (
    Lanes,
    Layout,
    LayoutBuilder,
    Port,
    lanes_of,
    widest_vectors,
)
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
    tiled = [port for port in ports if port.name in names]
    rows, columns = _tile_size(shape[-2], shape[-1], sum(p.itemsize for p in tiled), tuning)
    share = rows * columns // THREADS
    width = widest_vectors(min(tuning.width, columns, share), shape[-1], ports[len(inputs) :])
    depth = min(VECTOR_BYTES // max(port.itemsize for port in tiled), rows, share)
    depth = widest_vectors(depth, shape[-2], tiled, axis=-2)

    builder = LayoutBuilder(shape, ports)
    grid = (*shape[:-2], divide_up(shape[-2], rows), divide_up(shape[-1], columns))
    builder.number(rows=shape[-2], columns=shape[-1])
    builder.extents("tiles", grid)
    for port in ports:
        builder.array(f"{port.name}_strides", port.strides)
    lanes = {p.name: Lanes.TILED if p.name in names else lanes_of(p, width) for p in ports}
    sizes = {"rank": len(shape), "rows": rows, "columns": columns, "depth": depth, "width": width}
    return builder.finish("tiles", math.prod(grid), lanes, "", **sizes)


def _fastest_axis(port: Port) -> int:
    steps = [(abs(stride), -axis) for axis, stride in enumerate(port.strides) if stride]
    return -min(steps)[1]


def _tile_size(rows: int, columns: int, element_bytes: int, tuning: Tuning) -> tuple[int, int]:
    """Square if the matrix allows it, else stretched along its long side to the same area."""
    side = tuning.tile_side
    while side * (side + 1) * element_bytes > tuning.tile_bytes:
        side //= 2
    short = max(min(1 << (min(rows, columns) - 1).bit_length(), side), _LEAST_SIDE)
    long = side * side // short
    return (short, long) if rows < columns else (long, short)
