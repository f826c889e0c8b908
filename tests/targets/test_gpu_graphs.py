"""Calls that are captured in a CUDA graph, and calls beside a capture."""

import gc
import time
import weakref

import pytest

import rtckern as rk
from tests.support.gpu_fixtures import ZEROS, capturing
from tests.support.helpers import assert_same, on_device, refused, run_python, sample

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on_the_gpu")]


def test_torch_captures_and_replays(torch):
    x, offset = (
        torch.zeros(300, 700, device="cuda"),
        torch.zeros((), dtype=torch.int64, device="cuda"),
    )
    ours, graph = on_device(ZEROS), torch.cuda.CUDAGraph()
    with capturing(graph):  # every kernel is loaded during the capture
        y, total = rk.apply("t = x + 1.125; t, sum(t)", x)
        noise = rk.apply("rand(7, offset) + 0.0", offset, shape=100)
        rk.add(offset, 100, out=offset)
        captured = rk.add(ours, 2.125, stream=torch.cuda.current_stream())
        address = captured._pointer
        del captured
        gc.collect()
    for turn in range(3):
        x.fill_(turn)
        graph.replay()
        assert y.eq(turn + 1.125).all()
        assert total.item() == (turn + 1.125) * x.numel()
        assert_same(noise.cpu(), rk.uniform(100, seed=7, offset=100 * turn).to_numpy())
    assert address not in [other._pointer for other in [rk.empty(4096) for _ in range(8)]]


