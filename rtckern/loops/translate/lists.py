"""Lists in a compiled loop. Each leaf of their items gets an array, with a row for each item.

A loop makes room for all that its trips may append before it starts. So it needs a bound on its
trips, and the items must all be alike.
"""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from rtckern.ir.dtypes import FLOAT64
from rtckern.ir.faults import Fault
from rtckern.ir.geometry import Span, whole_box
from rtckern.ir.linear import ZERO, Linear, product, upper_bound
from rtckern.ir.lists import Join, Joined, Length, Take
from rtckern.ir.nest.statements import Buffer
from rtckern.ir.node import Node
from rtckern.ir.script import HostCall
from rtckern.ir.types import Type
from rtckern.loops.translate.blocks import BlockCompiler
from rtckern.loops.translate.statements import Root, new_buffer
from rtckern.loops.translate.values import Value
from rtckern.loops.unfit import Unfit
from rtckern.ops.array import Array
from rtckern.ops.indexing.movement import in_box, sliced, updated
from rtckern.ops.rules import promote

_NO_ITEMS = Fault("BadValue", "a list that has no items does not tell the shape of an array")


class NeedsColumns(Unfit):
    """A list that has no buffers has grown on some paths only. If a loop around here carries it,
    that can make them now that it knows the items' types."""

    def __init__(self, source: Hashable, types: tuple[Type, ...]) -> None:
        super().__init__("a list grows under a condition, outside any loop that carries it")
        self.source, self.types = source, types


class ListValue(NamedTuple):
    """The rows of some buffers, and then the items that no buffer has taken yet."""

    columns: tuple[Buffer, ...] = ()
    types: tuple[Type, ...] = ()  # of an item's leaves
    rows: Linear = ZERO
    most_rows: Linear = ZERO  # in terms of nothing but counters and sizes
    loose: tuple[tuple[Value, ...], ...] = ()
    has_room: bool = False  # whether a loop around here has made room for what it appends
    source: Hashable = None  # names the outermost loop that carries it, and has yet to make room

    @property
    def length(self) -> Linear:
        return self.rows + len(self.loose)

    @property
    def most(self) -> Linear:
        return self.most_rows + len(self.loose)

    @property
    def item_types(self) -> tuple[Type, ...]:
        return self.types or tuple(leaf.node.type for leaf in (self.loose or [()])[-1])


def is_list_call(call: HostCall) -> bool:
    return isinstance(call.function, Join | Joined | Length | Take)


