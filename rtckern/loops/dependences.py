"""Find the accesses of a nest that may touch one element, and so have to keep their order."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from rtckern.ir.linear import Linear, Symbol
from rtckern.ir.nest.queries import (
    bodies_of,
    buffers_in,
    defined_symbols,
    places_of,
    reads_of,
    walk,
)
from rtckern.ir.nest.statements import Buffer, Check, For, If, Place, Spread, Statement, Store
from rtckern.ir.node import Node
from rtckern.ir.op import Op
from rtckern.ir.primitives import NONNEGATIVE
from rtckern.loops.solver import Facts, equality, is_possible, proves
from rtckern.ops.core import BITWISE_AND, BITWISE_NOT, MUL

# A relation gives further facts about two accesses. Its argument `again` rewrites a number in the
# later access's symbols, so `again(i) - i - 1` says that the later access is on a later trip.
Relation = Callable[[Callable[[Linear], Linear]], Facts]


class Access(NamedTuple):
    place: Place
    is_write: bool
    facts: Facts  # those of the loops and branches around it
    statement: Statement

    @property
    def atomic(self) -> Op | None:
        return (
            self.statement.atomic if self.is_write and isinstance(self.statement, Store) else None
        )


class Dependence(NamedTuple):
    earlier: Access
    later: Access

    @property
    def buffer(self) -> Buffer:
        return self.earlier.place.buffer


class Context(NamedTuple):
    """What surrounds some statements."""

    facts: Facts = ()
    shared: frozenset[Buffer] = frozenset()  # the local buffers that are also used out there

    def is_private(self, buffer: Buffer) -> bool:
        return not (buffer.is_given or buffer in self.shared)

    def beside(self, statements: Iterable[Statement]) -> "Context":
        return self._replace(shared=self.shared | buffers_in(statements))

    def given(self, facts: Facts) -> "Context":
        return self._replace(facts=(*self.facts, *facts))

    def within(self, statement: Statement, number: int = 0) -> "Context":
        """Return the context of one of a statement's bodies, from the statement's own."""
        others = [inner for n, inner in enumerate(bodies_of(statement)) if n != number]
        used = {place.buffer for place in places_of(statement)}
        shared = self.shared.union(used, *map(buffers_in, others))
        return Context((*self.facts, *facts_within(statement, number)), shared)

    def at(self, body: Sequence[Statement], position: int) -> "Context":
        """Return the context of one of a body's statements, from the body's own."""
        checks = (check for check in body[:position] if isinstance(check, Check))
        facts = tuple(fact for check in checks for fact in facts_if(check.value))
        return self.beside([*body[:position], *body[position + 1 :]]).given(facts)


def facts_if(condition: Node, holds: bool = True) -> Facts:
    if condition.op is NONNEGATIVE:
        return (condition.attrs["number"] if holds else -condition.attrs["number"] - 1,)
    if condition.op is BITWISE_NOT:
        return facts_if(condition.args[0], not holds)
    if condition.op in (BITWISE_AND, MUL) and holds:
        return tuple(fact for arg in condition.args for fact in facts_if(arg))
    return ()


def facts_within(statement: Statement, number: int = 0) -> Facts:
    """Return what holds in one of a statement's bodies."""
    match statement:
        case If(condition):
            return facts_if(condition, holds=not number)
        case For(counter, count):
            position = Linear.of(counter)
            return (position,) if count is None else (position, count - position - 1)
        case Spread(loops):
            return tuple(fact for loop in loops for fact in facts_within(loop))
    return ()


def accesses(body: Iterable[Statement], facts: Facts = ()) -> Iterator[Access]:
    for statement in body:
        for place in reads_of(statement):
            yield Access(place, False, facts, statement)
        if isinstance(statement, Store):
            yield Access(statement.place, True, facts, statement)
        for number, inner in enumerate(bodies_of(statement)):
            yield from accesses(inner, (*facts, *facts_within(statement, number)))
        if isinstance(statement, Check):
            facts = (*facts, *facts_if(statement.value))


def dependences(
    earlier: Iterable[Access],
    later: Iterable[Access],
    facts: Facts,
    varying: Iterable[Symbol],
    relation: Relation = lambda again: (),
) -> Iterator[Dependence]:
    """Yield the pairs that may touch one element, and of which at least one writes it.

    The `varying` symbols may have other values for the later access than for the earlier one."""
    others = {symbol: Linear.of(replace(symbol, serial=-1 - symbol.serial)) for symbol in varying}
    known = (*facts, *relation(lambda number: number.substituted(others)))
    by_buffer: dict[Buffer, list[Access]] = {}
    for access in later:
        by_buffer.setdefault(access.place.buffer, []).append(access)
    answers: dict[tuple[Place, Facts, Place, Facts], bool] = {}
    for first in earlier:
        for second in by_buffer.get(first.place.buffer, ()):
            are_atomic = first.atomic is not None and first.atomic is second.atomic
            may_clash = (first.is_write or second.is_write) and not are_atomic
            if may_clash and not _are_plainly_apart(first.place, second.place):
                if (key := (first.place, first.facts, second.place, second.facts)) not in answers:
                    answers[key] = _may_meet(first, second, known, others)
                if answers[key]:
                    yield Dependence(first, second)


def carried(
    loop: For, context: Context, relation: Relation = lambda again: ()
) -> Iterator[Dependence]:
    """Yield the dependences between a trip of a loop and a later one."""
    counter = Linear.of(loop.counter)
    shared = [access for access in accesses([loop]) if not context.is_private(access.place.buffer)]

    def in_order(again: Callable[[Linear], Linear]) -> Facts:
        return again(counter) - counter - 1, *relation(again)

    return dependences(shared, shared, context.facts, defined_symbols([loop]), in_order)


def between(
    first: Sequence[Statement], second: Sequence[Statement], facts: Facts
) -> Iterator[Dependence]:
    """Yield the dependences between two parts of one body."""
    loops = (statement for statement in walk(second) if isinstance(statement, For))
    return dependences(accesses(first), accesses(second), facts, [loop.counter for loop in loops])


def is_in_bounds(place: Place, facts: Facts) -> bool:
    pairs = zip(place.indices, place.buffer.shape, strict=True)
    return all(proves(facts, at) and proves(facts, size - at - 1) for at, size in pairs)


def exists(search: Iterator[Dependence]) -> bool:
    return next(search, None) is not None


def _are_plainly_apart(first: Place, second: Place) -> bool:
    """Tell whether two places have different constants along an axis. That spares the solver most
    pairs of a long body that names its elements one by one."""
    pairs = zip(first.indices, second.indices, strict=True)
    return any(not (a.terms or b.terms) and a.constant != b.constant for a, b in pairs)


def _may_meet(first: Access, second: Access, facts: Facts, others: Mapping[Symbol, Linear]) -> bool:
    pairs = zip(first.place.indices, second.place.substituted(others).indices, strict=True)
    same_element = [fact for pair in pairs for fact in equality(*pair)]
    renamed_facts = (fact.substituted(others) for fact in second.facts)
    return is_possible([*same_element, *facts, *first.facts, *renamed_facts])
