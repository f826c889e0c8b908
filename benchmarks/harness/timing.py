"""How everything is timed, and the memory's own speed."""

import ctypes
import math
import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import rtckern as rk
from rtckern.runtime import binaries
from rtckern.targets.cuda.driver import call
from rtckern.targets.cuda.gpu import gpu

_WARM_UP_SECONDS = 0.01  # A GPU that has been idle is a few percent slower at first.
_ROUND_MICROSECONDS = 7000
_TURNS = 7
_CACHES = (
    *("RTCKERN_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH"),
    *("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"),
)


def microseconds(function, calls=None, rounds=5, wait=lambda result: None):
    """Return the median, over rounds, of the wall clock per call when calls run back to back.

    Unless `calls` says otherwise, a round has as many as take `_ROUND_MICROSECONDS`."""
    if calls is None:
        calls = math.ceil(_ROUND_MICROSECONDS / microseconds(function, 2, 1, wait))
    times, warm_at = [], time.perf_counter() + _WARM_UP_SECONDS
    while len(times) < rounds:
        rk.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            result = function()
        wait(result)
        rk.synchronize()
        if start >= warm_at:
            times.append((time.perf_counter() - start) / calls)
    return 1e6 * statistics.median(times)


def in_turns(timers):
    """Return each timer's median. They take turns, because the card's clock drifts as it warms."""
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(_TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in timers}


def seconds(function, *args):
    """Time one call, until the device has finished it."""
    start = time.perf_counter()
    function(*args)
    rk.synchronize()
    return time.perf_counter() - start


def copy_rate():
    """Return the bytes read and written in a microsecond by a plain copy in the device's memory."""
    size = 1 << 30
    source, target = rk.uniform(size, 0, 256, dtype="uint8"), rk.empty(size, "uint8")
    pointers = target._pointer, source._pointer
    if rk.default_device() == "cpu":
        return 2 * size / microseconds(lambda: ctypes.memmove(*pointers, size), 1, 3)
    with gpu(0).context.current():
        return 2 * size / microseconds(lambda: call("cuMemcpyDtoDAsync", *pointers, size, 0), 30)


def caches_in(folder):
    """Send every compiler's cache to a folder, in this process and in those that it starts."""
    return mock.patch.dict(os.environ, {name: os.path.join(folder, name) for name in _CACHES})


@contextmanager
def empty_caches():
    """Let rtckern find no kernel that it has compiled before."""
    with tempfile.TemporaryDirectory() as folder:
        binaries._functions.clear()
        with mock.patch.dict(os.environ, RTCKERN_CACHE_DIR=folder):
            yield


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
