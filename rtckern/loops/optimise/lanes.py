"""Put recurrences, and the array statements around them, into one loop over their lanes.

A *lane* is one position along the axes that a recurrence leaves independent, such as one column of
a tridiagonal solve. A thread then does all that its lane needs. An array statement shares the trips
of a recurrence if it can, so that what they pass to each other stays in registers.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from rtckern.ir.linear import ZERO, Linear, Symbol, counter_to
from rtckern.ir.nest.queries import buffers_in, defined_symbols, has_loops, written_buffers
from rtckern.ir.nest.rewrites import substituted, with_own_buffers, with_own_symbols
from rtckern.ir.nest.statements import Body, Buffer, Check, For, Let, Statement
from rtckern.loops.dependences import (
    Context,
    accesses,
    between,
    carried,
    dependences,
    exists,
    facts_within,
)
from rtckern.loops.optimise.simplify import simplified
from rtckern.loops.optimise.stores import carried_buffers, with_fewer_stores
from rtckern.loops.solver import Facts, are_equal, proves

Axis = tuple[Buffer, int]

_MOST_INLINED = 2  # trips that are left over


class _Band(NamedTuple):
    """Parallel loops that each hold nothing but the next, and the body of the last."""

    loops: list[For]
    body: Body


def in_lanes(body: Body) -> For | None:
    """Return one parallel loop that does the work of some optimised statements, if there is one."""
    bands = list(map(_band_of, body))
    lanes = next((band.loops for band in bands if band.loops and _has_recurrence(band.body)), None)
    if not lanes or not all(lane.count and proves((), lane.count - 1) for lane in lanes):
        return None
    matches = _matched(bands, lanes)
    parts = [_for_one_lane(band, match) for band, match in zip(bands, matches, strict=True)]
    one_lane = tuple(chain(*parts))
    context = Context(tuple(fact for lane in lanes for fact in facts_within(lane)))
    for lane in lanes:
        along, across = list[Body](), list[Body]()
        for part, match in zip(parts, matches, strict=True):
            (along if lane in match.values() else across).append(part)
        shared = _passed_between(parts).intersection(written_buffers(chain(*along)))
        inside = context._replace(shared=frozenset(shared))
        # A statement without this axis runs in every lane, on the lane's own copy of its result.
        if not all(map(inside.is_private, written_buffers(chain(*across)))):
            return None
        if exists(carried(replace(lane, body=one_lane), inside)):
            return None
    result = with_fewer_stores(_with_shared_trips(simplified(one_lane, context), context), context)
    for lane in reversed(lanes):
        result = (replace(lane, body=result),)
    return next(loop for loop in result if isinstance(loop, For))


def _band_of(statement: Statement) -> _Band:
    loops, body = list[For](), (statement,)
    while len(body) == 1 and _is_independent(loop := body[0]) and isinstance(loop, For):
        loops, body = [*loops, loop], loop.body  # type: ignore[assignment]
    return _Band(loops, body)


def _is_independent(statement: Statement) -> bool:
    if not (isinstance(statement, For) and statement.is_parallel and statement.count):
        return False
    return not (statement.accumulators or statement.count.symbols)


def _is_recurrence(statement: Statement) -> bool:
    return isinstance(statement, For) and not statement.is_parallel and bool(statement.count)


def _has_recurrence(body: Body) -> bool:
    return any(map(_is_recurrence, body))


def _passed_between(parts: Sequence[Body]) -> set[Buffer]:
    seen, passed = set[Buffer](), set[Buffer]()
    for buffers in map(buffers_in, parts):
        passed |= seen & buffers
        seen |= buffers
    return passed


def _axes_of(counter: Symbol, body: Body) -> list[Axis]:
    """Return the axes of arrays along which a loop's trips move."""
    return [
        (access.place.buffer, axis)
        for access in accesses(body)
        for axis, index in enumerate(access.place.indices)
        if index.symbols == {counter}
    ]


def _matched(bands: Sequence[_Band], lanes: Sequence[For]) -> list[dict[For, For]]:
    """Return, for each band, the lane that each of its loops stands for. Two loops stand for the
    same if they move along one axis of an array."""
    known = {axis: lane for lane in lanes for axis in _axes_of(lane.counter, lane.body)}
    matches = [{loop: loop for loop in band.loops if loop in lanes} for band in bands]
    while True:
        count = len(known)
        for band, match in zip(bands, matches, strict=True):
            for loop in (loop for loop in band.loops if loop not in match):
                axes = _axes_of(loop.counter, band.body)
                lane = next(filter(None, map(known.get, axes)), None)
                if lane and lane not in match.values() and _have_equal_counts(loop, lane):
                    match[loop] = lane
                    known = dict.fromkeys(axes, lane) | known
        if len(known) == count:
            return matches


def _have_equal_counts(first: For, second: For) -> bool:
    return bool(first.count and second.count and are_equal(first.count, second.count))


