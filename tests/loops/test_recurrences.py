"""With fast_math, a linear recurrence with few lanes runs in parts, within its nest."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.ir.nest.queries import walk
from rtckern.ir.nest.statements import For, Spread
from rtckern.loops.optimise import recurrences
from rtckern.loops.plan import NestPlan
from rtckern.runtime.scripts.kernels import ScriptKernels
from rtckern.util.pytree import leaves
from tests.loops.programs import gated_down_columns
from tests.support.helpers import host, on_device


@pytest.fixture(autouse=True)
def loops_stay_nests(gpu_threads, monkeypatch):
    monkeypatch.setattr(ScriptKernels, "as_scans", lambda *_: None)


def in_place(a, b):
    for t in range(1, len(b)):
        b[t] += b[t - 1] * a[t]
    return b


def second_order(a, b):
    y = np.zeros(len(b))
    for t in range(2, len(b)):
        y[t] = (b[t] + 0.5 * b[t - 1] + 1.2 * y[t - 1] - 0.7 * y[t - 2]) / 1.1
    return y


def returns(a, b):
    result, later, total = np.zeros_like(b), 0.0, 0.0
    for t in reversed(range(len(b))):
        later = b[t] + np.where(a[t] > 0.9, 0, 0.99 * later)
        result[t] = later
        total -= later
    return result, total


def lanes(a, b):
    y, h = np.empty((len(b), 2)), np.zeros(2)
    for t in range(len(b)):
        h = a[t] * h + b[t] * np.arange(2)
        y[t] = h
    return y


def lanes_along_rows(a, b):
    x = b * np.arange(1, 7).reshape(2, 3, 1)
    y, h, clock = np.empty_like(x), np.ones((2, 3)), 0.5
    for t in range(len(b)):
        clock = 0.5 * clock + a[t]
        h = a[t] * h + x[:, :, t] + clock
        y[:, :, t] = h
    return y, h, clock


def rotating(a, b):
    y, h = np.empty(len(b), complex), 0j
    for t in range(len(b)):
        h = h * (0.6 + 0.7j) + b[t]
        y[t] = h
    return y


def growing_from_zero(a, b):
    y = np.zeros(len(b))
    for t in range(1, len(b)):
        y[t] = 1e10 * y[t - 1] + b[t] * (t > len(b) - 9)
    return y


def saturating(a, b):
    y, h = np.empty_like(b), 0.0
    for t in range(len(b)):
        h = np.tanh(a[t] * h + b[t])
        y[t] = h
    return y


def squaring(a, b):
    y = np.zeros_like(b)
    for t in range(1, len(b)):
        y[t] = 0.1 * y[t - 1] * y[t - 1] + a[t]
    return y


def far_back(a, b):
    for t in range(9, len(b)):
        b[t] += 0.4 * b[t - 1] + 0.4 * b[t - 9]
    return b


def scanning_loops(plans):
    """Return the loops over parts, of which each level of a scan has two."""
    bodies = (plan.nest.body for plan in plans if isinstance(plan, NestPlan))
    statements = [statement for body in bodies for statement in walk(body)]
    loops = [loop for x in statements for loop in (x.loops if isinstance(x, Spread) else [x])]
    return [x for x in loops if isinstance(x, For) and x.origin and "scan" in x.origin.how]


def check(function, size, fast_math=True):
    random = np.random.default_rng(0)
    a, b = random.random(size), random.normal(size=size)
    results = rk.fuse(function, fast_math=fast_math)(*on_device(a, b))
    for result, wanted in zip(leaves(results), leaves(function(a, b.copy())), strict=True):
        np.testing.assert_allclose(host(result), wanted, rtol=1e-9, atol=1e-11)


LINEAR = (
    gated_down_columns,
    in_place,
    second_order,
    returns,
    lanes,
    lanes_along_rows,
    rotating,
    growing_from_zero,
)


@pytest.mark.parametrize("function", LINEAR)
def test_linear_recurrences(function, loop_plans):
    check(function, 20_011)
    assert scanning_loops(loop_plans)


@pytest.mark.parametrize(
    ("function", "size"),
    [(second_order, 4096), (second_order, 4099), (lanes, 4097), (growing_from_zero, 4097)],
)
def test_the_parts_of_the_parts(function, size, loop_plans, monkeypatch):
    monkeypatch.setattr(recurrences, "PART", 8)
    check(function, size)
    assert len(scanning_loops(loop_plans)) > 2


@pytest.mark.parametrize("function", [saturating, squaring, far_back])
def test_other_recurrences_keep_their_order(function, loop_plans):
    check(function, 20_011)
    assert not scanning_loops(loop_plans)


def test_the_order_is_kept_without_fast_math(loop_plans):
    check(gated_down_columns, 20_011, fast_math=False)
    assert not scanning_loops(loop_plans)
