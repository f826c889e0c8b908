"""Views and arrangements inside a kernel, against NumPy."""

import pickle

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import rtckern as rk
from benchmarks.programs import indexing as plain
from benchmarks.programs.namespaces import with_namespace
from tests.support.helpers import (
    BF16,
    assert_same,
    compiles,
    host,
    launches_of,
    on_device,
    refused,
    sample,
)
from tests.support.programs import VIEWS
from tests.support.random_indexing import stencils_of_any_size


@pytest.mark.parametrize("line", VIEWS.strip().splitlines())
def test_in_text_and_in_a_function(target, line):
    line += "; x"
    text, x = ", ".join(line.split("; ")), sample((4, 6, 10), "i4")
    function = eval(f"lambda x: ({text})")
    strided = on_device(np.repeat(x, 2, 2).T.copy()).T[..., ::2]
    for kernel, given in ((rk.fuse(text), on_device(x)), (rk.fuse(function), strided)):
        for part, result, wanted in zip(line.split("; "), kernel(given), function(x), strict=True):
            assert_same(result, wanted, what=part)


@pytest.mark.parametrize(
    ("name", "args", "keywords"),
    [
        ("reshape", [], {"shape": (3, -1)}),
        ("ravel", [], {}),
        ("squeeze", [], {}),
        ("expand_dims", [1], {}),
        ("transpose", [], {}),
        ("swapaxes", [0, 1], {}),
        ("moveaxis", [0, -1], {}),
        ("flip", [], {"axis": 1}),
        ("broadcast_to", [(2, 6, 5)], {}),
        ("diagonal", [1], {}),
        ("roll", [np.int64(2)], {"axis": 0}),
        ("pad", [[(1, 0), (2, 2)]], {"constant_values": 0.5}),
        ("repeat", [2], {"axis": 1}),
        ("tile", [(2, 2)], {}),
        ("diff", [], {"n": 2}),
        ("tril", [], {}),
        ("triu", [1], {}),
    ],
)
def test_each_op_alone(target, name, args, keywords):
    x = sample((6, 5), "f2" if name != "diff" else "f4")
    expected = getattr(np, name)(x, *args, **keywords)
    result = getattr(rk, name)(x, *args, **keywords)
    assert_same(result, expected)
    assert not np.shares_memory(result, x)
    assert_same(rk.apply(name, on_device(x), *args, **keywords), expected)


