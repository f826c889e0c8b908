"""Write the value of one element of a lowered graph, from the elements that it needs."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.dtypes import BOOL
from rtckern.ir.faults import INDEX_OUT_OF_BOUNDS
from rtckern.ir.linear import ZERO, Function, Linear, Symbol, applied, counter_to, product
from rtckern.ir.lines import Line
from rtckern.ir.loops import LoopParts
from rtckern.ir.nest.statements import (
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
from rtckern.ir.nest.values import element, integer, nonnegative
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import (
    ARGUMENT,
    BROADCAST,
    CARRY,
    CHECKED,
    CONSTANT,
    CONVERT,
    ELEMENT,
    EXTEND,
    FINAL,
    GATHER,
    INTEGER,
    IOTA,
    NONNEGATIVE,
    RESHAPE,
    ROUTINE,
    VIEW,
)
from rtckern.ir.shapes import Shape
from rtckern.ir.types import Type
from rtckern.loops.estimates import usual_size
from rtckern.loops.solver import are_equal
from rtckern.loops.translate.numbers import LoopTrace
from rtckern.loops.unfit import Unfit
from rtckern.ops.core import WHERE

Index = tuple[Linear, ...]

MOVES = frozenset((VIEW, BROADCAST, RESHAPE, EXTEND))
_PLAIN = frozenset((ARGUMENT, CHECKED, CONSTANT, CONVERT, INTEGER, IOTA, NONNEGATIVE))
_TRUE = Node(CONSTANT, (), {"value": True}, Type(BOOL))


class Read(NamedTuple):
    """An element that a statement reads from memory."""

    place: Place
    version: Node  # the array that it is taken from
    view: Node  # the smallest view of that through which it is taken


class _Wanted(NamedTuple):
    node: Node
    at: Index
    view: Node | None = None  # the smallest of the views that have led here


class Elements:
    """Writes the values of one statement. `homes` has the buffers of the nodes that are in memory.

    What must run before the statement goes to `preludes`: checks, and indices from data."""

    def __init__(self, trace: LoopTrace, homes: Mapping[Node, Buffer], line: Line | None) -> None:
        self._trace, self._homes, self._line = trace, homes, line
        self._carries: dict[Node, Place] = {}  # of the `while_loop`s that the values are within
        self._finals: dict[tuple[Node, Index], list[Place]] = {}
        self.preludes: list[Statement] = []
        self.reads: list[Read] = []
        self._values: dict[_Wanted, Node] = {}
        self._sources: dict[_Wanted, list[_Wanted]] = {}
        self._symbols: dict[Node, Symbol] = {}

    def value(self, node: Node, index: Index) -> Node:
        """Return a node's element at an index, which may be that of a larger shape."""
        root = _Wanted(node, _broadcast(index, node.type.shape))
        for wanted in toposort([root], self._sources_of):
            if wanted not in self._values:
                args = [self._values[source] for source in self._sources[wanted]]
                self._values[wanted] = self._computed(wanted, args)
        return self._values[root]

    def alone(self, node: Node, index: Index) -> tuple[list[Statement], Node]:
        """Return an element with its own preludes, for a loop within the statement."""
        inner = self._inner()
        value = inner.value(node, index)
        return inner.preludes, value

    def as_index(self, value: Node, size: Linear, least: int = 0) -> Linear:
        """Return an integer that its graph keeps from `least` to below `size`. One that comes from
        a temporary is checked even so, because a fault may have left that unwritten."""
        if value not in self._symbols:
            leaves = (node.attrs["place"] for node in toposort([value]) if node.op is ELEMENT)
            is_sure = all(place.buffer.is_given for place in leaves)
            symbol = self._symbols[value] = Symbol("n", size.limit)
            self.preludes.append(Let(symbol, value, self._line))
            spares = Linear.of(symbol) - least, size - Linear.of(symbol) - 1
            for spare in () if is_sure else spares:
                self.preludes.append(Check(nonnegative(spare), INDEX_OUT_OF_BOUNDS, self._line))
        return Linear.of(self._symbols[value])

    def sizes(self, shape: Shape) -> Index:
        return tuple(map(self._trace.linear, shape))

    def _inner(self) -> "Elements":
        inner = Elements(self._trace, self._homes, self._line)
        inner.reads, inner._carries = self.reads, self._carries.copy()
        return inner

    def _after_loop(self, loop: Node, index: Index) -> list[Place]:
        """Run one element's `while_loop`, and return the registers that then hold its carries."""
        parts, inner, end = LoopParts.of(loop), self._inner(), Label()
        registers, following = (
            [Place(Buffer(name, carry.type.dtype.widened)) for carry in parts.carries]
            for name in ("carry", "following")
        )
        for register, carry in zip(registers, parts.carries, strict=True):
            first = self.value(carry.args[0], index)
            self.preludes.append(Store(register, first, self._line))
            inner._carries[carry] = register
        goes_on = inner.value(parts.condition, index)
        inner.preludes.append(If(goes_on, (), (Jump(end),), self._line))
        values = [inner.value(node, index) for node in parts.nexts]
        # Every next value is found before any carry changes.
        updates = map(Store, [*following, *registers], [*values, *map(element, following)])
        trips = For(counter_to(None), None, (*inner.preludes, *updates))
        self.preludes.append(Scope(end, (trips,)))
        return registers

    def _sources_of(self, wanted: _Wanted) -> list[_Wanted]:
        if wanted in self._values:
            return []
        if wanted not in self._sources:
            self._sources[wanted] = [] if wanted.node in self._homes else self._find_sources(wanted)
        return self._sources[wanted]

    def _find_sources(self, wanted: _Wanted) -> list[_Wanted]:
        node, index, view = wanted
        if node.op in (CARRY, FINAL):
            return []
        if node.op is GATHER:
            return [_Wanted(node.args[0], self._gathered(node, index))]
        if node.op not in MOVES:
            if not (node.op.kind is Kind.POINTWISE or node.op in _PLAIN):
                what = "a library call" if node.op is ROUTINE else f"a {node.op.name} node"
                raise Unfit(f"it has {what}", self._line)
            return [_Wanted(arg, _broadcast(index, arg.type.shape)) for arg in node.args]
        smallest = min(filter(None, (node, view)), key=self._size_of)
        return [_Wanted(node.args[0], self._moved(node, index), smallest)]

    def _size_of(self, node: Node) -> float:
        return usual_size(self.sizes(node.type.shape))

    def _computed(self, wanted: _Wanted, args: Sequence[Node]) -> Node:
        node, index, view = wanted
        op = node.op
        if node in self._homes:
            place = Place(self._homes[node], index)
            self.reads.append(Read(place, node, min(node, view or node, key=self._size_of)))
            return element(place)
        if op in MOVES or op is GATHER:
            return args[0]
        if op is CARRY:
            return element(self._carries[node])
        if op is FINAL:
            if (key := (node.args[0], index)) not in self._finals:
                self._finals[key] = self._after_loop(*key)
            return element(self._finals[key][node.attrs["index"]])
        if op is IOTA:
            axes = node.attrs["axis"]
            flat = _flat(index, self.sizes(node.type.shape))
            return integer(flat if axes is None else Linear.sum(index[axis] for axis in axes))
        if op is CHECKED:
            self.preludes.append(Check(args[0], node.attrs["fault"], self._line))
            return _TRUE
        if op is WHERE and args[0] is _TRUE:
            return args[1]
        return Node(op, tuple(args), node.attrs, Type(node.type.dtype))

    def _moved(self, node: Node, index: Index) -> Index:
        source, linear = node.args[0].type.shape, self._trace.linear
        if node.op is BROADCAST:
            return _broadcast(index, source)
        if node.op is RESHAPE:
            return _reshaped(index, self.sizes(node.type.shape), self.sizes(source))
        if node.op is EXTEND:
            axis = node.attrs["axis"]
            position, size = index[axis] + linear(node.attrs["start"]), linear(source[axis])
            return *index[:axis], _extended(position, size, node.attrs["mode"]), *index[axis + 1 :]
        return tuple(
            Linear.sum([linear(start), *map(product, zip(map(linear, steps), index, strict=True))])
            for start, steps in zip(*node.attrs["strides"], strict=True)
        )

    def _gathered(self, gather: Node, index: Index) -> Index:
        source, arrays = gather.args[0], iter(gather.args[1:])
        return tuple(
            self.as_index(self.value(next(arrays), index), size) if axis is None else index[axis]
            for axis, size in zip(gather.attrs["axes"], self.sizes(source.type.shape), strict=True)
        )


