"""Twenty steps of the heat equation, in several spellings, beside one step."""

import statistics

import numpy as np

import rtckern as rk
from benchmarks.timing import Row, empty_caches, microseconds, seconds

_SHAPE = 4096, 8192  # 128 MiB of float32
_STEPS = 20
_RUNS = 3


def _laplacian(p):
    return p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * p[1:-1, 1:-1]


def rolled(u, steps):
    for _ in range(steps):
        around = np.roll(u, 1, 0) + np.roll(u, -1, 0) + np.roll(u, 1, 1) + np.roll(u, -1, 1)
        u = u + 0.1 * (around - 4 * u)
    return u


def padded(u, steps):
    for _ in range(steps):
        u = u + 0.1 * _laplacian(np.pad(u, 1, "edge"))
    return u


def copied(u, steps):
    for _ in range(steps):
        old, u = u, u.copy()
        u[1:-1, 1:-1] += 0.1 * _laplacian(old)
    return u


def in_place(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.1 * _laplacian(u)
    return u


def swapped(u, steps):
    new = u.copy()
    for _ in range(steps):
        new[1:-1, 1:-1] = u[1:-1, 1:-1] + 0.1 * _laplacian(u)
        u, new = new, u
    return u


def _fused(loop, steps):
    return rk.fuse(lambda u: loop(u, steps))


def _first_call(loop, steps, u):
    """Return the milliseconds to the first result, with empty caches."""
    with empty_caches():
        return 1000 * seconds(lambda: _fused(loop, steps)(u))


def _row(loop, run):
    small = np.random.default_rng(0).random((64, 96), "f4")
    np.testing.assert_array_equal(_fused(loop, _STEPS)(small.copy()), loop(small, _STEPS))
    u, kernel = rk.uniform(_SHAPE, dtype="float32"), _fused(loop, _STEPS)
    one, many = (
        statistics.median(_first_call(loop, steps, u) for _ in range(_RUNS))
        for steps in (1, _STEPS)
    )
    arrays = 1 + (kernel(u) is not u) + kernel.explain(u).scratch_bytes / u.nbytes
    step = microseconds(lambda: kernel(u), calls=3) / _STEPS
    return Row(
        loop.__name__.replace("_", " "),
        {
            "first call of one, in ms": one,
            "of twenty": many,
            "arrays in memory": arrays,
            "a step over the floor": step / (2 * u.nbytes / run.rate),
        },
    )


def time_steps(run):
    return (_row(loop, run) for loop in (rolled, padded, copied, in_place, swapped))
