"""No limit on a launch's parameters reaches a user."""

import functools
import operator

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime import executable
from tests.support.helpers import assert_same, on_device, refused, sample

pytestmark = pytest.mark.fast_path


def total(*arrays):
    return functools.reduce(operator.add, arrays)


def with_arity(function, count):
    names = ", ".join(f"x{number}" for number in range(count))
    return rk.fuse(eval(f"lambda {names}: function({names})", {"function": function}))


def test_1024_arrays(target):
    arrays = [sample((3, 5), "f4", seed) for seed in range(1024)]
    kernel, given = with_arity(total, 1024), on_device(*arrays)
    for _ in range(3):
        assert_same(kernel(*given), total(*arrays))


def test_1024_operands_that_are_nearly_all_scalars(target):
    kernel, x = with_arity(total, 1024), sample(7, "f8")
    for seed in range(3):
        scalars = sample(1023, "f8", seed).tolist()
        assert_same(kernel(on_device(x), *scalars), total(x, *scalars))


def test_one_operand_more_is_refused():
    with refused(ValueError, "1,?024"):
        with_arity(total, 1025)(*[np.ones(2)] * 1025)


def permuted_arrays():
    """Each has other strides along 12 axes, so that 60 of them pass a launch's 4 KB."""
    random = np.random.default_rng(0)
    return [(sample((2,) * 12, "i4", seed), random.permutation(12)) for seed in range(60)]


@pytest.mark.parametrize("reduces", [False, True])
def test_strides_that_do_not_fit_a_launch(target, reduces):
    def function(*arrays):
        return total(*arrays).sum(3, dtype="i4") if reduces else total(*arrays)

    kernel, pairs = with_arity(function, 60), permuted_arrays()
    given = [on_device(array).transpose(axes.tolist()) for array, axes in pairs]
    expected = function(*[array.transpose(axes) for array, axes in pairs])
    for _ in range(3):
        assert_same(kernel(*given), expected)


def test_any_launch_can_take_its_parameters_from_memory(target, monkeypatch):
    def function(x, y):
        return (x - x.max(0)).cumsum(1, dtype="i4") + y[::-1] * 3

    monkeypatch.setattr(executable, "_LARGEST_PARAMETER", 0)
    monkeypatch.setattr(executable, "_functions", {})
    kernel = rk.fuse(function)
    for rows in (30, 30, 30, 34, 38, 42):
        x, y = sample((rows, 20), "i4"), sample((rows, 1), "i4", 1)
        assert_same(kernel(*on_device(x, y)), function(x, y))
