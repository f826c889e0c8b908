"""Reductions that are written in the plain ones."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import DType, ElementType
from rtckern.ir.op import Kind, Op
from rtckern.ops.array import Array, xp
from rtckern.ops.reductions import OPTIONS, WITH_DTYPE, in_dtype
from rtckern.ops.rules import Resolved, averaging, dividing, floating

_PLAIN = "x, axis=None, *, keepdims=False"
_MEAN = "x, axis=None, dtype=None, *, keepdims=False, where=None"
_WITH_DDOF = "x, axis=None, dtype=None, *, ddof=0, keepdims=False, where=None"


def _spread(name: str, doc: str, **fields: Any) -> Op:
    """Declare a variance or a standard deviation."""
    synonyms = {"correction": "ddof"}
    return Op(name, _WITH_DDOF, doc, options=OPTIONS, synonyms=synonyms, **fields)


def _mean(
    x: Array, axis: Any, dtype: DType | None, keepdims: bool, where: Array | None
) -> Array | None:
    if where is None and dtype is None:
        return None
    terms = xp.summand(in_dtype(x, dtype))
    if where is None:
        return in_dtype(terms.mean(axis, keepdims=keepdims), dtype)
    total = terms.sum(axis, keepdims=keepdims, where=where)
    return in_dtype(xp.per_count(total, _count(x, axis, keepdims, where)), dtype)


def _whole_mean(x: Array, axis: Any, keepdims: bool) -> Array:
    return xp.summand(x).sum(axis, keepdims=keepdims) / xp.size(x, axis)


def _count(x: Array, axis: Any, keepdims: bool, where: Array) -> Array:
    return xp.selection(x, where).sum(axis, keepdims=keepdims)


def _variance(
    x: Array, axis: Any, dtype: DType | None, ddof: Array, keepdims: bool, where: Array | None
) -> Array | None:
    if where is None and dtype is None:
        return None
    values = in_dtype(x, dtype)
    if where is None:
        return in_dtype(xp.var(values, axis, ddof=ddof, keepdims=keepdims), dtype)
    count = _count(x, axis, keepdims, where)
    deviations = values - values.mean(axis, keepdims=True, where=where)
    squares = _squared(deviations).sum(axis, keepdims=keepdims, where=where)
    drift = xp.detach(deviations).sum(axis, keepdims=keepdims, where=where)
    return in_dtype(xp.per_count(_corrected(squares, drift, count), xp.max(count - ddof, 0)), dtype)


def _whole_variance(x: Array, axis: Any, ddof: Array, keepdims: bool) -> Array:
    """Take the mean out first, which stays accurate far from 0."""
    count, deviations = xp.size(x, axis), x - x.mean(axis, keepdims=True)
    squares = _squared(deviations).sum(axis, keepdims=keepdims)
    # A 16-bit float's spacing is far wider than the error of its mean in float32.
    if not x.dtype.is_narrow:
        squares = _corrected(squares, xp.detach(deviations).sum(axis, keepdims=keepdims), count)
    return squares / xp.max(count - ddof, 0)


def _squared(x: Array) -> Array:
    return xp.real(x * x.conj())


def _corrected(squares: Array, drift: Array, count: Array) -> Array:
    """Take out of a sum of squares what the rounding of the mean has added to it.

    `drift` is the sum of the deviations, which would be 0 about the exact mean."""
    excess = xp.min(xp.real(drift * xp.per_count(drift, count).conj()), xp.detach(squares))
    return squares - xp.where(xp.isfinite(excess), excess, 0)


def _not_nan(x: Array, where: Array | None) -> Array:
    return ~xp.isnan(x) if where is None else ~xp.isnan(x) & xp.selection(x, where)


def _nansum(x: Array, where: Array | None, **options: Any) -> Array:
    return x.sum(where=_not_nan(x, where), **options)


def _nanmean(x: Array, where: Array | None, **options: Any) -> Array:
    return x.mean(where=_not_nan(x, where), **options)


def _nanvar(
    x: Array, axis: Any, dtype: DType | None, ddof: Array, keepdims: bool, where: Array | None
) -> Array:
    where = _not_nan(x, where)
    variance = xp.var(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=where)
    return xp.where(_count(x, axis, keepdims, where) > ddof, variance, math.nan)


def _position(name: str, x: Array, axis: Any, keepdims: bool) -> Array:
    if axis is not None and len(axis) != 1:
        raise BadType(f"{name} takes one axis, or None")
    if x.dtype.kind == "c":
        raise BadType(f"{name} cannot take {x.dtype}: complex numbers have no order")
    if 0 in (x.shape if axis is None else x.shape[axis[0] :][:1]):
        raise BadValue(f"{name} of no elements has no value")
    keys = x if name == "argmax" else xp.reversed_order(x)
    pairs = xp.indexed(keys, xp.positions(x, axis))
    return xp.position_of(xp.first_largest(pairs, axis, keepdims))


def _logsumexp(x: Array, axis: Any, keepdims: bool) -> Array:
    x = x * 1.0
    top = xp.amax_or_least(xp.detach(x), axis, keepdims=True)
    shift = xp.where(xp.isfinite(top), top, 0)  # an infinite maximum is no use as a shift
    totals = xp.log(xp.exp(x - shift).sum(axis, keepdims=True)) + shift
    return totals.sum(axis, keepdims=keepdims)  # this only drops the axes


def _norm(x: Array, ord: Any, axis: Any, keepdims: bool) -> Array:
    rank = x.ndim if axis is None else len(axis)
    is_flattened = ord is None and axis is None
    if not (is_flattened or (rank == 1 and ord != "fro") or (rank == 2 and ord in (None, "fro"))):
        raise BadValue(
            f"norm with ord={ord!r} cannot run over {rank} axes; it takes one, as a vector, or "
            "two for the Frobenius norm"
        )
    over = {"axis": axis, "keepdims": keepdims}
    if ord in (None, "fro", 2):
        return xp.length(_squared(x * 1.0).sum(**over))
    sizes = abs(x * 1.0)
    if ord == 0:
        return xp.cast_like((sizes != 0).sum(**over), sizes)
    if ord == 1:
        return sizes.sum(**over)
    if math.isinf(ord):
        return xp.amax(sizes, initial=0, **over) if ord > 0 else xp.amin(sizes, **over)
    return (sizes**ord).sum(**over) ** (1 / ord)


def _like_total(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    _, result = dividing(types[:1], None)
    return [result, result.real], result


# fmt: off
OPS = (
    Op("mean", _MEAN, "The mean over axes.", options=OPTIONS, definition=_mean,
       expansion=_whole_mean),
    _spread("var", "The variance over axes, divided by their size less ddof.",
            definition=_variance, expansion=_whole_variance),
    _spread("std", "The square root of var.", definition=lambda **args: xp.length(xp.var(**args))),
    Op("nansum", WITH_DTYPE, "sum, without the NaNs.", options=OPTIONS, definition=_nansum),
    Op("nanmean", _MEAN, "mean, without the NaNs.", options=OPTIONS, definition=_nanmean),
    _spread("nanvar", "var, without the NaNs; NaN if no more than ddof are left.",
            definition=_nanvar),
    _spread("nanstd", "The square root of nanvar.",
            definition=lambda **args: xp.length(_nanvar(**args))),
    Op("argmax", _PLAIN, "The position of the first largest element along an axis; NaN wins.",
       derivatives=("0",), expansion=partial(_position, "argmax")),
    Op("argmin", _PLAIN, "The position of the first smallest element along an axis; NaN wins.",
       derivatives=("0",), expansion=partial(_position, "argmin")),
    Op("count_nonzero", _PLAIN, "How many elements over axes are not 0.",
       definition=lambda x, **over: (x != 0).sum(**over)),
    Op("ptp", _PLAIN, "amax less amin.",
       definition=lambda x, **over: xp.amax(x, **over) - xp.amin(x, **over)),
    Op("logsumexp", _PLAIN, "log(sum(exp(x))) over axes, without overflow.", expansion=_logsumexp),
    Op("norm", "x, ord=None, axis=None, keepdims=False",
       "NumPy's linalg.norm: of vectors in any order, or the Frobenius norm of matrices.",
       expansion=_norm),
    Op("summand", "x", "x in the dtype in which a mean adds it up.", averaging,
       {"biufc": "$x"}, ("1",), public=False),
    Op("per_count", "total, count", "total / count, in the dtype of a mean.", _like_total,
       {"f": "$total / $count", "c": "$T($total.re / $count, $total.im / $count)"},
       ("per_count(one(result), count)", "-per_count(result, count)"), public=False),
    Op("length", "x", "The root of a sum of squares. At 0 its derivative is 0.", floating,
       {"f": "sqrt($x)", "c": "complex_sqrt($x)"}, ("where(logical_not(x), 0, 0.5 / result)",),
       public=False),
    Op("positions", "x, axis", "Each element's position along an axis, or in C order.",
       derivatives=("0",), kind=Kind.STRUCTURAL, public=False),
)
# fmt: on
