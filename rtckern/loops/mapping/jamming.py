"""Give each team several trips of a parallel loop at once, with their statements interleaved.

This is *unroll and jam*. An element that those trips share is then loaded once, as in a tile of a
matrix product, and all their loads are under way together.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from rtckern.ir.linear import Function, Linear, Symbol, applied, counter_to
from rtckern.ir.nest import (
    Alone,
    Body,
    Buffer,
    For,
    If,
    Place,
    Spread,
    Statement,
    Store,
    element,
    has_loops,
    homes_of,
    nodes_in,
    nonnegative,
    over,
    reads_of,
    substituted,
    team_at,
    walk,
    with_bodies,
    with_own_buffers,
    written_buffers,
)
from rtckern.loops.estimates import usual, usual_size
from rtckern.loops.mapping.costs import WARP, Lanes, bytes_moved

_FACTOR = 4
_MOST_NODES = 400  # of all the copies of an innermost body together
_MOST_TOTAL_WORDS = 32
_LEAST_GAIN = 1.3  # in bytes for each trip
_LEAST_ROUNDS = 4  # trips for each team, of a body without loops
_LEAST_SHARE = 1 / 4  # of its threads, for which a launch must still have work


def jammed(body: Body, team: int) -> Body:
    """Jam the loops that the whole launch shares, wherever that pays."""

    homes = homes_of(body).items()
    private = {buffer for buffer, way in homes if buffer.shape and team_at(way)}

    def new(statement: Statement) -> Statement:
        if not isinstance(statement, Spread):
            return with_bodies(statement, lambda inner: map(new, inner))
        for spread, tests in ((statement, ()), *_from_zero(statement)):
            if axes := _best_axes(spread, team, private):
                return _jam(spread, axes, tests)
        return statement

    return tuple(map(new, body))


def _from_zero(spread: Spread) -> Iterator[tuple[Spread, Sequence[Linear]]]:
    """Yield the same trips with a loop over `i:n` as one over `0:n`, and the test that skips the
    first of those. Trips for different `i` then have elements in common."""
    for outer, inner in itertools.permutations(spread.loops, 2):
        if inner.count and inner.count.is_affine and inner.count.factor_of(outer.counter) == -1:
            start = Linear.of(outer.counter)
            if not (end := inner.count + start).symbols:
                position = Linear.of(counter := counter_to(end)) - start
                whole, number = (
                    replace(inner, counter=counter, count=end),
                    spread.loops.index(inner),
                )
                loops = *spread.loops[:number], whole, *spread.loops[number + 1 :]
                extents = *spread.extents[:number], end, *spread.extents[number + 1 :]
                others = substituted([*loops, *spread.body], {inner.counter: position})
                loops = tuple(loop for loop in others[: len(loops)] if isinstance(loop, For))
                yield (
                    replace(spread, loops=loops, extents=extents, body=others[len(loops) :]),
                    [position],
                )


def _best_axes(spread: Spread, team: int, private: Collection[Buffer]) -> Sequence[int]:
    """Return the positions of the loops to unroll."""
    statements = list(walk(spread.body))
    if spread.accumulators or not all(_can_interleave(s, private) for s in statements):
        return ()
    fixed = {s for inner in statements for count in _counts_of(inner) for s in count.symbols}
    free = [
        number
        for number, loop in enumerate(spread.loops)
        if loop.counter not in fixed and usual(spread.extents[number]) >= 2 * _FACTOR
    ]
    rounds = usual_size(loop.count for loop in spread.loops if loop.count) * spread.team / team
    innermost, lanes = _innermost(spread)
    nodes = sum(len(nodes_in(statement)) for statement in innermost)
    words = sum(max(buffer.dtype.itemsize // 4, 1) for buffer in written_buffers(innermost))
    if not has_loops(spread.body):
        return free[-2:][:1] if rounds >= _LEAST_ROUNDS and nodes * _FACTOR <= _MOST_NODES else ()
    loads = {p for statement in innermost for p in reads_of(statement) if p.buffer.shape}

    def traffic(axes: Sequence[int]) -> float:
        counters = {spread.loops[axis].counter for axis in axes}
        return sum(
            (bytes_moved(place, lanes) + 2) / _FACTOR ** len(counters - place.symbols)
            for place in loads
        )

    best: Sequence[int] = ()
    for length in (1, 2):
        copies = _FACTOR**length
        is_too_large = nodes * copies > _MOST_NODES or words * copies > _MOST_TOTAL_WORDS
        if len(free) >= length and not is_too_large and rounds / copies >= _LEAST_SHARE:
            axes = min(itertools.combinations(free, length), key=traffic)
            best = axes if traffic(axes) * _LEAST_GAIN <= traffic(best) else best
    return best


def _can_interleave(statement: Statement, private: Collection[Buffer]) -> bool:
    if isinstance(statement, Store):
        return statement.place.buffer not in private
    return isinstance(statement, Spread | Alone) or (
        isinstance(statement, For) and statement.is_parallel
    )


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


def _jam(spread: Spread, axes: Sequence[int], more_tests: Sequence[Linear]) -> Spread:
    loops, extents = [], list(spread.extents)
    starts: dict[Symbol, Linear] = {}
    steps: dict[Symbol, Linear] = {}
    for number, loop in enumerate(spread.loops):
        counter = loop.counter
        if number in axes:
            extents[number] = applied(Function.QUOTIENT, extents[number] + (_FACTOR - 1), _FACTOR)
            counter = counter_to(extents[number])
            # Neighbouring threads must keep their neighbouring trips.
            is_lanes = number == len(extents) - 1 and spread.team == 1
            starts[loop.counter] = Linear.of(counter) * (1 if is_lanes else _FACTOR)
            steps[loop.counter] = extents[number] if is_lanes else Linear.of(1)
        loops.append(replace(loop, counter=counter, count=extents[number]))

    def trip(index: Sequence[Linear]) -> dict[Symbol, Linear]:
        pairs = zip(starts, index, strict=True)
        return {old: starts[old] + applied(Function.PRODUCT, steps[old], at) for old, at in pairs}

    def tests(values: Mapping[Symbol, Linear]) -> list[Linear]:
        """Return the numbers that are at least 0 if a trip exists."""
        pairs = zip(spread.loops, loops, strict=True)
        spares = (
            old.count - Linear.of(old.counter) - 1
            for old, new in pairs
            if old.count and old.count != new.count
        )
        return [spare.substituted(values) for spare in (*spares, *more_tests)]

    def if_it_exists(index: tuple[Linear, ...]) -> Body:
        return _under(tests(trip(index)), substituted(spread.body, trip(index)))

    offsets = itertools.product(map(Linear.of, range(_FACTOR)), repeat=len(axes))
    trips = list(map(trip, offsets))
    together = _interleaved(
        [
            with_own_buffers(substituted(spread.body, values), attrgetter("is_register"))
            for values in trips
        ]
    )
    one_by_one = over([Linear.of(_FACTOR)] * len(axes), if_it_exists, is_parallel=False)
    least = _least([test for values in trips for test in tests(values)])
    body = If(nonnegative(least), together, one_by_one)
    return replace(spread, loops=tuple(loops), extents=tuple(extents), body=(body,))


def _least(numbers: Sequence[Linear]) -> Linear:
    lowest: dict[object, Linear] = {}
    for number in sorted(numbers, key=lambda number: -number.constant):
        lowest[number.terms] = number
    first, *others = lowest.values()
    for other in others:
        first = applied(Function.LEAST, first, other)
    return first


def _under(tests: Sequence[Linear], body: Body) -> Body:
    return (If(nonnegative(_least(tests)), body),)


def _interleaved(copies: Sequence[Body]) -> Body:
    result: list[Statement] = []
    for statements in zip(*copies, strict=True):
        first = statements[0]
        if isinstance(first, For | Spread | Alone):
            first = replace(first, body=_interleaved([each.body for each in statements]))  # type: ignore[union-attr]
            if not isinstance(first, Alone):
                totals = (total for each in statements for total in each.accumulators)  # type: ignore[union-attr]
                first = replace(first, accumulators=tuple(totals))
            result.append(first)
            continue
        stores = [store for store in statements if isinstance(store, Store)]
        # All the values come first, or each store would hold up the next one's loads.
        values = [Place(Buffer("value", store.place.buffer.dtype)) for store in stores]
        pairs = list(zip(stores, values, strict=True))
        result += [Store(value, store.value) for store, value in pairs]
        result += [replace(store, value=element(value)) for store, value in pairs]
    return tuple(result)
