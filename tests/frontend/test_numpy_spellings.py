"""NumPy's functions and keywords as its users write them: traced, in text, and alone."""

import math
import pickle

import numpy as np
import pytest
from scipy import special

import rtckern as rk
from rtckern.ops import VISIBLE, hint_for
from tests.support.helpers import BF16, assert_same, host, on_device, refused, sample
from tests.support.programs import NUMPY_CALLS

NUMPY_CALLS = [call.strip() for call in NUMPY_CALLS]


def _function(text):
    return eval(f"lambda x, y: {text}", {"np": np})


def assert_close(actual, expected, what=""):
    actual, expected = (
        value if isinstance(value, tuple) else (value,) for value in (actual, expected)
    )
    for result, wanted in zip(map(host, actual), map(np.asarray, expected), strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), what
        np.testing.assert_allclose(result, wanted, 1e-5, 1e-5, err_msg=what)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
@pytest.mark.parametrize("text", NUMPY_CALLS)
def test_as_in_numpy(target, text, dtype):
    x, y = sample((5, 7), dtype), sample((5, 7), dtype, 1)
    x, y = (x, y) if dtype == "f4" else (x // 9, y // 9)
    with np.errstate(all="ignore"):
        expected = _function(text)(x, y)
    assert_close(rk.fuse(_function(text))(x, y), expected)
    assert_close(rk.fuse(text, args="x, y")(x, y), expected)


def test_alone_on_device_arrays(target):
    x, y = sample((5, 3), "f4"), sample((5, 3), "f4", 1)
    d, e = on_device(x, y)
    assert_same(rk.round(d, 2), np.round(x, 2))
    assert_same(rk.clip(d, a_max=0.5), np.clip(x, None, 0.5))
    assert_same(rk.select([d > 1, e > 0], [e, 3], -1), np.select([x > 1, y > 0], [y, 3], -1))
    assert_close(rk.polyval([1, 2, 3], d), np.polyval([1, 2, 3], x))
    assert_close(rk.average(d, 0, e * e, True), np.average(x, 0, y * y, True))
    assert_close(np.vecdot(d, e), np.vecdot(x, y))
    assert_close(rk.cross(d, e), np.cross(x, y))
    assert_close(rk.gradient(d, 0.1), np.gradient(x, 0.1))
    assert_close(rk.trapezoid(d, e, axis=0), np.trapezoid(x, y, axis=0))
    assert_close(np.add.reduce(d), np.add.reduce(x))
    assert_same(np.multiply(d, e, dtype="f8"), np.multiply(x, y, dtype="f8"))
    assert_same(rk.apply("mul", d, e, dtype="f8"), np.multiply(x, y, dtype="f8"))
    for _ in range(3):  # also once a fast path is there
        out = on_device(np.full_like(x, 9))
        assert_same(rk.add(d, e, out=out), x + y)
        assert np.subtract(d, e, out=out, where=d > 0) is out
        assert_same(out, np.where(x > 0, x - y, x + y))
    assert_same(rk.exp2(np.float32([1, 2]), where=np.array([False, True])), np.float32([0, 4]))


def test_rounding_has_numpys_bits(target):
    for dtype in ("f4", "f8", "c16", "i8", "u2"):
        x = sample(999, dtype) * 137
        for decimals in (-2, -1, 0, 1, 3, 6):
            assert_same(rk.round(x, decimals), np.round(x, decimals), what=f"{dtype} {decimals}")


def test_piecewise_calls_its_functions(target):
    def ramp(m, x):
        pieces = [lambda t, k: -k * t, 0.5, lambda t, k: np.sqrt(np.abs(t)) + k]
        return m.piecewise(x, [x < 0, x > 1], pieces, 3)

    x = sample(50, "f4")
    assert_same(rk.fuse(lambda x: ramp(np, x))(x), ramp(np, x))
    assert_same(ramp(rk, on_device(x)), ramp(np, x))


def test_out_writes_in_order(target):
    def step(u, v):
        t = np.empty_like(v)
        assert np.multiply(v, 2, out=t) is t
        np.add(u[1:], t[:-1], u[1:], where=t[:-1] > 0)
        np.clip(t, 0, 1, out=t)
        np.sum(t[None] * t[:, None], axis=0, out=t)
        return t

    u, v = sample(9, "f8"), sample(9, "f8", 1)
    copied = u.copy()
    assert_close(rk.fuse(step)(copied, v), step(u, v))
    assert_same(copied, u)


def test_lerp_and_complex(target):
    a, b = sample(40, "f4"), sample(40, "f4", 1) * 1e4
    assert_same(rk.lerp(a, b, 0), a)
    assert_same(rk.lerp(a, b, 1), b)
    weight = np.linspace(-1, 2, 40, dtype="f4")
    np.testing.assert_allclose(rk.lerp(a, b, weight), a + weight.astype("f8") * (b - a), 1e-5)
    assert_same(rk.apply("complex(a, b)", a, b), (a + 1j * b).astype("c8"))
    assert rk.complex(np.int32([1]), math.inf)[0] == complex(1, math.inf)
    assert rk.complex(a.astype(BF16), 0).dtype == "c8"
    assert "complex" not in rk.__all__


GRADIENTS = [
    "np.select([x < 0, x > 1], [y * x, x * x], y)",
    "np.polyval(y[0], x)",
    "np.average(x, 1, y * y)",
    "np.vecdot(x, y)",
    "np.cross(x[:, :3], y[:, 1:])",
    "np.gradient(x, np.cumsum(y[0] ** 2 + 1), axis=1, edge_order=2)",
    "np.trapezoid(x, y)",
    "np.log(x, out=y * 2, where=x > 0)",
    "np.linspace(x, y, 5)",
    "np.full_like(x, y[0]) * np.float64(x)",
]


@pytest.mark.parametrize("text", GRADIENTS)
def test_gradients_against_differences(target, text):
    function, point = _function(text), np.stack([sample((3, 4), "f8", n) for n in (0, 1)])
    upstream = sample(function(*point).shape, "f8", 2)
    steps = 1e-6 * np.eye(point.size).reshape(-1, *point.shape)
    changes = [(function(*(point + step)) - function(*(point - step))) * upstream for step in steps]
    expected = np.reshape([change.sum() / 2e-6 for change in changes], point.shape)
    kernel = pickle.loads(pickle.dumps(rk.fuse(text, args="x, y").grad()))
    np.testing.assert_allclose(kernel(*point, upstream), expected, 1e-6, 1e-7)


def test_a_cast_by_numpy_is_a_traced_value(target):
    x = sample(6, "f8")
    for function in (
        lambda x: np.float32(x),
        lambda x: np.ones(6) + np.float32(x)[::-1],
        lambda x: np.where(np.bool_(np.int8(x)), np.float16(x), 0).sum(),
        lambda x: np.asarray(x, "f4").sum() + x,
        lambda x: np.array(x, dtype=np.float32) * x,
        lambda x: np.arange(9.0)[np.int32(x)] + x,
    ):
        assert_close(rk.fuse(function)(x), function(x))


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("round(x, 1.5)", TypeError, "whole decimals"),
        ("clip(x, min=0, lo=1)", TypeError, "min= is another name for lo="),
        ("select([x], [x])", TypeError, "boolean"),
        ("select([x > 0], [x, x])", ValueError, "1 conditions, but 2 choices"),
        ("piecewise(x, [x > 0], [1, 2, 3])", ValueError, "1 conditions, but 3"),
        ("polyval(2, x)", TypeError, "sequence"),
        ("average(x, weights=x[0])", ValueError, "weights of shape"),
        ("vecdot(x, x[:, :1])", ValueError, "4 and 1 elements"),
        ("cross(x, x)", ValueError, "3 elements, not 4"),
        ("gradient(x)", ValueError, r"axis=\(0, 1\)"),
        ("gradient(x, axis=0, edge_order=2)", ValueError, "at least 3"),
        ("gradient(x, x[0], axis=0)", ValueError, "coordinates have shape"),
        ("add(x, x, dtype='int32')", TypeError, "cannot hold float32"),
        ("less(x, x, dtype='float32')", TypeError, "still gives bool"),
        ("add(x, x, out=x)", ValueError, r"assign to y\[\.\.\.\]"),
        ("subtract.reduce(x)", ValueError, "sub.reduce cannot be fused; add.reduce"),
        ("complex(x, 1j)", TypeError, "cannot take"),
    ],
)
def test_mistakes(text, error, message):
    with refused(error, message):
        rk.explain(text, np.ones((2, 4), "f4"))


