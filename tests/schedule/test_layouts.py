"""Any layout gives NumPy's answer, and no byte outside an output is touched."""

import os

import numpy as np
import pytest

import rtckern as rk
from rtckern.schedule import launches
from rtckern.schedule import layout as schedule_layout
from rtckern.schedule.tuning import tune
from rtckern.targets.chip import H100
from tests.support.helpers import assert_same, compiles, launches_of, on_device, refused, sample
from tests.support.layouts import LAYOUTS, s, whole


@pytest.mark.parametrize("dtypes", ["f4 f4", "u1 u1", "f2 f8"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(target, layout, dtypes):
    dtypes = [*dtypes.split(), np.result_type(*dtypes.split())]
    shapes, views = zip(*LAYOUTS[layout], strict=True)
    bases = [sample(*pair, seed) for seed, pair in enumerate(zip(shapes, dtypes, strict=True))]
    moved = on_device(*bases)
    a, b, out = (view(base) for view, base in zip(views, moved, strict=True))
    assert rk.sub(a, b, out=out) is out
    a, b, out = (view(base) for view, base in zip(views, bases, strict=True))
    np.subtract(a, b, out=out)
    assert_same(moved[2], bases[2])


@pytest.mark.parametrize(
    "layout", ["misaligned output", "long odd output rows", "transposed, ragged"]
)
def test_random_numbers_ignore_the_layout(target, layout):
    (shape, view), _, (out_shape, out_view) = LAYOUTS[layout]
    a, out = sample(shape, "f4"), out_view(rk.empty(out_shape))
    rk.apply("a + rand(3)", view(on_device(a)), out=out)
    assert_same(out, view(a) + rk.uniform(out.shape, seed=3).to_numpy())


@pytest.mark.parametrize("dtype", ["u1", "f2", "f8"])
@pytest.mark.parametrize("shape", [(160, 528), (301, 531), (67, 140)], ids=str)
def test_layouts_of_a_transposed_copy(target, shape, dtype):
    memory, canvas = sample(np.prod(shape) + 16, dtype), np.zeros(np.prod(shape) + 32, dtype)
    for start in (0, 3):
        moved = on_device(memory, canvas)
        for x, out in (moved, (memory, canvas)):
            out[16:-16].reshape(shape[::-1])[...] = x[start : start - 16].reshape(shape).T
        assert_same(moved[1], canvas)


@pytest.mark.parametrize("dtypes", ["u1 u1 u1 u1", "u1 u1", "u1 i2 f4", "i2 i2", "c16 c16 c16 c16"])
@pytest.mark.parametrize("shape", [(2, 200, 3), (4, 1, 700), (140, 1, 150)], ids=str)
def test_several_transposed_inputs_fit_in_shared_memory(target, shape, dtypes):
    arrays = [sample(shape, "u1", seed).astype(dtype) for seed, dtype in enumerate(dtypes.split())]
    kernel = rk.fuse(" + ".join(f"x{n}" for n in range(len(arrays))))
    turned, out = (
        [array.T for array in on_device(*arrays)],
        rk.empty(shape[::-1], np.result_type(*arrays)),
    )
    assert kernel.compile(*turned, out=out, arch="sm_75").cubin
    assert_same(kernel(*turned, out=out), sum(arrays[1:], arrays[0]).T)


def test_tiles_in_bands(target, monkeypatch):
    monkeypatch.setattr(
        launches, "tune", lambda *args: tune(*args)._replace(band_bytes=0, band_tiles=6)
    )
    for rows, columns in [(900, 192), (831, 131)]:
        a, b = sample((rows, columns), "i4"), sample((columns, rows), "i4")
        assert_same(rk.fuse("a - b")(on_device(a), on_device(b).T), a - b.T)


def test_outputs_that_are_misaligned_differently(target):
    x, canvas = sample(2000, "u1"), np.zeros((2, 2032), "u1")
    moved = on_device(canvas)
    rk.apply("x + 1, x * 3", on_device(x), out=(moved[0, 3:2003], moved[1, 8:2008]))
    canvas[0, 3:2003], canvas[1, 8:2008] = x + 1, x * 3
    assert_same(moved, canvas)


@pytest.mark.parametrize(
    "layout",
    ["odd rows", "channels of 49", "transposed, odd", "transposed, ragged", "NHWC to NCHW"],
)
def test_64_bit_indices_in_every_loop(target, layout, monkeypatch):
    monkeypatch.setattr(schedule_layout, "_INDEX32_LIMIT", 0)
    bases = [(sample(shape, "i4"), view) for shape, view in LAYOUTS[layout][:2]]
    a, b = (view(base) for base, view in bases)
    moved = [view(on_device(base)) for base, view in bases]
    assert "typedef long long Index" in rk.fuse("a - b").source(*moved)
    assert_same(rk.fuse("a - b")(*moved, out=rk.empty(a.shape, "i4")), a - b)
    assert_same(
        rk.fuse("a - b")(
            *moved, out=rk.empty((*a.shape[:-1], 999), "i4")[..., 1 : a.shape[-1] + 1]
        ),
        a - b,
    )
    for axis in (0, -1):
        assert_same(rk.fuse(f"sum(a - b, {axis})")(*moved), (a - b).sum(axis))


def test_every_length_and_offset_near_the_edges(target):
    source = sample(9000, "f2")
    moved = on_device(source)
    for length in [*range(1, 20), 2047, 2048, 2049, 4095, 4096, 4097, 4104]:
        for start in (0, 1, 7):
            canvas = np.zeros(9000, "f2")
            result = on_device(canvas)
            rk.mul(moved[start:][:length], 2, out=result[start:][:length])
            canvas[start:][:length] = source[start:][:length] * 2
            assert_same(result, canvas)


def test_lanes_beyond_an_edge_see_no_made_up_values(target):
    """A user's code may trap, or never end, on a value that the arrays do not hold."""
    code = "int steps = 0; for (T n = x; n != 1; n /= 2) ++steps; return 64 / x + steps;"
    op = rk.define("halvings", "x", code, dtype="promote")
    for shape in (1, 19, (7, 5), (3, 333)):
        x = np.full(shape, 8, "u1")
        assert_same(op(on_device(x)), np.full(shape, 11, "u1"))
        assert_same(rk.apply("sum(halvings(x), -1)", on_device(x)), (x + 3).sum(-1))


def test_one_kernel_on_aligned_and_then_misaligned_data(target):
    x = sample(1001, "f2")
    moved = on_device(x)
    for key in (s[:-1], s[1:], s[:-1], s[1:]):
        assert_same(rk.mul(moved[key], 2), x[key] * 2)


def test_a_new_shape_of_a_known_kind_compiles_nothing(target):
    kernel = rk.fuse("a * b - a")
    for rows, columns in [(16, 64), (1, 1), (333, 128), (5, 4096), (1, 77)]:
        before = compiles()
        a, b = sample((rows, columns), "f4"), sample(columns, "f4")
        assert_same(kernel(*on_device(a, b)), a * b - a)
        assert compiles() == before or (rows, columns) in [(16, 64), (1, 1)]


def test_results_keep_the_inputs_memory_order(target):
    c_order = sample((4, 5, 6), "f4")
    for a, b in [
        (np.asfortranarray(c_order), c_order[0, 0]),
        (c_order.transpose(0, 2, 1), 2.0),
        (np.asfortranarray(c_order), c_order),
    ]:
        assert rk.add(a, b).strides == (a + b).strides
        assert rk.add(*on_device(a, b)).strides == (a + b).strides


def test_each_output_has_its_own_shape(target):
    a, b = sample(3, "f4"), sample((4, 3), "f4")
    double, total = rk.apply("2*a, a+b", *on_device(a, b))
    assert_same(double, 2 * a)
    assert_same(total, a + b)


def test_empty_arrays_launch_nothing(target):
    before = compiles()
    a, b = np.zeros((0, 5), "f4"), np.zeros(5)
    assert_same(rk.apply("hypot(a, b)", a, b), np.zeros((0, 5)))
    assert_same(rk.apply("hypot(a, b)", *on_device(a, b)), np.zeros((0, 5)))
    assert compiles() == before


def test_32_dimensions_and_no_more(target):
    x = sample((2,) * 6 + (1,) * 26, "f4")
    assert_same(rk.add(on_device(x), on_device(x).T), x + x.T)
    with refused(ValueError, "33 dimensions"):
        rk.exp(np.zeros((1,) * 33))


@pytest.mark.parametrize("place", [on_device, np.copy], ids=["device", "host"])
def test_all_reads_come_before_all_writes(target, place):
    count = 1 << 22
    x = place(np.arange(count, dtype=np.int32))
    rk.add(x[:-1], 10, out=x[1:])
    assert_same(x, np.int32([0, *range(10, count + 9)]))

    m = sample((300, 300), "f4")
    for view in (lambda a: a.T, lambda a: a[::-1], lambda a: a[0], whole):
        moved = place(m)
        rk.add(moved, view(moved), out=moved)
        assert_same(moved, m + view(m))

    a, b = place(m[0]), place(m)
    rk.apply("2*a, a+b", a, b, out=(a, b))
    assert_same(a, 2 * m[0])
    assert_same(b, m[0] + m)


def test_overlap_is_checked_on_a_repeated_call(target):
    x = np.arange(1 << 20, dtype=np.int32)
    moved, other = on_device(x, x)
    rk.add(moved[:-4], 1, out=other[4:])
    rk.add(moved[:-4], 1, out=moved[4:])
    assert_same(moved[4:], x[:-4] + 1)


def test_outputs_may_interleave_but_not_overlap(target):
    x, both = on_device(np.arange(4.0), np.zeros(8))
    rk.apply("x, -x", x, out=(both[::2], both[1::2]))
    assert_same(both, np.array([0, -0.0, 1, -1, 2, -2, 3, -3]))
    for outs in [(both[:4], both[3:7]), (both[:4], both[:4])]:
        with refused(ValueError, r"out\[0\] and out\[1\] overlap"):
            rk.apply("x, -x", x, out=outs)


@pytest.mark.parametrize("strides", [(0, 8), (8, 8), (20, 8)])
def test_an_output_that_overlaps_itself_is_refused(target, strides):
    out = np.lib.stride_tricks.as_strided(np.zeros(16), (2, 3), strides)
    with refused(ValueError, "overlaps itself"):
        rk.add(np.ones((2, 3)), 1, out=out)
    assert not out.any()


def test_numpy_arrays_as_they_come(target, tmp_path):
    x = sample((6, 5), "f4")
    records = np.zeros((6, 5), [("flag", "u1"), ("value", "f4")])
    records["value"] = x
    frozen = x.copy()
    frozen.flags.writeable = False
    mapped = np.memmap(tmp_path / "x.bin", "f4", "w+", shape=x.shape)
    mapped[:] = x
    for array in (np.asfortranarray(x), frozen, x.astype(">f4"), records["value"], mapped):
        assert_same(rk.add(array, 1), x + 1)
    assert_same(rk.add([[1.0, 2.0]], 1), [[2.0, 3.0]])
    assert_same(rk.apply("negative", [[1.0, 2.0]]), [-1.0, -2.0])
    for out in (x.astype(">f4"), records["value"]):
        assert rk.mul(x, 2, out=out, accumulate=True) is out
        assert_same(out.astype("f4"), x + x * 2)
    assert not records["flag"].any()


def test_elements_at_odd_addresses(target):
    x = sample(100, "f8")
    raw = on_device(np.concatenate([np.uint8([9]), x.view("u1"), np.uint8([9])]))
    odd = rk.from_pointer(raw._pointer + 1, 100, "float64", owner=raw)
    rk.add(odd, 1, out=odd)
    assert_same(raw, np.concatenate([np.uint8([9]), (x + 1).view("u1"), np.uint8([9])]))


def _has_room(target):
    return target == "cuda" or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") > 12 << 30


@pytest.mark.slow
def test_over_2_to_the_32_elements(target):
    if not _has_room(target):
        pytest.skip("needs 12 GiB of memory")
    total = 2**32 + 5
    x = rk.identity(0, out=rk.empty(total + 64, "int8"))
    for length in (2**31 + 5, 2**32 - 100, total):
        rk.add(x[:length], 1, out=x[:length])
    runs = [
        (0, 2**31 + 5, 3),
        (2**31 + 5, 2**32 - 100, 2),
        (2**32 - 100, total, 1),
        (total, total + 64, 0),
    ]
    for start, end, value in runs:
        assert rk.apply("all(x == v)", x[start:end], value).item()
        assert_same(x[end - 9 : end], np.full(9, value, "i1"))

    sparse = x[total - 1 :: -(2**12)]  # few elements, far apart
    expected = np.array(
        [next(v for _, end, v in runs if n < end) for n in range(total - 1, -1, -(2**12))]
    )
    assert_same(rk.mul(sparse, 2), (2 * expected).astype("i1"))


@pytest.fixture
def with_fast_memory(monkeypatch):
    plan = launches.plan_broadcast
    fast = H100._replace(bandwidth=4800)
    monkeypatch.setattr(launches, "plan_broadcast", lambda *given: plan(*given[:-1], fast))


@pytest.mark.parametrize(
    ("kilohertz", "bits", "loop"), [(2619000, 5120, "flat"), (3201000, 6016, "broadcast")]
)
def test_a_cards_bandwidth_picks_the_loop_for_a_bias(fake, monkeypatch, kilohertz, bits, loop):
    known = {"MAJOR": 9, "PROCESSOR_COUNT": 132, "CLOCK_RATE": kilohertz, "BUS_WIDTH": bits}

    def attribute(name, device):
        return 0, next((value for key, value in known.items() if name.name.endswith(key)), 0)

    monkeypatch.setattr(fake, "cuDeviceGetAttribute", attribute)
    x, bias = rk.empty((4096, 4096)), rk.empty(4096)
    assert rk.explain("gelu(x + b)", x, bias).launches[0].loop == loop
    assert rk.explain("x + b", x, bias).launches[0].loop == "flat"
    assert rk.explain("a * b", bias[:, None], bias).launches[0].loop == "broadcast"


@pytest.mark.parametrize("dtypes", ["u1 f4", "f2 f2", "u1 u1", "f8 i2"])
@pytest.mark.parametrize("row", [3, 24, 1001, 4096])
def test_layouts_of_a_row_broadcast_down_a_large_array(target, with_fast_memory, row, dtypes):
    count = ((1 << 22) // row // 16 + 3) * 16
    x, w = (sample(*pair) for pair in zip([(count, row), 2 * row], dtypes.split(), strict=True))
    kernel, column = rk.fuse("fmax(x * w + c, c)"), sample((count, 1), x.dtype, 2)
    canvas = np.zeros((count + 32, row), np.result_type(x, w))
    for cut, c in ((s[:row], 2), (s[::-2], column if row % 16 == 0 else w[1 : row + 1])):
        moved, weights, added, memory = on_device(x, w, c, canvas)
        operands = moved, weights[cut], added
        [(_, layout)] = launches_of(kernel, *operands, out=memory[16:-16])
        assert layout.loop.template == "broadcast"
        kernel(*operands, out=memory[16:-16])
        exact = x.astype("f4") * w[cut] + c if x.dtype == "f2" else x * w[cut] + c
        expected = np.pad(np.fmax(exact, c).astype(canvas.dtype), [(16, 16), (0, 0)])
        assert_same(memory, expected, signed_zeros=False)


def test_a_broadcast_row_with_positions_in_place(target, with_fast_memory):
    x, w = sample((4100, 1024), "f4"), sample(1024, "f4", 1)
    moved, kernel = on_device(x), rk.fuse("x / w + rand(3) + astype(index(0), 'float32')")
    assert "broadcast loop" in kernel.explain(moved, on_device(w), out=moved)
    kernel(moved, on_device(w), out=moved)
    rows = np.arange(len(x), dtype="f4")[:, None]
    assert_same(moved, x / w + rk.uniform(x.shape, seed=3).to_numpy() + rows)
