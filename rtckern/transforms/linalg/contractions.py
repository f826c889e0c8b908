"""Write a contraction as a product and a sum, or as a matrix product for a library.

Generated code fuses with its neighbours, and runs at the memory's speed while each element that it
loads takes only a few multiplications. Beyond that a library's tiles and tensor cores win.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtckern.ir.node import Node
from rtckern.ir.op import Kind
from rtckern.ir.primitives import OPERAND
from rtckern.ir.routines import Product
from rtckern.ir.shapes import Shape, dense_spec, memory_order, reduced_shape
from rtckern.ir.views import bases_of, moved
from rtckern.ops.array import Array
from rtckern.ops.indexing.movement import along, joined
from rtckern.ops.indexing.views import transpose
from rtckern.ops.linalg.primitives import call_routine, common_shape
from rtckern.transforms.call_type import CallType

# These were measured on an H200.
_LEAST_LARGE = 1 << 23  # multiplications; fewer take less time than it does to call a library
_MOST_SHALLOW = 4  # terms of each sum
_MOST_SMALL = 16  # the same, if there are also so few rows or columns
_MOST_SKINNY = 8  # rows or columns
_MOST_GATHERED = 3  # of those, if their elements are interleaved in memory
_MOST_CACHED = 128 << 10  # bytes of a skinny factor, which each processor reads again and again
_LEAST_WIDE = 32  # columns, for which one matrix may be repeated along a batch


class _Axes(NamedTuple):
    """The long axes of a contraction, by their part in a product of matrices."""

    batch: list[int]
    rows: list[int]
    summed: list[int]
    columns: list[int]


def computed(a: Array, b: Array, axes: Shape, call: CallType) -> Array:
    kept = reduced_shape(common_shape(a.shape, b.shape), axes, keepdims=True)
    if not (a.size and b.size):
        return a.full(kept)
    a, b = _presummed(a, b, axes), _presummed(b, a, axes)
    if call.is_in_nest:
        return _generated(a, b, axes)
    shape, roles = common_shape(a.shape, b.shape), _roles(a, b, axes)
    height, depth, width = (math.prod(shape[axis] for axis in group) for group in roles[1:])
    narrow, wide = sorted((height, width))
    is_small = depth <= _MOST_SHALLOW or max(narrow, depth) <= _MOST_SMALL or wide <= _MOST_SKINNY
    if narrow == 1 or math.prod(shape) < _LEAST_LARGE or is_small:
        return _generated(a, b, axes)
    if narrow <= _MOST_SKINNY:
        skinny, large, short_axes = (a, b, roles.rows) if height < width else (b, a, roles.columns)
        is_cached = narrow * depth * a.dtype.itemsize <= _MOST_CACHED
        is_quick = is_cached and (narrow <= _MOST_GATHERED or _runs_along(skinny, axes, call))
        is_few = narrow <= _MOST_SKINNY // 2
        if is_quick or (is_few and not _runs_along(large, axes, call)):
            return _unrolled(a, b, axes, short_axes)
        if is_few:
            return _generated(a, b, axes)
    if not (call.has_blas and a.dtype.kind in "fc" and a.dtype.itemsize > 1):
        return _generated(a, b, axes)
    is_transposed = roles.rows[-1] > roles.columns[-1]
    return _by_library(b, a, axes) if is_transposed else _by_library(a, b, axes)


def _runs_along(x: Array, axes: Shape, call: CallType) -> bool:
    """Tell whether a factor's neighbours in memory lie along one of some axes. A computed value is
    taken to lie as the array that it comes from does."""
    moves: list[Node] = []
    node = x.node
    while True:
        node, earlier = bases_of(node)[0]
        moves = earlier + moves
        alike = [
            arg
            for arg in node.args
            if node.op.kind is Kind.POINTWISE and arg.type.shape == node.type.shape
        ]
        if not alike:
            break
        node = alike[0]
    spec = dense_spec(node.type.shape, node.type.dtype)
    if node.op is OPERAND:
        spec = spec._replace(strides=call.strides.get(node.attrs["name"], spec.strides))
    view = moved(spec, moves)
    order = memory_order(x.shape, [view.spec.strides] if view else [])
    return next(axis for axis in reversed(order) if x.shape[axis] != 1) in axes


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
    shape = common_shape(a.shape, b.shape)
    long = [axis for axis, size in enumerate(shape) if size != 1]
    left, right = (x.reshape([x.shape[axis] for axis in long]) for x in (a, b))
    total = _total(left * right, [long.index(axis) for axis in axes if axis in long])
    return total.reshape(reduced_shape(shape, axes, keepdims=True))


def _unrolled(a: Array, b: Array, axes: Shape, short: Sequence[int]) -> Array:
    """Give each of a few rows or columns a sum of its own. One loop then finds them all, and loads
    the large factor once."""
    if not short:
        return _generated(a, b, axes)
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
