"""The special functions of scipy.special."""

import numpy as np

from rtckern.ops.record import Op
from rtckern.ops.rules import Like, floating

_BINARY_FLOAT = Like(np.hypot, same_values=False)


def _unary(name: str, doc: str, code: str, derivative: str, *aliases: str) -> Op:
    return Op(name, "x", doc, floating, {"f": code}, (derivative,), aliases)


def _bessel(letter: str, order: int, derivative: str) -> Op:
    name, is_second = f"{letter}{order}", letter == "y"
    doc = f"The Bessel function of the {'second' if is_second else 'first'} kind, order {order}."
    narrow = f"narrow_bessel<{order}, {str(is_second).lower()}>($x)"
    return Op(name, "x", doc, floating, {"f": f"{name}($x)"}, (derivative,), quick=narrow)


# fmt: off
OPS = (
    _unary("erf", "The error function.", "erf($x)", "2 / sqrt(pi) * exp(-x * x)"),
    _unary("erfc", "1 - erf(x), accurate in the tail.", "erfc($x)", "-2 / sqrt(pi) * exp(-x * x)"),
    Op("erfcx", "x", "exp(x**2) * erfc(x).", floating, {"f": "erfcx($x)"},
       ("erfcx_derivative(x)",)),
    Op("erfcx_derivative", "x", "The derivative of erfcx.", floating,
       {"f": "erfcx_derivative($x)"}, ("2 * (erfcx(x) + x * result)",), public=False),
    _unary("erfinv", "The inverse of erf.", "erfinv($x)", "sqrt(pi) / 2 * exp(result * result)"),
    _unary("erfcinv", "The inverse of erfc.", "erfcinv($x)",
           "-sqrt(pi) / 2 * exp(result * result)"),
    _unary("ndtr", "The standard normal distribution function.", "normcdf($x)",
           "exp(-0.5 * x * x) / sqrt(2 * pi)"),
    _unary("ndtri", "The inverse of ndtr.", "normcdfinv($x)",
           "sqrt(2 * pi) * exp(0.5 * result * result)"),
    _unary("log_ndtr", "log(ndtr(x)), accurate in both tails.", "log_normcdf($x)",
           "sqrt(2 / pi) / erfcx(-x / sqrt(2))"),
    _unary("gamma", "The gamma function.", "tgamma($x)", "result * digamma(x)"),
    _unary("gammaln", "log(abs(gamma(x))).", "lgamma($x)", "digamma(x)", "lgamma"),
    _unary("digamma", "The derivative of gammaln.", "digamma($x)", "trigamma(x)", "psi"),
    _unary("trigamma", "The derivative of digamma.", "trigamma($x)", "polygamma(x, 2)"),
    Op("polygamma", "x, order", "A derivative of digamma, of order 1 or more.", floating,
       {"f": "polygamma($x, $order)"}, ("polygamma(x, order + 1)", "0"), public=False),
    _unary("logit", "log(x / (1 - x)), the inverse of sigmoid.",
           "fabs($x - $T(0.5)) < $T(0.25) ? 2 * atanh(2 * $x - 1) : log($x / (1 - $x))",
           "1 / (x * (1 - x))"),
    _unary("entr", "-x * log(x); 0 at 0, and -inf below.",
           "$x < 0 ? -infinity<$T>() : $x == 0 ? 0 : -$x * log($x)", "-1 - log(x)"),
    Op("xlogy", "a, b", "a * log(b), and 0 where a is 0.", _BINARY_FLOAT,
       {"f": "$a == 0 && $b == $b ? 0 : $a * log($b)"},
       ("where((a == 0) & (b <= 0), 0, log(b + zero(result)))", "a / b")),
    Op("xlog1py", "a, b", "a * log1p(b), and 0 where a is 0.", _BINARY_FLOAT,
       {"f": "$a == 0 && $b == $b ? 0 : $a * log1p($b)"},
       ("where((a == 0) & (b <= -1), 0, log1p(b + zero(result)))", "a / (1 + b)")),
    Op("i0", "x", "The modified Bessel function of order 0.", floating,
       {"f": "cyl_bessel_i0($x)"}, ("i1(x)",)),
    _unary("i1", "The modified Bessel function of order 1.", "cyl_bessel_i1($x)",
           "where(x == 0, 0.5, i0(x) - result / x)"),
    _bessel("j", 0, "-j1(x)"),
    _bessel("j", 1, "where(x == 0, 0.5, j0(x) - result / x)"),
    _bessel("y", 0, "-y1(x)"),
    _bessel("y", 1, "y0(x) - result / x"),
)
# fmt: on
