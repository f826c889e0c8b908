"""NumPy's ufuncs have more than their operands: `dtype=`, `where=`, `out=` and `reduce`."""

import functools
from collections.abc import Mapping
from typing import Any

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import DType, casts_within_kind
from rtckern.ir.op import Kind, Op
from rtckern.ir.shapes import broadcast
from rtckern.ops.accumulations import ACCUMULATE
from rtckern.ops.array import Array, xp
from rtckern.ops.rules import Like

UFUNC_KEYWORDS = frozenset(("dtype", "where"))

# The ops that ufuncs' methods come to. Those run along axis 0 unless they are told otherwise.
METHODS = {
    "add.reduce": "sum",
    "multiply.reduce": "prod",
    "maximum.reduce": "amax",
    "minimum.reduce": "amin",
    "fmax.reduce": "nanmax",
    "fmin.reduce": "nanmin",
    "logical_and.reduce": "all",
    "logical_or.reduce": "any",
    "logaddexp.reduce": "logsumexp",
    "add.accumulate": "cumsum",
    "multiply.accumulate": "cumprod",
    **{f"{ufunc}.accumulate": name for ufunc, name in ACCUMULATE.items()},
}

# The ops for the method `at` of these ufuncs.
AT_METHODS = {name: f"{name}_at" for name in ("add", "subtract", "maximum", "minimum")}


def is_ufunc(op: Op) -> bool:
    return op.kind is Kind.POINTWISE and bool(op.code) and not op.settings


def for_keywords(op: Op, keywords: Mapping[str, Any]) -> tuple[Op, dict[str, Any]]:
    """Return the op that takes a call's keywords, and the keywords to give it."""
    if UFUNC_KEYWORDS.isdisjoint(keywords) or not is_ufunc(op):
        return op, dict(keywords)
    out = keywords.get("out") if "where" in keywords and not keywords.get("accumulate") else None
    previous = out[0] if type(out) in (tuple, list) and out else out
    return with_keywords(op), {**keywords, "previous": previous}


@functools.cache
def with_keywords(op: Op) -> Op:
    """Return a ufunc that takes dtype= and where=. Its `previous` is what out= holds, which stays
    where the condition is false."""

    def definition(
        dtype: DType | None, where: Array | None, previous: Array | None, **arguments: Any
    ) -> Array:
        for number, name in enumerate(op.operands):
            if _takes(op, number, dtype):
                arguments[name] = xp.cast_within_kind(arguments[name], dtype)
        result = getattr(xp, op.name)(**arguments)
        if dtype is not None:
            result = xp.of_dtype(result, dtype)
        if previous is not None:
            result = xp.left(xp.cast_for_out(result, previous), previous)
        if where is None:
            return result
        return xp.where(where, result, xp.zero(result) if previous is None else previous)

    parameters = f"{op.parameters}, *, dtype=None, where=None, previous=None"
    return Op(op.name, parameters, op.doc, definition=definition, options=("dtype",),
              synonyms=op.synonyms)  # fmt: skip


def _takes(op: Op, number: int, dtype: Any) -> bool:
    """Tell whether an operand gets the result's dtype. A comparison's do not, nor ldexp's
    exponent."""
    if dtype is None or op.roles.get(op.operands[number]) == "condition":
        return False
    if isinstance(op.rule, Like):
        loops = [kind for kind in op.rule.ufunc.types if kind[-1] == dtype.widened.numpy.char]
        are_equal = {loop[number] == loop[-1] for loop in loops}
        return are_equal == {True} if dtype.kind == "b" else are_equal != {False}
    return dtype.kind != "b"


def _cast_within_kind(x: Array, dtype: DType, keyword: str = "dtype=") -> Array:
    is_weak_integer = x.node.type.is_weak and x.dtype.is_integer and dtype.is_integer
    if not (is_weak_integer or casts_within_kind(x.dtype, dtype)):
        raise BadType(f"{keyword}{dtype} cannot hold {x.dtype}; convert it with astype")
    return x.astype(dtype)


def _of_dtype(x: Array, dtype: DType) -> Array:
    if x.dtype is not dtype and x.dtype is not dtype.widened:
        raise BadType(f"with dtype={dtype}, the op still gives {x.dtype}; convert that with astype")
    return x.astype(dtype)


def _in_place(x: Array, result: Array) -> Array:
    """Fit a result to the array that it goes into. A number is just replaced."""
    if x.node.type.is_host:
        return result
    if not casts_within_kind(result.dtype, x.dtype):
        raise BadType(
            f"the result is {result.dtype}, which an array of {x.dtype} cannot hold; convert it "
            "with astype, or write x = x + y in place of x += y"
        )
    if broadcast(x.shape, result.shape) != x.shape:
        raise BadValue(
            f"the result has shape {result.shape}, which does not fit an array of shape "
            f"{x.shape}; to get a new array, write x = x + y in place of x += y"
        )
    return result.as_dtype(x.dtype).broadcast_to(x.shape)


# fmt: off
OPS = (
    Op("in_place", "x, result", "What x holds after out=, or after an operator such as +=.",
       derivatives=("0", "1"), expansion=_in_place, public=False),
    Op("cast_within_kind", "x, dtype", "An operand, for dtype=.", derivatives=("1",),
       expansion=_cast_within_kind, public=False),
    Op("cast_for_out", "x, like", "A result, for out=.", derivatives=("1", "0"),
       expansion=lambda x, like: _cast_within_kind(x, like.dtype, "out= of "), public=False),
    Op("of_dtype", "x, dtype", "A result, which must have the dtype.", derivatives=("1",),
       expansion=_of_dtype, public=False),
)
# fmt: on
