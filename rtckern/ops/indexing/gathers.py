"""Ops that read at indices which come from data."""

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from rtckern.errors import BadIndex, BadType, BadValue
from rtckern.ir.dtypes import FLOAT64, INT64, UINT64
from rtckern.ir.op import Aliasing, Op
from rtckern.ir.shapes import broadcast
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.declare import AsWritten, array_op
from rtckern.ops.indexing.keys import looked_up, read_key, selected
from rtckern.ops.indexing.movement import gathered, sliced
from rtckern.ops.norms import less_maximum
from rtckern.ops.rules import promote

OPS: list[Op] = []


@array_op(OPS, aliasing=Aliasing.IF_BASIC, public=False, noun="indexing")
def getitem(x: Array, key: AsWritten) -> Array:
    """x[key]."""
    return selected(x, read_key(x, key))


@array_op(OPS)
def take(a: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Array:
    """The entries at some indices along an axis; with None, of the flattened array. The modes wrap
    and clip bring an index into range."""
    if axis is None or not a.ndim:
        a, axis = a.reshape([a.size]), 0 if axis is None else axis
    axis = normalize_axis_index(axis, a.ndim)
    if indices.size and indices.dtype.kind not in "biu":
        raise BadType(f"indices must be integers, not {indices.dtype}")
    if mode not in ("raise", "wrap", "clip"):
        raise BadValue(f"the mode {mode!r} is none of raise, wrap, clip")
    size = a.shape[axis]
    if mode != "raise" or indices.dtype.kind not in "iu":
        indices = indices.astype(INT64)
    if mode == "raise" or not size:
        return getitem(a, (*[slice(None)] * axis, indices))
    inside = indices % a.number(size) if mode == "wrap" else indices.clip(0, a.number(size - 1))
    after = a.shape[axis + 1 :]
    shape = (*a.shape[:axis], *indices.shape, *after)
    index = inside.reshape(indices.shape + (1,) * len(after))
    return gathered(a, shape, [*range(axis), index, *range(len(shape) - len(after), len(shape))])


@array_op(OPS)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    """The elements of each row along an axis that the same row of the indices picks."""
    if axis is None:
        arr, axis = arr.reshape([arr.size]), 0
    return picked_along(arr, indices, normalize_axis_index(axis, arr.ndim))


def picked_along(arr: Array, indices: Array, axis: int, missing: int | None = None) -> Array:
    """Return what `take_along_axis` does, with `missing` for an index that is out of range."""
    if indices.dtype.kind not in "iu":
        raise BadIndex(f"indices must be integers, not {indices.dtype}")
    if indices.ndim != arr.ndim:
        raise BadValue(f"indices has {indices.ndim} dimensions, and needs arr's {arr.ndim}")
    shape = broadcast((*arr.shape[:axis], 1, *arr.shape[axis + 1 :]), indices.shape)
    if shape is None:
        raise BadIndex(f"indices of shape {indices.shape} do not fit {arr.shape}")
    whole = arr.broadcast_to((*shape[:axis], arr.shape[axis], *shape[axis + 1 :]))
    return looked_up(whole, shape, [indices if n == axis else n for n in range(arr.ndim)], missing)


@array_op(OPS)
@shape_neutral()
def searchsorted(a: Array, v: Array, side: str = "left") -> Array:
    """The position at which each element of v would go in the sorted vector a."""
    if a.ndim != 1:
        raise BadValue(f"a must have one dimension, not {a.ndim}")
    if side not in ("left", "right"):
        raise BadValue(f"side is 'left' or 'right', not {side!r}")
    v, position, size = (
        v.as_dtype(v.dtype),
        v.lift(np.int64(0)).broadcast_to(v.shape),
        a.number(a.size),
    )
    for bit in reversed(range(a.size.bit_length())):
        count = (position + (1 << bit)).op("min", size)
        last = _at(a, count - 1)
        is_before = _sorts_before(last, v) if side == "left" else ~_sorts_before(v, last)
        position = is_before.where(count, position)
    return position


@array_op(OPS)
@shape_neutral()
def interp(
    x: Array, xp: Array, fp: Array, left: Array | None = None, right: Array | None = None
) -> Array:
    """Linear interpolation between the points (xp, fp), in float64; xp must increase."""
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise BadValue(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}")
    x, xp, fp = x.as_dtype(FLOAT64), xp.as_dtype(FLOAT64), fp.as_dtype(promote(fp.dtype, FLOAT64))
    y = last = sliced(fp, -1)
    if xp.size > 1:
        start = (searchsorted(xp, x, "right") - 1).clip(0, x.number(xp.size - 2))
        x0, x1, f0, f1 = (_at(points, start + step) for points in (xp, fp) for step in (0, 1))
        slope = (f1 - f0) / (x1 - x0)
        y, from_right = slope * (x - x0) + f0, slope * (x - x1) + f1
        # Among infinities NumPy tries the other end, and then the value that both ends share.
        is_known = (x == x0) | (from_right.op("isnan") & (f0 == f1) & (x == x))
        y = (x == sliced(xp, -1)).where(
            last, y.op("isnan").where(is_known.where(f0, from_right), y)
        )
    y = (x > sliced(xp, -1)).where(last if right is None else right.as_dtype(fp.dtype), y)
    return (x < sliced(xp, 0)).where(sliced(fp, 0) if left is None else left.as_dtype(fp.dtype), y)


@array_op(OPS)
def cross_entropy(
    x: Array, target: Array, *, axis: int = -1, ignore_index: int = -100, reduction: str = "mean"
) -> Array:
    """-log_softmax(x) at each row's target class: their mean, their sum, or none. A row whose
    target is ignore_index has a loss of 0, and does not count in the mean."""
    axis = normalize_axis_index(axis, x.ndim)
    if target.shape != (rows := x.shape[:axis] + x.shape[axis + 1 :]):
        raise BadValue(f"target has shape {target.shape}, but the rows of x have {rows}")
    if reduction not in ("mean", "sum", "none"):
        raise BadValue(f"the reduction {reduction!r} is none of mean, sum, none")
    shifted, counts = less_maximum(x, axis), target != ignore_index
    total = xp.exp(shifted).sum(axis, keepdims=True)
    if target.dtype.kind == "i":  # a class does not count from the end, so this is out of range
        target = target.astype(UINT64)
    chosen = take_along_axis(shifted, counts.where(target, 0).reshape(total.shape), axis)
    losses = counts.where((xp.log(total) - chosen).reshape(rows), 0)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum().op("per_count", counts.sum())


def _at(vector: Array, index: Array) -> Array:
    return gathered(vector, index.shape, [index])


def _sorts_before(a: Array, b: Array) -> Array:
    """Compare in sorted order, where NaN comes last."""
    return (a < b) | (xp.isnan(b) & ~xp.isnan(a))
