"""Write the special functions' coefficients, from mpmath and from their recurrences.

A fit is a Chebyshev interpolant for each interval, cut off at each float's precision and written in
powers of a variable that runs from -1 to 1.
"""

import itertools
import textwrap
from pathlib import Path

import mpmath as mp
import numpy as np
from numpy.polynomial import chebyshev, polynomial

PATH = Path(__file__).parent.parent / "rtckern" / "templates" / "functions" / "coefficients.h"
DIGITS = 60
NODES = 40
DEBYE_TERMS = 15
QUADRATURE_POINTS = 32


def expi_root():
    return mp.findroot(mp.ei, 0.37)


def digamma_root():
    return mp.findroot(mp.digamma, 1.46)


def inverted(function):
    return lambda u: function(1 / u)


def of_square(function):
    return lambda u: function(mp.sqrt(u))


def scaled_i(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-x)


def far_i(order):
    return inverted(lambda x: scaled_i(order)(x) * mp.sqrt(x))


def far_k(order):
    return inverted(lambda x: mp.besselk(order, x) * mp.exp(x) * mp.sqrt(x))


def hankel(order, part):
    def function(x):
        wave = mp.expj(x - (2 * order + 1) * mp.pi / 4) * mp.sqrt(2 / (mp.pi * x))
        factor = mp.hankel1(order, x) / wave
        return factor.real if part == "p" else factor.imag * x

    return of_square(inverted(function))


def dawson(x):
    return x * mp.hyp1f1(1, 1.5, -x * x)


# fmt: off
FITS = {
    "digamma_near": ("x digamma(x) / (x - root), of x", (1, 2),
                     lambda x: x * mp.digamma(x) / (x - digamma_root())),
    "i0e_near": ("i0e(x), of x", (0, 2, 4, 8), scaled_i(0)),
    "i0e_far": ("sqrt(x) i0e(x), of 1 / x", (0, 1 / 8), far_i(0)),
    "i1e_near": ("i1e(x) / x, of x", (0, 1, 2, 4, 8), lambda x: scaled_i(1)(x) / x),
    "i1e_far": ("sqrt(x) i1e(x), of 1 / x", (0, 1 / 8), far_i(1)),
    "i0_near": ("i0(x), of x^2", (0, 1), of_square(lambda x: mp.besseli(0, x))),
    "i1_near": ("i1(x) / x, of x^2", (0, 1), of_square(lambda x: mp.besseli(1, x) / x)),
    "k0_near": ("k0(x) + log(x) i0(x), of x^2", (0, 1),
                of_square(lambda x: mp.besselk(0, x) + mp.log(x) * mp.besseli(0, x))),
    "k1_near": ("x (k1(x) - log(x) i1(x)), of x^2", (0, 1),
                of_square(lambda x: x * (mp.besselk(1, x) - mp.log(x) * mp.besseli(1, x)))),
    "k0_far": ("sqrt(x) exp(x) k0(x), of 1 / x", (0, 1 / 4, 1 / 2, 1), far_k(0)),
    "k1_far": ("sqrt(x) exp(x) k1(x), of 1 / x", (0, 1 / 4, 1 / 2, 1), far_k(1)),
    "exp1_near": ("(exp1(x) + log(x) + euler) / x, of x", (0, 1),
                  lambda x: (mp.e1(x) + mp.log(x) + mp.euler) / x),
    "exp1_far": ("x exp(x) exp1(x), of 1 / x", (0, 1 / 8, 1 / 4, 1 / 2, 1),
                 inverted(lambda x: x * mp.exp(x) * mp.e1(x))),
    "expi_near": ("(expi(x) - log(x / root)) / (x - root), of x", (0, 4),
                  lambda x: (mp.ei(x) - mp.log(x / expi_root())) / (x - expi_root())),
    "expi_far": ("x exp(-x) expi(x), of 1 / x", (0, 1 / 64, 1 / 32, 1 / 16, 3 / 32, 1 / 8, 1 / 4),
                 inverted(lambda x: x * mp.exp(-x) * mp.ei(x))),
    "dawsn_near": ("dawsn(x) / x, of x", (0, 1, 2, 3, 4, 6, 8), lambda x: dawson(x) / x),
    "dawsn_far": ("x^2 (2 x dawsn(x) - 1), of 1 / x^2", (0, 1 / 64),
                  of_square(inverted(lambda x: x * x * (2 * x * dawson(x) - 1)))),
    **{
        f"hankel_{part}{order}": (f"Hankel's {text} of order {order}, of 1 / x^2", (0, 1 / 64),
                                  hankel(order, part))
        for order in (0, 1) for part, text in (("p", "P(x)"), ("q", "x Q(x)"))
    },
}
TERMS = {
    "ARCSINE_TERMS": ("(asin(x) - x) / x^3", 0.5, 13, lambda x: (mp.asin(x) - x) / x**3),
    "ATANH_TERMS": ("2 (atanh(x) - x) / x^3", 0.1716, 7, lambda x: 2 * (mp.atanh(x) - x) / x**3),
}
# fmt: on


