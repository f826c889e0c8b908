"""Gathers, scatters and histograms, against NumPy and SciPy."""

import numpy as np
import pytest
from scipy import special

import rtckern as rk
from tests.support.helpers import (
    BF16,
    assert_same,
    edge_values,
    host,
    launches_of,
    on_device,
    raised_at_the_next_wait,
    refused,
    sample,
)
from tests.support.programs import GATHERS

X = sample((5, 6, 8), "f4")
INDICES = np.array([[0, -1, 3], [4, 4, -5]])


@pytest.mark.parametrize("line", GATHERS.strip().splitlines())
def test_in_text_and_in_a_function(target, line):
    line += "; x"
    text = ", ".join(line.split("; "))
    function = eval(f"lambda x, i: ({text})")
    calls = (
        (rk.fuse(text, args="x, i"), (X[::-1].copy()[::-1], INDICES)),
        (rk.fuse(function), on_device(X, INDICES.astype("i2"))),
    )
    for kernel, given in calls:
        expected = function(X, INDICES)
        for part, result, wanted in zip(line.split("; "), kernel(*given), expected, strict=True):
            assert_same(result, wanted, what=part)


@pytest.mark.parametrize("width", [1, 7, 64, 1000])
@pytest.mark.parametrize("dtype", ["u1", BF16, "f8"], ids=str)
def test_rows_of_a_table(target, dtype, width):
    base, tokens = sample((50, width + 1), dtype), sample(333, "u1") % 50
    for view in (lambda a: a[:, 1:], lambda a: a[::-1, :-1], lambda a: a):
        assert_same(rk.take(view(on_device(base)), on_device(tokens), 0), view(base)[tokens])


def test_a_table_from_the_closure_needs_no_check_for_bytes(target):
    table, x = sample(256, "f4"), np.arange(1000).astype("u1")
    kernel = rk.fuse(lambda x, gain: rk.take(table, x) * gain)
    assert_same(kernel(on_device(x), 2.0), table[x] * 2)
    assert "not_a_number" not in kernel.source(x, 2.0)


FAR = np.array([1, 5, -6, 2**31, -(2**31), 2**32 + 1, 2**63 - 1, -(2**63), -5])
IS_INSIDE = (FAR >= -5) & (FAR < 5)


@pytest.mark.parametrize(
    ("dtype", "missing"), [("f2", np.nan), ("f8", np.nan), ("i4", 0), ("?", 0)]
)
def test_a_read_out_of_range_on_a_device(target, dtype, missing):
    x = np.arange(1, 6).astype(dtype)
    expected = np.where(IS_INSIDE, x[FAR % 5], missing).astype(dtype)
    for table, indices, wanted in (
        (x, FAR, expected),
        (x, FAR[1:].astype("u8"), np.full(8, missing, dtype)),
        (x[:0], FAR, np.full(9, missing, dtype)),
    ):
        with raised_at_the_next_wait():
            result = rk.take(*on_device(table, indices))
        assert_same(result, wanted)


def assign(x, i, v):
    x[i] = v


def add(x, i, v):
    np.add.at(x, i, v)


@pytest.mark.parametrize("function", [assign, add])
def test_a_write_out_of_range_is_dropped(target, function):
    guarded, expected = on_device(np.zeros(25, "f4")), np.zeros(25, "f4")
    with raised_at_the_next_wait():
        rk.fuse(function)(guarded[10:15], on_device(FAR), 3.0)
    function(expected[10:15], FAR[IS_INSIDE], 3.0)
    assert_same(guarded, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda x, i: rk.take(x, i),
        lambda x, i: rk.fuse(assign)(x, i, 1.0),
        lambda x, i: rk.bincount(i, minlength=5),
        lambda x, i: rk.cross_entropy(rk.tile(x, (2, 1)), i),
    ],
)
def test_indices_are_checked_on_the_host_or_when_asked(target, call, monkeypatch):
    x, good, bad = np.ones(5), np.array([0, 4]), np.array([0, 5])
    call(x, good)
    with refused(IndexError, "out of bounds"):
        call(x, bad)
    x, good, bad = on_device(x, good, bad)
    for _ in range(3):
        with raised_at_the_next_wait(match="out of bounds"):
            call(x, bad)
    monkeypatch.setenv("RTCKERN_CHECK", "1")
    for _ in range(3):
        call(x, good)
    with refused(IndexError, "out of bounds"):
        call(x, bad)


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "f2", "f4", "f8", "c8"])
@pytest.mark.parametrize(("bins", "count"), [(7, 100_003), (50_000, 1000)])
def test_repeated_indices_add_up(target, dtype, bins, count):
    random = np.random.default_rng(0)
    i, v = random.integers(-bins, bins, count), random.integers(0, 2, count).astype(dtype)
    if dtype == "f2":  # whose sums are exact only while they are small
        v[2000:] = 0
    expected, moved = np.ones((bins, 2), dtype), on_device(np.ones((bins, 2), dtype))
    add(expected[:, 1], i, v)
    rk.fuse(add)(moved[:, 1], *on_device(i, v))
    assert_same(moved, expected)


