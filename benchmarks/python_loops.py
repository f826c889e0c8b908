"""Python's own loops: what a first call and a trip cost, and recurrences beside their floor."""

import numpy as np

import rtckern as rk
from benchmarks.timing import Row, empty_caches, microseconds, resident_bytes, seconds

_COUNTS = 100, 1_000_000
_SLOW_LOOP_TRIPS = 10_000
_WARMING_CALLS = 3  # The third is the first that can take the fast path.
_LANES, _STEPS = 65_536, 4096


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


def transformed(x, steps):
    for _ in range(steps):
        x = np.fft.fft(x).real / len(x)
    return x


def transformed_and_tested(x, steps):
    for _ in range(steps):
        x = np.fft.fft(x).real / len(x)
        if x.sum() < 0:
            break
    return x


def down_columns(a, b):
    result, h = np.empty_like(b), np.zeros_like(b[0])
    for t in range(len(a)):
        h = a[t] * h + b[t]
        result[t] = h
    return result


def along_rows(a, b):
    result, h = np.empty_like(b), np.zeros_like(b[:, 0])
    for t in range(a.shape[1]):
        h = a[:, t] * h + b[:, t]
        result[:, t] = h
    return result


def tridiagonal(lower, diagonal, upper, right):
    ratios, x = np.empty_like(upper), np.empty_like(right)
    ratios[0], x[0] = upper[0] / diagonal[0], right[0] / diagonal[0]
    for k in range(1, len(x)):
        pivot = diagonal[k] - lower[k] * ratios[k - 1]
        ratios[k] = upper[k] / pivot
        x[k] = (right[k] - lower[k] * x[k - 1]) / pivot
    for k in range(len(x) - 2, -1, -1):
        x[k] -= ratios[k] * x[k + 1]
    return x


def _row(loop, steps):
    x, kernel = rk.ones(8192, "float64"), rk.fuse(loop)
    np.testing.assert_allclose(rk.fuse(loop)(x.copy(), 100), loop(x.to_numpy(), 100), atol=1e-15)
    kernel.compile(x, steps)  # so that loading the compiler is not counted
    with empty_caches():
        compiling = seconds(rk.fuse(loop).compile, x, steps)
    for _ in range(_WARMING_CALLS):
        kernel(x, steps)
    rk.synchronize()
    before = resident_bytes()
    trip = seconds(kernel, x, steps) / steps
    growth = resident_bytes() - before
    figures = {
        "compiling, in ms": 1e3 * compiling,
        "a trip, in µs": 1e6 * trip,
        "growth, in KiB": growth / 1024,
    }
    return Row(f"{loop.__name__}, {steps:,} trips", figures)


def trips(run):
    yield from (_row(counted, steps) for steps in _COUNTS)
    for loop in (sliced, tested, transformed, transformed_and_tested):
        yield _row(loop, _SLOW_LOOP_TRIPS)


def _recurrence(run, function, shape, dtype, count):
    arrays = [rk.uniform(shape, 0, 1, dtype=dtype, seed=run.seed + n) for n in range(count)]
    if function is tridiagonal:
        arrays[1] += 3
    kernel, corner = rk.fuse(function), np.s_[:8] if function is along_rows else np.s_[:, :8]
    expected = function(*(array[corner].to_numpy() for array in arrays))
    np.testing.assert_array_equal(kernel(*arrays)[corner].to_numpy(), expected)
    time = microseconds(lambda: kernel(*arrays), calls=10)
    name, floor = f"{function.__name__}, {dtype} {shape}", arrays[0].nbytes / run.rate
    yield Row(name, {"rtckern": time}, (count + 1) * floor)
    if function is not tridiagonal and run.has("torch"):
        import torch

        tensors = [torch.from_dlpack(array).requires_grad_() for array in arrays]
        seed = torch.rand_like(tensors[0])
        time = microseconds(lambda: torch.autograd.grad(kernel(*tensors), tensors, seed), calls=10)
        yield Row(f"{name}, with its backward", {"rtckern": time}, (3 * count + 2) * floor)


def recurrences(run):
    yield from _recurrence(run, down_columns, (_STEPS, _LANES), "float32", 2)
    yield from _recurrence(run, along_rows, (_LANES, _STEPS), "float32", 2)
    for shape in ((24, 512, 1024), (96, 512, 1024)):
        yield from _recurrence(run, tridiagonal, shape, "float64", 4)
