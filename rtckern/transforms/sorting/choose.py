"""The pass that chooses how each sort runs, from its length and from how much of it is read.

It comes after gradients and batching, which see each sort as one node.
"""

from collections.abc import Callable, Sequence
from typing import Any

from rtckern.ir.dtypes import UINT64
from rtckern.ir.geometry import box_at
from rtckern.ir.node import Node, rewritten, toposort
from rtckern.ir.primitives import GATHER, VIEW
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array, expand
from rtckern.ops.indexing.movement import updated
from rtckern.ops.indexing.views import moveaxis
from rtckern.ops.sorting import ranks
from rtckern.ops.sorting.keys import in_words, keys_of, values_of
from rtckern.ops.sorting.merging import is_short_list, longest_run, sorted_keys
from rtckern.ops.sorting.positions import first_positions, is_found_by_groups, positions_in_order
from rtckern.ops.sorting.primitives import (
    SORTED_POSITIONS,
    SORTED_VALUES,
    flipped,
    picked,
)
from rtckern.transforms.sorting.uses import Use, Uses
from rtckern.util.forking import cached_property

_MOST_PICKS = 9  # ranks that are each found by itself: two for each of four quantiles, and the last
_MOST_BY_DIGITS = 5  # of those, since each reads the row several times
_LEAST_RUNS_BY_DIGITS = 32  # A row of fewer takes fewer launches to sort.


@shape_neutral()
def with_chosen_sorts(inference: Any, roots: Sequence[Node]) -> list[Node]:
    uses, sorts, picked_from = Uses(toposort(roots)), dict[Node, _Sort](), dict[Node, _Sort]()

    def sort_of(node: Node, x: Node) -> _Sort:
        if node not in sorts:
            sorts[node] = _Sort(node, Array(inference, x), uses.of(node))
        return sorts[node]

    def chosen(node: Node, args: Sequence[Node]) -> Node | None:
        if node.op in (SORTED_VALUES, SORTED_POSITIONS):
            sort = sort_of(node, args[0])
            if positions := uses.positions_for(node):
                sort.fetch_by(sort_of(positions, args[0]))
            if (result := expand(inference, lambda: sort.result, {})) is None:
                picked_from.update(dict.fromkeys(sort.use.picks, sort))
            return result
        if (sort_read := picked_from.get(node)) is None:
            return None
        if node.op is GATHER:
            return expand(inference, sort_read.at, {"rank": args[1]})
        rank = node.attrs["strides"].offsets[sort_read.axis]
        value = expand(inference, sort_read.at, {"rank": rank})
        whole = inference.broadcast(value, args[0].type.shape)
        return inference.add(VIEW, (whole,), node.attrs, node.type)

    return rewritten(roots, chosen, inference.add)


class _Sort:
    def __init__(self, node: Node, x: Array, use: Use) -> None:
        (self.axis,) = node.attrs["axis"]
        self.use = use
        self._gives_positions = node.op is SORTED_POSITIONS
        self._x = moveaxis(x, self.axis, -1)
        self._last, self._size = x.ndim - 1, x.shape[self.axis]
        self._positions: _Sort | None = None

    def fetch_by(self, positions: "_Sort") -> None:
        """Have the values fetched by positions that are found anyway."""
        self._positions = positions

    @cached_property
    def result(self) -> Array | None:
        """Return the sorted array, or None if its readers are to get their ranks from `at`.

        The ranks that nothing reads may hold anything. It is built only once, because the loops of
        a long sort would not be merged with those of a copy."""
        x, size = self._x, self._size
        if size < 2 or not x.size:
            return moveaxis(x.positions(self._last) if self._gives_positions else x, -1, self.axis)
        if self._positions and (positions := self._positions.result) is not None:
            return picked(moveaxis(x, -1, self.axis), positions, self.axis)
        from_first, from_last = self.use.ranks.last + 1, size - self.use.ranks.start
        count, is_falling = min(from_first, from_last), from_last < from_first
        key_bytes = UINT64.itemsize if self._gives_positions else x.dtype.itemsize
        if is_found_by_groups(count, size, key_bytes):
            result = self._with_first(count, is_falling=is_falling)
        elif self._can_pick():
            return None
        elif is_short_list(count, size):
            result = self._whole(count, is_falling=is_falling)
        else:
            result = self._whole(size, is_falling=self.use.is_backwards)
        return moveaxis(result, -1, self.axis)

    def at(self, rank: Array | int) -> Array:
        """Return one rank of each row, on an axis of size 1."""
        x, wanted = self._x, self.use.ranks.last + 1
        if isinstance(rank, Array):
            shape = moveaxis(x.full((*x.shape[:-1], 1)), -1, self.axis).shape
            rank = moveaxis(rank.broadcast_to(shape), self.axis, -1)
        if self._gives_positions:
            value = ranks.in_sorted(self._whole(wanted, is_falling=False), rank)
        elif self._size <= ranks.LONGEST_IN_THREAD:
            value = ranks.by_network(x, rank)
        elif not isinstance(rank, Array) and rank in (0, self._size - 1):
            value = ranks.at_end(x, is_last=rank > 0)
        elif self._size <= longest_run(keys := in_words(keys_of(x))):
            value = values_of(ranks.in_sorted(sorted_keys(keys, wanted), rank), x.dtype)
        else:
            value = values_of(ranks.by_digits(keys_of(x), rank), x.dtype)
        return moveaxis(value, -1, self.axis)

    def _can_pick(self) -> bool:
        count, run = len(self.use.picks), longest_run(in_words(keys_of(self._x)))
        if self._size <= ranks.LONGEST_IN_THREAD and not self._gives_positions:
            return count > 0
        if self._size <= run:
            return 0 < count <= _MOST_PICKS
        is_long = self._size > _LEAST_RUNS_BY_DIGITS * run
        return is_long and 0 < count <= _MOST_BY_DIGITS and not self._gives_positions

    def _whole(self, wanted: int, *, is_falling: bool) -> Array:
        """Sort whole rows, of which the first ranks are `wanted`, or the last. For the last, that
        is a falling sort which is flipped. Readers that go backwards cancel the flip, so each
        element is read where it is found."""
        if self._gives_positions:
            return self._positions_by(positions_in_order, wanted, is_falling=is_falling)
        keys = in_words(keys_of(self._x))
        if is_falling:
            return values_of(flipped(~sorted_keys(~keys, wanted), self._last), self._x.dtype)
        return values_of(sorted_keys(keys, wanted), self._x.dtype)

    def _positions_by(self, find: Callable[..., Array], count: int, *, is_falling: bool) -> Array:
        if not is_falling:
            return find(self._x, count, is_falling=False)
        # Of equal values the latest has the highest rank, so it must be met first.
        from_the_end = find(flipped(self._x, self._last), count, is_falling=True)
        return flipped(self._x.number(self._size - 1) - from_the_end, self._last)

    def _with_first(self, count: int, *, is_falling: bool) -> Array:
        """Return rows in which only the first `count` ranks are right, or only the last."""
        x, last = self._x, self._last
        positions = self._positions_by(first_positions, count, is_falling=is_falling)
        part = positions if self._gives_positions else picked(x, positions, last)
        box = box_at(part.shape, last, self._size - count if is_falling else 0)
        return updated(part.full(x.shape), box, part, is_filling=True)
