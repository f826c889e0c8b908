"""The usual loop for reductions.

A team of threads shares each seat. Vectors run `along` the folded axes if those are the input's
fastest, and then a seat is one result; otherwise they run `across` them, and a seat is a vector of
neighbouring results. A long reduction is cut into parts, whose partial results a second pass
combines: nothing is atomic, so every run agrees.

The innermost kept axis is called the row here, and the innermost folded one the run.
"""

import math
from typing import NamedTuple

from rtckern.codegen.layout import (
    Lanes,
    Layout,
    LayoutBuilder,
    Port,
    lanes_of,
    overlapping_width,
    widest_vectors,
)
from rtckern.codegen.reduction import Reduction
from rtckern.codegen.tuning import THREADS, WARP, Tuning
from rtckern.shapes import (
    VECTOR_BYTES,
    dense_strides,
    divide_up,
    power_of_two_above,
    power_of_two_below,
)

# Sums in sequence lose accuracy.
_MOST_ROUNDS = 32
_MOST_SHARES_IN_SEQUENCE = 16


class Fold(NamedTuple):
    """Partial results lie densely, in the order of the kept axes."""

    layout: Layout
    parts: int
    is_part_fastest: bool  # or else slowest


class _Vectors(NamedTuple):
    width: int
    lanes: dict[str, Lanes]
    results: int  # a seat
    pace: int  # how far along the run one step goes
    rows: int = 1  # how many rows are read end to end, as one
    is_ragged: bool = False  # whether seats begin where their results are aligned


def plan_fold(reduction: Reduction, tuning: Tuning) -> Fold:
    vectors = _choose_vectors(reduction, tuning)
    unroll = tuning.fold_unroll(vectors.width, reduction.loaded_bytes)
    row, run = reduction.kept[-1], reduction.folded[-1]
    reach = row * vectors.rows + (vectors.results - 1) * vectors.is_ragged
    kept = (*reduction.kept[:-1], divide_up(reach, vectors.results))
    folded = (*reduction.folded[:-1], divide_up(run, vectors.pace))
    seats, steps = math.prod(kept), math.prod(folded)

    is_small = seats * steps <= tuning.small_fold
    if vectors.rows > 1:
        block_seats, team = kept[-1], THREADS // kept[-1]
    else:
        if reduction.is_along:
            team = _team_along(steps, unroll, is_small, tuning)
        else:
            team = _team_across(steps, unroll, kept[-1], seats, is_small, tuning)
        block_seats = THREADS // team
    block_results = block_seats * vectors.results // vectors.rows
    groups = divide_up(seats, block_seats)

    if groups >= tuning.fold_blocks:
        rounds = _MOST_ROUNDS
    else:
        rounds = tuning.long_rounds if is_small or block_results > WARP else tuning.fold_rounds
    parts = max(divide_up(steps, team * unroll * rounds), 1)
    # The second pass is quickest if its vectors run along the longer side.
    is_part_fastest = parts > math.prod(reduction.kept)

    ports, shares = [*reduction.inputs, *reduction.stores], team * vectors.rows
    captains = shares if shares <= _MOST_SHARES_IN_SEQUENCE else math.isqrt(shares)
    totals = _destinations(reduction, parts, is_part_fastest)
    # A thread stores what it has found alone, if that is one access. Else shared memory sorts it.
    is_one_access = vectors.is_ragged or all(_is_one_access(it, vectors.results) for it in totals)
    is_alone = shares == 1 and is_one_access
    builder = LayoutBuilder(reduction.shape, [*ports, *reduction.totals])
    builder.number(seats=seats, block_seats=block_seats, block_results=block_results)
    builder.number(steps=steps, span=divide_up(steps, parts * team) * team)
    builder.number(team=team, shares=shares, captains=captains, is_alone=is_alone)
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
        is_ragged=int(vectors.is_ragged),
        overlaps=int(run % vectors.pace > 0),
    )
    return Fold(layout, parts, is_part_fastest)


