"""Join neighbouring parallel loops, so that what one leaves for the other can stay in registers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from rtckern.ir.linear import Linear
from rtckern.ir.nest.queries import (
    buffers_in,
    defined_symbols,
    has_parallel_loops,
    written_buffers,
)
from rtckern.ir.nest.rewrites import substituted
from rtckern.ir.nest.statements import Body, For, Statement, Store
from rtckern.loops.dependences import Context, accesses, between, dependences, exists, facts_within
from rtckern.loops.solver import Facts, are_equal


def fused(body: Body, context: Context, *, at_any_depth: bool = False) -> Body:
    """Return a body with its neighbouring parallel loops joined, where their dependences allow.

    Unless `at_any_depth` is set, a loop over rows and an independent one over single elements stay
    apart, since together they could no longer be shared out element by element."""
    result: list[Statement] = []
    for statement in body:
        # A scalar's first value may stand between two loops.
        start = len(result)
        while start and isinstance(result[start - 1], Store):
            start -= 1
        first, stores = result[start - 1] if start else None, result[start:]
        if (
            isinstance(first, For)
            and isinstance(statement, For)
            and (at_any_depth or _suit(first, statement, context))
        ):
            may_precede = _are_independent(stores, [first])
            if (may_precede or _are_independent(stores, [statement])) and (
                both := _joined(first, statement, context)
            ):
                result[start - 1 :] = [*stores, both] if may_precede else [both, *stores]
                continue
        result.append(statement)
    return tuple(result)


def _suit(first: For, second: For, context: Context) -> bool:
    are_alike = has_parallel_loops(first.body) == has_parallel_loops(second.body)
    return are_alike or exists(between([first], [second], context.facts))


def _are_independent(first: Sequence[Statement], second: Sequence[Statement]) -> bool:
    return all(
        written_buffers(one).isdisjoint(buffers_in(other))
        for one, other in ((first, second), (second, first))
    )


def _joined(first: For, second: For, context: Context) -> For | None:
    if not (first.is_parallel and second.is_parallel and first.count and second.count):
        return None
    if not are_equal(first.count, second.count):
        return None
    counter = Linear.of(first.counter)
    rest = substituted(second.body, {second.counter: counter})
    both = replace(
        first,
        body=(*first.body, *rest),
        accumulators=(*first.accumulators, *second.accumulators),
        origin=first.origin or second.origin,
    )
    in_loop = facts_within(both)
    earlier, later = list(accesses(first.body, in_loop)), list(accesses(rest, in_loop))
    for sign in (1, -1):

        def apart(again: Callable[[Linear], Linear], sign: int = sign) -> Facts:
            return ((again(counter) - counter) * sign - 1,)

        if exists(dependences(earlier, later, context.facts, defined_symbols([both]), apart)):
            return None
    return replace(both, body=fused(both.body, context.given(in_loop)))
