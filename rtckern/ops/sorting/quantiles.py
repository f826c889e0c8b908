"""Medians and quantiles. Their arithmetic is NumPy's, step by step, so that they have its bits."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from numpy.lib.array_utils import normalize_axis_tuple

from rtckern.errors import BadIndex, BadType, BadValue, shown
from rtckern.ir.dtypes import FLOAT64, INT64
from rtckern.ir.op import Op
from rtckern.ir.shapes import Shape, reduced_shape
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.movement import along, joined, sliced
from rtckern.ops.indexing.views import transpose
from rtckern.ops.sorting.primitives import picked, require_within
from rtckern.ops.sorting.sorts import sorted_positions

OPS: list[Op] = []

_MOST_APART = 4  # quantiles that are each found by itself, so that no sorted row need be stored


@array_op(OPS)
def median(
    a: Array, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """The middle value over axes, or the mean of the two in the middle; NaN wins."""
    return _median(_Rows(a, axis, skips_nan=False), keepdims)


@array_op(OPS)
def nanmedian(
    a: Array, axis: Any = None, *, overwrite_input: bool = False, keepdims: bool = False
) -> Array:
    """median, without the NaNs."""
    return _median(_Rows(a, axis, skips_nan=True), keepdims)


def _declare_quantile(name: str, doc: str, *, whole: int, skips_nan: bool) -> None:
    def function(
        a: Array,
        q: Array,
        axis: Any = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        weights: Array | None = None,
    ) -> Array:
        if "c" in (a.dtype.kind, q.dtype.kind):
            raise BadType("a must be an array of real numbers")
        if method not in _METHODS:
            raise BadValue(f"{shown(method)} is not a valid method; use {', '.join(_METHODS)}")
        if weights is not None and method != "inverted_cdf":
            raise BadValue(f"Only method 'inverted_cdf' supports weights. Got: {method}.")
        noun = "Quantiles" if whole == 1 else "Percentiles"
        require_within(q, 0, whole, BadValue(f"{noun} must be in the range [0, {whole}]"))
        rows = _Rows(a, axis, skips_nan=skips_nan)
        return _quantiles(rows, q if whole == 1 else q / whole, method, weights, keepdims)

    function.__name__, function.__doc__ = name, doc
    array_op(OPS)(function)


_declare_quantile(
    "quantile",
    "The values over axes below which the fractions q lie, by any of NumPy's methods; NaN wins.",
    whole=1,
    skips_nan=False,
)
_declare_quantile("percentile", "quantile, with q from 0 to 100.", whole=100, skips_nan=False)
_declare_quantile("nanquantile", "quantile, without the NaNs.", whole=1, skips_nan=True)
_declare_quantile("nanpercentile", "percentile, without the NaNs.", whole=100, skips_nan=True)


class _Rows:
    """An array with the reduced axes joined as its last one, whose ranks can be looked up."""

    def __init__(self, a: Array, axis: Any, *, skips_nan: bool) -> None:
        self.shape, self.is_whole = a.shape, axis is None
        self.axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
        self.values = self.arranged(a.as_dtype(a.dtype))
        self.axis, self.size = self.values.ndim - 1, self.values.shape[-1]
        self.is_for_nan = skips_nan
        self.skips_nan = skips_nan and a.dtype.kind in "fc"

    def arranged(self, array: Array) -> Array:
        kept = [axis for axis in range(array.ndim) if axis not in self.axes]
        size = math.prod(array.shape[axis] for axis in self.axes)
        moved = transpose(array, (*kept, *self.axes))
        return moved.reshape((*moved.shape[: len(kept)], size))

    def count(self) -> Array:
        """Return how many values each row has."""
        if self.skips_nan:
            return (~xp.isnan(self.values)).sum(-1, keepdims=True)
        return self.values.number(self.size)

    def at(self, ranks: Array | int) -> Array:
        """Return the values that a sort would put at some places, the same or each row's own."""

        def look_up(array: Array) -> Array:
            if not isinstance(ranks, Array):
                return along(array, self.axis, ranks, ranks + 1)
            shape = *array.shape[:-1], ranks.shape[-1] if ranks.ndim else 1
            return picked(array, ranks.broadcast_to(shape), self.axis)

        x = self.values
        if x.dtype.kind == "c" or (x.dtype.kind == "f" and x.builder.is_differentiating):
            return picked(x, look_up(sorted_positions(x, self.axis)), self.axis)
        return look_up(x.op("sorted_values", self.axis))

    def unless_nan(self, result: Array) -> Array:
        """Put NaN in the place of the results of rows that have one. It would be sorted last."""
        if self.skips_nan or self.values.dtype.kind not in "fc":
            return result
        last = self.at(self.size - 1)
        return xp.isnan(last).where(last, result)

    def result_shape(self, keepdims: bool) -> Shape:
        return reduced_shape(self.shape, self.axes, keepdims)


