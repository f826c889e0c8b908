"""Run a thread's loop some trips at a time: first their loads, and then the trips.

A load that follows a store would otherwise wait for it, since a compiler cannot tell the two apart.
"""

from collections.abc import Sequence
from dataclasses import replace

from rtckern.ir.linear import Function, Linear, applied, counter_to
from rtckern.ir.nest.queries import defined_symbols, has_loops, reads_of, walk
from rtckern.ir.nest.rewrites import substituted, with_loads_from
from rtckern.ir.nest.statements import (
    Body,
    Buffer,
    For,
    If,
    Memory,
    Place,
    Scope,
    Statement,
    Store,
)
from rtckern.ir.nest.values import element
from rtckern.ir.nest.whole_arrays import over
from rtckern.loops.dependences import (
    Context,
    between,
    carried,
    facts_within,
    is_in_bounds,
)
from rtckern.loops.estimates import operations

_LONGEST = 16  # trips
_MOST_OPERATIONS = 1200  # of all a group's trips together, which are unrolled
_MOST_WORDS, _MOST_WORDS_IN_FULL_BLOCK = 80, 24  # of the registers that hold a group's elements
_FULL_BLOCK = 1024  # threads


def in_groups(loop: For, context: Context, block: int) -> Body:
    """`block` is the number of threads in the block, which share its registers."""
    assert loop.count is not None
    stores = (s for s in loop.body if isinstance(s, Store) and not s.place.buffer.is_register)
    if has_loops(loop.body) or not any(stores):
        return (loop,)
    early = [place for place in early_loads(loop, context) if place.buffer.memory is Memory.GLOBAL]
    length = _length(loop, early, block)
    if length < 2 or not early:
        return (loop,)
    groups = applied(Function.QUOTIENT, applied(Function.GREATEST, loop.count, 0), length)
    group, size = counter_to(groups), Linear.of(length)
    loaded = {place: Buffer(place.buffer.name, place.buffer.dtype, (size,)) for place in early}

    def at(index: tuple[Linear, ...], body: Sequence[Statement]) -> Body:
        return substituted(body, {loop.counter: Linear.of(group) * length + index[0]})

    def loads(index: tuple[Linear, ...]) -> Body:
        return at(index, [Store(Place(copy, index), element(p)) for p, copy in loaded.items()])

    def trip(index: tuple[Linear, ...]) -> Body:
        places = {place: Place(copy, index) for place, copy in loaded.items()}
        return at(index, with_loads_from(loop.body, places))

    whole = *over([size], loads), *over([size], trip, is_parallel=False)
    rest = counter_to(left := loop.count - groups * length)
    last_trips = substituted(loop.body, {loop.counter: groups * length + Linear.of(rest)})
    return replace(loop, counter=group, count=groups, body=whole), For(rest, left, last_trips)


def _length(loop: For, places: Sequence[Place], block: int) -> int:
    words = sum(max(place.buffer.dtype.itemsize // 4, 1) for place in places)
    work = sum(map(operations, walk(loop.body)))
    most_words = _MOST_WORDS if block < _FULL_BLOCK else _MOST_WORDS_IN_FULL_BLOCK
    length = _LONGEST
    while length * words > most_words or length * work > _MOST_OPERATIONS:
        length //= 2
    return length


def early_loads(loop: For, context: Context) -> list[Place]:
    """Return the elements that a trip reads, and that no store before that read can change."""
    facts, inner = (*context.facts, *facts_within(loop)), defined_symbols(loop.body)
    changed = {later.place for earlier, later in carried(loop, context) if earlier.is_write}
    for position, statement in enumerate(loop.body):
        before = loop.body[: position + isinstance(statement, If | Scope)]
        pairs = between(before, [statement], facts)
        changed |= {
            later.place for earlier, later in pairs if earlier.is_write and not later.is_write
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
