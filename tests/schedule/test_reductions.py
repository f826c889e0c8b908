"""Reductions: their loops, dtypes and accuracy."""

import tracemalloc

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import (
    BF16,
    COMPLEXES,
    REALS,
    assert_same,
    host,
    launches_of,
    on_device,
    refused,
    sample,
)
from tests.support.layouts import PATHS

NAMES = ["sum", "mean", "prod", "amax", "amin", "any", "all"]


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((1,), None), ((100_003,), None), ((300, 512), None), ((300, 512), 0), ((300, 512), 1),
        ((20_000, 3), 0), ((20_000, 3), 1), ((3, 50_000), 0), ((3, 50_000), -1), ((7, 1001, 5), 1),
        ((12, 17, 64), (0, 2)), ((4, 5), ()), ((4, 1), 1), ((), None),
    ],
    ids=str,
)  # fmt: skip
def test_shapes_and_axes(target, shape, axis):
    x = sample(shape, "i4")
    assert_same(rk.sum(on_device(x), axis), x.sum(axis))
    assert_same(rk.sum(x, axis, keepdims=True), x.sum(axis, keepdims=True))


def _traits(launches):
    """Of the first launch: its loop and variant, its flags, its access patterns and its axes."""
    stage, layout = launches[0]
    loop = layout.loop
    flags = [name for name, value in loop.constants if value]
    return {
        loop.template,
        loop.variant,
        *flags,
        *(pattern.value for _, pattern in loop.patterns),
        stage.axes,
    }


@pytest.mark.parametrize("dtype", ["u1", "f2"])
@pytest.mark.parametrize("path", PATHS)
def test_paths(target, path, dtype):
    shape, axis, traits = PATHS[path]
    memory, row = (sample(n, "u1").astype(dtype) for n in (np.prod(shape) + 1, shape[-1]))
    x, moved = (array[1:].reshape(shape) for array in (memory, on_device(memory)))
    kernel = rk.fuse(f"t = x - row; amin(t, {axis}), sum(astype(t, 'float32'), {axis})")
    assert traits <= _traits(launches_of(kernel, moved, row))
    least, total = kernel(moved, on_device(row))
    assert_same(least, (x - row).min(axis))
    assert_same(total, (x - row).sum(axis, "f8").astype("f4"))  # whole numbers, so exact


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4"])
def test_paths_of_odd_rows_of_results(target, dtype):
    x, canvas = sample((21, 3, 1001), dtype), np.zeros((2, 21, 1004), dtype)
    moved, kernel = on_device(canvas), rk.fuse("amax(x, 1), amin(x, 1)")
    outs = moved[0, :, 3:], moved[1, :, 1:-2]
    assert "IS_RAGGED" in _traits(launches_of(kernel, x, out=outs))
    kernel(on_device(x), out=outs)
    canvas[0, :, 3:], canvas[1, :, 1:-2] = x.max(1), x.min(1)
    assert_same(moved, canvas)


@pytest.mark.parametrize("path", PATHS)
def test_positions_on_every_path(target, path):
    shape, axis, _ = PATHS[path]
    x = sample(shape, "i2")
    drawn = host(rk.apply("rand(7)", shape=shape)) < 0.5
    total = rk.apply(f"sum((x ^ index(-1)) * (rand(7) < 0.5), {axis})", on_device(x))
    assert_same(total, ((x ^ np.arange(shape[-1])) * drawn).sum(axis))


@pytest.mark.parametrize(("count", "dtype"), [(16, "u1"), (8, "f2"), (8, "c16")])
def test_many_reductions_of_short_rows_fit_in_shared_memory(target, count, dtype):
    arrays = [sample((40_000, 7), "u1", seed).astype(dtype) for seed in range(count)]
    names = [f"x{n}" for n in range(count)]
    kernel = rk.fuse(", ".join(f"sum({'+'.join(names[n::8])}, 1)" for n in range(8)), args=names)
    assert kernel.compile(*arrays).cubin
    for n, total in enumerate(kernel(*on_device(*arrays))):
        assert_same(total, sum(arrays[n + 8 :: 8], arrays[n]).sum(1))


def test_a_few_columns_of_long_rows_are_read_alone():
    x = np.zeros((1000, 300), "f4")
    assert "resident" in _traits(launches_of(rk.fuse("sum(x, 1)"), x[:, :-1]))
    assert "resident" not in _traits(launches_of(rk.fuse("sum(x, 1)"), x[:, :3]))


