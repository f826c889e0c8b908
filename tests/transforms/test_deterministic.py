"""Under torch's deterministic mode, scatters give the same bits whatever the order of the terms."""

import math

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_equal

torch = pytest.importorskip("torch")

scatter = rk.fuse(lambda x, i, v: np.add.at(x, i, v))


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


def scattered(indices, values, bins):
    scatter(totals := values.new_zeros(bins), indices, values)
    return totals


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("bins", [3, 20_000])
def test_the_order_of_terms_makes_no_difference(tensor, deterministic, dtype, bins):
    values = tensor(100_000, dtype=getattr(torch, dtype))
    indices, order = (torch.randperm(len(values), device=values.device) for _ in range(2))
    indices %= bins
    totals = scattered(indices, values, bins)
    assert_equal(scattered(indices[order], values[order], bins), totals)
    for position in range(3):
        terms = values[indices == position].real.tolist()
        expected = torch.tensor(math.fsum(terms), dtype=values.real.dtype)
        torch.testing.assert_close(totals[position].real.cpu(), expected)


def test_extreme_values(target, deterministic):
    inf, tiny = math.inf, 5e-324
    terms = [[1e308, 1e308, -1e308], [inf, 1, 2], [inf, -inf, 0], [tiny, tiny, 0], [0, 0, 0]]
    values = torch.tensor(terms, dtype=torch.float64, device=target).flatten()
    totals = scattered(torch.arange(15, device=target) // 3, values, 5)
    assert_equal(totals, values.new_tensor([1e308, inf, math.nan, 2 * tiny, 0]))


def test_the_mode_reaches_calls_that_were_made_before(tensor, request):
    table, upstream = tensor(7, 8, grad=True), tensor(50_000, 8)
    rows, order = (torch.randperm(50_000, device=table.device) for _ in range(2))
    embed = rk.fuse(lambda table, rows: table[rows])

    def gradient(order):
        return torch.autograd.grad(embed(table, rows[order] % 7), table, upstream[order])[0]

    usual = [gradient(order) for _ in range(3)]
    request.getfixturevalue("deterministic")
    assert_equal(gradient(order), gradient(order.flip(0)))
    torch.testing.assert_close(gradient(order), usual[0], rtol=1e-3, atol=1e-2)


def test_weighted_counts(tensor, deterministic):
    x, weights = tensor(100_000), tensor(100_000, dtype=torch.float64)
    counts = rk.fuse(lambda x, w: np.histogram(x, 5, (-2, 2), weights=w)[0])
    assert_equal(counts(x, weights), counts(x.flip(0), weights.flip(0)))
