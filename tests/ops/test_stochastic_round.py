"""stochastic_round, against each dtype's own list of values."""

import ml_dtypes
import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import BF16, assert_same, refused, sample
from tests.support.philox import uniforms

NARROW = [BF16, *map(np.dtype, ("f2", ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2))]


def values_of(dtype):
    """The finite ones from 0 up."""
    with np.errstate(invalid="ignore"):
        every = np.arange(256**dtype.itemsize // 2, dtype=f"u{dtype.itemsize}").view(dtype)
        return every.astype("f8")[np.isfinite(every)]


@pytest.mark.parametrize("source", ["f4", "f8"])
@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_it_goes_away_from_zero_if_the_draw_is_below_the_fraction(target, dtype, source):
    values, random = values_of(dtype), np.random.default_rng(0)
    low, high = (np.resize(side, 70_001) for side in (values[:-1], values[1:]))
    size = (low + (high - low) * random.random(len(low)) * (random.random(len(low)) > 0.1)).astype(
        source
    )
    signs = random.choice([-1, 1], len(low))
    goes_up = uniforms(7, 3, len(low), source) < (size - low) / (high - low)
    expected = np.copysign(np.where(goes_up, high, low), signs).astype(dtype)
    assert_same(rk.stochastic_round(np.copysign(size, signs).astype(source), dtype, 7, 3), expected)


@pytest.mark.parametrize("dtype", [*NARROW, np.dtype("f4")], ids=str)
def test_it_is_unbiased(target, dtype):
    step = float(ml_dtypes.finfo(dtype).eps)
    rounded = rk.stochastic_round(np.full(100_000, 1 + 0.3 * step), dtype, seed=0).astype("f8")
    assert set(rounded) == {1, 1 + step}
    assert (rounded.mean() - 1) / step == pytest.approx(0.3, abs=0.005)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_nan_and_infinities_stay(target, dtype):
    nans = np.uint32([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF]).view("f4")
    x = np.tile(np.concatenate([nans, np.float32([np.inf, -np.inf, 0, -0.0])]), 50)
    with np.errstate(invalid="ignore"):
        for given in (x, x.astype("f8")):
            assert_same(rk.stochastic_round(given, dtype), x.astype(dtype))


def test_it_sees_the_bits_that_a_16_bit_sum_would_lose(target):
    weights, update = np.ones(100_000, BF16), rk.fuse("stochastic_round(w + 1e-4, bfloat16, seed)")
    assert update(weights, 1).astype("f8").mean() == pytest.approx(1.0001, abs=1e-5)


def test_its_gradient_passes_straight_through(target):
    x, g = sample(9, "f4"), sample(9, "f2", 1)
    gradient = rk.fuse("stochastic_round(x, float16, seed)").grad("x")
    assert_same(gradient(x, 1, g), g.astype("f4"))


def test_bad_dtypes():
    for x, dtype in ((np.ones(3), "int8"), (np.ones(3), "float64"), (np.ones(3, "c8"), "float16")):
        with refused(TypeError, "stochastic_round"):
            rk.stochastic_round(x, dtype)
