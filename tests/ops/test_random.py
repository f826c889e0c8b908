"""Positions, random numbers, fills, rrelu and dropout."""

import ml_dtypes
import numpy as np
import pytest
from scipy import stats

import rtckern as rk
from tests.support.helpers import (
    BF16,
    FLOATS,
    INTEGERS,
    assert_same,
    host,
    on_device,
    refused,
    sample,
)
from tests.support.philox import philox, uniforms

SEED = 0x299F31D0_A4093822


def test_the_reference_gives_random123s_known_answers():
    full = 0xFFFFFFFF
    assert philox([0] * 4, (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox([full] * 4, (full, full)) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    counter = 0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344
    assert philox(counter, (0xA4093822, 0x299F31D0)) == (
        0xD16CFE09,
        0x94FDCCEB,
        0x5001E420,
        0x24126EA1,
    )


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_stream(target, dtype):
    kernel = rk.fuse(
        f"rand(s, o, dtype='{dtype}'), rand(s, o, dtype='{dtype}'), randn(s, o, dtype='{dtype}')"
    )
    for seed, offset in [(0, 0), (SEED, 1), (2**64 - 1, 2), (7, 2**34 - 5)]:
        first, second, normal = kernel(seed, offset, shape=(7, 143))
        assert_same(first.reshape(-1), uniforms(seed, offset, 1001, dtype))
        assert_same(second.reshape(-1), uniforms(seed, offset, 1001, dtype, draw=1))
        u = uniforms(seed, offset - offset % 2, 1004, dtype, draw=2).astype("f8")
        radius, angle = np.sqrt(-2 * np.log(1 - u[::2])), 2 * np.pi * u[1::2]
        pairs = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).ravel()
        tolerance = 16 * np.finfo(dtype).eps
        np.testing.assert_allclose(
            host(normal).ravel(), pairs[offset % 2 :][:1001], atol=tolerance * 2, rtol=0
        )


def test_draws_ignore_layout(target):
    x = np.ones((70, 90), "f4")
    expected = np.where(uniforms(5, 3, x.size).reshape(x.shape) >= np.float32(0.25), x / 0.75, 0)
    for array in (
        x,
        on_device(x),
        on_device(x.T.copy()).T,
        on_device(np.ones((70, 180), "f4"))[::-1, ::2],
    ):
        assert_same(rk.dropout(array, 0.25, seed=5, offset=3), expected)
    assert_same(rk.dropout(x, 1.0), 0 * x)
    assert_same(rk.dropout(x, training=False), x)


def test_seeds_and_offsets_may_be_arrays(target):
    offset = on_device(np.array(6))
    assert_same(rk.uniform(50, seed=9, offset=offset), uniforms(9, 6, 50))
    seeds = np.arange(8)
    assert_same(rk.rand(seeds), np.float32([uniforms(int(seed), seed, 1)[0] for seed in seeds]))


def test_no_seed_means_fresh_entropy(target):
    x = on_device(np.ones(200, "f4"))
    for draw in (
        lambda: rk.uniform(200),
        lambda: rk.dropout(x),
        lambda: rk.apply("x * rand(seed)", x, None),
    ):
        assert len({host(draw()).tobytes() for _ in range(3)}) == 3


def test_distributions(target):
    count = 1 << 18
    u, z = host(rk.uniform(count, -2, 5, seed=1)), host(rk.gaussian(count, 3, 0.5, seed=2))
    assert stats.kstest(u, stats.uniform(-2, 7).cdf).pvalue > 1e-3
    assert stats.kstest(z, stats.norm(3, 0.5).cdf).pvalue > 1e-3
    assert stats.normaltest(z).pvalue > 1e-3
    dice = host(rk.uniform(count, -3, 3, seed=3, dtype="int8"))
    assert stats.chisquare(np.bincount(dice + 3, minlength=6)).pvalue > 1e-3
    first, second = map(host, rk.apply("rand(s), rand(s)", 1, shape=count))
    pairs = [(u[lag:], u[:-lag]) for lag in (1, 2, 4)] + [
        (z[1:], z[:-1]),
        (z[::2] ** 2, z[1::2] ** 2),
    ]
    for a, b in [*pairs, (first, second), (first, host(rk.uniform(count, seed=2)))]:
        assert stats.pearsonr(a, b).pvalue > 1e-3


@pytest.mark.parametrize(
    "dtype", [np.dtype("f2"), BF16, np.dtype(ml_dtypes.float8_e4m3fn)], ids=str
)
def test_a_uniform_never_rounds_up_to_its_bound(target, dtype):
    count = 1 << 20
    below_one = np.nextafter(np.ones(1, dtype), np.zeros(1, dtype))
    expected = np.minimum(uniforms(4, 0, count).astype(dtype), below_one)
    assert_same(rk.uniform(count, seed=4, dtype=dtype), expected)
    assert_same(rk.rand(4, shape=count, dtype=dtype), expected)


def test_uniform_with_no_room(target):
    assert_same(rk.uniform(5, 2.5, 2.5), np.full(5, 2.5, "f4"))
    assert_same(rk.uniform(500, 2.0**24, 2.0**24 + 2), np.full(500, 2**24, "f4"))


@pytest.mark.parametrize(
    "dtype", [*INTEGERS[::3], INTEGERS[2], INTEGERS[7], *FLOATS, BF16], ids=str
)
def test_fills_write_padded_views(target, dtype):
    rows, columns = np.indices((5, 9))
    working = "f8" if dtype.itemsize >= (4 if dtype.kind in "iu" else 8) else "f4"
    drawn = (2 + 48 * uniforms(3, 0, 45, working)).reshape(5, 9)
    drawn = np.floor(drawn) if dtype.kind in "iu" else drawn.astype(dtype).astype("f8")
    cases = [
        (rk.uniform, {"low": 2, "high": 50, "seed": 3, "int_scale": 2}, np.trunc(drawn * 4) / 4),
        (rk.linear, {"start": 1, "delta_row": 2, "delta_column": 10}, 1 + 2 * columns + 10 * rows),
        (rk.eye, {}, np.eye(5, 9)),
    ]
    for fill, keywords, values in cases:
        expected = np.full((5, 12), 99).astype(dtype)
        canvas = on_device(expected)
        fill(out=canvas[:, :9], **keywords)
        expected[:, :9] = values
        assert_same(canvas, expected, what=fill.__name__)


def test_gaussian_scales_floors_and_truncates(target):
    z = host(rk.randn(8, shape=(2, 3, 50)))
    assert_same(rk.gaussian((2, 3, 50), 1, 9, seed=8), 1 + 9 * z)
    assert_same(
        rk.normal((2, 3, 50), 1, 9, seed=8, dtype="int16"), np.floor(1 + 9 * z).astype("i2")
    )
    assert_same(rk.apply("gaussian", shape=(2, 3, 50), seed=8, int_scale=3), np.trunc(z * 8) / 8)


def test_fills_of_any_rank_and_kind(target):
    assert isinstance(rk.eye((2, 2)), rk.DeviceArray)
    assert_same(rk.eye(3), np.eye(3, dtype="f4"))
    assert_same(rk.eye((3, 2, 4), dtype=bool), np.broadcast_to(np.eye(2, 4, dtype=bool), (3, 2, 4)))
    assert_same(rk.linear(4, 0.5, 0.25), np.float32([0.5, 0.75, 1, 1.25]))
    assert_same(
        rk.uniform(out=np.empty((3, 4), order="F"), seed=1), uniforms(1, 0, 12, "f8").reshape(3, 4)
    )
    both = uniforms(1, 0, 9) + 1j * uniforms(1, 0, 9, draw=1)
    assert_same(rk.uniform(9, seed=1, dtype="complex64"), both)


def test_index(target):
    x = sample((40, 3, 50), "i8")
    moved = on_device(x.T.copy()).T
    i, _, k = np.indices(x.shape)
    assert_same(rk.apply("x + 1000 * index(0) + index(-1)", moved), x + 1000 * i + k)
    with refused(IndexError, "axis 3 is out of bounds"):
        rk.apply("x + index(3)", moved)


def test_rrelu(target):
    x = np.concatenate([sample(1000, "f4"), np.float32([0, -0.0, np.nan, np.inf, -np.inf])])
    derivatives = 0.1 + uniforms(7, 2, x.size) * (0.4 - 0.1)
    y, noise = rk.rrelu(x, 0.1, 0.4, training=True, seed=7, offset=2, return_noise=True)
    assert_same(noise, np.where(x <= 0, derivatives, 1))
    assert_same(y, x * noise)
    assert_same(rk.rrelu_backward(x, noise), y)
    moved = on_device(x)
    rk.rrelu(moved, 0.1, 0.4, True, seed=7, offset=2, out=moved)
    assert_same(moved, y)
    assert_same(rk.rrelu(x), np.where(x > 0, x, x * ((1 / 8 + 1 / 3) / 2)))
    assert rk.rrelu(x.astype("f2"), training=True).dtype == np.float16


@pytest.mark.parametrize(
    ("call", "builtin", "match"),
    [
        (
            lambda out: rk.rrelu(out, 0.5, 0.1, out=out),
            ValueError,
            "lower <= upper, but lower is 0.5",
        ),
        (
            lambda out: rk.rrelu(out, np.float32(0.5), 0.1, True, out=out),
            ValueError,
            "lower <= upper",
        ),
        (lambda out: rk.apply("rrelu(x, a, 0.1)", out, 0.5, out=out), ValueError, "lower <= upper"),
        (lambda out: rk.uniform(out=out, low=2, high=1), ValueError, "low <= high"),
        (lambda out: rk.uniform(out=out, high=np.inf), ValueError, r"high <= 3\.4.*is inf"),
        (lambda out: rk.uniform(out=out, low=-3e38, high=3e38), ValueError, "high - low <="),
        (lambda out: rk.uniform(8, 0, 257, dtype="uint8"), ValueError, "high <= 256"),
        (lambda out: rk.gaussian(out=out, stddev=-1), ValueError, "stddev >= 0"),
        (lambda out: rk.gaussian(out=out, seed=-1), ValueError, "seed is -1"),
        (lambda out: rk.gaussian(out=out, seed=np.int64(-1)), ValueError, "seed >= 0"),
        (lambda out: rk.uniform(out=out, seed=2**64), ValueError, r"seed < 2\*\*64"),
        (lambda out: rk.uniform(out=out, seed=1.5), TypeError, "are integers"),
        (lambda out: rk.dropout(out, 1.5, out=out), ValueError, "p <= 1"),
    ],
)
def test_bad_parameters_write_nothing(target, call, builtin, match):
    out = on_device(np.full(8, -1, "f4"))
    with refused(builtin, match):
        call(out)
    assert_same(out, np.full(8, -1, "f4"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_dropout_scales_narrow_floats_as_a_division_does(target, dtype):
    x = np.arange(1 << 16, dtype="u2").view(dtype)
    for p in (0, 0.1, 0.2, 0.3, 0.6, 0.9):
        kept = uniforms(5, 0, x.size) >= np.float32(p)
        with np.errstate(all="ignore"):
            expected = np.where(kept, x.astype("f4") / np.float32(1 - p), 0).astype(dtype)
        assert_same(rk.dropout(x, p, seed=5), expected)
