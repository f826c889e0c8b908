"""Gradients that skip work, against torch: harmless shifts, and gathers of rows."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.ops.core import EQUAL
from tests.support.helpers import BF16, host, launches_of, on_device, sample

torch = pytest.importorskip("torch")

ALONG = {"axis": -1, "keepdims": True}


def shifted(m, x):
    return m.exp((x - m.amax(x, **ALONG)) / 2)


# Each says whether its maximum is only a shift.
SHIFTS = [
    (True, lambda m, x: (e := shifted(m, x)) / m.sum(e, **ALONG)),
    (True, lambda m, x: 2 * m.log(m.sum(shifted(m, x), axis=-1)) + m.amax(x, axis=-1)),
    (True, lambda m, x: m.log((e := shifted(m, x)) / m.sum(e, **ALONG))[:, 1:]),
    (False, lambda m, x: m.log(m.sum(shifted(m, x), axis=-1)) + m.amax(x, axis=-1)),
    (False, lambda m, x: (e := shifted(m, x)) / m.sum(e, axis=0)),
    (False, lambda m, x: (e := shifted(m, x)) / m.sum(e, axis=-1)),
    (False, lambda m, x: (e := shifted(m, x)) / (1 + m.sum(e, **ALONG))),
    (False, lambda m, x: (e := shifted(m, x)) / e.T),
    (False, lambda m, x: (e := shifted(m, x)) * e / m.sum(e, **ALONG)),
]


@pytest.mark.parametrize(("is_harmless", "formula"), SHIFTS)
def test_only_a_harmless_shift_is_skipped(target, is_harmless, formula):
    x = sample((12, 12), "f8")
    result = formula(torch, tensor := torch.tensor(x, requires_grad=True))
    upstream = sample(tuple(result.shape), "f8", 1)
    backward = rk.fuse(lambda x: formula(np, x)).grad()
    (expected,) = torch.autograd.grad(result, tensor, torch.tensor(upstream))
    np.testing.assert_allclose(host(backward(x, upstream)), expected, 1e-11, 1e-14)
    nodes = [
        node for launch in launches_of(backward, x, upstream) for node in launch.stage.body.nodes
    ]
    assert any(node.op is EQUAL for node in nodes) != is_harmless  # which seeks the largest element


@pytest.mark.parametrize("dtype", [BF16, np.dtype("f4")], ids=str)
@pytest.mark.parametrize("count", [300, 4100, 8000])
def test_rows_that_are_named_never_once_or_often(target, dtype, count):
    rng = np.random.default_rng(0)
    table, tokens = np.zeros((4100, 264), dtype), rng.integers(-4100, 4100, count)
    tokens[::7] = 5
    upstream = rng.integers(-8, 9, (count, 264)).astype(dtype)
    expected = np.zeros(table.shape, "f4")
    np.add.at(expected, tokens, upstream.astype("f4"))
    backward = rk.fuse("table[tokens]").grad("table")
    np.testing.assert_array_equal(
        host(backward(*on_device(table, tokens, upstream))), expected.astype(dtype)
    )
    explanation = backward.explain(table, tokens, upstream)
    assert explanation.bytes_moved < 1.05 * (table.nbytes + upstream.nbytes)


def test_a_few_picks_from_each_row_need_no_scatter(target):
    x, picks = sample((9, 50), "f4"), np.random.default_rng(0).integers(0, 5, (9, 3))
    backward, expected = rk.fuse("take_along_axis(x, picks, 1)").grad("x"), np.zeros_like(x)
    np.add.at(expected, (np.arange(9)[:, None], picks), 1)
    np.testing.assert_array_equal(host(backward(x, picks, np.ones((9, 3), "f4"))), expected)
    assert len(backward.explain(x, picks, np.ones((9, 3), "f4")).launches) == 1
