"""What is queued after what, and how long memory lives, as a simulated driver sees it."""

import ctypes
import gc
import weakref
from functools import partial

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime import binaries
from rtckern.runtime import libraries as lookup
from rtckern.runtime.memory.device import OwnLibrary
from rtckern.runtime.view import Library
from rtckern.targets.cuda import gpu
from rtckern.util.memo import remember
from tests.support.helpers import refused

pytestmark = pytest.mark.fast_path

MAIN, SIDE, THIRD = 7, 8, 9
ADDRESS = 1 << 60


@pytest.fixture(autouse=True)
def _own_functions(monkeypatch, fake):
    monkeypatch.setattr(binaries, "_functions", {})


def interface(stream, address=ADDRESS):
    return {"shape": (8,), "typestr": "<f4", "data": (address, False), "stream": stream}


class Foreign:
    def __init__(self, stream):
        self.__cuda_array_interface__ = interface(stream)


class Managed(np.ndarray):
    """As in Numba, a slice is of the same class, and fails to give an interface."""

    @classmethod
    def on(cls, stream):
        array = np.arange(8, dtype="f4").view(cls)
        array.stream = stream
        return array

    @property
    def __cuda_array_interface__(self):
        return interface(self.stream, self.ctypes.data)


def last_launch(fake):
    return len(fake.before) - 1


def test_an_operands_stream_is_ordered_within_a_capture(fake):
    x, y = Foreign(MAIN), rk.empty(8)
    fake.begin_capture(MAIN)
    for _ in range(3):  # the first call brings SIDE into the capture
        write = fake.launch(MAIN)
        rk.add(x, 1, out=y, stream=SIDE)
        read = last_launch(fake)
        assert write in fake.before[read]
        assert read in fake.before[fake.launch(MAIN)]


def test_a_device_array_follows_its_streams_within_a_capture(fake):
    x = rk.empty(8)
    for _ in range(2):  # the first capture's events mean nothing to the second
        fake.begin_capture(MAIN, SIDE, THIRD)
        rk.add(x, 1, out=x, stream=MAIN)
        first = last_launch(fake)
        rk.add(x[1:], 1, stream=SIDE)
        assert first in fake.before[-1]
        x.__dlpack__(stream=THIRD)
        assert first + 1 in fake.before[fake.launch(THIRD)]
        fake.end_capture()
    rk.add(x, 1, stream=SIDE)


def test_a_capture_does_not_wait_for_work_outside_it(fake):
    x = rk.add(rk.empty(8), 1, stream=SIDE)
    fake.launch(THIRD)
    fake.begin_capture(MAIN)
    rk.add(x, Foreign(THIRD), stream=MAIN)
    assert (fake.before[-1], list(fake.captures)) == (set(), [MAIN])


def test_the_default_stream_cannot_join_a_capture(fake):
    fake.begin_capture(MAIN)
    with refused(ValueError, "pass the capturing stream as stream="):
        rk.add(rk.empty(8), Foreign(MAIN))
    assert not fake.launches


@pytest.mark.slow
@pytest.mark.parametrize("is_blocking", [False, True])
def test_housekeeping_leaves_a_capture_alone(fake, monkeypatch, is_blocking):
    monkeypatch.setattr(binaries, "remember", partial(remember, limit=1))
    monkeypatch.setattr(gpu, "_MOST_RETIRED_MODULES", 1)
    x = rk.add(rk.empty(8), 1, stream=SIDE)
    fake.begin_capture(MAIN, is_blocking=is_blocking)
    for number in range(5):
        rk.fuse(f"x - {number}")(x, stream=SIDE, out=x)
        gc.collect()
    for _ in range(300):
        rk.empty(8).__dlpack__(stream=-1)
        rk.from_pointer(ADDRESS, 8, "float32", owner=x)
    rk.release_memory()
    if not is_blocking:
        assert (len(fake.allocations), len(fake.modules) <= 4) == (1, True)
        x.__dlpack__(stream=-1)  # so that a download has to wait for every stream
        x.to_numpy()
        rk.add(np.ones(9), 1)
    fake.end_capture()
    rk.release_memory()
    assert len(fake.allocations) == 1


def test_a_module_retired_during_the_wait_is_kept_for_the_next(fake, monkeypatch):
    monkeypatch.setattr(gpu, "_MOST_RETIRED_MODULES", 0)
    retired, wait = gpu.gpu(0)._retired, fake.cuStreamSynchronize
    early, late = (fake.cuModuleLoadData(b"")[1] for _ in range(2))
    retired.append(early)
    monkeypatch.setattr(
        fake, "cuStreamSynchronize", lambda stream: retired.append(late) or wait(stream)
    )
    rk.synchronize()
    assert fake.modules == {late}


def test_a_copy_is_refused_where_it_would_destroy_a_capture(fake):
    x = rk.empty(8)
    fake.begin_capture(MAIN, is_blocking=True)
    for attempt in (x.to_numpy, lambda: rk.to_device(np.ones(3)), lambda: rk.exp(x, stream=SIDE)):
        with refused(RuntimeError, "capture on a non-blocking stream"):
            attempt()


@pytest.mark.parametrize("stream", [None, SIDE])
@pytest.mark.parametrize("is_exported", [False, True])
def test_memory_goes_back_only_after_its_last_kernel(fake, stream, is_exported):
    result = rk.add(Foreign(stream), 1)
    if is_exported:
        result.__dlpack__(stream=-1)
    del result
    rk.release_memory()
    assert (fake.allocations, fake.finished) == ({}, {0})


