"""NumPy's sorts and partitions, and `topk`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from rtckern.errors import BadType, BadValue, shown
from rtckern.ir.dtypes import POWERS_OF_TWO, UINT8
from rtckern.ir.op import Op
from rtckern.ir.shapes import is_sequence
from rtckern.ir.sizes import as_integer
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.declare import AsWritten, array_op, as_array
from rtckern.ops.indexing.movement import along, sliced
from rtckern.ops.sorting.primitives import flipped, picked, require_within, with_known_range
from rtckern.util.pytree import leaves

OPS: list[Op] = []


class TopK(NamedTuple):
    values: Any
    indices: Any


@array_op(OPS)
def sort(
    a: Array,
    axis: int | None = -1,
    kind: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    """The values along an axis in rising order, or falling, with NaN last; with None, of the
    flattened array."""
    (a, axis), is_stable = _with_axis(a, axis), _asks_for_stability(kind, stable, descending)
    if descending:
        return _reflected(sorted_values(_reflected(a), axis, is_stable=is_stable))
    return sorted_values(a, axis, is_stable=is_stable)


@array_op(OPS)
def argsort(
    a: Array,
    axis: int | None = -1,
    kind: Any = None,
    *,
    stable: bool | None = None,
    descending: bool | None = None,
) -> Array:
    """The positions that would sort an array along an axis. Equal values keep their order."""
    _asks_for_stability(kind, stable, descending)
    a, axis = _with_axis(a if a.ndim else a.reshape([1]), axis)
    return sorted_positions(_reflected(a) if descending else a, axis)


@array_op(OPS)
def partition(a: Array, kth: AsWritten, axis: int | None = -1, kind: Any = "introselect") -> Array:
    """An array whose element kth along an axis is the one that a sort puts there, with no greater
    one before it and no less one after it."""
    a, axis = _with_axis(a, axis)
    return _once_checked(sorted_values(a, axis), kth, axis, kind)


@array_op(OPS)
def argpartition(
    a: Array, kth: AsWritten, axis: int | None = -1, kind: Any = "introselect"
) -> Array:
    """The positions that would partition an array along an axis."""
    a, axis = _with_axis(a if a.ndim else a.reshape([1]), axis)
    return _once_checked(sorted_positions(a, axis), kth, axis, kind)


@array_op(OPS, count_parts=lambda bound: 2, record=TopK)
def topk(
    x: Array, k: int, axis: int = -1, largest: bool = True, sorted: bool = True, *, part: int = 0
) -> Array:
    """The k largest values along an axis, or the k smallest, in order; and their positions. NaN is
    the largest of all, and the first of equal values comes first."""
    axis = normalize_axis_index(axis, x.ndim)
    k, size = as_integer(k), x.shape[axis]
    if not 0 <= k <= size:
        raise BadValue(f"k(={k}) out of bounds ({size})")
    sort = sorted_positions if part else sorted_values
    if not largest:
        return along(sort(x, axis), axis, 0, k)
    # Among equal values, the last of the flipped row is the first of the row.
    result = along(flipped(sort(flipped(x, axis), axis), axis), axis, 0, k)
    return with_known_range(x.number(size - 1) - result, size) if part else result


@array_op(OPS)
def lexsort(keys: AsWritten, axis: int = -1) -> Array:
    """The positions that would sort by the last key, then by the one before it, and so on."""
    if is_sequence(keys):
        arrays = [as_array(xp.builder, key) for key in keys]
    elif (stacked := as_array(xp.builder, keys)).ndim:
        arrays = [sliced(stacked, number) for number in range(stacked.shape[0])]
    else:
        arrays = []
    if not arrays:
        raise BadType("need sequence of keys with len > 0 in lexsort")
    if any(array.shape != arrays[0].shape for array in arrays):
        raise BadValue("all keys need to be the same shape")
    if not arrays[0].ndim:
        return arrays[0].lift(np.int64(0))
    return positions_by_keys(arrays, normalize_axis_index(axis, arrays[0].ndim))


def sorted_values(x: Array, axis: int, *, is_stable: bool = False) -> Array:
    """Sort values. They are fetched by their positions if a gradient must find its way back, or if
    equal ones that can be told apart, such as 0.0 and -0.0, must keep their order."""
    x = x.as_dtype(x.dtype)
    is_fetched = x.dtype.kind == "f" and (is_stable or x.builder.is_differentiating)
    if is_fetched or x.dtype.kind == "c":
        return picked(x, sorted_positions(x, axis), axis)
    return x.op("sorted_values", axis)


def sorted_positions(x: Array, axis: int) -> Array:
    return positions_by_keys([x], axis)


def positions_by_keys(keys: Sequence[Array], axis: int) -> Array:
    """Sort by each key in turn. Each sort is stable, so the last key decides first."""
    first, *others = (part for key in keys for part in _real_parts(key.as_dtype(key.dtype)))
    order = first.op("sorted_positions", axis)
    for key in others:
        order = picked(order, picked(key, order, axis).op("sorted_positions", axis), axis)
    return order


def _real_parts(key: Array) -> list[Array]:
    """Return real keys that sort as this one does, the least significant first.

    NumPy puts complex numbers with a NaN last: those with a real part, and then the others."""
    if key.dtype.kind != "c":
        return [key]
    real, imag = xp.real(key), xp.imag(key)
    return [imag, real, xp.isnan(real).astype(UINT8) * 2 + xp.isnan(imag).astype(UINT8)]


def _with_axis(a: Array, axis: int | None) -> tuple[Array, int]:
    return (a.reshape([a.size]), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


def _reflected(x: Array) -> Array:
    """Reverse the order of values in a way that undoes itself. A NaN stays a NaN, and so last."""
    x = x.as_dtype(x.dtype)
    if x.dtype is POWERS_OF_TWO:  # It has no sign.
        return (1 / x).as_dtype(x.dtype)
    return (-x).as_dtype(x.dtype) if x.dtype.kind in "fc" else ~x


def _asks_for_stability(kind: Any, stable: bool | None, descending: bool | None) -> bool:
    if kind is not None and descending is not None:
        raise BadValue("kind and descending cannot both be given; use stable=True")
    np.sort(np.empty(0), kind=kind, stable=stable)  # NumPy says what is wrong with them.
    return bool(stable) or (kind or "quicksort")[0] in "msMS"


def _once_checked(result: Array, kth: Any, axis: int, kind: Any) -> Array:
    """Return a sorted array, which is also a partition about any element that exists."""
    if kind != "introselect":
        raise BadValue(f"select kind must be 'introselect' (got {shown(kind)})")
    size = result.shape[axis]
    for index in (as_array(result.builder, leaf) for leaf in leaves(kth)):
        if not index.dtype.is_integer:
            raise BadType("Partition index must be integer")
        if result.size:
            require_within(index, -size, size - 1, BadValue("kth out of bounds"))
    return result
