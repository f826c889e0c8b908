"""The loop of a scatter: each element goes to a position of its own, by an atomic if it adds."""

import math
from collections.abc import Sequence

from rtckern.ir.body import Body
from rtckern.ir.node import is_constant
from rtckern.ir.primitives import Combine
from rtckern.ir.shapes import ArraySpec, Shape, memory_order
from rtckern.ir.stage import Stage
from rtckern.schedule.layout import (
    THREADS,
    WARP,
    Layout,
    LayoutBuilder,
    Operand,
    access_pattern,
    aligned_look_ups,
    merged,
    widest_vectors,
)
from rtckern.schedule.tuning import tune
from rtckern.targets.chip import Chip
from rtckern.util.integers import divide_up, power_of_two_above, power_of_two_below

_ROUNDS = 16  # that a thread makes along a row, at most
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
    # A lone row's last elements are taken one by one, so that all its vectors stay aligned.
    tail = row % width if len(shape) == 1 else 0
    overlaps = (row - tail) % width > 0
    grid = (*shape[:-1], divide_up(row - tail, width))
    needed = divide_up(math.prod(grid), THREADS * unroll)
    blocks = max(min(blocks, needed) if is_local else needed, 1)

    sizes, whole = _flattened(target)
    builder = LayoutBuilder(shape, inputs)
    builder.index_bits = max(builder.index_bits, LayoutBuilder(sizes, [whole]).index_bits)
    builder.number(vectors=math.prod(grid), row=row, tail=tail, blocks=blocks, bins=target.size)
    builder.extents("extents", grid)
    builder.extents("target", sizes)
    builder.strides([*inputs, whole])
    patterns = {input.name: access_pattern(input, width, is_anywhere=overlaps) for input in inputs}
    variant = ("counts" if counts else "sums") if is_local else ""
    constants = {
        "width": width,
        "unroll": unroll,
        "rank": len(shape),
        "places": places if is_local else 1,
        "copies": copies if is_local else 1,
        "overlaps": int(overlaps),
    }
    return builder.finish("scatter", blocks, patterns, variant, **constants)


def plan_row_scatter(stage: Stage, inputs: Sequence[Operand], target: ArraySpec) -> Layout | None:
    """Plan a scatter of whole rows: a group of threads finds a row's position once, and moves it.

    Return None for a target so small that a block does better to add up a copy of its own."""
    (out,), body, rows = stage.body.outputs, stage.body, stage.rows
    shape, inputs = merged(stage.shape, inputs, range(len(stage.shape)))
    sizes, whole = _flattened(target)
    tuning, length = tune([*inputs, whole], body.statement_count), shape[-1]
    is_small = out.combine is Combine.ADD and target.nbytes <= tuning.counter_bytes
    if not rows or is_small or rows.length % length or sizes[-1] % length:
        return None
    # Neighbouring threads' atomics share a sector only if each takes one element.
    width = widest_vectors(tuning.width, length, ()) if out.combine is Combine.REPLACE else 1
    unroll = 1 if tuning.has_long_body else tuning.most_unroll * (2 if width == 1 else 1)
    vectors = length // width
    group = min(power_of_two_above(divide_up(vectors, unroll)), WARP)
    few_rows = math.prod(shape[:-1]) < tuning.reduce_blocks * THREADS // group
    span = group * unroll * (1 if few_rows else _ROUNDS)
    grid = (*shape[:-1], divide_up(vectors, span), group)
    builder = LayoutBuilder(grid, ())
    builder.index_bits = max(
        builder.index_bits,
        LayoutBuilder(shape, inputs).index_bits,
        LayoutBuilder(sizes, [whole]).index_bits,
    )
    builder.number(threads=math.prod(grid), vectors=vectors, span=span)
    builder.extents("extents", grid)
    builder.extents("target", sizes)
    builder.strides([*inputs, whole])
    patterns = {input.name: access_pattern(input, width) for input in inputs}
    patterns |= aligned_look_ups(inputs, width)
    return builder.finish(
        "scatter_rows",
        divide_up(math.prod(grid), THREADS),
        patterns,
        width=width,
        unroll=unroll,
        rank=len(shape),
        target_rank=len(sizes),
    )


def _flattened(target: ArraySpec) -> tuple[Shape, Operand]:
    itemsize = target.dtype.itemsize
    whole = Operand("target", tuple(stride // itemsize for stride in target.strides), itemsize, 0)
    sizes, (whole,) = merged(target.shape, [whole], range(len(target.shape)))
    return sizes, whole
