"""The small calls that programs make, each beside its peer's. The fast path's twin is timed too."""

import gc
import itertools
import statistics
import time

import numpy as np

import rtckern as rk
from benchmarks.timing import Row, microseconds
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.fast_path import fallback, table

_CALLS, _TURNS = 3000, 7
_ROW_COUNTS = range(2, 3002)


def _on_tensors(torch):
    a, b, out = (torch.rand(1024, device="cuda") for _ in range(3))
    add, product, followed = rk.fuse("a + b"), rk.fuse("a * b"), a.clone().requires_grad_()
    threshold, x = torch.nn.functional.threshold, a.reshape(32, 32)
    yield "a + b", lambda: add(a, b), lambda: a + b
    yield "the same with out=", lambda: add(a, b, out=out), lambda: torch.add(a, b, out=out)
    c, d = a.clone(), a.clone()
    yield "the same in place", lambda: add(c, b, out=c), lambda: d.add_(b)
    yield "threshold", lambda: rk.threshold(a, 0.1, 20.0), lambda: threshold(a, 0.1, 20.0)
    yield (
        "threshold, settings by name",
        lambda: rk.threshold(a, threshold=0.1, value=20.0),
        lambda: threshold(a, threshold=0.1, value=20.0),
    )
    ours, theirs = itertools.count(20.0), itertools.count(20.0)
    yield (
        "threshold, a new value each time",
        lambda: rk.threshold(a, 2, next(ours)),
        lambda: threshold(a, 2, next(theirs)),
    )
    yield "softmax(x, axis=-1)", lambda: rk.softmax(x, axis=-1), lambda: torch.softmax(x, -1)
    yield "a product that requires grad", lambda: product(followed, b), lambda: followed * b

    batches, bias = _batches(torch)
    ours, theirs = itertools.cycle(batches), itertools.cycle(batches)
    yield "3,000 row counts in turn", lambda: add(next(ours), bias), lambda: next(theirs) + bias

    both, (first, second) = rk.fuse("x + 1, x - 1"), torch.empty((2, 32, 64), device="cuda")
    halves, apart = (first[:, :32], first[:, 32:]), (first[:, :32], second[:, 32:])
    yield (
        "out= two halves of one array; the peer's are apart",
        lambda: both(x, out=halves),
        lambda: both(x, out=apart),
    )


def _on_cupy_arrays(cupy):
    (a, b), add = cupy.random.rand(2, 1024, dtype="f4"), rk.fuse("a + b")
    yield "a + b on CuPy arrays", lambda: add(a, b), lambda: a + b
    c, d = rk.to_device(a.get()), rk.to_device(b.get())
    yield "a + b on DeviceArrays, beside CuPy's", lambda: add(c, d), lambda: a + b
    theirs = cupy.random.rand(100, 100)
    ours = rk.to_device(theirs.get())
    yield "d[1:-1, 2:], beside CuPy's", lambda: ours[1:-1, 2:], lambda: theirs[1:-1, 2:]


def _batches(torch):
    x = torch.rand((_ROW_COUNTS.stop, 64), device="cuda")
    return [x[:count] for count in _ROW_COUNTS], torch.rand(64, device="cuda")


def _on_host(results):
    results = results if isinstance(results, tuple) else (results,)
    detached = (result.detach() if hasattr(result, "detach") else result for result in results)
    return [rk.to_device(array).to_numpy() for array in detached]


def _first_calls(torch):
    """The host's time for each size, the first time that it is seen."""
    (batches, bias), add = _batches(torch), rk.fuse("a + b")
    times = {"rtckern": [], "peer": []}
    for x in batches:
        for name, call in (("rtckern", add), ("peer", torch.add)):
            start = time.perf_counter()
            call(x, bias)
            times[name].append(1e6 * (time.perf_counter() - start))
    return {name: statistics.median(time) for name, time in times.items()}


def _cases(run):
    if run.has("torch"):
        import torch

        yield from _on_tensors(torch)
    if run.has("cupy"):
        import cupy

        yield from _on_cupy_arrays(cupy)


def calls(run):
    """The ways take turns, so that a drifting clock hits all alike."""
    installed = table.runner
    for name, ours, peers in _cases(run):
        for actual, expected in zip(_on_host(ours()), _on_host(peers()), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5)
        ways = {
            "rtckern": (ours, installed),
            "in Python": (ours, fallback),
            "peer": (peers, installed),
        }
        times = {way: [] for way in ways}
        dispatchers = [item for item in gc.get_objects() if type(item) is Dispatcher]
        for _, (way, (call, table.runner)) in itertools.product(range(_TURNS), ways.items()):
            for (
                dispatcher
            ) in dispatchers:  # each enters its latest cached launch through the last runner
                dispatcher.call = dispatcher._look_up
            times[way].append(microseconds(call, _CALLS, rounds=1))
        yield _row(name, {way: statistics.median(time) for way, time in times.items()})
    if run.has("torch"):
        import torch

        yield _row("a row count's first call", _first_calls(torch))


def _row(name, times):
    return Row(name, times | {"rtckern / peer": times["rtckern"] / times["peer"]})
