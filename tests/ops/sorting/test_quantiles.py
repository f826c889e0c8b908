"""Medians and quantiles have NumPy's bits."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import rtckern as rk
from tests.support.helpers import (
    assert_same,
    compiles,
    host,
    on_device,
    raised_at_the_next_wait,
    refused,
    sample,
)
from tests.support.sorting import awkward, check, loops_of

METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen
    weibull linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()

# Earlier versions give a quantile that is a Python number the array's dtype before they use it.
pytestmark = pytest.mark.skipif(np.__version__ < "2.4", reason="NumPy's own rounding differs")


def with_some_nans(shape, dtype="f4"):
    """The first row has no NaN, and the second has nothing else."""
    x = sample(shape, dtype)
    x[2:][np.random.default_rng(1).random(x[2:].shape) < 0.3] = np.nan
    x[1] = np.nan
    return x


@pytest.mark.parametrize("length", [1, 2, 3, 8, 9, 25, 32, 33, 1001, 8192, 8193])
def test_medians_of_each_length(target, length):
    x = with_some_nans((5, length))
    x[0, 0] = np.inf
    kernel = check(lambda x: (np.median(x, 1), np.nanmedian(x, axis=1)), x, signed_zeros=False)
    assert length > 8192 or len(loops_of(kernel, x)) <= 2


@pytest.mark.parametrize("length", range(2, 33))
def test_each_network_sorts(target, length):
    x = np.random.default_rng(length).integers(0, 2, (4000, length)).astype("f4")
    ranks = np.arange(4000)[:, None] % length
    kernel = rk.fuse(lambda x, ranks: np.take_along_axis(np.sort(x), ranks, 1))
    assert_same(kernel(*on_device(x, ranks)), np.take_along_axis(np.sort(x), ranks, 1))


@pytest.mark.parametrize(
    ("shape", "dtype"), [((262_145,), "f4"), ((2, 270_000), "i2"), ((140_000,), "f8")]
)
def test_a_very_long_row_is_never_sorted(target, shape, dtype):
    x = sample(shape, dtype)
    kernel = check(lambda x: np.median(x, -1), x)
    assert "sort" not in kernel.source(x).replace("sorted", "")
    x.flat[::3] = awkward(shape, dtype).flat[::3]
    check(lambda x: np.nanpercentile(x, 90, -1), x)


@pytest.mark.parametrize("dtype", ["?", "u1", "i8", "f2", "f8", "c8"])
@pytest.mark.parametrize("length", [6, 41])
def test_medians_of_each_dtype(target, dtype, length):
    x = sample((length, 30), dtype) if dtype == "c8" else awkward((length, 30), dtype)
    check(lambda x: np.median(x, 0), x)


@pytest.mark.parametrize("axis", [None, 1, (0, 2), (2, 1), ()])
def test_axes(target, axis):
    def function(x):
        return np.median(x, axis), np.percentile(x, [10, 75], axis, keepdims=True)

    check(function, sample((4, 9, 6), "f8"))


@pytest.mark.parametrize("method", METHODS)
def test_each_method(target, method):
    def function(x, q):
        return np.quantile(x, q, 1, method=method), np.nanquantile(x, q, 1, method=method)

    q = np.concatenate([np.arange(81) / 80, [0.013, 0.999]])
    check(function, with_some_nans((6, 40), "f8"), q)


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
@pytest.mark.parametrize(
    "q", [0.3, 0, 1, [0.25, 0.5], np.float32(0.7), np.linspace(0, 1, 6).reshape(2, 3), [0, 1]]
)
def test_each_kind_of_quantile(target, q, dtype):
    percent = np.multiply(q, 100).tolist() if type(q) in (int, float, list) else q * 100
    check(lambda x: (np.quantile(x, q, 1), np.percentile(x, percent)), sample((3, 44), dtype))


def test_infinities_are_interpolated_as_numpy_does(target):
    x = np.array([[1, 2, np.inf], [-np.inf, 0, 1], [-np.inf, np.inf, np.inf]])
    for method in "linear", "hazen":
        check(lambda x, m=method: np.quantile(x, [0, 0.1, 0.5, 0.75, 0.9, 1], 1, method=m), x)


def test_weights(target):
    def function(x, w):
        settings = {"axis": 1, "method": "inverted_cdf"}
        return (
            np.quantile(x, [0, 0.3, 1], weights=w[0], **settings),
            np.nanpercentile(x, np.arange(0, 101, 10), weights=w, **settings),
        )

    check(function, with_some_nans((5, 30)), abs(sample((5, 30), "i4")) % 4)


def test_a_new_quantile_compiles_nothing(target):
    x, kernel = sample((3, 100), "f4"), rk.fuse(lambda x, q: np.percentile(x, q, axis=1))
    kernel(on_device(x), 5.0)
    before = compiles()
    for q in 0.0, 33.3, 50.0, 100.0:
        assert_same(kernel(on_device(x), q), np.percentile(x, q, axis=1))
    assert compiles() == before
    with refused(ValueError, r"Percentiles must be in the range \[0, 100\]"):
        kernel(on_device(x), 100.5)


@pytest.mark.parametrize("size", [3, 5, 7])
def test_a_median_filter_is_one_launch(target, size):
    def function(x):
        windows = sliding_window_view(np.pad(x, size // 2, "edge"), (size, size))
        return np.median(windows, axis=(-2, -1))

    x = sample((45, 70), "f4")
    assert len(loops_of(check(function, x), x)) == 1


def test_empty_axes(target):
    x = np.zeros((3, 0))
    check(lambda x: (np.median(x, 1), np.median(x, 0), np.nanmedian(x, 1)), x)
    check(lambda x: (np.quantile(x, [0.1, 0.2], 0), np.nanquantile(x, 0.5, 1)), x)
    with pytest.raises(IndexError):
        np.quantile(x, 0.5, 1)
    with refused(IndexError, "size 0"):
        rk.quantile(x, 0.5, 1)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: np.quantile(x, 1.5), ValueError, "Quantiles must be in the range"),
        (lambda x: np.quantile(x, [0.5, np.nan]), ValueError, "Quantiles must be in the range"),
        (lambda x: np.nanpercentile(x, -1), ValueError, "Percentiles must be in the range"),
        (lambda x: np.quantile(x, 0.5, method="best"), ValueError, "not a valid method"),
        (lambda x: np.quantile(x * 1j, 0.5), TypeError, "real numbers"),
        (lambda x: np.quantile(x > 0, 0.5), TypeError, "truth values"),
        (lambda x: np.quantile(x, 0.5, weights=x), ValueError, "inverted_cdf"),
        (lambda x: np.median(x, 2), IndexError, "axis 2"),
    ],
)
def test_refusals(call, error, message):
    x = sample((4, 6), "f4")
    with pytest.raises(error):
        call(x)
    with refused(error, message):
        rk.fuse(call)(x)


def test_quantiles_from_the_device_are_checked_there(target):
    x, q = on_device(sample(9, "f4"), np.array([0.5, 2.0]))
    with raised_at_the_next_wait(ValueError, "Quantiles must be in the range"):
        np.quantile(x, q)
    assert host(np.quantile(x, q / 2)).shape == (2,)
