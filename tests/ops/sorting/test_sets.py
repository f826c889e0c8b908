"""unique, isin and NumPy's other functions on sets."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, on_device, sample
from tests.support.sorting import awkward, check


@pytest.mark.parametrize(
    ("shape", "dtype"), [((7, 30), "i4"), ((9000,), "f4"), ((50,), "?"), ((0,), "f8"), ((1,), "i8")]
)
def test_unique(target, shape, dtype):
    x = awkward(shape, dtype)
    check(lambda x: np.unique(x), x, signed_zeros=False)
    check(lambda x: np.unique(x, True, True, True), x)
    check(lambda x: np.unique(x, return_counts=True, equal_nan=False), x, signed_zeros=False)


@pytest.mark.parametrize("axis", [0, 1])
def test_unique_rows(target, axis):
    x = np.moveaxis(sample((200, 2, 2), "i4") // 70, 0, axis)
    check(lambda x: np.unique(x, True, True, True, axis), x)


@pytest.mark.parametrize("count", [0, 32, 33, 700])
def test_isin(target, count):
    x, members = np.rint(9 * sample((20, 30), "f4")), np.rint(9 * sample(count, "f8", 1))
    x[0, :2] = members[:1] = np.nan
    check(lambda x, members: (np.isin(x, members), np.isin(x, members, invert=True)), x, members)


def test_functions_of_two_sets(target):
    def function(a, b):
        return (
            np.union1d(a, b),
            np.intersect1d(a, b, return_indices=True),
            np.setdiff1d(a, b),
            np.setxor1d(a, b),
            tuple(np.unique_counts(a)),
            np.searchsorted(a, b, sorter=np.argsort(a)),
        )

    check(function, sample(90, "i4"), sample(60, "i4", 1))


def test_they_stay_on_the_device(target):
    x = sample(300, "i4")
    values, counts = np.unique(on_device(x), return_counts=True)
    assert type(values) is type(np.isin(on_device(x), x[:40])) is rk.DeviceArray
    assert_same(counts, np.unique(x, return_counts=True)[1])
