"""ufunc.accumulate, unwrap and associative_scan, against NumPy."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, host, on_device, refused, sample
from tests.support.sorting import awkward, check, loops_of

EXACT = {
    "maximum": ["?", "i1", "u4", "i8", "f2", "f4"],
    "minimum": ["u1", "f8"],
    "fmax": ["i4", "f4"],
    "fmin": ["f8"],
    "gcd": ["i4"],
    "bitwise_and": ["?", "i2"],
    "bitwise_or": ["u8"],
    "bitwise_xor": ["u1"],
    "logical_and": ["f4"],
    "logical_or": ["?"],
    "logical_xor": ["i4"],
}


@pytest.mark.parametrize(
    ("name", "dtype"), [(name, dtype) for name, dtypes in EXACT.items() for dtype in dtypes]
)
def test_exact_ufuncs(target, name, dtype):
    accumulate = getattr(np, name).accumulate
    x = sample((9, 70), dtype) * 6 if name == "gcd" else awkward((9, 70), dtype)
    check(lambda x: (accumulate(x), accumulate(x, -1)), x, signed_zeros=False)


@pytest.mark.parametrize("name", ["logaddexp", "logaddexp2", "hypot"])
def test_ufuncs_that_round(target, name):
    accumulate, x = getattr(np, name).accumulate, 300 * sample((5, 200), "f8")
    x[0, :3], x[1, 50], x[2, 7] = -np.inf, np.inf, np.nan
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(host(accumulate(on_device(x), 1)), accumulate(x, 1), rtol=1e-13)


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((2001, 7), 1), ((5, 1001), 1), ((300_001,), 0), ((3001, 201), 0), ((1, 4), 0), ((0, 4), 0)],
)
def test_each_way(target, shape, axis):
    x = sample(shape, "f4") + np.indices(shape)[axis].astype("f4") / 50
    check(lambda x: np.maximum.accumulate(x, axis), x)
    check(lambda x: np.flip(np.minimum.accumulate(np.flip(x, axis), axis), axis), x)


def test_scans_share_a_kernel_with_each_other_and_with_reductions(target):
    def largest_fall(steps):
        level = steps.cumsum(1)
        return (np.maximum.accumulate(level, 1) - level).max(1)

    x = sample((30, 500), "i4")
    assert loops_of(check(largest_fall, x), x) == ["resident"]


def test_text_and_dtype(target):
    x = sample((4, 9), "f4")
    assert_same(rk.apply("np.maximum.accumulate(x, axis=1)", x), np.maximum.accumulate(x, 1))
    assert_same(rk.cummax(x), np.maximum.accumulate(x))
    assert_same(rk.cummin(x, 1), np.minimum.accumulate(x, 1))
    check(lambda x: np.maximum.accumulate(x, dtype="f8"), x)
    check(lambda x: np.maximum.accumulate(x[0], axis=None), x)
    with refused(ValueError, "multiple axes"):
        rk.fuse(lambda x: np.maximum.accumulate(x, axis=None))(x)
    with refused(TypeError, "subtract"):
        rk.fuse(lambda x: np.subtract.accumulate(x))(x)


@pytest.mark.parametrize(
    ("dtype", "settings"),
    [
        ("f8", {}),
        ("f4", {"axis": 0}),
        ("f8", {"discont": 5.0}),
        ("i4", {"period": 6}),
        ("i8", {"period": 7}),
        ("i4", {}),
    ],
)
def test_unwrap(target, dtype, settings):
    x = sample((6, 90), dtype) * 3
    actual, expected = host(np.unwrap(on_device(x), **settings)), np.unwrap(x, **settings)
    assert actual.dtype == expected.dtype
    np.testing.assert_allclose(actual, expected, atol=1e-5 if dtype == "f4" else 1e-11)


def in_turn(combine, arrays, axis, reverse):
    """Scan a tuple of arrays from one entry to the next."""
    step = -1 if reverse else 1
    entries = list(zip(*(np.moveaxis(x, axis, 0)[::step] for x in arrays), strict=True))
    totals = zip(*itertools.accumulate(entries, combine), strict=True)
    return tuple(np.stack(total[::step], axis) for total in totals)


def affine(first, second):
    return first[0] * second[0], first[1] * second[0] + second[1]


def affine_the_other_way(first, second):
    return second[0] + second[1] * first[0], second[1] * first[1]


def backwards_affine(first, second):
    return affine(second, first)


def segmented_sum(first, second):
    return first[0] | second[0], np.where(second[0] != 0, second[1], first[1] + second[1])


def running_argmax(first, second):
    is_later = second[0] > first[0]
    return tuple(np.where(is_later, b, a) for a, b in zip(first, second, strict=True))


def sum_and_top(first, second):
    return first[0] + second[0], np.maximum(second[1], first[1])


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("combine", "dtype", "length", "launches"),
    [
        (affine, "f4", 300, 1),
        (affine_the_other_way, "f8", 12, 1),
        (sum_and_top, "i4", 300, 1),
        (affine, "i8", 16, None),
        (backwards_affine, "f4", 13, None),
        (segmented_sum, "i4", 37, None),
        (running_argmax, "i2", 2, None),
        (running_argmax, "i2", 1, None),
    ],
)
def test_associative_scans_of_pairs(target, combine, dtype, length, launches, reverse):
    random = np.random.default_rng(0)
    pair = [random.integers(-1, 2, (5, length)).astype(dtype) for _ in range(2)]
    kernel = check(
        lambda a, b: rk.associative_scan(combine, (a, b), 1, reverse),
        *pair,
        reference=lambda a, b: in_turn(combine, (a, b), 1, reverse),
        signed_zeros=False,
    )
    assert launches is None or len(loops_of(kernel, *pair)) == launches


def test_a_recurrences_first_scale_is_not_used(target):
    a, b = np.array([np.nan, 2, 3]), np.array([1.0, 1, 1])
    assert_same(rk.associative_scan(affine, (a, b))[1], np.array([1.0, 3, 10]))


class Moments(NamedTuple):
    weight: np.ndarray
    total: np.ndarray


def test_other_structures_and_calls_alone(target):
    matrices, x = sample((11, 2, 2), "i8") // 40, sample(11, "i8")
    products = np.stack(list(itertools.accumulate(matrices, np.matmul)))
    assert_same(rk.associative_scan(np.matmul, on_device(matrices)), products)
    assert_same(rk.associative_scan(np.add, x, reverse=True), x[::-1].cumsum()[::-1])
    last = rk.associative_scan(lambda a, b: {"x": np.where(b["x"] > 0, b["x"], a["x"])}, {"x": x})
    assert_same(last["x"], x[np.maximum.accumulate(np.where(x > 0, np.arange(11), 0))])
    both = rk.associative_scan(
        lambda a, b: Moments(a.weight + b.weight, a.total + b.total), Moments(abs(x), x)
    )
    assert_same(both.weight, abs(x).cumsum())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: rk.associative_scan(x, np.add), TypeError, "a function first"),
        (lambda x: rk.associative_scan(np.add, x[0, 0]), TypeError, "takes an array"),
        (lambda x: rk.associative_scan(np.add, x, 2), IndexError, "axis 2"),
        (lambda x: rk.associative_scan(affine, (x, x[1:])), ValueError, "one length"),
        (lambda x: rk.associative_scan(lambda a, b: a[0], (x, x)), ValueError, "in number"),
        (lambda x: rk.associative_scan(lambda a, b: a.sum(), x), ValueError, "and shape"),
    ],
)
def test_refusals(call, error, message):
    with refused(error, message):
        rk.fuse(call)(sample((4, 6), "f4"))
