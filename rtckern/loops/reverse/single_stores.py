"""Find the arrays whose elements get one value each, which a gradient can handle more cheaply."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from rtckern.ir.linear import Linear, Symbol
from rtckern.ir.nest.queries import bodies_of, defined_symbols, reads_of
from rtckern.ir.nest.rewrites import with_bodies
from rtckern.ir.nest.statements import Body, Buffer, For, If, Statement, Store
from rtckern.loops.dependences import Access, accesses, dependences, exists, facts_within
from rtckern.loops.solver import Facts, are_equal


def is_overwritten(buffer: Buffer, body: Body, facts: Facts = ()) -> bool:
    """Tell whether an element may be written after it has been read."""

    def uses(statements: Sequence[Statement], is_write: bool) -> list[Access]:
        each = accesses(statements)
        return [use for use in each if use.place.buffer is buffer and use.is_write == is_write]

    for position, statement in enumerate(body):
        if not (reads := uses([statement], is_write=False)):
            continue
        # A store's own reads come before its write, and a branch's before its arms.
        direct_reads = [read for read in reads if read.statement is statement]
        if exists(dependences(direct_reads, uses([statement], is_write=True), facts, ())):
            return True
        later = body[position + 1 :]
        counters = (symbol for symbol in defined_symbols(later) if symbol.is_counter)
        if exists(dependences(reads, uses(later, is_write=True), facts, counters)):
            return True
        if isinstance(statement, For):
            writes, is_later = uses([statement], is_write=True), partial(_later, statement.counter)
            if exists(dependences(reads, writes, facts, defined_symbols([statement]), is_later)):
                return True
        for number, inner in enumerate(bodies_of(statement)):
            if is_overwritten(buffer, inner, (*facts, *facts_within(statement, number))):
                return True
    return False


def _later(counter: Symbol, again: Callable[[Linear], Linear]) -> Facts:
    return (again(Linear.of(counter)) - Linear.of(counter) - 1,)


def _stores_to(
    buffer: Buffer, body: Body, around: Sequence[Statement] = ()
) -> Iterator[tuple[Store, Sequence[Statement]]]:
    for statement in body:
        if isinstance(statement, Store) and statement.place.buffer is buffer:
            yield statement, around
        for inner in bodies_of(statement):
            yield from _stores_to(buffer, inner, (*around, statement))


def _has_an_axis_for_each_loop(store: Store, around: Sequence[Statement]) -> bool:
    axes = [at.symbols for at in store.place.indices if at.is_affine]
    return all({loop.counter} in axes for loop in around if isinstance(loop, For))


def is_stored_once(buffer: Buffer, body: Body) -> bool:
    """Tell whether no element of an array is written twice."""
    writes = [access for access in accesses(body) if access.place.buffer is buffer]
    pairs = (
        dependences([write], writes[:n], (), defined_symbols(body))
        for n, write in enumerate(writes)
    )
    have_own_elements = all(_has_an_axis_for_each_loop(*each) for each in _stores_to(buffer, body))
    return have_own_elements and not any(map(exists, pairs))


def assigned_whole(adjoint: Buffer, reverse: Body) -> Body | None:
    """If one statement adds once to each element of an adjoint, make it an assignment. The adjoint
    then need not be cleared first."""
    stores = list(_stores_to(adjoint, reverse))
    if len(stores) != 1 or sum(a.place.buffer is adjoint for a in accesses(reverse)) != 2:
        return None
    ((store, around),) = stores
    if store.place not in reads_of(store):
        return None
    is_conditional = any(isinstance(statement, If) for statement in around)
    if is_conditional or not _has_an_axis_for_each_loop(store, around):
        return None
    counts = {loop.counter: loop.count for loop in around if isinstance(loop, For)}
    for at, size in zip(store.place.indices, adjoint.shape, strict=True):
        counter = next(iter(at.symbols), None)
        count = counts.pop(counter, None) if counter else Linear.of(1)
        position = Linear.of(counter or 0)
        is_along = are_equal(at, position) or are_equal(at, size - 1 - position)
        if not (is_along and count and are_equal(count, size)):
            return None

    def assigning(body: Body) -> Iterator[Statement]:
        for statement in body:
            yield (
                replace(store, value=store.value.args[1])
                if statement is store
                else with_bodies(statement, assigning)
            )

    return tuple(assigning(reverse))
