"""What a small call costs the host, beside its peer's."""

import gc
import itertools
import statistics
import time
from functools import partial
from unittest import mock

import numpy as np

import rtckern as rk
from benchmarks.harness.contenders import as_tuple, to_torch
from benchmarks.harness.optional import cupy, jax, torch
from benchmarks.harness.records import Row, SpecialTable
from benchmarks.harness.timing import in_turns, microseconds
from benchmarks.programs import indexing
from benchmarks.programs.elementwise import adam
from benchmarks.programs.namespaces import rtckern_namespace, torch_namespace, with_namespace
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.fast_path import fallback, table

_CALLS = 3000
_ROW_COUNTS = range(2, 3002)
_NEW_COUNTS = range(100, 300)

# Each has the shapes of its operands, after the row count. They are small, so that kernels are too.
_INDEXING = {
    "RoPE": (indexing.rope, [(4, 16), (1, 16), (1, 16)]),
    "Jacobi step": (indexing.jacobi, [(32,), (32,)]),
    "Sobel after pad": (indexing.sobel, [(32,)]),
    "2 × 2 max pool": (indexing.max_pool, [(8, 8)]),
    "lattice-Boltzmann step": (indexing.lattice_cells, [(8, 9)]),
}


def _on_tensors():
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

    batches, bias = _batches()
    our_batches, their_batches = itertools.cycle(batches), itertools.cycle(batches)
    yield (
        "3,000 row counts in turn",
        lambda: add(next(our_batches), bias),
        lambda: next(their_batches) + bias,
    )

    both, (first, second) = rk.fuse("x + 1, x - 1"), torch.empty((2, 32, 64), device="cuda")
    halves, apart = (first[:, :32], first[:, 32:]), (first[:, :32], second[:, 32:])
    yield (
        "out= two halves of one array; the peer's are apart",
        lambda: both(x, out=halves),
        lambda: both(x, out=apart),
    )

    state = [torch.rand(1024, device="cuda") for _ in range(4)]
    fused_adam = rk.fuse(with_namespace(adam, rtckern_namespace()))
    compiled = torch.compile(partial(adam, torch_namespace()), dynamic=False)
    yield "Adam, beside torch.compile", lambda: fused_adam(*state), lambda: compiled(*state)
    grid, ours_next, theirs_next = torch.rand((256, 256), device="cuda").repeat(3, 1, 1)
    step = rk.fuse(with_namespace(indexing.jacobi, np))
    yield (
        "a Jacobi step on 256 × 256",
        lambda: step(grid, ours_next) or ours_next,
        lambda: indexing.jacobi(None, grid, theirs_next) or theirs_next,
    )


def _on_cupy_arrays():
    (a, b), add = cupy.random.rand(2, 1024, dtype="f4"), rk.fuse("a + b")
    yield "a + b on CuPy arrays", lambda: add(a, b), lambda: a + b
    c, d = rk.to_device(a.get()), rk.to_device(b.get())
    yield "a + b on DeviceArrays, beside CuPy's", lambda: add(c, d), lambda: a + b
    theirs = cupy.random.rand(100, 100)
    ours = rk.to_device(theirs.get())
    yield "d[1:-1, 2:], beside CuPy's", lambda: ours[1:-1, 2:], lambda: theirs[1:-1, 2:]


def _batches():
    x = torch.rand((_ROW_COUNTS.stop, 64), device="cuda")
    return [x[:count] for count in _ROW_COUNTS], torch.rand(64, device="cuda")


def _on_host(results):
    return [to_torch(result).cpu() for result in as_tuple(results)]


def _first_calls():
    """Return the host's median time for a size that is new."""
    (batches, bias), add = _batches(), rk.fuse("a + b")
    times = {"rtckern": [], "peer": []}
    for x in batches:
        for name, call in (("rtckern", add), ("peer", torch.add)):
            times[name].append(_host_microseconds(call, (x, bias)))
    return {name: statistics.median(time) for name, time in times.items()}


def _timer(call, runner, dispatchers):
    def time():
        # A dispatcher enters its latest cached launch through the runner that it last saw.
        for dispatcher in dispatchers:
            dispatcher.call = dispatcher._look_up
        with mock.patch.object(table, "runner", runner):
            return microseconds(call, _CALLS, rounds=1)

    return time


def _row(name, times):
    return Row(name, times | {"rtckern / peer": times["rtckern"] / times["peer"]})


def _calls(run):
    for name, ours, theirs in itertools.chain(
        _on_tensors(), _on_cupy_arrays() if run.has("cupy") else ()
    ):
        torch.testing.assert_close(_on_host(ours()), _on_host(theirs()), rtol=1e-5, atol=1e-7)
        dispatchers = [item for item in gc.get_objects() if type(item) is Dispatcher]
        timers = {
            "rtckern": _timer(ours, table.runner, dispatchers),
            "in Python": _timer(ours, fallback, dispatchers),
            "peer": _timer(theirs, table.runner, dispatchers),
        }
        yield _row(name, in_turns(timers))
    yield _row("a row count's first call", _first_calls())


def _libraries(run):
    """Yield the name of each library that is installed, and a function that moves arrays to it."""
    device = rk.default_device()
    yield "DeviceArray", rk.to_device
    yield "NumPy", np.asarray
    if run.has("torch"):
        yield "torch", lambda array: torch.from_numpy(array).to(device)
    if run.has("cupy") and device != "cpu":
        yield "CuPy", cupy.asarray
    if run.has("jax"):
        yield "JAX", lambda array: jax.device_put(array).block_until_ready()


def _host_microseconds(kernel, arrays):
    """Time one call on the host, without waiting for the device."""
    start = time.perf_counter()
    kernel(*arrays)
    return 1e6 * (time.perf_counter() - start)


def _extra(kernel, shapes, place):
    """Return the median of how much longer a size's first call takes than its third."""
    extras = []
    for count in _NEW_COUNTS:
        # Each call has arrays of its own, so that only their size is new to the first.
        calls = [[place(np.ones((count, *shape), "f4")) for shape in shapes] for _ in range(3)]
        first, _, third = (_host_microseconds(kernel, arrays) for arrays in calls)
        extras.append(first - third)
    return statistics.median(extras)


def _new_sizes(run):
    for name, (function, shapes) in _INDEXING.items():
        row = Row(name)
        for library, place in _libraries(run):
            # The Jacobi step assigns, and JAX's arrays cannot be written.
            if function is not indexing.jacobi or library != "JAX":
                row.figures[library] = _extra(rk.fuse(with_namespace(function, np)), shapes, place)
        yield row


def _host_arrays(run):
    x = np.random.default_rng(0).random(2**26, "f4")
    calls = {"rtckern": lambda: rk.sqrt(x, device="cuda"), "NumPy": lambda: np.sqrt(x)}
    if run.has("cupy"):
        calls["CuPy"] = lambda: cupy.sqrt(cupy.asarray(x)).get()
    for call in calls.values():
        np.testing.assert_array_equal(call(), np.sqrt(x))
    times = {name: microseconds(call, 2) / 1000 for name, call in calls.items()}
    yield Row("sqrt of 256 MB, NumPy in and out", times)


TABLES = {
    "calls": SpecialTable("One small call, in µs", _calls),
    "new-size": SpecialTable("What a new size adds to a call, in µs", _new_sizes, needs_gpu=False),
    "host": SpecialTable("Host arrays through the GPU, in ms", _host_arrays),
}
