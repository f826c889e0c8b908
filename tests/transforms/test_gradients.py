"""Derivatives, against mpmath's numerical ones and against the explicit backward ops."""

import mpmath as mp
import numpy as np
import pytest

import rtckern as rk
from rtckern.ops import BUILTIN
from tests.support.helpers import BF16, assert_same, host, on_device, refused, sample, ulp_distance
from tests.support.oracles import APPROXIMATE, call_of

POINTS = np.array(
    [-30.25, -7.3, -2.6, -0.8, -0.3, -1e-3, 1e-4, 0.15, 0.6, 0.95, 1.3, 2.7, 5.1, 11.4, 25.0]
)
SMOOTH = [name for name in APPROXIMATE if name != "angle"]


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize("batch", range(4))
def test_derivatives_against_mpmath(target, batch, order):
    """Each op has its own operands, so the gradient of the sum holds every derivative."""
    calls, operands, expected = [], [], []
    for name in SMOOTH[batch::4]:
        oracle = APPROXIMATE[name]
        points = [POINTS, np.roll(POINTS, 4)][: oracle.arity]
        calls.append(call_of(name, ", ".join(f"x{len(operands) + n}" for n in range(len(points)))))
        operands += points
        for axis in range(oracle.arity):
            orders = [order * (n == axis) for n in range(oracle.arity)]
            with mp.workprec(180 if name[0] in "jy" or "inv" in name or name == "ndtri" else 400):
                derivatives = [
                    _mp_derivative(oracle.exact, point, orders)
                    for point in zip(*points, strict=True)
                ]
            expected.append((name, np.array(derivatives)))
    kernel = rk.fuse(", ".join(calls))
    names, upstream = kernel.args, [1.0] * len(calls)
    if order == 1:
        actual = kernel.grad()(*operands, *upstream)
    else:  # the pure second derivatives: one kernel for the first operands, one for the second
        actual = {}
        firsts = [call.partition("(")[2].replace(")", ",").partition(",")[0] for call in calls]
        for group in filter(None, (firsts, [name for name in names if name not in firsts])):
            twice = kernel.grad(group).grad(group)(*operands, *upstream, *[1.0] * len(group))
            actual |= zip(group, twice if len(group) > 1 else [twice], strict=True)
        actual = [actual[name] for name in names]
    for (name, derivatives), result in zip(expected, actual, strict=True):
        known = np.isfinite(derivatives)
        assert known.sum() >= 3, name
        atol = 1e-100 if order == 1 else 1e-13
        np.testing.assert_allclose(
            result[known], derivatives[known], 1e-11 if order == 1 else 1e-7, atol, err_msg=name
        )


