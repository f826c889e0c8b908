"""The usual loop: threads take vectors of elements in the first output's memory order.

Stores are always aligned vectors, and the inputs are fetched as best they can be.
"""

import math
from collections.abc import Sequence

from rtckern.codegen.layout import (
    Layout,
    LayoutBuilder,
    Port,
    lanes_anywhere,
    lanes_of,
    widest_vectors,
)
from rtckern.codegen.tuning import THREADS, Tuning
from rtckern.shapes import Shape, dense_strides, divide_up


def plan_rows(
    shape: Shape, inputs: Sequence[Port], outputs: Sequence[Port], tuning: Tuning
) -> Layout:
    """A flat port is indexed by the element's number alone. The others need its coordinates,
    which are found once a vector if vectors stay `within` rows, twice if they `straddle` two
    rows, and for each element if rows are `short`."""
    count, dense = math.prod(shape), dense_strides(shape, 1)
    ports = [*inputs, *outputs]
    as_seen = {p.name: p._replace(strides=(1,)) if p.strides == dense else p for p in ports}
    located = [port for port in ports if port.strides != dense]

    # Flat outputs are aligned by a head, which is done element by element, as is the tail.
    width = tuning.width
    head = -(outputs[0].misalignment // outputs[0].itemsize) % width
    is_flat = all(
        p.strides == dense and as_seen[p.name].allows_vectors(width, head=head) for p in outputs
    )
    if not is_flat:
        width, head = widest_vectors(width, shape[-1], outputs), 0
        is_long = shape[-1] >= tuning.width * tuning.least_ragged_row
        if width < tuning.width and is_long and all(p.strides[-1] == 1 for p in outputs):
            return _plan_ragged(shape, inputs, outputs, tuning)

    stays_in_row = len(shape) == 1 or not (head or shape[-1] % width)
    if stays_in_row or not any(any(port.strides) for port in located):
        variant = "within"
    else:
        variant = "straddle" if shape[-1] >= width else "short"
    lanes = {name: lanes_of(port, width, head=head) for name, port in as_seen.items()}
    if variant != "within":
        lanes |= {p.name: lanes_anywhere(p._replace(itemsize=0), width) for p in located}

    head = min(head, count)
    vectors, unroll = (count - head) // width, tuning.unroll(width)
    loose = count - vectors * width
    builder = LayoutBuilder(shape, ports)
    builder.number(head=head, vectors=vectors)
    if is_flat and width > 1:
        builder.number(loose=loose)
    if located:
        builder.extents("extents", shape)
    builder.strides(located)
    blocks = max(divide_up(vectors + loose, THREADS * unroll), 1)
    rank = {"rank": len(shape)} if located else {}
    return builder.finish("rows", blocks, lanes, variant, width=width, unroll=unroll, **rank)


def _plan_ragged(
    shape: Shape, inputs: Sequence[Port], outputs: Sequence[Port], tuning: Tuning
) -> Layout:
    """For outputs whose rows start at any address. Each row has its own vectors, aligned in the
    first output; of its first and its last, only a part is stored."""
    ports, width = [*inputs, *outputs], tuning.width
    grid = (*shape[:-1], divide_up(shape[-1] + width - 1, width))
    builder = LayoutBuilder(shape, ports)
    builder.number(vectors=math.prod(grid), row=shape[-1])
    builder.extents("extents", grid)
    builder.strides(ports)
    lanes = {port.name: lanes_anywhere(port, width) for port in ports}
    blocks = divide_up(math.prod(grid), THREADS)
    return builder.finish("rows", blocks, lanes, "ragged", width=width, unroll=1, rank=len(shape))
