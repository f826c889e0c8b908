"""The special functions that work in double: where each is sampled, and its error against mpmath.

The error is relative. Where a function has zeros, it is relative to its size around them.
"""

from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp
import numpy as np
from scipy import special as sp

import rtckern as rk
from tests.support.oracles import to_float

BOUND = 1e-12


class Sampler:
    def __init__(self, count):
        self.random, self.count = np.random.default_rng(1), count

    def uniform(self, low, high):
        return self.random.uniform(low, high, self.count)

    def powers(self, low, high):
        return 10.0 ** self.uniform(low, high)

    def signs(self):
        return np.sign(self.uniform(-1, 1))

    def mixed(self, *kinds):
        """Each point is of one of the kinds."""
        return np.choose(self.random.integers(len(kinds), size=self.count), kinds)

    def shapes(self, most):
        everyday = self.uniform(0, 12), np.ceil(self.uniform(0, 40)) / 2, self.powers(1, 3)
        return self.mixed(*everyday, self.powers(-12, 0), self.powers(2, most))


class Special(NamedTuple):
    draw: Callable  # the operands, from a Sampler
    exact: Callable
    size: Callable = lambda *operands: 0  # around its zeros


def _beta_points(s):
    return [
        s.mixed(s.shapes(12), s.powers(-300, 300), s.uniform(-200, 0), s.shapes(3)) for _ in "ab"
    ]


def _log_beta(a, b):
    with mp.workprec(1300):
        return mp.re(mp.loggamma(a) + mp.loggamma(b) - mp.loggamma(a + b))


def _beta(a, b):
    with mp.workprec(1300):
        signs = [-1 if value < 0 and mp.floor(value) % 2 else 1 for value in (a, b, a + b)]
    return mp.fprod(signs) * mp.exp(max(min(_log_beta(a, b), 1e4), -1e4))


def _gamma_points(s):
    a = s.shapes(15)
    near = np.abs(a + np.sqrt(a + 1) * s.signs() * s.powers(-2, 1.6))
    return a, s.mixed(near, near, a * s.powers(-1, 1), s.powers(-3, 3), s.powers(-300, 300))


def _beta_tail_points(s):
    a, b = s.shapes(15), s.shapes(15)
    spread = np.sqrt((a + 1) * (b + 1) / (a + b + 2) ** 3)
    near = a / (a + b) + spread * s.signs() * s.powers(-2, 1.6)
    x = s.mixed(near, near, near, s.uniform(0, 1), s.powers(-300, 0), 1 - s.powers(-15, 0))
    return a, b, np.where((x > 0) & (x < 1), x, s.uniform(0, 1))


def _tail(log_density, x, step, end):
    """The integral from x, of a density that falls from there on a scale of `step`."""
    start = log_density(x)
    if start < -2000:
        return mp.mpf(0)
    reach = min((end - x) / step * (1 - mp.mpf(2) ** -40), 128)
    cuts = [cut for cut in (0, 2, 8, 32) if cut < reach] + [reach]

    def ratio(u):
        with mp.workprec(160):
            return mp.exp(log_density(x + u * step) - start)

    with mp.workprec(64):
        return abs(step) * mp.exp(start) * mp.quad(ratio, cuts, method="gauss-legendre")


def _gamma_tails(a, x):
    """mpmath's own function does not converge for large shapes."""
    if x > 1e4 + 10 * a:
        return mp.mpf(1), mp.mpf(0)
    if a < 2000:
        return mp.gammainc(a, 0, x, regularized=True), mp.gammainc(a, x, regularized=True)
    scale, step = mp.loggamma(a), x / (abs(x - a) + mp.sqrt(a))
    ends = (step, mp.inf) if x > a else (-step, 0)
    tail = _tail(lambda t: (a - 1) * mp.log(t) - t - scale, x, *ends)
    return (1 - tail, tail) if x > a else (tail, 1 - tail)


def _betainc(a, b, x):
    scale, y, excess = _log_beta(a, b), 1 - x, a - (a + b) * x
    if min(a, b) >= 100:
        step = x * y / (abs(excess) + mp.sqrt(a * y * y + b * x * x))
        ends = (-step, 0) if excess > 0 else (step, 1)
        tail = _tail(lambda t: (a - 1) * mp.log(t) + (b - 1) * mp.log1p(-t) - scale, x, *ends)
        return tail if excess > 0 else 1 - tail
    term = mp.exp(a * mp.log(x) + b * mp.log1p(-x) - scale)
    if term < mp.mpf(10) ** -400:
        return mp.mpf(excess < 0)
    # DLMF 8.17.8, about whichever end has the shorter series.
    if x <= 0.5:
        return term / a * mp.hyper([a + b, 1], [a + 1], x, force_series=True, maxterms=10**6)
    with mp.workprec(1400):
        term = mp.exp(a * mp.log(x) + b * mp.log(y) - scale)
        return 1 - term / b * mp.hyper([a + b, 1], [b + 1], y, force_series=True, maxterms=10**6)


