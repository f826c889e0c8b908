"""Shared by the tests that need a GPU."""

import gc

import numpy as np
import pytest

import rtckern as rk
from rtckern.targets.cuda import streams

ZEROS = np.zeros(4096, "f4")

_SLOW_FILL = """
extern "C" __global__ void slow_fill(float* x, float value, long long cycles) {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
    for (long long start = clock64(); clock64() - start < cycles;) {}
    x[blockIdx.x * blockDim.x + threadIdx.x] = value;
}
"""


class Interface:
    """A producer of `__cuda_array_interface__` alone, that works on `stream`."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


def capturing(graph):
    """Once JAX has used a GPU, a thread of its own queries its streams every few seconds. In
    torch's default mode, that would destroy the capture, and break JAX for later tests."""
    import torch

    gc.collect()  # an earlier test's graph that died during this capture would destroy it
    return torch.cuda.graph(graph, capture_error_mode="thread_local")


@pytest.fixture
def on_the_gpu(monkeypatch):
    monkeypatch.setenv("RTCKERN_DEVICE", "cuda")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    return module


@pytest.fixture
def slow_fill(cupy):
    """Lets its successor start, waits about 50 ms, and only then writes."""
    kernel = cupy.RawKernel(_SLOW_FILL, "slow_fill")
    kernel.compile()

    def launch(address, value, stream=0, cycles=100_000_000):
        with cupy.cuda.ExternalStream(stream):
            kernel((16,), (256,), (np.uint64(address), np.float32(value), np.int64(cycles)))

    return launch


@pytest.fixture(params=["ordered", "unordered"])
def expect(request, monkeypatch):
    """Each ordering test runs twice. With the waits removed, it has to go wrong."""
    if request.param == "unordered":
        monkeypatch.setattr(streams.Event, "enqueue_wait", lambda event, stream: None)

    def check(scenario, value):
        scenario()  # compiles, loads and allocates, all of which may synchronise
        rk.synchronize()
        is_right = [
            bool(np.all(scenario() == value)) for _ in range(1 if request.param == "ordered" else 3)
        ]
        rk.synchronize()
        assert all(is_right) == (request.param == "ordered")

    return check
