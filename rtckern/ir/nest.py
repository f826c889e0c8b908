"""A loop nest: statements on single elements, in the loops and branches that order them.

One of a script's loops becomes such a nest, and the nest becomes one kernel. A value is a node, as
in a graph, whose leaves are elements of arrays, integers, constants and launch arguments.
"""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple
from weakref import WeakKeyDictionary

from rtckern.ir.dtypes import BOOL, INT64, DType
from rtckern.ir.faults import Fault
from rtckern.ir.graph import Builder
from rtckern.ir.linear import ZERO, Applied, Function, Linear, Symbol, counter_to, product
from rtckern.ir.lines import Line
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Op
from rtckern.ir.primitives import COMBINED, CONVERT, ELEMENT, INTEGER, NO_TERMS, NONNEGATIVE
from rtckern.ir.types import Type


@dataclass(eq=False)
class Buffer:
    """An array or, without axes, a scalar variable. Its shape has no symbols.

    One that is not `is_given` is local to the innermost body that holds all its uses, so each trip
    of a loop around that body has its own."""

    name: str
    dtype: DType
    shape: tuple[Linear, ...] = ()
    strides: tuple[Linear, ...] | None = None  # in elements; by default those of C order
    is_given: bool = False  # whether it is an input or a result

    @property
    def steps(self) -> tuple[Linear, ...]:
        """Return its strides."""
        return self.strides or tuple(product(self.shape[n + 1 :]) for n in range(len(self.shape)))

    @property
    def is_register(self) -> bool:
        return not (self.shape or self.is_given)


class Place(NamedTuple):
    buffer: Buffer
    index: tuple[Linear, ...] = ()

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(part.symbols for part in self.index))

    def direction(self, counter: Symbol) -> int:
        """Return 1 or -1 if a loop's trips take neighbouring elements, and else 0."""
        pairs = [
            pair
            for pair in zip(self.index, self.buffer.steps, strict=True)
            if counter in pair[0].symbols
        ]
        if len(pairs) != 1 or pairs[0][1] != Linear.of(1) or not pairs[0][0].is_affine:
            return 0
        factor = pairs[0][0].factor_of(counter)
        return factor if abs(factor) == 1 else 0

    def substituted(self, values: Mapping[Symbol, Linear]) -> "Place":
        return Place(self.buffer, tuple([part.substituted(values) for part in self.index]))


class Accumulator(NamedTuple):
    """A register that a loop's trips only add into, or combine into by another reduction."""

    buffer: Buffer
    reduction: Op


@dataclass(frozen=True, eq=False)
class Store:
    place: Place
    value: Node
    line: Line | None = None
    atomic: Op | None = None  # the reduction by which it combines the value into the element

    @property
    def is_atomic(self) -> bool:
        return self.atomic is not None


@dataclass(frozen=True, eq=False)
class Let:
    """Gives a symbol its value, for the rest of the body that this is in."""

    symbol: Symbol
    value: Node
    line: Line | None = None


@dataclass(frozen=True, eq=False)
class Check:
    """Unless its value holds, it reports a fault, and what follows it does not run."""

    value: Node
    fault: Fault
    line: Line | None = None


@dataclass(frozen=True, eq=False)
class If:
    value: Node
    body: "Body"
    otherwise: "Body" = ()
    line: Line | None = None


class Origin(NamedTuple):
    """The user's loop that a `For` runs, and what has been found out about it."""

    line: Line | None
    how: str = ""  # how it was rearranged
    obstacle: str = ""  # the dependence that keeps its trips in order


@dataclass(frozen=True, eq=False)
class For:
    """Runs its body with the counter at 0, 1, 2 and so on. Without a count, only a jump ends it.

    The trips of a parallel one may run in any order, or at once. It has no `origin` if it runs
    along an axis of an array statement."""

    counter: Symbol
    count: Linear | None
    body: "Body"
    is_parallel: bool = False
    accumulators: tuple[Accumulator, ...] = ()
    origin: Origin | None = None
    # Whether it only copies neighbouring elements to or from a thread's own array. The threads of a
    # warp can then do that for each other, so that each access is to whole sectors.
    is_run: bool = False


