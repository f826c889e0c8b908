"""The usual loop for reductions.

A group of threads shares each output. In an `inner` reduction the input's fastest axis is reduced:
vectors run along it, and an output is one result. In an `outer` one that axis is kept, and an
output is a vector of neighbouring results. A long reduction is cut into parts, whose partial
results a second launch combines: nothing is atomic, so every run agrees.

The innermost kept axis is called the row here, and the innermost reduced one the run.
"""

import math
from typing import NamedTuple

from rtckern.ir.shapes import VECTOR_BYTES, dense_strides
from rtckern.schedule.layout import (
    THREADS,
    WARP,
    AccessPattern,
    Layout,
    LayoutBuilder,
    Operand,
    access_pattern,
    aligned_look_ups,
    overlapping_width,
    widest_vectors,
)
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.tuning import Tuning
from rtckern.util.integers import divide_up, power_of_two_above, power_of_two_below

# Sums in sequence lose accuracy.
_MOST_ROUNDS = 32
_MOST_PARTIALS_IN_SEQUENCE = 16


class ReduceLayout(NamedTuple):
    """Partial results lie densely, in the order of the kept axes."""

    layout: Layout
    parts: int
    is_part_fastest: bool  # or else slowest


class _Vectors(NamedTuple):
    width: int
    patterns: dict[str, AccessPattern]
    results: int  # in each output
    step_size: int  # how far along the run one step goes
    rows: int = 1  # how many rows are read end to end, as one
    is_ragged: bool = False  # whether outputs begin where their results are aligned


def plan_reduce(reduction: Reduction, tuning: Tuning, *, may_split: bool = True) -> ReduceLayout:
    vectors = _choose_vectors(reduction, tuning)
    unroll = tuning.reduce_unroll(vectors.width, reduction.loaded_bytes)
    row, run = reduction.kept[-1], reduction.reduced[-1]
    reach = row * vectors.rows + (vectors.results - 1 if vectors.is_ragged else 0)
    kept = (*reduction.kept[:-1], divide_up(reach, vectors.results))
    reduced = (*reduction.reduced[:-1], divide_up(run, vectors.step_size))
    outputs, steps = math.prod(kept), math.prod(reduced)

    is_small = outputs * steps <= tuning.small_reduce or not may_split
    if vectors.rows > 1:
        block_outputs, group = kept[-1], THREADS // kept[-1]
    else:
        if reduction.is_inner:
            group = _inner_group(steps, unroll, is_small, tuning)
        else:
            group = _outer_group(steps, unroll, kept[-1], outputs, is_small, tuning)
        block_outputs = THREADS // group
    block_results = block_outputs * vectors.results // vectors.rows
    blocks = divide_up(outputs, block_outputs)

    if blocks >= tuning.reduce_blocks:
        rounds = _MOST_ROUNDS
    else:
        rounds = tuning.long_rounds if is_small or block_results > WARP else tuning.reduce_rounds
    parts = max(divide_up(steps, group * unroll * rounds), 1) if may_split else 1
    # The second launch is quickest if its vectors run along the longer side.
    is_part_fastest = parts > math.prod(reduction.kept)

    operands, partials = [*reduction.inputs, *reduction.stores], group * vectors.rows
    second_level = partials if partials <= _MOST_PARTIALS_IN_SEQUENCE else math.isqrt(partials)
    totals = _destinations(reduction, parts, is_part_fastest)
    # A thread stores what it has found alone, if that is one access. Else shared memory sorts it.
    is_one_access = vectors.is_ragged or all(
        _is_one_access(total, vectors.results) for total in totals
    )
    is_direct = partials == 1 and is_one_access
    builder = LayoutBuilder(reduction.shape, [*operands, *reduction.totals])
    builder.number(outputs=outputs, block_outputs=block_outputs, block_results=block_results)
    span, is_interleaved = divide_up(steps, parts * group) * group, tuning.interleaves and parts > 1
    builder.number(steps=steps, span=group * unroll if is_interleaved else span)
    builder.number(group=group, partials=partials, second_level=second_level, is_direct=is_direct)
    builder.number(row=row, last_output=row * vectors.rows - vectors.results)
    builder.number(step_size=vectors.step_size, last_step=run - vectors.step_size)
    builder.extents("blocks", (parts, blocks))
    builder.extents(
        "threads", (block_outputs, group) if reduction.is_inner else (group, block_outputs)
    )
    builder.extents("kept", kept)
    builder.extents("reduced", reduced)
    builder.strides([*operands, *totals])
    layout = builder.finish(
        "reduce",
        parts * blocks,
        vectors.patterns,
        "inner" if reduction.is_inner else "outer",
        kept_rank=len(kept),
        reduced_rank=len(reduced),
        width=vectors.width,
        unroll=unroll,
        is_ragged=int(vectors.is_ragged),
        is_interleaved=int(is_interleaved),
        overlaps=int(run % vectors.step_size > 0),
    )
    rank = len(reduction.kept)
    invariant = [
        input.name
        for input in reduction.inputs
        if input.itemsize and not any(input.strides[rank:]) and vectors.rows == 1 and steps > 1
    ]
    layout = layout._replace(loop=layout.loop._replace(invariant=tuple(invariant)))
    return ReduceLayout(layout, parts, is_part_fastest)


