"""Arithmetic on two and three operands."""

import numpy as np

from rtckern.ir.op import Op
from rtckern.ops.array import Array, xp
from rtckern.ops.rules import Like, first, promoted


def _swapped(name: str, original: str) -> Op:
    doc = f"{original}(b, a): the operands exchanged."
    return Op(name, "a, b", doc, definition=lambda a, b: b.op(original, a))


def _lerp(start: Array, end: Array, weight: Array) -> Array:
    span = end - start
    return xp.where(abs(weight) < 0.5, start + weight * span, end - span * (1 - weight))


# Signed overflow is undefined in C, so integers wrap through U.
# fmt: off
OPS = (
    Op("add", "a, b", "a + b.", Like(np.add),
       {"b": "$a || $b", "iu": "$T($U($a) + $U($b))", "fc": "$a + $b"}, ("1", "1")),
    Op("sub", "a, b", "a - b.", Like(np.subtract),
       {"iu": "$T($U($a) - $U($b))", "fc": "$a - $b"}, ("1", "-1"), ("subtract",)),
    Op("mul", "a, b", "a * b.", Like(np.multiply),
       {"b": "$a && $b", "iu": "$T($U($a) * $U($b))", "fc": "$a * $b"}, ("b", "a"), ("multiply",),
       carries_error=True),
    Op("div", "a, b", "a / b, as a float.", Like(np.divide),
       {"f": "$a / $b", "c": "complex_divide($a, $b)"}, ("1 / b", "-result / b"),
       ("divide", "true_divide"), carries_error=True, relaxed="quick_divide($a, $b)",
       is_exact=True, by_row="divide_by_shared($a, $b)", by_shared="divide_unless_tiny($a, $b)",
       hopeful="divide_hopefully($a, $b, is_in_doubt)",
       by_constant="corrected_quotient($a, $b, 1 / $b)", by_large="$a * reciprocal_of_large($b)",
       by_bounded="corrected_quotient($a, $b, 0.25f * reciprocal_of_ordinary(0.25f * $b))",
       by_root="corrected_quotient($a, $b, reciprocal_of_ordinary($b))"),
    Op("div_by_share", "a, b", "a / b, where b is at most 1 and not tiny.", Like(np.divide),
       {"f": "$a / $b", "c": "complex_divide($a, $b)"}, ("1 / b", "-result / b"),
       carries_error=True, quick="divide_unless_tiny($a, $b)", noun="dropout", public=False),
    Op("floor_divide", "a, b", "a / b rounded down; 0 for an integer divided by 0.",
       Like(np.floor_divide),
       {"i": "signed_floor_divide($a, $b)", "u": "$T($b ? $a / $b : 0)",
        "f": "float_floor_divide($a, $b)"},
       ("0", "0")),
    Op("mod", "a, b", "The remainder, with the sign of b.", Like(np.remainder),
       {"i": "signed_mod($a, $b)", "u": "$T($b ? $a % $b : 0)", "f": "float_mod($a, $b)"},
       ("1", "-(a // b)"), ("remainder",)),
    Op("fmod", "a, b", "The remainder, with the sign of a.", Like(np.fmod),
       {"i": "$T($b == 0 || $b == -1 ? 0 : $a % $b)", "u": "$T($b ? $a % $b : 0)",
        "f": "fmod($a, $b)"},
       ("1", "-rint((a - result) / b)")),
    Op("divmod", "a, b", "The pair a // b, a % b.",
       definition=lambda a, b: (xp.floor_divide(a, b), xp.mod(a, b))),
    Op("power", "a, b", "a to the power b.", Like(np.power),
       {"i": "signed_power($a, $b)", "u": "$T(wrapping_power($U($a), $U($b)))",
        "f": "float_power($a, $b)", "c": "complex_power($a, $b)"},
       ("where(b == 0, 0, b * a ** (b - 1))",
        "where((a == 0) & (b >= 0), 0, result * log(a + zero(result)))"), ("pow",),
       roles={"b": "exponent"}, quick="quick_power($a, $b)"),
    Op("float_power", "a, b", "a to the power b, in double precision.", Like(np.float_power),
       {"f": "float_power($a, $b)", "c": "complex_power($a, $b)"},
       ("where(b == 0, 0, b * float_power(a, b - 1))",
        "where((a == 0) & (b >= 0), 0, result * log(a + zero(result)))")),
    Op("max", "a, b", "The larger; NaN wins.", Like(np.maximum),
       {"biuf": "larger($a, $b)"},
       ("where(a < b, 0, where(a == b, 0.5, 1.0))", "where(b < a, 0, where(a == b, 0.5, 1.0))"),
       ("maximum",)),
    Op("min", "a, b", "The smaller; NaN wins.", Like(np.minimum),
       {"biuf": "smaller($a, $b)"},
       ("where(a > b, 0, where(a == b, 0.5, 1.0))", "where(b > a, 0, where(a == b, 0.5, 1.0))"),
       ("minimum",)),
    Op("fmax", "a, b", "The larger; NaN loses.", Like(np.fmax),
       {"biu": "larger($a, $b)", "f": "fmax($a, $b)"},
       ("where((a >= b) | isnan(b), 1, 0)", "where((a >= b) | isnan(b), 0, 1)")),
    Op("fmin", "a, b", "The smaller; NaN loses.", Like(np.fmin),
       {"biu": "smaller($a, $b)", "f": "fmin($a, $b)"},
       ("where((a <= b) | isnan(b), 1, 0)", "where((a <= b) | isnan(b), 0, 1)")),
    Op("hypot", "a, b", "sqrt(a**2 + b**2), without needless overflow.", Like(np.hypot),
       {"f": "hypot($a, $b)"}, ("a / result", "b / result")),
    Op("arctan2", "a, b", "The angle of the point x = b, y = a.", Like(np.arctan2),
       {"f": "atan2($a, $b)"},
       ("where(hypot(a, b) == 0, 0, b / hypot(a, b) / hypot(a, b))",
        "where(hypot(a, b) == 0, 0, -(a / hypot(a, b)) / hypot(a, b))"), ("atan2",)),
    Op("copysign", "a, b", "The size of a with the sign of b.", Like(np.copysign),
       {"f": "sign_bit($stored_b) ? -fabs($a) : fabs($a)"}, ("sign(a) * sign(result)", "0")),
    Op("ldexp", "a, b", "a * 2**b, for an integer b.", Like(np.ldexp),
       {"f": "scale_by_two($a, $b)"}, ("ldexp(one(result), b)", "0")),
    Op("logaddexp", "a, b", "log(exp(a) + exp(b)), without overflow.", Like(np.logaddexp),
       {"f": "log_add_exp($a, $b)"}, ("sigmoid(a - b)", "sigmoid(b - a)")),
    Op("logaddexp2", "a, b", "log2(2**a + 2**b), without overflow.", Like(np.logaddexp2),
       {"f": "log_add_exp2($a, $b)"}, ("sigmoid((a - b) * log(2))", "sigmoid((b - a) * log(2))")),
    Op("gcd", "a, b", "The greatest common divisor of the magnitudes.", Like(np.gcd),
       {"iu": "$T(euclid(magnitude<$U>($a), magnitude<$U>($b)))"}, ("0", "0")),
    Op("lcm", "a, b", "The least common multiple of the magnitudes.", Like(np.lcm),
       {"iu": "$T(common_multiple(magnitude<$U>($a), magnitude<$U>($b)))"}, ("0", "0")),
    Op("heaviside", "a, b", "0 where a < 0, 1 where a > 0, and b where a is 0.", Like(np.heaviside),
       {"f": "$a == 0 ? $b : $a != $a ? $a : $T($a > 0)"}, ("0", "where(a == 0, 1, 0)")),
    Op("nextafter", "a, b", "The float next to a, towards b.", Like(np.nextafter),
       {"f": "step_towards<$S>($a, $b)"}, ("1", "0"), rounds_operands=True),
    Op("fma", "a, b, c", "a * b + c, rounded once.", promoted,
       {"b": "($a && $b) || $c", "iu": "$T($U($a) * $U($b) + $U($c))", "f": "fma($a, $b, $c)"},
       ("b", "a", "1")),
    Op("lerp", "start, end, weight", "start + weight * (end - start), exact at both ends.",
       definition=_lerp),
    Op("left", "a, b", "a, broadcast against b.", first,
       {"biufc": "$a"}, ("1", "0"), carries_error=True),
    Op("right", "a, b", "b, broadcast against a.", definition=lambda a, b: xp.left(b, a)),
    _swapped("rsub", "sub"),
    _swapped("rdiv", "div"),
    _swapped("rfloor_divide", "floor_divide"),
    _swapped("rmod", "mod"),
    _swapped("rfmod", "fmod"),
    _swapped("rpow", "power"),
    _swapped("rarctan2", "arctan2"),
    _swapped("rcopysign", "copysign"),
    _swapped("rldexp", "ldexp"),
    _swapped("rbitwise_left_shift", "bitwise_left_shift"),
    _swapped("rbitwise_right_shift", "bitwise_right_shift"),
)
# fmt: on
