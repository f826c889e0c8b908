"""Assignments in traced functions and in text, against the same lines on NumPy's arrays."""

import pickle
import re

import numpy as np
import pytest

import rtckern as rk
from benchmarks.programs import indexing as plain
from benchmarks.programs.namespaces import with_namespace
from tests.support.helpers import assert_same, defined, launches_of, on_device, refused, sample
from tests.support.programs import ASSIGNMENTS


def check(function, arrays, move=on_device, calls=1, kernel=None):
    kernel, moved = kernel or rk.fuse(function), [move(array.copy()) for array in arrays]
    for _ in range(calls):
        actual, expected = kernel(*moved), function(*arrays)
        assert (
            type(actual) is tuple
            if type(expected) is tuple
            else (actual is None) == (expected is None)
        )
        pairs = (
            zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
        )
        for result, wanted in (*pairs, *zip(moved, arrays, strict=True)):
            if wanted is not None:
                assert_same(result, wanted)


@pytest.mark.parametrize("line", ASSIGNMENTS.strip().splitlines())
def test_in_numpys_order(target, line):
    for size, move, calls in ((12, on_device, 4), (12, np.asarray, 1), (1500, on_device, 1)):
        check(defined(line), [sample((size, size), "i4", seed) for seed in (0, 1)], move, calls)


TEXTS = """
x[1:] += x[:-1]
x[:-1] = x[1:]; y[::-1] = y + x
x[x > y] = 0; y[1:, x[0] < 0] = -1; return x + y
t = x[0, 0].copy(); x[0, 0] = x[1, 1]; x[1, 1] = t
v = x[2:]; y[2:] = v; v = x[1]; return v
a = np.zeros_like(x); b = np.zeros_like(x); a[1:] = x[:-1]; b[0] = 1; return a, b
x[0] = 1; x = x + y; x[1] = 2; return x
x[y[0] % 5] += 1; np.add.at(y, (x[0] % 3, x[1] % 4), x[2])
"""


@pytest.mark.parametrize("line", TEXTS.strip().splitlines())
def test_in_text(target, line):
    kernel = rk.fuse(line, args="x, y")
    for each in (kernel, pickle.loads(pickle.dumps(kernel)), rk.fuse(lambda x, y: kernel(x, y))):
        check(defined(line), list(sample((2, 12, 12), "i4")), calls=3, kernel=each)


def test_operands_and_results_of_text(target):
    a, b = np.arange(5.0), np.zeros(5)
    assert rk.apply("b[1:-1] = a[2:] + a[:-2]", b, a) is None
    assert_same(b, np.array([0.0, 2, 4, 6, 0]))
    assert_same(rk.apply("t = zeros_like(a); t[1:] = a[:-1]", a), np.array([0.0, 0, 1, 2, 3]))
    assert_same(rk.apply("t = a * 1; t += 1; t", a), np.arange(1.0, 6))
    assert rk.apply("a += 1; a", a) is a
    assert_same(a, np.arange(1.0, 6))
    with refused(TypeError, "is a number"):
        rk.apply("b[...] = a", 1.0, 2.0)


@pytest.mark.parametrize(
    "text",
    [
        "v = x[1:]; v[0] = 1",
        "v = x; v[0] = 1",
        "v = x.flatten(); v[0] = 1; v + x.ravel()",
        "v = x.ravel(); v[0] = 1",
        "v = x.T.copy(); w = v.reshape(-1); w[1] = 7; v",
        "v = x.conj(); v += 1; x",
        "v = x.T; v += 1; x",
        "v = x[1:]; x[...] = 0; v",
        "v = x; w = v[1]; x[...] = 0; w",
        "t = x * 2; v = t[1:]; t += 1; v",
        "a, b = split(x, 2); x[0] = 1; a + b",
        "a = b = zeros_like(x); a[0] = 1; b",
    ],
)
def test_text_shares_memory_as_numpy_does(target, text):
    *statements, last = text.split("; ")
    lines = [*statements, last if "=" in last else f"return {last}"]
    function = defined(re.sub("(split|zeros_like)", r"np.\1", "; ".join(lines)))
    given, expected = on_device(sample((4, 4), "i4")), sample((4, 4), "i4")
    result, wanted = rk.fuse(text)(given), function(expected, None)
    assert_same(given, expected)
    if wanted is not None:
        assert_same(result, wanted)


