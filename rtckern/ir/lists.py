"""A list as a script's variable holds it, and the functions that its host calls apply to it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadValue
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.types import Type

Item = tuple[Any, ...]  # flat, of numbers and arrays


@dataclass(eq=False)
class Rows:
    """The items that a compiled loop has appended. Each leaf of theirs is a row of one array."""

    columns: Sequence[Any]
    types: Sequence[Type]
    take: Callable[[Any, int, Type], Any]  # It gives one row, as a variable would hold it.

    def __getitem__(self, index: int) -> Item:
        pairs = zip(self.columns, self.types, strict=True)
        return tuple(self.take(column, index, type) for column, type in pairs)


class Appended(NamedTuple):
    """The first `length` of some items, which the list's longer versions share."""

    shared: list[Item] | Rows
    length: int

    @property
    def items(self) -> list[Item]:
        return [self.shared[index] for index in range(self.length)]

    @property
    def leaf_types(self) -> list[tuple[tuple[int, ...], np.dtype[Any]]]:
        """Return each shape and dtype that its leaves have. Those of Rows come only once."""
        if isinstance(self.shared, Rows):
            return [(each.shape, each.dtype.numpy) for each in self.shared.types if self.length]
        leaves = (leaf for item in self.items for leaf in item)
        return [
            (getattr(x, "shape", ()), as_dtype(getattr(x, "dtype", type(x))).numpy) for x in leaves
        ]

    def extended(self, items: Sequence[Item]) -> "Appended":
        is_newest = isinstance(self.shared, list) and len(self.shared) == self.length
        shared: Any = self.shared if is_newest else self.items
        shared.extend(items)
        return Appended(shared, len(shared))


@dataclass(frozen=True)
class Join:
    """Makes a list of its arguments."""

    counts: tuple[int | None, ...]  # for each part: the leaves of an item, or None for a list

    def __call__(self, *given: Any) -> Appended:
        whole, rest = Appended([], 0), iter(given)
        for count in self.counts:
            if count is not None:
                whole = whole.extended([tuple(next(rest) for _ in range(count))])
            else:
                whole = whole.extended(next(rest).items) if whole.length else next(rest)
        return whole


@dataclass(frozen=True)
class Length:
    def __call__(self, whole: Appended) -> int:
        return whole.length


@dataclass(frozen=True)
class Take:
    """Gives one leaf of an item."""

    leaf: int

    def __call__(self, whole: Appended, index: int) -> Any:
        return whole.shared[range(whole.length)[index]][self.leaf]


@dataclass(frozen=True)
class Joined:
    """Gives the size along an `axis` of a list's arrays, or without one a zero of their dtype."""

    axis: int | None
    rank: int
    is_end_to_end: bool
    may_be_empty: bool

    def __call__(self, whole: Appended) -> Any:
        types = whole.leaf_types
        shapes = [shape for shape, _ in types]
        if not (shapes or self.may_be_empty or self.axis is None):
            raise BadValue("a list that has no items does not tell the shape of an array")
        are_alike = len({shape[self.is_end_to_end :] for shape in shapes}) <= 1
        if not are_alike or any(len(shape) != self.rank for shape in shapes):
            raise BadValue(
                f"a list's arrays have the shapes {sorted(set(shapes))}, which do not join"
            )
        if self.axis is None:
            return np.result_type(*{dtype for _, dtype in types} or [float]).type(0)
        if self.axis or not self.is_end_to_end:
            return int(shapes[0][self.axis])
        repeats = whole.length if isinstance(whole.shared, Rows) else 1
        return repeats * int(sum(shape[0] for shape in shapes))
