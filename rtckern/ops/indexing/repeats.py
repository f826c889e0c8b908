"""An assignment may name one element several times. As in NumPy, the last value then stays."""

import math

import numpy as np

from rtckern.ir.dtypes import INT32, INT64
from rtckern.ir.node import Node
from rtckern.ir.primitives import IOTA, RESHAPE, VIEW, Combine
from rtckern.ir.shapes import long_sizes, padded
from rtckern.ir.sizes import untraced, varying_trace
from rtckern.ops.array import Array
from rtckern.ops.indexing.keys import Selection, selected
from rtckern.ops.indexing.movement import scattered, sliced

_FEW_PAIRS = 1 << 20  # comparing this many pairs of indices is quicker than another launch


def without_overwritten(x: Array, selection: Selection, positions: Array, value: Array) -> Array:
    """Return `positions`, with -1 wherever a later value goes to the same element."""
    if not positions.size:
        return positions
    # Only the axes that arrays index can collide, so whole rows are compared at once.
    shape = sliced(x, *selection.basic).shape
    indexed = x.full([size if axis in selection.arrays else 1 for axis, size in enumerate(shape)])
    slots = selected(indexed.positions(), selection._replace(basic=()), missing=-1)
    sizes = zip(slots.shape, padded(value.shape, slots.ndim), strict=True)
    are_values_alike = all(1 in pair for pair in sizes)
    # Which of equal values stays matters only to a gradient, which must count one of them.
    if slots.size == 1 or (are_values_alike and not x.builder.is_differentiating):
        return positions
    if _are_distinct(selection, shape, slots.size) or _never_repeat(selection, shape):
        return positions
    is_last = _is_last(slots.reshape([slots.size]), indexed.size)
    return is_last.reshape(slots.shape).where(positions, -1)


def _are_distinct(selection: Selection, shape: tuple[int, ...], count: int) -> bool:
    """Tell whether those index arrays that are constants keep the assigned elements apart."""
    arrays = selection.arrays.items()
    known = [
        index % untraced(shape[axis]) for axis, index in arrays if isinstance(index, np.ndarray)
    ]
    if not known:
        return False
    rows = np.stack(np.broadcast_arrays(*known), axis=-1).reshape(-1, len(known))
    return len(np.unique(rows, axis=0)) == count


def _never_repeat(selection: Selection, shape: tuple[int, ...]) -> bool:
    """Tell whether the indices cannot name an element twice, because each of their axes is covered
    by an `arange`, or at most one by a sort's positions."""
    long_axes, counted, sorted_along = set[int](), set[int](), set[int]()
    for target, index in selection.arrays.items():
        axes = [axis for axis in range(-index.ndim, 0) if index.shape[axis] != 1]
        long_axes.update(axes)
        if isinstance(index, Array):
            size, rank = shape[target], index.ndim
            distinct = (axis for axis in axes if _is_distinct_along(index.node, rank + axis, size))
            (counted if len(axes) == 1 else sorted_along).update(distinct)
    rest = long_axes - counted
    return len(rest) <= 1 and rest <= sorted_along


def _is_distinct_along(node: Node, axis: int, size: int) -> bool:
    """Tell whether an index's values along `axis` name different elements of an axis of `size`.
    A negative value and a positive one could name the same."""
    most, may_convert = size, True
    while node.op is not IOTA and node.op.name != "sorted_positions":
        source, (dtype, shape, *_) = node.args[-1] if node.args else node, node.type
        if node.op.name == "cast" and may_convert and (dtype.kind == "u" or dtype is INT64):
            most = min(most, dtype.bounds[1] + 1)
        elif node.op.name == "sub" and node.args[0].type.is_host and dtype is INT64:
            may_convert = False  # It could spread numbers that a conversion has wrapped around.
        elif node.op is RESHAPE and long_sizes(shape) == long_sizes(source.type.shape):
            long_axes = [n for n, extent in enumerate(source.type.shape) if extent != 1]
            axis = long_axes[len(long_sizes(shape[:axis]))]
        elif node.op is VIEW:
            moving = [n for n, steps in enumerate(node.attrs["strides"].steps) if steps[axis]]
            if len(moving) != 1:
                return False
            (axis,) = moving
        else:
            return False
        node = source
    if node.attrs["axis"] is None:
        return math.prod(node.type.shape) <= most
    return node.attrs["axis"] == (axis,) and node.type.shape[axis] <= most


def _is_last(slots: Array, size: int) -> Array:
    """Mark the last occurrence of each value in `slots`, a vector of numbers below `size`."""
    count, turn = slots.size, slots.positions()
    if not varying_trace(count) and count * count <= max(size, _FEW_PAIRS):
        own_slot, own_turn = (vector.reshape([count, 1]) for vector in (slots, turn))
        return ~((own_slot == slots) & (own_turn < turn)).any(1)
    turn = turn.as_dtype(INT32 if count < 1 << 31 else INT64)
    last_turns = scattered(turn.full([size], -1), slots, turn, Combine.MAX)
    # A gather would do, but then the assignment's every load would have to wait for another.
    flag = turn.lift(np.False_)
    return scattered(flag.full([count]), last_turns, flag.full([size], True), Combine.REPLACE)