@pytest.mark.parametrize("count", [30, 100_000])
def test_the_last_of_several_values_for_an_index_stays(target, count):
    expected = np.zeros(10, "c16")
    i = np.arange(count) * 7 % 20 - 10
    v = np.arange(count) * (1 + 1j)
    rk.fuse(assign)(x := on_device(expected), *on_device(i, v))
    assign(expected, i, v)
    assert_same(x, expected)


@pytest.mark.parametrize("bins", [2, 50_000])
def test_a_scatter_keeps_subnormals(target, bins):
    expected, i = np.zeros(bins, "f4"), np.arange(1000) % 2
    v = np.float32(1e-44) * (i + 1).astype("f4")
    rk.fuse(add)(x := on_device(expected), *on_device(i, v))
    add(expected, i, v)
    assert_same(x, expected)


def test_a_histograms_weights_add_up_past_float32s_integers(target):
    weights = np.float32([2**24, *[1] * 1000])
    x = np.full_like(weights, 0.5)
    counts, _ = rk.histogram(x, 100_000, (0, 1), weights=weights)
    assert_same(counts, np.histogram(x, 100_000, (0, 1), weights=weights)[0])
    assert counts.max() == 2**24 + 1000


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_value_at_an_edge_lands_in_numpys_bin(target, dtype):
    x = np.linspace(0, 1, 41).astype(dtype)
    for actual, expected in zip(*(m.histogram(x, 10, (0, 1)) for m in (rk, np)), strict=True):
        assert_same(actual, expected)
    with refused(ValueError, "must increase"):
        rk.histogram(x, [0, 1, 0.5])


def test_a_scatter_into_an_operand_touches_nothing_else():
    cache, rows = np.zeros((4096, 128), BF16), np.zeros((3, 128), BF16)
    [launch] = rk.fuse(assign).explain(cache, np.arange(3), rows).launches
    assert (launch.loop, launch.writes) == ("scatter_rows", {"x": rows.nbytes})


@pytest.mark.parametrize(("dtype", "bins"), [("u1", 256), ("u1", 300), ("i8", 100), ("i2", 20_000)])
@pytest.mark.parametrize("count", [0, 5, 1_000_003])
def test_bincount(target, dtype, bins, count):
    x = np.random.default_rng(0).integers(min(bins, 256), size=count + 1).astype(dtype)
    weights, moved = sample(count, "i1"), on_device(x)[1:]
    assert_same(rk.bincount(moved, minlength=bins), np.bincount(x[1:], minlength=bins))
    expected = np.bincount(x[1:], weights, bins).astype("f8")
    assert_same(rk.bincount(moved, on_device(weights), bins), expected)
    assert_same(rk.bincount(on_device(x[:-1]), minlength=bins), np.bincount(x[:-1], minlength=bins))


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
@pytest.mark.parametrize(
    "keywords",
    [
        {"bins": 30, "range": (-1.1, 70)},
        {"range": (0, 1), "density": True},
        {"bins": [-1, 0, 0.3, 0.3, 50]},
    ],
    ids=str,
)
def test_histogram(target, dtype, keywords):
    edges = np.histogram(np.zeros(1, dtype), **keywords)[1].astype("f8")
    values = np.concatenate([edges, np.nextafter(edges, 99), np.nextafter(edges, -99)])
    x = np.concatenate([sample(5000, dtype), abs(values).astype(dtype), edge_values(dtype)])
    results = rk.fuse(lambda x: np.histogram(x, **keywords))(on_device(x))
    for result, wanted in zip(results, np.histogram(x, **keywords), strict=True):
        assert_same(result, wanted)


def test_a_scatter_of_scalars_alone(target):
    assert_same(rk.apply("bincount(ravel(n), minlength=3)", np.int32(1)), np.int64([0, 1, 0]))


def test_a_histogram_with_weights(target):
    x, weights = sample((40, 50), "f8"), sample((40, 50), "i8")
    counts, _ = rk.histogram(x, 8, (-1, 1), weights=weights)
    assert_same(counts, np.histogram(x, 8, (-1, 1), weights=weights)[0])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 2, 31, 32, 1000])
