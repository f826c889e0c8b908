"""Keep in registers what a loop would load again, and load early what it would wait for."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from rtckern.ir.linear import ZERO, Applied, Function, Linear, applied, counter_to
from rtckern.ir.nest import (
    Body,
    Buffer,
    For,
    If,
    Place,
    Scope,
    Statement,
    Store,
    defined_symbols,
    element,
    has_loops,
    jumps_out_of,
    nodes_in,
    nonnegative,
    over,
    reads_of,
    substituted,
    walk,
    with_places,
)
from rtckern.loops.dependences import (
    Access,
    Context,
    accesses,
    between,
    carried,
    dependences,
    exists,
    facts_within,
    is_in_bounds,
)
from rtckern.loops.solver import proves

_FARTHEST = 4  # trips, for which a stored value is kept
_MOST_AHEAD = 32  # elements that a thread loads before it uses the first
_LONGEST_GROUP = 8  # trips
_MOST_NODES = 300  # of a body that is unrolled


def promoted(loop: For, context: Context) -> tuple[Body, For, Body]:
    """Put each element that every trip assigns into a register. Return the statements that load
    those, the new loop, and the statements that store them. All need at least one trip."""
    registers: dict[Place, Place] = {}
    if loop.count and not jumps_out_of([loop]):
        inner, facts = defined_symbols([loop]), (*context.facts, loop.count - 1)
        for store in _plain_stores(loop, context):
            place = store.place
            if place.symbols.isdisjoint(inner) and is_in_bounds(place, facts):
                others = [a for a in accesses([loop]) if a.place != place or a.is_atomic]
                if not exists(dependences([Access(place, True, (), store)], others, facts, ())):
                    registers[place] = Place(Buffer(place.buffer.name, place.buffer.dtype))
    if not registers:
        return (), loop, ()
    loads = tuple(Store(register, element(place)) for place, register in registers.items())
    stores = tuple(Store(place, element(register)) for place, register in registers.items())
    return loads, replace(loop, body=_moved(loop.body, registers)), stores


def if_it_runs(loop: For, statements: Body, context: Context) -> Body:
    assert loop.count is not None
    spare = loop.count - 1
    return statements if proves(context.facts, spare) else (If(nonnegative(spare), statements),)


def for_one_thread(loop: For, context: Context, *, loads_ahead: bool) -> Body:
    """Return a loop that one thread runs, with as few waits for memory as can be."""
    if loop.count is None or jumps_out_of([loop]):
        return (loop,)
    loads, loop, stores = promoted(loop, context)
    context = context.beside(loads)
    firsts, loop = _with_recent_values(loop, context)
    loops = _in_groups(loop, context.beside(firsts)) if loads_ahead else (loop,)
    return (
        if_it_runs(loop, (*loads, *firsts, *loops, *stores), context) if loads or firsts else loops
    )


def _plain_stores(loop: For, context: Context) -> Iterator[Store]:
    """Yield the stores to memory that every trip makes, and that outlive it."""
    for store in loop.body:
        if isinstance(store, Store) and not store.is_atomic:
            if not (store.place.buffer.is_register or context.is_private(store.place.buffer)):
                yield store


def _moved(body: Body, places: Mapping[Place, Place]) -> Body:
    return with_places(body, lambda place: places.get(place, place))


def _with_recent_values(loop: For, context: Context) -> tuple[Body, For]:
    """Pass `y[t]` to the next trips in registers, so that `y[t - 1]` needs no load. Return the
    statements that fill those for the first trip, and the new loop."""
    assert loop.count is not None
    counter, firsts = loop.counter, list[Statement]()
    inner, facts = defined_symbols(loop.body), (*context.facts, loop.count - 1)
    for place in dict.fromkeys(store.place for store in _plain_stores(loop, context)):
        buffer = place.buffer
        stores = [s for s in walk(loop.body) if isinstance(s, Store) and s.place.buffer is buffer]
        moves_on = any(part.factor_of(counter) and _is_plain(part) for part in place.index)
        if not moves_on or place.symbols & inner:
            continue
        if any(s.place != place or s.is_atomic or s not in loop.body for s in stores):
            continue
        earlier = [
            place.substituted({counter: Linear.of(counter) - n}) for n in range(_FARTHEST + 1)
        ]
        reads = {read for statement in walk(loop.body) for read in reads_of(statement)}
        depth = max((n for n, each in enumerate(earlier) if each in reads), default=0)
        starts = [each.substituted({counter: ZERO}) for each in earlier[1 : depth + 1]]
        if not all(is_in_bounds(start, facts) for start in starts):
            continue
        recent = [Place(Buffer(buffer.name, buffer.dtype)) for _ in range(depth + 1)]
        firsts += [Store(to, element(start)) for to, start in zip(recent[1:], starts, strict=True)]
        body = _moved(loop.body, dict(zip(earlier[1:], recent[1:], strict=False)))
        split = loop.body.index(stores[0])
        first = body[split]
        assert isinstance(first, Store)
        last = loop.body.index(stores[-1])
        own = _moved(body[split + 1 :], {place: recent[0]})
        shifts = [Store(recent[n], element(recent[n - 1])) for n in range(depth, 0, -1)]
        kept = Store(place, element(recent[0]), first.line)
        body = (
            *body[:split], replace(first, place=recent[0]), *own[: last - split], kept,
            *own[last - split :], *shifts,
        )  # fmt: skip
        others = [a for a in accesses(body) if a.place.buffer is buffer and a.place != place]
        in_trip = (*context.facts, *facts_within(loop))
        if exists(dependences([Access(place, True, (), kept)], others, in_trip, ())):
            del firsts[len(firsts) - depth :]
            continue
        loop = replace(loop, body=body)
    return tuple(firsts), loop


def _is_plain(number: Linear) -> bool:
    return all(
        not (isinstance(term, Applied) and Linear.of(term).symbols) for term, _ in number.terms
    )


def _in_groups(loop: For, context: Context) -> Body:
    """Run a loop some trips at a time, with their loads first. A load that follows a store would
    otherwise wait for it, since a compiler cannot tell the two apart."""
    assert loop.count is not None
    has_stores = any(_plain_stores(loop, context))
    if (
        has_loops(loop.body)
        or not has_stores
        or sum(map(len, map(nodes_in, walk(loop.body)))) > _MOST_NODES
    ):
        return (loop,)
    early = _early_loads(loop, context)
    length = _LONGEST_GROUP
    while length * len(early) > _MOST_AHEAD:
        length //= 2
    if not early or length < 2:
        return (loop,)
    groups = applied(Function.QUOTIENT, applied(Function.GREATEST, loop.count, 0), length)
    group, size = counter_to(groups), Linear.of(length)
    ahead = {place: Buffer(place.buffer.name, place.buffer.dtype, (size,)) for place in early}

    def at(index: tuple[Linear, ...], body: Body) -> Body:
        return substituted(body, {loop.counter: Linear.of(group) * length + index[0]})

    def load(index: tuple[Linear, ...]) -> Body:
        return at(index, tuple(Store(Place(to, index), element(p)) for p, to in ahead.items()))

    def run(index: tuple[Linear, ...]) -> Body:
        # Only the reads move: a trip may also store to the element that it has read.
        loaded = {place: Place(buffer, index) for place, buffer in ahead.items()}
        pairs = zip(loop.body, _moved(loop.body, loaded), strict=True)
        return at(index, tuple(_with_target_of(old, new) for old, new in pairs))

    whole = (*over([size], load), *over([size], run, is_parallel=False))
    left = loop.count - groups * length
    rest = counter_to(left)
    last_trips = substituted(loop.body, {loop.counter: groups * length + Linear.of(rest)})
    return replace(loop, counter=group, count=groups, body=whole), For(rest, left, last_trips)


def _with_target_of(old: Statement, new: Statement) -> Statement:
    return (
        replace(new, place=old.place) if isinstance(old, Store) and isinstance(new, Store) else new
    )


def _early_loads(loop: For, context: Context) -> list[Place]:
    """Return the elements that a trip reads, and that no store before that read can change."""
    facts, inner = (*context.facts, *facts_within(loop)), defined_symbols(loop.body)
    changed = {later.place for earlier, later in carried(loop, context) if earlier.is_write}
    for position, statement in enumerate(loop.body):
        found = between(
            loop.body[: position + isinstance(statement, If | Scope)], [statement], facts
        )
        changed |= {b.place for a, b in found if a.is_write and not b.is_write}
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
