"""complex64 and complex128 against NumPy: ordinary values, branch cuts and special values."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import COMPLEXES, assert_same, refused, sample

FUNCTIONS = """
    sqrt exp exp2 log log2 log10 sin cos tan sinh cosh tanh arcsin arccos arctan arcsinh arccosh
    arctanh abs angle sign
""".split()
EXACT = ["negative", "conj", "real", "imag", "isnan", "isinf", "isfinite", "rint", "logical_not"]


def grid(parts, dtype):
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = np.meshgrid(parts, parts)
    return z.ravel()


def assert_close(actual, expected, what, ulps=8):
    """Within `ulps` of the magnitude, for each part."""
    expected = expected.astype(actual.dtype)
    info = np.finfo(actual.dtype)
    size = np.nan_to_num(np.abs([expected.real, expected.imag]), posinf=0).max(axis=0)
    allowed = ulps * np.maximum(size * info.eps, info.smallest_subnormal)
    for part, wanted in ((actual.real, expected.real), (actual.imag, expected.imag)):
        is_near = (
            (part == wanted)
            | (np.abs(part - wanted) <= allowed)
            | (np.isnan(part) & np.isnan(wanted))
        )
        assert is_near.all(), (what, np.flatnonzero(~is_near), part[~is_near], wanted[~is_near])


def everything(names, z):
    return zip(names, rk.apply(", ".join(f"{name}(z)" for name in names), z), strict=True)


@pytest.fixture(autouse=True)
def _no_warnings():
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_functions(target, dtype):
    """Both zeros lie on every cut, so each side of it is checked."""
    sizes = [0.0, 1e-20, 0.5, 1, 1.001, 2, 7]
    z = np.concatenate(
        [grid([*sizes, *(-float(size) for size in sizes)], dtype), sample(500, dtype) * 2]
    )
    for name, result in everything(FUNCTIONS, z):
        assert result.dtype == getattr(np, name)(z).dtype
        expected = getattr(np, name)(z.astype(np.clongdouble))
        assert_close(result, expected, name)
        for part in (np.real, np.imag):
            zeros = (part(expected) == 0) & (z != 0)
            assert_same(
                np.signbit(part(result))[zeros], np.signbit(part(expected))[zeros], what=name
            )


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_special_values(target, dtype):
    z = grid([0.0, -0.0, 1, -2, np.inf, -np.inf, np.nan], dtype)
    for name, result in everything(FUNCTIONS, z):
        expected = getattr(np, name)(z)
        # Beside a NaN, C leaves the sign of the other part unspecified.
        unsigned = [
            np.where(np.isnan(expected), grid([0], dtype) + _magnitudes(array), array)
            for array in (result, expected)
        ]
        assert_close(*unsigned, name)
    for name, result in everything(EXACT, z):
        assert_same(result, getattr(np, name)(z), what=name)


def _magnitudes(z):
    result = np.array(z, np.result_type(z, np.complex64))
    result.real, result.imag = np.abs(z.real), np.abs(z.imag)
    return result


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_no_needless_overflow_or_underflow(target, dtype):
    info = np.finfo(dtype)
    z = grid([info.max / 1.5, -info.max / 2, info.tiny, info.smallest_subnormal * 3], dtype)
    for name, result in everything(
        ["sqrt", "log", "abs", "sign", "arcsin", "arccosh", "arctanh"], z
    ):
        assert_close(result, getattr(np, name)(z.astype(np.clongdouble)), name)
    a, b = (grid.ravel() for grid in np.meshgrid(z, z))
    assert_close(rk.div(a, b), a.astype(np.clongdouble) / b, "div")
    steep = np.array([np.log(info.max) + 0.3 + 0.8j], dtype)
    for name, result in everything(["exp", "cosh", "sinh"], steep):
        assert_close(result, getattr(np, name)(steep.astype(np.clongdouble)), name)


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_arithmetic(target, dtype):
    a, b, x = sample(300, dtype), sample(300, dtype, 1), sample(300, "f4", 2)
    b[:3] = a[0], 0, 1
    texts = [
        "a + b",
        "a - x",
        "a * b",
        "a / b",
        "x / a",
        "a ** 2",
        "a ** -3",
        "b ** 0",
        "a ** 0.5",
        "square(a)",
        "reciprocal(a)",
        "expm1(a)",
        "log1p(a)",
        "a * conj(b) * exp(1j * x)",
        "where(x > 0, a, 2j)",
    ]
    *results, equal, powers = rk.fuse(", ".join([*texts, "a == b", "b ** a"]), args="a, b, x")(
        a, b, x
    )
    wide = {
        "a": a.astype(np.clongdouble),
        "b": b.astype(np.clongdouble),
        "x": x.astype(np.longdouble),
    }
    for text, result in zip(texts, results, strict=True):
        assert result.dtype == dtype
        expected = eval(text, vars(np) | wide)
        assert_close(
            result,
            expected,
            text,
            ulps=8 if "1j" not in text else 8 * np.finfo("f4").eps / np.finfo(dtype).eps,
        )
    assert_same(equal, a == b)
    assert_close(powers, wide["b"] ** wide["a"], "power", ulps=32)


def test_promotion_scalars_and_casts(target):
    x, z = np.float32([1, -2]), np.complex64([3 + 4j, 0])
    assert_same(rk.mul(x, 1j), x * 1j)
    assert_same(
        rk.apply("k * s + t", np.int8([2]), 1 + 2j, np.complex64(1j)), np.int8([2]) * (1 + 2j) + 1j
    )
    assert_same(rk.add(z, np.float64([1, 1])), z + np.float64([1, 1]))
    for dtype, expected in (
        ("float16", z.real),
        ("int8", z.real),
        ("bool", z != 0),
        ("complex128", z),
    ):
        assert_same(rk.astype(z, dtype), expected.astype(dtype))
    for name in ("floor", "gelu", "relu"):
        with refused(TypeError, f"{name}.* cannot take x .complex64"):
            rk.apply(name, z)
    with refused(TypeError, "cannot hold"):
        rk.exp(z, out=x)
