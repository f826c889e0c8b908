"""What NumPy does by changing strides. It checks the arguments too, so its errors are kept."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib import stride_tricks
from numpy.lib.array_utils import normalize_axis_index

from rtckern.errors import BadType, BadValue, shown
from rtckern.ops.indexing.array import Array
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.movement import along, viewed
from rtckern.ops.record import Op, Sharing

OPS: list[Op] = []

_MOST_PARTS = 1024

_view = array_op(OPS, sharing=Sharing.VIEW)
_reshaping = array_op(OPS, sharing=Sharing.IF_CONTIGUOUS)
_read_only = array_op(OPS, sharing=Sharing.READ_ONLY)


@_reshaping
def reshape(a: Array, shape: Any) -> Array:
    """The same elements, in C order, in another shape. One size may be -1."""
    return a.reshape(a.stand_in().reshape(shape).shape)


@_reshaping
def ravel(a: Array) -> Array:
    """The elements in C order, in one dimension."""
    return a.reshape([a.size])


@_view
def squeeze(a: Array, axis: Any = None) -> Array:
    """Without some axes of size 1, by default all."""
    return a.reshape(a.stand_in().squeeze(axis).shape)


@_view
def expand_dims(a: Array, axis: Any) -> Array:
    """With new axes of size 1."""
    return a.reshape(np.expand_dims(a.stand_in(), axis).shape)


@_view
def transpose(a: Array, axes: Any = None) -> Array:
    """With the axes in another order, by default reversed."""
    return viewed(a, lambda it: it.transpose(axes))


@_view
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    """With two axes exchanged."""
    return viewed(a, lambda it: it.swapaxes(axis1, axis2))


@_view
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    """With some axes moved, and the others in their order."""
    return viewed(a, lambda it: np.moveaxis(it, source, destination))


@_view
def flip(m: Array, axis: Any = None) -> Array:
    """Reversed along some axes, by default all."""
    return viewed(m, lambda it: np.flip(it, axis))


def _count_parts(bound: Mapping[str, Any]) -> int:
    cuts = bound["indices_or_sections"]
    if isinstance(cuts, list | tuple | range) or (isinstance(cuts, np.ndarray) and cuts.ndim):
        return len(cuts) + 1
    try:
        count = operator.index(cuts)
    except TypeError:
        raise BadType(
            "split takes a number of sections, written out, or a list of indices"
        ) from None
    if not 0 < count <= _MOST_PARTS:
        raise BadValue(f"split makes between 1 and {_MOST_PARTS} sections, not {shown(count)}")
    return count


@array_op(OPS, sharing=Sharing.VIEW, count_parts=_count_parts)
def split(ary: Array, indices_or_sections: Any, axis: int = 0, *, part: int) -> Array:
    """Several results: a number of equal sections, or the parts between some indices."""
    axis, cuts = normalize_axis_index(axis, ary.ndim), indices_or_sections
    if np.ndim(cuts):
        ends = [0, *cuts, None]
        return along(ary, axis, ends[part], ends[part + 1])
    each, rest = divmod(ary.shape[axis], cuts)
    if rest:
        raise BadValue(f"a size of {ary.shape[axis]} does not split into {cuts} equal sections")
    return along(ary, axis, part * each, (part + 1) * each)


@_read_only
def broadcast_to(array: Array, shape: Any) -> Array:
    """Repeated to fill a shape."""
    return array.broadcast_to(shape)


@_read_only
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The diagonal of two axes, as the last axis."""
    return viewed(a, lambda it: it.diagonal(offset, axis1, axis2))


@_read_only
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    """Every window of a shape. The window's axes come last."""
    return viewed(x, lambda it: stride_tricks.sliding_window_view(it, window_shape, axis))


@array_op(OPS, public=False, noun="outer")
def before_axes_of(a: Array, b: Array) -> Array:
    """a, with an axis of size 1 at its end for each of b's, as a ufunc's `outer` needs it."""
    return a.reshape(a.shape + (1,) * b.ndim)
