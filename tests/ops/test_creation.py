"""New arrays, alone and within expressions, and `shape=` beside arrays."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import BF16, assert_same, compiles, host, on_device, refused, sample

CALLS = [
    ("zeros", ((2, 3),), {}),
    ("zeros", (0,), {}),
    ("zeros", ((np.int64(2), 3),), {}),
    ("linspace", (np.float32(0), 1, 3), {}),
    ("zeros", ((),), {"dtype": bool}),
    ("ones", ([4, 1], np.int8), {}),
    ("ones", (), {"shape": 5, "dtype": BF16}),
    ("full", (3, 7), {}),
    ("full", ((2, 2), -0.0, "f2"), {}),
    ("full", ((2, 3), [1.5, 2, 3]), {"dtype": "i4"}),
    ("arange", (5,), {}),
    ("arange", (10, 0, -3), {}),
    ("arange", (3, 1), {}),
    ("arange", (1, 1.3, 0.1), {}),
    ("arange", (-1, 1, 0.001), {"dtype": "f4"}),
    ("arange", (0, 5, 0.5), {"dtype": int}),
    ("arange", (300,), {"dtype": "f2"}),
    ("arange", (2**60, 2**60 + 3), {}),
    ("arange", (9, 0, -2, "u1"), {}),
    ("linspace", (0, 1), {}),
    ("linspace", (0.1, -7.3, 1001), {"dtype": "f4"}),
    ("linspace", (0, 1, 7, False), {}),
    ("linspace", (2, 3, 1), {}),
    ("linspace", (2, 3, 0), {}),
    ("linspace", (-10, 0, 4), {"dtype": "i2"}),
    ("linspace", (0, 1 + 2j, 5), {}),
]


@pytest.mark.parametrize(("name", "args", "keywords"), CALLS)
def test_alone(target, name, args, keywords):
    actual = getattr(rk, name)(*args, **keywords)
    assert isinstance(actual, rk.DeviceArray)
    assert_same(actual, getattr(np, name)(*args, **keywords))


def test_linspace_between_arrays(target):
    a, b = sample(3, "f4"), sample((2, 1), "f4", 1)
    values, step = rk.linspace(a, b, 6, retstep=True, axis=-1)
    expected = np.linspace(a, b, 6, retstep=True, axis=-1)
    assert_same(values, expected[0])
    assert_same(step, expected[1])


def test_like_forms(target):
    x = sample((2, 3), "i2")
    for name, args in (("zeros_like", ()), ("ones_like", ()), ("full_like", (2.5,))):
        for dtype in (None, "f4"):
            assert_same(getattr(rk, name)(x, *args, dtype), getattr(np, name)(x, *args, dtype))
    reshaped = lambda x: np.full_like(x, 4, shape=(5, 1, 1)) + x  # noqa: E731
    assert_same(rk.fuse(reshaped)(x), reshaped(x))


@pytest.mark.parametrize(
    "kernel",
    [
        "x * arange(x.shape[1], dtype=x.dtype) + ones((x.shape[0], 1), np.float32)",
        lambda x: x * rk.arange(x.shape[1], dtype=x.dtype) + rk.ones((x.shape[0], 1), "f4"),
        lambda x: x * np.arange(x.shape[1], dtype=x.dtype) + np.ones(x.shape, "f4"),
        lambda x: x * np.arange(x.shape[1], dtype="f4", like=x) + np.full_like(x, 1),
    ],
)
def test_within_an_expression_they_take_no_memory(target, kernel):
    kernel, counts = rk.fuse(kernel), []
    for shape in ((40, 64), (50, 96)):
        x = sample(shape, "f4")
        assert_same(kernel(on_device(x)), x * np.arange(shape[1], dtype="f4") + 1)
        (launch,) = kernel.explain(x).launches
        assert launch.reads == {"x": x.nbytes}
        counts.append(compiles())
    assert counts[0] == counts[1]


def test_constants_that_only_look_regular_keep_their_values(target):
    x, bent = np.ones(64), np.arange(64.0)
    bent[40] = 0
    for table in (bent, np.full(64, -0.0), np.arange(64)[::-1] * 3, np.ones(64, bool)):
        assert_same(rk.fuse(lambda x: x * table)(x), x * table)  # noqa: B023
    assert_same(rk.fuse(lambda x: np.repeat(x, np.full(64, 2)))(x), np.ones(128))


def test_a_new_array_can_be_assigned_to(target):
    def laplacian(m, u):
        result = m.zeros(u.shape, u.dtype)
        result[1:-1] = u[2:] - 2 * u[1:-1] + u[:-2]
        border = m.ones(7)
        border[0] = 3
        return result * border

    u = sample((6, 7), "f8")
    assert_same(rk.fuse(lambda u: laplacian(rk, u))(u), laplacian(np, u))


def test_shape_beside_arrays(target):
    strikes = np.float32([[-1], [0], [0.5]])
    paths = host(rk.gaussian((3, 500), seed=5))
    payoff = "maximum(randn(seed) - strike, 0)"
    given = {"seed": 5, "strike": on_device(strikes), "shape": (3, 500)}
    assert_same(rk.apply(payoff, **given), np.maximum(paths - strikes, 0))
    price = rk.fuse(f"mean({payoff}, axis=1, keepdims=True)")
    expected = np.maximum(paths - strikes, 0).mean(1, keepdims=True)
    np.testing.assert_allclose(host(price(**given)), expected, 1e-5)
    delta = price.grad("strike")(**given, grad=1.0)
    np.testing.assert_allclose(host(delta), -(paths > strikes).mean(1, keepdims=True), 1e-5)
    assert_same(rk.add(strikes, 1, shape=(2, 3, 4)), np.broadcast_to(strikes + 1, (2, 3, 4)))
    assert_same(rk.apply("x + index(1)", strikes, shape=(3, 2)), strikes + np.arange(2))
    spread = rk.uniform((3, 9), low=strikes, high=strikes + 1, seed=1)
    assert np.all((spread >= strikes) & (spread < strikes + 1))
    assert len(np.unique(spread)) == 27


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rk.zeros(-1), ValueError, "negative"),
        (lambda: rk.zeros(2.5), TypeError, "shape"),
        (lambda: rk.ones(2, "flaot32"), TypeError, "did you mean 'float32'"),
        (lambda: rk.full(2, [1, 2, 3]), ValueError, "does not broadcast"),
        (lambda: rk.full(2, 300, "u1"), OverflowError, "300"),
        (lambda: rk.arange(0, 1, 0), ValueError, "step must not be 0"),
        (lambda: rk.arange(np.inf), ValueError, "finite"),
        (lambda: rk.arange(np.ones(2)), TypeError, "real numbers"),
        (lambda: rk.linspace(0, 1, -1), ValueError, "negative"),
        (lambda: rk.linspace(0, 1, 2.5), TypeError, "integer"),
        (lambda: rk.exp(np.ones(3), shape=(2, 4)), ValueError, "do not broadcast to shape="),
    ],
)
def test_mistakes(call, error, message):
    with refused(error, message):
        call()