def _for_one_lane(band: _Band, match: dict[For, For]) -> Body:
    counters = {loop.counter: Linear.of(lane.counter) for loop, lane in match.items()}
    body = substituted(band.body, counters)
    for loop in reversed(band.loops):
        body = body if loop in match else (replace(loop, body=body),)
    return body


def _with_shared_trips(body: Body, context: Context) -> Body:
    """Move array statements into recurrences, the nearest first, for as long as any will go."""
    while True:
        loops = [n for n, statement in enumerate(body) if _is_independent(statement)]
        recurrences = [n for n, statement in enumerate(body) if _is_recurrence(statement)]
        pairs = sorted((abs(n - host), n, host) for n in loops for host in recurrences)
        attempts = (_moved_into(body, position, host, context) for _, position, host in pairs)
        if (moved := next(filter(None, attempts), None)) is None:
            return body
        body = moved


def _moved_into(body: Body, position: int, host: int, context: Context) -> Body | None:
    """Give one of a parallel loop's trips to each trip of a recurrence. The others stay."""
    loop, recurrence, is_before = body[position], body[host], position < host
    assert isinstance(loop, For)
    assert isinstance(recurrence, For)
    passed = body[min(position, host) + 1 : max(position, host)]
    for trip in _alignments(loop, recurrence):
        guest = replace(recurrence, body=substituted(loop.body, {loop.counter: trip}))
        first, second = (guest, recurrence) if is_before else (recurrence, guest)
        if _runs_backwards(first, second, context) or not _may_pass(guest, passed, context):
            continue
        if (rest := _trips_left(loop, recurrence, trip, context.at(body, position))) is None:
            continue
        both = replace(recurrence, body=(*first.body, *second.body))
        parts: list[Body] = [(statement,) for statement in body]
        parts[position], parts[host] = rest, ()
        # An array that only the loop used would be local to each trip.
        is_outside = written_buffers(chain(*parts)).__contains__
        carries = carried_buffers(both, context.at(body, host))
        if all(buffer.is_given or is_outside(buffer) for buffer in carries):
            parts[host] = (both,)
            return tuple(chain(*parts))
    return None


def _alignments(loop: For, recurrence: For) -> Iterator[Linear]:
    """Yield the loop's trips that touch an element which the recurrence's present trip does."""
    if has_loops(loop.body):
        return
    written, trips = written_buffers([loop, recurrence]), dict[Linear, None]()
    for theirs in sorted(accesses(recurrence.body), key=lambda access: not access.is_write):
        buffer = theirs.place.buffer
        for place in (each.place for each in accesses(loop.body) if each.place.buffer is buffer):
            for index, other in zip(place.indices, theirs.place.indices, strict=True):
                trip = (other - index) * index.factor_of(loop.counter) + Linear.of(loop.counter)
                is_simple = trip.is_affine and trip.symbols == {recurrence.counter}
                if is_simple and buffer in written and abs(trip.factor_of(recurrence.counter)) == 1:
                    trips[trip] = None
    yield from trips


def _runs_backwards(first: For, second: For, context: Context) -> bool:
    """Tell whether a trip of the second loop has to wait for a later trip of the first."""
    counter = Linear.of(first.counter)

    def is_earlier(again: Callable[[Linear], Linear]) -> Facts:
        return (counter - again(counter) - 1,)

    varying = defined_symbols([first, second])
    pairs = dependences(accesses([first]), accesses([second]), context.facts, varying, is_earlier)
    return exists(pairs)


def _may_pass(loop: For, statements: Body, context: Context) -> bool:
    has_guards = any(isinstance(statement, Let | Check) for statement in statements)
    return not (has_guards or exists(between([loop], statements, context.facts)))


def _trips_left(loop: For, recurrence: For, trip: Linear, context: Context) -> Body | None:
    """Return the statements for the loop's trips at either end, which the recurrence lacks."""
    assert loop.count is not None
    assert recurrence.count is not None
    ends = [trip.substituted({recurrence.counter: n}) for n in (ZERO, recurrence.count - 1)]
    low, high = ends if trip.factor_of(recurrence.counter) > 0 else reversed(ends)
    spans = (ZERO, low), (high + 1, loop.count - high - 1)
    if not all(proves((), count) for count in (recurrence.count - 1, *(n for _, n in spans))):
        return None

    def trip_at(position: Linear) -> Body:
        copy = with_own_symbols(substituted(loop.body, {loop.counter: position}))
        return with_own_buffers(copy, context.is_private)

    statements: list[Statement] = []
    for start, count in spans:
        few = next((n for n in range(_MOST_INLINED + 1) if are_equal(count, Linear.of(n))), None)
        if few is None:
            counter = counter_to(count)
            statements.append(For(counter, count, trip_at(start + Linear.of(counter)), True))
        for number in range(few or 0):
            statements += trip_at(start + number)
    return tuple(statements)
