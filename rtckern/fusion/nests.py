"""Choose the loops over a graph with views, and the values that are better stored than repeated.

A loop's axis is split where a reshape would otherwise need a division. A short one is unrolled
where each part takes another way through the graph, as the halves of a concatenation do.
"""

import heapq
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from rtckern.fusion.budget import can_be_stored, over_budget
from rtckern.fusion.hoisting import worth_hoisting
from rtckern.fusion.in_place import Family
from rtckern.ir.affine import (
    Affine,
    IndexMap,
    broadcast_index,
    combined,
    loop_index,
    substituted,
    variables_of,
)
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import ALONG_ROWS, KEEP_ROWS, Kind, Op
from rtckern.ir.primitives import (
    BROADCAST,
    CONVERT,
    EXTEND,
    FINAL,
    RESHAPE,
    ROUTINE,
    SCATTER,
    STORE,
    UPDATE,
    VIEW,
)
from rtckern.ir.shapes import Shape, long_sizes
from rtckern.transforms.index_space import Cut, IndexSpace

_MOST_COPIES = 16  # of a loop's body
_MOST_TERMS = 8  # the same, along a reduced axis
_MOST_CHANNELS = 4
# Both count nodes. Storing a value and loading it again costs about as much as the first. The
# second bounds the size of a kernel.
_MOST_REPEATED, _MOST_BUILT = 64, 2048

_Needs = dict[Node, dict[IndexMap, None]]  # the indices at which a loop needs each value


