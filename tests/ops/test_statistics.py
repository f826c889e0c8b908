"""The reductions that are written in others or keep tuples, and `dtype=`, `where=`, `initial=`."""

import pickle
import warnings

import numpy as np
import pytest
from scipy import special

import rtckern as rk
from tests.support.helpers import (
    BF16,
    COMPLEXES,
    REALS,
    assert_same,
    edge_values,
    host,
    is_float,
    launches_of,
    on_device,
    refused,
    run_python,
    sample,
)
from tests.support.layouts import PATHS

X = sample((6, 10), "f8")


@pytest.fixture(autouse=True)
def _numpy_is_quiet():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore", RuntimeWarning)
        yield


def assert_close(actual, expected, what=""):
    """To the precision of NumPy's own result."""
    actual, expected = host(actual), np.asarray(expected)
    if expected.dtype.kind in "biu":
        return assert_same(actual, expected, what=what)
    slack = (4 if expected.itemsize == 2 else 50) * np.finfo(expected.dtype).eps
    return np.testing.assert_allclose(actual, expected, slack, slack, err_msg=what, strict=True)


def check(calls, **operands):
    """Calls in NumPy's spelling: as text and as a traced function, against NumPy."""
    text = ", ".join(calls) + ","
    function = eval(f"lambda {', '.join(operands)}: ({text})", {"np": np})
    expected = function(**operands)
    moved = {name: on_device(operand) for name, operand in operands.items()}
    for kernel in (rk.fuse(text, args=list(operands)), rk.fuse(function)):
        results = kernel(**moved)
        for call, result, wanted in zip(
            calls, results if calls[1:] else [results], expected, strict=True
        ):
            assert_close(result, wanted, call)


def with_nans(shape, dtype):
    """Some in most rows, and nothing else in the second."""
    x = sample(shape, dtype)
    if x.dtype.kind in "fc":
        x[sample(shape, "f4", 5) > 1] = x[1] = np.nan
    return x


@pytest.mark.parametrize("dtype", [*REALS, *COMPLEXES], ids=str)
def test_numpys_values_and_dtypes(target, dtype):
    names = ["count_nonzero", "nansum", "nanmean", "nanvar", "nanstd", "linalg.norm"]
    if dtype.kind != "c":
        names += ["argmax", "argmin", "nanmax", "nanmin"] + ["ptp"] * (dtype.kind != "b")
    check([f"np.{name}(x, axis=1)" for name in names], x=with_nans((7, 33), dtype))


@pytest.mark.parametrize(
    "settings", ["", ", axis=0", ", axis=-1, keepdims=True", ", keepdims=True"]
)
def test_axes(target, settings):
    names = "argmax argmin count_nonzero ptp nansum nanmean nanmax nanvar linalg.norm".split()
    check([f"np.{name}(x{settings})" for name in names], x=sample((4, 5, 6), "f4").round(1))


@pytest.mark.parametrize("path", PATHS)
def test_tuples_in_every_loop(target, path):
    shape, axis, _ = PATHS[path]
    x = sample(shape, "i2") // 8  # many ties
    if not isinstance(axis, tuple):
        check([f"np.argmax(x, {axis})", f"x.argmin({axis})"], x=x)
    far = sample(shape, "f4") + np.float32(1e4)
    np.testing.assert_allclose(host(rk.var(on_device(far), axis)), far.var(axis, "f8"), 5e-6, 1e-6)
    exact = special.logsumexp(x / 4, axis)
    np.testing.assert_allclose(host(rk.logsumexp(on_device(x / 4), axis)), exact, 1e-14, 1e-14)


@pytest.mark.parametrize("dtype", [*REALS, BF16], ids=str)
def test_the_first_of_ties_and_of_nans(target, dtype):
    edges = edge_values(dtype)
    x = np.random.default_rng(0).choice(edges, (300, 43))
    x[: len(edges)] = edges[:, None]
    x[-50:] = np.where(np.isnan(x[-50:]), -x[:50][:, :1], x[-50:]) if is_float(dtype) else x[-50:]
    wide = x.astype("f4") if dtype == BF16 else x
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-1, ::-1]):
        actual = rk.apply("argmax(x, 1), argmin(x, 1), argmax(x), argmin(x)", view(on_device(x)))
        values = view(wide)
        expected = values.argmax(1), values.argmin(1), values.argmax(), values.argmin()
        for result, wanted in zip(actual, expected, strict=True):
            assert_same(result, wanted)


