"""The loop for reductions.

A team of threads shares each result. Vectors run `along` the reduced axes if those are the
input's fastest, and `across` them, over neighbouring results, otherwise. A long reduction is cut
into parts, whose partial results a second pass combines: nothing is atomic, so every run agrees.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.codegen.layout import (
    Layout,
    LayoutBuilder,
    Port,
    lanes_of,
    merged,
    widest_vectors,
)
from rtckern.codegen.tuning import THREADS, Tuning
from rtckern.shapes import Shape, divide_up, memory_order

_WARP = 32
_MOST_ACCUMULATOR_BYTES = 64  # a thread
_MOST_ROUNDS = 32  # sums in sequence lose accuracy; parts add up pairwise


class Fold(NamedTuple):
    layout: Layout
    parts: int
    kept_order: list[int]  # partial results lie densely in this order, part after part


def plan_fold(
    shape: Shape,
    axes: Shape,
    inputs: Sequence[Port],
    stores: Sequence[Port],
    totals: Sequence[Port],
    accumulator_bytes: int,
    tuning: Tuning,
) -> Fold:
    """`stores` are elementwise outputs that ride along, and `totals` the reductions' results."""
    lead = max([*stores, *inputs], key=lambda p: _bytes_touched(shape, p), default=None)
    order = memory_order(shape, [lead.strides] if lead else [])
    fastest = next((axis for axis in reversed(order) if shape[axis] != 1), None)
    is_along = fastest is None or fastest in axes
    kept_order = [axis for axis in order if axis not in axes]
    kept_shape, kept = merged(shape, [*inputs, *stores], kept_order)
    folded_shape, folded = merged(shape, [*inputs, *stores], [a for a in order if a in axes])
    ports = [
        a._replace(strides=_real(kept_shape, a.strides) + _real(folded_shape, b.strides))
        for a, b in zip(kept, folded, strict=True)
    ]

    axis = -1 if is_along else len(kept_shape) - 1
    extent = (kept_shape + folded_shape)[axis]
    width = tuning.width
    while not is_along and width > 1 and width * accumulator_bytes > _MOST_ACCUMULATOR_BYTES:
        width //= 2
    width = widest_vectors(width, extent, ports[len(inputs) :], axis)
    loaded = sum(port.itemsize for port in inputs if port.is_streamed)
    unroll = tuning.fold_unroll(width, loaded)

    results, length = math.prod(kept_shape), math.prod(folded_shape)
    if is_along:
        seats, steps = results, length // width
        team = _team_along(steps, unroll, tuning)
    else:
        seats, steps = results // width, length
        team = _team_across(steps, unroll, extent // width, seats)
    groups = divide_up(seats, THREADS // team)
    # Long rows across leave many partial results a block, so there a block takes on twice as much.
    rounds = tuning.fold_rounds * (1 if is_along or extent <= _WARP else 2)
    rounds = _MOST_ROUNDS if groups >= tuning.fold_blocks else rounds
    span = team * unroll * rounds
    parts = max(divide_up(steps, span), 1)

    builder = LayoutBuilder(shape, [*inputs, *stores, *totals])
    builder.number(results=results, seats=seats, steps=steps, span=span)
    builder.number(team=team, block_seats=THREADS // team)
    builder.extents("groups", (parts, groups))
    builder.extents("threads", (THREADS // team, team) if is_along else (team, THREADS // team))
    builder.extents("kept", kept_shape)
    builder.extents("folded", folded_shape)
    for port in ports:
        builder.array(f"{port.name}_strides", port.strides)
    total_shape, totals = merged(shape, totals, kept_order if parts == 1 else [])
    builder.extents("totals", total_shape)
    for port in totals:
        builder.array(f"{port.name}_strides", port.strides)
    layout = builder.finish(
        "fold",
        parts * groups,
        {port.name: lanes_of(port, width, axis) for port in ports},
        "along" if is_along else "across",
        kept_rank=len(kept_shape),
        folded_rank=len(folded_shape),
        width=width,
        unroll=unroll,
    )
    return Fold(layout, parts, kept_order)


def _team_along(steps: int, unroll: int, tuning: Tuning) -> int:
    """Enough threads to read whole cache lines, and more while each still has a full load."""
    wanted = max(divide_up(steps, unroll * 2), min(steps // tuning.fold_least_share, 8), 1)
    return min(1 << (wanted.bit_length() - 1), THREADS)


def _team_across(steps: int, unroll: int, row: int, seats: int) -> int:
    """A warp reads a run of one row, or several short rows; the other warps take further rows."""
    busy = max(steps // (unroll * 4), 1)
    return max(min(THREADS // min(row, _WARP), busy), THREADS // max(seats, 1), 1)


def _bytes_touched(shape: Shape, port: Port) -> int:
    sizes = (size for size, stride in zip(shape, port.strides, strict=True) if stride)
    return port.itemsize * math.prod(sizes)


def _real(shape: Shape, strides: Shape) -> Shape:
    """No stride for the axis that `merged` leaves when there is none."""
    return (0,) if shape == (1,) else strides