class Label:
    """The end of a scope."""


@dataclass(frozen=True, eq=False)
class Scope:
    label: Label
    body: "Body"


@dataclass(frozen=True, eq=False)
class Jump:
    label: Label
    line: Line | None = None


@dataclass(frozen=True, eq=False)
class Spread:
    """Parallel loops, one within the other, whose trips a team shares out among smaller teams.

    The last loop is the one along which neighbouring teams lie. A loop whose count depends on
    another's counter runs to its `extents`, and skips the trips that it does not have."""

    loops: tuple[For, ...]  # without their bodies
    extents: tuple[Linear, ...]
    body: "Body"
    team: int  # the threads that run each trip
    accumulators: tuple[Accumulator, ...] = ()
    is_sparse: bool = False  # whether the trips are so few that each block should get some first
    turn: int = 0  # how many loops have come before it since the last barrier


@dataclass(frozen=True, eq=False)
class Alone:
    """Statements that only the first thread of a team runs."""

    body: "Body"


@dataclass(frozen=True, eq=False)
class Barrier:
    """The team's threads wait for each other, and then see what the others have written."""


@dataclass(frozen=True, eq=False)
class Poll:
    """Once in so many trips, a power of two, it ends the loops if they are to stop."""

    counter: Symbol | None  # None within a spread loop, which counts each team's own trips
    period: Linear


Statement = Store | Let | Check | If | For | Scope | Jump | Spread | Alone | Barrier | Poll
Body = tuple[Statement, ...]

_reads: WeakKeyDictionary[Statement, list[Place]] = WeakKeyDictionary()


class Crew(enum.Enum):
    """Says how the blocks of a launch work together."""

    BLOCK = "one block"
    CLUSTER = "a cluster of blocks"
    GRID = "all processors"
    INDEPENDENT = "independent blocks"


class Nest(NamedTuple):
    """A nest whose work has been shared among threads."""

    name: str
    body: Body
    crew: Crew
    threads: int  # of a block
    arguments: Sequence[DType]  # those that the host computes from Python's numbers
    fast_math: bool
    has_small_arrays: bool  # whether every offset fits in 32 bits
    # For each temporary in the scratch: its offset, and the bytes for each team that has its own.
    scratch: Mapping[Buffer, tuple[Linear, Linear]]


def element(place: Place) -> Node:
    return Node(ELEMENT, (), {"place": place}, Type(place.buffer.dtype))


def integer(number: Linear) -> Node:
    return Node(INTEGER, (), {"number": number}, Type(INT64))


def nonnegative(number: Linear) -> Node:
    return Node(NONNEGATIVE, (), {"number": number}, Type(BOOL))


def combined(reduction: Op, total: Node, term: Node) -> Node:
    return Node(COMBINED, (total, term), {"reduction": reduction}, Type(total.type.dtype))


def reduction_in(value: Node) -> Op | None:
    """Return the reduction by which a value combines two others, if it does."""
    return value.attrs["reduction"] if value.op is COMBINED else None


def converted(value: Node, dtype: DType) -> Node:
    source = value.type.dtype
    is_same = source.compute == dtype.compute
    return value if is_same else Node(CONVERT, (value,), {"operand": source}, Type(dtype))


def copied(source: Place, target: Place, shape: Sequence[Linear]) -> Body:
    """Return the loops that copy a shape's elements. Each place has the index's first parts."""

    def copy(index: tuple[Linear, ...]) -> list[Statement]:
        value = converted(element(Place(source.buffer, source.index + index)), target.buffer.dtype)
        return [Store(Place(target.buffer, target.index + index), value)]

    return over(shape, copy)


def no_terms(reduction: Op, dtype: DType) -> Node:
    return Node(NO_TERMS, (), {"reduction": reduction}, Type(dtype))


