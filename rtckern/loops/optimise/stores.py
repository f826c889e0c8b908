"""Spare a thread the loads of what it has just stored, and the stores that nothing will read."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from rtckern.ir.nest.queries import jumps_out_of, read_buffers, walk, written_buffers
from rtckern.ir.nest.rewrites import substituted, with_loads_from
from rtckern.ir.nest.statements import Body, Buffer, Check, For, Place, Statement, Store
from rtckern.ir.nest.values import element
from rtckern.ir.primitives import ELEMENT
from rtckern.loops.dependences import (
    Context,
    Dependence,
    accesses,
    between,
    carried,
    exists,
)
from rtckern.loops.optimise.registers import for_one_thread
from rtckern.loops.optimise.simplify import simplified, without_dead_code
from rtckern.loops.solver import proves


def with_fewer_stores(body: Body, context: Context) -> Body:
    """Tidy all that a thread does for one trip of a parallel loop."""
    body = _tidied(body, context)
    loops = (
        for_one_thread(statement, context.at(body, n), None)
        if isinstance(statement, For) and not statement.is_parallel
        else (statement,)
        for n, statement in enumerate(body)
    )
    return _tidied(tuple(statement for each in loops for statement in each), context)


def carried_buffers(loop: For, context: Context) -> set[Buffer]:
    """Return the buffers in which one of a loop's trips may leave something for a later one."""
    return {dependence.buffer for dependence in filter(_is_read, carried(loop, context))}


def _tidied(body: Body, context: Context) -> Body:
    result, carries = list(_forwarded(body, context)), set[Buffer]()
    for position, loop in enumerate(result):
        if isinstance(loop, For):
            outside = context.at(result, position)
            inside = outside.within(loop)
            loop = replace(loop, body=_forwarded(loop.body, inside))
            needed = _read_later(loop, result[position + 1 :], outside)
            loop = replace(
                loop, body=simplified(_without_unread(loop.body, needed, inside), inside)
            )
            result[position] = loop
            carries |= carried_buffers(loop, outside)
    # An array that only a loop used would be local to each trip, so those keep their other stores.
    needed = {s for s in result if isinstance(s, Store) and s.place.buffer in carries}
    return without_dead_code(simplified(_without_unread(result, needed, context), context))


def _is_plain_store(statement: Statement) -> bool:
    is_plain = isinstance(statement, Store) and not statement.is_atomic
    return is_plain and not statement.place.buffer.is_register  # type: ignore[union-attr]


def _forwarded(body: Body, context: Context) -> Body:
    """Have the loads that follow a store take its value from a register."""
    waiting, result = list(body), list[Statement]()
    while waiting:
        statement = waiting.pop(0)
        if isinstance(statement, For):
            for store in _last_stores(statement, context):
                _forward(store, store.value.attrs["place"], waiting, context)
        elif isinstance(statement, Store) and _is_plain_store(statement):
            buffer = statement.place.buffer
            register = Place(Buffer(buffer.name, buffer.dtype))
            if _forward(statement, register, waiting, context):
                result.append(replace(statement, place=register))
                statement = replace(statement, value=element(register))
        result.append(statement)
    return tuple(result)


def _forward(store: Store, register: Place, following: list[Statement], context: Context) -> bool:
    """Replace the loads of a store's value in some statements, and tell whether there were any."""
    reach = _reach_of(store, register, following, context)
    loads = (access.place for access in accesses(following[:reach]) if not access.is_write)
    if store.place not in loads:
        return False
    following[:reach] = with_loads_from(following[:reach], {store.place: register})
    return True


def _last_stores(loop: For, context: Context) -> Iterator[Store]:
    """Yield the stores of a loop's last trip whose values are still in registers after it."""
    if loop.is_parallel or not loop.count or jumps_out_of([loop]):
        return
    for position, store in enumerate(loop.body if proves(context.facts, loop.count - 1) else ()):
        if isinstance(store, Store) and _is_plain_store(store) and store.value.op is ELEMENT:
            source, target = store.value.attrs["place"].buffer, store.place.buffer
            is_kept = written_buffers(loop.body[position + 1 :]).isdisjoint([source, target])
            if is_kept and source.is_register and source.dtype is target.dtype:
                yield from substituted([store], {loop.counter: loop.count - 1})  # type: ignore[misc]


def _reach_of(
    store: Store, register: Place, following: Sequence[Statement], context: Context
) -> int:
    """Return the number of statements whose loads would find the same in a store's element as in a
    register."""
    for count, statement in enumerate(following):
        pairs = between([store], [statement], context.facts)
        is_overwritten = any(earlier.is_write and later.is_write for earlier, later in pairs)
        if is_overwritten or register.buffer in written_buffers([statement]):
            return count + isinstance(statement, Store)
    return len(following)


def _is_read(dependence: Dependence) -> bool:
    return dependence.earlier.is_write and not dependence.later.is_write


def _read_later(loop: For, following: Sequence[Statement], context: Context) -> set[Statement]:
    """Return a loop's stores that a later trip may read, or what follows the loop."""
    pairs = *carried(loop, context), *between([loop], following, context.facts)
    return {dependence.earlier.statement for dependence in filter(_is_read, pairs)}


def _without_unread(body: Sequence[Statement], needed: set[Statement], context: Context) -> Body:
    """Drop the stores that nothing reads. Those that are `needed` are read after the body."""

    def is_dead(store: Store, following: Sequence[Statement]) -> bool:
        buffer = store.place.buffer
        for statement in following:
            if buffer in read_buffers([statement]) and exists(
                filter(_is_read, between([store], [statement], context.facts))
            ):
                return False
            if _is_plain_store(statement) and statement.place == store.place:  # type: ignore[union-attr]
                return True
            if jumps_out_of([statement]) or any(isinstance(s, Check) for s in walk([statement])):
                return False
        return not (buffer.is_given or store in needed)

    return tuple(
        statement
        for n, statement in enumerate(body)
        if not (isinstance(statement, Store) and _is_plain_store(statement))
        or not is_dead(statement, body[n + 1 :])
    )
