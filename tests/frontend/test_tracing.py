"""Traced functions: what they may call, look at and close over."""

import copy
import enum
import logging
import math
import pickle

import numpy as np
import pytest
from scipy import special

import rtckern as rk
from tests.support.helpers import (
    assert_same,
    compiles,
    host,
    on_device,
    refused,
    run_python,
    sample,
)
from tests.support.philox import uniforms

X, ROW = sample((6, 10), "f4"), sample(10, "f4", 1)


def test_what_works_inside_a_traced_function(target):
    inner, closed_over = rk.fuse("a * b"), 3

    @rk.fuse(fast_math=False)
    def outer(x, *, scale=2.0):
        chosen = np.where(x > 0, inner(x, scale), np.clip(x, -1, None)) / rk.sqrt(4.0)
        return [chosen + closed_over, (np.float64(2) * abs(x)).astype("int8"), special.erf(x)]

    closed_over = 4
    first, second, third = outer(X)
    assert_same(first, np.where(X > 0, X * 2, np.clip(X, -1, None)) / 2 + 4)
    assert_same(second, (np.float64(2) * abs(X)).astype("int8"))
    np.testing.assert_allclose(third, special.erf(X), rtol=1e-6)


def _unpacks(x):
    rows, columns = x.shape
    return x * rows + columns // 3


@pytest.mark.parametrize(
    "function",
    [
        _unpacks,
        lambda x: x / x.shape[-1] + x.size + x.ndim + len(x),
        lambda x: x * np.shape(x)[0] - np.ndim(x) + np.size(x, 1),
        lambda x: x / math.sqrt(x.shape[-1]),
        lambda x: x * x.max(0).shape[0],
        lambda x: x.max(axis=tuple(range(1, x.ndim))),
        lambda x: x + 1 if x.shape == (6, 10) else x,
        lambda x: x + np.finfo(x.dtype).eps,
        lambda x: x * x.dtype.type(0.1) if x.dtype == np.float32 else x,
        lambda x: (x > 0).astype(np.result_type(x, 1.0)),
        lambda x: x + np.arange(x.shape[-1], dtype=x.dtype),
        lambda x: x * np.linspace(0, 1, x.shape[-1]) + np.ones(x.shape),
        lambda x: x * int(np.prod(x.shape)),
    ],
)
def test_a_function_may_look_at_shapes_and_dtypes(target, function):
    kernel = rk.fuse(function)
    for x in (X, sample((7, 7), "f8"), X.T):
        assert_same(kernel(on_device(x)), function(x))


def test_text_may_look_at_them_too(target):
    text = "(x / x.shape[-1] + x.size + x.ndim + len(x)).astype(w.dtype)"
    assert_same(rk.apply(text, X, ROW.astype("f2")), (X / 10 + 60 + 2 + 6).astype("f2"))
    assert_same(rk.apply("astype(x, w.dtype)", X, np.float64(1)), X.astype("f8"))


def test_a_function_is_traced_at_its_first_call_on_some_ranks_and_dtypes(target, traces):
    kernel = rk.fuse(lambda x, k: x * k - x.mean())
    kernel.grad("x")
    assert (repr(kernel), traces) == ("<Kernel <lambda>(x, k): traced when called>", [])
    for x in (X, X[1:], X.T, ROW, ROW[2:], X.astype("f8")):
        kernel(x, 2.0)
    assert len(traces) == 3


