"""Dask arrays, in this process and on a cluster of worker processes."""

import numpy as np
import pytest

import rtckern as rk
from benchmarks.programs.solvers import gray_scott
from tests.support.helpers import assert_same, refused, run_python, sample
from tests.support.norms import check_layer_norm, layer_norm
from tests.support.parity import assert_alike

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")
_CLUSTER = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
X, ROW = sample((60, 50), "f4"), sample(50, "f4", 1)


def test_a_call_is_lazy_with_one_task_a_chunk(target):
    x = da.from_array(X, chunks=(20, 25))
    result = rk.apply("x * x - x / s", x, 3.0)
    assert isinstance(result, da.Array)
    assert (result.chunks, result.dtype) == (x.chunks, np.float32)
    assert len(result.dask) == len(x.dask) + x.npartitions
    assert_same(result.compute(), X * X - X / 3)


def test_broadcasts_and_several_outputs(target):
    x, row = da.from_array(X, chunks=(17, 20)), da.from_array(ROW, chunks=30)
    results = rk.apply(
        "x + row, x > column, 2 * row", x, row, X[:, :1], out_dtype=("f8", None, None)
    )
    expected = (X + ROW).astype("f8"), X[:, :1] < X, 2 * ROW
    for result, wanted in zip(da.compute(*results), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize("chunks", [(60, 50), (7, 50), (25, 13)])
def test_random_numbers_and_indices_ignore_the_chunking(target, chunks):
    kernel = rk.fuse("x * rand(seed, 5), index(0) * 100 + index(1)")
    lazy = kernel(da.from_array(X, chunks=chunks), 9)
    for result, wanted in zip(da.compute(*lazy), kernel(X, 9), strict=True):
        assert_same(result, wanted)


def test_reductions(target):
    x = da.from_array(X, chunks=(25, 13))
    total, mean, top = da.compute(
        *rk.apply("sum(x > 0), mean(x, 0, keepdims=True), amax(x, -1)", x)
    )
    assert_same(total, (X > 0).sum())
    assert_same(top, X.max(-1))
    np.testing.assert_allclose(mean, X.mean(0, keepdims=True), atol=1e-6, strict=True)


@pytest.mark.parametrize("chunks", [-1, 20, 13])
def test_reductions_in_the_middle_and_their_gradients(target, chunks):
    check_layer_norm(rk.fuse(layer_norm), lambda a: da.from_array(a, chunks), np.asarray)


def test_gradients_count_the_whole_array(target):
    x = np.arange(8.0)
    lazy, backward = da.from_array(x, chunks=2), rk.fuse("mean(x * x)").grad()
    assert_same(backward(lazy, 1.0).compute(), x / 4)
    dx, dg = da.compute(*backward.grad()(lazy, 3.0, lazy))
    assert_same(dx, 3 * x / 4)
    assert_same(dg, (x * x / 4).sum())


def test_a_total_is_converted_once(target):
    quarters = da.from_array(np.full(8, 0.25), chunks=2)
    assert_same(rk.sum(quarters, out_dtype="int32").compute(), np.int32(2))
    halves = da.from_array(np.float16([60_000, 60_000, -60_000, -59_968]), chunks=2)
    assert_same(rk.sum(halves).compute(), np.float16(32))


@pytest.mark.filterwarnings("error::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("text", ["imag(z)", "imag(roll(z, 1, 0))", "imag(z.reshape(50, 60))"])
def test_a_real_result_of_complex_chunks_warns_of_nothing(target, text):
    z = (ROW + 1j * X).astype("c8")
    assert_same(rk.apply(text, da.from_array(z, 20)).compute(), eval(text, vars(np), {"z": z}))


@pytest.mark.slow
def test_constants_scalars_and_odd_chunks(target):
    x = sample((9, 9), "i4")
    lazy = da.from_array(x.astype(">i4"), chunks=((4, 0, 5), (1, 8)))

    def function(x, k):
        return x - x.max(1) * k + np.arange(9), np.ones_like(x).sum(0), x.sum() + k, k * 2

    results = rk.fuse(function)(lazy, lazy[0, 0])
    for result, wanted in zip(da.compute(*results), function(x, x[0, 0]), strict=True):
        assert_same(result, wanted)
    assert_same(rk.apply("x, k + 1", lazy, 2.0)[1].compute(), np.float64(3))
    assert_same(rk.sum(lazy[:0], 0).compute(), np.zeros(9, "i8"))


def test_mistakes_show_before_anything_is_computed():
    x = da.from_array(X, chunks=20)
    with refused(ValueError, "do not broadcast"):
        rk.add(x, X.T)
    with refused(ValueError, "lazy"):
        rk.add(x, 1, out=X)
    with refused(ValueError, "compute_chunk_sizes"):
        rk.exp(x[x > 0])


@pytest.mark.slow
def test_worker_processes_share_one_cache(target, cache_dir):
    distributed = pytest.importorskip("distributed")
    softcap = rk.define("dask_softcap", ("x", "cap"), "cap * tanh(x / cap)")
    kernel = rk.fuse(lambda x, seed: softcap(x, 2.0) + rk.rand(seed))
    lazy = kernel(da.from_array(X, chunks=(10, 50)), 4)
    with distributed.LocalCluster(**_CLUSTER) as cluster, distributed.Client(cluster) as client:
        first, second = client.nthreads()
        results = [client.compute(lazy, workers=[first]).result()]
        results.append(client.compute(lazy + 0 * kernel(lazy, 5), workers=[second]).result())
        infos = client.run(rk.cache.info)
    assert (infos[first].misses, infos[second].misses, infos[second].hits) == (1, 0, 1)
    for result in results:
        assert_same(result, kernel(X, 4))


@pytest.mark.slow
@pytest.mark.parametrize("chunks", [(7, 30), (7, 8)], ids=str)
def test_row_programs_and_tuples(target, chunks):
    x = sample((20, 30), "i4") // 8
    lazy = da.from_array(x, chunks)
    text = "x - amax(x, 1, keepdims=True), ptp(x, 1), argmax(x, 1), argmin(x), count_nonzero(x, 0)"
    expected = x - x.max(1, keepdims=True), np.ptp(x, 1), x.argmax(1), x.argmin(), (x != 0).sum(0)
    for result, wanted in zip(rk.apply(text, lazy), expected, strict=True):
        assert_same(result.compute(), wanted)
    np.testing.assert_allclose(rk.var(lazy, 1).compute(), x.var(1), rtol=1e-13)
    tasks = [key for key in rk.softmax(lazy).dask.layers if key.startswith("rtckern")]
    assert (len(tasks) == 1) == (chunks[1] == 30)


@pytest.mark.parametrize(
    ("text", "is_chunked"),
    [
        ("x[2:, 1:-1] + x[:-2, 1:-1] - x[1:-1, 2:]", True),
        ("x.T[::-3] * row[::3, None]", True),
        ("amax(diff(x, axis=0), 0) + x[7]", True),
        ("triu(x[5:], 3)", True),
        ("roll(x, 1, 0) - pad(x, 1, 'edge')[2:, :-2]", True),
        ("amax(x.reshape(30, 2, 50), 1)", True),
        ("concatenate([x[:, 25:], x[:, :25]], 1)", True),
        ("stack([x, -x, pad(x[1:], ((0, 1), (0, 0)))], -1)", True),
        ("x.reshape(50, 60)", False),
        ("take(row, (x > 0) * 49)", False),
    ],
)
def test_views_and_gathers(target, text, is_chunked):
    x, row = da.from_array(X, chunks=(17, 20)), da.from_array(ROW, chunks=30)
    result = rk.fuse(text, args="x, row")(x, row)
    assert_same(result.compute(), eval(text, vars(np), {"x": X, "row": ROW}))
    is_one_task = [key[1:] for key in result.dask if key[0].startswith("rtckern")] == [()]
    assert is_one_task != is_chunked


def test_an_operand_cannot_be_assigned_to(target):
    with refused(ValueError, "lazy"):
        rk.fuse(lambda x: x.fill(0))(da.from_array(X))


def test_device_arrays_beside_dask(target):
    x = sample(8, "f8")
    d = rk.to_device(x)
    assert_same(np.concatenate([d, da.from_array(x, 2)]).compute(), np.concatenate([x, x]))
    doubled = rk.mul(da.from_array(x, 2).map_blocks(rk.to_device, meta=d[:0]), 2)
    for actual in (doubled.sum() / 8, doubled.mean(), rk.mean(doubled)):
        np.testing.assert_allclose(float(actual.compute()), 2 * x.mean())


@pytest.mark.slow
def test_with_query_planning(target):
    run_python(
        """
        import dask.array as da
        x = np.arange(24.0).reshape(4, 6)
        for function in (
            lambda x: np.exp(x),
            lambda x: x / x.sum(0) - x.mean(),
            lambda x: np.roll(x, 1, 0) + x,
            lambda x: np.take(x, [1, 22]),
        ):
            found = rk.fuse(function)(da.from_array(x, 2)).compute()
            np.testing.assert_allclose(found, function(x), strict=True)
        """,
        DASK_ARRAY__QUERY_PLANNING="True",
        PYTHONWARNINGS="error::FutureWarning",
    )


@pytest.mark.parametrize("text", ["x * k", "take(x * k, [3, 1])"])
def test_calls_that_differ_share_no_task(target, text):
    x = da.from_array(X, chunks=20)
    cases = [(source, k) for source in (text, text.replace("*", "+")) for k in (2, 3)]
    actual = da.compute(*(rk.apply(source, x, k) for source, k in cases))
    for result, (source, k) in zip(actual, cases, strict=True):
        assert_same(result, eval(source, vars(np), {"x": X, "k": k}))


def test_a_chunk_that_differs_from_what_dask_declares(target):
    wide = da.from_array(ROW, chunks=20).map_blocks(np.float64, dtype="f4")
    assert_same(rk.apply("x * 2 + 1", wide).compute(), ROW * 2 + 1)
    np.testing.assert_allclose(rk.sum(wide).compute(), ROW.sum(), 1e-5)
    short = da.from_array(ROW, chunks=20).map_blocks(lambda chunk: chunk[1:], dtype="f4")
    for text in ("x * 2", "sum(x)", "x[1:] - x[:-1]", "x[[3, 1]]"):
        with refused(ValueError, "shape"):
            rk.apply(text, short).compute()


def padded_steps(u, weights, steps):
    totals = []
    for step in range(steps):
        p = np.pad(u, 1, "edge")
        u = 0.25 * (p[2:, 1:-1] + p[:-2, 1:-1] + np.roll(u, 1, 1) + p[1:-1, 2:]) * weights
        u[0, 1:-1] = u[-2, 1:-1] + np.arange(u.shape[1] - 2) * 1e-3
        u[20, 30] += 0.1 * step
        totals += [u[1:].max(), u[33, 5]] if steps < 10 else []
    return (u, np.stack(totals)) if steps < 10 else u


@pytest.mark.parametrize(
    ("chunks", "steps"), [((30, 70), 3), ((2, 200), 3), (-1, 3), ((45, 105), 40)], ids=str
)
def test_a_time_loop_exchanges_deep_halos(target, batches, chunks, steps):
    u, weights = np.random.default_rng(0).random((90, 210)), np.linspace(0.9, 1, 210)
    lazy = rk.fuse(padded_steps)(da.from_array(u, chunks), weights, steps)
    assert_alike(dask.compute(lazy)[0], padded_steps(u, weights, steps))
    assert sum(batches) == (36 if steps == 40 else 0)


@pytest.mark.slow
def test_a_time_loop_on_a_cluster(target):
    distributed = pytest.importorskip("distributed")
    u, v = np.random.default_rng(0).random((2, 1500, 1400))
    lazy = rk.fuse(gray_scott)(*(da.from_array(x, (750, 700)) for x in (u, v)), 37)
    assert len([name for name in lazy[0].dask.layers if name.startswith("rtckern")]) < 37 / 3
    with (
        distributed.LocalCluster(**_CLUSTER) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert_alike(tuple(client.gather(client.compute(lazy))), gray_scott(u, v, 37))
