"""The waits: a small fused call, a new kernel's first call, and host arrays through the GPU."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np

import rtckern as rk
from benchmarks import workloads
from benchmarks.contenders import OURS, PEERS, Contender, bind_rtckern, to_cupy, to_torch
from benchmarks.throughput import Check, measure
from benchmarks.timing import Row, microseconds

_CALLS = 2000
_NEW_KERNELS = [
    workload
    for workload in workloads.LARGE
    if workload.name.endswith(("f32", "f16", "f64"))
    and len({d.shape for d in workload.data}) == 1
    and isinstance(workload.data[0].shape, int)
    and "[" not in workload.name
]


def small_fused_calls(run):
    others = [("torch", "rtckern, tensors", to_torch), ("cupy", "rtckern, CuPy", to_cupy)]
    ours = [
        Contender(name, None, partial(bind_rtckern, convert=convert))
        for module, name, convert in others
        if run.has(module)
    ]
    return (
        measure(workload, [OURS, *ours, *run.peers], None, _CALLS) for workload in workloads.SMALL
    )


def first_calls(run):
    """In milliseconds. Each contender has a fresh process and empty caches."""
    median, first = (
        Row(f"a new kernel, median of {len(_NEW_KERNELS) - 1}"),
        Row("the process's first kernel"),
    )
    with tempfile.TemporaryDirectory() as folder:
        caches = (
            "RTCKERN_CACHE_DIR",
            "CUPY_CACHE_DIR",
            "TORCHINDUCTOR_CACHE_DIR",
            "TRITON_CACHE_DIR",
            "CUDA_CACHE_PATH",
        )
        environment = os.environ | {name: f"{folder}/{name}" for name in caches}
        names = [("rtckern", "rtckern"), ("rtckern, from disk", "rtckern")]
        for label, name in names + [
            (peer.name, peer.name) for peer in run.peers if peer.name != "torch"
        ]:
            command = [sys.executable, "-m", "benchmarks.latency", name]
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, check=False
            )
            if done.returncode:
                assert name != "rtckern", done.stderr
                median.skipped[label] = done.stderr.strip().splitlines()[-1]
                continue
            first.times[label], *rest = json.loads(done.stdout.splitlines()[-1])
            median.times[label] = statistics.median(rest)
    return median, first


def _time_first_calls(name):
    contender = next(candidate for candidate in (OURS, *PEERS) if candidate.name == name)
    times = []
    for workload in _NEW_KERNELS:
        values = np.random.default_rng(0).uniform(1, 1.5, 1 << 16)
        arrays = [rk.to_device(values.astype(data.dtype)) for data in workload.data]
        contender.bind(workload, arrays)  # imports, and a first look at the arrays
        start = time.perf_counter()
        results = contender.bind(workload, arrays)()
        contender.wait(results)
        rk.synchronize()
        times.append(1000 * (time.perf_counter() - start))
        if contender is OURS:
            Check(workload, arrays).verify(results, ulps=1)
    return times


def host_round_trip(run):
    """In milliseconds."""
    x = np.random.default_rng(0).random(2**26, "f4")
    calls = {"rtckern": lambda: rk.sqrt(x, device="cuda"), "NumPy": lambda: np.sqrt(x)}
    if run.has("cupy"):
        import cupy

        calls["CuPy"] = lambda: cupy.sqrt(cupy.asarray(x)).get()
    for call in calls.values():
        np.testing.assert_array_equal(call(), np.sqrt(x))
    yield Row(
        "sqrt of 256 MB, NumPy in and out",
        {name: microseconds(call, 2) / 1000 for name, call in calls.items()},
    )


if __name__ == "__main__":
    print(json.dumps(_time_first_calls(sys.argv[1])))
