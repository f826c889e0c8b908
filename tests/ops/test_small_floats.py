"""The quantisers' dtypes float4_e2m1fn and float8_e8m0fnu, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import BF16, assert_same

FLOAT4, POWERS = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e8m0fnu
both = pytest.mark.parametrize("dtype", [FLOAT4, POWERS])


@both
def test_every_pattern_going_up(target, dtype):
    x = np.arange(256, dtype="u1").view(dtype)
    assert_same(rk.astype(x, "float32"), x.astype("f4"))


def nearest_codes(x, dtype):
    """Round once, from the dtype's own values. A float4's ties go to even, and a power's go up."""
    x = x.astype("f8")
    sizes = (
        np.arange(8, dtype="u1").view(FLOAT4) if dtype is FLOAT4 else 2.0 ** np.arange(-127, 129)
    )
    ties = (sizes[:-1].astype("f8") + sizes[1:].astype("f8")) / 2
    down, up = (np.searchsorted(ties, abs(x), side) for side in ("left", "right"))
    if dtype is POWERS:
        return np.where(x > 0, up, 255).astype("u1")
    return (np.where(down % 2, up, down) | np.signbit(x) << 3).astype("u1")


def on_each_side_of_every_tie():
    upper = np.arange(1 << 16, dtype="u4") << 16
    x = np.concatenate([upper, upper + 1, upper - 1]).view("f4")
    x = x[~np.isnan(x)]
    with np.errstate(all="ignore"):
        return x, x.astype("f8") * (1 + 1e-12), x.astype("f2"), x.astype(BF16)


@both
def test_values_on_each_side_of_every_tie_going_down(target, dtype):
    for source in on_each_side_of_every_tie():
        assert_same(rk.astype(source, dtype).view("u1"), nearest_codes(source, dtype))


@both
def test_those_are_the_codes_of_ml_dtypes(dtype):
    # Before 0.7 it rounded a float64 twice, and some subnormals to the wrong power.
    pytest.importorskip("ml_dtypes", minversion="0.7")
    for source in on_each_side_of_every_tie():
        with np.errstate(all="ignore"):
            assert_same(source.astype(dtype).view("u1"), nearest_codes(source, dtype))


def test_nan_becomes_what_the_dtype_has(target):
    nan = np.float32([np.nan])
    assert rk.astype(nan, FLOAT4).astype("f4") == 0
    assert np.isnan(rk.astype(nan, POWERS).astype("f4"))


def test_zeros_of_a_dtype_without_zero_have_no_bits_set(target):
    x = np.ones(3, POWERS)
    for zeros in (rk.fuse(lambda x: np.zeros_like(x))(x), rk.zeros(3, POWERS).to_numpy()):
        assert_same(zeros, np.zeros(3, POWERS))


def microscaled(x):
    blocks = x.reshape(len(x), -1, 32)
    scale = (np.abs(blocks).max(-1, keepdims=True) / 4).astype(POWERS)
    codes = (blocks / scale.astype(np.float32)).astype(FLOAT4).view(np.uint8).reshape(x.shape)
    return codes[:, 0::2] | (codes[:, 1::2] << 4), scale[..., 0]


def restored(packed, scale):
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(len(packed), -1, 32)
    return codes.view(FLOAT4).astype(np.float32) * scale[..., None].astype(np.float32)


@pytest.mark.parametrize("shape", [(3, 64), (700, 416)])
def test_packing_four_bits_and_back(target, shape):
    x = np.random.default_rng(0).normal(size=shape).astype("f4")
    results, expected = rk.fuse(microscaled)(x), microscaled(x)
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted)
    assert_same(rk.fuse(restored)(*results), restored(*expected))


@pytest.mark.parametrize("module", ["torch", "jax.numpy"])
def test_a_library_that_packs_four_bits_gets_none(module):
    x = pytest.importorskip(module).ones(4)
    with pytest.raises(TypeError, match="packs two float4_e2m1fn in a byte"):
        rk.astype(x, FLOAT4)
