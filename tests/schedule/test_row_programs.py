"""Row programs: one kernel that keeps each row on the chip, in every way that it can."""

import math

import mpmath
import numpy as np
import pytest
from scipy import special

import rtckern as rk
from rtckern.codegen.render import render
from rtckern.ir.cost import Cost
from rtckern.schedule import layout as schedule_layout
from rtckern.schedule.cost import OnChip
from rtckern.schedule.resident.sharing import Sharer
from rtckern.targets.chip import H100, Chip
from rtckern.targets.devices import find_device
from rtckern.tools.describe import describe_call
from tests.support.helpers import (
    BF16,
    assert_same,
    compiles,
    edge_values,
    host,
    launches_of,
    on_device,
    sample,
    ulp_distance,
)
from tests.support.norms import check_layer_norm, layer_norm, softmax
from tests.support.philox import uniforms


def invented(x, w, axis):
    """In integers, so that no order of a sum can hide a lost or a repeated element."""
    top = x.max(axis=axis, keepdims=True)
    total = ((top - x) * w).sum(axis=axis, keepdims=True)
    hits = (x % 3 == total % 3).sum(axis=axis)
    return (x + total * w).astype(x.dtype), hits


INVENTED = rk.fuse(invented)


def traits(launches):
    """Of the one row program among a call's launches."""
    [layout] = [launch.layout for launch in launches if launch.layout.loop.template == "resident"]
    constants = dict(layout.loop.constants)
    names = {name for name in ("IS_INNER", "IS_RAGGED", "IS_CLUSTERED") if constants[name]}
    names.add(layout.loop.variant)
    if constants["IN_REGISTERS"] and layout.loop.variant == "shared":
        names.add("IN_REGISTERS")
    return names | {"slab"} if layout.loop.staged else names


def weights(shape, axis, dtype):
    axes = np.lib.array_utils.normalize_axis_tuple(axis, len(shape))
    return sample([n if axis in axes else 1 for axis, n in enumerate(shape)], dtype, 1)


def check_invented(x, moved, axis, **keywords):
    w = weights(x.shape, axis, x.dtype)
    operands = moved, on_device(w), axis
    for result, wanted in zip(INVENTED(*operands, **keywords), invented(x, w, axis), strict=True):
        assert_same(result, wanted, what=f"{x.shape} {x.dtype}")
    return launches_of(INVENTED, *operands, **keywords)


# Of int16: the shape, the axes, and what the schedule must be.
PATHS = {
    "several rows to a thread": ((140_001, 2), 1, {"registers", "IS_INNER", "slab"}),
    "short odd rows": ((7300, 37), 1, {"registers", "IS_INNER", "slab"}),
    "several rows to a warp": ((301, 128), 1, {"registers", "IS_INNER"}),
    "a warp to a row": ((1100, 768), 1, {"registers", "IS_INNER"}),
    "a block to a row": ((5, 5120), 1, {"registers", "IS_INNER"}),
    "odd rows": ((19, 1001), 1, {"registers", "IS_INNER", "IS_RAGGED"}),
    "one row": ((3000,), 0, {"registers", "IS_INNER"}),
    "shared memory": ((3, 24_000), 1, {"shared", "IS_INNER"}),
    "odd rows in shared memory": ((9, 20_001), 1, {"shared", "IS_INNER", "IS_RAGGED"}),
    "a cluster": ((2, 140_000), 1, {"shared", "IS_INNER", "IS_CLUSTERED"}),
    "odd rows in a cluster": ((3, 300_001), 1, {"shared", "IS_INNER", "IS_CLUSTERED", "IS_RAGGED"}),
    "registers beside shared memory": (
        (2, 1_000_001),
        1,
        {"shared", "IS_INNER", "IS_CLUSTERED", "IS_RAGGED", "IN_REGISTERS"},
    ),
    "a few channels": ((2, 3, 2048), 1, {"registers"}),
    "a middle axis": ((9, 100, 320), 1, {"registers"}),
    "a middle axis of odd rows": ((23, 40, 301), 1, {"registers"}),
    "a long one, in a cluster's registers": ((6, 150, 301), 1, {"registers", "IS_CLUSTERED"}),
    "a middle axis of short rows": ((4300, 21, 3), 1, {"registers", "IS_INNER", "slab"}),
    "columns in shared memory": ((1000, 32), 0, {"shared"}),
    "columns in a cluster": ((5000, 136), 0, {"shared", "IS_CLUSTERED"}),
    "axes on both sides": ((6, 5, 320), (0, 2), {"registers", "IS_INNER"}),
}


