"""Order between a GPU's streams."""

import pytest

import rtckern as rk
from tests.support.gpu_fixtures import ZEROS, Interface
from tests.support.helpers import assert_same, on_device

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("on_the_gpu")]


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


@pytest.mark.parametrize("kind", ["managed_array", "mapped_array"])
def test_numbas_unified_memory_waits_for_its_stream(slow_fill, kind):
    numba_cuda = pytest.importorskip("numba.cuda")
    stream, ones = numba_cuda.stream(), on_device(ZEROS + 1)
    x = getattr(numba_cuda, kind)(4096, "f4", stream=stream)
    interface = x.__cuda_array_interface__
    uses = [lambda: rk.add(x[1:], 1), lambda: rk.add(ones[1:], x[1:])]
    uses += [lambda: rk.add([x[1:]], 1)[0], lambda: rk.fuse(lambda a: a + x[1:])(ones[1:])]
    for value, use in enumerate(uses * 2):
        slow_fill(interface["data"][0], value, interface["stream"])
        assert_same(use(), ZEROS[1:] + value + 1)
        stream.synchronize()


def test_streams_that_come_and_go(cupy):
    """A new stream may get the handle of a destroyed one whose work is still queued."""
    ours, x = on_device(ZEROS), cupy.asarray(ZEROS)
    rk.synchronize()
    for _ in range(300):
        with cupy.cuda.Stream(non_blocking=True):
            rk.add(x, 1, out=x)
            rk.add(ours, 1, out=ours, stream=cupy.cuda.get_current_stream())
            rk.add(x, ours, out=x)
            rk.sub(x, ours, out=x)
        assert ours[0].item() == x[0].item()
    assert_same(ours, ZEROS + 300)
