"""`ufunc.accumulate` for the associative ufuncs other than add and multiply, and `unwrap`."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from numpy.lib.array_utils import normalize_axis_index

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import BOOL, INT32, DType
from rtckern.ir.op import Kind, Op
from rtckern.ops import arithmetic, logic
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.movement import along, joined
from rtckern.ops.reductions import GREATEST, LEAST, in_dtype
from rtckern.ops.rules import promote, promoted

OPS: list[Op] = []


class _Accumulation(NamedTuple):
    pairwise: str  # the op that combines two elements
    identity: Mapping[str, str]
    name: str = ""  # if it is a function of the package too
    doc: str = ""
    drops_sign: bool = False  # whether to combine an element with the identity changes it


_NAN, _NO_WEIGHT = {"f": "not_a_number<$T>()"}, {"f": LEAST["f"]}

# By the ufunc's name.
_ACCUMULATIONS = {
    "maximum": _Accumulation("max", LEAST, "cummax", "The running maximum; NaN wins."),
    "minimum": _Accumulation("min", GREATEST, "cummin", "The running minimum; NaN wins."),
    "logaddexp": _Accumulation(
        "logaddexp", _NO_WEIGHT, "logcumsumexp", "log(cumsum(exp(x))), without overflow."
    ),
    "logaddexp2": _Accumulation("logaddexp2", _NO_WEIGHT),
    "fmax": _Accumulation("fmax", LEAST | _NAN),
    "fmin": _Accumulation("fmin", GREATEST | _NAN),
    "hypot": _Accumulation("hypot", {"f": "$T(0)"}, drops_sign=True),
    "gcd": _Accumulation("gcd", {"iu": "$T(0)"}, drops_sign=True),
    "bitwise_and": _Accumulation("bitwise_and", {"iu": "$T(-1)"}),
    "bitwise_or": _Accumulation("bitwise_or", {"iu": "$T(0)"}),
    "bitwise_xor": _Accumulation("bitwise_xor", {"iu": "$T(0)"}),
}
_PAIRWISE = {op.name: op for op in (*arithmetic.OPS, *logic.OPS)}


def _scan_for(ufunc: str, row: _Accumulation) -> Op:
    return Op(
        f"running_{row.pairwise}", "x, axis", f"{ufunc}.accumulate.", promoted,
        _PAIRWISE[row.pairwise].code, (None,), kind=Kind.SCAN, identity=row.identity,
        pairwise=row.pairwise, noun=f"running {ufunc}", public=False,
    )  # fmt: skip


def _declare_method(ufunc: str, row: _Accumulation, *, takes_truths: bool = False) -> str:
    """Declare the op for a ufunc's `accumulate`, and return its name."""

    def accumulate(x: Array, axis: int | None = 0, dtype: DType | None = None) -> Array:
        if not x.ndim:
            raise BadType("cannot accumulate on a scalar")
        if axis is None and x.ndim > 1:
            raise BadValue("accumulate does not allow multiple axes")
        axis = normalize_axis_index(0 if axis is None else axis, x.ndim)
        x = in_dtype(x, BOOL if takes_truths else dtype)
        x = x.as_dtype(x.op(row.pairwise, x).dtype)
        if x.shape[axis] < 2:
            return in_dtype(x, dtype)
        is_small = x.dtype.kind in "biu" and x.dtype.itemsize < INT32.itemsize
        totals = (x.astype(INT32) if is_small else x).op(f"running_{row.pairwise}", axis)
        if row.drops_sign:
            totals = (x.positions(axis) == 0).where(x, totals)
        return in_dtype(totals.as_dtype(x.dtype), dtype)

    accumulate.__name__ = row.name or f"{ufunc}_accumulate"
    accumulate.__doc__ = row.doc or f"{ufunc}.accumulate."
    noun = row.name or f"{ufunc}.accumulate"
    array_op(OPS, public=bool(row.name), noun=noun)(accumulate)
    return accumulate.__name__


OPS += map(_scan_for, _ACCUMULATIONS.keys(), _ACCUMULATIONS.values())

# The op for each ufunc's `accumulate`.
ACCUMULATE = {ufunc: _declare_method(ufunc, row) for ufunc, row in _ACCUMULATIONS.items()} | {
    f"logical_{word}": _declare_method(
        f"logical_{word}", _ACCUMULATIONS[f"bitwise_{word}"], takes_truths=True
    )
    for word in ("and", "or", "xor")
}


@array_op(OPS, public=False, noun="associative_scan")
def linear_recurrence(scale: Array, shift: Array, axis: int) -> Array:
    """The values of h = scale * h + shift along an axis, the first being the first shift."""
    return shift if shift.shape[axis] < 2 else xp.recurrence(scale, shift, axis)


@array_op(OPS)
def unwrap(
    p: Array, discont: Array | None = None, axis: int = -1, *, period: Array | None = None
) -> Array:
    """Phases without their jumps: each step of at least discont is changed by whole periods, which
    are 2 pi by default, to lie within half a period."""
    period = p.lift(2 * math.pi) if period is None else period
    axis = normalize_axis_index(axis, p.ndim)
    later = along(p, axis, 1, None)
    steps = later - along(p, axis, 0, -1)
    dtype = promote(steps.dtype, period.node.type.element)
    half, may_tie = (period // 2, period % 2 == 0) if dtype.is_integer else (period / 2, True)
    wrapped = (steps + half) % period - half
    wrapped = ((wrapped == -half) & (steps > 0) & may_tie).where(half, wrapped)
    is_small = abs(steps) < (period / 2 if discont is None else discont)
    corrected = later + xp.cumsum(is_small.where(0, wrapped - steps), axis)
    return joined([along(p, axis, 0, 1).as_dtype(dtype), corrected.as_dtype(dtype)], axis)
