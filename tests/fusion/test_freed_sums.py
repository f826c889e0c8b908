"""A sum that waits for a mean or a maximum needs no second read, however it is spelled."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import defined, host, on_device

_START = "m = x.mean(-1, keepdims=True); top = x.max(-1, keepdims=True); "
SPELLINGS = [
    "return ((m - x) ** 2).sum(-1)",
    "return np.square(x + -m).mean(-1)",
    "return (np.abs(x - m) ** 2 / 3).sum(-1)",
    "return (((x - m) / top) ** 2).sum(-1)",
    "return (-(x - m) * (2 * (m - x))).sum(-1)",
    "return ((x - m) * (y - y.mean(-1, keepdims=True))).sum(-1)",
    "return np.exp((x - top) / 0.7).sum(-1)",
    "return np.exp(-(top - x) * y[:, :1] ** 2).sum(-1)",
    "return np.exp(x / 2 - top / 2).sum(-1)",
    "e = np.exp(x - top); return (e / e.sum(-1, keepdims=True) * y**2).sum(-1)",
    "z = (x - top) / 0.7; s = np.exp(z).sum(-1, keepdims=True); "
    "return -(np.exp(z) / s * (z - np.log(s))).sum(-1)",
    "z = x - top; z = z - np.log(np.exp(z).sum(-1, keepdims=True)); return (np.exp(z) * z).sum(-1)",
]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_one_read_and_numpys_value_far_from_zero(target, spelling, dtype):
    function, rng = defined(_START + spelling), np.random.default_rng(0)
    noise = rng.normal(size=(2, 2, 1_200_001))
    x, y = (1000 + noise[0]).astype(dtype), (0.5 * noise[0] + noise[1]).astype(dtype)
    kernel = rk.fuse(function)
    explanation = kernel.explain(x, y)
    assert explanation.bytes_moved < 1.01 * explanation.least_bytes, explanation
    expected = function(x.astype("f8"), y.astype("f8"))
    np.testing.assert_allclose(
        host(kernel(*on_device(x, y))), expected, 2e-6 if dtype == "f4" else 1e-12
    )


@pytest.mark.parametrize("spelling", SPELLINGS[5:])
def test_infinities_and_nan_give_what_numpy_gives(target, spelling):
    function, rng = defined(_START + spelling), np.random.default_rng(0)
    x, y = rng.normal(size=(2, 6, 1_000_003)).astype("f4")
    x[0, 5], x[1, -1], x[2, 777], x[3], x[4, :900_000] = np.nan, np.inf, -np.inf, -np.inf, -np.inf
    with np.errstate(all="ignore"):
        expected = function(x.astype("f8"), y.astype("f8"))
    np.testing.assert_allclose(host(rk.fuse(function)(*on_device(x, y))), expected, 1e-3)
