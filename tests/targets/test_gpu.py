"""What only a GPU shows: contexts, and the device arrays of other libraries."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtckern as rk
from rtckern.targets.cuda.driver import call
from rtckern.targets.cuda.gpu import gpu
from tests.support.gpu_fixtures import ZEROS, Interface
from tests.support.helpers import BF16, assert_same, on_device, refused, run_python, sample
from tests.support.norms import check_layer_norm, layer_norm

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on_the_gpu")]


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
    [(planned,)] = kernel._dispatcher.planner._exact.values()
    assert len(planned.executable.kernels) >= 2
    for code in planned.executable.kernels:
        _, size = call("cuFuncGetParamInfo", code.functions[gpu(0), False].handle, 0)
        assert size == code.packing.size


def test_cupy_arrays(cupy):
    for dtype in ("f4", BF16):
        x = sample((30, 40), dtype)
        moved = cupy.asarray(x)
        for view in (
            lambda a: a,
            lambda a: a.T,
            lambda a: a[::-1, 1:],
            lambda a: a[:0],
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

    check_layer_norm(rk.fuse(layer_norm), place, lambda a: a.compute().get())
    x, row = sample((40, 30), "i4"), sample(30, "i4")
    assert_same(rk.fuse(lambda x: x.max(0) + row)(place(x)).compute().get(), x.max(0) + row)
    np.testing.assert_allclose(rk.mean(place(x), axis=0).compute().get(), x.mean(0), rtol=1e-15)


def test_other_libraries_device_arrays_in_a_closure_are_operands(torch, cupy):
    for array in (torch.ones(4, device="cuda"), cupy.ones(4)):
        kernel = rk.fuse(lambda x: array * x)  # noqa: B023
        for value in (2, 3, 4):
            array[:] = value
            assert kernel(array + 1).tolist() == [value * (value + 1)] * 4
        with refused(ValueError, "must be in one place"):
            kernel(np.ones(4))


def test_the_first_array_decides_the_kind(torch, cupy):
    tensor, array, ours = (
        torch.ones(9, device="cuda"),
        cupy.ones(9, "f4"),
        on_device(np.ones(9, "f4")),
    )
    for first, second in [(tensor, array), (array, ours), (ours, tensor)] * 2:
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


def test_calls_in_a_green_context(torch):
    if not hasattr(torch.cuda, "GreenContext"):
        pytest.skip("this torch has no green contexts")
    done = run_python("""
        import torch
        rows = torch.randn(8, 800_000, device="cuda")
        x, softmax = torch.zeros(1 << 20, device="cuda"), rk.fuse("softmax(x)")
        for _ in range(3):
            softmax(rows), rk.add(x, 1)
        torch.cuda.synchronize()
        part = torch.cuda.GreenContext.create(num_sms=16, device_id=0)
        part.set_context()
        for step in range(1, 6):
            torch.cuda._sleep(20_000_000)
            x += 1
            assert rk.fuse(f"x * {step}")(x).min().item() == step * step
            torch.cuda._sleep(20_000_000)
            assert rk.add(x * 2, 1).min().item() == 2 * step + 1
            torch.testing.assert_close(softmax(rows), rows.softmax(-1))
        part.pop_context()
        torch.testing.assert_close(softmax(rows), rows.softmax(-1))
        print("right")
    """)
    assert done.stdout == "right\n"
