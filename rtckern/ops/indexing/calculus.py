"""Derivatives and integrals of samples."""

import operator
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import FLOAT64
from rtckern.ir.op import Op
from rtckern.ops.array import Array
from rtckern.ops.indexing.arrangements import diff
from rtckern.ops.indexing.declare import AsWritten, array_op, as_array
from rtckern.ops.indexing.movement import along, joined

OPS: list[Op] = []


def _count_axes(bound: Mapping[str, Any]) -> int:
    """Count the results, or return 0 for a bare one. Text does not know the rank, but its spacings
    may tell."""
    axis, f = bound["axis"], bound["f"]
    if axis is None:
        count = operator.index(f.ndim) if hasattr(f, "ndim") else len(bound["spacings"])
    else:
        is_several = type(axis) in (tuple, list, range) or (type(axis) is np.ndarray and axis.ndim)
        count = len(axis) if is_several else 1
    return count if count > 1 else 0


@array_op(OPS, count_parts=_count_axes)
def gradient(
    f: Array, *spacings: AsWritten, axis: Any = None, edge_order: int = 1, part: int | None = None
) -> Array:
    """Central differences along each axis, one-sided at the ends. The spacing is a number or the
    coordinates, for all axes or for each."""
    axes = normalize_axis_tuple(range(f.ndim) if axis is None else axis, f.ndim)
    if part is None and len(axes) != 1:
        raise BadValue(f"f has {f.ndim} axes; name them, as in axis=0 or axis=(0, 1)")
    given = [as_array(f.builder, spacing) for spacing in spacings or [1.0]]
    if len(given) != len(axes) and (len(given) > 1 or given[0].ndim):
        raise BadType(f"there are {len(given)} spacings for {len(axes)} axes")
    if edge_order not in (1, 2):
        raise BadValue("edge_order must be 1 or 2")
    axis, spacing = axes[part or 0], given[(part or 0) % len(given)]
    if f.shape[axis] <= edge_order:
        raise BadValue(f"axis {axis} needs at least {edge_order + 1} elements")
    f = f if f.dtype.kind in "fc" else f.astype(FLOAT64)
    pieces = (_uneven if spacing.ndim else _even)(f, spacing, axis, edge_order)
    return joined([piece.as_dtype(f.dtype) for piece in pieces], axis)


def _runs(f: Array, axis: int, count: int, start: int, stop: int) -> list[Array]:
    """Return f[start:stop] along the axis, and the runs that follow it one element apart."""
    return [along(f, axis, start + n, stop + n) for n in range(count)]


def _even(f: Array, dx: Array, axis: int, edge_order: int) -> list[Array]:
    size = f.shape[axis]
    before, _, after = _runs(f, axis, 3, 0, size - 2)
    inside = (after - before) / (2.0 * dx)
    first = _runs(f, axis, edge_order + 1, 0, 1)
    last = _runs(f, axis, edge_order + 1, size - edge_order - 1, size - edge_order)
    if edge_order == 1:
        return [(first[1] - first[0]) / dx, inside, (last[1] - last[0]) / dx]
    return [
        -1.5 / dx * first[0] + 2.0 / dx * first[1] + -0.5 / dx * first[2],
        inside,
        0.5 / dx * last[0] + -2.0 / dx * last[1] + 1.5 / dx * last[2],
    ]


def _uneven(f: Array, x: Array, axis: int, edge_order: int) -> list[Array]:
    size = f.shape[axis]
    if x.shape != (size,):
        raise BadValue(f"axis {axis} has {size} elements, but its coordinates have shape {x.shape}")
    dx = _on_axis(diff(x if x.dtype.kind == "f" else x.astype(FLOAT64)), axis, f.ndim)

    def slope(start: int, stop: int, at: int) -> Array:
        """Return the slope of the parabola through three samples, at one of them."""
        (a, b, c), (h, k) = _runs(f, axis, 3, start, stop), _runs(dx, axis, 2, start, stop)
        left, right = (b - a) / h, (c - b) / k
        return left + (right - left) / (h + k) * (-h if at == 0 else h if at == 1 else h + 2 * k)

    if edge_order == 2:
        return [slope(0, 1, 0), slope(0, size - 2, 1), slope(size - 3, size - 2, 2)]
    slopes = diff(f, axis=axis) / dx
    return [along(slopes, axis, 0, 1), slope(0, size - 2, 1), along(slopes, axis, -1, None)]


@array_op(OPS)
def trapezoid(y: Array, x: Array | None = None, dx: Array = 1.0, axis: int = -1) -> Array:  # type: ignore[assignment]
    """The integral along an axis by the trapezoidal rule, at the coordinates x or a spacing dx."""
    along_y = normalize_axis_index(axis, y.ndim)
    if x is not None:
        dx = _on_axis(diff(x), along_y, y.ndim) if x.ndim == 1 else diff(x, axis=axis)
    return (dx * (along(y, along_y, 1, None) + along(y, along_y, None, -1)) / 2.0).sum(axis)


def _on_axis(vector: Array, axis: int, rank: int) -> Array:
    return vector.reshape([vector.size if n == axis else 1 for n in range(rank)])