def test_a_loop_that_watches_for_ctrl_c_is_loaded_during_a_capture(torch):
    """Its module has variables in the device's memory."""
    kernel = rk.fuse(lambda x, count: rk.fori_loop(0, count, lambda _, y: y + 3, x))
    x, graph = torch.zeros(100, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with capturing(graph):
        y = kernel(x, 100_000)
    graph.replay()
    assert y.eq(300_000).all()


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


def test_several_launches_and_a_constant_replay_from_a_graph(torch):
    row = sample(30, "f4")
    kernel = rk.fuse(lambda x: x - x.max(0) + row)
    x, graph = torch.zeros(500, 30, device="cuda"), torch.cuda.CUDAGraph()
    kernel(x)
    with capturing(graph):
        results = [kernel(x) for _ in range(3)]
    values = sample((500, 30), "f4")
    x.copy_(torch.from_numpy(values))
    graph.replay()
    for result in results:
        assert_same(result.cpu().numpy(), values - values.max(0) + row)


def test_an_operands_stream_is_ordered_within_a_capture(torch, slow_fill):
    x, y = torch.zeros(2, 4096, device="cuda")
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    slow_fill(x.data_ptr(), 0, cycles=0)
    with capturing(graph):
        main = torch.cuda.current_stream()
        rk.add(x, 1, out=y, stream=side)
        slow_fill(x.data_ptr(), 3, main.cuda_stream)
        rk.add(x, 1, out=y, stream=side)
        main.wait_stream(side)
    graph.replay()
    assert y.eq(4).all()


def test_a_device_array_follows_its_streams_within_a_capture(torch, slow_fill):
    x, other = on_device(ZEROS), torch.zeros(4096, device="cuda")
    graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    slow_fill(other.data_ptr(), 0, cycles=0)
    with capturing(graph):
        main = torch.cuda.current_stream()
        side.wait_stream(main)
        slow_fill(other.data_ptr(), 0, main.cuda_stream)
        rk.add(x, 1, out=x, stream=main)
        rk.mul(x, 5, out=x, stream=side)
        main.wait_stream(side)
    graph.replay()
    assert_same(x, ZEROS + 5)


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_a_replay_leaves_cupys_later_arrays_alone(cupy, earlier_calls):
    kernel, side = rk.fuse("sum(x)"), cupy.cuda.Stream(non_blocking=True)
    with side:
        x = cupy.ones(1 << 24, "i4")
        for _ in range(earlier_calls):
            kernel(x)
        side.synchronize()
        side.begin_capture()
        total = kernel(x)
        graph = side.end_capture()
        strangers = [cupy.full(128 << power, 7, "i4") for power in range(10) for _ in range(8)]
        graph.launch(side)
        assert int(total) == 1 << 24
        assert all(bool((stranger == 7).all()) for stranger in strangers)


@pytest.mark.usefixtures("torch")
def test_another_thread_leaves_a_capture_alone():
    """Only torch's default mode restricts other threads, and it needs a process without JAX."""
    run_python("""
        import gc, torch
        from concurrent.futures import ThreadPoolExecutor
        from functools import partial
        from rtckern.runtime import binaries
        from rtckern.targets.cuda import gpu
        from tests.support.helpers import assert_same

        binaries.remember = partial(binaries.remember, limit=1)
        gpu._MOST_RETIRED_MODULES = 1
        x, own = torch.zeros(9, device="cuda"), rk.to_device(np.zeros(4096, "f4"))

        def keep_house():
            for number in range(5):
                rk.fuse(f"x + {number}")(own, out=own)
                gc.collect()
            for _ in range(1100):
                rk.empty(8).__dlpack__(stream=-1)
            rk.release_memory()
            own.__dlpack__(stream=-1)  # so that a download has to wait for every stream
            return own.to_numpy(), rk.add(np.ones(9), 1)

        graph = torch.cuda.CUDAGraph()
        with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
            x += 1
            from_device, from_host = pool.submit(keep_house).result()
            x += 1
        graph.replay()
        assert x.eq(2).all()
        assert_same(from_device, np.full(4096, 10, "f4"))
        assert_same(from_host, np.full(9, 2.0))
    """)


def reuse_freed_memory():
    gc.collect()
    return [rk.full(size, 7.0, "f4") for size in (30, 4096) for _ in range(8)]


@pytest.mark.parametrize("earlier_calls", [1, 3])
def test_a_captured_foreach_keeps_its_constants(torch, earlier_calls):
    row = sample(30, "f4")
    kernel, arrays = rk.fuse(lambda x: x + row), list(torch.zeros(2, 30, device="cuda"))
    for _ in range(earlier_calls):
        kernel.foreach(arrays)
    with capturing(graph := torch.cuda.CUDAGraph()):
        results = kernel.foreach(arrays)
    del kernel
    strangers = reuse_freed_memory()
    rk.synchronize()
    graph.replay()
    assert_same(results[1].cpu(), row)
    assert all(bool((stranger == 7).all()) for stranger in strangers)


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_a_call_on_device_arrays_joins_torchs_capture(torch, earlier_calls):
    x, y = on_device(ZEROS, ZEROS)
    count = rk.fuse("x += 1")
    for _ in range(earlier_calls):
        count(x), count.foreach([y])
    with capturing(graph := torch.cuda.CUDAGraph()):
        count(x), count.foreach([y])
    assert_same(x, ZEROS + earlier_calls)
    graph.replay(), graph.replay()
    assert_same(x + y, ZEROS + 2 * earlier_calls + 4)


def test_cupys_capture_takes_device_arrays_and_refuses_a_fresh_seed(cupy):
    ours, x, side = on_device(ZEROS), cupy.ones(8), cupy.cuda.Stream(non_blocking=True)
    for _ in range(3):
        rk.dropout(x, 0.5)
    rk.synchronize()
    with side:
        side.begin_capture()
        ours += 1
        with refused(rk.Error, "seed"):
            rk.dropout(x, 0.5)
        graph = side.end_capture()
    graph.launch(side), graph.launch(side)
    assert_same(ours, ZEROS + 2)


def test_memory_goes_with_the_graph_that_used_it(torch):
    x = on_device(ZEROS)
    with capturing(graph := torch.cuda.CUDAGraph()):
        block = weakref.ref((x + 1)._block)
    address = block().address
    graph.replay()
    rk.synchronize()
    assert address not in [other._pointer for other in reuse_freed_memory()]
    del graph
    for _ in range(500):  # CUDA tells of a graph's end from a thread of its own
        rk.synchronize()
        rk.release_memory()
        if block() is None:
            break
        time.sleep(0.01)
    assert block() is None