def test_ops_alone_with_several_arrays_or_results(target):
    a, b = sample((6, 5), "i1"), sample((6, 5), "f4")
    assert_same(rk.concatenate([a, b], dim=1), np.concatenate([a, b], 1))
    assert_same(rk.stack(on_device(a, b), axis=-1), np.stack([a, b], -1))
    assert_same(rk.sliding_window_view(a, 2, 0), sliding_window_view(a, 2, 0))
    assert_same(rk.flip([1, 2, 3]), [3, 2, 1])
    for result, wanted in zip(rk.split(a, 3), np.split(a, 3), strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", BF16, "f8", "c8", "c16"], ids=str)
def test_every_width_of_element(target, dtype):
    def moved(x):
        return np.roll(x, (1, 3), (0, 1)), np.concatenate([x[:, 64:], x[:, :64]], 1), np.pad(x, 1)

    x = sample((33, 128), dtype)
    for result, wanted in zip(rk.fuse(moved)(on_device(x)), moved(x), strict=True):
        assert_same(result, wanted)


# The function, its operands' shapes, and the loop that must do all of it; then that for large
# arrays, if it is another.
ONE_KERNEL = {
    "heat": (plain.heat, [(67, 130)], "flat", "stencil"),
    "sobel": (plain.sobel, [(50, 64)], "flat", "stencil"),
    "wave": (plain.wave, [(9, 20, 33)] * 2, "flat", "stencil"),
    "rope": (plain.rope, [(2, 7, 3, 64), (7, 1, 64), (7, 1, 64)], "rows"),
    "yuv": (plain.yuv, [(31, 40, 3)], "rows", "stencil"),
    "pool": (plain.max_pool, [(5, 28, 28)], "flat", "stencil"),
    "group norm": (plain.group_norm, [(3, 64, 12, 20), (64,), (64,)], "resident"),
    "lattice": (plain.lattice_planes, [(9, 24, 40)], "flat", "stencil"),
    "interleaved lattice": (plain.lattice_cells, [(24, 40, 9)], "rows", "stencil"),
    "colours": (
        lambda m, x, c: (x[..., None, :] * c).sum(-1),
        [(31, 40, 3), (3, 3)],
        "rows",
        "stencil",
    ),
    "norm and rope": (
        lambda m, x, c: plain.rope(m, x / m.sqrt((x * x).mean(-1, keepdims=True)), c, c),
        [(50, 64), (64,)],
        "resident",
    ),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
@pytest.mark.parametrize("is_large", [False, True])
def test_whole_functions_are_one_kernel(target, name, is_large):
    function, shapes, *loops = ONE_KERNEL[name]
    arrays = [1 + 0.1 * sample(shape, "f8", n) for n, shape in enumerate(shapes)]
    kernel = rk.fuse(with_namespace(function, np))
    with stencils_of_any_size(is_large):
        result = host(kernel(*map(on_device, arrays)))
        assert [launch.loop for launch in kernel.explain(*arrays).launches] == [loops[-is_large]]
    np.testing.assert_allclose(result, function(np, *arrays), 1e-11, 1e-12, strict=True)


@pytest.mark.parametrize("shape", [(257, 272), (39, 3001), (130, 515), (67, 1026), (5, 51, 300)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_stencils_in_bands_of_rows(target, shape, dtype):
    def smooth(x):
        return np.roll(x, 1, -2) + np.roll(x, -1, -2) + np.roll(x, 1, -1)

    def inside(x):
        return x[..., 2:, :] - x[..., 1:-1, :] + x[..., :-2, :]

    x = sample(shape, dtype)
    for function in (smooth, inside):
        assert_same(rk.fuse(function)(on_device(x)), function(x))
    assert "BAND_ROWS = 4" in rk.fuse(smooth).source(x)


@pytest.mark.parametrize("rows", [lambda x: (len(x), -1, 128), lambda x: (-1, 128)])
def test_block_quantisation_is_one_kernel(target, rows):
    def quantised(x):
        blocks = x.reshape(rows(x))
        scale = np.abs(blocks).max(-1, keepdims=True) / 127
        return np.rint(blocks / scale).astype("i1").reshape(x.shape), scale.reshape(len(x), -1)

    x, kernel = sample((12, 640), "f4"), rk.fuse(quantised)
    for result, wanted in zip(kernel(on_device(x)), quantised(x), strict=True):
        assert_same(result, wanted)
    assert len(launches_of(kernel, x)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "x[1:, 8:] - x[:-1, :-8]",
        "concatenate([-x[:, 64:], x[:, :64]], 1)",
        "x.reshape(-1, 2, 64)[:, ::-1]",
        "tile(x, 2)",
    ],
)
def test_strides_stand_for_what_they_can(text):
    [(stage, layout)] = launches_of(rk.fuse(text), np.zeros((50, 128), "f2"))
    assert not any(read.is_indirect for read in stage.reads)
    assert {pattern.value for _, pattern in layout.loop.patterns} == {"words"}


@pytest.mark.parametrize(
    "step",
    [
        lambda x: np.roll(x, 1, 0) + np.roll(x, -1, 1) - x // 2,
        lambda x: np.concatenate([x[1:], x[:1]]),
        lambda x: np.pad(x, 1, "edge")[2:, :-2] ^ x,
        lambda x: x.T.reshape(x.shape) + x,
    ],
)
def test_a_chain_of_stencils_stays_linear(target, step):
    def chain(x, steps):
        for _ in range(steps):
            x = step(x)
        return x

    x, kernel = sample((23, 37), "i4"), rk.fuse(chain)
    assert_same(kernel(on_device(x), 7), chain(x, 7))
    counts = [launch.stage.body.statement_count for launch in launches_of(kernel, x, 30)]
    assert sum(counts) < 30 * 300
    assert max(counts) < 2500


def test_hundreds_of_taps(target):
    def blurred(x):
        return sum(
            x[a : a + 5, b : b + 6, c : c + 40] * (a + b - c) for a, b, c in np.ndindex(7, 7, 7)
        )

    x = sample((11, 12, 46), "i4")
    assert_same(rk.fuse(blurred)(on_device(x)), blurred(x))


def test_a_new_size_traces_and_compiles_nothing(target, traces):
    def rotated(x):
        half = x.shape[-1] // 2
        return np.roll(np.concatenate([-x[..., half:], x[..., :half]], -1), 1, 0)[1:] / half

    kernel = rk.fuse(rotated)
    kernel(on_device(sample((20, 64), "f4")))
    before = compiles(), len(traces)
    for shape in [(21, 128), (300, 48), (77, 1024)]:
        x = sample(shape, "f4")
        result = kernel(on_device(x))
        assert (compiles(), len(traces)) == before
        assert_same(result, rotated(x))


def test_bounds_that_are_operands(target):
    x, kernel = sample(100, "i8"), rk.fuse("roll(x[start : start + n], shift)")
    moved = on_device(x)
    for start, n, shift in [
        (0, 10, 1),
        (0, 10, 1),
        (0, 10, 1),
        (4, 10, 1),
        (4, 50, -7),
        (0, 10, 1),
    ]:
        assert_same(kernel(moved, start, n, shift), np.roll(x[start : start + n], shift))


def test_what_a_function_may_do_with_views(target):
    def function(x, weights=(2, 3)):
        first, second, *_ = x
        [only] = np.split(x, 1)
        return first * weights[0] + second * weights[1], only.squeeze().ndim + x[0]

    kernel = rk.fuse(function)
    for shape in [(3, 4), (3, 1)]:
        x = sample(shape, "i8")
        for result, wanted in zip(kernel(on_device(x)), function(x), strict=True):
            assert_same(result, wanted)


def test_views_pickle_and_print(target):
    kernel = rk.fuse(lambda x: np.pad(x[1:, ..., ::-2], (1, 2), mode="edge") * [0.5])
    x = sample((3, 4), "f8")
    assert "pad(x[1:, ..., ::-2], (1, 2), 'edge')" in kernel.source(x)
    expected = np.pad(x[1:, ::-2], (1, 2), "edge") * 0.5
    assert_same(pickle.loads(pickle.dumps(kernel))(x), expected)


def test_draws_keep_their_place_under_a_view(target):
    x = sample((8, 50), "f4")
    whole = rk.dropout(x, 0.5, seed=3)
    text = "d = dropout(x, 0.5, seed=3); d[1:, ::2], roll(d, 7, 1), index(1)[0, ::-1]"
    for result, wanted in zip(
        rk.apply(text, x), (whole[1:, ::2], np.roll(whole, 7, 1), np.arange(50)[::-1]), strict=True
    ):
        assert_same(result, wanted)
    assert_same(rk.apply("dropout(x[2:], 0.5, seed=3)", x), rk.dropout(x[2:], 0.5, seed=3))


def test_out_may_be_the_array_that_is_viewed(target):
    x = sample((300, 300), "i4")
    for text in ("roll(x, 1, 0)", "x.T", "x[::-1]", "concatenate([x[:, 150:], x[:, :150]], 1)"):
        kernel, moved, expected = rk.fuse(text), on_device(x), x
        for _ in range(3):
            kernel(moved, out=moved)
            expected = eval(text, vars(np), {"x": expected})
        assert_same(moved, expected, what=text)


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        ("x[::0]", ValueError, "step cannot be zero"),
        ("x[3]", IndexError, "out of bounds"),
        ("x[0, 0, 0]", IndexError, "too many indices"),
        ("x[..., ...]", IndexError, "ellipsis"),
        ("x[1.0]", IndexError, "must be an integer"),
        ("x['a']", IndexError, "must be an integer"),
        ("x[:1.5]", TypeError, "slice indices must be integers"),
        ("x[: sum(x > 0)]", TypeError, "cannot depend on an array's values"),
        ("x[x > 0]", TypeError, "where"),
        ("x.reshape(5, -1)", ValueError, "cannot reshape"),
        ("x.reshape(2.0, 6)", TypeError, "integer"),
        ("x.transpose(0, 0)", ValueError, "repeated axis"),
        ("squeeze(x, 0)", ValueError, "size not equal to one"),
        ("flip(x, 2)", IndexError, "out of bounds"),
        ("roll(x, 0.5)", TypeError, "integer"),
        ("pad(x, -1)", ValueError, "negative"),
        ("pad(x, 1, 'mean')", ValueError, "none of constant"),
        ("pad(x[:0], 1, 'edge')", ValueError, "empty axis"),
        ("concatenate([x, x.T])", ValueError, "differ only along axis 0"),
        ("concatenate(x, x)", ValueError, "list or a tuple"),
        ("stack([x, x.T])", ValueError, "must be equal"),
        ("split(x, 2)", ValueError, "equal sections"),
        ("broadcast_to(x, (4, 4))", ValueError, "does not broadcast"),
        ("repeat(x, -1)", ValueError, "negative"),
        ("tile(x, 10**18)", ValueError, "too large"),
        ("sliding_window_view(x, (4, 1))", ValueError, "cannot be larger"),
        ("pad(x, True)", TypeError, "made of integers"),
    ],
)
def test_bad_input(text, kind, message):
    with refused(kind, message):
        rk.explain(text, np.zeros((3, 4), "f4"))


@pytest.mark.parametrize("axes", [np.array([-1, -2]), np.array([0])])
def test_new_axes_in_an_array_are_refused_as_numpy_does(axes):
    def expand(x):
        return np.expand_dims(x, axes)

    x = np.zeros((3, 4), "f4")
    with pytest.raises(TypeError) as numpys:
        expand(x)
    with refused(TypeError, str(numpys.value)):
        rk.explain(rk.fuse(expand), x)


def test_what_cannot_be_fused_names_the_nearest_that_can():
    for source, kind, nearest in (
        ("np.unique(x)", ValueError, "a Python function"),
        ("np.isin(x, x)", ValueError, "a Python function"),
        (lambda x: np.linalg.eigvals(x), TypeError, "eigvalsh"),
    ):
        with refused(kind, nearest):
            rk.fuse(source).explain(np.zeros((3, 3), "f4"))


def test_the_advice_for_a_matrix_product_is_right(target):
    a, b = sample((50, 3), "f8"), sample((3, 4), "f8", 1)
    np.testing.assert_allclose(rk.apply("(a[..., None] * b).sum(axis=-2)", a, b), a @ b, 1e-12)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8"])
@pytest.mark.parametrize("pixels", [2047, 2048, 4097, 4111])
def test_channels_keep_their_vectors_at_any_length(target, dtype, pixels):
    x = sample((pixels, 3), dtype)
    kernel = rk.fuse(swapped := lambda x: np.stack([x[:, 2], x[:, 1], x[:, 0]], axis=-1))
    whole = on_device(np.full((pixels + 20, 3), 7, dtype))
    with stencils_of_any_size():
        kernel(on_device(x), out=whole[:pixels])
        (launch,) = launches_of(kernel, on_device(x), out=whole[:pixels])
    assert dict(launch.layout.loop.constants)["WIDTH"] * x.itemsize == 16
    np.testing.assert_array_equal(host(whole), [*swapped(x), *np.full((20, 3), 7)])


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_a_stencil_whose_rows_fill_several_groups(target, dtype):
    def step(x):
        return np.roll(x, 1, 0) + np.roll(x, -1, 1) - np.roll(x, 2, 1)

    x, kernel = sample((331, 517), dtype), rk.fuse(step)
    assert_same(kernel(on_device(x)), step(x))
    [(_, layout)] = launches_of(kernel, x)
    assert bool(layout.loop.prefetched) == (x.itemsize == 2)
    assert "group_rows" in [field.name for field in layout.loop.fields]


@pytest.mark.gpu
def test_over_two_billion_elements():
    x = rk.apply("cast(index(0) % 251, 'uint8')", shape=2_200_000_000, device="cuda")
    rolled = rk.apply("roll(x.reshape(-1, 1000), 3, 0).ravel()[::-1]", x)
    for start in (0, 1 << 31, x.size - 4000):
        positions = x.size - 1 - np.arange(start, start + 4000)
        assert_same(rolled[start : start + 4000], ((positions - 3000) % x.size % 251).astype("u1"))


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1", "?"])
def test_pairs_that_fill_only_part_of_a_row_are_stored_together(target, dtype):
    def swapped_in_part(x):
        pairs = np.stack([x[:, 1:32:2], x[:, 0:32:2] * x[:, 1:32:2]], -1)
        return np.concatenate([pairs.reshape(len(x), 32), x[:, 32:]], -1)

    x, kernel = sample((4096, 64), dtype), rk.fuse(swapped_in_part)
    assert_same(kernel(on_device(x)), swapped_in_part(x))
    assert " out2;" not in kernel.source(x)
