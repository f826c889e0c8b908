"""Keep in registers the elements that a loop would load again."""

from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from rtckern.ir.linear import ZERO, Linear
from rtckern.ir.nest.queries import defined_symbols, jumps_out_of, reads_of, walk, written_buffers
from rtckern.ir.nest.rewrites import moved
from rtckern.ir.nest.statements import Body, Buffer, For, If, Place, Store
from rtckern.ir.nest.values import element, nonnegative
from rtckern.loops.dependences import (
    Access,
    Context,
    accesses,
    dependences,
    exists,
    facts_within,
    is_in_bounds,
)
from rtckern.loops.optimise.tiles import Neighbours, in_tiles
from rtckern.loops.solver import proves

_FARTHEST = 4  # trips, for which a stored value is kept


def promoted(loop: For, context: Context) -> tuple[Body, For, Body]:
    """Put each element that every trip assigns into a register. Return the statements that load
    those, the new loop, and the statements that store them. All need at least one trip."""
    registers: dict[Place, Place] = {}
    if loop.count and not jumps_out_of([loop]):
        inner, facts = defined_symbols([loop]), (*context.facts, loop.count - 1)
        for store in _plain_stores(loop, context):
            place = store.place
            if place.symbols & inner or not is_in_bounds(place, facts):
                continue
            others = [a for a in accesses([loop]) if a.place != place or a.atomic]
            if not exists(dependences([Access(place, True, (), store)], others, facts, ())):
                registers[place] = Place(Buffer(place.buffer.name, place.buffer.dtype))
    if not registers:
        return (), loop, ()
    loads = tuple(Store(register, element(place)) for place, register in registers.items())
    stores = tuple(Store(place, element(register)) for place, register in registers.items())
    return loads, replace(loop, body=moved(loop.body, registers)), stores


def if_it_runs(loop: For, statements: Body, context: Context) -> Body:
    assert loop.count is not None
    spare = loop.count - 1
    return statements if proves(context.facts, spare) else (If(nonnegative(spare), statements),)


def for_one_thread(loop: For, context: Context, neighbours: Neighbours | None) -> Body:
    """Return a loop that one thread runs, with as few waits for memory as can be. `neighbours` is
    None on the CPU, which looks ahead by itself."""
    if loop.count is None or jumps_out_of([loop]):
        return (loop,)
    loads, loop, stores = with_carries_in_registers(loop, context)
    loops = (loop,) if neighbours is None else in_tiles(loop, context.beside(loads), neighbours)
    return if_it_runs(loop, (*loads, *loops, *stores), context) if loads else loops


def with_carries_in_registers(loop: For, context: Context) -> tuple[Body, For, Body]:
    """Do what `promoted` does, and pass the elements of the last few trips on in registers too."""
    loads, loop, stores = promoted(loop, context)
    for place in _newest_elements(loop, context):
        firsts, loop = _with_recent_values(loop, place, context.beside(loads))
        loads += firsts
    return loads, loop, stores


def _plain_stores(loop: For, context: Context) -> Iterator[Store]:
    """Yield the stores to memory that every trip makes, and that outlive it."""
    for store in (statement for statement in loop.body if isinstance(statement, Store)):
        buffer = store.place.buffer
        if not (store.is_atomic or buffer.is_register or context.is_private(buffer)):
            yield store


def _trips_before(place: Place, loop: For) -> list[Place]:
    """Return a place, and the same on each of some earlier trips."""
    counter = Linear.of(loop.counter)
    return [place.substituted({loop.counter: counter - n}) for n in range(_FARTHEST + 1)]


def _newest_elements(loop: For, context: Context) -> list[Place]:
    """Return the elements that every trip stores or loads, and that no earlier trip has."""
    written, inner = written_buffers(loop.body), defined_symbols(loop.body)
    loaded = [p for s in loop.body for p in reads_of(s) if p.buffer not in written]
    older = {each for place in loaded for each in _trips_before(place, loop)[1:] if each != place}
    places = [store.place for store in _plain_stores(loop, context)]
    places += [place for place in loaded if place not in older]
    return [
        place
        for place in dict.fromkeys(places)
        if any(at.factor_of(loop.counter) and at.is_affine for at in place.indices)
        and place.symbols.isdisjoint(inner)
    ]


def _with_recent_values(loop: For, place: Place, context: Context) -> tuple[Body, For]:
    """Pass `y[t]` to the next trips in registers, so that `y[t - 1]` needs no load. Return the
    statements that fill those for the first trip, and the new loop."""
    assert loop.count is not None
    buffer, earlier = place.buffer, _trips_before(place, loop)
    reads = {read for statement in walk(loop.body) for read in reads_of(statement)}
    depth = max((n for n, each in enumerate(earlier) if each in reads), default=0)
    starts = [each.substituted({loop.counter: ZERO}) for each in earlier[1 : depth + 1]]
    facts = *context.facts, *facts_within(loop)
    if not all(is_in_bounds(each, facts) for each in (place, *starts)):
        return (), loop
    recent = [Place(Buffer(buffer.name, buffer.dtype)) for _ in range(depth + 1)]
    stores = [s for s in walk(loop.body) if isinstance(s, Store) and s.place.buffer is buffer]
    body = moved(loop.body, dict(zip(earlier[1:], recent[1:], strict=False)))
    if not stores:
        body = Store(recent[0], element(place)), *moved(body, {place: recent[0]})
    elif all(s.place == place and not s.is_atomic and s in loop.body for s in stores):
        # Of several stores to the element, only the last has to reach the memory.
        first, last = loop.body.index(stores[0]), loop.body.index(stores[-1])
        rest = moved(body[first + 1 :], {place: recent[0]})
        kept = Store(place, element(recent[0]), stores[-1].line)
        start = replace(cast(Store, body[first]), place=recent[0])
        body = *body[:first], start, *rest[: last - first], kept, *rest[last - first :]
        others = [a for a in accesses(body) if a.place.buffer is buffer and a.place != place]
        if exists(dependences([Access(place, True, (), kept)], others, facts, ())):
            return (), loop
    else:
        return (), loop
    shifts = [Store(recent[n], element(recent[n - 1])) for n in range(depth, 0, -1)]
    firsts = (Store(to, element(start)) for to, start in zip(recent[1:], starts, strict=True))
    return tuple(firsts), replace(loop, body=(*body, *shifts))
