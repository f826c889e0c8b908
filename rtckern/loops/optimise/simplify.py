"""Tidy a nest, so that the other passes see each thing in one form."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from rtckern.ir.dtypes import BOOL
from rtckern.ir.linear import Linear, Symbol
from rtckern.ir.nest.queries import (
    bodies_of,
    nodes_in,
    numbers_of,
    places_of,
    read_buffers,
    reads_of,
    walk,
    written_buffers,
)
from rtckern.ir.nest.rewrites import with_bodies, with_places
from rtckern.ir.nest.statements import (
    Body,
    Buffer,
    Check,
    For,
    If,
    Jump,
    Label,
    Let,
    Place,
    Scope,
    Statement,
    Store,
)
from rtckern.ir.nest.values import element, operation, with_leaves
from rtckern.ir.node import Node
from rtckern.ir.primitives import ELEMENT
from rtckern.loops.dependences import Context
from rtckern.ops.core import WHERE

_MOST_SPECULATED = 24  # nodes of a branch's arms, for both to be computed


def without_dead_code(body: Body) -> Body:
    """Drop what neither a result nor a check depends on, and the jumps that skip nothing."""
    body = tuple(_without_idle_jumps(body, frozenset()))
    needed: set[Buffer | Symbol] = set()

    def kept(statements: Body) -> Iterator[Statement]:
        for statement in (with_bodies(statement, kept) for statement in statements):
            match statement:
                case Store(Place(buffer)) if not (buffer.is_given or buffer in needed):
                    continue
                case Let(symbol) if symbol not in needed:
                    continue
                case If() | Scope() | For(count=Linear()) if not any(bodies_of(statement)):
                    continue
            needed.update(place.buffer for place in reads_of(statement))
            needed.update(symbol for number in numbers_of(statement) for symbol in number.symbols)
            yield statement

    while True:
        count, result = len(needed), tuple(kept(body))
        if len(needed) == count:
            return result


def _without_idle_jumps(body: Body, next_labels: frozenset[Label]) -> Iterator[Statement]:
    """`next_labels` are those at which the body ends anyway."""
    for statement in body:
        labels = next_labels if statement is body[-1] else frozenset()
        if isinstance(statement, Scope):
            inner = tuple(_without_idle_jumps(statement.body, labels | {statement.label}))
            if any(
                isinstance(jump, Jump) and jump.label is statement.label for jump in walk(inner)
            ):
                yield Scope(statement.label, inner)
            else:
                yield from inner
        elif not (isinstance(statement, Jump) and statement.label in labels):
            labels = labels if isinstance(statement, If) else frozenset()
            yield with_bodies(statement, partial(_without_idle_jumps, next_labels=labels))


def simplified(body: Body, context: Context) -> Body:
    """Shrink a body's private arrays, and inline its scalars. Small branches become choices."""
    body = _contracted(body, context)
    uses = Counter(buffer for s in walk(body) for buffer, _ in places_of(s))
    temporaries = {b for b, count in uses.items() if count == 2 and context.is_private(b)}
    body = _inlined(body, temporaries)
    chosen = _with_choices(body)
    return body if chosen is None else simplified(chosen, context)


def _contracted(body: Body, context: Context) -> Body:
    """Drop each axis of a private array along which all its uses have the same index."""
    indices = defaultdict[Buffer, set[tuple[Linear, ...]]](set)
    atomic = {s.place.buffer for s in walk(body) if isinstance(s, Store) and s.is_atomic}
    for buffer, index in (place for statement in walk(body) for place in places_of(statement)):
        if context.is_private(buffer) and buffer.shape and buffer not in atomic:
            indices[buffer].add(index)
    smaller: dict[Buffer, tuple[Buffer, list[int]]] = {}
    for buffer, used in indices.items():
        axes = [axis for axis, parts in enumerate(zip(*used, strict=True)) if len(set(parts)) > 1]
        if len(axes) < len(buffer.shape):
            smaller[buffer] = replace(buffer, shape=tuple(buffer.shape[n] for n in axes)), axes

    def moved(place: Place) -> Place:
        buffer, axes = smaller.get(place.buffer) or (None, [])
        return Place(buffer, tuple(place.indices[axis] for axis in axes)) if buffer else place

    return with_places(body, moved) if smaller else body


def _inlined(body: Body, temporaries: set[Buffer]) -> Body:
    """Put the value of each scalar that is written once and read once into the place of that."""
    result: list[Statement] = []
    for statement in body:
        statement = with_bodies(statement, lambda inner: _inlined(inner, temporaries))
        while isinstance(statement, Store | Let | Check | If):
            sources = (_source_of(place, result, temporaries) for place in reads_of(statement))
            if (source := next(filter(None, sources), None)) is None:
                break
            result.remove(source)
            statement = replace(statement, value=_with_value_of(source, statement.value))
        result.append(statement)
    return tuple(result)


def _source_of(place: Place, earlier: list[Statement], temporaries: set[Buffer]) -> Store | None:
    """Return the store to a temporary, if its value would still be the same after the others."""
    dtype = place.buffer.dtype
    if place.buffer not in temporaries or not place.buffer.is_register or dtype.is_narrow:
        return None
    for position, store in enumerate(earlier):
        if isinstance(store, Store) and store.place == place:
            is_steady = read_buffers([store]).isdisjoint(written_buffers(earlier[position:]))
            return store if is_steady and store.value.type.dtype.compute == dtype.compute else None
    return None


def _with_value_of(store: Store, value: Node) -> Node:
    def leaf(node: Node) -> Node:
        return store.value if node.op is ELEMENT and node.attrs["place"] == store.place else node

    return with_leaves(value, leaf)


def _with_choices(body: Body) -> Body | None:
    """Turn the branches that only choose between scalars into `where`. Return None if none does."""
    changes = 0

    def converted(statements: Body) -> Iterator[Statement]:
        nonlocal changes
        for statement in (with_bodies(statement, converted) for statement in statements):
            choices = isinstance(statement, If) and _as_choices(statement)
            changes += bool(choices)
            yield from choices or [statement]

    result = tuple(converted(body))
    return result if changes else None


def _as_choices(branch: If) -> list[Statement] | None:
    statements = [*branch.body, *branch.otherwise]
    stores = [s for s in statements if isinstance(s, Store) and s.place.buffer.is_register]
    if len(stores) < len(statements) or sum(map(len, map(nodes_in, stores))) > _MOST_SPECULATED:
        return None
    first, second = ({s.place: s.value for s in stores if s in arm} for arm in bodies_of(branch))
    if first.keys() != second.keys() or 2 * len(first) != len(stores):
        return None
    for store in stores:
        # An arm may read only what is safe to read whether or not it is taken.
        reads = set(reads_of(store)).difference(reads_of(branch))
        is_costly = any(node.op.code and not node.op.is_cheap for node in nodes_in(store))
        if is_costly or any(not place.buffer.is_register for place in reads):
            return None
        if not first.keys().isdisjoint(reads_of(store)) or store.place.buffer.dtype.is_narrow:
            return None
    condition = Place(Buffer("condition", BOOL))
    choices: list[Statement] = [Store(condition, branch.value, branch.line)]
    for place, value in first.items():
        choice = operation(WHERE, place.buffer.dtype, element(condition), value, second[place])
        choices.append(Store(place, choice, branch.line))
    return choices
