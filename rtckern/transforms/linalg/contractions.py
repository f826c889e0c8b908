"""Write a contraction as a product and a sum, or as a matrix product for a library.

Generated code fuses with its neighbours, and runs at the memory's speed while each element that it
loads takes only a few multiplications. Beyond that a library's tiles and tensor cores win.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtckern.ir.routines import Product
from rtckern.ir.shapes import Shape, reduced_shape
from rtckern.ops.array import Array
from rtckern.ops.indexing.movement import along, joined
from rtckern.ops.indexing.views import transpose
from rtckern.ops.linalg.primitives import call_routine, common_shape

# These were measured on an H100 and an H200.
_MOST_SKINNY = 4  # rows or columns
_MOST_SHALLOW = 4  # terms of each sum
_MOST_SMALL = 8  # along each side of the matrices in a batch
_LEAST_LARGE = 1 << 20  # multiplications; with fewer, one more launch costs more than they do
_LEAST_WIDE = 32  # columns, for which one matrix may be repeated along a batch


class _Axes(NamedTuple):
    """The long axes of a contraction, by their part in a product of matrices."""

    batch: list[int]
    rows: list[int]
    summed: list[int]
    columns: list[int]


def computed(a: Array, b: Array, axes: Shape, has_blas: bool) -> Array:
    kept = reduced_shape(common_shape(a.shape, b.shape), axes, keepdims=True)
    if not (a.size and b.size):
        return a.full(kept)
    a, b = _presummed(a, b, axes), _presummed(b, a, axes)
    shape, roles = common_shape(a.shape, b.shape), _roles(a, b, axes)
    height, depth, width = (math.prod(shape[axis] for axis in group) for group in roles[1:])
    if min(height, width) == 1 or math.prod(shape) < _LEAST_LARGE or depth <= _MOST_SHALLOW:
        return _generated(a, b, axes).reshape(kept)
    if max(height, depth, width) <= _MOST_SMALL:
        return _generated(a, b, axes).reshape(kept)
    if min(height, width) <= _MOST_SKINNY:
        return _unrolled(a, b, axes, roles.rows if height < width else roles.columns)
    if not (has_blas and a.dtype.kind in "fc" and a.dtype.itemsize > 1):
        return _generated(a, b, axes).reshape(kept)
    is_transposed = roles.rows[-1] > roles.columns[-1]
    return _by_library(b, a, axes) if is_transposed else _by_library(a, b, axes)


def _roles(a: Array, b: Array, axes: Shape) -> _Axes:
    roles = _Axes([], [], [], [])
    for axis, (left, right) in enumerate(zip(a.shape, b.shape, strict=True)):
        if left != 1 and right != 1:
            (roles.summed if axis in axes else roles.batch).append(axis)
        elif left != 1 or right != 1:
            (roles.rows if left != 1 else roles.columns).append(axis)
    return roles


def _presummed(x: Array, other: Array, axes: Shape) -> Array:
    """Sum a factor along the axes that the other lacks, before the two are multiplied."""
    return _total(x, [axis for axis in axes if other.shape[axis] == 1])


def _total(terms: Array, axes: Sequence[int]) -> Array:
    if not (long := tuple(axis for axis in axes if terms.shape[axis] != 1)):
        return terms
    if terms.dtype.kind == "b":
        return terms.any(long, keepdims=True)
    return terms.sum(long, keepdims=True).as_dtype(terms.dtype)


def _generated(a: Array, b: Array, axes: Shape) -> Array:
    """Multiply and sum, without the axes that neither factor has. So `A @ p` and `r @ A` get the
    same loop, and can share it."""
    long = [axis for axis, size in enumerate(common_shape(a.shape, b.shape)) if size != 1]
    left, right = (x.reshape([x.shape[axis] for axis in long]) for x in (a, b))
    return _total(left * right, [long.index(axis) for axis in axes if axis in long])


def _unrolled(a: Array, b: Array, axes: Shape, short: Sequence[int]) -> Array:
    """Give each of a few rows or columns a sum of its own. One loop then finds them all, and loads
    the large factor once."""
    if not short:
        return computed(a, b, axes, has_blas=False)
    axis, *others = short

    def part(x: Array, position: int) -> Array:
        return x if x.shape[axis] == 1 else along(x, axis, position, position + 1)

    count = max(a.shape[axis], b.shape[axis])
    return joined([_unrolled(part(a, n), part(b, n), axes, others) for n in range(count)], axis)


def _by_library(a: Array, b: Array, axes: Shape) -> Array:
    shape, (batch, rows, summed, columns) = common_shape(a.shape, b.shape), _roles(a, b, axes)
    # To merge a stack of right factors into one wide matrix would copy both it and the result.
    trailing = [axis for axis in columns if axis > rows[0]]
    if not batch and math.prod(shape[axis] for axis in trailing) >= _LEAST_WIDE:
        batch, columns = [axis for axis in columns if axis < rows[0]], trailing

    def arranged(x: Array, order: list[int]) -> Array:
        moved = transpose(x, [*order, *(axis for axis in range(x.ndim) if axis not in order)])
        return moved.reshape(moved.shape[: len(order)]).broadcast_to([shape[n] for n in order])

    routine = Product(len(rows), len(summed), len(columns), a.builder.fast_math)
    factors = arranged(a, batch + rows + summed), arranged(b, batch + summed + columns)
    (product,) = call_routine(routine, *factors)
    in_order = transpose(product, np.argsort(batch + rows + columns).tolist())
    return in_order.reshape(reduced_shape(shape, axes, keepdims=True))
