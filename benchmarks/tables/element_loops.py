"""Time loops that run for each element, beside hand-written kernels and JAX's loop."""

import math
from functools import partial

import numpy as np

import rtckern as rk
from benchmarks.harness.optional import cupy, jax
from benchmarks.harness.records import Row, SpecialTable
from benchmarks.harness.timing import microseconds

_SIDE, _MOST_STEPS = 4096, 256
_PATHS, _DAYS, _DRIFT, _SHOCK = 1 << 20, 252, 1e-4, 0.0126

_BY_HAND = f"""
    float re = 0, im = 0;
    int n = 0;
    for (; n < {_MOST_STEPS} && re * re + im * im <= 4; ++n) {{
        const float next = re * re - im * im + x;
        im = 2 * re * im + y;
        re = next;
    }}
    count = n;
"""


@rk.fuse(fast_math=True)
def mandelbrot(x, y):
    def step(z):
        re, im, count = z
        return re * re - im * im + x, 2 * re * im + y, count + 1

    def is_inside(z):
        return z[0] * z[0] + z[1] * z[1] <= 4

    return rk.while_loop(is_inside, step, (0.0, 0.0, np.int32(0)), max_steps=_MOST_STEPS)[2]


@rk.fuse
def mean_price(spot, seed):
    def step(day, path):
        price = path[0] * np.exp(_DRIFT + _SHOCK * rk.randn(seed))
        return price, path[1] + price

    return rk.fori_loop(0, _DAYS, step, (spot, 0.0))[1] / _DAYS


@rk.fuse
def logistic_map(x, steps):
    return rk.fori_loop(0, steps, lambda _, value: 2.8 * value * (1 - value), x)


def _escape_counts(x, y):
    c = x + 1j * y
    z, counts = c * 0, np.zeros(c.shape, int)
    for _ in range(_MOST_STEPS):
        counts += (is_inside := abs(z) <= 2)
        z = np.where(is_inside, z * z + c, z)
    return counts


def _mandelbrot(run):
    x, y = np.linspace(-2, 1, _SIDE, dtype="f4"), np.linspace(-1.5, 1.5, _SIDE, dtype="f4")[:, None]
    arrays, expected = (rk.to_device(x), rk.to_device(y)), _escape_counts(x[::16], y[::16])
    calls = {"rtckern": partial(mandelbrot, *arrays)}
    if run.has("cupy"):
        kernel = cupy.ElementwiseKernel(
            "float32 x, float32 y", "int32 count", _BY_HAND, options=("--use_fast_math",)
        )
        calls["ElementwiseKernel"] = partial(kernel, *map(cupy.from_dlpack, arrays))
    for call in calls.values():  # points near the edge of the set depend on each rounding
        assert (rk.to_device(call()).to_numpy()[::16, ::16] == expected).mean() > 0.99
    return Row(
        f"Mandelbrot, {_SIDE} × {_SIDE}", {n: microseconds(call) for n, call in calls.items()}
    )


def _paths(run):
    def check(means):
        expected = np.exp((_DRIFT + _SHOCK**2 / 2) * np.arange(1, _DAYS + 1)).mean()
        assert abs(means.mean(dtype="f8") - expected) < 5 * means.std() / math.sqrt(_PATHS)

    spot = rk.to_device(np.ones(_PATHS, "f4"))
    check(mean_price(spot, 1).to_numpy())
    row = Row(
        f"{_PATHS:,} paths of {_DAYS} normal steps",
        {"rtckern": microseconds(partial(mean_price, spot, 1))},
    )
    if run.has("jax"):

        @jax.jit
        def theirs(spot, key):
            def step(day, path):
                normal = jax.random.normal(jax.random.fold_in(key, day), spot.shape, spot.dtype)
                price = path[0] * jax.numpy.exp(_DRIFT + _SHOCK * normal)
                return price, path[1] + price

            return jax.lax.fori_loop(0, _DAYS, step, (spot, spot * 0))[1] / _DAYS

        call = partial(theirs, jax.numpy.ones(_PATHS, "f4"), jax.random.key(1))
        check(np.asarray(call()))
        row.figures["jax.jit"] = microseconds(call, 10, wait=jax.block_until_ready)
    return row


def _long_loop(run, steps=20_000):
    """The count is an operand, so the loop has to watch for Ctrl-C."""
    x = rk.uniform(_PATHS, 0.1, 0.9, seed=0)
    np.testing.assert_allclose(logistic_map(x, steps).to_numpy(), 1 - 1 / 2.8, 1e-5)
    row = Row(f"{_PATHS:,} logistic maps of {steps:,} steps")
    row.figures["rtckern"] = microseconds(partial(logistic_map, x, steps))
    if run.has("cupy"):
        code = "y = x; for (int n = 0; n < steps; ++n) y = 2.8f * y * (1 - y);"
        kernel = cupy.ElementwiseKernel("float32 x, int32 steps", "float32 y", code)
        row.figures["ElementwiseKernel"] = microseconds(partial(kernel, cupy.from_dlpack(x), steps))
    return row


TABLES = {
    "element-loops": SpecialTable(
        "Loops for each element, in µs",
        lambda run: [_mandelbrot(run), _paths(run), _long_loop(run)],
    ),
}
