"""The loop of a scatter: each element goes to a position of its own, by an atomic if it adds."""

import math
from collections.abc import Sequence

from rtckern.ir.body import Body
from rtckern.ir.node import is_constant
from rtckern.ir.primitives import Combine
from rtckern.ir.shapes import ArraySpec, Shape, memory_order
from rtckern.schedule.layout import (
    THREADS,
    WARP,
    Layout,
    LayoutBuilder,
    Operand,
    access_pattern,
    merged,
)
from rtckern.schedule.tuning import tune
from rtckern.targets.chip import Chip
from rtckern.util.integers import divide_up, power_of_two_below

_MOST_COUNTED = 1 << 31  # elements for one block, whose counters have 32 bits


def plan_scatter(
    shape: Shape, inputs: Sequence[Operand], body: Body, target: ArraySpec, chip: Chip
) -> Layout:
    """Plan a scatter. Where a few counters are hit often, each block first adds up its own in
    shared memory, with a copy for each lane if there is room. Otherwise neighbouring threads take
    neighbouring elements, since those tend to have neighbouring positions."""
    (out,) = body.outputs
    shape, inputs = merged(shape, inputs, memory_order(shape, [input.strides for input in inputs]))
    count, row, itemsize = math.prod(shape), shape[-1], target.dtype.itemsize
    tuning = tune(inputs, body.statement_count)
    counts = is_constant(out.value, 1) and target.dtype.is_integer
    places = tuning.counter_bytes // (4 if counts else itemsize)
    copies = min(power_of_two_below(places // target.size), WARP)
    at_once = chip.processors * min(
        chip.shared_bytes // tuning.counter_bytes, tuning.counting_blocks
    )
    most_blocks = at_once * divide_up(count, at_once * _MOST_COUNTED)
    blocks = min(count // (tuning.least_counter_hits * target.size * copies or 1), most_blocks)
    is_local = out.combine is Combine.ADD and copies > 0 and blocks > 0

    width = min(tuning.width, power_of_two_below(row)) if is_local else 1
    unroll = 1 if tuning.has_long_body else tuning.most_unroll
    grid = (*shape[:-1], divide_up(row, width))
    needed = divide_up(math.prod(grid), THREADS * unroll)
    blocks = max(min(blocks, needed) if is_local else needed, 1)

    whole = Operand("target", tuple(stride // itemsize for stride in target.strides), itemsize, 0)
    sizes, (whole,) = merged(target.shape, [whole], range(len(target.shape)))
    builder = LayoutBuilder(shape, inputs)
    builder.index_bits = max(builder.index_bits, LayoutBuilder(sizes, [whole]).index_bits)
    builder.number(vectors=math.prod(grid), row=row, blocks=blocks, bins=target.size)
    builder.extents("extents", grid)
    builder.extents("target", sizes)
    builder.strides([*inputs, whole])
    patterns = {
        input.name: access_pattern(input, width, is_anywhere=row % width > 0) for input in inputs
    }
    variant = ("counts" if counts else "sums") if is_local else ""
    constants = {
        "width": width,
        "unroll": unroll,
        "rank": len(shape),
        "places": places if is_local else 1,
        "copies": copies if is_local else 1,
        "overlaps": int(row % width > 0),
    }
    return builder.finish("scatter", blocks, patterns, variant, **constants)
