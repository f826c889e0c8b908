"""Pass the rows that threads walk along through shared memory, a stretch at a time.

Neighbouring threads are then on different rows, so each access of a warp would touch 32 lines.
Instead the warp copies a *run* of each row to or from its thread's *tile*, in whole lines.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rtckern.ir.linear import ZERO, Function, Linear, Symbol, applied, counter_to, product
from rtckern.ir.nest.queries import defined_symbols, has_loops, places_of, read_buffers, walk
from rtckern.ir.nest.rewrites import substituted, with_loads_from
from rtckern.ir.nest.statements import Body, Buffer, Check, For, Let, Memory, Place, Store
from rtckern.ir.nest.values import element, integer
from rtckern.loops.dependences import Context, accesses, facts_within
from rtckern.loops.estimates import usual
from rtckern.loops.optimise.groups import early_loads, in_groups
from rtckern.loops.solver import Facts
from rtckern.util.integers import power_of_two_below

_LINE_BYTES, RUN_BYTES = 128, 256  # Shorter runs do not reach the memory's full speed.
_SHORTEST = 4  # trips
_LEAST_ALIGNED = 4  # runs in a row, if they are worth starting where lines do


class Neighbours(NamedTuple):
    """The threads beside the one that runs a loop."""

    counter: Symbol | None  # the one in which they differ, if they run the loop too
    block: int  # their number
    room: int  # the bytes of shared memory that each may have


def runs_in(loop: For, lanes: Symbol | None) -> list[Place]:
    """Return the places that move along a row, of which each lane has its own."""
    places = dict.fromkeys(place for statement in loop.body for place in places_of(statement))
    by_lane = (place for place in places if place.buffer.is_given and lanes in place.symbols)
    return [] if has_loops(loop.body) else [p for p in by_lane if p.direction(loop.counter)]


def in_tiles(loop: For, context: Context, neighbours: Neighbours) -> Body:
    """Return a thread's loop, with its runs in tiles and its other loads in groups."""
    assert loop.count is not None
    runs = runs_in(loop, neighbours.counter)
    early = early_loads(loop, context) if runs else []
    loads = [place for place in early if place in runs]
    stores = [
        store
        for store in loop.body
        if isinstance(store, Store) and store.place in runs and _can_wait(store, loop, loads)
    ]
    length = _length(loop, [*loads, *(store.place for store in stores)], neighbours.room)
    if length < _SHORTEST:
        return in_groups(loop, context, neighbours.block)
    skip = _skipped([*(store.place for store in stores), *loads][0], loop, length)
    skipped = Linear.sum(Linear.of(let.symbol) for let in skip)
    run = counter_to(applied(Function.QUOTIENT, loop.count + skipped + (length - 1), length))
    start = Linear.of(run) * length - skipped
    first = applied(Function.GREATEST, start, 0) if skip else start
    count = applied(Function.LEAST, start + length, loop.count) - first
    loaded = {place: _new_tile(place, length) for place in loads}
    stored = _tiles_for(stores, loop, loaded, length)

    def over_the_run(body: Sequence[Store] | Body) -> For:
        trip = Symbol("i", length, is_counter=True, count=Linear.of(length))
        return For(trip, count, substituted(body, {loop.counter: first + Linear.of(trip)}))

    def at(tile: Buffer) -> Place:
        return Place(tile, (Linear.of(loop.counter) - first,))

    def copying(copy: Store, row: Place) -> For:
        return replace(over_the_run([copy]), run_step=row.direction(loop.counter))

    body = [replace(s, place=at(stored[s])) if s in stored else s for s in loop.body]
    trips = over_the_run(with_loads_from(body, {place: at(x) for place, x in loaded.items()}))
    before = [copying(Store(at(tile), element(place)), place) for place, tile in loaded.items()]
    after = [copying(Store(s.place, element(at(tile))), s.place) for s, tile in stored.items()]
    outer = replace(loop, counter=run, count=run.count)
    facts: Facts = facts_within(outer)
    inner = in_groups(trips, context.given(facts).beside([*before, *after]), neighbours.block)
    return *skip, replace(outer, body=(*before, *inner, *after))


def _length(loop: For, places: Sequence[Place], room: int) -> int:
    """Return the trips of a run, which may be too few to use."""
    if not (sizes := [place.buffer.dtype.itemsize for place in places]):
        return 0
    widest = max(sizes)
    whole_row = 2 * max(int(usual(loop.count)), 1) - 1
    most = min(RUN_BYTES // widest, (room - 3 * widest) // sum(sizes), whole_row)
    return power_of_two_below(most) if most > 0 else 0


def _skipped(place: Place, loop: For, length: int) -> list[Let]:
    """Count the trips that the first run lacks, if the others are to start where a line does. A
    store that covers only part of a sector is slow."""
    if usual(loop.count) < _LEAST_ALIGNED * length:
        return []
    line = min(_LINE_BYTES // place.buffer.dtype.itemsize, length)
    indices = place.substituted({loop.counter: ZERO}).indices
    offset = Linear.sum(map(product, zip(indices, place.buffer.steps, strict=True)))
    position = offset if place.direction(loop.counter) > 0 else -offset - 1
    number = integer(applied(Function.REMAINDER, position, line))
    return [Let(counter_to(Linear.of(line), "skipped"), number)]


def _new_tile(place: Place, length: int) -> Buffer:
    return Buffer(place.buffer.name, place.buffer.dtype, (Linear.of(length),), memory=Memory.TILE)


def _tiles_for(
    stores: Sequence[Store], loop: For, loaded: dict[Place, Buffer], length: int
) -> dict[Store, Buffer]:
    """Return a tile for each store. It takes that of a load, if the trip has finished with that."""
    tiles: dict[Store, Buffer] = {}
    for store in stores:
        needed = read_buffers(loop.body[loop.body.index(store) + 1 :])
        free = (tile for place, tile in loaded.items() if place.buffer not in needed)
        alike = (x for x in free if x.dtype is store.place.buffer.dtype and x not in tiles.values())
        tiles[store] = next(alike, None) or _new_tile(store.place, length)
    return tiles


def _can_wait(store: Store, loop: For, loads: Sequence[Place]) -> bool:
    """Tell whether nothing else in a loop would notice if a store came at its run's end."""
    if store.is_atomic or store.place.symbols & defined_symbols(loop.body):
        return False
    if any(isinstance(statement, Check) for statement in walk(loop.body)):
        return False
    return all(
        access.statement is store if access.is_write else access.place in loads
        for access in accesses(loop.body)
        if access.place.buffer is store.place.buffer
    )
