"""Have each loop that may run long look, now and then, whether it is to stop."""

import math
from dataclasses import replace

from rtckern.ir.linear import Linear, Parameter
from rtckern.ir.nest.queries import bodies_of, has_loops, places_of, team_within, walk
from rtckern.ir.nest.rewrites import with_bodies
from rtckern.ir.nest.statements import Body, For, Poll, Spread, Statement
from rtckern.loops.estimates import most
from rtckern.util.integers import power_of_two_below

# These are in nanoseconds, and rough.
_STATEMENT = 200
_BETWEEN_POLLS = 1e6
_LONGEST_UNPOLLED = 2e8

_LONGEST_PERIOD = 1 << 20


def with_polls(body: Body, team: int) -> tuple[Body, float]:
    """Return a body with its polls, and the longest that it may go without one."""
    pairs = [_polled(statement, team) for statement in body]
    return tuple(statement for statement, _ in pairs), sum(time for _, time in pairs)


def _polled(statement: Statement, team: int) -> tuple[Statement, float]:
    inner_team = team_within(statement, team)
    inners = [with_polls(inner, inner_team) for inner in bodies_of(statement)]
    bodies, time = iter(inners), max((time for _, time in inners), default=_STATEMENT) or _STATEMENT
    statement = with_bodies(statement, lambda _: next(bodies)[0])
    if isinstance(statement, Spread):
        trips = math.prod(map(most, statement.extents)) / (team // statement.team)
        counter, always = None, False
    elif isinstance(statement, For):
        trips, counter, always = most(statement.count), statement.counter, _has_any_count(statement)
    else:
        return statement, time
    whole = max(trips, 1) * time
    if whole <= _LONGEST_UNPOLLED and not always:
        return statement, whole
    period = Parameter(power_of_two_below(max(int(_BETWEEN_POLLS / time), 1)), _LONGEST_PERIOD)
    polled = replace(statement, body=(Poll(counter, Linear.of(period)), *statement.body))
    return polled, min(whole, max(time, _BETWEEN_POLLS))


def _has_any_count(loop: For) -> bool:
    """Tell whether a loop is one whose count users vary at will. It polls whatever the count is, so
    that a new count compiles nothing."""
    if loop.origin is None or (loop.count and not loop.count.terms):
        return False
    places = (place for statement in walk(loop.body) for place in places_of(statement))
    return has_loops(loop.body) or not any(loop.counter in place.symbols for place in places)
