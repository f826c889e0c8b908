"""Reorder an elementwise loop's blocks, so that the L2 cache still has what is read again."""

import math
from collections.abc import Sequence

from rtckern.ir.shapes import Shape
from rtckern.schedule.layout import Field, Layout, Operand, extent_values
from rtckern.schedule.tuning import Tuning
from rtckern.util.integers import divide_up


def retraced(layout: Layout, shape: Shape, tuning: Tuning) -> Layout:
    """Order the blocks of a loop that rereads a reduction's input. They take the rows side by side,
    as the reduction did, and start from their ends."""
    rows = math.prod(shape[:-1])
    rows = rows if rows <= tuning.most_interleaved else 1
    each = divide_up(layout.blocks, rows)
    layout = layout._replace(loop=layout.loop._replace(prefetched=()))
    return _reordered(layout, (each, rows), (-1, each), first=each - 1)


def banded(layout: Layout, shape: Shape, inputs: Sequence[Operand], tuning: Tuning) -> Layout:
    """Order the blocks for a large input that is broadcast along the outermost axis. One band of it
    meets every step of that axis before the next band starts."""
    reread = sum(
        input.itemsize
        * math.prod(n for n, stride in zip(shape, input.strides, strict=True) if stride)
        for input in inputs
        if not input.strides[0]
    )
    if reread <= tuning.most_reread_bytes:
        return layout
    each = divide_up(layout.blocks, shape[0])
    bands = divide_up(each, tuning.band_blocks)
    band = divide_up(each, bands)
    return _reordered(layout, (bands, shape[0], band), (band, bands * band, 1))


def _reordered(layout: Layout, sizes: Shape, strides: Shape, first: int = 0) -> Layout:
    """Make blocks count through `sizes`. Each does the work that lies at its offset from
    `first`."""
    loop, rank = layout.loop, len(sizes)
    order = Field("order", "Extent", rank), Field("order_strides", length=rank)
    fields = *order, Field("blocks"), Field("first")
    values = *layout.values, *extent_values(sizes, loop.index_bits), *strides, layout.blocks, first
    return Layout(loop._replace(fields=loop.fields + fields), values, math.prod(sizes))