def _choose_vectors(reduction: Reduction, tuning: Tuning) -> _Vectors:
    """Choose vectors that divide their axis if there are any. Otherwise the last one overlaps."""
    is_inner, axis = reduction.is_inner, reduction.lane_axis
    most = tuning.width if is_inner else min(tuning.width, reduction.most_results or 1)
    extent = reduction.shape[axis]
    width = widest_vectors(most, extent, reduction.stores, axis)
    if width < most and not reduction.stores:
        if not is_inner and (joined := _rows_end_to_end(reduction, most, tuning)):
            return joined
        width = max(width, overlapping_width(most, extent))
    operands = (*reduction.inputs, *reduction.stores)
    patterns = {
        p.name: access_pattern(p, width, axis, is_anywhere=extent % width > 0) for p in operands
    }
    if extent % width == 0:
        patterns |= aligned_look_ups(reduction.inputs, width, axis)
    if is_inner:
        return _Vectors(width, patterns, results=1, step_size=width)
    is_ragged = extent % width > 0 and _stores_matter(reduction, width, tuning)
    return _Vectors(width, patterns, results=width, step_size=1, is_ragged=is_ragged)


def _stores_matter(reduction: Reduction, width: int, tuning: Tuning) -> bool:
    """Tell whether there are several rows of results, cheap to find, and a vector is one store."""
    is_cheap = len(reduction.kept) > 1 and math.prod(reduction.reduced) < tuning.least_shared_run
    return is_cheap and all(
        operand.strides[-1] == 1 and width * operand.itemsize <= VECTOR_BYTES
        for operand in reduction.totals
    )


def _rows_end_to_end(reduction: Reduction, width: int, tuning: Tuning) -> _Vectors | None:
    """Read short rows that follow each other in memory as longer rows of whole vectors, if that
    pays."""
    axis, row, run = reduction.lane_axis, reduction.kept[-1], reduction.reduced[-1]
    rows = width // math.gcd(row % width, width)
    if row * rows > tuning.most_joined_outputs * width or row * run < THREADS * width:
        return None
    patterns = {}
    for operand in reduction.inputs:
        if operand.strides[-1] == row * operand.strides[axis]:
            joined = operand._replace(strides=(*operand.strides[:-1], operand.strides[-1] * rows))
            patterns[operand.name] = access_pattern(joined, width, axis, is_anywhere=run % rows > 0)
        elif not any(operand.strides[axis + 1 :]):
            patterns[operand.name] = AccessPattern.CYCLIC
        else:
            return None
    return _Vectors(width, patterns, results=width, step_size=rows, rows=rows)


def _inner_group(steps: int, unroll: int, is_small: bool, tuning: Tuning) -> int:
    """Choose the threads that share a result: enough to read whole cache lines, and more while each
    still has a few rounds. If the card is far from full, a thread should wait for memory only
    once."""
    in_one_round = power_of_two_above(divide_up(steps, unroll))
    if is_small or in_one_round <= tuning.line_group:
        return min(in_one_round, THREADS)
    is_filled = 2 * steps > 3 * tuning.line_group * unroll  # or its second round would be half idle
    least = tuning.line_group if is_filled else tuning.line_group // 2
    kept_busy = math.floor(steps / (tuning.group_rounds * unroll))
    return min(max(power_of_two_below(kept_busy), least), THREADS)


def _outer_group(
    steps: int, unroll: int, row: int, outputs: int, is_small: bool, tuning: Tuning
) -> int:
    """Choose the threads that share a result, across rows. A block reads a stretch of one row, or
    several short rows, and its group reads further rows."""
    if is_small:
        return min(power_of_two_above(divide_up(steps, unroll)), THREADS // 2)
    kept_busy = steps // (unroll * tuning.busy_rounds)
    return max(min(THREADS // min(row, tuning.row_outputs), kept_busy), THREADS // outputs, 1)


def _destinations(reduction: Reduction, parts: int, is_part_fastest: bool) -> list[Operand]:
    """Return where the results go. The first stride of each is that between parts."""
    if parts == 1:
        return [operand._replace(strides=(0, *operand.strides)) for operand in reduction.totals]
    kept = reduction.kept
    strides = (
        (1, *dense_strides(kept, parts)) if is_part_fastest else dense_strides((parts, *kept), 1)
    )
    return [operand._replace(strides=strides, misalignment=0) for operand in reduction.totals]


def _is_one_access(total: Operand, results: int) -> bool:
    return results == 1 or (
        results * total.itemsize <= VECTOR_BYTES and total.allows_vectors(results)
    )
