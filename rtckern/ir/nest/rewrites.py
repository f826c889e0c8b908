"""Copy a nest's statements with some of their parts replaced."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from rtckern.ir.linear import Linear, Symbol, counter_to
from rtckern.ir.nest.queries import bodies_of, written_buffers
from rtckern.ir.nest.statements import (
    Accumulator,
    Alone,
    Body,
    Buffer,
    Check,
    For,
    If,
    Let,
    Place,
    Scope,
    Spread,
    Statement,
    Store,
)
from rtckern.ir.nest.values import element, with_leaves
from rtckern.ir.node import Node
from rtckern.ir.primitives import ELEMENT, INTEGER, NONNEGATIVE


def with_bodies(statement: Statement, change: Callable[[Body], Iterable[Statement]]) -> Statement:
    """Return a statement with a function applied to each of its bodies."""
    if isinstance(statement, If):
        body, otherwise = (tuple(change(arm)) for arm in bodies_of(statement))
        return If(statement.value, body, otherwise, statement.line)
    if isinstance(statement, For | Scope | Spread | Alone):
        return replace(statement, body=tuple(change(statement.body)))
    return statement


def with_places(body: Iterable[Statement], change: Callable[[Place], Place]) -> Body:
    """Return some statements with a function applied to each element that they read or write."""
    return _rewritten(body, change, lambda number: number)


def moved(body: Iterable[Statement], places: Mapping[Place, Place]) -> Body:
    return with_places(body, lambda place: places.get(place, place))


def with_loads_from(body: Iterable[Statement], places: Mapping[Place, Place]) -> Body:
    """Return some statements that read other places, and still write their own."""
    return _rewritten(
        body, lambda place: places.get(place, place), lambda number: number, keeps_stores=True
    )


def substituted(body: Iterable[Statement], values: Mapping[Symbol, Linear]) -> Body:
    return _rewritten(
        body, lambda place: place.substituted(values), lambda number: number.substituted(values)
    )


def with_own_buffers(body: Sequence[Statement], is_chosen: Callable[[Buffer], bool]) -> Body:
    """Return a copy of some statements, with new buffers in the place of some that they write."""
    new = {buffer: replace(buffer) for buffer in written_buffers(body) if is_chosen(buffer)}

    def with_totals(statement: Statement) -> Statement:
        statement = with_bodies(statement, lambda inner: map(with_totals, inner))
        if not isinstance(statement, For | Spread):
            return statement
        totals = (Accumulator(new.get(old, old), op) for old, op in statement.accumulators)
        return replace(statement, accumulators=tuple(totals))

    renamed = with_places(
        body, lambda place: Place(new.get(place.buffer, place.buffer), place.indices)
    )
    return tuple(map(with_totals, renamed))


def with_own_symbols(body: Iterable[Statement]) -> Body:
    """Return a copy of some statements, with new symbols in the place of those that they define."""

    def renamed(statements: Iterable[Statement], new: dict[Symbol, Linear]) -> Iterator[Statement]:
        for statement in statements:
            (head,) = substituted([with_bodies(statement, lambda _: ())], new)
            inside = new.copy()
            if isinstance(head, Let):
                symbol = Symbol(head.symbol.name, head.symbol.limit)
                new, head = new | {head.symbol: Linear.of(symbol)}, replace(head, symbol=symbol)
            elif isinstance(head, For):
                counter = counter_to(head.count)
                inside[head.counter], head = Linear.of(counter), replace(head, counter=counter)
            bodies = iter([tuple(renamed(inner, inside)) for inner in bodies_of(statement)])
            yield with_bodies(head, lambda _, bodies=bodies: next(bodies))  # type: ignore[misc]

    return tuple(renamed(body, {}))


def _rewritten(
    body: Iterable[Statement],
    new_place: Callable[[Place], Place],
    new_number: Callable[[Linear], Linear],
    keeps_stores: bool = False,
) -> Body:
    def new_leaf(node: Node) -> Node:
        if node.op is ELEMENT:
            return element(new_place(node.attrs["place"]))
        if node.op in (INTEGER, NONNEGATIVE):
            return Node(node.op, (), {"number": new_number(node.attrs["number"])}, node.type)
        return node

    def new(statement: Statement) -> Statement:
        if isinstance(statement, Store | Let | Check | If):
            statement = replace(statement, value=with_leaves(statement.value, new_leaf))
        if isinstance(statement, Store) and not keeps_stores:
            statement = replace(statement, place=new_place(statement.place))
        if isinstance(statement, For) and statement.count:
            statement = replace(statement, count=new_number(statement.count))
        if isinstance(statement, Spread):
            loops = tuple(loop for loop in map(new, statement.loops) if isinstance(loop, For))
            statement = replace(
                statement, loops=loops, extents=tuple(map(new_number, statement.extents))
            )
        return with_bodies(statement, lambda inner: map(new, inner))

    return tuple(map(new, body))
