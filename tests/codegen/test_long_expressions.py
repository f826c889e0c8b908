"""Long expressions call their functions, and very long ones are cut up. Values do not change."""

import cProfile
import pstats
from unittest import mock

import numpy as np
import pytest

import rtckern as rk
from benchmarks.programs import rows
from benchmarks.programs.namespaces import numpy_namespace, rtckern_namespace, with_namespace
from benchmarks.tables.elementwise import ARITHMETIC, LARGE
from rtckern.fusion import plan
from tests.support.helpers import assert_same, sample

X, Y = np.abs(sample((2, 30, 50), "f8")) + 0.5


def repeated(step, count, result="t"):
    return "t = x\n" + f"t = {step}\n" * count + result


def in_numpy(text, **operands):
    *steps, result = text.splitlines()
    scope = vars(np) | operands
    exec("\n".join(steps), scope)
    return eval(result, scope)


@pytest.mark.parametrize(
    "result", ["t", "sum(t, 0)", "t / sum(t, -1, keepdims=True)", "cumsum(t, 1)"]
)
def test_many_functions_are_each_compiled_once(target, result):
    text = repeated("(2 + sin(t)) ** (y / 8) % 3", 30, result)
    assert rk.source(text, X, Y).count("noinline)) auto call_power") == 1
    np.testing.assert_allclose(rk.apply(text, X, Y), in_numpy(text, x=X, y=Y), rtol=1e-12)


def test_everyday_formulas_stay_inline():
    for case in LARGE + ARITHMETIC:
        kernel = rk.fuse(with_namespace(case.function, rtckern_namespace()))
        dtypes = [array.dtype for array in case.operands]
        assert "auto call_" not in kernel.source(*(dtypes * 2)[: len(kernel.args)])
    softmax = rk.fuse(with_namespace(rows.softmax, numpy_namespace()))
    for dtype, row in zip(["f2", "f4", "f8"] * 2, [100, 4099, 50257, 3000, 768, 2], strict=True):
        x = np.empty(((1 << 22) // row, row), dtype)
        assert "auto call_" not in softmax.source(x)


def test_a_very_long_body_has_segments(target):
    text = repeated("t * 3 + n", 700)
    x, n = sample((2, 99), "i8")
    assert rk.source(text, x, n).count("called([&]") > 4
    assert_same(rk.apply(text, x, n), in_numpy(text, x=x, n=n))


def test_a_very_long_gradient(target):
    steps, y = 300, Y / (Y.max() * 1.001)
    gradients = rk.fuse(repeated("t * y + x", steps)).grad()(X, y, np.ones_like(X))
    powers = np.arange(steps + 1)[:, None, None]
    expected = (y**powers).sum(0), X * (powers * y ** (powers - 1.0)).sum(0)
    np.testing.assert_allclose(gradients, expected, rtol=1e-12)


def test_loops_draws_and_users_ops_across_segments(target):
    halves = rk.define(
        "long_halves", "x", "low = x / 2; high = x - low;", dtype="promote", outputs="low, high"
    )

    def function(x, steps):
        low, high = halves(x)
        t = rk.fori_loop(0, 3, lambda i, value: value + low, x) + (rk.rand(1) < 2)
        early = t
        for _ in range(steps):
            t = (t ^ 5) + 1
        return t, rk.fori_loop(0, 2, lambda i, value: value + high, t) - early + (rk.rand(1) < 2)

    x, one_graph = np.arange(50), {"out_dtype": ("int64", "int64")}
    assert "called(" in rk.fuse(function).source(x, 600, **one_graph)
    t = early = x + 3 * (x // 2) + 1
    for _ in range(600):
        t = (t ^ 5) + 1
    results = rk.fuse(function)(x, 600, **one_graph)
    assert_same(np.stack(results), np.stack([t, t + 2 * (x - x // 2) - early + 1]))


@pytest.mark.parametrize("step", ["t = cumsum(t * x, 1)", "t = t * x; t[1:] = t[:-1] + 1"])
def test_the_partition_of_a_long_gradient_does_work_in_step_with_it(step):
    def calls(count):
        """Of Python's functions, which unlike a time are the same in every run."""
        profile, inner = cProfile.Profile(), plan.Plan.program
        kernel = rk.fuse("t = x\n" + f"{step}\n" * count + "t").grad()
        with mock.patch.object(plan.Plan, "program", lambda *args: profile.runcall(inner, *args)):
            kernel.explain(X, X)
        return pstats.Stats(profile).total_calls

    assert calls(160) < 5 * calls(40)
