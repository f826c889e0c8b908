"""How everything is timed, and the memory's own speed."""

import os
import statistics
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import rtckern as rk
from rtckern.runtime import binaries
from rtckern.targets.cuda.driver import call
from rtckern.targets.cuda.gpu import gpu

_WARM_UP_SECONDS = 0.01  # a GPU that has been idle is a few percent slower at first


@dataclass
class Row:
    name: str
    times: dict[str, float] = field(default_factory=dict)  # by contender
    floor: float | None = None
    skipped: dict[str, str] = field(default_factory=dict)  # why a contender has no time


def microseconds(function, calls=30, rounds=5, wait=lambda result: None):
    """The median, over rounds, of the wall clock per call when calls run back to back."""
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


def seconds(function, *args):
    """Time one call, until the device has finished it."""
    start = time.perf_counter()
    function(*args)
    rk.synchronize()
    return time.perf_counter() - start


def copy_rate():
    """Bytes read and written per microsecond by the driver's device-to-device copy."""
    size = 1 << 30
    source, target = rk.uniform(size, 0, 256, dtype="uint8"), rk.empty(size, "uint8")
    with gpu(0).context.current():
        each = microseconds(
            lambda: call("cuMemcpyDtoDAsync", target._pointer, source._pointer, size, 0)
        )
    return 2 * size / each


@contextmanager
def empty_caches():
    with tempfile.TemporaryDirectory() as folder:
        binaries._functions.clear()
        with mock.patch.dict(os.environ, RTCKERN_CACHE_DIR=folder):
            yield


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
