"""The usual loop: threads take vectors of elements in the first output's memory order."""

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
from rtckern.codegen.tuning import THREADS, Tuning
from rtckern.shapes import Shape, dense_strides, divide_up

_VECTORS_A_LINE = 8
_LEAST_ROUNDS = 32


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

    # Stores are always whole vectors. A head, done element by element, aligns flat outputs.
    width = tuning.width
    head = -(outputs[0].misalignment // outputs[0].itemsize) % width
    if not all(
        p.strides == dense and as_seen[p.name].allows_vectors(width, head=head) for p in outputs
    ):
        width, head = widest_vectors(width, shape[-1], outputs), 0
        if (wider := ragged_width(tuning.width, shape[-1], outputs, tuning)) > width:
            return _plan_ragged(shape, inputs, outputs, wider, tuning)

    if (
        len(shape) == 1
        or not (head or shape[-1] % width)
        or not any(any(p.strides) for p in located)
    ):
        variant = "within"
    else:
        variant = "straddle" if shape[-1] >= width else "short"
    lanes = {name: lanes_of(port, width, head=head) for name, port in as_seen.items()}
    if variant != "within":
        lanes |= {p.name: lanes_anywhere(p._replace(itemsize=0), width) for p in located}

    head = min(head, count)
    vectors = (count - head) // width
    unroll = tuning.unroll(width, sum(port.itemsize for port in inputs if port.is_streamed))
    repeating = tuple(p.name for p in inputs if unroll > 1 and any(p.strides) and not p.strides[0])
    pitch = _pitch(dense[0], width, vectors) if repeating else THREADS
    rounds, rest = divmod(vectors, pitch * unroll)
    threads = rounds * pitch + min(rest, pitch)

    builder = LayoutBuilder(shape, ports, overshoot=2 * pitch * unroll)
    builder.repeating = repeating
    builder.number(head=head, vectors=vectors, loose=count - vectors * width)
    if repeating:
        builder.extents("pitch", (1, pitch))
    if located:
        builder.extents("extents", shape)
    builder.strides(located)
    blocks = max(divide_up(threads, THREADS), 1)
    rank = {"rank": len(shape)} if located else {}
    return builder.finish("rows", blocks, lanes, variant, width=width, unroll=unroll, **rank)


def ragged_width(width: int, row: int, outputs: Sequence[Port], tuning: Tuning) -> int:
    """For outputs whose rows have no gaps, but start at any address. 1 if it would not pay."""
    if any(p.strides[-1] != 1 or p.itemsize > tuning.most_ragged_itemsize for p in outputs):
        return 1
    return overlapping_width(width, row, tuning.least_ragged_vectors)


def _plan_ragged(
    shape: Shape, inputs: Sequence[Port], outputs: Sequence[Port], width: int, tuning: Tuning
) -> Layout:
    """Each row has its own vectors, aligned in the first output; its first and last are partial."""
    ports = [*inputs, *outputs]
    grid = (*shape[:-1], divide_up(shape[-1] + width - 1, width))
    unroll = tuning.unroll(width, sum(port.itemsize for port in inputs if port.is_streamed))
    builder = LayoutBuilder(shape, ports)
    builder.number(vectors=math.prod(grid), row=shape[-1])
    builder.extents("extents", grid)
    builder.strides(ports)
    lanes = {port.name: lanes_anywhere(port, width) for port in ports}
    blocks = divide_up(math.prod(grid), THREADS * unroll)
    sizes = {"width": width, "unroll": unroll, "rank": len(shape)}
    return builder.finish("rows", blocks, lanes, "ragged", **sizes)


def _pitch(period: int, width: int, vectors: int) -> int:
    """The distance between a thread's vectors. As a whole number of periods, it lets an input
    that repeats along the outermost axis be loaded once. Where there is room, it is also a whole
    number of cache lines."""
    pitch = math.lcm(period, width) // width or 1
    in_lines = math.lcm(pitch, _VECTORS_A_LINE)
    pitch = in_lines if in_lines * _LEAST_ROUNDS <= vectors else pitch
    return min(pitch * divide_up(THREADS, pitch), max(vectors, THREADS))
