"""Assignments that run in place touch only their own elements, and still give NumPy's answer."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.fusion import in_place
from tests.support.helpers import assert_same, on_device, sample
from tests.support.random_updates import SHAPE, function_of, random_updates

BATCHES = 4


def assert_like_numpy(function, *arrays):
    given = [on_device(array) for array in arrays]
    results, expected = rk.fuse(function)(*given), function(*arrays)
    if not isinstance(results, tuple):
        results, expected = [results], expected if isinstance(expected, tuple) else [expected]
    for actual, wanted in zip((*results, *given), (*expected, *arrays), strict=True):
        assert_same(actual, wanted)


@pytest.mark.parametrize("batch", range(BATCHES))
def test_random_loops_of_updates_agree_with_numpy(target, batch, pytestconfig, monkeypatch):
    start, count = map(pytestconfig.getoption, ("--fuzz-start", "--fuzz-cases"))
    for seed in range(start + batch, start + count // 6, BATCHES):
        # With a low limit, short programs take the ways that long ones do.
        monkeypatch.setattr(in_place, "_MOST_FUSED", (0, 2, 16)[seed % 3])
        source = random_updates(seed)
        arrays = sample(SHAPE, "i4", seed), sample(SHAPE, "i4", seed + 1), np.array([4, 1])
        try:
            assert_like_numpy(function_of(source), *arrays)
        except Exception as error:
            error.add_note(f"seed {seed}:\n{source}")
            raise


def recurrence(u):
    for t in range(1, len(u)):
        u[t] += 0.9 * u[t - 1]
    return u


def tridiagonal(lower, diagonal, upper, right):
    diagonal, x = diagonal.copy(), right.copy()
    for k in range(1, len(x)):
        weight = lower[k] / diagonal[k - 1]
        diagonal[k] -= weight * upper[k - 1]
        x[k] -= weight * x[k - 1]
    x[-1] /= diagonal[-1]
    for k in range(len(x) - 2, -1, -1):
        x[k] = (x[k] - upper[k] * x[k + 1]) / diagonal[k]
    return x


@pytest.mark.parametrize("shape", [(16, 1024), (256, 64)])
def test_a_recurrence_is_one_launch_in_place(target, shape):
    u = sample(shape, "f4")
    explanation = rk.fuse(recurrence).explain(u)
    assert (len(explanation.launches), explanation.scratch_bytes) == (1, 0)
    assert_like_numpy(recurrence, u)


def test_a_tridiagonal_solve_copies_no_array_for_a_level(target):
    lower, upper, right = (sample((24, 64), "f8", seed) for seed in range(3))
    arrays = lower, 9 + abs(right), upper, right
    explanation = rk.fuse(tridiagonal).explain(*arrays)
    assert len(explanation.launches) == 1
    assert explanation.scratch_bytes < 2 * right.nbytes
    assert_like_numpy(tridiagonal, *arrays)


def test_assignments_to_edges_between_time_steps(target):
    def steps(u):
        for _ in range(6):
            old = u.copy()
            u[1:-1, 1:-1] = old[2:, 1:-1] + old[:-2, 1:-1] - old[1:-1, 2:] + old[1:-1, :-2]
            u[0], u[-1] = 1, u[-2]
            u[:, 0], u[:, -1] = 0, 0
        return u

    assert_like_numpy(steps, sample((12, 9), "i4"))


def test_a_last_write_reaches_an_operand_whose_first_value_was_saved(target):
    def steps(x, y):
        first = x + y
        for t in range(1, 4):
            x[[6, t]] -= first[[6, t]] * 3
        x[-1] = first[4]
        return y + 1

    assert_like_numpy(steps, sample(SHAPE, "i4"), sample(SHAPE, "i4", 1))
