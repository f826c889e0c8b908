"""The partition hands on stores, each of which fills a buffer, in groups that share a loop."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from rtckern.ir.affine import Affine, IndexMap, broadcast_index, substituted, variables_of
from rtckern.ir.dtypes import DType
from rtckern.ir.library_call import BufferView
from rtckern.ir.lines import Line
from rtckern.ir.node import Node, lines_of, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import RESHAPE
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Work
from rtckern.ir.types import Type
from rtckern.transforms.index_space import Indexed, IndexSpace


class Source(NamedTuple):
    """A value that stages read from a buffer, from `level` on."""

    buffer: str
    level: int = 0
    number: int = 0  # orders a stage's inputs
    dtype: DType | None = None  # the buffer's, unless that is the value's own


class Call(Protocol):
    """Steps that the partition takes as they are: a library call, or the passes of a pipeline."""

    @property
    def steps(self) -> Sequence[Work]: ...

    @property
    def results(self) -> Sequence[BufferView]: ...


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
    scan: Node | None = None  # if the value is a scan or a sort, which this store is to find
    base: str | None = None  # if it updates in place: the version whose other elements stay
    # A reduction whose loop is shorter than its row takes further terms at each step of the loop,
    # and a few at the row's ends just once.
    also_at: tuple[IndexMap, ...] = ()
    ends: tuple[IndexMap, ...] = ()

    def moved(self, axes: Sequence[Affine]) -> "Store":
        """Return the store in another loop. `axes` gives its present loop's axes in terms of that
        one."""
        own_axes = variables_of(tuple(axes[axis] for axis in self.axes))
        return self._replace(
            at=substituted(self.at, axes),
            written=substituted(self.written, axes),
            axes=tuple(sorted(axis for axis in own_axes if isinstance(axis, int))),
            also_at=tuple(substituted(index, axes) for index in self.also_at),
            ends=tuple(substituted(index, axes) for index in self.ends),
        )

    @property
    def sorts(self) -> bool:
        """Tell whether it finds a sort, which only a row program can do."""
        return self.scan is not None and self.scan.op.kind is Kind.SORT

    @property
    def terms(self) -> list[Indexed]:
        return [(self.value, index) for index in (self.at, *self.also_at, *self.ends)]

    @property
    def total(self) -> Indexed:
        """Return its reduction, at the index that it finds."""
        return self.chain[0], broadcast_index(self.at, self.chain[0].type.shape)


class Group(NamedTuple):
    """The stores of one stage."""

    shape: Shape
    axes: Shape
    stores: tuple[Store, ...]
    inner: tuple[Store, ...] = ()  # those whose results it uses itself
    is_row_program: bool = False
    column_axes: Shape = ()
    segment_axes: Shape = ()
    reason: str = ""

    @property
    def is_scatter(self) -> bool:
        return self.stores[0].scatter is not None

    @property
    def updates_in_place(self) -> bool:
        """Tell whether it changes a part of a buffer. No other group may then be moved across
        it."""
        return any(store.base for store in self.stores)

    def is_per_row(self, store: Store) -> bool:
        return self.is_row_program and store.axes == self.axes and not store.scan

    def is_per_segment(self, store: Store) -> bool:
        return bool(self.segment_axes) and store.axes == self.segment_axes


class Walk:
    """The values that a group needs, in order, each at the index that it is needed at."""

    def __init__(self, group: Group, sources: Mapping[Node, Source]) -> None:
        self.space = IndexSpace(group.shape)
        self._group = group
        self._sources = sources
        stores = (*group.inner, *group.stores)
        self._own_buffers = {store.buffer for store in stores}
        self.reductions = {store.total: store for store in stores if store.chain}
        self.order = toposort(
            [root for store in group.stores for root in self.roots(store)], self.args
        )
        self.loads = [needed for needed in self.order if self.is_loaded(needed[0])]

    @property
    def lines(self) -> tuple[Line, ...]:
        """Return the user's lines whose work the group does."""
        nodes = (node for node, _ in self.order if node.op is not RESHAPE)
        computed = (node for node in nodes if not self.is_loaded(node))
        stores = self._group.stores
        scatters = (store.scatter for store in stores if store.scatter)
        return lines_of([*computed, *scatters, *(node for x in stores for node in x.chain)])

    def is_loaded(self, node: Node) -> bool:
        source = self._sources.get(node)
        return source is not None and not (source.level and source.buffer in self._own_buffers)

    def roots(self, store: Store) -> Sequence[Indexed]:
        """Return what a store computes: its value, a reduction's terms, or a scatter's value and
        position."""
        if store.scatter:
            return [(arg, store.at) for arg in store.scatter.args[1:]]
        if not (
            store.chain and (self._group.is_per_row(store) or self._group.is_per_segment(store))
        ):
            return store.terms
        (total, index), last = store.total, store.chain[-1]
        return [(last, self.space.reshaped(index, total.type.shape, last.type.shape))]

    def args(self, user: Indexed) -> list[Indexed]:
        node, _ = user
        if self.is_loaded(node):
            return []
        is_reduction = node.op.kind is Kind.REDUCTION
        return self.reductions[user].terms if is_reduction else self.space.args(user)


class Walks:
    """Walks each group once, and says what it reads."""

    def __init__(self, sources: Mapping[Node, Source]) -> None:
        self.sources = sources
        self._walks: dict[Group, Walk] = {}
        self._reads: dict[Group, list[tuple[Source, IndexMap]]] = {}

    def of(self, group: Group) -> Walk:
        if group not in self._walks:
            self._walks[group] = Walk(group, self.sources)
        return self._walks[group]

    def reads(self, group: Group) -> list[tuple[Source, IndexMap]]:
        if group not in self._reads:
            self._reads[group] = [(self.sources[node], at) for node, at in self.of(group).loads]
        return self._reads[group]

    def results_needed(self, *groups: Group) -> set[str]:
        """Return the buffers that the groups need other groups to have written."""
        loaded = {
            source.buffer for group in groups for source, _ in self.reads(group) if source.level
        }
        return loaded.union(store.base for group in groups for store in group.stores if store.base)


def written_by(*groups: Group) -> set[str]:
    return {store.buffer for group in groups for store in group.stores}
