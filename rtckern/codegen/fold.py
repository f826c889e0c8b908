"""The usual loop for reductions.

A team of threads shares each result. Vectors run `along` the folded axes if those are the
input's fastest, and `across` them, over neighbouring results, otherwise. A long reduction is cut
into parts, whose partial results a second pass combines: nothing is atomic, so every run agrees.
"""

import itertools
import math
from typing import NamedTuple

from rtckern.codegen.layout import (
    Lanes,
    Layout,
    LayoutBuilder,
    Port,
    lanes_anywhere,
    lanes_of,
    overlapping_width,
    widest_vectors,
)
from rtckern.codegen.reduction import Reduction
from rtckern.codegen.tuning import THREADS, Tuning
from rtckern.shapes import Shape, dense_strides, divide_up, power_of_two_above, power_of_two_below

_WARP = 32
_MOST_ACCUMULATOR_BYTES = 64  # a thread
_MOST_ROUNDS = 32  # sums in sequence lose accuracy; parts add up pairwise
_MOST_IN_SEQUENCE = 16
_MOST_SHORT_RUN = 255
_LEAST_OUTER = 128


class Partials(NamedTuple):
    """How the partial results lie: a dense array, whose first axis numbers the parts."""

    shape: Shape
    order: list[int]


class _Vectors(NamedTuple):
    """How vectors cover the innermost kept axis, the row, and the innermost folded one, the run."""

    width: int
    lanes: dict[str, Lanes]
    results: int  # a seat
    pace: int  # how far along the run one step goes
    rows: int = 1  # how many rows lie end to end, so that they make whole vectors


def outer_axes_first(reduction: Reduction, shape: Shape, axes: Shape) -> Shape:
    """The axes to fold in a pass of their own, if any. Where short runs alternate with kept axes,
    as in a batch norm, vectors do better across the runs, which are then folded in the little that is left."""
    order = [axis for axis in reduction.order if shape[axis] != 1]
    outer = tuple(sorted(itertools.takewhile(axes.__contains__, order)))
    if not reduction.is_along or len(outer) == len(order) or reduction.folded[-1] > _MOST_SHORT_RUN:
        return ()
    return outer if math.prod(shape[axis] for axis in outer) >= _LEAST_OUTER else ()