def test_a_position_is_a_value_in_a_row_program(target):
    x = sample((50, 301), "f2")
    kernel = rk.fuse("where(index(1) == argmax(x * 3, 1, keepdims=True), 0, x)")
    expected = np.where(np.arange(301) == (x * 3).argmax(1, keepdims=True), 0, x)
    assert_same(kernel(on_device(x)), expected)
    assert len(launches_of(kernel, x)) == 1


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(("shape", "axis"), [((40_000, 64), 0), ((3, 1_000_001), 1)], ids=str)
def test_a_variance_in_one_read(target, shape, axis, dtype):
    x = sample(shape, dtype) + np.dtype(dtype).type(1e4)
    lines = np.moveaxis(x, axis, 1)
    lines[1, 0], lines[2] = 1e7, 0.1  # an outlier that is met first, and no spread at all
    kernel = rk.fuse(f"var(x, {axis}, ddof=1), std(x, {axis}), nanvar(x, {axis})")
    actual = kernel(on_device(x))
    wide = x.astype(np.longdouble)
    expected = wide.var(axis, ddof=1), wide.std(axis), wide.var(axis)
    eps = np.finfo(dtype).eps
    for result, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(host(result), wanted.astype("f8"), 30 * eps, eps)
    assert sum("x" in launch.reads for launch in kernel.explain(x).launches) == 1


@pytest.mark.parametrize("length", [5, 1_200_000])
def test_infinities_and_nan_in_one_read_or_in_two(target, length):
    x = sample((7, length), "f4")
    x[1, 3], x[2, 1], x[3], x[4, ::2], x[5, -1] = np.inf, np.nan, -np.inf, -np.inf, 1e30
    x[6, :-1] = np.nan
    expected = special.logsumexp(x.astype("f8"), 1).astype("f4")
    assert_close(rk.logsumexp(on_device(x), 1), expected)
    check(["np.var(x, 1)", "np.nanvar(x, 1)", "np.nanvar(x, 1, ddof=1)"], x=x)


def test_empty_axes(target):
    names = "count_nonzero nansum nanmean nanvar var linalg.norm".split()
    check([f"np.{name}(x, axis=1)" for name in names], x=np.zeros((3, 0), "f4"))
    check(["np.argmax(x, 0)", "np.ptp(x, 0)", "np.max(x, 1, initial=2)"], x=np.zeros((3, 0), "f4"))
    assert_same(rk.logsumexp(np.zeros((3, 0)), 1), np.full(3, -np.inf))
    assert_same(rk.softmax(np.zeros((3, 0))), np.zeros((3, 0)))
    for name in ("argmax", "argmin", "ptp", "nanmax", "nanmin"):
        with refused(ValueError, "of no elements"):
            rk.apply(name, np.zeros((3, 0)), axis=1)


@pytest.mark.parametrize("dtype", ["bool", "i1", "f2", "f4", "c8"])
def test_where(target, dtype):
    names = ["sum", "any", "all", "mean", "var", "std", "nansum", "nanmean", "nanstd"]
    calls = [f"np.{name}(x, 1, where=m)" for name in names] + ["x.sum(where=m, initial=1)"]
    calls += ["np.prod(x, 1, where=m & (x != 0), initial=1)"] * (dtype != "f2")
    if dtype != "c8":
        calls += [f"np.{name}(x, 1, where=m, initial=1)" for name in ("max", "min", "nanmax")]
    m = sample((5, 9), "bool", 3)
    m[2] = False
    check(calls, x=with_nans((5, 9), dtype), m=m)
    check(["np.mean(x, where=m)", "np.var(x, 0, ddof=1, where=m)"], x=sample((5, 9), dtype), m=m[0])


def test_a_count_is_not_rounded_to_16_bits(target):
    assert_same(rk.nanmean(np.full(70_000, 3, "f2")), np.float16(3))


def test_dtype(target):
    calls = ["x.sum(1, 'int8')", "np.sum(x, dtype=np.float32)", "np.prod(x, 0, dtype='uint8')"]
    calls += ["x.sum(dtype='bool')", "x.mean(0, dtype='float32')", "x.mean(1, dtype='int64')"]
    check([*calls, "x.var(1, dtype='float32')"], x=sample((5, 9), "i2"))
    calls = [f"np.{name}(x, 1, 'float64')" for name in ("sum", "mean", "std", "nansum", "nanmean")]
    check([*calls, "x.sum(0, 'int32')"], x=10 * sample((5, 900), "f4"))


@pytest.mark.parametrize("dtype", ["i2", "f4", "c16"])
def test_norms_of_vectors(target, dtype):
    orders = ["None", "0", "1", "2", "3", "0.5", "-1", "np.inf", "-np.inf"]
    x = sample((4, 9), dtype)
    calls = [f"np.linalg.norm(x, {order}, 1)" for order in orders]
    check([*calls, "np.linalg.norm(x, 'fro')", "np.linalg.norm(x, axis=(1, 0))"], x=x)
    assert_close(rk.linalg.norm(x[0], 1), np.linalg.norm(x[0], 1))


