"""Find what a nest's statements contain, read and write."""

from collections.abc import Iterable, Iterator, Sequence

from rtckern.ir.linear import Linear, Symbol
from rtckern.ir.nest.statements import (
    Alone,
    Body,
    Buffer,
    For,
    If,
    Jump,
    Let,
    Place,
    Scope,
    Spread,
    Statement,
    Store,
    Valued,
)
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import INTEGER, NONNEGATIVE


def has_loops(body: Iterable[Statement]) -> bool:
    return any(isinstance(statement, For | Spread) for statement in walk(body))


def has_parallel_loops(body: Iterable[Statement]) -> bool:
    return any(isinstance(loop, For) and loop.is_parallel for loop in walk(body))


def bodies_of(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, For | Scope | Spread | Alone) else ()


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in bodies_of(statement):
            yield from walk(inner)


def nodes_in(statement: Statement) -> list[Node]:
    """Return the nodes of a statement's own value, without those of its bodies."""
    return toposort([statement.value]) if isinstance(statement, Valued) else []


def reads_of(statement: Statement) -> list[Place]:
    """Return the elements that a statement's own value reads."""
    return statement.reads if isinstance(statement, Valued) else []


def places_of(statement: Statement) -> list[Place]:
    return reads_of(statement) + ([statement.place] if isinstance(statement, Store) else [])


def numbers_of(statement: Statement) -> Iterator[Linear]:
    """Yield the integers that a statement itself computes."""
    for place in places_of(statement):
        yield from place.indices
    for node in nodes_in(statement):
        if node.op in (INTEGER, NONNEGATIVE):
            yield node.attrs["number"]
    if isinstance(statement, For) and statement.count:
        yield statement.count
    if isinstance(statement, Spread):
        yield from (*statement.extents, *(loop.count for loop in statement.loops if loop.count))


def buffers_in(body: Iterable[Statement]) -> set[Buffer]:
    return {place.buffer for statement in walk(body) for place in places_of(statement)}


def buffers_in_order(body: Iterable[Statement]) -> list[Buffer]:
    return list(
        dict.fromkeys(buffer for statement in walk(body) for buffer, _ in places_of(statement))
    )


def read_buffers(body: Iterable[Statement]) -> set[Buffer]:
    return {place.buffer for statement in walk(body) for place in reads_of(statement)}


def written_buffers(body: Iterable[Statement]) -> set[Buffer]:
    return {statement.place.buffer for statement in walk(body) if isinstance(statement, Store)}


def used_symbols(body: Iterable[Statement]) -> set[Symbol]:
    numbers = (number for statement in walk(body) for number in numbers_of(statement))
    return {symbol for number in numbers for symbol in number.symbols}


def defined_symbols(body: Iterable[Statement]) -> set[Symbol]:
    statements = list(walk(body))
    loops = (loop for s in statements for loop in (s.loops if isinstance(s, Spread) else [s]))
    counters = {loop.counter for loop in loops if isinstance(loop, For)}
    return counters | {let.symbol for let in statements if isinstance(let, Let)}


def jumps_out_of(body: Sequence[Statement]) -> list[Jump]:
    labels = {statement.label for statement in walk(body) if isinstance(statement, Scope)}
    return [jump for jump in walk(body) if isinstance(jump, Jump) and jump.label not in labels]


def homes_of(body: Body) -> dict[Buffer, tuple[Statement | Body, ...]]:
    """Return, for each local buffer, the way down to the innermost body that holds all its uses.

    A way begins with `body`, and goes on with a statement and one of its bodies in turn."""
    homes: dict[Buffer, tuple[Statement | Body, ...]] = {}

    def visit(way: tuple[Statement | Body, ...], statements: Body) -> None:
        for statement in statements:
            for buffer, _ in places_of(statement):
                if not buffer.is_given:
                    homes[buffer] = _common_way(homes.get(buffer, way), way)
            for inner in bodies_of(statement):
                visit((*way, statement, inner), inner)

    visit((body,), body)
    return homes


def team_within(statement: Statement, team: int) -> int:
    """Return the size of the team that runs a statement's bodies, from that of its own."""
    if isinstance(statement, Spread):
        return statement.team
    return 1 if isinstance(statement, Alone) else team


def team_at(way: Sequence[Statement | Body]) -> int | None:
    """Return the size of the smallest team that a way has come through, if it is not the launch."""
    spreads = [step for step in way if isinstance(step, Spread)]
    return spreads[-1].team if spreads else None


def _common_way(
    first: tuple[Statement | Body, ...], second: tuple[Statement | Body, ...]
) -> tuple[Statement | Body, ...]:
    length = 1
    while length < min(len(first), len(second)) and first[length + 1] is second[length + 1]:
        length += 2
    return first[:length]
