"""Shapes and strides."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

from rtckern.config import MAX_DIMENSIONS
from rtckern.errors import BadAxis, BadType, BadValue, shown
from rtckern.ir.dtypes import DType
from rtckern.ir.sizes import as_integer, shape_neutral, varying_trace

Shape = tuple[int, ...]


VECTOR_BYTES = 16  # the widest access; an address matters to a kernel only modulo this
BUFFER_ALIGNMENT = 256  # of buffers that share an allocation, as if each had its own


class ArraySpec(NamedTuple):
    """All that the choice of a kernel needs to know about an array."""

    shape: Shape
    strides: Shape  # in bytes
    dtype: DType
    misalignment: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def distinct_bytes(self) -> int:
        """Return the bytes that the array touches. What a broadcast view repeats counts once."""
        sizes = (size for size, stride in zip(self.shape, self.strides, strict=True) if stride)
        return self.dtype.itemsize * math.prod(sizes) if self.size else 0

    @property
    def reach(self) -> tuple[int, int]:
        """Return the offsets of the first byte, and of the one after the last."""
        if not self.size:
            return 0, 0
        spans = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        return sum(min(s, 0) for s in spans), sum(max(s, 0) for s in spans) + self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        """Tell whether the elements fill one run of memory, forwards, in some order of the axes."""
        return strides_within(self) == strides_within(self.compacted())

    @property
    def is_in_c_order(self) -> bool:
        return strides_within(self) == strides_within(dense_spec(self.shape, self.dtype))

    def compacted(self) -> "ArraySpec":
        """Return the spec of a copy without gaps, in the same memory order."""
        return dense_spec(self.shape, self.dtype, memory_order(self.shape, [self.strides]))

    @property
    def has_aligned_elements(self) -> bool:
        offsets = (self.misalignment, *strides_within(self))
        return not self.size or not any(offset % self.dtype.itemsize for offset in offsets)


def dense_spec(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> ArraySpec:
    """Describe an array without gaps. `order` has its axes from slowest to fastest; the default is
    C's."""
    return ArraySpec(shape, dense_strides(shape, dtype.itemsize, order), dtype)


def dense_strides(shape: Shape, step: int, order: Sequence[int] | None = None) -> Shape:
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def reshaped_spec(spec: ArraySpec, shape: Shape) -> ArraySpec | None:
    """Describe the same elements, in C order, in another shape. Return None if strides cannot."""
    runs: list[tuple[int, int]] = []  # the size and the stride of axes that merge into one
    for size, stride in zip(spec.shape, spec.strides, strict=True):
        if size != 1:
            continues = bool(runs) and runs[-1][1] == size * stride
            runs.append((runs.pop()[0] * size if continues else size, stride))
    strides, left, stride = [0] * len(shape), 1, 0
    for axis in reversed(range(len(shape))):
        if shape[axis] != 1:
            left, stride = runs.pop() if left == 1 else (left, stride)
            if left % shape[axis]:
                return None
            strides[axis], left, stride = stride, left // shape[axis], stride * shape[axis]
    return spec._replace(shape=shape, strides=tuple(strides))


def iota_strides(shape: Any, axes: Shape | None) -> Shape:
    """Return strides that count positions along some axes, or in C order if `axes` is None."""
    along = tuple(int(axis in (axes or ())) for axis in range(len(shape)))
    return dense_strides(shape, 1) if axes is None else along


