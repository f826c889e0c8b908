"""The manual's recipes, against SciPy and torch."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, special, stats

from tests.support.helpers import ROOT, code_of, host


@pytest.fixture
def page(target):
    """The page's variables, once its code has run."""
    exec(code_of(ROOT / "docs" / "recipes.md"), scope := {})
    return type("Page", (), scope)


def _tensors(*arrays):
    torch = pytest.importorskip("torch")
    return torch, [torch.tensor(array, dtype=torch.float64, requires_grad=True) for array in arrays]


def test_each_is_one_kernel(page):
    calls = [
        (page.layer_norm, page.x, page.weight, page.bias),
        (page.causal_softmax, page.scores, 0.125),
        (page.smoothed_cross_entropy, page.logits, page.labels, 0.1),
        (page.diffuse, page.start, 0.2, 100.0),
        (page.edges, page.image),
        (page.adamw, *page.initial[:1] * 4, 1),
        (page.despeckle, page.speckled),
    ]
    assert [len(kernel.explain(*operands).launches) for kernel, *operands in calls] == [1] * 7
    paths = page.call_price.explain(page.strikes, seed=1, shape=(3, 200_000))
    assert len(paths.launches) == 2
    assert paths.bytes_moved < 200_000


def test_the_norm(page):
    torch, (x, weight, bias) = _tensors(page.x, page.weight, page.bias)
    expected = torch.nn.functional.layer_norm(x, weight.shape, weight, bias)
    expected.backward(torch.tensor(page.upstream))
    assert_allclose(page.normalized, expected.detach(), 1e-5, 1e-5)
    for actual, tensor in ((page.dx, x), (page.dweight, weight), (page.dbias, bias)):
        assert_allclose(actual, tensor.grad, 1e-5, 1e-5)


def test_the_softmax(page):
    masked = np.where(np.tri(128), page.scores.astype("f8") / 8, -np.inf)
    assert_allclose(page.attention, special.softmax(masked, -1), 1e-5)


def test_the_loss(page):
    torch, (logits,) = _tensors(page.logits)
    expected = torch.nn.functional.cross_entropy(
        logits, torch.tensor(page.labels), reduction="none", label_smoothing=0.1
    )
    expected.mean().backward()
    assert_allclose(page.losses, expected.detach(), 1e-5)
    assert_allclose(page.dlogits, logits.grad, 1e-5, 1e-9)


def test_the_stencil(page):
    u = page.start.astype("f8")
    for _ in range(50):
        u += 0.2 * ndimage.laplace(u, mode="nearest")
        u[0] = 100
    assert_allclose(host(page.plate), u, 1e-5)


def test_the_image_pipeline(page):
    grey = page.image @ [0.299, 0.587, 0.114]
    across, down = (ndimage.correlate1d(grey, [-1, 0, 1], axis, mode="nearest") for axis in (1, 0))
    assert page.outline.dtype == np.uint8
    assert_allclose(page.outline, np.minimum(np.hypot(across, down), 255), 0, 0.501)


def test_the_optimizer(page):
    torch, params = _tensors(*page.initial)
    optimizer = torch.optim.AdamW(params)
    for _ in range(10):
        optimizer.zero_grad()
        sum(param.square().sum() for param in params).backward()
        optimizer.step()
    for actual, expected in zip(page.params, params, strict=True):
        assert_allclose(host(actual), expected.detach(), 1e-5, 1e-7)


def test_the_monte_carlo_run(page):
    """Against Black and Scholes. A payoff deviates by under 17, so this is four standard errors."""
    strikes = page.strikes[:, 0]
    d = np.log(100 / strikes) / 0.2 + 0.1
    expected = 100 * stats.norm.cdf(d) - strikes * stats.norm.cdf(d - 0.2)
    assert_allclose(page.prices, expected, 0, 4 * 17 / 200_000**0.5)


def test_the_sampler(page):
    """All rows have the same logits, so the tokens' counts must follow the kept probabilities."""
    tokens = np.argsort(-page.next_logits[0])[:50]
    chances = special.softmax(page.next_logits[0, tokens].astype("f8"))
    kept = np.searchsorted(chances.cumsum(), 0.9) + 1
    counts = np.bincount(page.drawn, minlength=1000)[tokens[:kept]]
    assert 1 < kept < 50
    assert counts.sum() == len(page.drawn)
    expected = counts.sum() * chances[:kept] / chances[:kept].sum()
    assert stats.chisquare(counts, expected).pvalue > 0.001


def test_the_router(page):
    torch, (logits,) = _tensors(page.router_logits)
    grouped = logits.detach().sigmoid().view(-1, 8, 32)
    groups = grouped.topk(2).values.sum(-1).topk(4).indices
    is_open = torch.zeros(len(logits), 8).scatter(1, groups, 1)
    weights, experts = (grouped * is_open[..., None]).flatten(1).topk(8)
    assert np.array_equal(page.experts, experts)
    assert_allclose(page.expert_weights, weights / weights.sum(-1, keepdim=True), 1e-6)


def test_the_median_filter(page):
    assert np.array_equal(page.despeckled, ndimage.median_filter(page.speckled, 3, mode="nearest"))


def test_the_recurrent_layer(page):
    torch, (gates, inputs) = _tensors(page.gates, page.inputs)
    states = [0]
    for keep, given in zip(gates.sigmoid().unbind(1), inputs.unbind(1), strict=True):
        states.append(keep * states[-1] + (1 - keep) * given)
    expected = torch.stack(states[1:], 1)
    expected.backward(torch.tensor(page.dstates))
    assert_allclose(page.states, expected.detach(), 1e-5, 1e-6)
    assert_allclose(page.dgates, gates.grad, 1e-5, 1e-5)
    assert_allclose(page.dinputs, inputs.grad, 1e-5, 1e-5)