@pytest.mark.parametrize("path", PATHS)
def test_each_way_to_keep_a_row(target, path):
    shape, axis, expected = PATHS[path]
    x = sample(shape, "i2")
    launches = check_invented(x, on_device(x), axis)
    assert (len(launches), traits(launches)) == (1, expected)


def _thresholds(dtype, most):
    """The row lengths on each side of every change of schedule, found by bisection."""

    def schedule(length):
        x = np.broadcast_to(np.zeros(1, dtype), (3, length))
        x = np.lib.stride_tricks.as_strided(x, strides=(length * x.itemsize, x.itemsize))
        [first, *_] = launches_of(INVENTED, x, x[:1], 1, chip=find_device().chip)
        return first.layout.loop.template, first.layout.loop.variant, first.layout.cluster

    def search(low, high):
        if schedule(low) == schedule(high):
            return []
        if high - low == 16:
            return [low - 1, low, low + 1, high - 1, high]
        middle = (low + high) // 32 * 16
        return search(low, middle) + search(middle, high)

    return search(16, most)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "i8"])
def test_lengths_on_each_side_of_every_threshold(target, dtype):
    short = {n + step for n in (2**k for k in range(2, 13)) for step in (-1, 0, 1)}
    long = _thresholds(dtype, (8 << 20) // np.dtype(dtype).itemsize)
    assert len(long) >= 5 * (5 if find_device().chip.most_cluster > 1 else 2)
    for length in sorted({2, 6, 12, 24, 48, 96, *short, *long}):
        for rows in {3, max(270_000 // length, 3)}:
            x = sample((rows, length), dtype, length)
            check_invented(x, on_device(x), 1)


VIEWS = {
    "misaligned": lambda a: a[:, 3:-2],
    "every other element": lambda a: a[:, ::2],
    "every other row": lambda a: a[::2, :-1],
    "reversed": lambda a: a[::-1, ::-1],
    "transposed": lambda a: a.T,
}


@pytest.mark.parametrize("length", [13, 61, 1029, 40_005])
@pytest.mark.parametrize("view", VIEWS)
def test_views_in_and_out(target, view, length):
    base, view = sample((600_000 // length + 2, length), "i2"), VIEWS[view]
    x, axis = view(base), 0 if view(base).shape[0] == length else 1
    assert len(check_invented(x, view(on_device(base)), axis)) == 1
    for moved in (view(on_device(base)), on_device(x.copy())):
        guarded, expected = on_device(base + 1), base + 1
        check_invented(x, moved, axis, out=(view(guarded), None))
        view(expected)[...] = invented(x, weights(x.shape, axis, x.dtype), axis)[0]
        assert_same(guarded, expected)


@pytest.mark.parametrize("path", PATHS)
def test_in_place_with_draws_and_operands_for_each_row(target, path):
    shape, axis, _ = PATHS[path]
    x = sample(shape, "i4")
    rows = sample(x.sum(axis, keepdims=True).shape, "i4", 2)
    kept = np.where(uniforms(7, 5, x.size).reshape(shape) < 0.5, x, rows)
    text = f"k = where(rand(7, offset) < 0.5, x, r); k - amin(k * r, {axis}, keepdims=True), k"
    moved = on_device(x)
    _, second = rk.apply(text, on_device(np.array(5)), moved, on_device(rows), out=(moved, None))
    assert_same(moved, kept - (kept * rows).min(axis, keepdims=True))
    assert_same(second, kept)


@pytest.mark.parametrize("dtype", [BF16, np.dtype("f2"), np.dtype("f4"), np.dtype("f8")], ids=str)
@pytest.mark.parametrize("length", [7, 100, 4097, 50_257, 1_800_001])
def test_softmax_with_infinities_and_nan(target, length, dtype):
    x = 4 * sample((6, length), "f8")
    x[1, ::2] = x[2] = x[3, :-1] = -np.inf
    x[4, length // 2], x[5, 0] = np.nan, np.inf
    x = x.astype(dtype)
    with np.errstate(invalid="ignore"):
        exact = special.softmax(x.astype("f8"), -1)
    assert np.isnan(exact[[2, 4, 5]]).all()
    result = rk.fuse(softmax)(on_device(x))
    # In float32 the difference from the maximum is rounded, by up to 16 of the result's ULPs.
    assert ulp_distance(result, exact).max() <= (1 if dtype.itemsize == 2 else 48)


@pytest.mark.parametrize("length", [100, 4097, 131_072, 1_000_003])
def test_a_norm_far_from_zero(target, length):
    x, w = sample((3, length), "f4") + np.float32(1e4), np.ones(length, "f4")
    result = host(rk.fuse(layer_norm)(*on_device(x, w, 0 * w)))
    exact = layer_norm(x.astype("f8"), 1, 0)
    # The mean is a float32 near 1e4, whose neighbours are 1e-3 away. The spread is not bound so.
    np.testing.assert_allclose(result, exact, atol=2e-3)
    np.testing.assert_allclose(result.std(1, dtype="f8"), exact.std(1), rtol=1e-5)


@pytest.mark.parametrize(
    "shape", [(700, 6), (300, 129), (2000, 1024), (9, 30_000), (5000, 1001), (4, 5, 64)]
)
def test_backward_reads_once_in_two_launches(target, shape):
    kernel = rk.fuse(layer_norm)
    if len(shape) == 2:
        check_layer_norm(kernel, on_device, host, shape)
    x, w = on_device(sample(shape, BF16), sample(shape[-1], BF16))
    backward = kernel.grad(("x", "w", "b"))
    # Host arrays are scheduled for an H100, whose clusters the longest rows need.
    explanation = backward.explain(host(x), host(w), host(w), grad=host(x))
    assert explanation.launches[0].loop == "resident"
    assert [{"x", "grad"} <= set(launch.reads) for launch in explanation.launches] == [True, False]
    for first, again in zip(backward(x, w, w, grad=x), backward(x, w, w, grad=x), strict=True):
        assert_same(first, host(again))


@pytest.mark.parametrize(
    ("shape", "axis", "columns"),
    [
        ((7, 300, 64), 2, (1,)),
        ((300, 7, 64), 2, (0,)),
        ((900, 3, 33), 2, (0, 1, 2)),
        ((5, 24, 200), 1, (0, 2)),
        ((5, 24, 200), 1, (2,)),
        ((40, 3, 5, 16), (1, 3), (0, 2, 3)),
    ],
)
def test_sums_across_the_rows(target, shape, axis, columns):
    def both(x):
        d = x - x.max(axis, keepdims=True)
        return d, (d * x).sum(columns), (d < -90).any(columns)

    x, kernel = sample(shape, "i4"), rk.fuse(both)
    for result, wanted in zip(kernel(on_device(x)), both(x), strict=True):
        assert_same(result, wanted)
    assert sum("x" in launch.reads for launch in kernel.explain(x).launches) == 1


@pytest.mark.slow
@pytest.mark.parametrize("length", [50, 3000, 30_000])
def test_any_number_of_reductions(target, length):
    def sharpened(x):
        for _ in range(32):
            x = np.sqrt(x * x + 1) / x.mean(-1, keepdims=True)
        return x

    x, kernel = np.exp(sample((4, length), "f8")), rk.fuse(sharpened)
    np.testing.assert_allclose(host(kernel(on_device(x))), sharpened(x), rtol=1e-12)
    [launch] = launches_of(kernel, x)
    assert launch.layout.loop.steps.statement_count < 32 * 30  # no step goes back to the start


def test_what_is_needed_first_or_afterwards_stays_outside(target):
    text = (
        "m = amax(x, 1, keepdims=True); n = sum(w); s = sum((x - m) * n, 1, keepdims=True);"
        "x * s, sum(s), x - sum(x - m, 1)"
    )
    x, w = sample((40, 40), "i8"), sample(9, "i8")
    d = x - x.max(1, keepdims=True)
    s = (d * w.sum()).sum(1, keepdims=True)
    for result, wanted in zip(rk.apply(text, x, w), (x * s, s.sum(), x - d.sum(1)), strict=True):
        assert_same(result, wanted)


def test_a_new_length_compiles_nothing(target):
    kernel = rk.fuse(softmax)
    kernel(rk.empty((9, 64), "f2"))
    before = compiles()
    for rows, length in [(3, 72), (300, 768), (2, 4096), (7, 12_288)]:
        assert_same(
            kernel(on_device(np.zeros((rows, length), "f2"))),
            np.full((rows, length), 1 / length, "f2"),
        )
    assert compiles() == before


@pytest.mark.parametrize("function", [softmax, lambda x: layer_norm(x, 2.0, 1.0)])
def test_rows_beyond_the_chip_are_read_twice(function):
    explanation = rk.fuse(function).explain(np.zeros((300, 1 << 20), "f4"))
    assert explanation.bytes_moved / explanation.least_bytes == pytest.approx(1.5, abs=0.01)
    assert "too long to stay on the chip" in explanation


@pytest.mark.parametrize("capability", [75, 80, 86, 90, 120])
@pytest.mark.parametrize("length", [37, 20_001, 70_000, 200_000, 600_000])
def test_each_card_gets_what_fits_it(capability, length):
    x, kernel, chip = np.zeros((4, length), "f2"), rk.fuse(softmax), Chip.of(capability)
    launches = describe_call(kernel._dispatcher, [x], {}).schedule(chip).steps
    assert all(launch.layout.shared_bytes <= chip.shared_bytes for launch in launches)
    assert all(launch.layout.cluster <= chip.most_cluster for launch in launches)
    room = chip.shared_bytes * chip.most_cluster
    assert (len(launches) == 1) == (2 * length < room * 15 / 16)
    compiled = kernel.compile(x, arch=f"sm_{capability}")
    assert compiled.cubin
    assert compiled.source in kernel.source(x, arch=f"sm_{capability}")


def test_both_targets_run_the_same_text():
    x = np.zeros((4, 200_000), "f2")
    described = describe_call(rk.fuse(softmax)._dispatcher, [x], {})
    [(stage, layout)] = described.schedule(H100).steps
    cuda, cpu = (render([stage.body], layout.loop, target).text for target in ("cuda", "cpu"))
    loop = cuda[cuda.index("enum { THREADS") : cuda.index('extern "C"')]
    assert loop.strip() in cpu


@pytest.mark.gpu
@pytest.mark.parametrize("length", [3, 1001, 50_257, 1 << 23])
def test_over_two_billion_elements(length):
    rows = math.ceil(2.2e9 / length)
    x = rk.apply("cast((index(0) + index(1)) % 7, 'float16')", shape=(rows, length), device="cuda")
    result = rk.fuse(softmax)(x)
    for row in (0, rows // 2, rows - 1):
        exact = special.softmax((row + np.arange(length)) % 7.0)
        assert ulp_distance(result[row], exact).max() <= 1
    assert rk.argmax(x[:, :3].T).item() == 6


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_division_by_a_value_of_the_row_has_numpys_bits(target, dtype):
    bits = np.random.default_rng(0).integers(
        1 << 8 * np.dtype(dtype).itemsize - 1, size=(2, 2000, 256)
    )
    anywhere = bits.astype(f"i{np.dtype(dtype).itemsize}").view(dtype)
    ordinary = sample(anywhere.shape, dtype)
    ordinary[1, :40, 0] = np.nextafter(2.0 ** np.arange(-20, 20, dtype=dtype), 0)
    edges = np.array(np.meshgrid(*[edge_values(dtype)] * 2))
    for a, b in (anywhere, ordinary, edges):
        with np.errstate(all="ignore"):
            expected = a / b[:, :1]
        kernel = rk.fuse("a / amax(left(b, a), 1, keepdims=True)")
        assert_same(kernel(*on_device(a, b[:, :1].copy())), expected)
    assert "divide_by_shared" in kernel.source(a, b[:, :1])


@pytest.mark.parametrize("divisor", [lambda b: np.sqrt(np.abs(b)), lambda b: 1e-20 + np.abs(b)])
def test_a_quotient_of_a_function_is_within_an_ulp(target, divisor):
    def terms(a, b):
        return np.tanh(a) * a, divisor(b)

    bits = np.random.default_rng(0).integers(1 << 32, size=(2, 500_000), dtype="u4")
    edges = np.array(np.meshgrid(*[edge_values("f4")] * 2)).reshape(2, -1)
    operands = on_device(*np.concatenate([bits.view("f4"), edges], axis=1))
    kernel = rk.fuse(lambda a, b: np.divide(*terms(a, b)))
    assert "corrected_quotient" in kernel.source(*operands)
    with np.errstate(all="ignore"):
        expected = np.divide(*map(host, rk.fuse(terms)(*operands)))
    result, is_number = host(kernel(*operands)), ~np.isnan(expected)
    assert_same(np.isnan(result), ~is_number)
    np.testing.assert_array_max_ulp(result[is_number], expected[is_number], 1)


def test_an_input_of_the_last_step_takes_no_shared_memory(target):
    def shifted(x, noise):
        return np.abs(x - x.max(axis=1, keepdims=True)) / np.abs(x).max(1, keepdims=True) + noise

    x, noise = sample((3, 20_001), "f4"), sample((3, 20_001), "f4", 1)
    kernel = rk.fuse(shifted)
    assert_same(kernel(*on_device(x, noise)), shifted(x, noise))
    assert "IS_CLUSTERED = 0" in kernel.source(x, noise)


def test_the_exponential_in_float64_after_a_reduction(target):
    x = np.append(np.random.default_rng(0).uniform(-750, 712, 3000), edge_values("f8"))
    with mpmath.workdps(30):
        exact = [
            float(mpmath.exp(value)) if abs(value) < 1e3 else 0 if value < 0 else value * np.inf
            for value in x
        ]
    result = rk.apply("exp(x + sum(zero(x)))", on_device(x))
    assert ulp_distance(result, exact).max() <= 1


@pytest.mark.parametrize("scale", [1e-38, 1e-20, 1, 1e18, 1e34])
def test_cheaper_math_holds_over_all_of_bfloat16s_range(target, scale):
    x = (np.abs(sample((9, 64), "f8")) * scale).astype(BF16)
    wide = x.astype("f8")
    total = wide.sum(1, keepdims=True)
    share, root = rk.apply("t = sum(x, 1, keepdims=True); x / t, x * 0 + sqrt(t)", on_device(x))
    assert ulp_distance(share, wide / total).max() <= 1
    assert ulp_distance(root, np.sqrt(total)).max() <= 1


def test_cheaper_math_is_only_for_16_bits():
    def is_cheap(text, dtype):
        return "quick_" in rk.source(text, dtype)

    assert is_cheap("x / sum(x)", "float16")
    assert not is_cheap("x / sum(x)", "float32")
    assert not is_cheap("x / amax(x)", "float16")  # NumPy's bits can be had
    assert not is_cheap("cast(x / sum(x), 'float32')", "float16")
    assert not is_cheap("mean(exp(x) / 3)", "float32")
    assert not is_cheap("floor(x / sum(x))", "float16")


@pytest.mark.parametrize("path", PATHS)
def test_64_bit_indices(target, path, monkeypatch):
    monkeypatch.setattr(schedule_layout, "_INDEX32_LIMIT", 0)
    shape, axis, _ = PATHS[path]
    x = sample(shape, "i2")
    w, kernel = weights(shape, axis, "i2"), rk.fuse(invented)
    assert_same(kernel(*on_device(x, w), axis)[0], invented(x, w, axis)[0])


@pytest.mark.parametrize("shape", [(3, 1001), (70, 4096), (3, 70_000), (300, 5)], ids=str)
def test_rows_that_cannot_stay_are_read_again(target, shape, monkeypatch):
    """As a chunk's are, on a card with little room: its stage cannot be split any more."""
    monkeypatch.setattr(Sharer, "_in_registers", lambda self: ())
    monkeypatch.setattr(Sharer, "_in_shared_memory", lambda self: ())
    x, w = sample(shape, "i2"), weights(shape, 1, "i2")
    kernel = rk.fuse(invented)
    monkeypatch.setattr(OnChip, "cost", lambda *args: Cost(0))
    assert "memory" in traits(launches_of(kernel, x, w, 1))
    for result, wanted in zip(kernel(*on_device(x, w), 1), invented(x, w, 1), strict=True):
        assert_same(result, wanted)
