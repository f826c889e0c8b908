"""SciPy's functions: over their whole range, at its edges, by SciPy's own names, and derived."""

import runpy

import mpmath as mp
import numpy as np
import pytest
from scipy import special as sp

import rtckern as rk
from tests.support import special_oracles
from tests.support.helpers import BF16, ROOT, assert_same, refused, ulp_distance
from tests.support.special_oracles import SPECIAL

CALLS = [
    *SPECIAL,
    *(f"{name}(x)" for name in "exp1 expi exprel i0e i1e k0 k1 dawsn ellipk ellipe".split()),
    *("rel_entr(x, y)", "kl_div(x, y)", "huber(delta, x)"),
]


def _parts(call):
    name, _, operands = call.partition("(")
    return name, operands[:-1].split(", ")


@pytest.mark.parametrize("call", SPECIAL)
def test_against_mpmath(target, call):
    (error, at), _ = special_oracles.measure(call, 120 if "n(n" in call else 400)
    assert error <= special_oracles.BOUND, at


@pytest.mark.parametrize("call", CALLS)
def test_edges_as_in_scipy(target, call):
    """An order or a power is finite: SciPy's values for others are accidents."""
    name, operands = _parts(call)
    values = np.array([0, 0.25, 0.5, 1, 1.5, 2, 3, 7.25, np.inf])
    values = np.concatenate([values, -values[1:]])
    is_order = [
        operand in ("n", "lmbda") or (call, operand) == ("zeta(x, q)", "x") for operand in operands
    ]
    axes = [values[np.isfinite(values)] if flag else values for flag in is_order]
    grids = [grid.ravel() for grid in np.meshgrid(*axes)]
    with np.errstate(all="ignore"):
        grids[0] = np.trunc(grids[0]) if name == "yn" else grids[0]
        expected = getattr(sp, name)(*grids)
    if name in ("beta", "betaln"):  # SciPy has NaN for this limit
        expected[np.all(np.isposinf(grids), 0)] = 0 if name == "beta" else -np.inf
    np.testing.assert_allclose(rk.apply(call, grids), expected, 1e-11, 1e-13)
    for number in range(len(grids)):
        unknown = [np.full(4, np.nan if n == number else 0.5) for n in range(len(grids))]
        assert np.isnan(rk.apply(call, unknown)).all()


@pytest.mark.parametrize("call", [call for call in CALLS if "polygamma" not in call])
def test_scipys_own_function_fuses(target, call):
    name, operands = _parts(call)
    x, first = np.linspace(0.05, 0.95, 64, dtype="f4"), [2.0, 3.5][: len(operands) - 1]
    kernel = rk.fuse(lambda x: getattr(sp, name)(*first, x))
    exact = getattr(sp, name)(*first, x.astype("f8"))
    assert len(kernel.explain(x).launches) == 1
    assert kernel(x).dtype == "f4"
    assert ulp_distance(kernel(x), exact).max() <= (1 if call in SPECIAL else 8)


def test_scipys_polygamma_points_to_ours(target):
    x = np.linspace(0.5, 9, 20).astype(BF16)
    with refused(TypeError, r"call rk\.polygamma"):
        rk.fuse(lambda x: sp.polygamma(2, x))(x)
    assert ulp_distance(rk.polygamma(2, x), sp.polygamma(2, x.astype("f8"))).max() <= 1


def test_huge_arguments_end(target):
    """Around v = x, the Wronskian of J and Y is 2 / (pi x)."""
    n = np.repeat([1e4, 1e6, 1e9], 7)
    x = n + np.tile(np.linspace(-12, 15, 7), 3) * np.cbrt(n)
    wronskian = rk.apply("jn(n + 1, x) * yn(n, x) - jn(n, x) * yn(n + 1, x)", n, x)
    np.testing.assert_allclose(wronskian, 2 / np.pi / x, 1e-7)
    sizes = np.array([5e-324, 1e-300, 1e-8, 0.3, 299, 1e18, 1e300, np.finfo("f8").max])
    a, b, c = (grid.ravel() for grid in np.meshgrid(sizes, sizes, [5e-324, 1e-9, 0.5, 1 - 2**-53]))
    others = "jn(a, b), jn(-a, b), yn(a, b), zeta(a, b), zeta(a, -b), polygamma(a, b), beta(-a, b)"
    *tails, bounded = rk.apply(
        f"gammainc(a, b), gammaincc(a, b), betainc(a, b, c), {others}", a, b, c
    )[:4]
    assert all(np.all((tail >= 0) & (tail <= 1)) for tail in tails)
    assert_same(np.abs(bounded) <= 1, (a != b) | (a < 2**31))


DERIVATIVES = {
    "beta(a, b)": (mp.beta, "ab"),
    "betaln(a, b)": (lambda a, b: mp.log(mp.beta(a, b)), "ab"),
    "gammainc(a, x)": (lambda a, x: mp.gammainc(a, 0, x, regularized=True), "x"),
    "gammaincc(a, x)": (lambda a, x: mp.gammainc(a, x, regularized=True), "x"),
    "betainc(a, b, x)": (lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True), "x"),
    "polygamma(n, x)": (lambda n, x: mp.psi(int(n), x), "x"),
    "zeta(x, q)": (mp.zeta, "q"),
    "jn(n, x)": (mp.besselj, "x"),
    "yn(n, x)": (mp.bessely, "x"),
    "boxcox(x, lmbda)": (SPECIAL["boxcox(x, lmbda)"].exact, ("x", "lmbda")),
    "boxcox1p(x, lmbda)": (SPECIAL["boxcox1p(x, lmbda)"].exact, ("x", "lmbda")),
}


@pytest.mark.parametrize("call", DERIVATIVES)
def test_derivatives(target, call):
    (function, wrt), names = DERIVATIVES[call], _parts(call)[1]
    points = [np.array([2.0, 3, 14]), np.array([0.7, 5.5, 1.0]), np.array([1e-7, 0.4, 0.9])]
    points = [*points[: len(names) - 1], points[-1]]
    for name in wrt:
        once = rk.fuse(call).grad(name)
        actual = once(*points, 1.0), once.grad(name)(*points, 1.0, 1.0)
        for order, derivative in enumerate(actual, 1):
            orders = [order * (other == name) for other in names]
            with mp.workprec(100):
                expected = [
                    float(mp.diff(function, point, orders)) for point in zip(*points, strict=True)
                ]
            np.testing.assert_allclose(derivative, expected, 1e-11 if order == 1 else 1e-7)


def test_a_derivative_without_a_closed_form_is_refused():
    x = np.ones(3)
    with refused(TypeError, "gammainc has no derivative with respect to a; leave"):
        rk.fuse("gammainc(a, x)").grad()(x, x, x)
    with refused(TypeError, "zeta has no derivative"):
        rk.fuse("zeta(x)").grad()(x, x)


@pytest.mark.slow
def test_the_coefficients_are_the_scripts():
    script = runpy.run_path(str(ROOT / "tools" / "fit.py"))
    assert script["PATH"].read_text() == script["header"](), "run `make generated`"


@pytest.mark.parametrize(
    ("call", "point"),
    [("betainc(a, b, x)", (9e8, 2e-10, 1 - 1e-11)), ("zeta(x, q)", (1 + 4e-10, 1e-20))],
)
def test_small_corrections_at_extreme_ratios_are_kept(target, call, point):
    with mp.workprec(160):
        expected = float(SPECIAL[call].exact(*map(mp.mpf, point)))
    np.testing.assert_allclose(rk.apply(call, *map(np.array, point)), expected, rtol=1e-14)