def test_searchsorted(target, side, length):
    v = np.concatenate([edge_values("f4"), np.arange(-3, 3, 0.25, "f4")])
    a = np.sort(np.random.default_rng(0).choice(v, length))
    assert_same(rk.searchsorted(*on_device(a, v), side), np.searchsorted(a, v, side))


@pytest.mark.parametrize(
    ("xp", "fp"),
    [
        ([-1, 0.5, 0.5, 2, 7.25], [3, -1, 2, 0.1, 9]),
        ([1.0], [4.0]),
        ([0, 1, 2, 3], [1, np.inf, np.inf, 0]),
        ([-np.inf, 0, np.inf], [1, 2, 2]),
    ],
    ids=str,
)
def test_interp(target, xp, fp):
    x = np.concatenate([edge_values("f8"), 3 * sample(200, "f8")])
    for ends in ({}, {"left": -5, "right": 0.5}):
        result = host(rk.interp(on_device(x), xp, fp, **ends))
        np.testing.assert_allclose(result, np.interp(x, xp, fp, **ends), 1e-14, 1e-15, strict=True)


@pytest.mark.parametrize("classes", [3, 1001, 70_000])
def test_cross_entropy(target, classes):
    x, labels = 5 * sample((9, classes), "f8") + 1e4, np.arange(9) * 7 % classes
    labels[[2, 5]], x[2] = -100, np.nan
    counts = labels >= 0
    losses = np.where(counts, -special.log_softmax(x, 1)[np.arange(9), labels * counts], 0)
    for reduction, expected in {
        "none": losses,
        "sum": losses.sum(),
        "mean": losses.sum() / 7,
    }.items():
        result = rk.cross_entropy(*on_device(x, labels), reduction=reduction)
        np.testing.assert_allclose(host(result), expected, 1e-12, 1e-14)
    backward = rk.fuse("cross_entropy(x, labels)").grad("x")
    expected = (special.softmax(x, 1) - (np.arange(classes) == labels[:, None])) / 7
    actual = host(backward(*on_device(x, labels), 1.0))
    np.testing.assert_allclose(actual[counts], expected[counts], 1e-11, 1e-16)
    assert not actual[~counts].any()
    assert sum("x" in launch.reads for launch in backward.explain(x, labels, 1.0).launches) == 1


def test_picking_from_each_row_needs_no_scatter_in_backward():
    kernel = rk.fuse(lambda x, t: rk.log_softmax(x)[np.arange(len(x)), t]).grad("x")
    x, labels = np.zeros((64, 4096), "f2"), np.zeros(64, "i8")
    assert len(launches_of(kernel, x, labels, x[:, 0])) == 1


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("x[x]", IndexError, "not float32"),
        ("take(x, x)", TypeError, "must be integers"),
        ("take(x, i, mode='fill')", ValueError, "none of raise"),
        ("x[[0, 5]]", IndexError, "index 5 is out of bounds"),
        ("x[i, i.T]", IndexError, "do not broadcast"),
        ("x[[True, False]]", IndexError, "does not match"),
        ("take_along_axis(x, i, 0)", ValueError, "dimensions"),
        ("take_along_axis(x[0], i, 1)", IndexError, "do not fit"),
        ("bincount(i[0])", ValueError, "minlength"),
        ("bincount(x[0, 0], minlength=3)", TypeError, "integers"),
        ("histogram(x)", ValueError, "range="),
        ("histogram(x, 3, (1, 0))", ValueError, "larger than min"),
        ("searchsorted(x, 1)", ValueError, "one dimension"),
        ("cross_entropy(x, i)", ValueError, "rows of x"),
    ],
)
def test_bad_input(text, kind, message):
    with refused(kind, message):
        rk.fuse(text, args="x, i").explain(X, INDICES)


@pytest.mark.parametrize(("tokens", "width"), [(700, 1024), (523, 1031)])
def test_a_large_broadcast_operand_is_taken_in_bands(target, tokens, width):
    table, positions = sample((50, width), "f4"), sample((tokens, width), "f4", 1)
    indices = sample((3, tokens), "u1") % 50
    kernel = rk.fuse("table[indices] + positions")
    assert_same(kernel(*on_device(table, indices, positions)), table[indices] + positions)
    [(_, layout)] = launches_of(kernel, table, indices, positions)
    assert "order" in [field.name for field in layout.loop.fields]