def plan_fold(
    reduction: Reduction, accumulator_bytes: int, tuning: Tuning
) -> tuple[Layout, Partials | None]:
    vectors = _choose_vectors(reduction, accumulator_bytes, tuning)
    loaded = sum(port.itemsize for port in reduction.inputs if _is_streamed(port, reduction))
    unroll = tuning.fold_unroll(vectors.width, loaded)
    row, run = reduction.kept[-1], reduction.folded[-1]
    kept = (*reduction.kept[:-1], divide_up(row * vectors.rows, vectors.results))
    folded = (*reduction.folded[:-1], divide_up(run, vectors.pace))
    seats, steps = math.prod(kept), math.prod(folded)

    if reduction.is_along:
        team = _team_along(steps, unroll, tuning)
    elif vectors.rows > 1:
        team = THREADS // kept[-1]
    else:
        team = _team_across(steps, unroll, kept[-1], seats, tuning)
    if vectors.rows == 1 and seats * steps <= tuning.small_fold:
        # The card is far from full, so what counts is how often each thread waits for memory.
        team = max(team, min(1 << (divide_up(steps, unroll) - 1).bit_length(), THREADS // (1 if reduction.is_along else 2)))
    block_seats = kept[-1] if vectors.rows > 1 else THREADS // team
    block_results = block_seats * vectors.results // vectors.rows
    groups = divide_up(seats, block_seats)
    # Long rows across leave many partial results a block, so there a block takes on twice as much.
    rounds = tuning.fold_rounds if block_results <= _WARP else tuning.across_rounds
    span = team * unroll * (_MOST_ROUNDS if groups >= tuning.fold_blocks else rounds)
    parts = max(divide_up(steps, span), 1)
    span = divide_up(steps, parts * team) * team
    partials, totals = _destination(reduction, parts, tuning)

    ports, shares = [*reduction.inputs, *reduction.stores], team * vectors.rows
    captains = shares if shares <= _MOST_IN_SEQUENCE else math.isqrt(shares)
    builder = LayoutBuilder(reduction.shape, [*ports, *reduction.totals])
    builder.number(seats=seats, block_seats=block_seats, block_results=block_results)
    builder.number(steps=steps, span=span, team=team, shares=shares, captains=captains)
    builder.number(row=row, last_seat=row * vectors.rows - vectors.results)
    builder.number(pace=vectors.pace, last_step=run - vectors.pace)
    builder.extents("groups", (parts, groups))
    builder.extents("threads", (block_seats, team) if reduction.is_along else (team, block_seats))
    builder.extents("kept", kept)
    builder.extents("folded", folded)
    builder.strides([*ports, *totals])
    layout = builder.finish(
        "fold",
        parts * groups,
        vectors.lanes,
        "along" if reduction.is_along else "across",
        kept_rank=len(kept),
        folded_rank=len(folded),
        width=vectors.width,
        unroll=unroll,
        overlaps=int(run % vectors.pace > 0),
    )
    return layout, partials


def _choose_vectors(reduction: Reduction, accumulator_bytes: int, tuning: Tuning) -> _Vectors:
    """Vectors that divide their axis if there are such; else the last overlaps the one before."""
    is_along, ports = reduction.is_along, [*reduction.inputs, *reduction.stores]
    axis = -1 if is_along else len(reduction.kept) - 1
    extent, most = reduction.shape[axis], tuning.width
    while not is_along and most > 1 and most * accumulator_bytes > _MOST_ACCUMULATOR_BYTES:
        most //= 2
    width, choose = widest_vectors(most, extent, reduction.stores, axis), lanes_of
    if width < most and not reduction.stores:
        if not is_along and (joined := _rows_end_to_end(reduction, most, tuning)):
            return joined
        if (wider := overlapping_width(most, extent)) > width:
            width, choose = wider, lanes_anywhere
    lanes = {port.name: choose(port, width, axis) for port in ports}
    return _Vectors(width, lanes, *((1, width) if is_along else (width, 1)))


def _rows_end_to_end(reduction: Reduction, width: int, tuning: Tuning) -> _Vectors | None:
    """Short rows that follow each other in memory are read as longer ones, made of whole vectors."""
    axis, row, run = len(reduction.kept) - 1, reduction.kept[-1], reduction.folded[-1]
    rows = width // math.gcd(row, width)
    if row * rows > tuning.most_cyclic_seats * width or row * run < THREADS * width:
        return None
    lanes = {}
    for port in reduction.inputs:
        if port.strides[-1] == row * port.strides[axis]:
            stepped = port._replace(strides=(*port.strides[:-1], port.strides[-1] * rows))
            lanes[port.name] = (lanes_anywhere if run % rows else lanes_of)(stepped, width, axis)
        elif not any(port.strides[axis + 1 :]):
            lanes[port.name] = Lanes.CYCLIC
        else:
            return None
    return _Vectors(width, lanes, results=width, pace=rows, rows=rows)


def _destination(
    reduction: Reduction, parts: int, tuning: Tuning
) -> tuple[Partials | None, list[Port]]:
    """Where the results go. The ports' first stride is that between parts."""
    if parts == 1:
        return None, [port._replace(strides=(0, *port.strides)) for port in reduction.totals]
    kept, order = reduction.kept, [axis + 1 for axis in reduction.result_order]
    # The second pass is quickest if its vectors run along the longer side.
    if parts > math.prod(kept):
        order, strides = [*order, 0], (1, *dense_strides(kept, parts))
    else:
        order, strides = [0, *order], dense_strides((parts, *kept), 1)
    partials = Partials((parts, *reduction.result_shape), order)
    return partials, [port._replace(strides=strides) for port in reduction.totals]


def _is_streamed(port: Port, reduction: Reduction) -> bool:
    pairs = zip(reduction.shape, port.strides, strict=True)
    return all(stride or size == 1 for size, stride in pairs)


def _team_along(steps: int, unroll: int, tuning: Tuning) -> int:
    """Enough threads to read whole cache lines, and more while each still has a full load."""
    in_one_round = power_of_two_above(divide_up(steps, unroll))
    return min(max(power_of_two_below(steps // (2 * unroll)), min(in_one_round, tuning.line_team)), THREADS)


def _team_across(steps: int, unroll: int, row: int, seats: int, tuning: Tuning) -> int:
    """A warp reads a run of one row, or several short rows; the other warps take further rows."""
    busy = max(steps // (unroll * tuning.busy_rounds), 1)
    return max(min(THREADS // max(min(row, tuning.row_seats), 1), busy), THREADS // max(seats, 1), 1)
