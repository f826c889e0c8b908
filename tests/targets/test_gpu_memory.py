"""How long a GPU's memory and code live, and what happens when memory runs out."""

import gc

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime import binaries
from rtckern.targets.cuda import gpu
from rtckern.targets.cuda.driver import bindings
from rtckern.targets.cuda.staging import STAGING_BYTES
from tests.support.gpu_fixtures import ZEROS
from tests.support.helpers import assert_same, on_device, refused

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on_the_gpu")]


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
        assert address in [other._pointer for other in fresh]
        rk.synchronize()
        return result.to_numpy()

    expect(scenario, 2)


def test_an_exported_buffer_is_not_reused_at_once(torch):
    x = on_device(np.ones(777, "f4"))
    address = torch.from_dlpack(x).data_ptr()
    del x
    gc.collect()
    assert address not in [other._pointer for other in [rk.empty(777) for _ in range(8)]]


@pytest.mark.parametrize("is_donated", [False, True])
@pytest.mark.parametrize("has_stream", [False, True])
def test_a_jax_input_outlives_the_kernel_and_its_result_waits(
    slow_fill, cupy, is_donated, has_stream
):
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    other, side = cupy.asarray(ZEROS), cupy.cuda.Stream(non_blocking=True)
    overwrite = jax.jit(lambda a: a * 50, donate_argnums=0)
    for _ in range(3):
        x = jax.numpy.ones(4096) * 1
        slow_fill(other.data.ptr, 0, side.ptr)
        result = rk.add(x, 1, stream=side.ptr if has_stream else None)
        if is_donated:
            overwrite(x)
            assert x.is_deleted()
        del x
        litter = [jax.numpy.full(4096, 50.0) for _ in range(8)]
        assert_same(result * 1, ZEROS + 2)
    side.synchronize()
    assert len(litter) == 8


def test_out_of_memory_leaves_the_process_working():
    x = on_device(ZEROS)
    with refused(MemoryError, "no room"):
        rk.add(rk.from_pointer(x._pointer, (1 << 20, 1 << 20), "float32", (0, 0)), 1)
    assert_same(x + 1, ZEROS + 1)


def test_host_arrays_need_no_device_memory_of_their_size(monkeypatch):
    x, asked, allocate = np.ones(1 << 27, "f4"), [], bindings().cuMemAlloc
    monkeypatch.setattr(bindings(), "cuMemAlloc", lambda size: asked.append(size) or allocate(size))
    assert rk.add(x, 1).min() == 2
    assert sum(asked) <= 16 * STAGING_BYTES


def test_exported_memory_outlives_work_on_a_stream_that_we_never_saw(torch, slow_fill):
    side, other = torch.cuda.Stream(), torch.zeros(4096, device="cuda")
    for _ in range(2):  # the first round loads kernels, which may synchronise
        tensor = torch.from_dlpack(on_device(ZEROS + 1))
        rk.synchronize()
        with torch.cuda.stream(side):
            slow_fill(other.data_ptr(), 0, side.cuda_stream)
            result = tensor + 1
        del tensor
        gc.collect()
        rk.release_memory()
        litter = [rk.identity(9.0, out=rk.empty(4096)) for _ in range(8)]
        rk.synchronize()
        assert result.eq(2).all()
        assert_same(litter[0], ZEROS + 9)


def test_a_download_of_exported_memory_waits_for_a_stream_that_we_never_saw(torch, slow_fill):
    x, side = on_device(ZEROS), torch.cuda.Stream()
    address = torch.from_dlpack(x).data_ptr()
    for value in (1, 2):
        slow_fill(address, value, side.cuda_stream)
        assert_same(x.to_numpy(), ZEROS + value)


def test_a_dropped_kernel_still_runs_on_its_stream(torch, slow_fill, monkeypatch):
    monkeypatch.setattr(binaries, "_functions", {})
    monkeypatch.setattr(gpu, "_MOST_RETIRED_MODULES", 0)
    side, x = torch.cuda.Stream(), torch.zeros(4096, device="cuda")
    kernel, ours = rk.fuse("x + 2.375"), on_device(ZEROS)
    kernel(x)
    rk.fuse("x * 2")(ours, stream=0)
    rk.synchronize()
    with torch.cuda.stream(side):
        slow_fill(x.data_ptr(), 3, side.cuda_stream, 1_000_000_000)
        result = kernel(x)
    del kernel
    binaries._functions.clear()
    gc.collect()
    rk.fuse("x * 2")(ours, stream=0)  # unloads what has been dropped
    rk.synchronize()
    assert result.eq(5.375).all()


def test_an_owner_outlives_the_last_kernel(cupy, slow_fill):
    kernel, other = rk.fuse("x + 1"), cupy.asarray(ZEROS)
    side = cupy.cuda.Stream(non_blocking=True)
    for _ in range(4):  # a first call, and then warm ones
        with side:  # CuPy reuses memory at once on the stream that allocated it
            owner = cupy.ones(4096, "f4")
        rk.synchronize()
        slow_fill(other.data.ptr, 0)
        result = kernel(rk.from_pointer(owner.data.ptr, 4096, "float32", owner=owner))
        del owner
        with side:
            litter = [cupy.full(4096, 50, "f4") for _ in range(8)]
        assert_same(result, ZEROS + 2)
        rk.synchronize()
        assert int(litter[0][0]) == 50


def test_a_failed_allocation_of_torchs_empties_the_pool(torch):
    pool, row = gpu.gpu(0).pool, torch.ones(1 << 20, device="cuda")
    rk.empty(1 << 20)
    assert pool.idle_bytes >= 4 << 20
    with pytest.raises(torch.OutOfMemoryError) as caught:
        rk.add(row, row[:, None])
    assert isinstance(caught.value, rk.Error)
    assert isinstance(caught.value, MemoryError)
    assert pool.idle_bytes == 0