def _median(rows: _Rows, keepdims: bool) -> Array:
    if not rows.size:
        return rows.values.mean(-1).reshape(rows.result_shape(keepdims))
    count = rows.count()
    if rows.skips_nan:
        low, high = rows.at((count - 1).op("max", 0) >> 1), rows.at(count >> 1)
    else:
        low, high = rows.at((rows.size - 1) // 2), rows.at(rows.size // 2)
    if low.dtype.kind in "biu":
        low, high = low.astype(FLOAT64), high.astype(FLOAT64)
    # NumPy takes a mean, whose sum starts from 0.0. So the result is never -0.0.
    middle = ((count & 1) == 1).where(low + 0, (low + high + 0) / 2)
    return rows.unless_nan(middle).reshape(rows.result_shape(keepdims))


class _Method(NamedTuple):
    """Says where a quantile lies among n sorted values, and how it is made of its neighbours."""

    place: Callable[[Array, Array], Array]
    # From the way past the lower neighbour, the upper one's weight. With None, a place is a rank.
    weight: Callable[[Array], Array] | None = None


def _plotting_position(alpha: float, beta: float) -> _Method:
    return _Method(lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1, lambda way: way)


def _closest_observation(n: Array, q: Array) -> Array:
    place = n * q - 1 - 0.5
    below = xp.floor(place)
    return ((place == below) & (below % 2 == 1)).where(below, below + 1)


def _midpoint(n: Array, q: Array) -> Array:
    return 0.5 * (xp.floor((n - 1) * q) + xp.ceil((n - 1) * q))


_METHODS = {
    "inverted_cdf": _Method(lambda n, q: xp.ceil(n * q - 1)),
    "averaged_inverted_cdf": _Method(
        lambda n, q: n * q - 1, lambda way: (way == 0).where(0.5, xp.one(way))
    ),
    "closest_observation": _Method(_closest_observation),
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "linear": _Method(lambda n, q: (n - 1) * q, lambda way: way),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
    "lower": _Method(lambda n, q: xp.floor((n - 1) * q)),
    "higher": _Method(lambda n, q: xp.ceil((n - 1) * q)),
    "midpoint": _Method(_midpoint, lambda way: way),
    "nearest": _Method(lambda n, q: xp.rint((n - 1) * q)),
}


def _quantiles(rows: _Rows, q: Array, method: str, weights: Array | None, keepdims: bool) -> Array:
    shape = *q.shape, *rows.result_shape(keepdims)
    if rows.is_for_nan and not rows.values.size:
        return rows.values.mean(-1).reshape(rows.result_shape(keepdims))
    if not rows.size:
        raise BadIndex("index -1 is out of bounds for axis 0 with size 0")
    if weights is None:
        find = partial(_quantile, rows, method=method)
    else:
        find = partial(_weighted_quantile, rows, _shares_below(rows, weights))
    if not q.ndim:
        return rows.unless_nan(find(q)).reshape(shape)
    q = q.reshape([q.size])
    if 0 < q.size <= _MOST_APART:
        results = (rows.unless_nan(find(sliced(q, number))) for number in range(q.size))
        return joined([result.reshape((1, *result.shape)) for result in results], 0).reshape(shape)
    return transpose(rows.unless_nan(find(q)), (rows.axis, *range(rows.axis))).reshape(shape)


def _quantile(rows: _Rows, q: Array, method: str) -> Array:
    """Return each row's quantiles along its last axis."""
    count, is_weak = rows.count(), q.node.type.is_weak
    last, (place_of, weight_of) = (count - 1).op("max", 0), _METHODS[method]
    if q.dtype.kind != "f" and method == "linear":  # The quantile is 0 or 1.
        return rows.at((last * q).clip(0, last))
    q = q.astype(q.dtype if q.dtype.kind == "f" else FLOAT64)
    place = place_of(count.astype(q.dtype), q)

    def at(rank: Array) -> Array:
        return rows.at(rank.astype(INT64).clip(0, last))

    if weight_of is None:
        return at(place)
    if rows.values.dtype.kind == "b":
        raise BadType("truth values cannot be interpolated; convert them with astype")
    below = xp.floor(place)
    low, high = at(below), at(below + 1)
    # Past either end NumPy measures the way from the index that it reads, which is 0 or -1.
    weight = weight_of(place - (place >= last).where(-1, below.op("max", 0)))
    rest, is_past_half = 1 - weight, weight >= 0.5
    if is_weak and low.dtype.kind == "f":
        weight, rest = weight.astype(low.dtype.widened), rest.astype(low.dtype.widened)
    step = high - low
    between = is_past_half.where(high - step * rest, low + step * weight)
    return between.astype(low.dtype) if is_weak and low.dtype.kind == "f" else between


def _shares_below(rows: _Rows, weights: Array) -> Array:
    """Return, for each rank, the share of the row's weight that lies at it or below it."""
    if weights.shape != rows.shape:
        if rows.is_whole:
            raise BadType("Axis must be specified when shapes of a and weights differ.")
        if weights.shape != tuple(rows.shape[axis] for axis in rows.axes):
            raise BadValue("Shape of weights must be consistent with shape of a along the axis.")
        arranged = weights.reshape([rows.size]).broadcast_to(rows.values.shape)
    else:
        arranged = rows.arranged(weights)
    (~(weights < 0)).require(BadValue("Weights must be non-negative."))
    if rows.skips_nan:
        arranged = xp.isnan(rows.values).where(0, arranged)
    in_order = picked(arranged, sorted_positions(rows.values, rows.axis), rows.axis)
    totals = xp.cumsum(xp.detach(in_order), -1, dtype=FLOAT64)
    total = along(totals, rows.axis, -1, None)
    is_valid = (xp.isfinite(total) & (total > 0)) | (rows.count() == 0)
    is_valid.require(BadValue("Weights included NaN, inf or were all zero."))
    return totals / total


def _weighted_quantile(rows: _Rows, shares: Array, q: Array) -> Array:
    if q.dtype.kind == "f":
        shares = shares.astype(q.dtype)
    shares = sliced(shares, ..., None, slice(None))
    is_below = (shares < q.reshape((q.size, 1))) | (shares == 0)
    return rows.at(is_below.sum(-1).op("min", (rows.count() - 1).op("max", 0)))
