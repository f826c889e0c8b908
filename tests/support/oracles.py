"""What every op must give. A new op needs one entry here.

`EXACT` ops match a NumPy function bit for bit, in every dtype. `APPROXIMATE` ops have a float64
reference for the narrower floats, an mpmath one for float64, and a bound in ULP.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp
import numpy as np
from scipy import special as sp


def _swap(function):
    return lambda a, b: function(b, a)


def _refusing(kinds, function):
    def oracle(*args):
        if args[0].dtype.kind in kinds:
            raise TypeError
        return function(*args)

    return oracle


def _power(a, b):
    if np.result_type(a, b).kind != "i":
        return np.power(a, b)
    truncated = np.where(np.abs(a) == 1, np.where(b % 2, a, 1), 0)
    return np.where(b < 0, truncated, np.power(a, np.maximum(b, np.zeros_like(b)))).astype(
        np.result_type(a, b)
    )


def _reciprocal(x):
    result = np.reciprocal(x)
    return result if x.dtype.kind in "fc" else np.where(x == 0, 0, result).astype(result.dtype)


def _round_away(x):
    if x.dtype.kind != "f":
        return x
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _fma(a, b, c):
    if a.dtype.kind != "f":
        return a * b + c
    with mp.workprec(2200):  # holds any product and sum of doubles exactly
        exact = np.vectorize(lambda *args: to_float(mp.mpf(args[0]) * args[1] + args[2]), [float])(
            *(array.astype(float) for array in (a, b, c))
        )
    return exact.astype(a.dtype)


def _as_float(x):
    return x.astype(np.result_type(x, np.float16))


_SAME_NAME = """add floor_divide fmod fmax fmin copysign ldexp gcd lcm heaviside nextafter equal
    not_equal greater greater_equal less less_equal logical_and logical_or logical_xor bitwise_and
    bitwise_or bitwise_xor divmod"""
EXACT_BINARY = {name: getattr(np, name) for name in _SAME_NAME.split()} | {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "mod": np.remainder,
    "max": np.maximum,
    "min": np.minimum,
    "bitwise_left_shift": np.left_shift,
    "bitwise_right_shift": np.right_shift,
    "left": lambda a, b: np.broadcast_arrays(a, b)[0],
    "right": lambda a, b: np.broadcast_arrays(a, b)[1],
    "rsub": _swap(np.subtract),
    "rdiv": _swap(np.divide),
    "rfloor_divide": _swap(np.floor_divide),
    "rmod": _swap(np.remainder),
    "rfmod": _swap(np.fmod),
    "rcopysign": _swap(np.copysign),
    "rldexp": _swap(np.ldexp),
    "rbitwise_left_shift": _swap(np.left_shift),
    "rbitwise_right_shift": _swap(np.right_shift),
    "rrelu_backward": np.multiply,
}
INTEGER_POWERS = {"power": _power, "rpow": _swap(_power)}

_SAME_NAME = """logical_not isnan isinf isfinite isposinf isneginf signbit bitwise_count abs fabs
    sign square floor ceil trunc rint spacing modf frexp nan_to_num real imag conj"""
EXACT_UNARY = {name: getattr(np, name) for name in _SAME_NAME.split()} | {
    "NonZero": lambda x: np.not_equal(x, 0),
    "bitwise_not": np.invert,
    "identity": np.copy,
    "negation": np.negative,
    "reciprocal": _reciprocal,
    "zero": np.zeros_like,
    "one": np.ones_like,
    "negone": _refusing("bu", lambda x: np.full_like(x, -1)),
    "round": _refusing("b", np.round),
    "round_away": _refusing("b", _round_away),
    "relu": lambda x: np.maximum(x, np.zeros_like(x)),
    "relu6": lambda x: x if x.dtype == bool else np.clip(x, 0, 6),
    "hardshrink": lambda x: np.where(np.abs(_as_float(x)) <= 0.5, 0, _as_float(x)),
}
EXACT_TERNARY = {
    "where": np.where,
    "clip": np.clip,
    "hardtanh": np.clip,
    "fma": _fma,
    "threshold": lambda x, threshold, value: np.where(x <= threshold, value, x),
    "threshold_backward": lambda grad, x, threshold: np.where(x <= threshold, 0, grad),
}
EXACT = {1: EXACT_UNARY, 2: EXACT_BINARY, 3: EXACT_TERNARY}
FREE_ZERO_SIGN = {
    "max",
    "min",
    "fmax",
    "fmin",
    "clip",
    "hardtanh",
    "relu",
    "relu6",
    "nextafter",
    "fma",
}

# Checked in test files of their own.
ELSEWHERE = set(
    """
        cast bitcast isclose rrelu dropout uniform gaussian linear eye index rand randn sum mean
        var std prod amax amin any all nansum nanmean nanmax nanmin nanvar nanstd argmax argmin
        count_nonzero ptp logsumexp norm softmax log_softmax rms_norm layer_norm detach empty_like
        reshape ravel squeeze expand_dims transpose swapaxes moveaxis flip split broadcast_to
        diagonal sliding_window_view concatenate stack roll pad repeat tile diff tril triu take
        take_along_axis reinterpret hsplit packbits unpackbits
        searchsorted interp cross_entropy bincount histogram stochastic_round cumsum
        cumprod beta betaln gammainc gammaincc betainc polygamma zeta jn yn boxcox boxcox1p
        lerp complex full_like full zeros ones arange linspace select piecewise polyval average
        gradient trapezoid vecdot cross matmul dot vdot matvec vecmat inner outer tensordot einsum
        kron cov corrcoef solve solve_triangular inv pinv cholesky det slogdet qr eigh eigvalsh svd
        svdvals fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 fftn ifftn rfftn irfftn
        fftfreq rfftfreq fftshift ifftshift cummax cummin logcumsumexp unwrap sort argsort partition
        argpartition topk lexsort median nanmedian quantile percentile nanquantile nanpercentile
    """.split()
)


@dataclass(frozen=True)
class Oracle:
    wide: Callable  # on float64 arrays
    exact: Callable  # on mpmath numbers
    ulps: tuple[int, int] = (8, 8)  # float32, float64
    arity: int = 1
    focus: tuple[float, ...] = ()  # roots, poles and switch points, sampled densely
    # Where the op cancels, an error within `absolute` times the dtype's epsilon also passes.
    cancels: Callable | None = None
    absolute: tuple[float, float] = (0, 0)
    note: str = ""


def call_of(name, args):
    """Text that calls an entry of APPROXIMATE, whose name may fix a parameter."""
    return name.replace("(x", f"({args}") if "(" in name else f"{name}({args})"


def to_float(value):
    """An mpmath number, correctly rounded; one that is not real is NaN."""
    if isinstance(value, mp.mpc):
        return math.nan if value.imag else to_float(value.real)
    if not mp.isfinite(value) or abs(value) >= 2.0**-1022:
        return float(value)
    return math.copysign(float(mp.nint(mp.ldexp(value, 1074))) * 2.0**-1074, mp.sign(value))


def _libm(name, ulps, *focus, exact=None):
    short = name.replace("arc", "a")
    return Oracle(getattr(np, name), exact or getattr(mp, short), ulps, focus=focus)


def _limited(function, limit):
    """mpmath is slow far out, where these functions have long overflowed or gone flat."""
    return lambda x: function(max(min(x, mp.mpf(limit)), mp.mpf(-limit)))


def _erfcinv(y):
    if not 0 < y < 2:
        return mp.inf * (1 - y) if y in (0, 2) else mp.nan
    if y > 0.1:
        return mp.erfinv(1 - y)
    x = mp.mpf(float(sp.erfcinv(max(float(y), 1e-307))))
    for _ in range(6):
        x += mp.log(mp.erfc(x) / y) * mp.erfc(x) * mp.exp(x * x) * mp.sqrt(mp.pi) / 2
    return x


def _erfcx(x):
    return (
        1 / (x * mp.sqrt(mp.pi))
        if x > 1e10
        else _limited(lambda t: mp.erfc(t) * mp.exp(t * t), 1e10)(x)
    )


def _log_ndtr(x):
    return mp.log1p(-_ndtr(-x)) if x > 0 else mp.log(_erfcx(-x / mp.sqrt(2)) / 2) - x * x / 2


def _gamma_like(function, wide):
    return lambda x: mp.mpf(float(wide(float(x)))) if x <= 0 and x == mp.floor(x) else function(x)


def _wide_gammaln(x):
    return np.where(np.isinf(x), np.inf, sp.gammaln(x))


def _wide_trigamma(x):
    reflected = (np.pi / np.sin(np.pi * np.abs(x - np.rint(x)))) ** 2 - sp.polygamma(
        1, 1 - np.minimum(x, 0)
    )
    return np.where(x < 0, reflected, sp.polygamma(1, np.abs(x)))


def _trigamma(x):
    return (mp.pi / mp.sinpi(x)) ** 2 - mp.psi(1, 1 - x) if x < 0 else mp.psi(1, x)


def _wide_sinc(x):
    whole = np.rint(x)
    return np.where(x == 0, 1, np.sin(np.pi * (x - whole)) * (1 - 2 * (whole % 2)) / np.pi / x)


def _finite(x):
    """-inf times a factor that has vanished is that product's limit, -0."""
    return np.maximum(x, -1e300)


