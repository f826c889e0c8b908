"""Give each team several trips of a parallel loop at once, with their statements interleaved.

This is *unroll and jam*. An element that those trips share is then loaded once, as in a tile of a
matrix product, and all their loads are under way together. A trip beyond a loop's end repeats the
last one, and stores nothing.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from operator import attrgetter
from typing import NamedTuple

from rtckern.ir.linear import Function, Linear, Symbol, applied, counter_to
from rtckern.ir.nest.queries import (
    has_loops,
    homes_of,
    nodes_in,
    reads_of,
    team_at,
    walk,
    written_buffers,
)
from rtckern.ir.nest.rewrites import substituted, with_bodies, with_own_buffers
from rtckern.ir.nest.statements import Alone, Body, Buffer, For, If, Place, Spread, Statement, Store
from rtckern.ir.nest.values import element, nonnegative
from rtckern.loops.dependences import accesses, facts_within, is_in_bounds
from rtckern.loops.estimates import usual, usual_size
from rtckern.loops.mapping.costs import Lanes, bytes_moved
from rtckern.schedule.layout import WARP
from rtckern.util.integers import power_of_two_below

_FACTOR = 4
_MOST_NODES = 400  # of all the copies of an innermost body together
_MOST_TOTAL_WORDS = 32
_LEAST_GAIN = 1.3  # in bytes for each trip
_LEAST_ROUNDS = 4  # trips for each team, of a body without loops
_LEAST_SHARE = 1 / 5  # of its threads, for which a launch must still have work


class _Box(NamedTuple):
    """A spread loop whose counts are its extents. A trip exists if each test is at least 0."""

    spread: Spread
    tests: Sequence[Linear]


class Jammed(NamedTuple):
    body: Body
    gain: float  # the factor by which the first jammed loop's loads have become fewer


def jammed(body: Body, team: int) -> Jammed:
    """Jam the loops that the whole launch shares, wherever that pays."""
    private = {buffer for buffer, way in homes_of(body).items() if buffer.shape and team_at(way)}
    gains = []

    def new(statement: Statement) -> Statement:
        if not isinstance(statement, Spread):
            return with_bodies(statement, lambda inner: map(new, inner))
        if statement.accumulators or not all(
            _can_interleave(s, private) for s in walk(statement.body)
        ):
            return statement
        for box in _boxes(statement):
            axes, gain = _best_axes(box, team)
            if axes and _may_run_anywhere(box):
                gains.append(gain)
                return _jam(box, axes)
        return statement

    return Jammed(tuple(map(new, body)), next(iter(gains), 1))


def _can_interleave(statement: Statement, private: Collection[Buffer]) -> bool:
    if isinstance(statement, Store):
        return statement.place.buffer not in private
    return isinstance(statement, Spread | Alone) or (
        isinstance(statement, For) and statement.is_parallel
    )


def _boxes(spread: Spread) -> Iterator[_Box]:
    """Yield the loop as it is. If it has a loop over `i:n`, then yield that as one over `0:n`, so
    that the trips for different `i` have elements in common."""
    pairs = list(zip(spread.loops, spread.extents, strict=True))
    loops = [replace(loop, count=extent) for loop, extent in pairs]
    tests = [
        loop.count - Linear.of(loop.counter) - 1
        for loop, end in pairs
        if loop.count and loop.count != end
    ]
    yield _Box(replace(spread, loops=tuple(loops)), tests)
    for outer, (inner, extent) in itertools.product(spread.loops, pairs):
        start = Linear.of(outer.counter)
        if len(tests) == 1 and inner.count and inner.count + start == extent:
            position = Linear.of(inner.counter) - start
            body = substituted(spread.body, {inner.counter: position})
            yield _Box(replace(spread, loops=tuple(loops), body=body), [position])


def _may_run_anywhere(box: _Box) -> bool:
    """Tell whether even the trips that do not exist would read only what does."""
    reads = (
        access
        for access in accesses(box.spread.body, facts_within(box.spread))
        if not access.is_write
    )
    return not box.tests or all(is_in_bounds(read.place, read.facts) for read in reads)


def _best_axes(box: _Box, team: int) -> tuple[Sequence[int], float]:
    """Return the positions of the loops to unroll, and the gain."""
    spread = box.spread
    fixed = {s for inner in walk(spread.body) for count in _counts_of(inner) for s in count.symbols}
    free = [
        number
        for number, loop in enumerate(spread.loops)
        if loop.counter not in fixed and usual(loop.count) >= 2 * _FACTOR
    ]
    rounds = usual_size(spread.extents) / 2 ** len(box.tests) * spread.team / team
    innermost, lanes = _innermost(spread)
    nodes = sum(len(nodes_in(statement)) for statement in innermost)
    words = sum(max(buffer.dtype.itemsize // 4, 1) for buffer in written_buffers(innermost))
    if not has_loops(spread.body):
        # The last loop stays as it is if there is another, so that neighbouring threads coalesce.
        is_worth_it = rounds >= _LEAST_ROUNDS and nodes * _FACTOR <= _MOST_NODES
        return free[-2:][:1] if is_worth_it else (), 1
    loads = {p for statement in innermost for p in reads_of(statement) if p.buffer.shape}

    def traffic(axes: Sequence[int]) -> float:
        counters = {spread.loops[axis].counter for axis in axes}
        shares = (
            _FACTOR ** -len(counters - place.symbols) * (bytes_moved(place, lanes) + 2)
            for place in loads
        )
        return sum(shares) or 1

    best: Sequence[int] = ()
    for length in (1, 2):
        copies = _FACTOR**length
        is_too_large = nodes * copies > _MOST_NODES or words * copies > _MOST_TOTAL_WORDS
        if len(free) >= length and not is_too_large and rounds / copies >= _LEAST_SHARE:
            axes = min(itertools.combinations(free, length), key=traffic)
            best = axes if traffic(axes) * _LEAST_GAIN <= traffic(best) else best
    return best, traffic(()) / traffic(best)


def _counts_of(statement: Statement) -> Iterator[Linear]:
    loops = statement.loops if isinstance(statement, Spread) else [statement]
    return (loop.count for loop in loops if isinstance(loop, For) and loop.count)


def _innermost(spread: Spread) -> tuple[Body, Lanes]:
    """Return the last body without loops, and how neighbouring threads differ there."""
    body, last = spread.body, spread.loops[-1]
    lanes = Lanes(last.counter, max(int(min(usual(last.count), WARP)), 1))
    while inner := [statement for statement in body if isinstance(statement, For | Spread)]:
        if isinstance(inner[-1], Spread):
            lanes = Lanes(inner[-1].loops[-1].counter, min(spread.team, WARP))
        body = inner[-1].body
    return body, lanes


def _jam(box: _Box, axes: Sequence[int]) -> Spread:
    spread, tests = box.spread, list(box.tests)
    loops, extents = list(spread.loops), list(spread.extents)
    positions: dict[Symbol, list[Linear]] = {}
    for axis in axes:
        old, size = loops[axis].counter, extents[axis]
        # Neighbouring threads must keep their neighbouring trips.
        is_lanes = axis == len(loops) - 1 and spread.team == 1
        width = min(WARP, power_of_two_below(int(usual(size)) // _FACTOR)) if is_lanes else 1
        tile = width * _FACTOR
        extents[axis] = applied(Function.QUOTIENT, size + (tile - 1), tile) * width
        position = Linear.of(counter := counter_to(extents[axis]))
        loops[axis] = replace(loops[axis], counter=counter, count=extents[axis])
        start = position + applied(Function.QUOTIENT, position, width) * (tile - width)
        positions[old] = [start + width * turn for turn in range(_FACTOR)]
        tests.append(size - Linear.of(old) - 1)
    trips = [
        dict(zip(positions, each, strict=True)) for each in itertools.product(*positions.values())
    ]
    lasts = {spread.loops[axis].counter: spread.extents[axis] - 1 for axis in axes}
    copies = [
        substituted(
            spread.body, {old: applied(Function.LEAST, trip[old], lasts[old]) for old in trip}
        )
        for trip in trips
    ]
    exist = [_all([test.substituted(trip) for test in tests]) for trip in trips]
    body = _interleaved(
        [with_own_buffers(copy, attrgetter("is_register")) for copy in copies], exist
    )
    any_exists = _all([_any([test.substituted(trip) for trip in trips]) for test in tests])
    return replace(
        spread,
        loops=tuple(loops),
        extents=tuple(extents),
        body=(If(nonnegative(any_exists), body),),
    )


_all = partial(reduce, partial(applied, Function.LEAST))
_any = partial(reduce, partial(applied, Function.GREATEST))


def _interleaved(copies: Sequence[Body], exist: Sequence[Linear]) -> Body:
    result: list[Statement] = []
    for statements in zip(*copies, strict=True):
        first = statements[0]
        if isinstance(first, For | Spread | Alone):
            first = replace(first, body=_interleaved([each.body for each in statements], exist))
            if not isinstance(first, Alone):
                totals = (total for each in statements for total in each.accumulators)
                first = replace(first, accumulators=tuple(totals))
            result.append(first)
            continue
        stores = [store for store in statements if isinstance(store, Store)]
        if stores[0].place.buffer.is_register:
            result += stores
            continue
        # All the values come first, or each store would hold up the next one's loads.
        values = [Place(Buffer("value", store.place.buffer.dtype)) for store in stores]
        result += [Store(value, store.value) for store, value in zip(stores, values, strict=True)]
        for store, value, test in zip(stores, values, exist, strict=True):
            result.append(If(nonnegative(test), (replace(store, value=element(value)),)))
    return tuple(result)
