"""The usual loop, for outputs without gaps: each thread stores one aligned vector of each."""

import math
from collections.abc import Sequence

from rtckern.codegen.layout import Layout, LayoutBuilder, Port, lanes_of
from rtckern.codegen.tuning import THREADS, Tuning
from rtckern.shapes import Shape, dense_strides, divide_up


def plan_flat(
    shape: Shape, inputs: Sequence[Port], outputs: Sequence[Port], tuning: Tuning
) -> Layout | None:
    """The layout, or None if the outputs have gaps, or no one head aligns them all.

    A flat input is indexed by the element's number alone. The others need its coordinates, which
    are found once a vector if vectors stay `within` rows, twice if they `straddle` two rows, and
    for each element if rows are `short`.
    """
    count, dense, width = math.prod(shape), dense_strides(shape, 1), tuning.width
    ports = [*inputs, *outputs]
    flat = {port.name: port._replace(strides=(1,)) for port in ports if port.strides == dense}
    located = [port for port in ports if port.name not in flat]
    head = -(outputs[0].misalignment // outputs[0].itemsize) % width
    if not all(p.name in flat and flat[p.name].allows_vectors(width, head=head) for p in outputs):
        return None

    stays_in_row = len(shape) == 1 or not (head or shape[-1] % width)
    if stays_in_row or not any(any(port.strides) for port in located):
        variant = "within"
    else:
        variant = "straddle" if shape[-1] >= width else "short"
    lanes = {p.name: lanes_of(flat.get(p.name, p), width, head=head) for p in ports}
    if variant != "within":  # element by element, whatever their size
        lanes |= {p.name: lanes_of(p._replace(itemsize=0), width) for p in located}

    head = min(head, count)
    vectors = (count - head) // width
    loose = count - vectors * width
    builder = LayoutBuilder(shape, ports)
    builder.number(head=head, vectors=vectors, loose=loose)
    if located:
        builder.extents("extents", shape)
    builder.strides(located)
    blocks = max(divide_up(vectors + loose, THREADS), 1)
    rank = {"rank": len(shape)} if located else {}
    is_lone = [port.name in flat for port in inputs if port.is_streamed] == [True]
    ahead = tuning.blocks_ahead * THREADS * is_lone
    return builder.finish("flat", blocks, lanes, variant, width=width, ahead=ahead, **rank)