def test_sizes_stay_symbols_until_python_needs_them(target, traces):
    kernel = rk.fuse(lambda x, k: x * (x.shape[-1] // k))
    assert_same(kernel(X[:, :8].copy(), 2), X[:, :8] * 4)
    before = compiles()
    for shape in ((5, 12), (16, 16), (3, 400)):
        assert_same(kernel(np.ones(shape, "f4"), 3), np.full(shape, shape[1] // 3, "f4"))
    assert (len(traces), compiles()) == (1, before)
    kernel(ROW, 2), kernel(X.astype("f8"), 2)
    assert len(traces) == 3


def test_a_trace_is_tied_only_to_what_python_has_seen(target, traces):
    kernel = rk.fuse(lambda x, k: x + k if x.shape[0] > k else x - k)
    for k in (1, 2, 9, 3, 8):
        assert_same(kernel(X, k), X + k if k < 6 else X - k)
    assert len(traces) == 2


class Mode(enum.Enum):
    UP = 1
    DOWN = 2


def _power(x, n):
    for _ in range(n):
        x = x * x
    return x


@pytest.mark.parametrize(
    ("function", "values"),
    [
        (_power, [0, 1, 2, np.int64(3)]),
        (lambda x, training: x * 2 if training else x, [True, False, 0, 1.5]),
        (lambda x, axis: x.max(axis=axis), [0, 1, None, (0, 1), (1,)]),
        (lambda x, keep: np.max(x, 0, keepdims=keep), [True, False]),
        (lambda x, a: x.max((a,) if isinstance(a, int) else a[:1]), [0, (1, 0)]),
        (lambda x, bias: x if bias is None else x + bias, [None, 2.0]),
        (lambda x, mode: x + 1 if mode == "up" else x - 1, ["up", "down"]),
        (lambda x, mode: {"up": x + 1, "down": x - 1}[mode], ["up", "down"]),
        (lambda x, mode: x + mode.value, list(Mode)),
        (lambda x, dtype: x.astype(dtype), ["float16", np.float64, np.dtype("f2")]),
        (lambda x, activation: activation(x), [np.abs, np.floor, lambda v: v * 2]),
        (lambda x, p: x * math.exp(p), [0.5, -0.0, np.float32(2)]),
    ],
)
def test_a_function_may_look_at_python_arguments(target, function, values):
    kernel, x = rk.fuse(function), on_device(X)
    for value in values * 4:  # in turns, so that no call may take another's fast path
        assert_same(kernel(x, value), function(X, value))


def test_many_traces_are_reported(caplog):
    def grows(x, p):
        return x * math.exp(p)

    kernel = rk.fuse(grows)
    with caplog.at_level(logging.WARNING, "rtckern"):
        for p in range(40):
            kernel.explain(X, p)
    assert caplog.text.count("grows has been traced 16 times") == 1


def test_host_arrays_in_a_closure(target):
    table, column = ROW.copy(), sample((6, 1), ">i2")
    kernel = rk.fuse(lambda x: (table * x + column - [[1], [2], [3], [4], [5], [6]]) / table.max())
    expected = (table * X + column - np.arange(1, 7)[:, None]) / table.max()
    for place in (np.asarray, on_device) * 3:
        assert_same(kernel(place(X)), expected)
    copied = pickle.dumps(kernel)
    table[:] = 0
    assert_same(pickle.loads(copied)(X), expected)
    assert_same(rk.fuse(lambda x: x * ROW).grad()(X, X), X * ROW)
    with refused(ValueError, r"\(6,\) do not broadcast|\(10,\) and \(10, 6\)"):
        kernel(X.T)


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda x: x if x > 0 else -x, r"x > 0 has no truth value.*rk\.where"),
        (lambda x: max(x, 0), r"rk\.maximum"),
        (lambda x: math.exp(x), r"np\.exp"),
        (lambda x: x + "1", "neither an array nor a number"),
        (lambda x: x + np.ma.array(X), "masked array"),
        (lambda x: None, "must return"),
        (lambda x: np.linalg.eigvals(x), "eigvals, which cannot be fused"),
        (lambda x: rk.exp(x, out_dtype="f4"), "outer kernel"),
        (lambda x: rk.dropout(x), "need a seed"),
    ],
)
def test_what_does_not_work(function, match):
    with refused(TypeError, match):
        rk.fuse(function).explain(X)


def test_a_traced_value_cannot_escape():
    def leak(x):
        raise LookupError(x)

    with pytest.raises(LookupError) as caught:
        rk.fuse(leak).source("float32")
    leaked = caught.value.args
    for use in (
        lambda: leaked[0] + 1,
        lambda: rk.exp(leaked[0]),
        lambda: rk.fuse(lambda y: y + leaked[0]).source("float32"),
    ):
        with refused(TypeError, "outside the function"):
            use()


@rk.fuse
def scaled(x, axis=-1):
    return x / x.shape[axis], x * x


def test_kernels_that_are_traced_when_called_nest_and_have_gradients(target):
    assert_same(rk.fuse(lambda x: scaled(x, 0)[0] + scaled(x)[0])(X), X / 6 + X / 10)
    expected = np.float32(1 / 10) * X + 2 * X * ROW
    for actual in (scaled.grad("x")(X, -1, X, ROW), scaled.grad("x")(X, grad0=X, grad1=ROW)):
        np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)
    assert_same(scaled.grad("x").grad("x")(X, -1, X, ROW, 1.0), np.broadcast_to(2 * ROW, X.shape))
    with refused(TypeError, "2 outputs"):
        scaled.grad("x")(X, -1, X)


def test_python_may_compute_with_sizes_and_counts_under_a_gradient(target):
    x = np.ones(8)
    assert_same(rk.fuse(lambda x: x / math.sqrt(x.shape[-1] / 2)).grad()(x, 1.0), x / 2)
    assert_same(rk.fuse(_power).grad()(x, 2, 1.0)[0], 4 * x)


def test_no_gradient_is_lost_in_python(target):
    with refused(TypeError, "turns p into a Python number"):
        rk.fuse(lambda x, p: x * np.kaiser(10, p)).grad().explain(X, 2.0, X)
    _, gradient = rk.fuse(lambda x, p: x * math.exp(p)).grad()(np.ones(3), 2.0, 1.0)
    np.testing.assert_allclose(gradient, 3 * math.exp(2))
    with refused(TypeError, "bias is None.*wrt="):
        rk.fuse(lambda x, bias: x if bias is None else x + bias).grad().explain(X, None, X)


