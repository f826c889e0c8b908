"""Python's loops that the host drives: what a first call and a trip cost, and what they hold."""

import time

import numpy as np

import rtckern as rk
from benchmarks.timing import Row, empty_caches, resident_bytes

_COUNTS = 100, 1_000_000
_SLOW_LOOP_TRIPS = 10_000  # The sliced and tested loops cost more a trip, so they take fewer.


def counted(x, steps):
    for step in range(steps):
        x = x * 0.5 + step
    return x


def sliced(x, steps):
    for step in range(steps):
        x[: 1 + step % len(x)] += 1
    return x


def tested(x, steps):
    for _ in range(steps):
        x = x + 1
        if x.sum() < 0:
            break
    return x


def _seconds(function, *args):
    start = time.perf_counter()
    function(*args)
    rk.synchronize()
    return time.perf_counter() - start


def _row(loop, steps):
    x, kernel = rk.ones(8192, "float64"), rk.fuse(loop)
    np.testing.assert_array_equal(rk.fuse(loop)(x.copy(), 100), loop(x.to_numpy(), 100))
    kernel.compile(x, steps)  # so that loading the compiler is not counted
    with empty_caches():
        compiling = _seconds(rk.fuse(loop).compile, x, steps)
    kernel(x, 100)
    before = resident_bytes()
    trip = _seconds(kernel, x, steps) / steps
    growth = resident_bytes() - before
    figures = {
        "compiling, in ms": 1e3 * compiling,
        "a trip, in µs": 1e6 * trip,
        "growth, in KiB": growth / 1024,
    }
    return Row(f"{loop.__name__}, {steps:,} trips", figures)


def host_loops(run):
    yield from (_row(counted, steps) for steps in _COUNTS)
    yield from (_row(loop, _SLOW_LOOP_TRIPS) for loop in (sliced, tested))
