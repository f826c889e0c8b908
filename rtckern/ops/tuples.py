"""Reducers over tuples. One op lifts an element to a tuple, and another reads the total."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rtckern.ir.dtypes import INT64, DType, ElementType, tuple_of
from rtckern.ir.op import Kind, Op
from rtckern.ops.rules import Resolved, first, promote


def _internal(name: str, parameters: str, doc: str, *fields: Any, **named: Any) -> Op:
    return replace(Op(name, parameters, doc, *fields, **named), public=False)


def _reducer(name: str, doc: str, noun: str, **named: Any) -> Op:
    named |= {"kind": Kind.REDUCTION, "identity": {"V": "$T::identity()"}, "noun": noun}
    named |= {"pairwise": "merged"}
    return _internal(
        name, "x, axis, keepdims", doc, first, {"V": "merged($a, $b)"}, ("0",), **named
    )


def _indexing(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    element = promote(types[0])
    return [element, INT64], tuple_of("Indexed", element.widened)


def _to_index(types: Sequence[ElementType], dtype: DType | None) -> Resolved:
    return first(types, None)[0], INT64


# A product of floats is lowered to these. A part of it may overflow where the whole does not.
SCALED_OF = _internal(
    "scaled_of", "x", "x, with an exponent of its own.", None, {"fc": "$R::of($x)"}, ("0",)
)
SCALED_PRODUCT = _reducer("scaled_product", "The product of such numbers.", "prod", rounds=True)
RUNNING_SCALED_PRODUCT = replace(
    SCALED_PRODUCT,
    name="running_scaled_product",
    parameters="x, axis",
    kind=Kind.SCAN,
    noun="cumprod",
)
UNSCALED = _internal("unscaled", "x", "The plain number.", None, {"V": "$x.value()"}, ("0",))

# fmt: off
OPS = (
    SCALED_OF, SCALED_PRODUCT, RUNNING_SCALED_PRODUCT, UNSCALED,

    _internal("merged", "a, b", "What a reducer makes of two tuples.", first,
              {"V": "merged($a, $b)"}, ("0", "0")),
    _internal("indexed", "x, position", "A value and its position.", _indexing,
              {"biuf": "$R($x, $position)"}, ("0", "0"), rounds_operands=True),
    _reducer("first_largest", "The first of the largest values; NaN wins.", "argmax"),
    _internal("position_of", "x", "The position in a tuple.", _to_index,
              {"V": "$x.position"}, ("0",)),
    _internal("reversed_order", "x", "Values that sort the other way round.", first,
              {"b": "!$x", "iu": "$T(~$x)", "f": "-$x"}, ("0",), rounds_operands=True),

    _internal("moments_of", "x, counts", "One value's moments, or none's.",
              code={"f": "$R::of($x, $counts)"}, derivatives=("0", "0")),
    _reducer("merge_moments", "The count, the mean and the squares about it.", "variance",
             rounds=True),
    _internal("squares_about", "x, centre", "The sum of squared differences from a centre.",
              code={"V": "$x.squares_about($centre)"}, derivatives=("0", "0")),
    _internal("sum_about", "x, centre", "The sum of differences from a centre.",
              code={"V": "$x.about($centre).sum"}, derivatives=("0", "0")),

    _internal("exponentials_of", "x", "exp(x), as 1 at the scale x.", code={"f": "$R::of($x)"},
              derivatives=("0",)),
    _reducer("merge_exponentials", "A sum of exponentials, at the largest's scale.", "sum"),
    _internal("exponentials_at", "x, scale", "The sum of exp(element - scale).",
              code={"V": "$x.at($scale)"}, derivatives=("0", "0")),

    _internal("comoments_of", "x, y, counts", "One pair's joint moments, or none's.",
              code={"f": "$R::of($x, $y, $counts)"}, derivatives=("0", "0", "0")),
    _reducer("merge_comoments", "The count, the means and the products about them.", "covariance",
             rounds=True),
    _internal("products_about", "x, a, b", "The sum of products of differences from a and b.",
              code={"V": "$x.about($a, $b).products"}, derivatives=("0", "0", "0")),

    _internal("tilted_of", "x, rate, weight", "weight * exp(rate * x), at the scale x.",
              code={"f": "$R::of($x, $rate, $weight)"}, derivatives=("0", "0", "0")),
    _reducer("merge_tilted", "A weighted sum of exponentials, at the largest's scale.", "sum"),
    _internal("tilted_largest", "x", "Its scale.", code={"V": "$x.largest"}, derivatives=("0",)),
    _internal("tilted_sum", "x", "The sum at its scale.", code={"V": "$x.sum"}, derivatives=("0",)),
    _internal("tilted_moment", "x, centre", "The same, each term times its distance from a centre.",
              code={"V": "$x.moment_about($centre)"}, derivatives=("0", "0")),
)
# fmt: on


_BY_NAME = {op.name: op for op in OPS}


class Online(NamedTuple):
    """An online reduction: its C struct, the op that makes one of an element, and its reducer."""

    struct: str
    lift: Op
    reducer: Op


MOMENTS, COMOMENTS, EXPONENTIALS, TILTED = (
    Online(name.title(), _BY_NAME[f"{name}_of"], _BY_NAME[f"merge_{name}"])
    for name in ("moments", "comoments", "exponentials", "tilted")
)
SUM_ABOUT, SQUARES_ABOUT, PRODUCTS_ABOUT, EXPONENTIALS_AT = (
    _BY_NAME[name] for name in ("sum_about", "squares_about", "products_about", "exponentials_at")
)
TILTED_LARGEST, TILTED_SUM, TILTED_MOMENT = (
    _BY_NAME[f"tilted_{part}"] for part in ("largest", "sum", "moment")
)
