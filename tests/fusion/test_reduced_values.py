"""Computing with a reduction's result."""

import numpy as np
import pytest
from scipy import special

import rtckern as rk
from tests.support.helpers import (
    BF16,
    REALS,
    assert_same,
    host,
    launches_of,
    on_device,
    refused,
    sample,
    ulp_distance,
)
from tests.support.layouts import PATHS
from tests.support.norms import NORMS, check_layer_norm, layer_norm, operands_of, softmax
from tests.support.philox import uniforms

X = sample((6, 10), "f8")


@pytest.mark.parametrize("shape", [(7,), (33, 301), (3, 5, 64), (2, 70_001)], ids=str)
@pytest.mark.parametrize("function", NORMS, ids=lambda norm: norm.__name__)
def test_norms_as_their_authors_write_them(target, function, shape):
    operands = operands_of(function, shape, "f4")
    result = rk.fuse(function)(*map(on_device, operands))
    exact = function(*(operand.astype("f8") for operand in operands))
    np.testing.assert_allclose(host(result), exact.astype("f4"), 1e-5, 1e-6, strict=True)


@pytest.mark.parametrize("dtype", [np.dtype("f2"), BF16], ids=str)
def test_what_passes_between_launches_is_not_rounded_to_16_bits(target, dtype):
    x = sample((40, 3001), dtype)
    result = rk.fuse(softmax)(on_device(x))
    assert result.dtype == dtype
    assert ulp_distance(result, special.softmax(x.astype("f8"), -1)).max() <= 1
    large = np.full(1000, 60_000, dtype)  # its sum is beyond float16
    assert_same(rk.apply("x / sum(x)", large), np.full(1000, 1e-3).astype(dtype))


@pytest.mark.parametrize("place", [np.asarray, np.asfortranarray, on_device])
def test_layer_norm_forward_and_backward(target, place):
    check_layer_norm(rk.fuse(layer_norm), place, host)


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (1, 2), None, ()], ids=str)
def test_any_axes(target, axis):
    x = sample((5, 6, 7), "f8")
    np.testing.assert_allclose(rk.fuse(softmax)(x, axis), special.softmax(x, axis), rtol=1e-13)


def test_a_result_without_its_axes_broadcasts_as_in_numpy(target):
    x = sample((9, 9), "i4")
    text = "r = sum(x, 1); x - r, r * amax(x, 1, keepdims=True), sum(r * x, 0) - amin(r), r"
    r = x.sum(1)
    expected = x - r, r * x.max(1, keepdims=True), (r * x).sum(0) - r.min(), r
    for result, wanted in zip(rk.apply(text, on_device(x)), expected, strict=True):
        assert_same(result, wanted)


@pytest.mark.parametrize("path", PATHS)
def test_what_follows_from_a_total_alone_is_done_in_its_launch(target, path):
    shape, axis, _ = PATHS[path]
    x, text = on_device(sample(shape, "i2")), f"sqrt(abs(sum(x, {axis}) + n))"
    assert len(rk.explain(text, x, 3).launches) == len(rk.explain("sum", x, axis).launches)
    assert_same(rk.apply(text, x, 3), np.sqrt(abs(host(x).sum(axis) + 3)))


@pytest.mark.parametrize("dtype", [*REALS, np.dtype("c8")], ids=str)
def test_variances(target, dtype):
    x = sample((64, 33), dtype)
    results = rk.apply("var(x), std(x, 0, ddof=1), var(x, -1, keepdims=True)", x)
    expected = x.var(), x.std(0, ddof=1), x.var(-1, keepdims=True)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 20 * np.finfo(wanted.dtype).eps, strict=True)


def test_a_variance_far_from_zero(target):
    x = sample(10_000, "f4") + np.float32(1e4)
    np.testing.assert_allclose(host(rk.var(on_device(x))), x.astype("f8").var(), rtol=1e-5)


def test_torchs_words_for_the_settings(target):
    expected = X.max(1, keepdims=True)
    assert_same(rk.amax(X, dim=1, keepdim=True), expected)
    assert_same(rk.apply("amax(x, dim=1, keepdim=True)", X), expected)
    assert_same(rk.fuse(lambda x: x.argmax(dim=1))(X), X.argmax(1))
    assert_same(on_device(X).argmax(dim=1, keepdim=True), X.argmax(1, keepdims=True))
    with refused(TypeError, "dim= is another name for axis="):
        rk.sum(X, axis=0, dim=0)


def test_empty_arrays(target):
    assert_same(rk.fuse(softmax)(np.zeros((0, 4))), np.zeros((0, 4)))
    assert_same(rk.apply("y + sum(x, 0)", np.ones(4), np.zeros((0, 4))), np.ones(4))
    assert_same(rk.apply("x - mean(x, 1, keepdims=True)", np.zeros((3, 0))), np.zeros((3, 0)))


