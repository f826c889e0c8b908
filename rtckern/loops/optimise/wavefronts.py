"""Run a nest of two loops along its diagonals, where both carry dependences.

Trip `j` of the inner loop in trip `i` of the outer one belongs to the wave `slope * i + j`. If each
dependence leads to a later wave, the trips of a wave may run at once.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import combinations, groupby

from rtckern.ir.linear import ONE, ZERO, Function, Linear, Symbol, applied, counter_to, upper_bound
from rtckern.ir.nest.queries import buffers_in, defined_symbols, used_symbols
from rtckern.ir.nest.rewrites import substituted
from rtckern.ir.nest.statements import Body, Check, For, If, Origin, Statement
from rtckern.ir.nest.values import nonnegative
from rtckern.loops.dependences import Context, carried, exists, facts_within
from rtckern.loops.solver import Facts, proves

_SLOPES = range(5)


def as_wavefront(outer: For, context: Context) -> For | None:
    assert outer.count is not None
    inner = _as_one_loop(outer, context)
    if inner is None or inner.count is None:
        return None
    i, j = Linear.of(outer.counter), Linear.of(inner.counter)
    for slope in _SLOPES:
        wave = i * slope + j

        def is_not_later(again: Callable[[Linear], Linear], wave: Linear = wave) -> Facts:
            return (wave - again(wave),)

        if not exists(carried(replace(outer, body=(inner,)), context, is_not_later)):
            if (count := upper_bound(i * slope + inner.count, frozenset([outer.counter]))) is None:
                return None
            counter = counter_to(count, "wave")
            position = Linear.of(counter) - i * slope
            trip = substituted(inner.body, {inner.counter: position})
            body = _within(position, ZERO, inner.count, trip)
            across = For(outer.counter, outer.count, (body,), is_parallel=True, origin=inner.origin)
            origin = outer.origin and outer.origin._replace(how="in waves")
            return For(counter, count, (across,), origin=origin)
    return None


def _within(position: Linear, start: Linear, end: Linear, body: Body) -> If:
    return If(nonnegative(position - start), (If(nonnegative(end - position - 1), body),))


def _is_inner_loop(statement: Statement) -> bool:
    is_users = isinstance(statement, For) and statement.origin is not None
    return is_users and statement.count is not None and not statement.accumulators  # type: ignore[union-attr]


def _parts_of(body: Body) -> Iterator[For]:
    """Yield a body as a row of loops. The statements between two get a loop of one trip."""
    for is_loop, statements in groupby(body, _is_inner_loop):
        if is_loop:
            yield from statements  # type: ignore[misc]
        else:
            yield For(counter_to(ONE), ONE, tuple(statements))


def _as_one_loop(outer: For, context: Context) -> For | None:
    """Return one loop that takes the trips of all the parts of a loop's body in turn."""
    parts, facts = list(_parts_of(outer.body)), (*context.facts, *facts_within(outer))
    in_order = [part for part in parts if part.origin and not part.is_parallel]
    if not in_order or not _are_self_contained(parts, outer, context):
        return None
    counter, start, branches = Symbol("j", 0), ZERO, []
    for part in parts:
        assert part.count is not None
        count = (
            part.count if proves(facts, part.count) else applied(Function.GREATEST, part.count, 0)
        )
        position = Linear.of(counter) - start if part.origin else ZERO
        trip = substituted(part.body, {part.counter: position})
        branches.append(_within(Linear.of(counter), start, start + count, trip))
        start += count
    body = tuple(branches) if len(parts) > 1 else trip
    position = Linear.of(whole := counter_to(start, "j"))
    origin = Origin(in_order[0].origin and in_order[0].origin.line, "across each wave")
    return For(whole, start, substituted(body, {counter: position}), origin=origin)


def _are_self_contained(parts: list[For], outer: For, context: Context) -> bool:
    """Tell whether no local buffer of an outer trip passes from one inner trip to another."""
    inner = defined_symbols(outer.body)
    if any(isinstance(statement, Check) for statement in outer.body):
        return False
    if any(part.count.symbols & inner for part in parts if part.count):
        return False
    return not any(
        any(map(context.is_private, buffers_in([first]) & buffers_in([second])))
        or defined_symbols([first]) & used_symbols([second])
        for first, second in combinations(parts, 2)
    )