def _wide_bessel(name):
    """SciPy loses the phase far out, where the leading asymptotic term is all there is."""
    function, quarters = getattr(sp, name), int(name[1]) + (name[0] == "y")

    def wide(x):
        size = np.minimum(np.abs(x), 1e308)
        wave = (np.exp(1j * size) * np.exp(-0.25j * np.pi) * (-1j) ** quarters).real
        parity = np.where(x < 0, function(-1.0) / function(1.0), 1)
        return np.where(size > 1e8, parity * wave * np.sqrt(2 / np.pi / np.abs(x)), function(x))

    return wide


def _bessel(name, exact, root):
    return Oracle(
        _wide_bessel(name),
        lambda x: exact(x) if x > 0 or name[0] == "j" else mp.nan,
        (9, 7),
        focus=(root,),
        cancels=lambda x: np.abs(x) >= 8,
        absolute=(2.2e-6 * 2**23, 5e-12 * 2**52),
        note="for abs(x) >= 8",
    )


def _wide_modified_bessel(scaled):
    return lambda x: scaled(np.clip(x, -1e5, 1e5)) * np.exp(np.abs(x))


def _scaled_bessel(order):
    def exact(x):
        if abs(x) > 1e20:
            return mp.sign(x) ** order / mp.sqrt(2 * mp.pi * abs(x))
        return mp.besseli(order, x) * mp.exp(-abs(x))

    return exact