class Nest(NamedTuple):
    """A loop that visits each element of some shape once."""

    shape: Shape
    axes: Shape  # those that are reduced
    indices: tuple[IndexMap, ...]  # into that shape, for each copy of the body

    @classmethod
    def plain(cls, shape: Shape, axes: Shape = ()) -> "Nest":
        return cls(shape, axes, (loop_index(shape),))

    def split(self, cut: Cut) -> "Nest":
        axis, size = cut.axis, _size(self.shape[cut.axis : cut.axis + 1])
        shape = (*self.shape[:axis], cut.parts, size // cut.parts, *self.shape[axis + 1 :])
        new = loop_index(shape)
        both = combined([(new[axis], size // cut.parts), (new[axis + 1], 1)])
        axes = tuple(n for n in range(len(shape)) if n - (n > axis) in self.axes)
        old = (*new[:axis], both, *new[axis + 2 :])
        return Nest(shape, axes, tuple(substituted(index, old) for index in self.indices))

    def unrolled(self, cut: Cut) -> "Nest":
        axis, each = cut.axis, _size(self.shape[cut.axis : cut.axis + 1]) // cut.parts
        shape = (*self.shape[:axis], each, *self.shape[axis + 1 :])
        new, (step, gap) = loop_index(shape), (cut.parts, 1) if cut.take_turns else (1, each)
        parts = [combined([(new[axis], step)], number * gap) for number in range(cut.parts)]
        olds = [(*new[:axis], part, *new[axis + 1 :]) for part in parts]
        indices = tuple(substituted(index, old) for index in self.indices for old in olds)
        return Nest(shape, tuple(n for n in self.axes if shape[n] != 1), indices)

    def can_unroll(self, cut: Cut, has_totals: bool) -> bool:
        """A loop that has totals may join a row program, whose threads share each row."""
        if cut.axis in self.axes:
            is_left = len(self.axes) > 1 or cut.parts != self.shape[cut.axis]
            return is_left and cut.parts * len(self.indices) <= _MOST_TERMS
        most = _MOST_CHANNELS if self.axes or has_totals else _MOST_COPIES
        return cut.parts * len(self.indices) <= most


class Nests:
    """Chooses the loop for each value of a lowered graph, and the values to store."""

    def __init__(self, order: Sequence[Node], families: Sequence[Family]) -> None:
        self.stored = {node for family in families for node in _stored_for(family)}
        self._in_place = {version for family in families for version in family.versions}
        self.stored.update(family.base for family in families if family.owns_base)
        self.stored |= over_budget(order, self._in_place)
        self.stored |= worth_hoisting(order) - self._in_place
        self._bases = {
            family.versions[0] for family in families if not (family.is_loaded or family.owns_base)
        }
        # For a value that is stored since it is needed at several indices: its op and their count.
        self._repeats: dict[Node | None, tuple[Op, int]] = {}
        self._known: dict[Any, Nest] = {}
        self._is_broadcast: dict[Node, bool] = {}  # whether some loop has an axis that it lacks
        self._moves = any(node.op.kind is Kind.MOVEMENT or _regroups(node) for node in order)
        if not self._moves:
            return
        self._order = order
        self._places = {node: place for place, node in enumerate(order)}
        self._padded = _padded_copies(order)
        self._joined = _joined_values(order)
        self._costs: dict[Node, int] = {}
        for place, node in enumerate(order):
            cost = min(self._cost(node), place + 1)
            self._costs[node] = _MOST_BUILT if node.op is FINAL else cost
        self._is_open = True
        for node in reversed(order):
            self._nest_all_of(node)
        self._is_open = False

    def is_computed_once(self, value: Node) -> bool:
        """Tell whether no loop is known to repeat a value. Unrolled copies of a body share it."""
        return not self._is_broadcast.get(value, True)

    def of_store(self, value: Node, shape: Shape) -> Nest:
        return self._nest((value,), shape, (), may_unroll=True)

    def of_temporary(self, value: Node) -> Nest:
        self.stored.add(value)  # so that the survey of a later one stops here
        return self._nest((value,), value.type.shape, (), may_unroll=True, computes=value)

    def of_rows(self, node: Node) -> Nest:
        """Return the loop of a reduction, a scan or a sort."""
        shape, axes = node.args[0].type.shape, node.attrs["axis"]
        is_plain = node.op.kind is Kind.REDUCTION and node.type.dtype.kind != "V"
        return self._nest(node.args, shape, axes, may_unroll=is_plain)

    def of_scatter(self, node: Node) -> Nest:
        return self._nest(node.args[1:], node.args[1].type.shape, ())

    def _nest_all_of(self, node: Node) -> None:
        if node.op is STORE or node in self._bases:
            self.of_store(node.args[0], node.type.shape)
        if node.op is SCATTER:
            self.of_scatter(node)
        elif node in self._in_place:
            self.of_store(node.args[1], node.args[1].type.shape)
        elif node.op.kind in ALONG_ROWS:
            self.of_rows(node)
        elif node in self.stored:
            self.of_temporary(node)

    def _nest(
        self,
        values: Sequence[Node],
        shape: Shape,
        axes: Shape,
        *,
        may_unroll: bool = False,
        computes: Node | None = None,
    ) -> Nest:
        nest, key = Nest.plain(shape, axes), (*values, shape, axes, computes)
        while self._moves and 0 not in shape and key not in self._known:
            space = IndexSpace(nest.shape)
            stored, needed = self._survey(space, nest, values, computes)
            kinds = {node.op.kind for node in needed}
            # A scan or a sort cannot be folded, so what may join one keeps its axes.
            unrolls = space.unrolls if may_unroll and kinds.isdisjoint(KEEP_ROWS) else ()
            has_totals = Kind.REDUCTION in kinds
            if space.splits:
                nest = nest.split(space.splits[0])
            elif cuts := [unroll for unroll in unrolls if nest.can_unroll(unroll, has_totals)]:
                nest = nest.unrolled(cuts[0])
            else:
                self._known[key] = nest
                if self._is_open:
                    self.stored.update(stored)
                    self._note_broadcasts(needed, nest.shape)
        return self._known.get(key, nest)

    def _note_broadcasts(self, needed: _Needs, loop: Shape) -> None:
        rank = len(long_sizes(loop))
        for node, indices in needed.items():
            lacks_axis = any(len(variables_of(index)) < rank for index in indices)
            self._is_broadcast[node] = lacks_axis or self._is_broadcast.get(node, False)

    def _survey(
        self, space: IndexSpace, nest: Nest, values: Sequence[Node], computes: Node | None
    ) -> tuple[list[Node], _Needs]:
        """Return the values to store, and all that are needed. Each node comes after all
        its users, so its indices are known, and the walk can stop before they multiply."""
        needed: _Needs = {}
        waiting: list[int] = []

        def need(node: Node, index: IndexMap) -> None:
            if node not in needed:
                heapq.heappush(waiting, -self._places[node])
            needed.setdefault(node, {})[index] = None

        for value in values:
            for index in nest.indices:
                need(value, broadcast_index(index, value.type.shape))
        stored, picked = list[Node](), list[Cut]()
        while waiting:
            node = self._order[-heapq.heappop(waiting)]
            indices = list(needed[node])
            picked += _picked_apart(node, indices, space)
            if node is not computes and (self._ends_stage(node) or node in self.stored):
                continue
            if node is not computes and self._is_worth_storing(node, indices, nest.shape, computes):
                self._repeats[node] = node.op, len(indices)
                stored.append(node)
                continue
            for index in indices:
                for arg in space.args((node, index)):
                    need(*arg)
        # What needs a row's total keeps the axes that count the rows, so that it can join them.
        totals = (at for node in needed if node.op.kind is Kind.REDUCTION for at in needed[node])
        of_rows = {axis for index in totals for axis in variables_of(index)}
        space.unrolls += [cut for cut in picked if cut.axis not in of_rows]
        return stored, needed

    def _ends_stage(self, node: Node) -> bool:
        return node in self._in_place or node.op.kind in ALONG_ROWS or node.op is ROUTINE

    def _is_worth_storing(
        self, node: Node, indices: Sequence[IndexMap], loop: Shape, user: Node | None
    ) -> bool:
        copies = len(indices)
        if copies == 1 or not can_be_stored(node) or node.op in _FREE or node in self._padded:
            return False
        times = min(copies, copies * _size(loop) / max(_size(node.type.shape), 1))
        if times <= 1 and node in self._joined:
            return False  # Each copy takes another part, which is judged by itself.
        cost = self._costs[node]
        # The first of several time steps is cheap enough to fuse, but then needs its own kernel.
        is_step = self._repeats.get(user) == (node.op, copies)
        if is_step and cost > copies and user and user.type == node.type:
            return True
        return (times - 1) * cost > _MOST_REPEATED or (copies - 1) * cost > _MOST_BUILT

    def _cost(self, node: Node) -> int:
        """Estimate how many nodes it takes to compute one element. What is shared counts again."""
        if self._ends_stage(node) or not node.args:
            return int(bool(node.type.shape))
        # An operand that is broadcast is shared by neighbouring elements, or else stored by itself.
        is_pointwise, shape = node.op.kind is Kind.POINTWISE, node.type.shape
        costs = [
            min(self._costs[arg], 1)
            if is_pointwise and arg.type.shape != shape
            else self._costs[arg]
            for arg in set(node.args)
        ]
        return max(costs) + 1 if node.op is UPDATE else sum(costs) + (node.op not in _FREE)


_FREE = (VIEW, RESHAPE, BROADCAST)


def _picked_apart(node: Node, indices: Sequence[IndexMap], space: IndexSpace) -> Iterator[Cut]:
    """Yield the axes to unroll if a value is needed at each place along a short axis, as in an
    unrolled reduction. They are the loop's axes that run along that one too, and a last axis of a
    few channels."""
    size: Any
    for size, along in zip(node.type.shape, zip(*indices, strict=True), strict=True):
        if 1 < size <= len(indices) and all(Affine(n) in along for n in range(size)):
            for axis, extent in enumerate(space.shape):
                are_channels = axis == len(space.shape) - 1 and 1 < extent <= _MOST_CHANNELS
                if are_channels or (extent == size and Affine.of(axis) in along):
                    yield Cut(axis, extent)


def _padded_copies(order: Sequence[Node]) -> set[Node]:
    """Return the nodes that only rearrange and pad one computed value, which arithmetic uses too.

    That value is stored in their place. Otherwise each time step would redo all before it."""
    computed_with = {arg for node in order if not _only_moves(node) for arg in node.args}
    origins: dict[Node, set[Node]] = {}
    for node in order:
        if _only_moves(node):
            sources = set[Node]().union(*[origins[arg] for arg in node.args])
            origins[node] = sources if len(sources) < 2 else {node}
        else:
            origins[node] = {node} if node.type.shape else set()
    return {
        node
        for node, sources in origins.items()
        if any(source is not node and source.args and source in computed_with for source in sources)
    }


def _joined_values(order: Sequence[Node]) -> set[Node]:
    """Return the short rows that are joined from parts, as those of small matrices are, and what
    follows from them element by element."""
    joined: set[Node] = set()
    for node in order:
        follows = node.op.kind is Kind.POINTWISE or node.op is CONVERT
        is_join = node.op is UPDATE and node.attrs["fills"]
        has_parts = is_join or (follows and not joined.isdisjoint(node.args))
        if has_parts and node.type.shape[-1] <= _MOST_CHANNELS:
            joined.add(node)
    return joined


def _only_moves(node: Node) -> bool:
    return node.op in (*_FREE, EXTEND, UPDATE)


def _regroups(node: Node) -> bool:
    return node.op is RESHAPE and not is_unit_reshape(node)


def is_unit_reshape(node: Node) -> bool:
    """Tell whether it only adds and drops axes of size 1."""
    return node.op is RESHAPE and long_sizes(node.type.shape) == long_sizes(node.args[0].type.shape)


def _size(shape: Any) -> int:
    return math.prod(shape)


def _stored_for(family: Family) -> Iterator[Node]:
    """Yield the values that a scatter takes from its own array.

    To store them first is less work than to save that whole array from the scatter."""
    is_base_held = family.is_loaded or family.owns_base
    members = {family.base, *family.versions} if is_base_held else set(family.versions)
    for version in family.versions:
        reads_buffer = version is not family.versions[0] or family.is_loaded
        if version.op is SCATTER and reads_buffer:
            cone = toposort([version.args[1]], lambda node: () if node in members else node.args)
            if not members.isdisjoint(cone):
                yield version.args[1]
