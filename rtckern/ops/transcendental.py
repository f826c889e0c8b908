"""Exponentials, logarithms, roots, and the circular and hyperbolic functions."""

from dataclasses import replace

import numpy as np

from rtckern.ir.op import Op
from rtckern.ops.rules import Like, dividing, floating


def _libm(name: str, c_name: str, doc: str, derivative: str, function: str = "") -> Op:
    """Declare a ufunc that is one C function on reals, or our `function`, and another on complex
    numbers."""
    code = {"f": f"{function or c_name}($x)", "c": f"complex_{c_name}($x)"}
    aliases = () if c_name == name else (c_name,)
    return Op(name, "x", doc, Like(getattr(np, name)), code, (derivative,), aliases)


# fmt: off
OPS = (
    replace(_libm("exp", "exp", "e**x.", "result"), relaxed="quick_exp($x)",
            float64="straight_exp($x)"),
    _libm("exp2", "exp2", "2**x.", "result * log(2)"),
    _libm("expm1", "expm1", "e**x - 1, accurate near 0.", "exp(x)"),
    Op("exp10", "x", "10**x.", floating, {"f": "exp10($x)"}, ("result * log(10)",)),
    replace(_libm("log", "log", "The natural logarithm.", "1 / x"), relaxed="quick_log($x)"),
    _libm("log2", "log2", "The logarithm to base 2.", "(1 / log(2)) / x"),
    _libm("log10", "log10", "The logarithm to base 10.", "(1 / log(10)) / x"),
    _libm("log1p", "log1p", "log(1 + x), accurate near 0.", "1 / (1 + x)", "log_one_plus"),
    replace(_libm("sqrt", "sqrt", "The square root.", "0.5 / result"), relaxed="quick_sqrt($x)",
            is_exact=True),
    Op("cbrt", "x", "The real cube root.", Like(np.cbrt),
       {"f": "cbrt($x)"}, ("1 / (3 * result * result)",)),
    Op("rsqrt", "x", "1 / sqrt(x).", floating, {"f": "rsqrt($x)"}, ("-0.5 * result / x",)),
    Op("rcbrt", "x", "1 / cbrt(x).", floating, {"f": "rcbrt($x)"}, ("-result / (3 * x)",)),
    _libm("sin", "sin", "The sine.", "cos(x)"),
    _libm("cos", "cos", "The cosine.", "-sin(x)"),
    _libm("tan", "tan", "The tangent.", "1 + result * result"),
    _libm("sinh", "sinh", "The hyperbolic sine.", "cosh(x)"),
    _libm("cosh", "cosh", "The hyperbolic cosine.", "sinh(x)"),
    replace(_libm("tanh", "tanh", "The hyperbolic tangent.",
                  "t = 2 * x; 4 * sigmoid(t) * sigmoid(-t)"), relaxed="quick_tanh($x)"),
    _libm("arcsin", "asin", "The inverse sine.", "rsqrt((1 - x) * (1 + x))", "arcsine"),
    _libm("arccos", "acos", "The inverse cosine.", "-rsqrt((1 - x) * (1 + x))"),
    _libm("arctan", "atan", "The inverse tangent.", "1 / (1 + x * x)"),
    _libm("arcsinh", "asinh", "The inverse hyperbolic sine.", "1 / hypot(x, 1)"),
    _libm("arccosh", "acosh", "The inverse hyperbolic cosine.", "rsqrt(x - 1) * rsqrt(x + 1)"),
    _libm("arctanh", "atanh", "The inverse hyperbolic tangent.", "1 / ((1 - x) * (1 + x))"),
    Op("degrees", "x", "Radians to degrees.", Like(np.degrees),
       {"f": "$x * (180 / $T(PI))"}, ("180 / pi",), ("rad2deg",), carries_error=True),
    Op("radians", "x", "Degrees to radians.", Like(np.radians),
       {"f": "$x * ($T(PI) / 180)"}, ("pi / 180",), ("deg2rad",), carries_error=True),
    # Near 0 the quotient in the derivative cancels, so a series takes over.
    Op("sinc", "x", "sin(pi x) / (pi x), and 1 at 0.", dividing,
       {"f": "fabs($x) < $T(1e-20) ? 1 : sinpi($x) / $x / $T(PI)"},
       ("s = square(pi * x); tail = 1 - s / 54 * (1 - s / 88 * (1 - s / 130 * (1 - s / 180)));"
        "where(s < 0.25, -pi * pi / 3 * x * (1 - s / 10 * (1 - s / 28 * tail)),"
        "      (cos(pi * x) - result) / x)",)),
)
# fmt: on