def _on_positives(function):
    return lambda x: function(min(x, mp.mpf(1e4))) if x > 0 else mp.nan


def _wide_expi(x):
    """SciPy's cancels beside the root."""
    result, is_near = sp.expi(x), np.abs(x - 0.3725074107813666) < 1e-6
    result[is_near] = [mp.ei(value) for value in x[is_near]]
    return result


def _dawsn(x):
    return 1 / (2 * x) if abs(x) > 1e20 else x * mp.hyp1f1(1, 1.5, -x * x)


def _ellipe(m):
    return mp.nan if m > 1 else mp.sqrt(-m) if m < -1e30 else mp.ellipe(m)


def _entropy(linear):
    return lambda x, y: x * mp.log(x / y) + linear * (y - x) if x > 0 and y > 0 else mp.inf


def _wide_kl_div(x, y):
    """SciPy's cancels where they are close."""
    return np.where((x > 0) & (y > 0), sp.rel_entr(x, y) + (y - x), sp.kl_div(x, y))


def _huber(delta, r):
    return mp.inf if delta < 0 else r * r / 2 if abs(r) <= delta else delta * (abs(r) - delta / 2)


def _wide_gelu_tanh(x):
    near = np.clip(x, -100, 100)
    return _finite(x) * sp.expit(math.sqrt(8 / math.pi) * (near + 0.044715 * near**3))


def _wide_tanhshrink(x):
    series = x**3 * (1 / 3 - x * x * (2 / 15 - x * x * 17 / 315))
    return np.where(np.abs(x) < 0.01, series, x - np.tanh(x))


def _tanhshrink(x):
    return x**3 / 3 if abs(x) < 1e-12 else x - _limited(mp.tanh, 1e3)(x)


def _leaky(x, slope):
    return np.where(x > 0, x, np.where((slope == 0) & (x < 0), -0.0, x * slope))


def _wide_smooth_l1(x):
    return np.where(np.abs(x) <= 1, x * x / 2, np.abs(x) - 0.5)


def _negative(x, *_):
    return x < 0


