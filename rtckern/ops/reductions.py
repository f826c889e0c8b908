"""Reductions. The code of one combines two partial results, `a` and `b`."""

from dataclasses import replace
from typing import Any

from rtckern.ops.record import Kind, Op
from rtckern.ops.rules import averaging, logical, promoted, summing

_PARAMETERS = "x, axis=None, *, keepdims=False"
_WITH_DDOF = "x, axis=None, *, ddof=0, keepdims=False"
_ADD = {"iu": "$T($U($a) + $U($b))", "fc": "$a + $b"}
_ZERO = {"iufc": "$T(0)"}


def _reducer(name: str, *fields: Any, **named: Any) -> Op:
    return replace(Op(name, _PARAMETERS, *fields, **named), kind=Kind.REDUCTION)


def _shared_among_ties(name: str) -> str:
    return (
        f"hit = x == {name}(x, axis, keepdims=True);"
        "where(hit, one(x) / cast(sum(hit, axis, keepdims=True), 'float32'), 0)"
    )


# The product of the others, without dividing by a zero.
_PROD_DERIVATIVE = """
    nil = x == 0; zeros = sum(nil, axis, keepdims=True)
    rest = prod(where(nil, 1, x), axis, keepdims=True)
    vanishing = sum(where(nil, x, 0), axis, keepdims=True)
    others = zeros - nil
    where(others > 1, 0, rest / where(nil, 1, x) * where(others, vanishing - where(nil, x, 0), 1))
"""

# The mean is taken out first, which stays accurate far from 0.
_VARIANCE = """
    d = x - mean(x, axis, keepdims=True)
    sum(real(d * conj(d)), axis, keepdims=keepdims) / max(size(x, axis) - ddof, 0)
"""

# fmt: off
OPS = (
    _reducer("sum", "The sum over axes.", summing, _ADD, ("1",), identity=_ZERO),
    Op("mean", _PARAMETERS, "The mean over axes.",
       expansion="sum(summand(x), axis, keepdims=keepdims) / size(x, axis)"),
    Op("var", _WITH_DDOF, "The variance over axes, divided by their size less ddof.",
       expansion=_VARIANCE),
    Op("std", _WITH_DDOF, "The square root of var.",
       expansion="sqrt(var(x, axis, ddof=ddof, keepdims=keepdims))"),
    _reducer("prod", "The product over axes.", summing,
             {"iu": "$T($U($a) * $U($b))", "fc": "$a * $b"}, (_PROD_DERIVATIVE,),
             identity={"iufc": "$T(1)"}),
    _reducer("amax", "The largest element over axes; NaN wins.", promoted,
             {"biuf": "larger($a, $b)"}, (_shared_among_ties("amax"),), allows_empty=False,
             identity={"bu": "$T(0)", "i": "$T($U(1) << (8 * sizeof($T) - 1))",
                       "f": "-infinity<$T>()"}),
    _reducer("amin", "The smallest element over axes; NaN wins.", promoted,
             {"biuf": "smaller($a, $b)"}, (_shared_among_ties("amin"),), allows_empty=False,
             identity={"bu": "$T(-1)", "i": "$T(($U(1) << (8 * sizeof($T) - 1)) - 1)",
                       "f": "infinity<$T>()"}),
    _reducer("any", "Whether any element over axes is not 0.", logical,
             {"b": "$a | $b"}, ("0",), identity={"b": "false"}),
    _reducer("all", "Whether no element over axes is 0.", logical,
             {"b": "$a & $b"}, ("0",), identity={"b": "true"}),
    Op("summand", "x", "x in the dtype in which a mean adds it up.", averaging,
       {"biufc": "$x"}, ("1",), public=False),
    Op("size", "x, axis=None", "How many elements x has along axes, as a Python integer.",
       derivatives=("0",), kind=Kind.STRUCTURAL, public=False),
    Op("ndim", "x", "How many axes x has.", derivatives=("0",), kind=Kind.STRUCTURAL, public=False),
    Op("gradient_sum", "x, axis, keepdims, dtype", "A sum in a float dtype, to undo a broadcast.",
       None, _ADD, ("1",), kind=Kind.REDUCTION, identity=_ZERO, carries_error=True, public=False),
)
# fmt: on
