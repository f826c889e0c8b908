"""Find out how much of a sorted row a graph reads."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from rtckern.ir.geometry import Box, Span, hull_of, whole_box
from rtckern.ir.node import Node
from rtckern.ir.op import Kind
from rtckern.ir.primitives import GATHER, VIEW
from rtckern.ops.sorting.primitives import SORTED_POSITIONS


class Use(NamedTuple):
    ranks: Span  # holds all that are read
    is_backwards: bool  # whether every reader goes from the greatest to the least
    picks: list[Node]  # the readers, if each takes just one rank of each row


class Uses:
    def __init__(self, order: Sequence[Node]) -> None:
        self._users: dict[Node, list[Node]] = defaultdict(list)
        sorted_arrays: dict[Node, None] = {}  # the sorts and their views
        for node in order:
            for arg in dict.fromkeys(node.args):
                self._users[arg].append(node)
            if node.op.kind is Kind.SORT or (node.op is VIEW and node.args[0] in sorted_arrays):
                sorted_arrays[node] = None
        self._boxes: dict[Node, Box] = {}  # of those that only views read
        for node in reversed(sorted_arrays):
            if all(user.op is VIEW for user in self._users[node]):
                self._boxes[node] = reduce(hull_of, map(self._read_by, self._users[node]))

    def of(self, sort: Node) -> Use:
        (axis,), users = sort.attrs["axis"], self._users[sort]
        is_backwards = all(
            user.op is VIEW and min(user.attrs["strides"].steps[axis], default=0) < 0
            for user in users
        )
        picks = users if all(_takes_one_rank(user, sort, axis) for user in users) else []
        return Use(self._box(sort)[axis], is_backwards, picks)

    def positions_for(self, sort: Node) -> Node | None:
        """Return the sort that finds the positions of all the values that this one is read for."""
        for other in self._users[sort.args[0]]:
            if other.op is SORTED_POSITIONS and other is not sort and other.attrs == sort.attrs:
                wanted, offered = self.of(sort).ranks, self.of(other).ranks
                return (
                    other if offered.start <= wanted.start and wanted.last <= offered.last else None
                )
        return None

    def _box(self, node: Node) -> Box:
        return self._boxes.get(node) or whole_box(node.type.shape)

    def _read_by(self, view: Node) -> Box:
        """Return the box of a view's argument that holds all that is read through it."""
        spans = []
        for offset, steps in zip(*view.attrs["strides"], strict=True):
            pairs = zip(steps, self._box(view), strict=True)
            ends = [(step * span.start, step * span.last) for step, span in pairs if step]
            low, high = offset + sum(map(min, ends)), offset + sum(map(max, ends))
            spans.append(Span(low, high - low + 1))
        return tuple(spans)


def _takes_one_rank(user: Node, sort: Node, axis: int) -> bool:
    if user.op is VIEW:
        return not any(user.attrs["strides"].steps[axis])
    if user.op is not GATHER or sort in user.args[1:]:
        return False
    shape: Any = sort.type.shape
    follows_rows = user.attrs["axes"] == tuple(None if n == axis else n for n in range(len(shape)))
    return follows_rows and user.type.shape == (*shape[:axis], 1, *shape[axis + 1 :])