def over(
    sizes: Sequence[Linear],
    body_at: Callable[[tuple[Linear, ...]], Sequence[Statement]],
    *,
    is_parallel: bool = True,
    accumulators: tuple[Accumulator, ...] = (),
) -> Body:
    """Return the loops that run a body at each index of a shape."""
    counts = [None if size == Linear.of(1) else as_count(size) for size in sizes]
    counters = [count and counter_to(count) for count in counts]
    body = tuple(body_at(tuple(Linear.of(counter or 0) for counter in counters)))
    for counter in filter(None, reversed(counters)):
        body = (For(counter, counter.count, body, is_parallel, accumulators),)
    return body


def as_count(size: Linear) -> Linear:
    """Drop a size's bound at 0, since a negative count means no trips anyway."""
    match size:
        case Linear(((Applied(Function.GREATEST, count, floor), 1),), 0) if floor == ZERO:
            return count
    return size


def has_loops(body: Iterable[Statement]) -> bool:
    return any(isinstance(statement, For | Spread) for statement in walk(body))


def has_parallel_loops(body: Iterable[Statement]) -> bool:
    return any(isinstance(loop, For) and loop.is_parallel for loop in walk(body))


def bodies_of(statement: Statement) -> tuple[Body, ...]:
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, For | Scope | Spread | Alone) else ()


def with_bodies(statement: Statement, change: Callable[[Body], Iterable[Statement]]) -> Statement:
    """Return a statement with a function applied to each of its bodies."""
    if isinstance(statement, If):
        arms = (tuple(change(arm)) for arm in (statement.body, statement.otherwise))
        return If(statement.value, *arms, line=statement.line)
    if isinstance(statement, For | Scope | Spread | Alone):
        return replace(statement, body=tuple(change(statement.body)))
    return statement


def walk(body: Iterable[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        for inner in bodies_of(statement):
            yield from walk(inner)


def nodes_in(statement: Statement) -> list[Node]:
    """Return the nodes of a statement's own value, without those of its bodies."""
    return toposort([statement.value]) if isinstance(statement, Store | Let | Check | If) else []


def reads_of(statement: Statement) -> list[Place]:
    """Return the elements that a statement's own value reads."""
    if (reads := _reads.get(statement)) is None:
        places = (node.attrs["place"] for node in nodes_in(statement) if node.op is ELEMENT)
        reads = _reads[statement] = list(dict.fromkeys(places))
    return reads


def places_of(statement: Statement) -> list[Place]:
    return reads_of(statement) + ([statement.place] if isinstance(statement, Store) else [])


def numbers_of(statement: Statement) -> Iterator[Linear]:
    """Yield the integers that a statement itself computes."""
    for place in places_of(statement):
        yield from place.index
    for node in nodes_in(statement):
        if node.op in (INTEGER, NONNEGATIVE):
            yield node.attrs["number"]
    if isinstance(statement, For) and statement.count:
        yield statement.count
    if isinstance(statement, Spread):
        yield from (*statement.extents, *(loop.count for loop in statement.loops if loop.count))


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


def with_leaves(root: Node, change: Callable[[Node], Node]) -> Node:
    """Return a value with a function applied to each of its leaves."""
    copies: dict[Node, Node] = {}
    for node in toposort([root]):
        args = tuple([copies[arg] for arg in node.args])
        if not args:
            copies[node] = change(node)
        else:
            copies[node] = node if args == node.args else Node(node.op, args, node.attrs, node.type)
    return copies[root]


def merged(roots: Sequence[Node]) -> list[Node]:
    """Return the same values, with equal nodes merged into one."""
    builder, copies = Builder(), dict[Node, Node]()
    for node in toposort(roots):
        args = tuple([copies[arg] for arg in node.args])
        copies[node] = builder.add(node.op, args, node.attrs, node.type)
    return [copies[root] for root in roots]


def with_places(body: Iterable[Statement], change: Callable[[Place], Place]) -> Body:
    """Return some statements with a function applied to each element that they read or write."""
    return _rewritten(body, change, lambda number: number)


def moved(body: Iterable[Statement], places: Mapping[Place, Place]) -> Body:
    return with_places(body, lambda place: places.get(place, place))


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
        body, lambda place: Place(new.get(place.buffer, place.buffer), place.index)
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
        if isinstance(statement, Store):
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
