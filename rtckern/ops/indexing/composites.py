"""NumPy's choices among many arrays, polynomials and weighted means."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import BOOL, FLOAT64
from rtckern.ir.faults import Fault
from rtckern.ir.op import Op
from rtckern.ir.shapes import as_list, is_sequence
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array
from rtckern.ops.indexing.declare import AsWritten, array_op, as_array, refuse_unrolling
from rtckern.ops.indexing.movement import sliced
from rtckern.ops.indexing.views import transpose
from rtckern.ops.rules import promote

OPS: list[Op] = []

_NO_WEIGHT = Fault("DivisionByZero", "the weights of an average add up to 0")


@array_op(OPS)
def select(condlist: list[Array], choicelist: list[Array], default: Array = 0) -> Array:  # type: ignore[assignment]
    """The choice for the first condition that holds, and else default."""
    if len(condlist) != len(choicelist):
        raise BadValue(f"there are {len(condlist)} conditions, but {len(choicelist)} choices")
    if any(condition.dtype is not BOOL for condition in condlist):
        raise BadType("each condition must be a boolean array")
    dtype = promote(*(value.node.type.element for value in (*choicelist, default)))
    result = default.as_dtype(dtype)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        result = condition.where(choice.as_dtype(dtype), result)
    return result


def _with_functions_called(
    args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Call the functions among the pieces. Each gets all of x, and the arguments after the list."""
    named = dict(zip(("x", "condlist", "funclist"), args, strict=False), **keywords)
    pieces = named.get("funclist")
    if not (is_sequence(pieces) and "x" in named and any(map(callable, pieces))):
        return args, keywords
    arguments: dict[str, Any] = {
        name: named.pop(name) for name in ("x", "condlist", "funclist") if name in named
    }

    def called(piece: Any) -> Any:
        def function(x: Any) -> Any:
            return piece(x, *args[3:], **named)

        checked = getattr(arguments["x"], "_apply_elementwise", None)
        return checked(function) if checked else function(arguments["x"])

    arguments["funclist"] = [called(piece) if callable(piece) else piece for piece in pieces]
    return (), arguments


@array_op(OPS, prepare=_with_functions_called)
def piecewise(x: Array, condlist: AsWritten, funclist: list[Array]) -> Array:
    """The value, or elementwise function of x, for the last condition that holds, in x's dtype.
    One more than there are conditions is for where none does."""
    conditions = as_list(condlist)
    if len(funclist) - len(conditions) not in (0, 1):
        raise BadValue(f"there are {len(conditions)} conditions, but {len(funclist)} functions")
    result = x.full(x.shape, funclist[-1] if len(funclist) > len(conditions) else 0)
    for condition, piece in zip(conditions, funclist, strict=False):
        result = as_array(x.builder, condition).where(piece.as_dtype(x.dtype), result)
    return result.broadcast_to(x.shape)


@array_op(OPS)
def polyval(p: AsWritten, x: Array) -> Array:
    """The polynomial with the coefficients p, highest power first, at x."""
    if is_sequence(p):
        refuse_unrolling(len(p), "the number of coefficients")
        coefficients = [as_array(x.builder, item) for item in p]
    elif not (p := as_array(x.builder, p)).ndim:
        raise BadType("p must be a sequence of coefficients")
    else:
        with shape_neutral():
            refuse_unrolling(p.shape[0], "the number of coefficients")
            coefficients = [sliced(p, power) for power in range(p.shape[0])]
    result = x.full(x.shape)
    dtype = promote(*(term.dtype for term in coefficients or [x]))  # as an array of them would have
    for coefficient in coefficients:
        result = result * x + coefficient.as_dtype(dtype)
    return result


@array_op(OPS, count_parts=lambda bound: 2 if bound["returned"] is True else 0)
def average(
    a: Array,
    axis: Any = None,
    weights: Array | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
    part: int = 0,
) -> Array:
    """The weighted mean over axes and, if returned, the weights' sum."""
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    sizes = tuple(a.shape[number] for number in axes)
    if weights is None:
        mean = a.mean(axes, keepdims=keepdims)
        return mean.full(mean.shape, a.number(math.prod(sizes))) if part else mean
    if weights.ndim != a.ndim or weights.shape != a.shape:
        if axis is None or weights.shape != sizes:
            raise BadValue(f"weights of shape {weights.shape} fit neither {a.shape} nor its axis")
        shape = [size if n in axes else 1 for n, size in enumerate(a.shape)]
        weights = transpose(weights, np.argsort(axes)).reshape(shape)
    dtype = promote(a.dtype, weights.dtype)
    if a.dtype.kind in "biu":
        dtype = promote(dtype, FLOAT64)
    weights = weights.as_dtype(dtype)
    terms = weights if part else a.as_dtype(dtype) * weights
    total = terms.broadcast_to(a.shape).sum(axes, keepdims=keepdims)
    scale = weights.sum(axes, keepdims=keepdims)
    return total if part else (scale != 0).checked(_NO_WEIGHT).where(total / scale, np.nan)
