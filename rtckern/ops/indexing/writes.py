"""Assignments, scatters and histograms. Each gives the array as it is afterwards."""

import math
from typing import Any

import numpy as np

from rtckern.dtypes import FLOAT64, INT64, casts_within_kind
from rtckern.errors import BadType, BadValue
from rtckern.ops.indexing.array import Array
from rtckern.ops.indexing.declare import AsWritten, array_op
from rtckern.ops.indexing.gathers import searchsorted
from rtckern.ops.indexing.keys import Selection, is_within, read_key, selected
from rtckern.ops.indexing.movement import VIEW, gathered, placed, scattered, sliced
from rtckern.ops.record import Op
from rtckern.shapes import Shape, broadcast

OPS: list[Op] = []

_assignment = array_op(OPS, public=False, noun="an assignment")


@_assignment
def setitem(x: Array, key: AsWritten, value: Array) -> Array:
    """x after x[key] = value."""
    selection = _target(x, key)
    if selection.arrays and not selection.mask:
        positions = _positions(x, selection)
        return scattered(x, positions, _fitted(value, positions.shape), adds=False)
    view = sliced(x, *selection.basic)
    if selection.mask:
        axis, mask = selection.mask
        rest = view.shape[axis + mask.ndim :]
        if len(selection.arrays) > 1 or value.size > max(math.prod(rest), 1):
            raise BadType("a mask takes no other index array, and one value for all that it picks")
        chosen = _fitted(value, rest).as_dtype(x.dtype)
        value = mask.reshape(mask.shape + (1,) * len(rest)).where(chosen, view)
    return with_view(x, view, _fitted(value, view.shape))


@_assignment
def with_view(x: Array, view: Array, value: Array) -> Array:
    """x, once a view of it has become value."""
    if not view.size:
        return x
    value = value.as_dtype(x.dtype).broadcast_to(view.shape)
    if view.node.op is VIEW and view.node.args[0] is x.node:
        return placed(x, view.node.attrs["strides"], value)
    return value.reshape(x.shape)


@_assignment
def in_place(x: Array, result: Array) -> Array:
    """What x becomes by an operator such as +=, whose result must fit it."""
    if not casts_within_kind(result.dtype, x.dtype):
        raise BadType(f"the result is {result.dtype}, which an array of {x.dtype} cannot hold")
    return result.as_dtype(x.dtype).broadcast_to(x.shape)


@array_op(OPS, public=False, noun="add.at")
def add_at(x: Array, key: AsWritten, value: Array) -> Array:
    """x after np.add.at(x, key, value)."""
    if not (value.node.type.is_weak and value.dtype.is_integer) and value.dtype.kind != "b":
        is_whole = value.dtype.is_integer and x.dtype.is_integer
        if not (is_whole or casts_within_kind(value.dtype, x.dtype)):
            raise BadType(f"{value.dtype} cannot be added to {x.dtype}; convert it with astype")
    return scattered(x, _positions(x, _target(x, key)), value, adds=True)


@array_op(OPS)
def bincount(x: Array, weights: Array | None = None, minlength: int | None = None) -> Array:
    """How often each integer below minlength occurs in the vector x, or its weights' sum."""
    if minlength is None or minlength <= 0:
        raise BadValue("minlength must give the number of bins, since no shape may depend on data")
    if x.dtype.kind not in "biu":
        raise BadType(f"x must hold integers, not {x.dtype}")
    if x.ndim != 1:
        raise BadValue(f"x must have one dimension, not {x.ndim}")
    bins = x.as_dtype(INT64)
    if x.dtype.kind != "u" or x.dtype.bounds[1] >= minlength:
        is_valid = is_within(bins, minlength)
        x.builder.check_indices(is_valid.node)
        bins = is_valid.where(bins, -1)
    return _counted(bins, minlength, None if weights is None else weights.as_dtype(FLOAT64))


@array_op(OPS, count_parts=lambda bound: 2)
def histogram(
    a: Array,
    bins: Array = 10,  # type: ignore[assignment]
    range: Any = None,
    *,
    density: bool | None = None,
    weights: Array | None = None,
    part: int,
) -> Array:
    """The counts and the edges of some bins: a number of equal ones within range, or their
    edges."""
    if a.dtype.kind == "c":
        raise BadType(f"{a.dtype} has no order")
    count = None if bins.ndim else a.builder.known(bins.node)
    if bins.ndim != 1 and (count is None or range is None):
        raise BadValue("give a number of bins and their range=(low, high), or a vector of edges")
    like = np.zeros(0, np.uint8 if a.dtype.kind == "b" else a.dtype.widened.numpy)
    known = None if bins.ndim else np.histogram_bin_edges(like, count, range)  # type: ignore[arg-type]
    edges = bins if known is None else a.lift(known)
    if part:
        return edges
    last = a.number(edges.size - 2)
    if known is None:
        found = (searchsorted(edges, a, "right") - 1).op("min", last)
    else:  # rounding may put the estimate one bin off
        low, high = sliced(edges, 0), sliced(edges, -1)
        found = ((a - low) / (high - low) * (last + 1)).astype(INT64).clip(0, last)
        below, above = (gathered(edges, a.shape, [found + step]) for step in (0, 1))
        found = (found - (a < below) + (a >= above)).op("min", last)
    is_inside = (a >= sliced(edges, 0)) & (a <= sliced(edges, -1))
    counts = _counted(is_inside.where(found, -1), edges.size - 1, weights)
    if not density:
        return counts
    widths = (sliced(edges, slice(1, None)) - sliced(edges, slice(-1))).as_dtype(FLOAT64)
    return counts / widths / counts.sum()


def _counted(bins: Array, count: int, weights: Array | None) -> Array:
    if weights is not None and weights.shape != bins.shape:
        raise BadValue(f"the weights have shape {weights.shape}, and need {bins.shape}")
    values = bins.lift(np.int64(1)) if weights is None else weights
    return scattered(values.full([count]), bins, values, adds=True)


def _target(x: Array, key: AsWritten) -> Selection:
    if x.node.type.is_host:
        raise BadType("the target is a number, so it cannot be written")
    return read_key(x, key)


def _positions(x: Array, selection: Selection) -> Array:
    return selected(x.positions(), selection, missing=-1)


def _fitted(value: Array, shape: Shape) -> Array:
    """An assigned value may have more axes, of size 1, in front."""
    extra = max(value.ndim - len(shape), 0)
    own = value.shape[extra:]
    if value.shape[:extra] != (1,) * extra or broadcast(shape, own) != shape:
        raise BadValue(f"a value of shape {value.shape} does not broadcast to {shape}")
    return value.reshape(own)