def unflattened(position: Linear, sizes: Sequence[Linear]) -> Index:
    index: list[Linear] = []
    for size in reversed(sizes[1:]):
        index.append(applied(Function.REMAINDER, position, size))
        position = applied(Function.QUOTIENT, position, size)
    return (position, *reversed(index)) if sizes else ()


def _broadcast(index: Index, shape: Shape) -> Index:
    trailing = index[len(index) - len(shape) :]
    return tuple(ZERO if size == 1 else part for part, size in zip(trailing, shape, strict=True))


def _flat(index: Sequence[Linear], sizes: Sequence[Linear]) -> Linear:
    position = ZERO
    for part, size in zip(index, sizes, strict=True):
        position = product([position, size]) + part
    return position


def _reshaped(index: Index, sizes: Index, source: Index) -> Index:
    """Return the same element's index before a reshape. Axes that are kept need no division."""
    result = [ZERO] * len(source)
    for ours, theirs in _matching_axes(sizes, source):
        position = _flat([index[axis] for axis in ours], [sizes[axis] for axis in ours])
        parts = unflattened(position, [source[axis] for axis in theirs])
        for axis, part in zip(theirs, parts, strict=True):
            result[axis] = part
    return tuple(result)


def _matching_axes(first: Index, second: Index) -> Iterator[tuple[list[int], list[int]]]:
    """Pair the long axes that two shapes have alike at either end, and then all the rest."""
    ours, theirs = (
        [axis for axis, size in enumerate(sizes) if not are_equal(size, Linear.of(1))]
        for sizes in (first, second)
    )
    for end in (0, -1):
        while ours and theirs and are_equal(first[ours[end]], second[theirs[end]]):
            yield [ours.pop(end)], [theirs.pop(end)]
    yield ours, theirs


def _extended(position: Linear, size: Linear, mode: str) -> Linear:
    if mode == "edge":
        return applied(Function.LEAST, applied(Function.GREATEST, position, 0), size - 1)
    if mode == "wrap":
        return applied(Function.REMAINDER, position, size)
    last = size * 2 - (1 if mode == "symmetric" else 2)
    # A single element is its own reflection, so the period is at least 1.
    period = size * 2 if mode == "symmetric" else applied(Function.GREATEST, last, 1)
    within = applied(Function.REMAINDER, position, period)
    return applied(Function.LEAST, within, last - within)