@pytest.mark.parametrize(("dtype", "loop"), [("f4", "reduce"), ("f8", "resident")])
def test_cross_entropy_on_long_odd_rows(target, dtype, loop):
    x, labels = 5 * sample((67, 4099), dtype), np.arange(67) * 61
    kernel = rk.fuse("cross_entropy(x, labels, reduction='none')")
    expected = -special.log_softmax(x.astype("f8"), 1)[np.arange(67), labels]
    np.testing.assert_allclose(host(kernel(*on_device(x, labels))), expected, 1e-5, 1e-6)
    assert kernel.explain(x, labels).launches[0].loop == loop


def test_equal_steps_look_up_in_tables_of_other_strides(target):
    def steps(a, b, i, x):
        for table in (a, b, a, b):
            np.add.at(x, i, table[i])
            x[1:] = table[i][1:] + x[:-1]
        return x

    a, b, x, i = np.arange(40), np.arange(80)[::2], np.arange(40), np.arange(40)[::-1].copy()
    assert_same(rk.fuse(steps)(a, b, i, x.copy()), steps(a, b, i, x))


@pytest.mark.parametrize("layout", [np.copy, np.transpose, lambda x: x[::-1, 1:, ::2]])
def test_flat_positions_in_any_layout(target, layout):
    x = layout(sample((5, 7, 12), "f4"))
    i = np.random.default_rng(0).integers(0, x.size, 100)
    assert_same(rk.fuse(lambda x, i: x.reshape(-1)[i])(x, i), x.reshape(-1)[i])


def test_a_narrow_tables_gradient_goes_straight_to_its_result(target):
    table, upstream = sample((4100, 256), BF16), sample((300, 256), "f4")
    rows = np.random.default_rng(0).integers(0, 400, 300)
    gradient, expected = rk.fuse("table[rows].astype('f4')").grad("table"), np.zeros(table.shape)
    np.add.at(expected, rows, upstream)
    np.testing.assert_allclose(
        host(gradient(table, rows, upstream)).astype("f8"), expected, 2**-8, 1e-6
    )
    assert gradient.explain(table, rows, upstream).bytes_moved < 1.5 * table.nbytes


def ranks(x):
    result = np.zeros(len(x), int)
    result[np.argsort(x, stable=True)[::-1]] = np.arange(len(x))
    return result


def sorted_and_put_back(x):
    rows, result = x.reshape(20, -1), np.zeros((20, len(x) // 20))
    np.put_along_axis(result, np.argsort(rows, stable=True), np.cumsum(np.sort(rows), -1), -1)
    return result


def one_of_each_row(x):
    result = np.zeros((len(x), 10))
    result[np.arange(len(x)), x.astype(int)] = x
    return result


def wrapped_positions(x):
    result = np.zeros(len(x))
    result[np.argsort(x, stable=True).astype("u1")] = x
    return result


def positions_of_all_rows(x):
    result = np.zeros(len(x))
    result[np.argsort(x.reshape(20, -1), stable=True)] = x.reshape(20, -1)
    return result


def positions_from_both_ends(x):
    result = np.zeros(len(x) // 2)
    result[len(x) // 2 - 1 - np.argsort(x, stable=True)] = x
    return result


def positions_along_another_axis(x):
    rows, result = x.reshape(20, -1), np.zeros((20, len(x) // 20))
    np.put_along_axis(result, np.argsort(rows, 0, stable=True), rows, -1)
    return result


@pytest.mark.parametrize(
    ("function", "may_repeat"),
    [
        (ranks, False),
        (sorted_and_put_back, False),
        (one_of_each_row, False),
        (wrapped_positions, True),
        (positions_of_all_rows, True),
        (positions_from_both_ends, True),
        (positions_along_another_axis, True),
    ],
)
def test_only_indices_that_may_repeat_are_searched_for_repeats(target, function, may_repeat):
    x, kernel = np.random.default_rng(0).integers(0, 40, 4000) / 4, rk.fuse(function)
    assert_same(kernel(on_device(x)), function(x))
    scatters = [launch for launch in kernel.explain(x).launches if "scatter" in launch.loop]
    assert (len(scatters) > 1) == may_repeat


@pytest.mark.parametrize("dtype", ["f4", "i8", "?"])
def test_adding_to_a_few_elements_of_each_row_fuses(target, dtype):
    def added(x, columns, values):
        result = x * x
        np.add.at(result, (np.arange(len(x))[:, None], columns), values)
        return result * x

    generator = np.random.default_rng(0)
    x, values = (generator.integers(0, 3, (500, n)).astype(dtype) for n in (6, 3))
    operands, kernel = (x, generator.integers(-6, 6, (500, 3)), values), rk.fuse(added)
    assert_same(kernel(*on_device(*operands)), added(*operands))
    assert len(kernel.explain(*operands).launches) == 1