def long_sizes(shape: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple([size for size in shape if size != 1])


def strides_within(spec: ArraySpec, rank: int | None = None) -> Shape:
    """Return the strides of an array that is broadcast to `rank` dimensions. An axis of size 1 gets
    0."""
    pairs = zip(spec.shape, spec.strides, strict=True)
    strides = tuple([0 if size == 1 else stride for size, stride in pairs])
    return strides if rank is None else ((0,) * rank + strides)[len(strides) :]


def memory_order(shape: Shape, all_strides: Sequence[Shape]) -> list[int]:
    """Return the axes from slowest to fastest, as NumPy sorts them: C order wins where arrays
    disagree."""
    order: list[int] = []  # fastest first
    for axis in reversed(range(len(shape))):
        place = len(order)
        for candidate in reversed(range(len(order))):
            other = order[candidate]
            votes = [
                abs(strides[axis]) < abs(strides[other])
                for strides in all_strides
                if strides[axis] and strides[other] and 1 not in (shape[axis], shape[other])
            ]
            if not all(votes):
                break
            if votes:
                place = candidate
        order.insert(place, axis)
    return order[::-1]


def order_like(shape: Shape, models: Sequence[ArraySpec]) -> list[int]:
    """Return the memory order for a result, from those of the arrays that broadcast to it."""
    fitting = (spec for spec in models if broadcast(shape, spec.shape) == shape)
    return memory_order(shape, [strides_within(spec, len(shape)) for spec in fitting])


def broadcast(first: Shape, second: Shape) -> Shape | None:
    """Return the common shape, or None if there is none."""
    # Tuples of two lengths compare their items too, which would leave guards on traced sizes.
    if not second or (len(first) == len(second) and first == second):
        return first
    rank = max(len(first), len(second))
    pairs = list(zip(padded(first, rank), padded(second, rank), strict=True))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        return None
    return tuple(b if a == 1 else a for a, b in pairs)


def padded(shape: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """Add or drop leading ones, so that `shape` has `rank` axes."""
    return ((1,) * rank + shape)[len(shape) :]


def reduced_shape(shape: tuple[Any, ...], axes: Sequence[int], keepdims: bool) -> tuple[Any, ...]:
    sizes = [1 if axis in axes else size for axis, size in enumerate(shape)]
    return tuple(size for axis, size in enumerate(sizes) if keepdims or axis not in axes)


def resolve_axes(axis: Sequence[int] | None, rank: int) -> Shape:
    if axis is None:
        return tuple(range(rank))
    for number in axis:
        if not -rank <= number < rank:
            fix = f"use one from {-rank} to {rank - 1}" if rank else "a scalar has no axes"
            raise BadAxis(f"axis {shown(number)} is out of bounds for {rank} dimensions; {fix}")
    axes = tuple(sorted(number % rank for number in axis))
    if len(set(axes)) < len(axes):
        raise BadValue(f"axis={tuple(axis)} names an axis twice")
    return axes


def reduced_axes(axis: Shape | None, rank: int) -> Shape:
    """Resolve a reduction's axes. NumPy and torch let a 0-d array take axis 0 or -1."""
    return () if not rank and axis in ((0,), (-1,)) else resolve_axes(axis, rank)


def as_list(value: Any) -> list[Any]:
    """Return the items of a list or a tuple. Anything else, even an array, is one item."""
    return list(value) if is_sequence(value) else [value]


def read_integers(shape: Any) -> Shape:
    """Read a shape as users give it: an integer or a sequence of them."""
    try:
        is_sequence = hasattr(shape, "__iter__") and getattr(shape, "ndim", None) != 0
        entries = shape if is_sequence else [shape]  # perhaps without end
        sizes = tuple(map(as_integer, itertools.islice(entries, MAX_DIMENSIONS + 1)))
    except TypeError:
        raise BadType(f"a shape is an integer or a tuple of integers, not {shown(shape)}") from None
    if len(sizes) > MAX_DIMENSIONS:
        raise BadValue(f"the shape {shown(shape)} has over {MAX_DIMENSIONS} dimensions")
    return sizes


def read_shape(shape: Any) -> Shape:
    sizes = read_integers(shape)
    if any(size < 0 for size in sizes):
        raise BadValue(f"the shape {shown(sizes)} has a negative size")
    with shape_neutral():
        if math.prod(size or 1 for size in sizes if not varying_trace(size)) >= 1 << 59:
            raise BadValue(f"the shape {shown(sizes)} is too large to address")
    return sizes


def check_rank(shape: Shape) -> None:
    if len(shape) > MAX_DIMENSIONS:
        raise BadValue(f"an array has {len(shape)} dimensions; the most is {MAX_DIMENSIONS}")


def is_sequence(value: Any) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, tuple | list)
