"""Comparisons, logic, predicates and bits."""

import numpy as np

from rtckern.ir.op import Op
from rtckern.ops.array import Array, xp
from rtckern.ops.rules import Like, logical, promoted, reinterpreting, testing

_FLAT = ("0", "0")


def _comparison(ufunc: np.ufunc, symbol: str, kinds: str = "biuf") -> Op:
    name, doc, code = ufunc.__name__, f"a {symbol} b.", {kinds: f"$a {symbol} $b"}
    return Op(name, "a, b", doc, Like(ufunc), code, _FLAT, (f"np_{name}",), rounds_operands=True)


def _connective(word: str, symbol: str) -> Op:
    name, doc = f"logical_{word}", f"a {word} b, where anything but 0 is true."
    return Op(name, "a, b", doc, logical, {"b": f"$a {symbol} $b"}, _FLAT, (f"np_{name}",))


def _bitwise(word: str, symbol: str, advice: str = "") -> Op:
    name, doc = f"bitwise_{word}", f"a {symbol} b, bit by bit."
    rule = Like(getattr(np, name))
    advice = advice or (
        f"put comparisons in parentheses, as in (a < b) {symbol} (b < c), or use logical_{word}"
    )
    return Op(name, "a, b", doc, rule, {"biu": f"$T($a {symbol} $b)"}, _FLAT, advice=advice)


def _isclose(a: Array, b: Array, rtol: Array, atol: Array, equal_nan: Array) -> Array:
    b = b * 1.0
    is_near = (abs(a - b) <= atol + rtol * abs(b)) & xp.isfinite(b)
    return is_near | (a == b) | xp.logical_and(equal_nan, xp.isnan(a) & xp.isnan(b))


COMPARISONS = (
    _comparison(np.equal, "==", "biufc"),
    _comparison(np.not_equal, "!=", "biufc"),
    _comparison(np.greater, ">"),
    _comparison(np.greater_equal, ">="),
    _comparison(np.less, "<"),
    _comparison(np.less_equal, "<="),
)

# fmt: off
OPS = (
    *COMPARISONS,
    Op("isclose", "a, b, rtol=1e-05, atol=1e-08, equal_nan=False",
       "Whether abs(a - b) <= atol + rtol * abs(b).",
       definition=_isclose),
    Op("where", "condition, a, b", "a where the condition holds, else b.", promoted,
       {"biufc": "$condition ? $a : $b"}, ("0", "where(condition, 1, 0)", "where(condition, 0, 1)"),
       carries_error=True, roles={"condition": "condition"}),
    _connective("and", "&&"),
    _connective("or", "||"),
    _connective("xor", "!="),
    Op("logical_not", "x", "Whether x is 0.", logical, {"b": "!$x"}, ("0",), ("np_logical_not",)),
    Op("NonZero", "x", "Whether x is not 0.", aliases=("is_nonzero",),
       definition=lambda x: x != 0),
    Op("isnan", "x", "Whether x is NaN.", Like(np.isnan),
       {"biu": "false", "fc": "$x != $x"}, ("0",)),
    Op("isinf", "x", "Whether x is infinite.", Like(np.isinf),
       {"biu": "false", "f": "is_inf($x)", "c": "is_inf($x.re) || is_inf($x.im)"}, ("0",)),
    Op("isfinite", "x", "Whether x is neither infinite nor NaN.", Like(np.isfinite),
       {"biu": "true", "f": "is_finite($x)", "c": "is_finite($x.re) && is_finite($x.im)"}, ("0",)),
    Op("isposinf", "x", "Whether x is +inf.", testing,
       {"biu": "false", "f": "$x == infinity<$T>()"}, ("0",)),
    Op("isneginf", "x", "Whether x is -inf.", testing,
       {"biu": "false", "f": "$x == -infinity<$T>()"}, ("0",)),
    Op("signbit", "x", "Whether the sign bit is set.", Like(np.signbit),
       {"f": "sign_bit($stored_x)"}, ("0",)),
    _bitwise("and", "&"),
    _bitwise("or", "|"),
    _bitwise("xor", "^", "^ is exclusive or; write ** for a power"),
    Op("bitwise_not", "x", "The complement; for bool, the opposite.", Like(np.invert),
       {"b": "!$x", "iu": "$T(~$x)"}, ("0",), ("invert", "bitwise_invert")),
    Op("bitwise_left_shift", "a, b", "a << b; 0 if b is negative or at least the width.",
       Like(np.left_shift), {"iu": "$T($U($b) < 8 * sizeof($T) ? $U($a) << $b : 0)"}, _FLAT,
       ("left_shift",)),
    Op("bitwise_right_shift", "a, b", "a >> b, filling with the sign.", Like(np.right_shift),
       {"i": "$T($a >> ($U($b) < 8 * sizeof($T) ? $b : 8 * sizeof($T) - 1))",
        "u": "$T($b < 8 * sizeof($T) ? $a >> $b : 0)"}, _FLAT, ("right_shift",)),
    Op("bitwise_count", "x", "The number of set bits in the magnitude.", Like(np.bitwise_count),
       {"iu": "u8(__popcll(magnitude<$U>($x)))"}, ("0",)),
    Op("bitcast", "x, dtype", "The same bits, read as another dtype of the same size.",
       reinterpreting, {"biufc": "bit_cast<$R>($stored_x)"}, ("0",),
       rounds_operands=True),
)
# fmt: on