def _mp_derivative(function, point, orders):
    point = [mp.mpf(value) for value in point]
    value = mp.mpmathify(function(*point))
    if not (isinstance(value, mp.mpf) and mp.isfinite(value)):
        return np.nan
    step = mp.ldexp(1, -mp.mp.prec // 4)
    axis, order = int(np.argmax(orders)), max(orders)
    before, after = (
        function(*(x + side * step * (n == axis) for n, x in enumerate(point))) for side in (-1, 1)
    )
    derivative = (
        (after - before) / (2 * step) if order == 1 else (after - 2 * value + before) / step**2
    )
    return float(derivative) if isinstance(derivative, mp.mpf | float) else np.nan


def test_every_op_with_code_has_its_derivatives():
    assert all(len(op.derivatives) == len(op.operands) for op in BUILTIN.values() if op.code)


def test_activations_derivatives_have_limits(target):
    names = """
        sigmoid softrelu silu mish gelu gelu_tanh elu softsign tanh hardswish
    """.split()
    kernel = rk.fuse(", ".join(f"{name}({name})" for name in names)).grad()
    for dtype in ("f4", "f2"):
        x = np.array([-np.inf, -6e4, 6e4, np.inf], dtype)
        for name, derivative in zip(
            names, kernel(*[x] * len(names), *[1] * len(names)), strict=True
        ):
            right = name not in ("sigmoid", "softsign", "tanh")
            np.testing.assert_allclose(derivative, [0, 0, right, right], atol=1e-9, err_msg=name)


def test_a_gradient_is_a_kernel_like_any_other(target):
    kernel = rk.fuse(lambda x, w, scale=2.0: x * w * scale).grad("w")
    assert kernel.args == ("x", "w", "scale", "grad")
    assert "__global__" in kernel.source("float32", "float32", grad="float32")
    x, g = sample(9, "f4"), sample(9, "f4", 1)
    assert_same(kernel(x, x, grad=g), g * 2 * x)


def test_gradients_come_in_their_operands_shape_and_dtype(target):
    x = sample((40, 64), "i1").astype(BF16)
    row = sample(64, "i1").astype("f4")
    column = sample((40, 1), "i1").astype("f8")
    g, unused = sample((40, 64), "i1", 3).astype("f8") % 3, np.ones(5, "f2")
    kernel = rk.fuse("x * row + column * s", args="x, row, column, s, unused").grad()
    expected = (
        (g * row).astype(BF16),
        (g * x.astype("f8")).sum(0).astype("f4"),
        3 * g.sum(1, keepdims=True),
        (g * column).sum(),
        0 * unused,
    )
    for result, wanted in zip(
        kernel(*on_device(x, row, column, 3, unused, g)), expected, strict=True
    ):
        assert_same(result, wanted, signed_zeros=False)


def test_outputs_of_different_shapes(target):
    a, b = np.arange(3.0), np.ones((4, 3))
    da, db = rk.fuse("2*a, a+b, sum(a*b, axis=1)").grad()(a, b, a, b, np.arange(4.0))
    assert_same(da, 2 * a + 4 + 6)
    assert_same(db, 1 + np.arange(4.0)[:, None] * a)


def test_the_branch_not_taken_adds_no_nan(target):
    x = np.array([-4.0, 0, 4])
    for text in (
        "where(x > 0, sqrt(x), 0)",
        "sqrt(where(x > 0, x, 0))",
        "t = sqrt(x); where(x > 0, t, 0) / 2 + where(x > 1, t / 2, 0)",
        "sqrt(relu(x))",
    ):
        assert_same(rk.fuse(text).grad()(x, 1.0), [0, 0, 0.25], what=text)


def test_generated_backwards_match_the_explicit_ones(target):
    x, g = np.append(sample(500, "f4") * 9, np.float32([0, 0.5, np.nan])), sample(503, "f4", 1)
    assert_same(rk.fuse("threshold(x, 0.5, 7)").grad()(x, g), rk.threshold_backward(g, x, 0.5))
    assert_same(rk.fuse("log_sigmoid(x)").grad()(x, g), rk.log_sigmoid_backward(g, x))
    _, noise = rk.rrelu(x, training=True, seed=3, return_noise=True)
    backward = rk.fuse("rrelu(x, training=True, seed=seed)").grad("x")
    assert_same(backward(x, 3, g), rk.rrelu_backward(g, noise))


def test_random_ops_replay_their_draws(target):
    kernel, x = rk.fuse("sum(dropout(x, seed=s) * rand(s), axis=0)"), np.ones((30, 20))
    derivatives = kernel.grad("x")(x, 11, np.ones(20))
    np.testing.assert_allclose(derivatives.sum(0), kernel(x, 11), rtol=1e-14)


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BF16], ids=str)
def test_the_16_bit_derivative_of_gelu(target, dtype):
    from scipy import special, stats

    x = np.linspace(-13, 8, 4001).astype(dtype)
    wide = x.astype("f8")
    exact = special.ndtr(wide) + wide * stats.norm.pdf(wide)
    derivative = host(rk.fuse("gelu(x)").grad()(x, 1.0))
    beside_its_root = np.abs(derivative.astype("f8") - exact) < 1e-5
    assert np.all(
        (ulp_distance(derivative, exact) <= 1) | (beside_its_root & (np.abs(wide + 0.75) < 0.05))
    )