class ListCompiler:
    def __init__(self, blocks: BlockCompiler) -> None:
        self._blocks = blocks
        self._inference = blocks.inference
        self._trace = blocks.inference.trace

    def call(
        self, call: HostCall, inputs: Sequence[Value | ListValue], is_last_use: bool
    ) -> Value | ListValue:
        """`is_last_use` says that nothing will use the call's first list again."""
        inference, function = self._inference, call.function
        inference.line = call.line
        whole = inputs[0] if inputs and isinstance(inputs[0], ListValue) else ListValue()
        others = [value for value in inputs if isinstance(value, Value)]
        match function:
            case Join(counts) if None not in counts[1:] and (is_last_use or not whole.has_room):
                leaves = iter(others)
                items = (tuple(next(leaves) for _ in range(n)) for n in counts if n is not None)
                whole = whole._replace(loose=(*whole.loose, *map(self._kept, items)))
                return self._flushed(whole) if whole.has_room else whole
            case Length():
                return Value(inference.integer(whole.length))
            case Take(leaf):
                return self._taken(whole, leaf, self._blocks.as_linear(others[0].node))
            case Joined():
                return Value(self._joined(function, whole))
        raise Unfit("it joins lists, or keeps a list's earlier state", call.line)

    def with_room(self, whole: ListValue, types: Sequence[Type], more: Linear) -> ListValue:
        """Return the same list, in new buffers that have room for more items."""
        if (room := upper_bound(whole.most + more)) is None:
            raise Unfit("a list's length has no known bound")
        size = self._trace.traced(room)
        columns = tuple(new_buffer("list", t.dtype, (size, *t.shape), self._trace) for t in types)
        self._blocks.changing.update(columns)
        if whole.columns:
            self._require_alike(whole.types, types)
            olds = (self._rows_of(whole, leaf) for leaf in range(len(types)))
            self._blocks.write(
                [Root(old.node, new, old.shape) for old, new in zip(olds, columns, strict=True)]
            )
        return self._flushed(whole._replace(columns=columns, types=tuple(types)))

    def _flushed(self, whole: ListValue) -> ListValue:
        """Put the loose items into the buffers."""
        for item in whole.loose:
            self._require_alike([leaf.node.type for leaf in item], whole.types)
            roots = []
            for column, leaf in zip(whole.columns, item, strict=True):
                array = self._whole(column)
                value = Array(self._inference, self._blocks.present(leaf))
                box = (Span(self._trace.traced(whole.rows), 1), *whole_box(value.shape))
                roots.append(Root(updated(array, box, value).node, column, array.shape))
            self._blocks.write(roots)
            whole = whole._replace(rows=whole.rows + 1, most_rows=whole.most_rows + 1)
        return whole._replace(loose=())

    def _kept(self, item: tuple[Value, ...]) -> tuple[Value, ...]:
        if any(leaf.buffer in self._blocks.changing for leaf in item):
            raise Unfit("a list holds an array that is written")
        if any(
            leaf.python_type or any(map(self._trace.varies, leaf.node.type.shape)) for leaf in item
        ):
            raise Unfit("a list's items may differ in their shapes or their dtypes")
        return item

    def _require_alike(self, first: Sequence[Type], second: Sequence[Type]) -> None:
        if [type[:3] for type in first] != [type[:3] for type in second]:
            raise Unfit("a list's items may differ in their shapes or their dtypes")

    def _whole(self, column: Buffer) -> Array:
        type = Type(column.dtype, tuple(map(self._trace.traced, column.shape)))
        return Array(self._inference, self._inference.contents(column, type))

    def _rows_of(self, whole: ListValue, leaf: int) -> Array:
        array = self._whole(whole.columns[leaf])
        return in_box(array, (Span(0, self._trace.traced(whole.rows)), *whole_box(array.shape[1:])))

    def _taken(self, whole: ListValue, leaf: int, index: Linear) -> Value:
        if not whole.item_types:
            raise Unfit("it indexes an empty list")
        if whole.loose:
            whole = self.with_room(whole, whole.item_types, ZERO)
        row, type = sliced(self._rows_of(whole, leaf), self._trace.traced(index)), whole.types[leaf]
        buffer = new_buffer("item", type.dtype, type.shape, self._trace)
        self._blocks.write([Root(row.node, buffer, type.shape)])
        return Value(self._inference.contents(buffer, type))

    def _joined(self, function: Joined, whole: ListValue) -> Node:
        inference, types = self._inference, whole.item_types
        for item in whole.loose:
            self._require_alike([leaf.node.type for leaf in item], types)
        if len({type.shape for type in types}) != 1 or len(types[0].shape) != function.rank:
            raise Unfit("a list's items may differ in their shapes or their dtypes")
        dtype, spare = promote(*(type.dtype for type in types)), whole.length - 1
        if function.axis is None:
            if dtype is not FLOAT64 and not self._trace.proves(spare):
                raise Unfit("an array's dtype depends on whether a list is empty")
            return inference.constant(dtype.numpy.type(0))
        if not self._trace.proves(spare):
            inference.need(inference.nonnegative(spare), _NO_ITEMS)
            self._blocks.write([])
        size = self._trace.linear(types[0].shape[function.axis])
        is_total = function.is_end_to_end and not function.axis
        return inference.integer(product([size * len(types), whole.length]) if is_total else size)