@pytest.mark.parametrize("shape", [(0, 2), (6, 0, 3), (0, 5, 70), (4, 0), (0, 0)], ids=str)
@pytest.mark.parametrize("axis", [0, -1])
def test_an_empty_arrays_sums_broadcast_over_a_view(target, shape, axis):
    def scaled(x, y):
        return y[::-1] * (x.sum(axis, keepdims=True) + 1)

    x, y, kernel = np.zeros(shape), np.zeros((3, *shape)), rk.fuse(scaled)
    assert_same(kernel(*on_device(x, y)), scaled(x, y))
    for actual, operand in zip(kernel.grad(("x", "y"))(*on_device(x, y, y)), (x, y), strict=True):
        assert_same(actual, operand)


def test_writes_wait_for_every_read(target):
    x = sample((50, 50), "i8")
    centre = rk.fuse("x - amax(x, 1, keepdims=True)")
    for view in (lambda a: a, lambda a: a.T, lambda a: a[::-1]):
        for _ in range(3):
            moved = on_device(x)
            centre(moved, out=view(moved))
            assert_same(view(moved), x - x.max(1, keepdims=True))
    moved = on_device(x)
    _, rest = rk.apply("sum(x, 0), x - amax(x)", moved, out=(moved[0], None))
    assert_same(moved[0], x.sum(0))
    assert_same(rest, x - x.max())
    moved = on_device(x)
    centre(moved, out=moved, accumulate=True)
    assert_same(moved, 2 * x - x.max(1, keepdims=True))


@pytest.mark.slow
def test_a_long_iteration_does_not_redo_its_start_in_every_launch(target):
    def sinkhorn(k, steps):
        for _ in range(steps):
            k = k / k.sum(1, keepdims=True)
            k = k / k.sum(0)
        return k

    k, kernel = np.exp(X), rk.fuse(sinkhorn)
    np.testing.assert_allclose(kernel(k, 10), sinkhorn(k, 10), rtol=1e-13)
    assert max(len(launch.reads) for launch in kernel.explain(k, 300).launches) < 20


def test_more_reductions_than_a_launch_has_room_for(target):
    x, text = sample((20, 30), "i8"), ", ".join(f"sum(x ^ {n}, 0)" for n in range(20))
    for n, result in enumerate(rk.apply(text, x)):
        assert_same(result, (x ^ n).sum(0))
    assert_same(rk.apply(text.replace("),", ") +"), x), sum((x ^ n).sum(0) for n in range(20)))
    assert "room for 8 reductions" in rk.explain(text, x)


def test_dropout_of_a_reduction_draws_in_its_shape(target):
    x = sample((40, 10), "i4").astype("f8")
    expected = np.where(uniforms(7, 0, 40) >= 0.5, 2 * x.sum(1), 0)
    assert_same(rk.apply("dropout(sum(x, 1), seed=7)", x), expected)


def test_the_branch_not_taken_adds_no_nan_through_a_reduction(target):
    x = np.float64([[0, 0], [3, 4]])
    kernel = rk.fuse("n = sqrt(sum(x * x, 1, keepdims=True)); where(n > 0, x / n, 0)")
    np.testing.assert_allclose(kernel.grad()(x, 1.0), [[0, 0], [0.032, -0.024]], atol=1e-15)
    kernel = rk.fuse("where(amin(x, 1) > 0, sum(log(x), 1), 0)")
    assert_same(kernel.grad()(x, 1.0), np.float64([[0, 0], [1 / 3, 1 / 4]]))


def test_outputs_of_one_shape_share_their_way_back():
    outputs = ", ".join(f"t * {n}" for n in range(2, 18))
    [launch] = launches_of(rk.fuse(f"t = sin(x); {outputs}").grad(), *["float32"] * 17)
    assert [node.op.name for node in launch.stage.body.nodes].count("mul") == 16 + 1


def test_a_shape_for_scalars_does_not_reach_into_a_reduction(target):
    assert rk.fuse("sum(a)").grad()(2.0, 1.0, shape=5).item() == 1
    assert rk.fuse("a * a").grad()(2.0, 1.0, shape=5).item() == 20


@pytest.mark.parametrize(
    ("text", "builtin", "match"),
    [
        ("x - sum(x, 1)", ValueError, r"\(6, 10\) and \(6,\) do not broadcast.*keepdims=True"),
        ("x - sum(sum(x, 0), 1)", IndexError, "axis 1 is out of bounds.*from -1 to 0"),
        ("x * x.shape[2]", IndexError, "axis 2 is out of bounds"),
    ],
)
def test_mistakes_write_nothing(target, text, builtin, match):
    outs = on_device(np.zeros_like(X), np.zeros_like(X))
    with refused(builtin, match):
        rk.apply(f"x + 1, {text}", on_device(X), out=outs)
    assert not any(out.any() for out in outs)
