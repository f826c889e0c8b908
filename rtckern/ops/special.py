"""The special functions of scipy.special."""

from typing import Any

import numpy as np

from rtckern.ir.op import Op
from rtckern.ops.array import xp
from rtckern.ops.rules import Like, floating

_BINARY_FLOAT = Like(np.hypot, same_values=False)


def _unary(name: str, doc: str, code: str, derivative: str, *aliases: str) -> Op:
    return Op(name, "x", doc, floating, {"f": code}, (derivative,), aliases)


def _special(
    name: str, parameters: str, doc: str, code: str, *derivatives: str | None, **named: Any
) -> Op:
    """Declare a special function. A derivative is None where it has no closed form."""
    rule = _BINARY_FLOAT if len(derivatives) == 2 else floating
    return Op(name, parameters, doc, rule, {"f": code}, derivatives, **named)


def _inner(name: str, parameters: str, code: str, *derivatives: str | None, noun: str = "") -> Op:
    return _special(name, parameters, "", code, *derivatives, public=False, noun=noun)


def _box_cox(name: str, logarithm: str, base: str) -> Op:
    doc = f"({base}**lmbda - 1) / lmbda, and {logarithm}(x) where lmbda is 0."
    code, start = f"box_cox({logarithm}(double($x)), $lmbda)", f"t = {logarithm}(x + zero(result));"
    by_power = start + "t * t * exprel_derivative(lmbda * t)"
    return _special(name, "x, lmbda", doc, code, f"{base} ** (lmbda - 1.0)", by_power)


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
    _unary("trigamma", "The derivative of digamma.", "trigamma($x)", "polygamma(2, x)"),
    _special("polygamma", "n, x", "The nth derivative of digamma.", "polygamma_of_order($n, $x)",
             "0", "polygamma(n + 1, x)"),
    Op("zeta", "x, q=None", "Riemann's zeta function or, with q, Hurwitz's.",
       definition=lambda x, q: xp._riemann_zeta(x) if q is None else xp._zeta(x, q)),
    _inner("_riemann_zeta", "x", "riemann_zeta($x)", None, noun="zeta"),
    _inner("_zeta", "x, q", "hurwitz_zeta($x, $q)", None, "-x * _zeta(x + 1, q)", noun="zeta"),
    _special("beta", "a, b", "gamma(a) * gamma(b) / gamma(a + b).", "euler_beta($a, $b)",
             "result * log_beta_derivative(a, b)", "result * log_beta_derivative(b, a)"),
    _special("betaln", "a, b", "log(abs(beta(a, b))).", "log_beta($a, $b)",
             "log_beta_derivative(a, b)", "log_beta_derivative(b, a)"),
    _inner("log_beta_derivative", "a, b", "-digamma_gap($a, $b)",
           "trigamma(a + zero(result)) - trigamma(a + b)", "-trigamma(a + b)"),
    _special("gammainc", "a, x", "The regularized lower incomplete gamma function.",
             "incomplete_gamma($a, $x, false)", None, "gamma_density(a, x)"),
    _special("gammaincc", "a, x", "1 - gammainc(a, x), accurate in the tail.",
             "incomplete_gamma($a, $x, true)", None, "-gamma_density(a, x)"),
    _inner("gamma_density", "a, x", "gamma_density($a, $x)",
           "result * (log(x + zero(result)) - digamma(a + zero(result)))",
           "result * (where(a == 1, 0, (a - 1) / x) - 1)"),
    _special("betainc", "a, b, x", "The regularized incomplete beta function.",
             "incomplete_beta($a, $b, $x)", None, None, "beta_density(a, b, x)"),
    _inner("beta_density", "a, b, x", "beta_density($a, $b, $x)",
           "result * (log(x + zero(result)) - log_beta_derivative(a + zero(result), b))",
           "result * (log1p(zero(result) - x) - log_beta_derivative(b + zero(result), a))",
           "result * (where(a == 1, 0, (a - 1) / x) - where(b == 1, 0, (b - 1) / (1 - x)))"),
    _special("exp1", "x", "The exponential integral E1.", "exponential_e1($x)", "-exp(-x) / x"),
    _special("expi", "x", "The exponential integral Ei.", "exponential_ei($x)", "exp(x) / x"),
    _special("exprel", "x", "expm1(x) / x, and 1 at 0.", "relative_exp($x)",
             "exprel_derivative(x)"),
    _inner("exprel_derivative", "x", "relative_exp_derivative($x)",
           "where(abs(x) < 1e-3, 1 / 3 + x * (1 / 4 + x * (1 / 10 + x / 36)),"
           "      (exp(x) - 2 * result) / x)"),
    _special("dawsn", "x", "Dawson's integral.", "dawson($x)", "dawsn_derivative(x)"),
    _inner("dawsn_derivative", "x", "dawson_derivative($x)", "-2 * (dawsn(x) + x * result)"),
    _special("ellipk", "m", "The complete elliptic integral of the first kind.",
             "complete_elliptic($m, 1, 1)", "ellip_b(m) / (2 * (1 - m))"),
    _special("ellipe", "m", "The complete elliptic integral of the second kind.",
             "complete_elliptic($m, 1, 1.0 - $m)", "-ellip_d(m) / 2"),
    _inner("ellip_b", "m", "complete_elliptic($m, 1, 0)",
           "where(m == 0, pi / 32, (ellip_d(m) - result) / (2 * m))"),
    _inner("ellip_d", "m", "complete_elliptic($m, 0, 1)",
           "where(m == 0, 3 * pi / 32, (ellip_b(m) / (1 - m) - result) / (2 * m))"),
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
    _special("rel_entr", "x, y", "x * log(x / y); 0 where x is 0, and inf outside the domain.",
             "relative_entropy($x, $y)", "where(x == 0, 0, result / x + 1)",
             "where(x == 0, 0, -x / y)"),
    _special("kl_div", "x, y", "rel_entr(x, y) - x + y.", "kullback_leibler($x, $y)",
             "where(x == 0, 0, rel_entr(x, y) / x)", "where(x == 0, 1, (y - x) / y)"),
    _special("huber", "delta, r", "r**2 / 2 up to abs(r) = delta, and a straight line beyond.",
             "$delta < 0 ? infinity<$T>() : fabs($r) <= $delta ? $r / 2 * $r"
             " : $delta * (fabs($r) - $delta / 2)",
             "where(abs(r) <= delta, 0, abs(r) - delta)", "clip(r, -delta, delta)"),
    _box_cox("boxcox", "log", "x"),
    _box_cox("boxcox1p", "log1p", "(1 + x)"),
    Op("i0", "x", "The modified Bessel function of order 0.", floating,
       {"f": "cyl_bessel_i0($x)"}, ("i1(x)",)),
    _unary("i1", "The modified Bessel function of order 1.", "cyl_bessel_i1($x)",
           "where(x == 0, 0.5, i0(x) - result / x)"),
    _special("i0e", "x", "exp(-abs(x)) * i0(x).", "scaled_i0($x)", "i1e(x) - sign(x) * result"),
    _special("i1e", "x", "exp(-abs(x)) * i1(x).", "scaled_i1($x)",
             "where(x == 0, 0.5, i0e(x) - result * (sign(x) + 1 / x))"),
    _special("k0", "x", "The modified Bessel function of the second kind, order 0.",
             "bessel_k0($x)", "-k1(x)"),
    _special("k1", "x", "The modified Bessel function of the second kind, order 1.",
             "bessel_k1($x)", "-k0(x) - result / x"),
    _bessel("j", 0, "-j1(x)"),
    _bessel("j", 1, "where(x == 0, 0.5, j0(x) - result / x)"),
    _bessel("y", 0, "-y1(x)"),
    _bessel("y", 1, "y0(x) - result / x"),
    _special("jn", "n, x", "The Bessel function of the first kind, of any real order.",
             "bessel_j($n, $x)", None, "(jn(n - 1.0, x) - jn(n + 1.0, x)) / 2", aliases=("jv",)),
    _special("yn", "n, x", "The Bessel function of the second kind, of a whole order.",
             "bessel_y($n, $x)", "0", "k = trunc(n); (yn(k - 1.0, x) - yn(k + 1.0, x)) / 2"),
)
# fmt: on