def test_mistakes():
    kernel, x = rk.fuse("x * n"), np.ones(3)
    with refused(ValueError, "did you mean 'n'"):
        kernel.grad("nn")
    with refused(TypeError, "n is int64, so it has no gradient"):
        kernel.grad()(x, np.arange(3), x, device="cpu")
    with refused(ValueError, r"upstream gradient has shape \(2, 3\)"):
        kernel.grad("x")(x, x, np.ones((2, 3)), device="cpu")
    with refused(TypeError, "cumprod has no gradient through complex values"):
        rk.fuse("imag(cumprod(x * 1j))").grad()(x, x, device="cpu")


def test_the_gradients_of_two_halves_land_in_one_pass(target):
    x, g = sample((40, 128), "f8"), sample((40, 64), "f8", 1)
    backward = rk.fuse("a, b = split(x, 2, -1); a * a * b").grad()
    a, b = np.split(x, 2, -1)
    np.testing.assert_allclose(
        backward(x, g), np.concatenate([2 * a * b * g, a * a * g], -1), 1e-14
    )
    explanation = backward.explain(x, g)
    assert (len(explanation.launches), explanation.bytes_moved) == (1, 2 * x.nbytes + g.nbytes)


def test_a_branch_not_taken_adds_no_nan_through_a_view(target):
    x = np.array([4.0, -1.0, 1.0])
    backward = rk.fuse("where(x[::-1] > 0, sqrt(x)[::-1], 0)").grad()
    np.testing.assert_array_equal(backward(x, 1.0), [0.25, 0, 0.5])


def test_the_gradients_of_interp(target):
    x, xp, fp = np.array([0.5, 1.0, 2.5, 9.0]), np.array([0.0, 1, 3]), np.array([1.0, 3, 2])
    dx, dfp = rk.fuse("interp(x, xp, fp)").grad(("x", "fp"))(x, xp, fp, 1.0)
    np.testing.assert_allclose(dx, [2, -0.5, -0.5, 0])
    np.testing.assert_allclose(dfp, [np.interp(x, xp, unit).sum() for unit in np.eye(3)])


def assigned_twice(m, v):
    y = m * 1
    y[np.array([2, 2])] = v
    return y


def overwritten(x, v):
    y = np.log(x)
    y[0] = 1
    return y


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (assigned_twice, ([1, 1, 0], [0, 1])),
        (lambda x, v: np.log(x)[1:], ([0, 0.25, 0.5], [0, 0])),
        (overwritten, ([0, 0.25, 0.5], [0, 0])),
        (lambda x, v: np.log(x)[np.array([1, 1])], ([0, 0.5, 0], [0, 0])),
        (lambda x, v: np.where(x > 0, np.log(x)[np.arange(3) * 1], 0), ([0, 0.25, 0.5], [0, 0])),
        (
            lambda x, v: rk.fori_loop(
                0, 1, lambda i, value: np.where(value > 0, np.log(value), 0), x
            ),
            ([0, 0.25, 0.5], [0, 0]),
        ),
        (lambda x, v: np.where(x > 0, np.log(x[::-1]).cumsum()[::-1], 0), ([0, 0.25, 1], [0, 0])),
    ],
)
def test_an_element_that_no_result_uses_has_no_gradient(target, function, expected):
    x, v = np.array([0.0, 4, 2]), np.array([5.0, 6])
    for actual, wanted in zip(rk.fuse(function).grad()(x, v, 1.0), expected, strict=True):
        assert actual.tolist() == wanted


@pytest.mark.parametrize("text", ["amax(x)", "amin(x)"])
def test_the_gradient_of_an_extreme_goes_to_its_nan(target, text):
    assert rk.fuse(text).grad()(np.array([3, np.nan, 1]), 1.0).tolist() == [0, 1, 0]
