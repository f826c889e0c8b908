"""A new size replays a trace of the planning, and launches just what planning would."""

import logging
import random
import re

import numpy as np
import pytest

import rtckern as rk
from rtckern.ir.sizes import TracedNumber
from rtckern.runtime import executable
from rtckern.runtime.planner import Planner
from rtckern.targets.base import Block, Function
from rtckern.targets.cpu.device import CPU
from tests.support.helpers import assert_same, defined, never_learn, on_device, refused, sample
from tests.support.norms import softmax
from tests.support.programs import ASSIGNMENTS, GATHERS, NUMPY_CALLS, VIEWS

pytestmark = pytest.mark.fast_path


@pytest.fixture
def launches(monkeypatch):
    """Kernels that only note their launches, on memory that is not there."""
    noted = []

    class Noting(Function):
        def __init__(self, recipe):
            recipe.describe()  # this fails if a traced number is left in the body
            self.loop = recipe.loop._replace(steps=None)

        def launch(self, grid, parameter, stream):
            noted.append((self.loop, grid, parameter))

    monkeypatch.setattr(executable, "load_functions", lambda recipes, _: [*map(Noting, recipes)])
    monkeypatch.setattr(CPU, "allocate", lambda nbytes, stream=0: Block((1 << 60) + 256 * nbytes))
    monkeypatch.setattr(CPU, "upload", lambda *args: None)
    monkeypatch.setenv("RTCKERN_DEVICE", "cpu")
    return noted


def layer_norm(x, w):
    d = x - x.mean(-1, keepdims=True)
    return d / np.sqrt((d * d).mean(-1, keepdims=True) + 1e-5) * w


# Each has a kernel, and its call from `at`, which makes arrays, and three sizes.
CASES = {
    "flat": ("x * y + 2.5", lambda at, m, n, k: (at(m, n), at(n))),
    "broadcast": ("x / y", lambda at, m, n, k: (at(m << 12, 1), at(8 * n))),
    "columns": ("x + y", lambda at, m, n, k: (at(k, m, n), at(m, 1))),
    "tiles": ("x + y", lambda at, m, n, k: (at(m, n), at(n, m).T)),
    "rows": ("x + 1", lambda at, m, n, k: (at(m, n)[::-1], {"out": at(m, n + k)[:, :n]})),
    "positions": ("x * rand(3) + index(0)", lambda at, m, n, k: (at(m, n),)),
    "sums": ("sum(x, 0), mean(x, 1), amax(x)", lambda at, m, n, k: (at(m, n),)),
    "middle": ("var(x, 1)", lambda at, m, n, k: (at(m, k, n),)),
    "softmax": (softmax, lambda at, m, n, k: (at(m, n),)),
    "norm": (layer_norm, lambda at, m, n, k: (at(m, n), at(n))),
    "backward": (rk.fuse(layer_norm).grad(), lambda at, m, n, k: (at(m, n), at(n), at(m, n))),
    "scans": ("cumsum(x, 0), cumsum(x, 1)", lambda at, m, n, k: (at(m, n),)),
    "sizes": (lambda x: x / x.shape[0] if x.shape[1] > 40 else x, lambda at, m, n, k: (at(m, n),)),
}


def warm_and_cold(source, monkeypatch):
    """The second plans every size."""
    warm, cold = rk.fuse(source), rk.fuse(source)
    never_learn(cold, monkeypatch)
    return warm, cold


def outcome(kernel, make, dtype, sizes, launches):
    addresses = iter(range(1 << 50, 1 << 55, 1 << 50))

    def at(*shape, dtype=dtype):
        return rk.from_pointer(next(addresses), shape, dtype)

    given = make(at, *sizes)
    keywords = given[-1] if isinstance(given[-1], dict) else {}
    launches.clear()
    try:
        results = kernel(*given[: len(given) - len(keywords)], **keywords)
    except rk.Error as error:
        return str(error)
    results = results if isinstance(results, tuple) else (results,)
    return [
        (result.shape, result.strides) for result in results if result is not None
    ], launches.copy()


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_resized_launches_are_the_planned_ones(launches, full_calls, monkeypatch, name):
    (source, make), chance = CASES[name], random.Random(name)
    warm, cold = warm_and_cold(source, monkeypatch)
    replays = 0
    for _ in range(25):
        dtype = chance.choice(["float16", "float32", "float64"])
        sizes = [int(2 ** chance.uniform(0, most)) for most in (17, 17, 6)]
        for _ in range(10):
            sizes[chance.choice([0, 0, 1, 2])] += chance.choice([1, 2, 8, 16, 64])
            before = len(full_calls)
            actual = outcome(warm, make, dtype, sizes, launches)
            replays += len(full_calls) == before
            assert actual == outcome(cold, make, dtype, sizes, launches), (dtype, sizes)
    assert replays > 40


