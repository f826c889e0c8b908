"""Reductions that are written in the plain ones."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import DType, ElementType
from rtckern.ir.graph import Builder
from rtckern.ir.op import Kind, Op
from rtckern.ops.reductions import OPTIONS, WITH_DTYPE, Bound, in_dtype
from rtckern.ops.rules import Resolved, averaging, dividing, floating

_PLAIN = "x, axis=None, *, keepdims=False"
_MEAN = "x, axis=None, dtype=None, *, keepdims=False, where=None"
_WITH_DDOF = "x, axis=None, dtype=None, *, ddof=0, keepdims=False, where=None"
_COUNT = "count = sum(selection(x, where), axis, keepdims=keepdims);"

# The mean is rounded, which adds the square of its error to a variance. That error is the mean of
# the differences, so it is taken out again.
_CORRECTION = """
    drift = sum(detach(d), axis, keepdims=keepdims, where=where)
    excess = min(real(drift * conj(per_count(drift, count))), detach(squares))
    squares = squares - where(isfinite(excess), excess, 0)
"""

# An infinite maximum is no use as a shift.
_LOGSUMEXP = """
    v = x * 1.0; top = amax_or_least(detach(v), axis, keepdims=True)
    shift = where(isfinite(top), top, 0)
    sum(log(sum(exp(v - shift), axis, keepdims=True)) + shift, axis, keepdims=keepdims)
"""


def _spread(name: str, doc: str, **fields: Any) -> Op:
    """Declare a variance or a standard deviation."""
    synonyms = {"correction": "ddof"}
    return Op(name, _WITH_DDOF, doc, options=OPTIONS, synonyms=synonyms, **fields)


def _mean(bound: Bound) -> str | None:
    terms = f"summand({in_dtype(bound, 'x')})"
    if bound["where"] is not None:
        total = f"sum({terms}, axis, keepdims=keepdims, where=where)"
        return _COUNT + in_dtype(bound, f"per_count({total}, count)")
    return bound["dtype"] and in_dtype(bound, f"mean({terms}, axis, keepdims=keepdims)")


def _variance(bound: Bound) -> str | None:
    values = in_dtype(bound, "x")
    if bound["where"] is None:
        whole = f"var({values}, axis, ddof=ddof, keepdims=keepdims)"
        return bound["dtype"] and in_dtype(bound, whole)
    return (
        f"{_COUNT} d = {values} - mean({values}, axis, keepdims=True, where=where);"
        "squares = sum(real(d * conj(d)), axis, keepdims=keepdims, where=where)"
        + _CORRECTION
        + in_dtype(bound, "per_count(squares, max(count - ddof, 0))")
    )


def _whole_variance(builder: Any, args: Sequence[Any], attrs: Bound) -> str:
    """The mean is taken out first, which stays accurate far from 0."""
    text = """
        count = size(x, axis); d = x - mean(x, axis, keepdims=True)
        squares = sum(real(d * conj(d)), axis, keepdims=keepdims)
    """
    # A 16-bit float's spacing is far wider than the error of its mean in float32.
    text += "" if args[0].type.dtype.is_narrow else _CORRECTION.replace(", where=where", "")
    return text + "squares / max(count - ddof, 0)"


def _deviation(variance: str) -> Callable[[Bound], str]:
    call = f"{variance}(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=where)"
    return lambda bound: f"length({call})"


def _without_nan(text: str) -> Callable[[Bound], str]:
    def definition(bound: Bound) -> str:
        given = "" if bound["where"] is None else " & selection(x, where)"
        return f"where = ~isnan(x){given}; {text}"

    return definition


def _position(name: str, key: str) -> Callable[[Builder, Sequence[Any], Bound], str]:
    def expansion(builder: Any, args: Sequence[Any], attrs: Bound) -> str:
        (x,), axis = args, attrs["axis"]
        if axis is not None and len(axis) != 1:
            raise BadType(f"{name} takes one axis, or None")
        if x.type.dtype.kind == "c":
            raise BadType(f"{name} cannot take {x.type.dtype}: complex numbers have no order")
        sizes = x.type.shape if axis is None else x.type.shape[axis[0] :][:1]
        if 0 in sizes:
            raise BadValue(f"{name} of no elements has no value")
        return f"position_of(first_largest(indexed({key}, positions(x, axis)), axis, keepdims))"

    return expansion


def _norm(builder: Any, args: Sequence[Any], attrs: Bound) -> str:
    order, axis = attrs["ord"], attrs["axis"]
    rank = len(args[0].type.shape if axis is None else axis)
    is_flattened = order is None and axis is None
    if not (
        is_flattened or (rank == 1 and order != "fro") or (rank == 2 and order in (None, "fro"))
    ):
        raise BadValue(
            f"norm with ord={order!r} cannot run over {rank} axes; it takes one, as a vector, or "
            "two for the Frobenius norm"
        )
    over = "axis, keepdims=keepdims"
    if order in (None, "fro", 2):
        return f"v = x * 1.0; length(sum(real(v * conj(v)), {over}))"
    texts = {
        0: f"cast_like(sum(v != 0, {over}), v)",
        1: f"sum(v, {over})",
        math.inf: f"amax(v, {over}, initial=0)",
        -math.inf: f"amin(v, {over})",
    }
    return "v = abs(x * 1.0);" + texts.get(order, f"sum(v ** ord, {over}) ** (1 / ord)")


def _like_total(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    _, result = dividing(types[:1], None)
    return [result, result.real], result


# fmt: off
OPS = (
    Op("mean", _MEAN, "The mean over axes.", options=OPTIONS, definition=_mean,
       expansion="sum(summand(x), axis, keepdims=keepdims) / size(x, axis)"),
    _spread("var", "The variance over axes, divided by their size less ddof.",
            definition=_variance, expansion=_whole_variance),
    _spread("std", "The square root of var.", definition=_deviation("var")),
    Op("nansum", WITH_DTYPE, "sum, without the NaNs.", options=OPTIONS, definition=_without_nan(
        "sum(x, axis, dtype, keepdims=keepdims, initial=initial, where=where)")),
    Op("nanmean", _MEAN, "mean, without the NaNs.", options=OPTIONS,
       definition=_without_nan("mean(x, axis, dtype, keepdims=keepdims, where=where)")),
    _spread("nanvar", "var, without the NaNs; NaN if no more than ddof are left.",
            definition=_without_nan(
                f"{_COUNT} v = var(x, axis, dtype, ddof=ddof, keepdims=keepdims, where=where);"
                "where(count > ddof, v, nan)")),
    _spread("nanstd", "The square root of nanvar.", definition=_deviation("nanvar")),
    Op("argmax", _PLAIN, "The position of the first largest element along an axis; NaN wins.",
       derivatives=("0",), expansion=_position("argmax", "x")),
    Op("argmin", _PLAIN, "The position of the first smallest element along an axis; NaN wins.",
       derivatives=("0",), expansion=_position("argmin", "reversed_order(x)")),
    Op("count_nonzero", _PLAIN, "How many elements over axes are not 0.",
       definition="sum(x != 0, axis, keepdims=keepdims)"),
    Op("ptp", _PLAIN, "amax less amin.",
       definition="amax(x, axis, keepdims=keepdims) - amin(x, axis, keepdims=keepdims)"),
    Op("logsumexp", _PLAIN, "log(sum(exp(x))) over axes, without overflow.", expansion=_LOGSUMEXP),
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
