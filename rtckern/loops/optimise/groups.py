"""Run a thread's loop some trips at a time: first their loads, then the trips, then their stores.

A load that follows a store would otherwise wait for it, since a compiler cannot tell the two apart.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from rtckern.ir.linear import ZERO, Function, Linear, Symbol, applied, counter_to, product
from rtckern.ir.nest.queries import defined_symbols, has_loops, nodes_in, reads_of, walk
from rtckern.ir.nest.rewrites import moved, substituted
from rtckern.ir.nest.statements import (
    Body,
    Buffer,
    Check,
    For,
    If,
    Let,
    Place,
    Scope,
    Statement,
    Store,
)
from rtckern.ir.nest.values import element, integer, nonnegative
from rtckern.ir.nest.whole_arrays import over
from rtckern.loops.dependences import (
    Context,
    accesses,
    between,
    carried,
    facts_within,
    is_in_bounds,
)
from rtckern.loops.estimates import usual

_LONGEST, _LONGEST_RUN = 16, 32  # trips
_LINE_BYTES = 128  # A run of so many takes the memory's full speed.
_LEAST_ALIGNED = 8  # groups of a loop whose runs are worth starting at a line's start
_MOST_NODES = 1600  # of all a group's trips together
_MOST_WORDS, _MOST_WORDS_IN_FULL_BLOCK = 96, 24  # of the registers that hold a group's elements
_FULL_BLOCK = 1024  # threads
MOST_TILE_BYTES, _ROW_PLACE_BYTES = 44 << 10, 16  # of shared memory, as `Runs` in teams.h takes it


class Neighbours(NamedTuple):
    """The threads beside the one that runs a loop."""

    counter: Symbol | None  # the one in which they differ, if they run the loop too
    block: int  # their number


def in_groups(loop: For, context: Context, neighbours: Neighbours) -> Body:
    assert loop.count is not None
    stores = [s for s in loop.body if isinstance(s, Store) and not s.place.buffer.is_register]
    if has_loops(loop.body) or not stores:
        return (loop,)

    def is_run(place: Place) -> bool:
        is_own = place.buffer.is_given and neighbours.counter in place.symbols
        return is_own and bool(place.direction(loop.counter))

    early = _early_loads(loop, context)
    late = [
        store.place for store in stores if is_run(store.place) and _can_wait(store, loop, early)
    ]
    runs = [*late, *filter(is_run, early)]
    length = _length(loop, early, late, runs, neighbours)
    if length < 2 or not (early or late):
        return (loop,)
    size, start, skipped = Linear.of(length), list[Statement](), ZERO
    if runs and usual(loop.count) >= _LEAST_ALIGNED * length:
        start.append(skip := _trips_before_a_line(runs[0], loop.counter, size))
        skipped = Linear.of(skip.symbol)
    groups = applied(Function.QUOTIENT, loop.count + skipped + (length - 1), length)
    group, count = counter_to(groups), loop.count
    loaded, stored = (
        {place: Buffer(place.buffer.name, place.buffer.dtype, (size,)) for place in places}
        for places in (early, late)
    )

    def at(index: tuple[Linear, ...], body: Sequence[Statement]) -> Body:
        position = Linear.of(group) * length + index[0] - skipped
        spare = count - 1 - position
        exists = nonnegative(applied(Function.LEAST, position, spare) if start else spare)
        return (If(exists, substituted(body, {loop.counter: position})),)

    def copying(place: Place, own: Buffer, is_load: bool) -> Statement:
        def copy(index: tuple[Linear, ...]) -> Body:
            to, source = (Place(own, index), place) if is_load else (place, Place(own, index))
            return at(index, [Store(to, element(source))])

        (copies,) = over([size], copy)
        return replace(cast(For, copies), is_run=is_run(place))

    def trip(index: tuple[Linear, ...]) -> Body:
        body = list(moved(loop.body, {place: Place(own, index) for place, own in loaded.items()}))
        # A trip may store to the very element that it has loaded.
        for number, (old, new) in enumerate(zip(loop.body, body, strict=True)):
            if isinstance(old, Store) and isinstance(new, Store):
                target = Place(stored[old.place], index) if old.place in stored else old.place
                body[number] = replace(new, place=target)
        return at(index, body)

    whole = (
        *(copying(place, own, is_load=True) for place, own in loaded.items()),
        *over([size], trip, is_parallel=False),
        *(copying(place, own, is_load=False) for place, own in stored.items()),
    )
    return *start, replace(loop, counter=group, count=groups, body=whole)


def _trips_before_a_line(run: Place, counter: Symbol, length: Linear) -> Let:
    """Count the trips that the first group lacks, if every group is to start at a multiple of its
    length. A store that covers only part of a sector is slow."""
    first = run.substituted({counter: ZERO})
    offset = Linear.sum(map(product, zip(first.indices, run.buffer.steps, strict=True)))
    position = offset if run.direction(counter) > 0 else -offset - 1
    return Let(
        counter_to(length, "skipped"), integer(applied(Function.REMAINDER, position, length))
    )


def _length(
    loop: For,
    loads: Sequence[Place],
    stores: Sequence[Place],
    runs: Sequence[Place],
    neighbours: Neighbours,
) -> int:
    # What a trip stores can take the registers of what it has loaded.
    words = max(sum(max(p.buffer.dtype.itemsize // 4, 1) for p in each) for each in (loads, stores))
    nodes = sum(len(nodes_in(statement)) for statement in walk(loop.body))
    most_words = _MOST_WORDS if neighbours.block < _FULL_BLOCK else _MOST_WORDS_IN_FULL_BLOCK
    widest = max((place.buffer.dtype.itemsize for place in runs), default=0)
    length = min(_LONGEST_RUN, _LINE_BYTES // widest) if runs else _LONGEST

    def is_too_long() -> bool:
        tiles = neighbours.block * ((length + 1) * widest + _ROW_PLACE_BYTES)
        return (
            length * words > most_words or length * nodes > _MOST_NODES or tiles > MOST_TILE_BYTES
        )

    while length > 1 and is_too_long():
        length //= 2
    return length


def _early_loads(loop: For, context: Context) -> list[Place]:
    """Return the elements that a trip reads, and that no store before that read can change."""
    facts, inner = (*context.facts, *facts_within(loop)), defined_symbols(loop.body)
    changed = {later.place for earlier, later in carried(loop, context) if earlier.is_write}
    for position, statement in enumerate(loop.body):
        before = loop.body[: position + isinstance(statement, If | Scope)]
        found = between(before, [statement], facts)
        changed |= {
            later.place for earlier, later in found if earlier.is_write and not later.is_write
        }
    nested = (s for outer in loop.body for s in walk([outer]) if s is not outer)
    changed |= {store.place for store in nested if isinstance(store, Store)}
    reads = dict.fromkeys(place for statement in loop.body for place in reads_of(statement))
    return [
        place
        for place in reads
        if loop.counter in place.symbols
        and not (place in changed or place.symbols & inner or context.is_private(place.buffer))
        and is_in_bounds(place, facts)
    ]


def _can_wait(store: Store, loop: For, early: Sequence[Place]) -> bool:
    """Tell whether nothing else in a loop would notice if a store came at its group's end."""
    if store.is_atomic or store.place.symbols & defined_symbols(loop.body):
        return False
    if any(isinstance(statement, Check) for statement in walk(loop.body)):
        return False
    return all(
        access.statement is store if access.is_write else access.place in early
        for access in accesses(loop.body)
        if access.place.buffer is store.place.buffer
    )