def test_what_is_alive_or_in_a_graph_is_not_released(fake):
    kept = rk.empty(8)
    fake.begin_capture(MAIN)
    captured = rk.add(kept, 1, stream=MAIN)._pointer
    fake.end_capture()
    rk.empty(1000)
    rk.release_memory("cuda")
    assert set(fake.allocations) == {kept._pointer, captured}


@pytest.mark.parametrize("earlier_calls", [0, 3])
@pytest.mark.parametrize("stream", [None, SIDE])
@pytest.mark.usefixtures("without_collector")
def test_an_owner_outlives_the_last_kernel(fake, earlier_calls, stream):
    kernel, keywords = rk.fuse("x + 1"), {"stream": stream} if stream else {}
    for _ in range(earlier_calls):
        kernel(rk.empty(8), **keywords)
    owner = Foreign(None)
    kernel(rk.from_pointer(ADDRESS, 16, "float32", owner=owner)[:8], **keywords)
    alive = weakref.ref(owner)
    del owner
    rk.from_pointer(ADDRESS, 8, "float32", owner=[])  # looks for finished ones
    assert alive() is not None
    rk.synchronize()
    assert alive() is None


def test_a_module_gets_the_pools_memory(fake):
    x = rk.empty(8)
    fake.memory = 512 + (32 << 20)
    rk.empty(32 << 20, "uint8")
    rk.fuse("x + 5")(x, out=x)
    assert list(fake.allocations) == [x._pointer]


class Pooled(rk.DeviceArray):
    __slots__ = ()


class PoolingLibrary(OwnLibrary):
    """Like CuPy, it has a current stream, and an allocator that knows nothing of graphs."""

    empty = Library.empty

    def __init__(self, fake):
        super().__init__(Pooled)
        self.fake, self.shapes = fake, []

    def view(self, array):
        view = super().view(array)
        view.block, view.stream = None, MAIN
        return view

    def stream_getter(self, device):
        return lambda: MAIN

    def allocator(self, spec, device):
        def allocate():
            status, address = self.fake.cuMemAlloc(spec.nbytes)
            if status:
                raise MemoryError("the other library is out of memory")
            self.shapes.append(spec.shape)
            array = rk.from_pointer(address, spec.shape, spec.dtype.numpy, spec.strides)
            array.__class__ = Pooled
            return array

        return allocate


@pytest.fixture
def pooled(fake, monkeypatch):
    library, own_library = PoolingLibrary(fake), lookup.own_library
    monkeypatch.setattr(
        lookup, "own_library", lambda kind: library if kind is Pooled else own_library(kind)
    )
    array = rk.from_pointer(ADDRESS, 1 << 24, "float32")
    array.__class__ = Pooled
    return library, array


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_a_graphs_scratch_is_not_another_pools(fake, pooled, earlier_calls):
    (library, x), kernel = pooled, rk.fuse("sum(x)")
    for _ in range(earlier_calls):
        kernel(x)
    assert len(library.shapes) == 2 * earlier_calls
    library.shapes.clear()
    fake.begin_capture(MAIN, is_global=False)  # as CuPy does, so that its pool may grow
    kernel(x)
    fake.end_capture()
    held = set(fake.allocations)
    rk.release_memory()
    assert (library.shapes, set(fake.allocations)) == ([()], held)


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_another_allocator_gets_the_pools_memory(fake, pooled, earlier_calls):
    (_, x), kernel = pooled, rk.fuse("x + 1")
    for _ in range(earlier_calls):
        kernel(x)
    fake.memory = sum(fake.allocations.values()) + x.nbytes + 4096  # and room for a module
    rk.empty(x.shape)
    assert kernel(x).shape == x.shape
    with refused(MemoryError, "the other library"):
        kernel(x)


@pytest.mark.parametrize("stream", [None, SIDE])
def test_managed_memory_alone_is_the_hosts_once_its_stream_is_done(fake, stream):
    x, values = Managed.on(stream), np.arange(8, dtype="f4")
    target = rk.empty(7, device="cpu")
    uses = [
        lambda: rk.add(x[1:], values[:7] * 0, device="cpu"),
        lambda: rk.identity(values[1:], out=x[1:], device="cpu"),
        lambda: rk.to_device(x[1:], "cpu"),
        lambda: target.__setitem__(..., x[1:]) or target,
    ]
    for use in uses:
        write = fake.launch(stream or 0)
        assert np.asarray(use()).tolist() == values[1:].tolist()
        assert write in fake.finished
    assert type(uses[0]()) is np.ndarray


def test_managed_memory_beside_a_device_array_is_used_in_place(fake, monkeypatch):
    x, addresses, launch = Managed.on(SIDE), [], fake.cuLaunchKernelEx

    def spy(config, function, parameters, extra):
        block = ctypes.c_void_p.from_address(parameters).value
        addresses.extend((ctypes.c_uint64 * 3).from_address(block))
        return launch(config, function, parameters, extra)

    monkeypatch.setattr(fake, "cuLaunchKernelEx", spy)
    write = fake.launch(SIDE)
    assert isinstance(rk.fuse("a + b")(rk.empty(5), x[1:][2:]), rk.DeviceArray)
    assert x[3:].ctypes.data in addresses
    assert (write in fake.before[-1], fake.finished) == (True, set())
    with refused(ValueError, "a host array"):
        rk.add(rk.empty(8), x + 1)