def relax(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        u[0], u[-1] = u[1], 0
        u[:, 0], u[:, -1] = 1, u[:, -2]


@pytest.mark.parametrize(("shape", "steps"), [((40, 50), 1), ((40, 50), 4), ((2000, 1501), 1)])
def test_a_solver_writes_its_interior_and_then_its_edges(target, shape, steps):
    check(lambda u: relax(u, steps), [sample(shape, "f4")], calls=3)


def test_only_what_is_assigned_is_touched():
    a, b = np.zeros((2, 256, 256), "f4")
    [launch] = rk.fuse(with_namespace(plain.jacobi, np)).explain(a, b).launches
    assert (set(launch.reads), launch.writes) == ({"a"}, {"b": 254 * 254 * 4})
    [launch] = rk.fuse(defined("x[0] = x[1]")).explain(a, b).launches
    assert (launch.reads, launch.writes) == ({"x": 1024}, {"x": 1024})
    assert len(rk.fuse(defined("y[...] += x; x[...] -= y")).explain(a, b).launches) == 1


def test_a_step_takes_the_fast_path(target, monkeypatch):
    for function in (with_namespace(plain.jacobi, np), lambda a, b: relax(a, 1)):
        kernel, arrays = rk.fuse(function), on_device(*sample((2, 256, 256), "f4"))
        for _ in range(3):
            kernel(*arrays)
        with monkeypatch.context() as patch:
            patch.setattr("rtckern.runtime.dispatcher.execute", None)
            assert kernel(*arrays) is None


def test_operands_that_overlap_are_read_first(target):
    x = sample(100_000, "i4")
    moved, kernel = on_device(x), rk.fuse(defined("x[1:-1] = y[2:] + y[:-2]"))
    for _ in range(3):
        kernel(moved, moved)
        x[1:-1] = x[2:] + x[:-2]
    assert_same(moved, x)
    with refused(ValueError, "overlap"):
        rk.fuse(defined("x[0] = 1; y[0] = 2"))(moved, moved[::-1])
    with refused(ValueError, "overlap"):
        rk.fuse(defined("x[0] = 1; return y"))(moved, on_device(x), out=moved)
    assert_same(moved, x)


def test_an_array_that_kernels_cannot_address_is_written_too(target):
    x = sample((6, 6), "i4")
    swapped = x.astype(">i4")
    rk.fuse(defined("x[1:] += y[1:]"))(swapped, x)
    assert_same(swapped.astype("i4"), np.concatenate([x[:1], 2 * x[1:]]))


def test_a_kernel_writes_through_another(target):
    inner = rk.fuse(defined("x[0] = y[-1]"))

    def outer(step):
        def function(x, y):
            step(x[1:].T, y[:, 1:] * 2)
            return x + 1

        return function

    x, y = sample((2, 5, 5), "i8")
    moved = on_device(x, y)
    assert_same(rk.fuse(outer(inner))(*moved), outer(inner.__wrapped__)(x, y))
    assert_same(moved[0], x)


def test_a_bare_operator_writes_an_argument(target):
    x, y = np.ones((2, 3))
    assert rk.fuse(defined("x += y; return x"))(x, y) is x
    rk.fuse(defined("x *= 3; return y"))(x, y)
    assert_same(x, 6 * y)


def test_a_helper_updates_a_local_array_in_place(target):
    def add_to(total, term):
        total += term

    def program(x, y):
        total, scale = x * 0, y[0] * 1
        for _ in range(3):
            add_to(total, x * y)
            add_to(scale, 1)  # a number, which stays as it is
        return total * scale

    check(program, list(sample((2, 7), "f8")))


def test_an_update_that_numpy_refuses_is_refused(target):
    with refused(TypeError, "float64.*int32 cannot hold"):
        rk.fuse(defined("t = x + y; t /= 2; return t"))(*sample((2, 4), "i4"))


@pytest.mark.parametrize(
    ("line", "kind", "message"),
    [
        ("x[0] = 1; y[0] = 1", ValueError, "y, which is assigned to, is read-only"),
        ("x[0] = 1; x[1] = y", ValueError, "does not broadcast"),
        ("x[0] = 1; x[9] = 1", IndexError, "out of bounds"),
        ("x[0] = 1; x[1:] += 0.5", TypeError, "cannot hold"),
        ("x[0] = 1; x[0] = 2**40", OverflowError, "outside int32"),
        ("np.diagonal(x)[0] = 1", ValueError, "read-only"),
        ("t = x + x.T; t.reshape(-1)[0] = 1; x[...] = t", ValueError, "view or a copy"),
        ("x.sum()[...] = 1", TypeError, "is a number"),
        ("np.zeros((4, 4))[:] = x", TypeError, "has no data"),
    ],
)
def test_a_refused_call_writes_nothing(target, line, kind, message):
    x, y = np.zeros((2, 4, 4), "i4")
    y.flags.writeable = False
    with refused(kind, message):
        rk.fuse(defined(line))(x, y)
    assert not x.any()


def test_a_call_that_changes_nothing_has_no_kernel():
    kernel, x = rk.fuse("x[...] = x"), np.ones(3)
    assert kernel.explain(x).launches == ()
    with refused(ValueError, "no kernel"):
        kernel.compile(x)


def test_a_broadcast_view_cannot_be_written(target):
    x = np.lib.stride_tricks.as_strided(np.zeros(4), (4, 4), (0, 8))
    with refused(ValueError, "x overlaps itself"):
        rk.fuse(defined("x[0] = y"))(x, 1.0)


def test_columns_are_joined_in_whichever_order_they_are_written(target):
    function = defined("x[:, 2] -= x[:, 0]; x[:, 0] += x[:, 2]; x[:, 1] *= y[:, 0]")
    expected, y = sample((2, 100_000, 3), "f4")
    [launch] = launches_of(rk.fuse(function), expected, y)
    assert dict(launch.layout.loop.constants)["HAS_CHANNELS"]
    rk.fuse(function)(x := on_device(expected), on_device(y))
    function(expected, y)
    assert_same(x, expected)
