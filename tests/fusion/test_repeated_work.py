"""Work that a loop would repeat is done once, and a few terms over a table need no reduction."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.fusion import hoisting
from rtckern.ops import BUILTIN
from tests.support.helpers import assert_same, host, launches_of, on_device, sample


def turned(x, angle):
    return x * np.cos(angle)


def test_a_slow_value_that_is_widely_broadcast_is_computed_first(target, monkeypatch):
    monkeypatch.setattr(hoisting, "_LEAST_ELEMENTS", 0)
    x, angle = sample((20, 7, 64), "f4"), np.random.default_rng(0).random((7, 64), "f4")
    kernel = rk.fuse(turned)
    first, second = (launch.stage for launch in launches_of(kernel, x, angle))
    assert first.shape == angle.shape
    assert BUILTIN["cos"] not in {node.op for node in second.body.nodes}
    np.testing.assert_allclose(host(kernel(*on_device(x, angle))), turned(x, angle), rtol=1e-6)


@pytest.mark.parametrize(
    ("shape", "count"), [((64, 2048, 128), 2), ((8, 16384, 128), 1), ((64, 512, 128), 1)]
)
def test_only_a_large_loop_with_many_repeats_is_worth_that_launch(shape, count):
    x, angle = np.empty(shape, "f4"), np.empty(shape[1:], "f4")
    assert len(launches_of(rk.fuse(turned), x, angle)) == count


@pytest.mark.parametrize("edge_count", [3, 15, 31])
def test_counting_the_edges_below_each_element_is_one_launch(target, edge_count):
    def packed_codes(x, edges):
        scaled = x / np.abs(x).max(-1, keepdims=True)
        codes = (scaled[..., None] > edges).sum(-1).astype(np.uint8)
        return codes[:, 0::2] + 32 * codes[:, 1::2]

    x = np.random.default_rng(0).normal(size=(300, 64)).astype("f4")
    edges, kernel = np.linspace(-1, 1, edge_count, dtype="f4"), rk.fuse(packed_codes)
    assert_same(kernel(*on_device(x, edges)), packed_codes(x, edges))
    assert len(launches_of(kernel, x, edges)) == 1


def test_the_columns_of_several_results_are_each_joined(target):
    def two_arrays(a, b):
        sums = np.stack([a[:, 0] + b[:, 1], a[:, 1] - b[:, 2], a[:, 2] * b[:, 0]], -1)
        return sums, np.stack([b[:, 2], a[:, 0], a[:, 1], b[:, 0] + 1], -1)

    a, b = sample((2, 100_003, 3), "f4")
    kernel = rk.fuse(two_arrays)
    [launch] = launches_of(kernel, a, b)
    assert dict(launch.layout.loop.constants)["HAS_CHANNELS"]
    with np.errstate(all="ignore"):
        for result, expected in zip(kernel(*on_device(a, b)), two_arrays(a, b), strict=True):
            assert_same(result, expected)