def _hurwitz(s, q):
    if q < 0:
        part = q - mp.floor(q)
        return _hurwitz(s, part) + (-1) ** int(s) * (_hurwitz(s, 1 - part) - _hurwitz(s, 1 - q))
    if q < 1:
        return q**-s + _hurwitz(s, q + 1)
    if q > 1e30:
        return q ** (1 - s) / (s - 1)
    if s * mp.log(q, 2) > 1300:
        return mp.mpf(0)
    with mp.workprec(160 + int(max(s * mp.log(q, 2), 0))):  # its tolerance is absolute
        return mp.zeta(s, q)


def _polygamma(n, x):
    if x < 0 < n:
        return (-1) ** int(n + 1) * mp.factorial(n) * _hurwitz(n + 1, x)
    return mp.psi(int(n), x)


def _positions(s):
    return s.mixed(s.uniform(0, 12), s.powers(-3, 4), s.powers(-300, 300), -s.powers(-3, 6))


def _hurwitz_points(s):
    q, x = _positions(s), s.mixed(1 + s.powers(-12, 0), s.uniform(1, 12), s.powers(1, 2.5))
    return np.where(q < 0, np.ceil(x), x), q


def _riemann_points(s):
    near = s.signs() * s.powers(-15, 0) + s.mixed(
        *(np.full(s.count, value) for value in (0, 1, -2))
    )
    return [s.mixed(near, s.uniform(-12, 12), s.uniform(-300, 70), s.powers(-300, 300))]


def _bessel_points(s, fraction):
    n = s.mixed(s.uniform(0, 6), s.uniform(0, 40), s.powers(1, 2.3), s.powers(2, 3.3))
    n = np.where(s.uniform(0, 1) < fraction, n, np.floor(n))
    near = np.abs(n + np.cbrt(n + 1) * s.uniform(-20, 20))
    x = s.mixed(near, s.uniform(0, 40), (n + 1) * s.powers(-1.5, 1), s.powers(-300, 300))
    return n * s.mixed(s.signs(), np.ones(s.count)), x


def _bessel(function):
    def exact(n, x):
        if x > 1e30:
            with mp.workprec(1200):
                wave = mp.expj(x - (2 * n + 1) * mp.pi / 4) * mp.sqrt(2 / mp.pi / x)
            return wave.real if function is mp.besselj else wave.imag
        return function(n, x, maxprec=10**5, maxterms=10**6)

    return exact


def _amplitude(n, x):
    """Of the waves, which begin where x passes the order."""
    return np.where(x > np.abs(n) - 2, np.sqrt(2 / np.pi / np.maximum(x, 1)), 0)


def _box_cox_points(s, least):
    x = s.mixed(s.uniform(least, 8), s.powers(-300, 300), 1 + least + s.signs() * s.powers(-15, 0))
    return x, s.signs() * s.mixed(s.uniform(0, 3), s.powers(-20, 3), s.powers(-320, 0))


SPECIAL = {
    "beta(a, b)": Special(_beta_points, _beta),
    "betaln(a, b)": Special(_beta_points, _log_beta, lambda a, b: 1),
    "gammainc(a, x)": Special(_gamma_points, lambda a, x: _gamma_tails(a, x)[0]),
    "gammaincc(a, x)": Special(_gamma_points, lambda a, x: _gamma_tails(a, x)[1]),
    "betainc(a, b, x)": Special(_beta_tail_points, _betainc),
    "polygamma(n, x)": Special(
        lambda s: (np.floor(s.mixed(s.uniform(0, 6), s.powers(0, 2))), _positions(s)),
        _polygamma,
        lambda n, x: np.where(x < 0, sp.gamma(n + 1) * 2**n, 0),
    ),
    "zeta(x)": Special(_riemann_points, lambda x: mp.zeta(min(x, 1000))),
    "zeta(x, q)": Special(_hurwitz_points, _hurwitz, lambda x, q: np.where(q < 0, 2**x, 0)),
    "jn(n, x)": Special(lambda s: _bessel_points(s, 0.5), _bessel(mp.besselj), _amplitude),
    "yn(n, x)": Special(lambda s: _bessel_points(s, 0), _bessel(mp.bessely), _amplitude),
    "boxcox(x, lmbda)": Special(
        lambda s: _box_cox_points(s, 0), lambda x, power: mp.expm1(power * mp.log(x)) / power
    ),
    "boxcox1p(x, lmbda)": Special(
        lambda s: _box_cox_points(s, -1), lambda x, power: mp.expm1(power * mp.log1p(x)) / power
    ),
}


def measure(call, count, devices=(None,)):
    """The worst error and where it is, on each device and then of SciPy."""
    special = SPECIAL[call]
    operands = special.draw(Sampler(count))
    with mp.workprec(160):
        points = zip(*operands, strict=True)
        expected = np.array([to_float(special.exact(*map(mp.mpf, point))) for point in points])
    with np.errstate(all="ignore"):
        results = [rk.apply(call, operands, device=device) for device in devices]
        results.append(getattr(sp, call.partition("(")[0])(*operands))
        size = np.maximum(np.maximum(np.abs(expected), special.size(*operands)), 1e-300)
        errors = [
            np.where(result == expected, 0, np.abs(result - expected) / size) for result in results
        ]
    errors = [np.nan_to_num(error, nan=np.inf, posinf=np.inf) for error in errors]
    return [(error.max(), tuple(float(x[error.argmax()]) for x in operands)) for error in errors]
