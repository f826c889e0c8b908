"""The plain reductions. The code of one combines two partial results, `a` and `b`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from rtckern.errors import BadValue
from rtckern.ir.dtypes import BOOL, DType
from rtckern.ir.op import Kind, Op
from rtckern.ir.shapes import broadcast
from rtckern.ops.array import Array, xp
from rtckern.ops.rules import logical, promoted, summing

OPTIONS = ("dtype", "initial", "where")
WITH_DTYPE = "x, axis=None, dtype=None, *, keepdims=False, initial=None, where=None"
WITH_INITIAL = "x, axis=None, *, keepdims=False, initial=None, where=None"
_WITH_WHERE = "x, axis=None, *, keepdims=False, where=None"

ADDITION = {"iu": "$T($U($a) + $U($b))", "fc": "$a + $b"}
MULTIPLICATION = {"iu": "$T($U($a) * $U($b))", "fc": "$a * $b"}
_ZERO = {"iufc": "$T(0)"}


def in_dtype(x: Array, dtype: DType | None) -> Array:
    return x if dtype is None else xp.cast(x, dtype)


def _with_options(name: str, neutral: Any, combine: str = "") -> Callable[..., Array | None]:
    """Define a reduction's options in terms of the reduction `name`, which then gets none.

    `neutral` stands for the elements that where= leaves out. If it is None, `initial` does."""

    def definition(
        x: Array,
        axis: Any,
        keepdims: bool,
        where: Array | None,
        dtype: DType | None = None,
        initial: Array | None = None,
    ) -> Array | None:
        if where is None and dtype is None and initial is None:
            return None
        terms = in_dtype(x, dtype)
        if where is not None:
            if neutral is None and initial is None:
                raise BadValue(f"{name.partition('_')[0]} needs initial= beside where=")
            filler = xp.cast_like(initial, x) if neutral is None else neutral
            terms = xp.where(xp.selection(x, where), terms, filler)
        total = terms.op(name, axis, keepdims=keepdims)
        if initial is not None:
            total = total.op(combine, xp.cast_like(initial, total))
        return in_dtype(total, dtype)

    return definition


def _reducer(name: str, parameters: str, *fields: Any, **named: Any) -> Op:
    return replace(Op(name, parameters, *fields, **named), kind=Kind.REDUCTION, options=OPTIONS)


def _extremum(name: str, doc: str, function: str, combine: str, end: str, **named: Any) -> list[Op]:
    """Return the op, and a variant that gives `end` of the dtype's range for no elements."""
    variant = f"{name}_or_{end}"
    winning_nan = "isnan(x) & isnan(top)" if end == "nan" else "isnan(x)"
    shared_among_ties = (
        f"top = {name}(x, axis, keepdims=True); hit = (x == top) | ({winning_nan});"
        "where(hit, one(x) / sum(cast(hit, 'float32'), axis, keepdims=True), 0)"
    )
    op = _reducer(
        name, WITH_INITIAL, doc, promoted, {"biuf": f"{function}($a, $b)"}, (shared_among_ties,),
        definition=_with_options(variant, None, combine), pairwise=combine,
        **named,
    )  # fmt: skip
    derivatives = (shared_among_ties.replace(name, variant),)
    return [
        replace(op, allows_empty=False),
        replace(op, name=variant, noun=name, derivatives=derivatives, public=False),
    ]


def _selection(x: Array, mask: Array) -> Array:
    if broadcast(x.shape, mask.shape) != x.shape:
        raise BadValue(f"where= has shape {mask.shape}, which does not broadcast to {x.shape}")
    return xp.left(mask.astype(BOOL), x)


# The product of the others, without dividing by a zero.
_PROD_DERIVATIVE = """
    nil = x == 0; zeros = sum(nil, axis, keepdims=True)
    rest = prod(where(nil, 1, x), axis, keepdims=True)
    vanishing = sum(where(nil, x, 0), axis, keepdims=True)
    others = zeros - nil
    where(others > 1, 0, rest / where(nil, 1, x) * where(others, vanishing - where(nil, x, 0), 1))
"""

LEAST = {"bu": "$T(0)", "i": "$T($U(1) << (8 * sizeof($T) - 1))", "f": "-infinity<$T>()"}
GREATEST = {"bu": "$T(-1)", "i": "$T(($U(1) << (8 * sizeof($T) - 1)) - 1)", "f": "infinity<$T>()"}

# fmt: off
OPS = (
    _reducer("sum", WITH_DTYPE, "The sum over axes.", summing, ADDITION, ("1",), identity=_ZERO,
             rounds=True, pairwise="add", definition=_with_options("sum", 0, "add")),
    _reducer("prod", WITH_DTYPE, "The product over axes.", summing,
             MULTIPLICATION, (_PROD_DERIVATIVE,),
             identity={"iufc": "$T(1)"}, rounds=True, pairwise="mul",
             definition=_with_options("prod", 1, "mul")),
    *_extremum("amax", "The largest element over axes; NaN wins.", "larger", "max", "least",
               identity=LEAST),
    *_extremum("amin", "The smallest element over axes; NaN wins.", "smaller", "min", "greatest",
               identity=GREATEST),
    *_extremum("nanmax", "The largest element over axes; NaN loses.", "larger_number", "fmax",
               "nan", identity=LEAST | {"f": "not_a_number<$T>()"}),
    *_extremum("nanmin", "The smallest element over axes; NaN loses.", "smaller_number", "fmin",
               "nan", identity=GREATEST | {"f": "not_a_number<$T>()"}),
    _reducer("any", _WITH_WHERE, "Whether any element over axes is not 0.", logical,
             {"b": "$a | $b"}, ("0",), identity={"b": "false"}, pairwise="bitwise_or",
             definition=_with_options("any", False)),
    _reducer("all", _WITH_WHERE, "Whether no element over axes is 0.", logical,
             {"b": "$a & $b"}, ("0",), identity={"b": "true"}, pairwise="bitwise_and",
             definition=_with_options("all", True)),
    _reducer("any_bits", "x, axis=None, *, keepdims=False", "The bits that any element has.",
             promoted, {"biu": "$T($a | $b)"}, ("0",), identity={"biu": "$T(0)"},
             pairwise="bitwise_or", noun="selection", public=False),
    Op("selection", "x, mask", "The mask of where=, in the shape of x.", derivatives=("0", "0"),
       expansion=_selection, public=False),
    Op("size", "x, axis=None", "How many elements x has along axes, as a Python integer.",
       derivatives=("0",), kind=Kind.STRUCTURAL, public=False),
    Op("ndim", "x", "How many axes x has.", derivatives=("0",), kind=Kind.STRUCTURAL, public=False),
    Op("gradient_sum", "x, axis, keepdims, dtype", "A sum in a float dtype, to undo a broadcast.",
       None, ADDITION, ("1",), kind=Kind.REDUCTION, identity=_ZERO, carries_error=True,
       rounds=True, pairwise="add", noun="gradient's sum", public=False),
)
# fmt: on
