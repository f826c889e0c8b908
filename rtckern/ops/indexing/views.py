"""Views: the ops for which NumPy only changes strides."""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from rtckern.errors import BadType, BadValue, shown
from rtckern.ir.geometry import axis_order, with_new_axes
from rtckern.ir.op import Aliasing, Op
from rtckern.ir.shapes import as_list, read_integers
from rtckern.ir.sizes import as_integer
from rtckern.ops.array import Array
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.movement import ViewAxis, along, own_axes, sliced, viewed

OPS: list[Op] = []

_MOST_PARTS = 1024

_view = array_op(OPS, aliasing=Aliasing.VIEW)
_reshaping = array_op(OPS, aliasing=Aliasing.IF_STRIDES_ALLOW)
_read_only = array_op(OPS, aliasing=Aliasing.READ_ONLY)


@_reshaping
def reshape(a: Array, shape: Any) -> Array:
    """The same elements, in C order, in another shape. One size may be -1."""
    given = a.shape if shape is None else read_integers(shape)
    known = [size for size in given if size >= 0]
    if len(given) - len(known) > 1:
        raise BadValue("can only specify one unknown dimension")
    count, has_unknown = math.prod(known), len(known) < len(given)
    if not (count and a.size % count == 0 if has_unknown else count == a.size):
        raise BadValue(f"cannot reshape array of size {a.size} into shape {given}")
    return a.reshape([size if size >= 0 else a.size // count for size in given])


@_reshaping
def ravel(a: Array) -> Array:
    """The elements in C order, in one dimension."""
    return a.reshape([a.size])


@_view
def squeeze(a: Array, axis: Any = None) -> Array:
    """The array without some axes of size 1, by default all."""
    if axis is None or (not a.ndim and axis in (0, -1)):
        # A framework's symbolic size gets a guard from these comparisons, but none from `!=`.
        return a.reshape([size for size in a.shape if size > 1 or size < 1])
    axes = normalize_axis_tuple(axis, a.ndim)
    if any(a.shape[number] != 1 for number in axes):
        raise BadValue("cannot select an axis to squeeze out which has size not equal to one")
    return a.reshape([size for n, size in enumerate(a.shape) if n not in axes])


@_view
def expand_dims(a: Array, axis: Any) -> Array:
    """The array with new axes of size 1."""
    axes = as_list(axis)
    return a.reshape(with_new_axes(a.shape, normalize_axis_tuple(axes, a.ndim + len(axes))))


def _reordered(a: Array, reorder: Callable[..., Any], *axes: Any) -> Array:
    unmoved = own_axes(a)
    return viewed(a, [unmoved[axis] for axis in axis_order(a.ndim, reorder, *axes)])


@_view
def transpose(a: Array, axes: Any = None) -> Array:
    """The array with its axes in another order, by default reversed."""
    return _reordered(a, np.transpose, axes)


@_view
def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    """The array with two axes exchanged."""
    return _reordered(a, np.swapaxes, axis1, axis2)


@_view
def moveaxis(a: Array, source: Any, destination: Any) -> Array:
    """The array with some axes moved, and the others in their order."""
    return _reordered(a, np.moveaxis, source, destination)


@_view
def flip(m: Array, axis: Any = None) -> Array:
    """The array reversed along some axes, by default all."""
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return sliced(m, *(slice(None, None, -1 if n in axes else 1) for n in range(m.ndim)))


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


@array_op(OPS, aliasing=Aliasing.VIEW, count_parts=_count_parts)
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


@array_op(OPS, aliasing=Aliasing.VIEW, count_parts=_count_parts)
def hsplit(ary: Array, indices_or_sections: Any, *, part: int) -> Array:
    """split along the second axis, or along a vector."""
    return split(ary, indices_or_sections, min(ary.ndim - 1, 1), part=part)


@_read_only
def broadcast_to(array: Array, shape: Any) -> Array:
    """The array repeated to fill a shape."""
    return array.broadcast_to(shape)


@_read_only
def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """The diagonal of two axes, as the last axis."""
    if a.ndim < 2:
        raise BadValue("a diagonal needs an array of at least two dimensions")
    first, second = (normalize_axis_index(axis, a.ndim) for axis in (axis1, axis2))
    if first == second:
        raise BadValue("axis1 and axis2 cannot be the same")
    offsets, offset = [0] * a.ndim, as_integer(offset)
    offsets[second if offset >= 0 else first] = abs(offset)
    size = max(min(a.shape[axis] - offsets[axis] for axis in (first, second)), 0)
    others = [axis for n, axis in enumerate(own_axes(a)) if n not in (first, second)]
    return viewed(a, [*others, ViewAxis(size, {first: 1, second: 1})], offsets)


@_read_only
def sliding_window_view(x: Array, window_shape: Any, axis: Any = None) -> Array:
    """Every window of a shape. The window's axes come last."""
    window, view_axes = read_integers(window_shape), own_axes(x)
    axes = (
        range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    )
    if len(window) != len(axes):
        raise BadValue(f"window_shape has {len(window)} sizes for {len(axes)} axes")
    for number, size in zip(axes, window, strict=True):
        if not 0 <= size <= view_axes[number].size:
            raise BadValue("a window cannot be larger than the array, or negative")
        view_axes[number] = ViewAxis(view_axes[number].size - size + 1, {number: 1})
        view_axes.append(ViewAxis(size, {number: 1}))
    return viewed(x, view_axes)


@array_op(OPS, aliasing=Aliasing.READ_ONLY, public=False)
def as_strided(x: Array, shape: Any, strides: Any) -> Array:
    """A view of an array in C order, by strides in bytes. It must stay within the array."""
    sizes, itemsize = read_integers(shape), x.dtype.itemsize
    steps = [stride // itemsize for stride in read_integers(strides)]
    if len(steps) != len(sizes) or any(n < 0 or n % itemsize for n in read_integers(strides)):
        raise BadValue("each axis needs a stride of whole elements that is not negative")
    pairs = list(zip(sizes, steps, strict=True))
    if 0 not in sizes and sum((size - 1) * step for size, step in pairs) >= x.size:
        raise BadValue("the view reaches past the end of the array")
    return viewed(x.reshape([x.size]), [ViewAxis(size, {0: step}) for size, step in pairs])


@array_op(OPS, public=False, noun="outer")
def before_axes_of(a: Array, b: Array) -> Array:
    """a, with an axis of size 1 at its end for each of b's, as a ufunc's `outer` needs it."""
    return a.reshape(a.shape + (1,) * b.ndim)
