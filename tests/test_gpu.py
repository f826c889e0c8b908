"""What only a GPU shows: streams, graphs, contexts, memory, and CuPy and Numba."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtckern as rk
from rtckern.targets.cuda import streams
from rtckern.targets.cuda.driver import bindings, call
from rtckern.targets.cuda.gpu import gpu
from rtckern.targets.cuda.staging import STAGING_BYTES
from tests.helpers import BF16, assert_same, on_device, refused, run_python, sample
from tests.norms import check_layer_norm, layer_norm

pytestmark = pytest.mark.gpu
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


@pytest.fixture(autouse=True)
def _on_the_gpu(monkeypatch):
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


class Interface:
    """A producer of `__cuda_array_interface__` alone, that works on `stream`."""

    def __init__(self, array, **changes):
        self.array = array
        self.__cuda_array_interface__ = {**array.__cuda_array_interface__, **changes}


def test_a_call_waits_for_another_streams_operand(cupy, slow_fill, expect):
    side, x = cupy.cuda.Stream(non_blocking=True), cupy.asarray(ZEROS)
    first = on_device(ZEROS)

    def scenario():
        x.fill(0)
        rk.synchronize()
        slow_fill(x.data.ptr, 3, side.ptr)
        return rk.add(first, Interface(x, stream=side.ptr)).to_numpy()

    expect(scenario, 3)


def test_an_operands_stream_waits_for_the_call(cupy, slow_fill, expect):
    side, ours = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    x, other = cupy.asarray(ZEROS), cupy.asarray(ZEROS)

    def scenario():
        with side:
            x.fill(1)
            rk.synchronize()
            slow_fill(other.data.ptr, 0, ours.ptr)
            result = rk.add(x, 1, stream=ours)
            x.fill(50)
        rk.synchronize()
        return result.get()

    expect(scenario, 2)


def test_a_device_array_follows_its_streams(cupy, slow_fill, expect):
    first, second = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)
    other = cupy.asarray(ZEROS)

    def scenario():
        x = on_device(ZEROS)
        rk.synchronize()
        slow_fill(other.data.ptr, 0, first.ptr)
        rk.add(x, 1, out=x, stream=first)
        rk.mul(x, 5, out=x, stream=second.ptr)
        return (x + 1).to_numpy()

    expect(scenario, 6)


def test_a_buffer_is_not_reused_while_a_kernel_may_read_it(cupy, slow_fill, expect):
    side, other = cupy.cuda.Stream(non_blocking=True), cupy.asarray(ZEROS)
    ones = np.ones(5000, "f4")

    def scenario():
        x = on_device(ones)
        rk.synchronize()
        slow_fill(other.data.ptr, 0, side.ptr)
        result, address = rk.add(x, 1, stream=side), x._pointer
        del x
        fresh = [rk.identity(9.0, out=rk.empty(5000)) for _ in range(8)]
        assert address in [it._pointer for it in fresh]
        rk.synchronize()
        return result.to_numpy()

    expect(scenario, 2)


def test_an_exported_buffer_is_not_reused_at_once(torch):
    x = on_device(np.ones(777, "f4"))
    address = torch.from_dlpack(x).data_ptr()
    del x
    gc.collect()
    assert address not in [it._pointer for it in [rk.empty(777) for _ in range(8)]]


def test_the_launch_goes_to_the_current_stream_without_a_host_wait(torch, cupy, slow_fill):
    tensor, array = torch.zeros(4096, device="cuda"), cupy.zeros(4096, "f4")
    for x in (tensor, array):
        rk.add(x, 1, out=x)
    torch_side, cupy_side = torch.cuda.Stream(), cupy.cuda.Stream(non_blocking=True)
    rk.synchronize()
    with torch.cuda.stream(torch_side), cupy_side:
        slow_fill(tensor.data_ptr(), 3, torch_side.cuda_stream, 1_000_000_000)
        slow_fill(array.data.ptr, 3, cupy_side.ptr, 1_000_000_000)
        for x in (tensor, array):
            rk.add(x, 1, out=x)
        assert not torch_side.query()
        assert not cupy_side.done
    rk.synchronize()
    assert tensor.eq(4).all()
    assert (array == 4).all()


def test_an_overlapping_launch_waits_for_its_predecessor(cupy, slow_fill):
    x = cupy.asarray(ZEROS)
    for value in range(20):
        slow_fill(x.data.ptr, value, cycles=200_000)
        assert (rk.add(x, 1) == value + 1).all()


def test_torch_captures_and_replays(torch):
    x, offset = (
        torch.zeros(300, 700, device="cuda"),
        torch.zeros((), dtype=torch.int64, device="cuda"),
    )
    own, graph = on_device(ZEROS), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # every kernel is loaded during the capture
        y, total = rk.apply("t = x + 1.125; t, sum(t)", x)
        noise = rk.apply("rand(7, offset) + 0.0", offset, shape=100)
        rk.add(offset, 100, out=offset)
        captured = rk.add(own, 2.125, stream=torch.cuda.current_stream())
        address = captured._pointer
        del captured
        gc.collect()
    for turn in range(3):
        x.fill_(turn)
        graph.replay()
        assert y.eq(turn + 1.125).all()
        assert total.item() == (turn + 1.125) * x.numel()
        assert_same(noise.cpu(), rk.uniform(100, seed=7, offset=100 * turn).to_numpy())
    assert address not in [it._pointer for it in [rk.empty(4096) for _ in range(8)]]


def test_cupy_captures_and_replays(cupy, slow_fill):
    x, side = cupy.asarray(ZEROS), cupy.cuda.Stream(non_blocking=True)
    rk.add(x, 1, out=x)
    rk.synchronize()
    with side:
        side.begin_capture()
        slow_fill(x.data.ptr, 3, side.ptr, 200_000)
        rk.add(x, 1, out=x)
        rk.apply("x * 1.0 + 0", x, out=x)
        graph = side.end_capture()
    assert (x == 1).all()
    graph.launch(side)
    side.synchronize()
    assert (x == 4).all()


def test_a_warm_launch_as_a_threads_first_cuda_call():
    x = on_device(ZEROS)
    rk.add(x, 1)
    with ThreadPoolExecutor(1) as pool:
        assert_same(pool.submit(rk.add, x, 1).result(), ZEROS + 1)


def test_the_callers_own_context_is_left_current():
    x = on_device(ZEROS)
    rk.add(x, 1)
    try:
        other = call("cuCtxCreate", None, 0, 0)
    except TypeError:  # CUDA 12's signature
        other = call("cuCtxCreate", 0, 0)
    try:
        results = [rk.add(x, 1), rk.apply("x + 1 + 0 + 0", x), rk.add(ZEROS, 1)]
        for result in results:
            assert_same(result, ZEROS + 1)
        assert int(call("cuCtxGetCurrent")) == int(other)
    finally:
        call("cuCtxDestroy", other)


def test_out_of_memory_leaves_the_process_working():
    x = on_device(ZEROS)
    with refused(MemoryError, "no room"):
        rk.add(rk.from_pointer(x._pointer, (1 << 20, 1 << 20), "float32", (0, 0)), 1)
    assert_same(x + 1, ZEROS + 1)


def test_use_after_a_fork_is_a_clear_error():
    done = run_python("""
        import os
        x = rk.to_device(np.ones(9))
        x + 1
        if not os.fork():
            for attempt in (lambda: x + 1, lambda: rk.exp(np.ones(9))):
                try:
                    attempt()
                except rk.Error as error:
                    print(error, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert done.stdout.count("'spawn'") == 2


def test_the_argument_block_has_the_kernels_size():
    x = on_device(sample((70, 90), "f2"))
    kernel = rk.fuse("t = x * s + n; t + z, mean(t, 0), mean(t * w)")
    kernel(x[:, 1:], 1.0, np.int8(1), 1j, np.complex128(1))
    [(planned,)] = kernel._dispatcher.planner._planned.values()
    launches = planned.executable.load(gpu(0)).launches
    assert len(launches) >= 2
    for launchers, *_ in launches:
        launcher = launchers.make()
        _, size = call("cuFuncGetParamInfo", launcher._function.handle, 0)
        assert size == len(launcher.parameter)


def test_host_arrays_need_no_device_memory_of_their_size(monkeypatch):
    x, asked, allocate = np.ones(1 << 27, "f4"), [], bindings().cuMemAlloc
    monkeypatch.setattr(bindings(), "cuMemAlloc", lambda size: asked.append(size) or allocate(size))
    assert rk.add(x, 1).min() == 2
    assert sum(asked) <= 16 * STAGING_BYTES


def test_cupy_arrays(cupy):
    for dtype in ("f4", BF16):
        x = sample((30, 40), dtype)
        moved = cupy.asarray(x)
        for view in (
            lambda it: it,
            lambda it: it.T,
            lambda it: it[::-1, 1:],
            lambda it: it[:0],
        ) * 2:
            result = rk.add(view(moved), view(moved))
            assert isinstance(result, cupy.ndarray)
            assert_same(result.get(order="A"), view(x) + view(x))
    assert rk.add(moved.T, 1).flags.f_contiguous


def test_layer_norm_on_cupy_arrays(cupy):
    check_layer_norm(rk.fuse(layer_norm), cupy.asarray, cupy.asnumpy)


def test_dask_arrays_of_cupy_chunks(cupy):
    da = pytest.importorskip("dask.array")

    def place(array):
        return da.from_array(cupy.asarray(array), chunks=17, asarray=False)

    check_layer_norm(rk.fuse(layer_norm), place, lambda it: it.compute().get())
    x, row = sample((40, 30), "i4"), sample(30, "i4")
    assert_same(rk.fuse(lambda x: x.max(0) + row)(place(x)).compute().get(), x.max(0) + row)


def test_other_libraries_device_arrays_are_no_constants(torch, cupy):
    for array in (torch.ones(4, device="cuda"), cupy.ones(4)):
        for function in (lambda x: x * array, lambda x: array * x):  # noqa: B023
            with refused(TypeError, "^a fused function met.*device array.*make it a parameter"):
                rk.fuse(function)


def test_several_launches_and_a_constant_replay_from_a_graph(torch):
    row = sample(30, "f4")
    kernel = rk.fuse(lambda x: x - x.max(0) + row)
    x, graph = torch.zeros(500, 30, device="cuda"), torch.cuda.CUDAGraph()
    kernel(x)
    with torch.cuda.graph(graph):
        results = [kernel(x) for _ in range(3)]
    values = sample((500, 30), "f4")
    x.copy_(torch.from_numpy(values))
    graph.replay()
    for result in results:
        assert_same(result.cpu().numpy(), values - values.max(0) + row)


def test_the_first_array_decides_the_kind(torch, cupy):
    tensor, array, own = (
        torch.ones(9, device="cuda"),
        cupy.ones(9, "f4"),
        on_device(np.ones(9, "f4")),
    )
    for first, second in [(tensor, array), (array, own), (own, tensor)] * 2:
        result = rk.add(first, second)
        assert type(result) is type(first)
        assert float(result.sum()) == 18
    assert type(rk.apply("a, a", tensor, out=(None, array))[0]) is cupy.ndarray


def test_other_libraries_take_a_device_array(torch, cupy):
    x = sample((4, 6), "f4")
    moved = on_device(x)
    assert_same(cupy.asarray(moved[::-1].T).get(), x[::-1].T)
    assert_same(cupy.from_dlpack(moved[1:]).get(), x[1:])
    assert_same(torch.as_tensor(moved, device="cuda").cpu(), x)
    assert_same(np.from_dlpack(moved, device="cpu"), x)


def test_any_cuda_array_interface(cupy):
    x = cupy.arange(6.0)
    assert_same(rk.add(Interface(x[::-2], stream=None), 1), [6.0, 4, 2])
    assert_same(rk.add(Interface(x[:0], data=(0, False)), 1), np.zeros(0))
    with refused(ValueError, "read-only"):
        rk.exp(x, out=Interface(x, data=(x.data.ptr, True)))
    with refused(TypeError, "mask"):
        rk.exp(Interface(x, mask=x))
    with refused(ValueError, "on no GPU"):
        rk.exp(Interface(x, data=(ZEROS.ctypes.data, False)))


def test_numba_arrays():
    numba_cuda = pytest.importorskip("numba.cuda")
    x = sample((5, 6), "f4")
    stream = numba_cuda.stream()
    moved = numba_cuda.to_device(x, stream=stream)
    assert_same(rk.add(moved[1:], numba_cuda.to_device(x[0])), x[1:] + x[0])
    rk.mul(moved, 2, out=moved)
    assert_same(moved.copy_to_host(), x * 2)
    assert_same(numba_cuda.as_cuda_array(on_device(x)).copy_to_host(), x)


def test_a_jax_input_outlives_the_kernel_and_its_result_waits(slow_fill, cupy):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    other = cupy.asarray(ZEROS)
    for _ in range(2):
        x = jax.numpy.ones(4096)
        slow_fill(other.data.ptr, 0)
        result = rk.add(x, 1)
        del x
        litter = [jax.numpy.full(4096, 50.0) for _ in range(8)]
        assert_same(result * 1, ZEROS + 2)
    assert len(litter) == 8