_exp, _expm1, _ndtr = _limited(mp.exp, 1e4), _limited(mp.expm1, 1e4), _limited(mp.ncdf, 100)
_sigmoid = lambda x: 1 / (1 + _exp(-x))  # noqa: E731
_softrelu = lambda x: max(x, 0) + mp.log1p(_exp(-abs(x)))  # noqa: E731
_SELU_SCALE, _SELU_ALPHA = "1.0507009873554804934193349852946", "1.6732632423543772848170429916717"
_SUM_NEAR_ZERO = {
    "arity": 2,
    "cancels": lambda a, b: np.abs(np.maximum(a, b) + 0.5) < 2,
    "absolute": (2, 2),
    "note": "where the result is near 0",
}
_TAILS = (-745, -700, -104, -88, -80, -38, -21, -13, -10, 20)

# Where an op is one CUDA function, its bound is the one that CUDA documents.
APPROXIMATE = {
    "exp": _libm("exp", (2, 1), 88, -100, 709, -740, exact=_exp),
    "exp2": _libm("exp2", (2, 1), 127, -140, 1023, -1060, exact=_limited(lambda x: 2**x, 1e4)),
    "exp10": Oracle(
        lambda x: np.power(10.0, x),
        _limited(lambda x: 10**x, 1e4),
        (2, 1),
        focus=(38, -42, 308, -320),
    ),
    "expm1": _libm("expm1", (1, 1), exact=_expm1),
    "log": _libm("log", (1, 1), 1),
    "log2": _libm("log2", (1, 1), 1, exact=lambda x: mp.log(x, 2)),
    "log10": _libm("log10", (2, 1), 1),
    "log1p": _libm("log1p", (1, 1), -1),
    "sqrt": _libm("sqrt", (0, 0)),
    "cbrt": _libm("cbrt", (1, 1), exact=lambda x: mp.sign(x) * mp.cbrt(abs(x))),
    "rsqrt": Oracle(lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x), (2, 1)),
    "rcbrt": Oracle(lambda x: 1 / np.cbrt(x), lambda x: mp.sign(x) / mp.cbrt(abs(x)), (1, 1)),
    "sin": _libm("sin", (2, 2), math.pi, 100 * math.pi),
    "cos": _libm("cos", (2, 2), math.pi / 2),
    "tan": _libm("tan", (4, 2), math.pi / 2, math.pi),
    "sinh": _libm("sinh", (3, 2), 89, 710, exact=_limited(mp.sinh, 1e4)),
    "cosh": _libm("cosh", (2, 1), 89, 710, exact=_limited(mp.cosh, 1e4)),
    "tanh": _libm("tanh", (2, 1), exact=_limited(mp.tanh, 1e4)),
    "arcsin": _libm("arcsin", (2, 2), 1, -1),
    "arccos": _libm("arccos", (2, 2), 1, -1),
    "arctan": _libm("arctan", (2, 2)),
    "arcsinh": _libm("arcsinh", (3, 3)),
    "arccosh": _libm("arccosh", (4, 3), 1),
    "arctanh": _libm("arctanh", (3, 2), 1, -1),
    "degrees": _libm("degrees", (8, 8)),
    "radians": _libm("radians", (8, 8)),
    "angle": Oracle(np.angle, mp.arg, (3, 2)),
    "sinc": Oracle(_wide_sinc, mp.sincpi, focus=(1, -7)),
    "erf": Oracle(sp.erf, _limited(mp.erf, 100), (2, 2)),
    "erfc": Oracle(sp.erfc, _limited(mp.erfc, 100), (4, 5), focus=(9.5, 27)),
    "erfcx": Oracle(sp.erfcx, _erfcx, (4, 4), focus=(-9, -26, 30)),
    "erfinv": Oracle(
        sp.erfinv, lambda x: mp.erfinv(x) if abs(x) <= 1 else mp.nan, (2, 5), focus=(1, -1, 0.5)
    ),
    "erfcinv": Oracle(sp.erfcinv, _erfcinv, (4, 6), focus=(1, 2, 0.5)),
    "ndtr": Oracle(sp.ndtr, _ndtr, (5, 5), focus=(-13, -38)),
    "ndtri": Oracle(sp.ndtri, lambda x: -mp.sqrt(2) * _erfcinv(2 * x), (5, 8), focus=(0.5, 1)),
    "log_ndtr": Oracle(sp.log_ndtr, _log_ndtr, focus=(-10, 13, 38)),
    "gamma": Oracle(sp.gamma, _gamma_like(mp.gamma, sp.gamma), (5, 10), focus=(-1, -20, 35, 171)),
    "gammaln": Oracle(
        _wide_gammaln,
        _gamma_like(lambda x: mp.re(mp.loggamma(x)), _wide_gammaln),
        (6, 4),
        focus=(1, 2, -2.457, -4),
        cancels=lambda x: (x > -23.0001) & (x < -2.2637),
        absolute=(64, 64),
        note="between -23 and -2.26, where its roots are",
    ),
    "digamma": Oracle(
        sp.psi,
        _gamma_like(mp.digamma, sp.psi),
        focus=(1.4616321449683623, -0.504, -1, 10),
        cancels=_negative,
        absolute=(64, 128),
        note="for x < 0, where its roots are",
    ),
    "trigamma": Oracle(
        _wide_trigamma, _gamma_like(_trigamma, _wide_trigamma), focus=(-1, -0.5, 12)
    ),
    "logit": Oracle(
        sp.logit, lambda x: mp.log(x / (1 - x)) if x != 1 else mp.inf, focus=(0.25, 0.5, 1)
    ),
    "entr": Oracle(sp.entr, lambda x: -x * mp.log(x) if x > 0 else -mp.inf, focus=(1,)),
    "i0": Oracle(
        _wide_modified_bessel(sp.i0e),
        _limited(lambda x: mp.besseli(0, x), 1e3),
        (6, 6),
        focus=(90, 712),
    ),
    "i1": Oracle(
        _wide_modified_bessel(sp.i1e),
        _limited(lambda x: mp.besseli(1, x), 1e3),
        (6, 6),
        focus=(90, 712),
    ),
    "i0e": Oracle(sp.i0e, _scaled_bessel(0), focus=(2, 4, 8)),
    "i1e": Oracle(sp.i1e, _scaled_bessel(1), focus=(1, 2, 4, 8)),
    "k0": Oracle(sp.k0, _on_positives(lambda x: mp.besselk(0, x)), focus=(1, 2, 4, 100, 740)),
    "k1": Oracle(sp.k1, _on_positives(lambda x: mp.besselk(1, x)), focus=(1, 2, 4, 100, 740)),
    "exp1": Oracle(sp.exp1, _on_positives(mp.e1), focus=(1, 2, 8, 97, 735)),
    "expi": Oracle(_wide_expi, _limited(mp.ei, 1e4), focus=(0.3725074107813666, 4, 40, 93, 716)),
    "exprel": Oracle(sp.exprel, lambda x: _expm1(x) / x, focus=(80, 93, 716)),
    "dawsn": Oracle(sp.dawsn, _dawsn, focus=(1, 3, 6, 8)),
    "ellipk": Oracle(sp.ellipk, lambda m: mp.ellipk(m) if m <= 1 else mp.nan, focus=(1,)),
    "ellipe": Oracle(sp.ellipe, _ellipe, focus=(1,)),
    "rel_entr": Oracle(sp.rel_entr, _entropy(0), arity=2, focus=(1, 7)),
    "kl_div": Oracle(_wide_kl_div, _entropy(1), arity=2, focus=(1, 7)),
    "huber": Oracle(sp.huber, _huber, arity=2),
    "j0": _bessel("j0", mp.j0, 2.404825557695773),
    "j1": _bessel("j1", mp.j1, 3.8317059702075125),
    "y0": _bessel("y0", lambda x: mp.bessely(0, x), 0.8935769662791675),
    "y1": _bessel("y1", lambda x: mp.bessely(1, x), 2.197141326031017),
    "sigmoid": Oracle(sp.expit, _sigmoid, focus=_TAILS),
    "log_sigmoid": Oracle(sp.log_expit, lambda x: -_softrelu(-x), focus=(20, 88, 104, 745)),
    "softrelu": Oracle(sp.softplus, _softrelu, focus=_TAILS),
    "softplus(x, 3.0)": Oracle(
        lambda x: np.where(x > 100, x, sp.softplus(3 * x) / 3),
        lambda x: _softrelu(3 * x) / 3,
        focus=(-30, -240),
    ),
    "softsign": Oracle(
        lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + np.abs(x))), lambda x: x / (1 + abs(x))
    ),
    "silu": Oracle(lambda x: _finite(x) * sp.expit(x), lambda x: x * _sigmoid(x), focus=_TAILS),
    "mish": Oracle(
        lambda x: _finite(x) * np.tanh(sp.softplus(x)),
        lambda x: x * mp.tanh(min(_softrelu(x), 100)),
        focus=_TAILS,
    ),
    "gelu_erf": Oracle(lambda x: _finite(x) * sp.ndtr(x), lambda x: x * _ndtr(x), focus=_TAILS),
    "gelu_tanh": Oracle(
        _wide_gelu_tanh,
        lambda x: x * _sigmoid(mp.sqrt(8 / mp.pi) * (x + mp.mpf("0.044715") * x**3)),
        focus=_TAILS,
    ),
    "elu": Oracle(lambda x: np.where(x > 0, x, np.expm1(x)), lambda x: x if x > 0 else _expm1(x)),
    "celu(x, 2.5)": Oracle(
        lambda x: np.where(x > 0, x, 2.5 * np.expm1(x / 2.5)),
        lambda x: x if x > 0 else 2.5 * _expm1(x / 2.5),
    ),
    "selu": Oracle(
        lambda x: float(_SELU_SCALE) * np.where(x > 0, x, float(_SELU_ALPHA) * np.expm1(x)),
        lambda x: mp.mpf(_SELU_SCALE) * (x if x > 0 else mp.mpf(_SELU_ALPHA) * _expm1(x)),
    ),
    "leaky_relu": Oracle(lambda x: _leaky(x, 0.01), lambda x: x if x > 0 else x / 100),
    "hardsigmoid": Oracle(
        lambda x: np.clip(x + 3, 0, 6) / 6,
        lambda x: min(max(x + 3, 0), 6) / mp.mpf(6),
        focus=(-3, 3),
    ),
    "hardswish": Oracle(
        lambda x: _finite(x) * (np.clip(x + 3, 0, 6) / 6),
        lambda x: x * min(max(x + 3, 0), 6) / 6,
        focus=(-3, 3),
    ),
    "softshrink": Oracle(
        lambda x: x - np.clip(x, -0.5, 0.5), lambda x: x - max(min(x, 0.5), -0.5), focus=(0.5,)
    ),
    "tanhshrink": Oracle(_wide_tanhshrink, _tanhshrink, focus=(2,)),
    "smooth_l1": Oracle(
        _wide_smooth_l1, lambda x: x * x / 2 if abs(x) <= 1 else abs(x) - 0.5, focus=(1,)
    ),
    "power": Oracle(
        np.power, lambda a, b: a**b if a > 0 or b == mp.floor(b) else mp.nan, (4, 2), 2, (1, 2, 3)
    ),
    "rpow": Oracle(
        _swap(np.power), lambda b, a: a**b if a > 0 or b == mp.floor(b) else mp.nan, (4, 2), 2
    ),
    "float_power": Oracle(
        np.power, lambda a, b: a**b if a > 0 or b == mp.floor(b) else mp.nan, (2, 2), 2
    ),
    "hypot": Oracle(np.hypot, mp.hypot, (3, 2), 2),
    "arctan2": Oracle(np.arctan2, mp.atan2, (3, 2), 2),
    "rarctan2": Oracle(_swap(np.arctan2), _swap(mp.atan2), (3, 2), 2),
    "logaddexp": Oracle(
        np.logaddexp, lambda a, b: max(a, b) + mp.log1p(_exp(-abs(a - b))), **_SUM_NEAR_ZERO
    ),
    "logaddexp2": Oracle(
        np.logaddexp2,
        lambda a, b: max(a, b) + mp.log1p(_exp(-abs(a - b) * mp.ln2)) / mp.ln2,
        **_SUM_NEAR_ZERO,
    ),
    "xlogy": Oracle(sp.xlogy, lambda a, b: a * mp.log(b), arity=2),
    "xlog1py": Oracle(sp.xlog1py, lambda a, b: a * mp.log1p(b), arity=2),
    "prelu": Oracle(_leaky, lambda x, weight: x if x > 0 else x * weight, arity=2),
    "log_sigmoid_backward": Oracle(
        lambda grad, x: grad * sp.expit(-x),
        lambda grad, x: grad * _sigmoid(-x),
        arity=2,
        cancels=lambda grad, x: x > 80,
        absolute=(1, 1),
        note="where sigmoid(-x) alone underflows",
    ),
}
