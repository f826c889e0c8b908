"""New arrays. Their values follow from positions, so within an expression they take no memory."""

import math
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import FLOAT64, INT64, DType, as_dtype
from rtckern.ir.op import Op
from rtckern.ir.shapes import read_shape
from rtckern.ir.sizes import as_integer
from rtckern.ops.array import Array, Typing, xp
from rtckern.ops.indexing.declare import array_op, as_array, as_plain
from rtckern.ops.indexing.views import moveaxis
from rtckern.ops.rules import promote

OPS: list[Op] = []

_LEAST_PROGRESSION = 32  # elements; a smaller constant costs nothing to keep


@array_op(OPS)
def full(shape: Any, fill_value: Array, dtype: DType | None = None) -> Array:
    """An array of one value, by default in that value's dtype."""
    return fill_value.as_dtype(dtype or fill_value.dtype).broadcast_to(read_shape(shape))


@array_op(OPS)
def zeros(shape: Any, dtype: DType | None = None) -> Array:
    """An array of zeros, by default in float64."""
    dtype = dtype or FLOAT64
    return full(shape, as_array(xp.builder, dtype.zero), dtype)


@array_op(OPS)
def ones(shape: Any, dtype: DType | None = None) -> Array:
    """An array of ones, by default in float64."""
    return full(shape, as_array(xp.builder, 1), dtype or FLOAT64)


@array_op(OPS, public=False)
def ordered_like(x: Array, model: Array) -> Array:
    """A copy of x that NumPy lays out as it does an array of the same rank."""
    return x


@array_op(OPS, host_parameters=frozenset(("start", "stop", "step")))
def arange(
    start: Array, stop: Array | None = None, step: Array | None = None, dtype: DType | None = None
) -> Array:
    """The numbers from start, or from 0, in steps up to but without stop."""
    start, stop = (start.lift(0), start) if stop is None else (start, stop)
    ends = start, stop, start.lift(1) if step is None else step
    if any(end.ndim or end.dtype.kind == "c" for end in ends):
        raise BadType("start, stop and step must be real numbers")
    plain = (as_plain(end, "the length") for end in ends)
    low, high, stride = (
        value.item() if isinstance(value, np.generic) else value for value in plain
    )
    is_whole = all(isinstance(value, int) for value in (low, high, stride))
    if not stride or not (is_whole or math.isfinite(high - low + stride)):
        raise BadValue("the step must not be 0, and all three must be finite")
    count = -((low - high) // stride) if is_whole else math.ceil((high - low) / stride)
    dtype = dtype or promote(INT64, *(end.dtype for end in ends))
    positions = start.full([max(count, 0)]).positions()
    if is_whole and (low, stride) == (0, 1):  # as an index, this is then seen to be an axis
        return positions.as_dtype(dtype)
    # As in NumPy, the step is the difference of the first two elements.
    first, second = (
        value.astype(dtype).astype(dtype.widened) for value in (start, start + ends[2])
    )
    return (first + positions.astype(dtype.widened) * (second - first)).astype(dtype)


@array_op(OPS, count_parts=lambda bound: 2 if bound["retstep"] is True else 0)
def linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType | None = None,
    axis: int = 0,
    *,
    part: int = 0,
) -> Array:
    """num evenly spaced numbers from start to stop, which may be arrays."""
    if (num := as_integer(num)) < 0:
        raise BadValue(f"num must not be negative, but is {num}")
    working = promote(start.node.type.element, stop.node.type.element, float)
    start, stop = start.as_dtype(working), stop.as_dtype(working)
    span, steps = stop - start, num - bool(endpoint)
    step = span / span.number(steps) if steps > 0 else span.full((), math.nan)
    if part:
        return step
    positions = span.full((num, *[1] * span.ndim)).positions(0)
    values = positions.astype(working.widened.real) * (step if steps > 0 else span) + start
    if endpoint and num > 1:
        values = (positions == span.number(steps)).where(stop, values)
    values = xp.floor(values) if dtype and dtype.is_integer else values
    return moveaxis(values, 0, axis).as_dtype(dtype or working)


def as_progression(builder: Typing, values: np.ndarray[Any, Any]) -> Array | None:
    """Return a formula for a constant of whole numbers in equal steps, as from np.arange, or
    None."""
    if values.size < _LEAST_PROGRESSION or values.dtype.kind == "c":
        return None
    first, second, last = (float(values.flat[position]) for position in (0, 1, -1))
    step = second - first
    is_whole = first.is_integer() and step.is_integer() and max(abs(first), abs(last)) < 2**53
    if not is_whole or last != first + step * (values.size - 1):
        return None
    expected = np.arange(values.size) * int(step) + int(first) if step else np.array(int(first))
    bits = f"u{values.itemsize}"
    if (values.view(bits).ravel() != expected.astype(values.dtype).view(bits)).any():
        return None
    start = Array(builder, builder.number(int(first)))
    if step:
        start += start.full(values.shape).positions() * start.number(int(step))
    return start.astype(as_dtype(values.dtype)).broadcast_to(values.shape)