# Of x with three axes, of which the first has the size n.
FROM_SIZES = """
x[: n // 2]; x[n - 2]; np.roll(x, n // 2, 0); np.split(x, [n // 4])[1]; x[: (n - 9) & -8]
np.pad(x, ((1, n // 4), (0, 0), (0, 0))); x.reshape(n // 2, -1); rk.arange(n)[:, None, None] * x
rk.linspace(0, 1, n)[:, None] + x[:, 0]; np.tril(x[:, 0], n // 2); np.diagonal(x, -(n // 2))
np.tile(x[0, 0], n); np.repeat(x[:1], n, 0); np.broadcast_to(x[0], x.shape); x[1:] / n**0.5
"""
# A negative constant is wrapped on the host.
TIED = {"x[[1, 1, -2]]"}


def expressions(texts, operands):
    parts = (part for line in texts.strip().splitlines() for part in line.split("; "))
    return {part: eval(f"lambda {operands}: {part}") for part in parts}


def three_axes(at, m):
    return (at(m, 106, 170),)


def with_indices(at, m):
    return at(m, 106, 170), at(2, 3, dtype="int32")


def two_matrices(at, m):
    return at(m, 170), at(m, 170)


def two_squares(at, m):
    return at(m, m), at(m, m)


MOVING = [
    pytest.param(function, make, id=text)
    for functions, make in (
        (expressions(VIEWS, "x"), three_axes),
        (expressions(re.sub(r"\bn\b", "x.shape[0]", FROM_SIZES), "x"), three_axes),
        (expressions(GATHERS, "x, i"), with_indices),
        (expressions("\n".join(NUMPY_CALLS), "x, y"), two_matrices),
        (
            {line: defined(line) for line in ASSIGNMENTS.strip().splitlines()},
            two_squares,
        ),
    )
    for text, function in functions.items()
]


@pytest.mark.parametrize(("function", "make"), MOVING)
def test_a_graph_that_moves_elements_is_not_planned_again(
    launches, full_calls, monkeypatch, caplog, request, function, make
):
    caplog.set_level(logging.DEBUG, "rtckern")
    warm, cold = warm_and_cold(function, monkeypatch)
    replays = 0
    for size in range(4000, 4512, 64):
        before = len(full_calls)
        actual = outcome(warm, make, "float32", [size], launches)
        replays += len(full_calls) == before
        assert actual == outcome(cold, make, "float32", [size], launches), size
    assert "planned for each size" not in caplog.text
    is_launched = not isinstance(actual, str) and actual[1]
    assert replays or not is_launched or request.node.callspec.id in TIED


def rope(x):
    half = x.shape[-1] // 2
    return x + np.concatenate([-x[:, half:], x[:, :half]], -1) * half


def edges(x):
    p = np.pad(x, 1, "edge")
    return p[2:, 1:-1] - p[:-2, 1:-1] + np.roll(x, 1, 1)


def shifted(x):
    x[2:] += x[:-2]
    return x[:7].sum(0, dtype=x.dtype), x.T[1:], x[2:]


@pytest.mark.parametrize("function", [rope, edges, shifted])
def test_replays_agree_with_numpy_also_where_sizes_come_to_be_equal(target, full_calls, function):
    kernel, shapes = rk.fuse(function), [(rows, 24) for rows in (*range(40, 20, -1), 12, 7, 2, 1)]
    shapes += [(40, columns) for columns in range(32, 96, 8)]
    for shape in shapes:
        x = sample(shape, "i4")
        actual, expected = kernel(given := on_device(x)), function(x)
        pairs = (
            zip(actual, expected, strict=True) if type(actual) is tuple else [(actual, expected)]
        )
        for result, wanted in (*pairs, (given, x)):
            assert_same(result, wanted, what=shape)
    assert len(full_calls) < len(shapes) / 2


