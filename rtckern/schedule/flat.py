"""The usual loop, for outputs without gaps: each thread stores one aligned vector of each."""

import math
from collections.abc import Collection, Sequence

from rtckern.ir.shapes import Shape, dense_strides
from rtckern.schedule.layout import (
    THREADS,
    Layout,
    LayoutBuilder,
    Operand,
    access_pattern,
    aligned_look_ups,
)
from rtckern.schedule.tuning import Tuning
from rtckern.util.integers import divide_up


def plan_flat(
    shape: Shape,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    tuning: Tuning,
    indices: Collection[str],
) -> Layout | None:
    """Return the layout, or None if the outputs have gaps or no one head aligns them all. It is
    None for very long rows with a value each too, since lanes that may straddle rows cannot share
    that value's work.

    A flat input is indexed by the element's number alone. The others need its coordinates, which
    are found once a vector if vectors stay `within` rows, twice if they `straddle` two rows, and
    for each element if rows are `short`. `indices` are the inputs that gathers wait for.
    """
    count, dense, width = math.prod(shape), dense_strides(shape, 1), tuning.width
    operands = [*inputs, *outputs]
    flat = {
        operand.name: operand._replace(strides=(1,))
        for operand in operands
        if operand.strides == dense
    }
    strided = [operand for operand in operands if operand.name not in flat]
    head = -(outputs[0].misalignment // outputs[0].itemsize) % width
    if not all(p.name in flat and flat[p.name].allows_vectors(width, head=head) for p in outputs):
        return None

    stays_in_row = len(shape) == 1 or not (head or shape[-1] % width)
    if stays_in_row or not any(any(operand.strides) for operand in strided):
        variant = "within"
    elif shape[-1] > tuning.most_straddled_row and any(
        not operand.strides[-1] for operand in strided
    ):
        return None
    else:
        variant = "straddle" if shape[-1] >= width else "short"
    patterns = {p.name: access_pattern(flat.get(p.name, p), width, head=head) for p in operands}
    if variant != "within":  # element by element, whatever their size
        patterns |= {p.name: access_pattern(p._replace(itemsize=0), width) for p in strided}

    head = min(head, count)
    vectors = (count - head) // width
    leftovers = count - vectors * width
    if any(input.table_itemsize for input in inputs) and variant == "within" and not leftovers:
        patterns |= aligned_look_ups(inputs, width)
    builder = LayoutBuilder(shape, operands)
    builder.number(head=head, vectors=vectors, leftovers=leftovers)
    if strided:
        builder.extents("extents", shape)
    builder.strides(strided)
    blocks = max(divide_up(vectors + leftovers, THREADS), 1)
    rank = {"rank": len(shape)} if strided else {}
    streamed = [input.name for input in inputs if input.is_streamed]
    lone = streamed if len(streamed) == 1 and streamed[0] in flat else []
    by_row = (
        operand.name
        for operand in strided
        if operand.itemsize and operand.strides[0] and not operand.strides[-1]
    )
    prefetched = (*lone, *(name for name in by_row if name in indices))
    ahead = tuning.blocks_ahead if prefetched else 0
    layout = builder.finish("flat", blocks, patterns, variant, width=width, ahead=ahead, **rank)
    return layout._replace(loop=layout.loop._replace(prefetched=prefetched))
