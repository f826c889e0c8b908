"""Slices, boxes and moved axes, as arithmetic on sizes. `range` and NumPy would pin a traced
one."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.ir.sizes import varying_trace


class Span(NamedTuple):
    """A range of indices with equal steps."""

    start: int
    size: int
    step: int = 1

    @classmethod
    def of(cls, key: slice, size: Any) -> "Span":
        """Return the indices that a slice takes of an axis."""
        step = 1 if key.step is None else operator.index(key.step)
        if not step:
            raise ValueError("slice step cannot be zero")
        if trace := varying_trace(key.start, key.stop, size):
            return trace.span(key.start, key.stop, step, size)
        low, high = (0, size) if step > 0 else (-1, size - 1)

        def bound(given: Any, default: Any) -> Any:
            if given is None:
                return default
            return max(given + size, low) if given < 0 else min(given, high)

        start, stop = (low, high) if step > 0 else (high, low)
        start, stop = bound(key.start, start), bound(key.stop, stop)
        distance = stop - start if step > 0 else start - stop
        return cls(start, (distance + abs(step) - 1) // abs(step) if distance > 0 else 0, step)

    @property
    def last(self) -> int:
        return self.start + (self.size - 1) * self.step


Box = tuple[Span, ...]  # with positive steps


def whole_box(shape: Sequence[int]) -> Box:
    return tuple([Span(0, size) for size in shape])


def box_at(shape: Sequence[int], axis: int, start: int) -> Box:
    """Return the box of an array of `shape` that begins at `start` along one axis."""
    return tuple([Span(start if n == axis else 0, size) for n, size in enumerate(shape)])


def box_shape(box: Sequence[Span]) -> tuple[int, ...]:
    return tuple([span.size for span in box])


def axis_order(rank: int, reorder: Callable[..., Any], *axes: Any) -> tuple[int, ...]:
    """Return the permutation that a function such as `np.moveaxis` makes. That checks `axes`
    too."""
    return reorder(np.lib.stride_tricks.as_strided(0, (1,) * rank, range(rank)), *axes).strides


def with_new_axes(shape: Sequence[Any], axes: Sequence[int], size: Any = 1) -> tuple[Any, ...]:
    """Insert new axes into a shape. `axes` are positions in the result."""
    rank, old = len(shape) + len(axes), iter(shape)
    axes = [axis % rank for axis in axes]
    return tuple(size if n in axes else next(old) for n in range(rank))


def skipped_axes(key: Sequence[Any], rank: int) -> int:
    """Count the axes that a basic key leaves to its ellipsis, or leaves out at its end."""
    if sum(part is ... for part in key) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if _indexed_axes(key) > rank:
        raise too_many_indices(key, rank)
    return rank - _indexed_axes(key)


def too_many_indices(key: Sequence[Any], rank: int) -> IndexError:
    return IndexError(
        f"too many indices for array: array is {rank}-dimensional, "
        f"but {_indexed_axes(key)} were indexed"
    )


def _indexed_axes(key: Sequence[Any]) -> int:
    return sum(part is not None and part is not ... for part in key)


def are_apart(first: Box, second: Box) -> bool:
    """Tell whether one box ends before the other begins, along some axis."""
    return any(a.last < b.start or b.last < a.start for a, b in zip(first, second, strict=True))


def are_tiles_of(boxes: Sequence[Box], shape: Sequence[int]) -> bool:
    """Tell whether some boxes hold each element of an array just once."""

    def alternate(first: Box, second: Box) -> bool:
        spans = zip(first, second, strict=True)
        return any(a.step == b.step and (a.start - b.start) % a.step for a, b in spans)

    pairs = itertools.combinations(boxes, 2)
    is_enough = sum(math.prod(box_shape(box)) for box in boxes) == math.prod(shape)
    return is_enough and all(are_apart(*pair) or alternate(*pair) for pair in pairs)


def hull_of(first: Box, second: Box) -> Box:
    """Return the smallest box without gaps that holds both."""
    ends = [
        (min(a.start, b.start), max(a.last, b.last)) for a, b in zip(first, second, strict=True)
    ]
    return tuple(Span(start, last - start + 1) for start, last in ends)
