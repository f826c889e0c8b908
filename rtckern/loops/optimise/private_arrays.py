"""Give each trip of a loop its own copy of a work array that was made outside the loop.

If a trip reads only what it has itself written there, the array no longer keeps the trips in order.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from typing import NamedTuple

from rtckern.ir.linear import Linear, Symbol
from rtckern.ir.nest.queries import (
    bodies_of,
    defined_symbols,
    homes_of,
    jumps_out_of,
    reads_of,
    walk,
)
from rtckern.ir.nest.rewrites import with_bodies, with_places
from rtckern.ir.nest.statements import Body, Buffer, For, Place, Statement, Store
from rtckern.loops.dependences import facts_within
from rtckern.loops.solver import Facts, equality, is_possible

_MOST_STORES = 4  # to one array, since the cases multiply


class _Use(NamedTuple):
    place: Place
    is_store: bool
    around: tuple[Statement, ...]  # within the trip
    facts: Facts


def with_private_arrays(body: Body, unneeded: Collection[Buffer]) -> Body:
    """`unneeded` are the inputs that nothing reads after the nest."""
    all_reads, homes = _reads_in(body), homes_of(body)

    def visit(statement: Statement, facts: Facts) -> Statement:
        numbers = count()

        def inner(statements: Body) -> Iterator[Statement]:
            known = *facts, *facts_within(statement, next(numbers))
            return (visit(each, known) for each in statements)

        new = with_bodies(statement, inner)
        if not (isinstance(new, For) and new.origin):
            return new
        copies = {
            buffer: Buffer(buffer.name, buffer.dtype, buffer.shape)
            for buffer, reads in _reads_in(new.body).items()
            if reads == all_reads[buffer]
            and (buffer in unneeded if buffer.is_given else statement not in homes[buffer])
            and _is_work_array(buffer, new, facts)
        }
        return _with_buffers(new, copies) if copies else new

    return tuple(visit(statement, ()) for statement in body)


def _with_buffers(loop: For, new: dict[Buffer, Buffer]) -> Statement:
    (result,) = with_places([loop], lambda old: Place(new.get(old.buffer, old.buffer), old.indices))
    return result


def _reads_in(body: Body) -> Counter[Buffer]:
    places = (place for statement in walk(body) for place in reads_of(statement))
    return Counter(place.buffer for place in places if place.indices)


def _is_work_array(buffer: Buffer, loop: For, facts: Facts) -> bool:
    uses = list(_uses_of(buffer, loop.body, (), (*facts, *facts_within(loop))))
    stores = [(position, use) for position, use in enumerate(uses) if use.is_store]
    if not 0 < len(stores) <= _MOST_STORES or any(loop.counter in u.place.symbols for u in uses):
        return False
    for position, read in enumerate(uses):
        covers = [_cover(store, read, is_earlier=n < position) for n, store in stores]
        if not read.is_store and _may_all_fail(read.facts, [x for x in covers if x is not None]):
            return False
    return True


def _uses_of(
    buffer: Buffer, body: Body, around: tuple[Statement, ...], facts: Facts
) -> Iterator[_Use]:
    """Yield an array's reads and stores, in the order of the text."""
    for statement in body:
        reads = (place for place in reads_of(statement) if place.buffer is buffer)
        yield from (_Use(place, False, around, facts) for place in reads)
        if isinstance(statement, Store) and statement.place.buffer is buffer:
            yield _Use(statement.place, True, around, facts)
        for number, inner in enumerate(bodies_of(statement)):
            known = *facts, *facts_within(statement, number)
            yield from _uses_of(buffer, inner, (*around, statement), known)


def _cover(store: _Use, read: _Use, is_earlier: bool) -> Facts | None:
    """Return the facts under which a store has surely written an element before it is read.
    `is_earlier` says whether the store comes first in the text."""
    loops = [loop for loop in store.around if isinstance(loop, For)]
    if len(loops) < len(store.around) or jumps_out_of(loops[:1]):
        return None
    # The store's trip is the one that has the read's element. Any other counter is the read's own.
    trip: dict[Symbol, Linear] = {}
    for stored, wanted in zip(store.place.indices, read.place.indices, strict=True):
        counter, *others = stored.symbols.intersection(loop.counter for loop in loops) or [None]
        if (
            counter
            and not others
            and stored.is_affine
            and abs(sign := stored.factor_of(counter)) == 1
        ):
            trip.setdefault(counter, Linear.of(counter) + (wanted - stored) * sign)
    common = [loop for loop in loops if loop in read.around]
    known = {loop.counter for loop in common}.union(trip, *(fact.symbols for fact in read.facts))
    inner_facts = tuple(fact for loop in loops for fact in facts_within(loop))
    if not known.issuperset(store.place.symbols.union(*(fact.symbols for fact in inner_facts))):
        return None
    if not store.place.symbols.isdisjoint(defined_symbols(loops) - {x.counter for x in loops}):
        return None
    pairs = zip(store.place.substituted(trip).indices, read.place.indices, strict=True)
    facts = [fact for pair in pairs for fact in equality(*pair)]
    facts += (fact.substituted(trip) for fact in inner_facts)
    moved = [loop for loop in common if loop.counter in trip]
    leads = [Linear.of(loop.counter) - trip[loop.counter] for loop in moved]
    if not is_earlier and not leads:
        return None
    return *facts, *leads, *([] if is_earlier else [Linear.sum(leads) - 1])


def _may_all_fail(facts: Facts, covers: Sequence[Facts]) -> bool:
    if not is_possible(facts):
        return False
    if not covers:
        return True
    return any(_may_all_fail((*facts, -fact - 1), covers[1:]) for fact in covers[0])