def interpolant(function, low, high):
    """Its Chebyshev coefficients, and the function's least size."""
    angles = [mp.pi * (n + 0.5) / NODES for n in range(NODES)]
    values = [function((low + high + (high - low) * mp.cos(angle)) / 2) for angle in angles]
    sums = (mp.fdot(values, (mp.cos(k * angle) for angle in angles)) for k in range(NODES))
    return [total * (2 if k else 1) / NODES for k, total in enumerate(sums)], min(map(abs, values))


def in_powers(series, least, dtype):
    allowed = least * float(np.finfo(dtype).eps) / 8
    count = next(n for n in range(1, NODES - 4) if mp.fsum(series[n:], absolute=True) < allowed)
    powers = chebyshev.cheb2poly(np.array(series[:count], object))
    assert mp.fsum(powers, absolute=True) < 6 * least, "the terms cancel; split the interval"
    return [str(dtype(power)) for power in powers]


def wrapped(start, numbers, end):
    indents = {"initial_indent": " " * 4, "subsequent_indent": " " * (8 if start else 4)}
    return textwrap.fill(start + ", ".join(numbers) + end, 120, break_on_hyphens=False, **indents)


def fit(name, meaning, ends, function):
    lines = [f"//: {name}", f"// {meaning}", "template <class T>", f"__device__ T {name}(T u) {{"]
    for low, high in itertools.pairwise(ends):
        series, least = interpolant(function, low, high)
        variable = f"u * {2 / (high - low)}f - {(high + low) / (high - low)}f"
        for dtype, conditions in ((np.float32, ["sizeof(T) == 4"]), (np.float64, [])):
            tests = conditions if high == ends[-1] else [f"u < {float(high)}f", *conditions]
            guard = f"if ({' && '.join(tests)}) " if tests else ""
            start = f"{guard}return polynomial({variable}, "
            lines.append(wrapped(start, in_powers(series, least, dtype), ");"))
    return "\n".join([*lines, "}"])


def table(name, meaning, numbers):
    head = f"//: {name}\n// {meaning}\n__device__ const double {name}[] = {{"
    return "\n".join([head, wrapped("", [repr(float(number)) for number in numbers], ","), "};"])


def constants(name, meaning, numbers):
    """A table that a whole warp reads at the same place."""
    return table(name, meaning, numbers).replace("__device__ const", "__constant__")


def terms(name, meaning, high, count, function):
    """Of a function of x^2 that is near its first terms, in plain powers, for Horner's rule."""
    fitted = mp.chebyfit(of_square(function), [0, high**2], count)
    return constants(name, f"{meaning}, in powers of x^2, the highest first", fitted)


def parts(value, first_bits=53):
    """Two doubles that add up to a number."""
    with mp.workprec(first_bits):
        first = +value
    return first, value - first


def root(name, value):
    high, low = float(value), float(value - float(value))
    return f"//: {name}\n#define {name} {high!r}\n#define {name}_LOW {low!r}"


def debye_coefficients():
    """DLMF 10.41.9."""
    u = np.array([mp.mpf(1)], object)
    for k in range(DEBYE_TERMS):
        yield from u[k::2]
        first = polynomial.polymul(
            [0, 0.5, 0, -0.5], [coefficient * n for n, coefficient in enumerate(u)]
        )
        terms = polynomial.polymul([1, 0, -5], u)
        u = polynomial.polyadd(first, [0, *(term / (8 * n) for n, term in enumerate(terms, 1))])


def gauss_legendre():
    count = QUADRATURE_POINTS
    for guess in np.polynomial.legendre.leggauss(count)[0]:
        x = mp.findroot(lambda t: mp.legendre(count, t), (guess, guess + 1e-9))
        yield from ((1 + x) / 2, (1 - x * x) / (count * mp.legendre(count - 1, x)) ** 2)


def header():
    with mp.workdps(DIGITS):
        pieces = [
            "// Generated by `make generated`, from tools/fit.py.",
            root("DIGAMMA_ROOT", digamma_root()),
            root("EXPI_ROOT", expi_root()),
            *(fit(name, *rest) for name, rest in FITS.items()),
            constants("QUARTER_TURN", "The parts of pi / 2", parts(mp.pi / 2)),
            constants("LOG_OF_TWO", "Its parts; the first is short", parts(mp.log(2), 40)),
            *(terms(name, *rest) for name, rest in TERMS.items()),
            table("DEBYE", "Of each u_k(t) / t^k in turn, in powers of t^2", debye_coefficients()),
            table("GAUSS_LEGENDRE", "Each node on [0, 1], and its weight", gauss_legendre()),
        ]
    return "\n\n".join(pieces) + "\n"


if __name__ == "__main__":
    PATH.write_text(header(), encoding="utf-8")
