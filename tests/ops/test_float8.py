"""The float8 storage types, against ml_dtypes."""

import ml_dtypes
import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import BF16, assert_same

pytestmark = pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2"])


def test_every_pattern_going_up(target, name):
    x = np.arange(256, dtype="u1").view(getattr(ml_dtypes, name))
    results = rk.apply(
        "astype(x, 'float32'), astype(x, 'float16'), astype(x, 'bfloat16'), x * 1", x
    )
    for result, dtype in zip(results, ("f4", "f2", BF16, "f4"), strict=True):
        assert_same(result, x.astype("f4").astype(dtype))


@pytest.mark.parametrize("source", [np.dtype("f2"), BF16], ids=str)
def test_every_16_bit_value_going_down(target, name, source):
    x = np.arange(1 << 16, dtype="u2").view(source)
    with np.errstate(all="ignore"):
        assert_same(rk.astype(x, name), x.astype(getattr(ml_dtypes, name)))


def test_overflow_and_clipping(target, name):
    dtype = getattr(ml_dtypes, name)
    top = float(ml_dtypes.finfo(dtype).max)
    x = np.float32([464, 465, -465, 61439, 61440, 1e30, -np.inf, 2.0**-10, 2.0**-17 + 2.0**-40])
    with np.errstate(all="ignore"):
        assert_same(rk.identity(x, out_dtype=name), x.astype(dtype))
    assert_same(rk.clip(x, -top, top, out_dtype=name), np.clip(x, -top, top).astype(dtype))