@pytest.mark.parametrize(
    ("text", "rows", "message"),
    [
        ("x[30]", 30, "out of bounds"),
        ("x[-30]", 29, "out of bounds"),
        ("x.reshape(4, -1)", 41, "cannot reshape"),
        ("x[:40] + x[-60:-20]", 44, "do not broadcast"),
        ("sliding_window_view(x, 30, 0)", 29, "larger than the array"),
    ],
)
def test_a_size_that_does_not_fit_is_still_refused(target, full_calls, text, rows, message):
    kernel = rk.fuse(text)
    for count in range(100, 132, 4):
        kernel(on_device(sample((count, 3), "f4")))
    assert len(full_calls) < 8
    with refused(rk.Error, message):
        kernel(on_device(sample((rows, 3), "f4")))


def test_a_bound_may_come_from_a_size_and_a_scalar(target, full_calls):
    kernel = rk.fuse("x[: x.shape[0] - k] * k")
    calls = [(size, k) for size in range(100, 180, 4) for k in (4, 8)]
    for size, k in calls:
        x = sample(size, "i4")
        assert_same(kernel(on_device(x), k), x[: size - k] * k)
    assert len(full_calls) < len(calls) / 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, k: x[:k].sum(0, dtype=x.dtype) + k,
        lambda x, k: x[k] - x[-k],
        lambda x, k: np.roll(x, 3 * k, 0)[k % 7 :],
        lambda x, k: x[:k] if k > 30 else -x[k:],
    ],
)
def test_a_new_index_bound_or_shift_is_not_planned_again(target, full_calls, function):
    kernel, x, values = rk.fuse(function), sample((90, 8), "i4"), [*range(10, 90), 0, 1, -5, 40]
    given = on_device(x)
    for k in values:
        assert_same(kernel(given, k), function(x, k), what=k)
    assert len(full_calls) < len(values) / 3


def test_a_new_index_is_still_checked(target):
    kernel, x = rk.fuse("x[k]"), on_device(sample((20, 8), "i4"))
    for k in range(20):
        kernel(x, k)
    for k in (20, -21, 1 << 80):
        with refused(IndexError, "out of bounds"):
            kernel(x, k)


def test_a_function_that_is_tied_to_its_size_is_seldom_traced(launches, monkeypatch):
    kernel, traces, trace = rk.fuse("x[[0, -1]]"), [], Planner._plan_generic
    monkeypatch.setattr(Planner, "_plan_generic", lambda *args: traces.append(1) or trace(*args))
    for size in range(100, 300):
        assert kernel(rk.from_pointer(1 << 50, size, "float32")).shape == (2,)
    assert len(traces) < 16


def test_a_call_succeeds_where_its_planning_cannot_be_traced(target, caplog, monkeypatch):
    caplog.set_level(logging.DEBUG, "rtckern")
    monkeypatch.delattr(TracedNumber, "__xor__")
    kernel = rk.fuse("x[: x.shape[0] ^ 4]")
    for size in (20, 28, 36):
        assert_same(kernel(on_device(x := sample(size, "i4"))), x[: size ^ 4])
    assert "planned for each size" in caplog.text


@pytest.mark.parametrize("library", ["numpy", "jax.numpy", "dask.array"])
@pytest.mark.parametrize("function", [rope, edges, lambda x: x - x.max(1)[:, None]])
def test_every_librarys_arrays_share_a_plan(target, monkeypatch, library, function):
    asarray, plans, lower = pytest.importorskip(library).asarray, [], Planner.lower
    monkeypatch.setattr(Planner, "lower", lambda *args: plans.append(1) or lower(*args))
    kernel = rk.fuse(function)
    for rows in range(200, 280, 4):
        x = sample((rows, 24), "i4")
        assert_same(kernel(asarray(x)), function(x))
    assert len(plans) <= 4
