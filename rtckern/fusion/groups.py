"""The partition hands on stores, each of which fills a buffer, in groups that share a loop."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.affine import Affine, IndexMap, broadcast_index, substituted
from rtckern.ir.dtypes import DType
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.shapes import Shape
from rtckern.ir.types import Type
from rtckern.transforms.index_space import Indexed, IndexSpace


class Source(NamedTuple):
    """A value that stages read from a buffer, from `level` on."""

    buffer: str
    level: int = 0
    number: int = 0  # orders a stage's inputs
    dtype: DType | None = None  # the buffer's, unless that is the value's own


class Store(NamedTuple):
    """Fills a buffer with `value`, or with what a reduction and its epilogue make of it."""

    buffer: str
    type: Type
    value: Node
    at: IndexMap  # where the value is needed
    written: IndexMap
    axes: Shape = ()  # of the loop, that it is reduced over, scanned or the same along
    chain: tuple[Node, ...] = ()  # the reduction, and then its epilogue
    scatter: Node | None = None  # if the value goes to positions of its own
    scan: Node | None = None  # if the value is one, which this store is to find
    base: str | None = None  # if it updates in place: the version whose other elements stay

    def moved(self, axes: Sequence[Affine]) -> "Store":
        """Return the store in another loop. `axes` gives its present loop's axes in terms of that
        one."""
        return self._replace(at=substituted(self.at, axes), written=substituted(self.written, axes))


class Group(NamedTuple):
    """The stores of one stage."""

    level: int
    shape: Shape
    axes: Shape
    stores: tuple[Store, ...]
    inner: tuple[Store, ...] = ()  # those whose results a row program or a scan uses itself
    column_axes: Shape = ()
    reason: str = ""

    @property
    def is_scatter(self) -> bool:
        return self.stores[0].scatter is not None

    @property
    def updates_in_place(self) -> bool:
        """Tell whether it changes a part of a buffer. No other group may then be moved across
        it."""
        return any(store.base for store in self.stores)

    @property
    def is_scan(self) -> bool:
        return any(store.scan for store in (*self.inner, *self.stores))


class Walk:
    """The values that a group needs, in order, each at the index that it is needed at."""

    def __init__(self, group: Group, sources: Mapping[Node, Source]) -> None:
        self.space = IndexSpace(group.shape)
        self._group = group
        self._sources = sources
        stores = (*group.inner, *group.stores)
        self._own_buffers = {store.buffer for store in stores}
        self._reduced = {store.chain[0]: (store.value, store.at) for store in stores if store.chain}
        self.order = toposort(
            [root for store in group.stores for root in self.roots(store)], self.args
        )
        self.loads = [needed for needed in self.order if self.is_loaded(needed[0])]

    def is_loaded(self, node: Node) -> bool:
        source = self._sources.get(node)
        return source is not None and not (source.level and source.buffer in self._own_buffers)

    def is_per_row(self, store: Store) -> bool:
        return bool(self._group.inner) and store.axes == self._group.axes and not store.scan

    def roots(self, store: Store) -> Sequence[Indexed]:
        """Return what a store computes: its value and, for a scatter, its position."""
        if store.scatter:
            return [(arg, store.at) for arg in store.scatter.args[1:]]
        if not (store.chain and self.is_per_row(store)):
            return [(store.value, store.at)]
        total, last = store.chain[0].type.shape, store.chain[-1]
        index = broadcast_index(store.at, total)
        return [(last, self.space.reshaped(index, total, last.type.shape))]

    def args(self, user: Indexed) -> list[Indexed]:
        node, _ = user
        if self.is_loaded(node):
            return []
        return [self._reduced[node]] if node.op.kind is Kind.REDUCTION else self.space.args(user)
