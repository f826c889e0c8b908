"""Sorts and running totals within Python's loops."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.loops.unfit import Unfit
from tests.support.helpers import host, on_device, sample
from tests.support.sorting import awkward, check

pytestmark = pytest.mark.usefixtures("gpu_threads")


def median_filter(image):
    result = image.copy()
    for i in range(1, image.shape[0] - 1):
        for j in range(1, image.shape[1] - 1):
            result[i, j] = np.median(image[i - 1 : i + 2, j - 1 : j + 2])
    return result


def running_quartiles(x):
    result = np.zeros((len(x), 2))
    for i in range(len(x)):
        result[i] = np.percentile(x[max(i - 6, 0) : i + 1], [25, 75])
    return result


def nearest(distances):
    result = np.zeros((len(distances), 3), int)
    for i in range(len(distances)):
        result[i] = np.argsort(distances[i], stable=True)[:3]
    return result


def sorted_rows(x):
    for i in range(1, len(x)):
        x[i].sort(stable=True)
        x[i] += np.maximum.accumulate(x[i - 1])
    return x


def middle_of_three(x):
    result = np.zeros(len(x))
    for i in range(2, len(x)):
        window = [x[i - 2], x[i - 1], x[i]]
        window.sort()
        result[i] = window[1] - sorted(window, reverse=True)[0]
    return result


@pytest.mark.parametrize(
    ("function", "x"),
    [
        (median_filter, awkward((40, 37), "f4")),
        (running_quartiles, sample(90, "f8")),
        (nearest, awkward((50, 40), "f8")),
        (sorted_rows, sample((40, 70), "i8")),
        (middle_of_three, sample(90, "f8")),
    ],
)
def test_short_sorts_are_compiled_with_their_loop(function, x, loop_plans):
    check(function, x.copy(), signed_zeros=False)
    assert loop_plans
    assert not any(isinstance(plan, Unfit) for plan in loop_plans)


def test_the_host_drives_a_loop_of_long_sorts(loop_plans):
    check(nearest, sample((40, 600), "f4"))
    assert "may sort over 512 elements" in loop_plans[0].reason


def test_a_list_with_a_nan_is_not_sorted():
    with pytest.raises(ValueError, match="no order in Python"):
        host(rk.fuse(middle_of_three)(on_device(np.array([1, 2, np.nan, 3]))))


def test_the_gradient_of_a_median_filter():
    x = np.random.default_rng(0).permutation(35 * 36).reshape(35, 36).astype("f8")
    gradient = rk.fuse(median_filter).grad()(*on_device(x, np.ones_like(x)))
    times_chosen = np.bincount(median_filter(x).astype(int).ravel(), minlength=x.size)
    np.testing.assert_array_equal(host(gradient), times_chosen[x.astype(int)])
