"""`view(dtype)`, packed bits and `put_along_axis`, against NumPy."""

import itertools

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same

_PAIRS = [
    *itertools.permutations(["u1", "f4", "i8"], 2),
    *[("f4", "i4"), ("f2", "u2"), ("i2", "f8"), ("c8", "f4"), ("f8", "c16"), ("c16", "u2")],
    *[("c8", "i8"), ("u8", "c8"), ("c8", "c16"), ("?", "u1")],
]


def _bytes_as(dtype):
    """No float among them is NaN, whose payload is left open."""
    most = 2 if dtype == "?" else 120
    return np.random.default_rng(0).integers(most, size=(3, 48), dtype="u1").view(dtype)


@pytest.mark.parametrize(("source", "dtype"), _PAIRS)
def test_a_view_has_numpys_bytes(target, source, dtype):
    x = _bytes_as(source)[:, : 32 // np.dtype(source).itemsize]
    assert_same(rk.fuse(lambda x: x.view(dtype))(x), x.view(dtype))
    assert_same(rk.to_device(x).view(dtype).to_numpy(), x.view(dtype))


@pytest.mark.parametrize("dtype", ["u1", "i4", "u8"])
def test_a_write_through_a_view_reaches_the_array(target, dtype):
    def clear(x):
        bits = x.view(dtype)
        bits[:, 1::2] &= 0x33
        x[0] = 1
        return bits + 1

    expected, traced = _bytes_as("f4"), _bytes_as("f4")
    on_device, result = rk.to_device(expected), clear(expected)
    assert_same(rk.fuse(clear)(traced), result)
    assert_same(clear(on_device).to_numpy(), result)
    assert_same(traced, expected)
    assert_same(on_device.to_numpy(), expected)


def test_a_view_that_does_not_fit_is_refused():
    with pytest.raises(ValueError, match="does not divide"):
        rk.fuse(lambda x: x.view("f8"))(np.ones(3, "f4"))
    with pytest.raises(TypeError, match="write reshape"):
        rk.fuse(lambda x: x.view(-1))(np.ones(3, "f4"))


def put(x, indices, values, axis):
    np.put_along_axis(x, indices, values, axis)


def put_in_copy(x, indices, values, axis):
    doubled = 2 * x
    put(doubled, indices, values, axis)
    return doubled


@pytest.mark.parametrize(
    ("picked", "given", "axis"),
    [
        ((5, 1), (), 1),
        ((5, 4), (5, 4), -1),
        ((5, 30), (5, 30), 1),
        ((1, 3), (5, 1), 1),
        ((2, 7), (7,), 0),
        ((5, 0), (), 1),
        ((12,), (12,), None),
    ],
)
def test_put_along_axis_keeps_the_last_of_repeats(target, picked, given, axis):
    rng = np.random.default_rng(0)
    expected = rng.normal(size=(5, 7))
    indices = rng.integers(-5, 5, picked)
    values = rng.normal(size=given)
    traced, on_device = expected.copy(), rk.to_device(expected)
    assert_same(
        rk.fuse(put_in_copy)(expected, indices, values, axis),
        put_in_copy(expected, indices, values, axis),
    )
    put(expected, indices, values, axis)
    rk.fuse(put)(traced, indices, values, axis)
    put(on_device, indices, values, axis)
    assert_same(traced, expected)
    assert_same(on_device.to_numpy(), expected)


@pytest.mark.parametrize("function", [put, put_in_copy])
def test_put_along_axis_out_of_range_is_an_error(target, function):
    with pytest.raises(IndexError):
        rk.fuse(function)(np.zeros((3, 4)), np.full((3, 2), 4), 1.0, 1)


@pytest.mark.parametrize("bitorder", ["big", "little"])
@pytest.mark.parametrize("axis", [None, 0, -1])
def test_packing_bits_and_back(target, axis, bitorder):
    def both_ways(x):
        packed = np.packbits(x, axis, bitorder=bitorder)
        return (
            packed,
            np.unpackbits(packed, axis, count=-3, bitorder=bitorder),
            *np.hsplit(x, [2, 9]),
        )

    x = np.random.default_rng(0).integers(-1, 2, (13, 16))
    for result, expected in zip(rk.fuse(both_ways)(x), both_ways(x), strict=True):
        assert_same(result, expected)
