"""The broadcast loop serves a large array and a vector that is broadcast over its rows, such as a
bias.

A thread takes several vectors that lie a whole number of rows apart, a `pitch`, so it finds and
loads its share of that row once. That pays where a card runs short of instructions before it does
of bandwidth, and elsewhere costs about 2%.
"""

import math
from collections.abc import Sequence

from rtckern.ir.body import Body
from rtckern.ir.shapes import Shape
from rtckern.schedule.layout import THREADS, WARP, Layout, LayoutBuilder, Operand, access_pattern
from rtckern.schedule.tuning import Tuning
from rtckern.targets.chip import Chip
from rtckern.util.integers import divide_up, round_up


def plan_broadcast(
    shape: Shape,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    tuning: Tuning,
    body: Body,
    chip: Chip,
) -> Layout | None:
    count, width, row = math.prod(shape), tuning.width, shape[-1]
    if len(shape) != 2 or count < tuning.least_broadcast or row > tuning.most_broadcast_row:
        return None
    has_fast_memory = chip.bandwidth >= tuning.least_broadcast_rate * chip.processors
    is_busy = has_fast_memory and (row < width or body.calls_functions)
    is_busy |= not any(input.is_streamed for input in inputs)
    if not is_busy or body.indices or body.statement_count > tuning.most_broadcast_body:
        return None
    operands = [*inputs, *outputs]
    flat = {
        operand.name: operand._replace(strides=(1,))
        for operand in operands
        if operand.strides == (row, 1)
    }
    strided = [operand for operand in operands if operand.name not in flat]
    invariant = [operand for operand in strided if not operand.strides[0]]
    stays_in_row = not row % width
    if (
        count % width
        or not any(operand.strides[1] for operand in invariant)
        or not all(
            output.name in flat and flat[output.name].allows_vectors(width) for output in outputs
        )
        or (len(invariant) < len(strided) and not stays_in_row)
    ):
        return None
    # The period covers whole rows, whole vectors and, if the rows are short, whole warps.
    period = row // math.gcd(row % width, width)
    period *= WARP // math.gcd(period % WARP, WARP) if period < THREADS else 1
    pitch, unroll = round_up(THREADS, period), tuning.broadcast_unroll
    vectors = count // width
    if vectors < tuning.least_broadcast_bands * pitch * unroll:
        return None

    patterns = {
        operand.name: access_pattern(flat.get(operand.name, operand), width) for operand in operands
    }
    if not stays_in_row:  # element by element, whatever their size
        patterns |= {
            operand.name: access_pattern(operand._replace(itemsize=0), width) for operand in strided
        }
    builder = LayoutBuilder(shape, operands)
    builder.number(vectors=vectors)
    builder.extents("pitch", (pitch,))
    builder.extents("extents", shape)
    builder.strides(strided)
    blocks = divide_up(divide_up(vectors, pitch * unroll) * pitch, THREADS)
    variant = "within" if stays_in_row else "across"
    layout = builder.finish("broadcast", blocks, patterns, variant, width=width, unroll=unroll)
    return layout._replace(
        loop=layout.loop._replace(invariant=tuple(operand.name for operand in invariant))
    )
