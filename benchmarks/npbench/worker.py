"""Run one kernel in one library, in a process of its own. Each finding is a line of JSON.

First calls run side by side, since they mostly compile. Timed calls have the device to themselves.
"""

import fcntl
import inspect
import json
import os
import signal
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from benchmarks.npbench.suite import Benchmark

_TIMED_SECONDS, _MOST_RUNS = 0.2, 20
_NUMPY_ALLOWANCE = 3  # NumPy's call may take this many times the limit.


class Library(NamedTuple):
    function: Callable
    upload: Callable
    copy: Callable
    wait: Callable


def _rtckern(benchmark):
    import rtckern as rk

    kernel = rk.fuse(benchmark.function("numpy"))
    return Library(kernel, rk.to_device, lambda x: x.copy("K"), lambda _: rk.synchronize())


def _cupy(benchmark):
    import cupy

    def wait(_):
        cupy.cuda.runtime.deviceSynchronize()

    return Library(benchmark.function("cupy"), cupy.asarray, cupy.copy, wait)


def _jax(benchmark):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    jax.config.update("jax_enable_x64", True)
    return Library(benchmark.function("jax"), jax.device_put, jax.numpy.copy, jax.block_until_ready)


def _triton(benchmark):
    import torch
    from triton import language

    # The fork's own harness sets this device, and this dtype, which some ports import.
    torch.set_default_device("cuda")
    sys.modules["npbench.infrastructure.triton_framework"] = SimpleNamespace(
        tl_float=language.float64
    )

    def upload(array):
        return torch.from_numpy(array).cuda()

    return Library(
        benchmark.function("triton"), upload, torch.clone, lambda _: torch.cuda.synchronize()
    )


def _numpy(benchmark):
    return Library(benchmark.function("numpy"), np.asarray, np.copy, lambda _: None)


def _numba(benchmark):
    """Compile the NumPy source as it is, helpers included."""
    import numba

    module = sys.modules[benchmark.function("numpy").__module__]
    for name, function in inspect.getmembers(module, inspect.isfunction):
        setattr(module, name, numba.njit(function))
    return _numpy(benchmark)


PORTS = {"cupy": _cupy, "jax": _jax, "triton": _triton}
ON_THE_CPU = {"numpy": _numpy, "numba": _numba}
LIBRARIES = {"rtckern": _rtckern, **PORTS, **ON_THE_CPU}


@contextmanager
def _within(seconds):
    """The signal ends the process, even inside a compiler. The parent then reports that."""
    signal.alarm(seconds)
    yield
    signal.alarm(0)


@contextmanager
def _locked(path, mode):
    with open(path) as file:
        fcntl.flock(file, mode)
        yield


def _report(**findings):
    print(json.dumps(findings), flush=True)


def _on_arrays(function, values, like):
    return [
        function(x) if isinstance(model, np.ndarray) else x
        for x, model in zip(values, like, strict=True)
    ]


def _in_numpy(benchmark, arguments, limit):
    with _within(_NUMPY_ALLOWANCE * limit), np.errstate(all="ignore"):
        return benchmark.function("numpy")(*arguments), arguments


def _is_chaotic(benchmark, size, expected, limit):
    def nudged(x):
        is_real = isinstance(x, np.ndarray) and x.dtype.kind == "f"
        return np.where(x == 0, x, np.nextafter(x, np.inf)) if is_real else x

    arguments = list(map(nudged, benchmark.arguments(size)))
    return not benchmark.agrees(_in_numpy(benchmark, arguments, limit), expected)


def main(clone, name, size, library_name, lock, limit, unchecked=False):
    benchmark, limit = Benchmark(Path(clone), name), int(limit)
    library, arguments = LIBRARIES[library_name](benchmark), benchmark.arguments(size)

    def run():
        copies = _on_arrays(library.copy, on_device, arguments)
        library.wait(copies)
        start = time.perf_counter()
        with _within(limit):
            library.wait(result := library.function(*copies))
        return time.perf_counter() - start, (result, copies)

    with _locked(lock, fcntl.LOCK_SH):
        on_device = _on_arrays(library.upload, arguments, arguments)
        first, outcome = run()
    _report(first=first)
    if library_name == "rtckern" and unchecked:
        _report(untold="it was not compared with NumPy")
    elif library_name == "rtckern":
        expected = _in_numpy(benchmark, arguments, limit)
        with _locked(lock, fcntl.LOCK_SH):
            is_right = benchmark.agrees(outcome, expected)
        if is_right or not _is_chaotic(benchmark, size, expected, limit):
            _report(is_right=is_right)
        else:
            _report(untold="NumPy's own results move as far if the last bit of each input changes")
    with _locked(lock, fcntl.LOCK_EX):
        times = [run()[0]]
        while sum(times) < _TIMED_SECONDS and len(times) < _MOST_RUNS:
            times.append(run()[0])
    _report(seconds=statistics.median(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