def test_a_like_name_in_another_module_is_not_taken_for_the_op():
    x = np.ones((2, 2, 2))
    for function in (np.emath.sqrt, np.subtract.reduce, special.k0e):
        with refused(TypeError, "rtckern has no such op"):
            rk.fuse(lambda x: function(x))(x)  # noqa: B023


def test_another_function_is_never_suggested():
    names = [name for module in (special, math, np, np.linalg) for name in dir(module)]
    hints = {name: hint_for(name, VISIBLE) for name in names if name not in VISIBLE}
    assert not {name: hint for name, hint in hints.items() if "did you mean" in hint}
    assert "'gammainc'" in hint_for("gamainc", VISIBLE)


@pytest.mark.parametrize("axes", [range(2), np.array([2, 0])], ids=["range", "array"])
def test_gradient_takes_its_axes_from_any_sequence(target, axes):
    x = sample((4, 5, 6), "f8")
    actual = rk.fuse(lambda x: np.gradient(x, axis=axes))(x)
    np.testing.assert_allclose(actual, np.gradient(x, axis=axes), rtol=1e-14)


@pytest.mark.parametrize("piece", [lambda a: a - a.mean(), np.cumsum, lambda a: a[::-1]])
def test_piecewise_never_gives_a_function_elements_that_numpy_would_not(target, piece):
    def function(x):
        return np.piecewise(x, [x < 0], [piece, 1])

    x = sample(9, "f8")
    with refused(TypeError, "must be elementwise"):
        rk.fuse(function)(x)
    assert_same(function(on_device(x)), function(x))


def test_an_average_without_weight_raises(target):
    with refused(ZeroDivisionError, "weights"):
        rk.average(np.ones((2, 2)), 1, np.array([[1, 1], [1, -1]]))
