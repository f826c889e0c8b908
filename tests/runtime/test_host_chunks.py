"""Host arrays that go through a GPU in chunks. Without one, buffers in host memory stand in."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime import context, execute, host_chunks
from rtckern.targets.cpu.device import CPU, Cpu
from rtckern.targets.cuda.staging import STAGING_BYTES
from tests.support.helpers import assert_same, sample, ulp_distance
from tests.support.layouts import LAYOUTS
from tests.support.norms import check_layer_norm, layer_norm, softmax
from tests.support.sorting import EACH_WAY


class HostStagingBuffer:
    stream = 0

    def __init__(self):
        self.host, self._device = np.zeros(STAGING_BYTES, "u1"), np.zeros(2 * STAGING_BYTES, "u1")
        self.address = self._device.ctypes.data

    def send(self, start, end):
        self._device[start:end] = self.host[start:end]

    def receive(self, start, end):
        self.host[start:end] = self._device[start:end]


@pytest.fixture(autouse=True)
def _chunked(target, monkeypatch):
    if target == "cpu":
        monkeypatch.setattr(context, "Gpu", Cpu)
        monkeypatch.setattr(
            CPU, "staging", SimpleNamespace(take=lambda: nullcontext(HostStagingBuffer())), False
        )


def test_slices_go_through_in_chunks(monkeypatch):
    def step(u, v):
        u[1:-1] += u[2:] - u[:-2]
        v[::-1, ::2] = u.T[:-1, 1::2]
        return np.diff(u, axis=1).max(0)

    u, out = sample((3000, 2001), "i4"), np.zeros((2000, 3000), "i4")
    arrays = u.copy(), out.copy()
    with monkeypatch.context() as patch:
        patch.setattr(execute, "uploaded", None)
        assert_same(rk.apply("sum(u[2:, ::-1] - u[:-2], 0)", u), (u[2:, ::-1] - u[:-2]).sum(0))
    assert_same(rk.fuse(step)(*arrays), step(u, out))
    for actual, wanted in zip(arrays, (u, out), strict=True):
        assert_same(actual, wanted)


def test_what_cannot_be_chunked_goes_whole():
    def function(x, i):
        x[i] = 0
        return np.roll(x, 1, 0), x.T[i] * 2

    x, i = sample((300, 400), "i2"), np.array([5, -1])
    given, out = x.copy(), np.zeros((300, 800), "i2")[:, ::2]
    first, second = rk.fuse(function)(given, i, out=(out, None))
    assert first is out
    for actual, wanted in zip((first, second, given), (*function(x, i), x), strict=True):
        assert_same(actual, wanted)


@pytest.mark.slow
def test_host_arrays_go_through_in_chunks(tmp_path):
    shape = (37, 500, 1001)
    x = np.memmap(tmp_path / "x.bin", "i4", "w+", shape=shape)
    x[:] = sample(shape, "i4")
    row = sample(1001, "i2")
    assert x.nbytes > 8 * STAGING_BYTES
    for view in (x, x[::-1, 1:].transpose(1, 0, 2)):
        total, where, noise = rk.apply("x + row, index(0) * 1000 + index(1), rand(3)", view, row)
        assert_same(total, view + row)
        assert_same(
            where[..., 7], np.add.outer(np.arange(view.shape[0]) * 1000, np.arange(view.shape[1]))
        )
        assert_same(noise, rk.uniform(view.shape, seed=3).to_numpy())
    for axis in (None, 0, 2, (0, 1)):
        total, mean, doubled = rk.apply(f"sum(x, {axis}), mean(x, {axis}), x * 2", x)
        assert_same(total, x.sum(axis, dtype="i8"))
        assert_same(mean, x.mean(axis))
        assert_same(doubled, x * 2)
        assert_same(rk.apply(f"mean(x > 0, {axis})", x), (x > 0).mean(axis))
    expected = x + row
    rk.identity(row, out=x, accumulate=True)
    assert_same(x, expected)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 2_500_001), (2_500_001, 3), (300, 20_011)], ids=str)
def test_reductions_that_span_chunks(shape):
    x = np.abs(sample(shape, "f2"))
    for array in (x, x.T):
        for axis in (0, 1):
            top, mean = rk.apply(f"amax(x, {axis}), mean(x, {axis}, keepdims=True)", array)
            wide = array.astype("f8")
            assert_same(top, wide.max(axis).astype("f2"))
            assert ulp_distance(mean, wide.mean(axis, keepdims=True)).max() <= 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_in_tiny_chunks(layout, monkeypatch):
    monkeypatch.setattr(host_chunks, "STAGING_BYTES", 24 << 10)
    a, b, out = (view(sample(shape, "i4", n)) for n, (shape, view) in enumerate(LAYOUTS[layout]))
    expected = out + (a - b)
    rk.sub(a, b, out=out, accumulate=True)
    assert_same(out, expected)
    assert_same(rk.apply("sum(a - b, axis=0)", a, b), (a - b).sum(0))


def test_a_gradient_of_several_stages_in_tiny_chunks(monkeypatch):
    monkeypatch.setattr(host_chunks, "STAGING_BYTES", 24 << 10)
    x, row = sample((700, 30), "i1").astype("f8"), sample(30, "i1").astype("f8")
    dx, drow = rk.fuse("sum(x * row, axis=1), 2 * row").grad()(x, row, x[:, 0], row)
    assert_same(dx, x[:, :1] * row, signed_zeros=False)
    assert_same(drow, (x[:, :1] * x).sum(0) + 2 * row)


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(700, 30), (3, 9001)], ids=str)
def test_reductions_in_the_middle_in_tiny_chunks(shape, monkeypatch):
    monkeypatch.setattr(host_chunks, "STAGING_BYTES", 24 << 10)
    check_layer_norm(rk.fuse(layer_norm), np.asarray, np.asarray, shape)
    x, row = sample(shape, "i4"), sample(shape[1], "i4")
    for axis in (0, 1, None):
        assert_same(rk.argmax(x, axis), x.argmax(axis))
        np.testing.assert_allclose(rk.var(x, axis), x.var(axis), rtol=1e-13)
    kernel = rk.fuse(lambda x: (x - x.max(0) + row, x.sum() * 0.25))
    first, second = kernel(x, out_dtype=(None, "int32"))
    assert_same(first, x - x.max(0) + row)
    assert_same(second, (x.sum() * 0.25).astype("i4"))


def test_the_chunks_of_a_dask_chunk_count_on_from_its_start():
    da = pytest.importorskip("dask.array")
    x = sample((20, 30), "i4")
    lazy = da.from_array(x, (7, 8))
    assert_same(
        rk.apply("x + 30 * index(0) + index(1)", lazy).compute(), x + np.arange(600).reshape(20, 30)
    )
    assert_same(rk.argmax(lazy, 1).compute(), x.argmax(1))


def test_a_dask_chunk_whose_rows_fit_no_staging_buffer():
    da = pytest.importorskip("dask.array")
    x = sample((2, STAGING_BYTES // 4), "i4")
    lazy = rk.fuse("cumsum(x + index(0), 1)")(da.from_array(x, (1, -1)))
    assert_same(lazy.compute(), np.cumsum(x + np.arange(2)[:, None], 1))


def test_whole_rows_cross_the_bus_once(monkeypatch):
    launched = []
    monkeypatch.setattr(host_chunks._Conveyor, "run", lambda self: launched.append(self))
    rk.softmax(np.zeros((5000, 1000), "f4"))
    assert len(launched) == 1


@pytest.mark.slow
def test_a_softmax_in_place_in_a_file(tmp_path):
    x = np.memmap(tmp_path / "x.bin", "f4", "w+", shape=(3000, 5001))
    x[:] = sample(x.shape, "f4")
    expected = softmax(x.astype("f8"), 0)
    rk.fuse(softmax)(x, 0, out=x)
    np.testing.assert_allclose(x, expected, rtol=1e-5)


@pytest.mark.parametrize(("shape", "axis"), [((900, 3001), 1), ((900, 3001), 0), ((3_000_001,), 0)])
def test_scans_are_never_cut(shape, axis):
    x = sample(shape, "i4")
    assert_same(rk.cumsum(x, axis), np.cumsum(x, axis))


@pytest.mark.parametrize("shape", [(6000, 500), (20, 9000)])
@pytest.mark.parametrize("name", EACH_WAY)
def test_sorts_get_whole_rows(name, shape):
    x = sample(shape, "f4")
    assert_same(rk.fuse(EACH_WAY[name])(x), EACH_WAY[name](x))