def _choose_vectors(reduction: Reduction, tuning: Tuning) -> _Vectors:
    """Vectors that divide their axis if there are such; else the last overlaps the one before."""
    is_along, axis = reduction.is_along, reduction.lane_axis
    most = tuning.width if is_along else min(tuning.width, reduction.most_results or 1)
    extent = reduction.shape[axis]
    width = widest_vectors(most, extent, reduction.stores, axis)
    if width < most and not reduction.stores:
        if not is_along and (joined := _rows_end_to_end(reduction, most, tuning)):
            return joined
        width = max(width, overlapping_width(most, extent))
    ports = (*reduction.inputs, *reduction.stores)
    lanes = {p.name: lanes_of(p, width, axis, is_anywhere=extent % width > 0) for p in ports}
    if is_along:
        return _Vectors(width, lanes, results=1, pace=width)
    is_ragged = extent % width > 0 and _stores_matter(reduction, width, tuning)
    return _Vectors(width, lanes, results=width, pace=1, is_ragged=is_ragged)


def _stores_matter(reduction: Reduction, width: int, tuning: Tuning) -> bool:
    """Whether there are several rows of results, cheap to find, and a vector is one store."""
    is_cheap = len(reduction.kept) > 1 and math.prod(reduction.folded) < tuning.least_shared_run
    return is_cheap and all(
        port.strides[-1] == 1 and width * port.itemsize <= VECTOR_BYTES for port in reduction.totals
    )


def _rows_end_to_end(reduction: Reduction, width: int, tuning: Tuning) -> _Vectors | None:
    """Short rows that follow each other in memory are read as longer ones of whole vectors."""
    axis, row, run = reduction.lane_axis, reduction.kept[-1], reduction.folded[-1]
    rows = width // math.gcd(row, width)
    if row * rows > tuning.most_joined_seats * width or row * run < THREADS * width:
        return None
    lanes = {}
    for port in reduction.inputs:
        if port.strides[-1] == row * port.strides[axis]:
            joined = port._replace(strides=(*port.strides[:-1], port.strides[-1] * rows))
            lanes[port.name] = lanes_of(joined, width, axis, is_anywhere=run % rows > 0)
        elif not any(port.strides[axis + 1 :]):
            lanes[port.name] = Lanes.CYCLIC
        else:
            return None
    return _Vectors(width, lanes, results=width, pace=rows, rows=rows)


def _team_along(steps: int, unroll: int, is_small: bool, tuning: Tuning) -> int:
    """Enough threads to read whole cache lines, and more while each still has a few rounds. While
    the card is far from full, all that counts is how often a thread waits: once, if it can be."""
    in_one_round = power_of_two_above(divide_up(steps, unroll))
    if is_small or in_one_round <= tuning.line_team:
        return min(in_one_round, THREADS)
    is_filled = 2 * steps > 3 * tuning.line_team * unroll  # or its second round would be half idle
    least = tuning.line_team if is_filled else tuning.line_team // 2
    kept_busy = int(steps / (tuning.team_rounds * unroll))
    return min(max(power_of_two_below(kept_busy), least), THREADS)


def _team_across(
    steps: int, unroll: int, row: int, seats: int, is_small: bool, tuning: Tuning
) -> int:
    """A block reads a stretch of a row, or several short rows, and its team further rows."""
    if is_small:
        return min(power_of_two_above(divide_up(steps, unroll)), THREADS // 2)
    kept_busy = steps // (unroll * tuning.busy_rounds)
    return max(min(THREADS // min(row, tuning.row_seats), kept_busy), THREADS // seats, 1)


def _destinations(reduction: Reduction, parts: int, is_part_fastest: bool) -> list[Port]:
    """Where the results go. Their first stride is that between parts."""
    if parts == 1:
        return [port._replace(strides=(0, *port.strides)) for port in reduction.totals]
    kept = reduction.kept
    strides = (
        (1, *dense_strides(kept, parts)) if is_part_fastest else dense_strides((parts, *kept), 1)
    )
    return [port._replace(strides=strides, misalignment=0) for port in reduction.totals]


def _is_one_access(total: Port, results: int) -> bool:
    return results == 1 or (
        results * total.itemsize <= VECTOR_BYTES and total.allows_vectors(results)
    )