def test_such_a_kernel_pickles(target, tmp_path):
    (tmp_path / "kernels").write_bytes(pickle.dumps((scaled, scaled.grad("x"))))
    code = """
        import pickle
        forward, backward = pickle.load(open("kernels", "rb"))
        print(forward(np.ones(4))[0].sum(), backward(np.ones(4), 0, 1.0, 1.0).sum())
    """
    assert run_python(code, cwd=tmp_path).stdout == "1.0 9.0\n"
    local = rk.fuse(lambda x: x / len(x))
    assert_same(copy.deepcopy(local)(X), X / 6)
    assert_same(pickle.loads(pickle.dumps(local))(X), X / 6)


@rk.fuse
def shifted(x, bias=None):
    return x if bias is None else x + bias


def test_a_default_of_none_survives_a_pickle(target):
    copied = pickle.loads(pickle.dumps(shifted))
    assert_same(copied(X), X)
    assert_same(copied(X, ROW), X + ROW)


def test_an_inner_kernel_counts_positions_as_if_called_alone(target):
    v, x = np.float32([1, 2, 3]), np.zeros((2, 3), "f4")
    counts, draws = rk.fuse("v * index(0)"), rk.fuse("v * rand(7)")
    assert_same(rk.fuse(lambda x, v: x + counts(v))(x, v), x + v * np.arange(3))
    assert_same(rk.fuse(lambda x, v: x + draws.grad()(v, 1.0))(x, v), x + uniforms(7, 0, 3))
    # An op is part of its caller, and so is a kernel that is given no array.
    noise = uniforms(7, 0, 6).reshape(2, 3)
    assert_same(rk.fuse(lambda x, v: x + rk.dropout(v, seed=7))(x, v), 2 * v * (noise >= 0.5))
    assert_same(rk.fuse(lambda x: x + draws(1.0))(x), noise)


@pytest.mark.parametrize("is_gradient_first", [False, True])
@pytest.mark.parametrize(
    "inner", ["dropout(x, .5, seed=s)", lambda x, s: rk.dropout(x, len(x.shape) / 4, seed=s)]
)
def test_a_kernel_and_its_gradient_draw_one_mask(target, inner, is_gradient_first):
    f = rk.fuse(inner)
    backward = f.grad("x") if callable(inner) else pickle.loads(pickle.dumps(f.grad("x")))

    def both(x, s):
        if is_gradient_first:
            return backward(x, s, 1.0), f(x, s), f(x, s)
        return f(x, s), backward(x, s, 1.0), f(x, s)

    masks = [host(result) != 0 for result in rk.fuse(both)(X, 3)]
    for mask, draw in zip(masks, (0, 0, 2), strict=True):
        assert_same(mask, uniforms(3, 0, 60, draw=draw).reshape(X.shape) >= 0.5)


@pytest.mark.parametrize(
    ("module", "library"),
    [("torch", "torch"), ("jax.numpy", "JAX"), pytest.param("cupy", "CuPy", marks=pytest.mark.gpu)],
)
def test_another_librarys_function_is_named(module, library):
    xp = pytest.importorskip(module)
    for function in (lambda x: xp.sin(x), lambda x: xp.add(x, x), lambda x: xp.where(x > 0, x, 0)):
        with refused(TypeError, f"a call of {library} failed.*NumPy's or rtckern's"):
            rk.fuse(function)(X)


def test_torchs_conversions_are_named():
    with refused(TypeError, "astype.'float32'"):
        rk.fuse(lambda x: x.float())(X)


def test_a_subclass_of_list_is_a_list(target):
    class LoopParts(list):
        pass

    assert_same(rk.fuse(lambda x: np.concatenate(LoopParts([x, x])))(X), np.concatenate([X, X]))


@pytest.mark.parametrize(
    "clone", [copy.deepcopy, lambda original: pickle.loads(pickle.dumps(original))]
)
def test_a_lambdas_default_survives_a_copy(target, clone):
    kernel = clone(rk.fuse(lambda x, b=None: x * 2 if b is None else x + b))
    assert_same(kernel(X), X * 2)
    assert_same(kernel(X, 1.0), X + 1)


def test_a_gradient_comes_from_the_trace_of_its_call(tensor):
    settings = {"scale": 2.0}
    kernel, x = rk.fuse(lambda x: x * settings["scale"] / len(x)), tensor(4, grad=True)
    for _ in range(3):
        result, settings["scale"] = kernel(x), 5.0
        x.grad = None
        result.sum().backward()
        assert (x.grad * x).tolist() == result.tolist()
    assert kernel.grad()(x.detach(), 1.0).tolist() == x.grad.tolist()


@pytest.mark.parametrize(
    "call", [lambda x: x.sum(2), lambda x: np.sort(x, 2), lambda x: np.stack([x], 5)]
)
def test_a_bad_axis_raises_numpys_error_with_the_users_line(call):
    with pytest.raises(np.exceptions.AxisError, match=r"(?s)out of bounds.*test_tracing\.py"):
        rk.fuse(call)(np.ones((2, 3)))