@pytest.mark.parametrize("axis", [None, 0, 1, (0, 2)], ids=str)
def test_layouts(target, axis):
    a, b = sample((30, 41, 70), "i2"), sample(33, "i4")
    kernel = rk.fuse(f"t = a - b; sum(t * t, axis={axis}), amax(t, axis={axis}), t")
    views = [array[::-1, 1:, 3:69:2].transpose(1, 0, 2) for array in (a, on_device(a))]
    difference = views[0] - b
    expected = (difference * difference).sum(axis), difference.max(axis), difference
    for result, wanted in zip(kernel(views[1], on_device(b)), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize("dtype", REALS, ids=str)
def test_dtypes(target, dtype):
    x = np.minimum(sample((9, 6), "u1") % 4, 1 if dtype.kind == "b" else 2).astype(dtype)
    x[:, 0], x[:, 1] = 1, 0
    results = rk.apply(", ".join(f"{name}(x, 0)" for name in NAMES), on_device(x))
    for name, result in zip(NAMES, results, strict=True):
        assert_same(result, getattr(np, name)(x, 0), what=name)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2"])
def test_means_of_small_integers_are_exact(target, dtype):
    x = sample((70_001, 37), dtype)
    x[:, 0], x[:, 1] = x.max(), x.min()
    for place in (np.asarray, on_device):
        means = rk.apply("mean(x), mean(x, 0), mean(x, 1)", place(x))
        for axis, mean in zip((None, 0, 1), means, strict=True):
            assert_same(mean, x.mean(axis))
    assert_same(rk.mean(x, 0, out_dtype="float16"), x.mean(0).astype("f2"))
    assert_same(rk.mean(x[:0], 0), np.full(37, np.nan))


@pytest.mark.parametrize("dtype", COMPLEXES, ids=str)
def test_complex_sums_and_means(target, dtype):
    z = (sample((64, 40), "i1") + 1j * sample((64, 40), "i1", 1)).astype(dtype)
    total, mean = rk.apply("sum(z), mean(z, 0)", z)
    assert_same(total, z.sum())
    assert_same(mean, z.mean(0))


def test_nan_and_empty_input(target):
    x = np.float32([[1, np.nan, 3], [-np.inf, -2, -1]])
    for name, result in zip(
        NAMES, rk.apply(", ".join(f"{name}(x, 1)" for name in NAMES), x), strict=True
    ):
        assert_same(result, getattr(np, name)(x, 1), what=name)
    for empty in (np.zeros((0, 2), "f4"), rk.empty((0, 2))):
        results = rk.apply(
            "sum(x, 0), prod(x, 0), mean(x, 0), any(x, 0), all(x, 0), amax(x, 1)", empty
        )
        expected = [
            *np.float32([[0, 0], [1, 1], [np.nan] * 2]),
            [False] * 2,
            [True] * 2,
            np.float32([]),
        ]
        for result, wanted in zip(results, expected, strict=True):
            assert_same(result, wanted)
        with refused(ValueError, "amax of no elements"):
            rk.amax(empty, 0)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_sums_are_near_pairwise_accuracy_and_repeat_exactly(target, axis):
    for x in (np.full((2048, 4096), 0.1, "f4"), np.abs(sample((2048, 4096), "f4"))):
        moved = on_device(x)
        total = host(rk.sum(moved, axis))
        np.testing.assert_allclose(total, x.sum(axis, dtype="f8"), rtol=4 * np.finfo("f4").eps)
        assert_same(rk.sum(moved, axis), total)


@pytest.mark.parametrize("path", PATHS)
def test_every_path_sums_accurately(target, path):
    shape, axis, _ = PATHS[path]
    x = np.full(shape, 0.1, "f4")
    total = host(rk.sum(on_device(x), axis))
    np.testing.assert_allclose(total, x.sum(axis, dtype="f8"), rtol=4 * np.finfo("f4").eps)


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BF16], ids=str)
def test_narrow_floats_accumulate_in_float32(target, dtype):
    x = np.full(100_000, 3, dtype)
    assert_same(rk.mean(on_device(x)), np.array(3, dtype))
    assert_same(rk.sum(on_device(x), out_dtype="float32"), np.float32(300_000))


def test_keywords(target):
    x = sample((50, 8), "i4").astype("f4")
    moved = on_device(x)
    assert_same(
        rk.sum(moved, 0, out=on_device(np.ones(8)), accumulate=True), 1 + x.sum(0, dtype="f8")
    )
    assert_same(rk.amin(moved, 0, out=rk.empty((2, 8))), np.tile(x.min(0), (2, 1)))
    assert_same(rk.fuse(lambda x: ((x * x).sum(axis=1), np.max(x)))(moved)[0], (x * x).sum(1))
    assert_same(rk.sum(moved, 1, out=moved[:, 0]), x.sum(1))
    assert_same(rk.apply("sum(index(0))", shape=1000), np.arange(1000).sum())


def test_no_temporary_of_the_inputs_size():
    a, b = np.ones((2048, 1), "f4"), np.ones(4096, "f4")
    for axis in (None, 0, 1):
        kernel = rk.fuse(f"sum((a + b)**2, axis={axis})")
        kernel(a, b, device="cpu")
        tracemalloc.start()
        kernel(a, b, device="cpu")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < a.size * b.size * 4 / 50


def test_mistakes():
    x = np.ones((2, 3))
    with refused(IndexError, "axis 2 is out of bounds"):
        rk.sum(x, 2, device="cpu")
    with refused(ValueError, "twice"):
        rk.sum(x, (0, -2), device="cpu")
