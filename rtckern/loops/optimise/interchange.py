"""Move parallel loops from within a loop to around it. Each of their trips is then a *lane*, which
takes all the other loop's trips by itself.

Every lane repeats the scalar work between them, such as `t += dt`, on registers of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rtckern.ir.linear import Linear
from rtckern.ir.nest.queries import (
    bodies_of,
    buffers_in,
    buffers_in_order,
    defined_symbols,
    read_buffers,
    reads_of,
    written_buffers,
)
from rtckern.ir.nest.rewrites import moved, substituted, with_bodies, with_own_symbols
from rtckern.ir.nest.statements import Body, Check, For, If, Let, Place, Statement, Store
from rtckern.ir.nest.values import element
from rtckern.loops.dependences import Context, carried, exists
from rtckern.loops.optimise.fusing import fused
from rtckern.loops.solver import are_equal


class Interchanged(NamedTuple):
    lanes: list[For]  # from the outermost; their bodies do not count
    before: Body  # what a lane does first
    loop: For
    after: Body  # what follows all the lanes


def interchanged(loop: For, context: Context) -> Interchanged | None:
    scalars = tuple(_scalar_work(loop.body))
    written = written_buffers(scalars)
    carries = [b for b in buffers_in_order(scalars) if b in written and not context.is_private(b)]
    if carries and not read_buffers(scalars).isdisjoint(written_buffers(loop.body) - written):
        return None
    copies = {Place(buffer): Place(replace(buffer)) for buffer in carries}
    lanes, body, inside = list[For](), moved(loop.body, copies), context
    while lifted := _lifted(replace(loop, body=body), inside):
        lane, body = lifted
        lanes.append(lane)
        inside = inside.within(lane)
    if not lanes:
        return None
    before = tuple(Store(copy, element(register)) for register, copy in copies.items())
    # The scalars' last values come from a loop of their own, which is dead unless those are used.
    unchecked = tuple(s for s in scalars if not (isinstance(s, Check) and reads_of(s)))
    after = with_own_symbols([replace(loop, body=unchecked, origin=None)]) if carries else ()
    return Interchanged(lanes, before, replace(loop, body=body), after)


def within_lanes(lanes: Sequence[For], body: Body) -> Body:
    for lane in reversed(lanes):
        body = (replace(lane, body=body),)
    return body


def _lifted(loop: For, context: Context) -> tuple[For, Body] | None:
    """Return a parallel loop that may go around a loop, and the loop's body for one lane."""
    body = fused(loop.body, context.within(loop), at_any_depth=True)
    parts = list(_array_work(body))
    first = next(iter(parts), None)
    if not (isinstance(first, For) and first.count) or first.count.symbols & defined_symbols(
        [loop]
    ):
        return None
    loops = [part for part in parts if isinstance(part, For) and _is_like(part, first)]
    if len(loops) < len(parts):
        return None

    def for_one_lane(statements: Body) -> Iterator[Statement]:
        for statement in statements:
            if isinstance(statement, For):
                yield from substituted(
                    statement.body, {statement.counter: Linear.of(first.counter)}
                )
            else:
                yield with_bodies(statement, for_one_lane)

    one_lane = tuple(for_one_lane(body))
    # A trip's own array may pass from one lane to another, if several of the loops use it.
    uses = [buffer for each in loops for buffer in buffers_in([each]) if buffer.shape]
    passed = {buffer for buffer in uses if uses.count(buffer) > 1}
    passed |= {buffer for buffer in read_buffers(_scalar_work(body)) if buffer.shape}
    lane = replace(first, body=(replace(loop, body=one_lane),))
    if exists(carried(lane, context._replace(shared=context.shared | passed))):
        return None
    return replace(first, body=()), one_lane


def _is_like(loop: For, first: For) -> bool:
    has_same_count = loop.count and first.count and are_equal(loop.count, first.count)
    return loop.is_parallel and not loop.accumulators and bool(has_same_count)


def _is_scalar(statement: Statement) -> bool:
    is_to_register = isinstance(statement, Store) and statement.place.buffer.is_register
    return is_to_register or isinstance(statement, Let | Check)


def _scalar_work(body: Body) -> Iterator[Statement]:
    for statement in body:
        if isinstance(statement, If) or _is_scalar(statement):
            yield with_bodies(statement, _scalar_work)


def _array_work(body: Body) -> Iterator[Statement]:
    for statement in body:
        if isinstance(statement, If):
            yield from _array_work(sum(bodies_of(statement), ()))
        elif not _is_scalar(statement):
            yield statement
