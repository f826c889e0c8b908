"""An assignment may name one element several times. As in NumPy, the last value then stays."""

import numpy as np

from rtckern.ir.dtypes import INT32, INT64
from rtckern.ir.primitives import Combine
from rtckern.ir.shapes import padded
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
    if _are_distinct(selection, shape, slots.size):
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
