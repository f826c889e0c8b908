"""sort, argsort, partition, lexsort and topk, against NumPy."""

import ml_dtypes
import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import (
    BF16,
    COMPLEXES,
    REALS,
    assert_same,
    compiles,
    host,
    launches_of,
    on_device,
    raised_at_the_next_wait,
    refused,
    sample,
)
from tests.support.sorting import awkward, check, loops_of, top_of


def values(x):
    return np.sort(x)


def positions(x):
    return np.argsort(x, stable=True)


# On each side of a vector, a thread, a warp, a block and a run; and then some merges.
LENGTHS = 1, 2, 3, 8, 9, 31, 32, 33, 256, 257, 1024, 1025, 4096, 4097, 8192, 8193, 24_576, 41_001


@pytest.mark.parametrize("length", LENGTHS)
def test_each_length(target, length):
    x = awkward((3, length), "f4")
    check(values, x, signed_zeros=False)
    check(positions, x)


@pytest.mark.parametrize("length", [5, 9, 20, 32, 100, 1001, 1024, 2050])
def test_each_length_in_a_large_call(target, length):
    x = awkward(((1 << 18) // length + 3, length), "f4")
    assert loops_of(check(values, x, signed_zeros=False), x) == ["resident"]
    assert loops_of(check(positions, x), x) == ["resident"]


@pytest.mark.slow
def test_a_call_whose_blocks_are_compiled_in(target):
    check(values, sample((8200, 1024), "f4"))


@pytest.mark.parametrize("dtype", [*REALS, *COMPLEXES], ids=str)
def test_each_dtype(target, dtype):
    def function(x):
        return np.sort(x), np.sort(x, kind="stable"), x.argsort(kind="stable")

    x = awkward((3, 70), dtype)
    plain, stable, order = map(host, rk.fuse(function)(on_device(x)))
    assert_same(order, np.argsort(x, stable=True))
    assert stable.tobytes() == np.sort(x, stable=True).tobytes() or dtype == np.float16
    assert_same(stable, np.sort(x, stable=True))
    assert_same(plain, np.sort(x), signed_zeros=False)


@pytest.mark.parametrize("dtype", ["i2", "f8", "u8"])
def test_long_rows_of_other_widths(target, dtype):
    x = awkward((2, 70_001 if dtype == "i2" else 9001), dtype)
    check(values, x, signed_zeros=False)
    check(positions, x)


@pytest.mark.parametrize("dtype", [BF16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])
def test_floats_that_numpy_lacks(target, dtype):
    x = awkward((3, 70), dtype)
    wide = x.astype("f4")
    assert_same(rk.sort(on_device(x)), np.sort(wide).astype(dtype), signed_zeros=False)
    assert_same(rk.argsort(on_device(x)), positions(wide))


def test_a_narrow_float_is_rounded_before_it_is_compared(target):
    check(lambda x: np.argsort(x + np.float16(40), stable=True), sample((3, 200), "f2"))


@pytest.mark.parametrize("axis", [0, 1, -1, None])
@pytest.mark.parametrize("shape", [(37, 5, 66), (3, 0, 4), (1, 1, 1), (4500, 2, 1)])
def test_each_axis(target, shape, axis):
    x = awkward(shape, "i4")
    check(lambda x: (np.sort(x, axis), np.argsort(x, axis, stable=True)), x)


@pytest.mark.parametrize("seed", range(12))
def test_random_layouts_touch_only_their_own_bytes(target, seed):
    random = np.random.default_rng(seed)
    rank, dtype = random.integers(1, 4), random.choice(["i1", "f2", "f4", "f8"])
    shape = tuple(random.integers(1, (9000, 700, 90)[rank - 1], rank))
    axis, order = int(random.integers(rank)), random.permutation(rank)
    whole = sample([2 * shape[n] + 3 for n in order], dtype).transpose(np.argsort(order))
    guarded = np.full([size + 3 for size in shape], 77, dtype)
    steps, starts = random.choice([1, 1, 2], rank), random.integers(0, 3, (2, rank))
    read = tuple(slice(a, a + n * s, s) for a, n, s in zip(starts[0], shape, steps, strict=True))
    written = tuple(slice(a, a + n) for a, n in zip(starts[1], shape, strict=True))
    out = on_device(guarded)
    rk.sort(on_device(whole)[read], axis, out=out[written])
    guarded[written] = np.sort(whole[read], axis)
    assert_same(out, guarded)


def test_a_sort_shares_a_kernel_with_the_work_around_it(target):
    def function(x):
        falling = np.sort(x - x.max(1, keepdims=True))[:, ::-1]
        running = falling.cumsum(1)
        return running, (running > -500).sum(1), np.argsort(np.argsort(x, stable=True))

    x = sample((40, 300), "i4")
    assert loops_of(check(function, x), x) == ["resident"]


@pytest.mark.parametrize("shape", [(5, 100), (2, 20_000)])
def test_sorting_in_place(target, shape):
    def function(x):
        x[:, 1:].sort()

    x = sample(shape, "f4")
    ours = on_device(x)
    rk.fuse(function)(ours)
    function(x)
    assert_same(ours, x)
    ours.sort(0)
    x.sort(0)
    assert_same(ours, x)


SLICES = [
    lambda s: s[:, :7],
    lambda s: s[:, -7:],
    lambda s: s[:, ::-1][:, 2:7],
    lambda s: s[1:, :-8:-2].T,
    lambda s: (s[:, 0], s[:, 3]),
    lambda s: s[:, -2],
    lambda s: (s[:, 1], s[:, 300], s[:, -1]),
    lambda s: s[:, 100:-100],
]


@pytest.mark.parametrize("part", SLICES)
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_parts_of_a_sort(target, part, dtype):
    x = awkward((3, 1003), dtype)
    check(lambda x: part(np.sort(x)), x, signed_zeros=False)
    check(lambda x: part(np.argsort(x, stable=True)), x)


def test_the_end_of_a_long_row_is_selected_in_little_more_than_one_read():
    x = np.empty((64, 1 << 17), "f4")
    for function in (lambda x: np.sort(x)[..., -50:], lambda x: tuple(rk.topk(x, 50))):
        kernel = rk.fuse(function)
        stages = [part.stage for launch in launches_of(kernel, x) for part in launch.parts]
        assert all(np.prod(stage.shape) < x.size / 50 for stage in stages if stage.body.sorts)


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(
    ("shape", "axis", "k", "dtype"),
    [
        ((5, 127), 1, 8, "f4"),
        ((5, 128), 1, 8, "f4"),
        ((1100, 256), 1, 8, "f4"),
        ((2, 50_257), 1, 50, "f2"),
        ((70_001,), 0, 300, "f8"),
        ((333, 7), 0, 1, "i1"),
        ((4, 6), 1, 6, "u8"),
        ((4, 6), 1, 0, "f4"),
        ((3, 500), 1, 4, "?"),
    ],
)
def test_topk(target, shape, axis, k, dtype, largest):
    x = awkward(shape, dtype)
    results = rk.topk(on_device(x), k, axis, largest)
    for result, wanted in zip(results, top_of(x, k, axis, largest), strict=True):
        assert_same(result, wanted)


def test_topk_is_torchs(tensor):
    torch = pytest.importorskip("torch")
    x = tensor(6, 900)
    x[0, 5] = torch.nan
    for ours, theirs in zip(rk.topk(x, 9, dim=1), torch.topk(x, 9, dim=1), strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("kth", [0, 17, -1, [3, -5], np.array([40, 2])])
def test_partitions(target, kth):
    def function(x):
        y = x.copy()
        y.partition(kth)
        return np.partition(x, kth), np.take_along_axis(x, np.argpartition(x, kth), 1), y

    x = sample((4, 60), "i2")
    for result in map(host, rk.fuse(function)(on_device(x))):
        assert_same(np.sort(result), np.sort(x))
        for k in np.atleast_1d(kth):
            assert (result[:, :k] <= result[:, k, None]).all()
            assert (result[:, k:] >= result[:, k, None]).all()


def test_lexsort(target):
    a, b, c = awkward((300,), "f8"), sample(300, "?"), sample(300, "i1") // 40
    check(lambda a, b, c: (np.lexsort((a, b, c)), np.lexsort([c])), a, b, c)
    check(lambda keys: (np.lexsort(keys), np.lexsort(keys, 0)), sample((3, 20, 9), "i4") // 50)


def test_text_and_calls_alone(place):
    x = sample((4, 50), "f4")

    def plain(array):
        return np.asarray(array.cpu() if hasattr(array, "cpu") else rk.to_device(array))

    assert_same(plain(rk.sort(place(x), axis=0)), np.sort(x, 0))
    assert_same(plain(rk.apply("argsort(-x)[:, :3]", place(x))), np.argsort(-x)[:, :3])
    assert_same(plain(rk.apply("v, i = topk(x, 2); v + i", place(x))), np.add(*top_of(x, 2)))
    assert_same(plain(rk.apply("median(x, axis=1)", place(x))), np.median(x, 1))


def test_other_sizes_compile_nothing(target):
    kernel = rk.fuse(lambda x: np.sort(x * 2))
    kernel(on_device(sample((5, 100), "f4")))
    before = compiles()
    for shape in (7, 104), (9, 20), (3, 1000), (11, 8):
        assert_same(kernel(on_device(x := sample(shape, "f4"))), np.sort(x * 2))
    assert compiles() == before


@pytest.mark.parametrize("function", [values, positions, lambda x: np.sort(x)[:, -3:]])
def test_a_plan_for_many_sizes_knows_where_the_way_changes(target, function):
    kernel = rk.fuse(function)
    for length in 40, 44, 47, 48, 500, 4096, 4100, 8192, 8196, 16_384, 20_000, 36, 4:
        assert_same(kernel(on_device(x := sample((2, length), "i4"))), function(x))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: rk.topk(x, 7), ValueError, r"k\(=7\) out of bounds \(6\)"),
        (lambda x: rk.topk(x, -1), ValueError, "out of bounds"),
        (lambda x: rk.topk(x, 1.5), TypeError, "integer"),
        (lambda x: np.partition(x, 6), ValueError, "out of bounds"),
        (lambda x: np.argpartition(x, [0, -7]), ValueError, "out of bounds"),
        (lambda x: np.partition(x, 1.0), TypeError, "must be integer"),
        (lambda x: np.partition(x, 1, kind="quick"), ValueError, "introselect"),
        (lambda x: np.sort(x, 2), IndexError, "axis 2"),
        (lambda x: np.sort(x[0, 0]), IndexError, "axis -1"),
        (lambda x: np.sort(x, kind="bubble"), ValueError, "sort kind"),
        (lambda x: np.sort(x, kind="stable", stable=True), ValueError, "kind"),
        (lambda x: np.sort(x, order="name"), TypeError, "order="),
        (lambda x: x.sort(None), TypeError, "one axis"),
        (lambda x: rk.sort(x, dim=1), TypeError, "torch's sort returns values and"),
        ("x.sort()[0]", ValueError, "works in place"),
        ("x[0] = 1; x.partition(1)", ValueError, "works in place"),
        (lambda x: np.lexsort((x, x[0])), ValueError, "same shape"),
    ],
)
def test_refusals(call, error, message):
    with refused(error, message):
        rk.fuse(call)(sample((4, 6), "f4"))


def test_a_kth_from_the_device_is_checked_there(target):
    x, kernel = sample((4, 6), "f4"), rk.fuse(lambda x, k: np.partition(x, k[0]))
    with raised_at_the_next_wait(ValueError, "kth out of bounds"):
        kernel(*on_device(x, np.array([6])))


def test_a_long_sort_with_its_positions_is_made_once():
    def merges(function):
        launches = rk.fuse(function).explain(rk.empty((4, 30_000))).launches
        return sum(launch.loop == "resident" for launch in launches)

    assert merges(lambda x: (np.sort(x), np.argsort(x))) == merges(lambda x: np.argsort(x))


@pytest.mark.parametrize("dtype", ["f4", "i1", "u4", "?"])
def test_descending(target, dtype):
    """NumPy has it from 2.5 on. NaN stays last, and ties keep their order."""
    x = np.random.default_rng(0).integers(-128, 128, (3, 300)).astype(dtype)
    x[:, ::7] = np.nan if dtype == "f4" else 0
    order = np.argsort(-x.astype("f8"), stable=True)
    assert_same(rk.argsort(on_device(x), descending=True), order)
    assert_same(rk.sort(on_device(x), descending=True), np.take_along_axis(x, order, -1))


@pytest.mark.parametrize("name", ["float8_e8m0fnu", "float8_e4m3fn", "float4_e2m1fn", "bfloat16"])
def test_descending_keeps_a_small_floats_dtype(target, name):
    x = np.array([1, 4, 0.5, 2]).astype(getattr(ml_dtypes, name))
    assert_same(rk.sort(on_device(x), descending=True), x[[1, 3, 0, 2]])