def test_alone_and_pickled(target):
    m = X > 0
    assert_close(rk.mean(on_device(X), 1, where=on_device(m)), X.mean(1, where=m))
    assert_close(np.sum(on_device(X), 1, np.float32), X.sum(1, np.float32))
    assert_close(rk.amin(X, where=m, initial=9.0), X.min(where=m, initial=9.0))
    assert_same(rk.argmax(X, dim=1, keepdim=True), X.argmax(1, keepdims=True))
    kernel = pickle.loads(pickle.dumps(rk.fuse("norm(x, inf, 1) + nanstd(x, 1) + argmin(x, 1)")))
    assert_close(kernel(X), abs(X).max(1) + X.std(1) + X.argmin(1))


@pytest.mark.parametrize("axis", [-1, 0, (0, 1)], ids=str)
@pytest.mark.parametrize("dtype", ["i4", "f4", "f8"])
def test_softmax_and_the_norms_as_ops(target, dtype, axis):
    x, w, b = (sample(shape, dtype, n) for n, shape in enumerate([(5, 70), 70, 70]))
    wide, result_type = x.astype("f8"), (x * 1.0).dtype
    unit = (wide - wide.mean(axis, keepdims=True)) / np.sqrt(wide.var(axis, keepdims=True) + 1e-5)
    scaled = wide / np.sqrt((wide**2).mean(axis, keepdims=True) + 0.5)
    for result, wanted in [
        (rk.softmax(x, axis), special.softmax(wide, axis)),
        (rk.log_softmax(x, dim=axis), special.log_softmax(wide, axis)),
        (rk.rms_norm(x, eps=0.5, axis=axis), scaled),
        (rk.rms_norm(x, w, 0.5, axis), scaled * w),
        (rk.layer_norm(x, w, b, axis=axis), unit * w + b),
        (rk.fuse(lambda x, b: rk.layer_norm(x, bias=b, axis=axis))(x, b), unit + b),
    ]:
        assert_close(result, wanted.astype(result_type))


def test_a_users_op_shadows_a_name_only_in_text():
    done = run_python(
        """
        norm = rk.define("norm", ("x", "y"), "sqrt(x * x + y * y)")
        print(norm(3.0, 4.0).item(), rk.apply("norm(a, 12.0)", 5.0).item())
        print(rk.norm(np.ones(4)), rk.apply("np.linalg.norm(x)", np.ones(9)))
    """,
        RTCKERN_DEVICE="cpu",
    )
    assert done.stdout.split() == ["5.0", "13.0", "2.0", "3.0"]
    assert "rtckern.norm stays built in" in done.stderr


@pytest.mark.parametrize(
    ("text", "builtin", "match"),
    [
        ("argmax(x, (0, 1))", TypeError, "argmax takes one axis"),
        ("argmin(x, 2)", IndexError, "axis 2 is out of bounds"),
        ("argmax(x * 1j)", TypeError, "no order"),
        ("amax(x, where=x > 0)", ValueError, "amax needs initial= beside where="),
        ("sum(sum(x, 0), where=x > 0)", ValueError, r"where= has shape \(6, 10\)"),
        ("norm(x, 2)", ValueError, "cannot run over 2 axes"),
        ("norm(x, 'nuc')", TypeError, "ord must be a real number"),
        ("sum(x, 1, True)", TypeError, "True is not a dtype"),
        ("ptp(x > 0)", TypeError, "cannot take"),
    ],
)
def test_mistakes(target, text, builtin, match):
    with refused(builtin, match):
        rk.apply(text, X)


@pytest.mark.parametrize("shape", [(100_000,), (3, 100_000), (2, 1_000_000), (50, 999)])
def test_a_variance_far_from_0_is_as_accurate_as_numpys(target, shape):
    x = np.random.default_rng(0).uniform(1e6, 1e6 + 3, shape).astype("f4")
    np.testing.assert_allclose(rk.var(x, axis=-1), x.var(axis=-1, dtype="f8"), rtol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "x.max(dim=-1, keepdim=True)[0]",
        "x.min(dim=0)",
        "x.std(dim=1)",
        "x.var(dim=1)",
        "x.sum(dim=())",
    ],
)
def test_torchs_words_are_refused_where_torch_means_something_else(target, text):
    function = eval(f"lambda x: {text}")
    for call in (
        lambda: rk.fuse(function)(X),
        lambda: rk.apply(text, X),
        lambda: function(on_device(X)),
    ):
        with refused(Exception, "dim="):
            call()
    assert_close(rk.apply("x.std(dim=1, correction=1)", X), X.std(1, ddof=1))
