"""What NumPy's ufuncs have besides their operands: `dtype=`, `where=`, `out=` and `reduce`."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import casts_within_kind
from rtckern.ir.op import Kind, Op
from rtckern.ir.shapes import broadcast
from rtckern.ops.array import Array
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
}

# The ops for the method `at` of these two ufuncs.
AT_METHODS = {"add": "add_at", "subtract": "subtract_at"}


def is_ufunc(op: Op) -> bool:
    return op.kind is Kind.POINTWISE and bool(op.code) and not op.settings


def for_keywords(op: Op, keywords: Mapping[str, Any]) -> tuple[Op, dict[str, Any]]:
    """The op that takes a call's keywords, and those."""
    if UFUNC_KEYWORDS.isdisjoint(keywords) or not is_ufunc(op):
        return op, dict(keywords)
    out = keywords.get("out") if "where" in keywords and not keywords.get("accumulate") else None
    previous = out[0] if type(out) in (tuple, list) and out else out
    return with_keywords(op), {**keywords, "previous": previous}


@functools.cache
def with_keywords(op: Op) -> Op:
    """`previous` is what out= holds, which stays where the condition is false."""

    def definition(bound: Mapping[str, Any]) -> str:
        dtype = bound["dtype"]
        args = [
            f"cast_within_kind({name}, dtype)" if _takes(op, number, dtype) else name
            for number, name in enumerate(op.operands)
        ]
        args += (f"{name}={name}" for name in op.options)
        text = f"{op.name}({', '.join(args)})"
        text = text if dtype is None else f"of_dtype({text}, dtype)"
        if bound["previous"] is not None:
            text = f"left(cast_for_out({text}, previous), previous)"
        if bound["where"] is None:
            return text
        return f"t = {text}; where(where, t, {'previous' if bound['previous'] else 'zero(t)'})"

    parameters = f"{op.parameters}, *, dtype=None, where=None, previous=None"
    return Op(op.name, parameters, op.doc, definition=definition, options=("dtype",),
              synonyms=op.synonyms)  # fmt: skip


def _takes(op: Op, number: int, dtype: Any) -> bool:
    """Whether an operand gets the result's dtype. A comparison's do not, nor ldexp's exponent."""
    if dtype is None or op.roles.get(op.operands[number]) == "condition":
        return False
    if isinstance(op.rule, Like):
        loops = [it for it in op.rule.ufunc.types if it[-1] == dtype.widened.numpy.char]
        own = {it[number] == it[-1] for it in loops}
        return own == {True} if dtype.kind == "b" else own != {False}
    return dtype.kind != "b"


def _checked_cast(builder: Any, args: Sequence[Any], attrs: Mapping[str, Any]) -> str:
    own, dtype = args[0].type, attrs.get("dtype") or args[1].type.dtype
    is_weak_integer = own.is_weak and own.dtype.is_integer and dtype.is_integer
    if not (is_weak_integer or casts_within_kind(own.dtype, dtype)):
        keyword = "dtype=" if "dtype" in attrs else "out= of "
        raise BadType(f"{keyword}{dtype} cannot hold {own.dtype}; convert it with astype")
    return f"cast(x, {dtype.name!r})"


def _of_dtype(builder: Any, args: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    own, dtype = args[0].type.dtype, attrs["dtype"]
    if own is not dtype and own is not dtype.widened:
        raise BadType(f"with dtype={dtype}, the op still gives {own}; convert that with astype")
    return "cast(x, dtype)"


def _in_place(builder: Any, args: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """The result must fit the array that it goes into. A number is just replaced."""
    target, result = args
    if target.type.is_host:
        return result
    dtype, shape = target.type.dtype, target.type.shape
    if not casts_within_kind(result.type.dtype, dtype):
        raise BadType(
            f"the result is {result.type.dtype}, which an array of {dtype} cannot hold; convert it "
            "with astype, or write x = x + y in place of x += y"
        )
    if broadcast(shape, result.type.shape) != shape:
        raise BadValue(
            f"the result has shape {result.type.shape}, which does not fit an array of shape "
            f"{shape}; to get a new array, write x = x + y in place of x += y"
        )
    return builder.broadcast(Array(builder, result).as_dtype(dtype).node, shape)


def _in_place_unless_scalar(builder: Any, args: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    return "in_place(x, result)" if args[0].type.shape else args[1]


# fmt: off
OPS = (
    Op("in_place", "x, result", "What x holds after out=, or after an operator such as +=.",
       derivatives=("0", "1"), expansion=_in_place, public=False),
    Op("in_place_unless_scalar", "x, result", "The same for a local, which may be a scalar.",
       derivatives=("0", "1"), expansion=_in_place_unless_scalar, public=False),
    Op("cast_within_kind", "x, dtype", "An operand, for dtype=.", derivatives=("1",),
       expansion=_checked_cast, public=False),
    Op("cast_for_out", "x, like", "A result, for out=.", derivatives=("1", "0"),
       expansion=_checked_cast, public=False),
    Op("of_dtype", "x, dtype", "A result, which must have the dtype.", derivatives=("1",),
       expansion=_of_dtype, public=False),
)
# fmt: on
