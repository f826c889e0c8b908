"""The gradients of sorts, quantiles and general scans, against torch's."""

import numpy as np
import pytest

import rtckern as rk

torch = pytest.importorskip("torch")


def recurrence(a, b):
    states = [b[:, 0]]
    for t in range(1, b.shape[1]):
        states.append(a[:, t] * states[-1] + b[:, t])
    return torch.stack(states, 1)


def affine(first, second):
    return first[0] * second[0], second[0] * first[1] + second[1]


def rotated(first, second):
    """This is the product of complex numbers, which no scan loop knows in this form."""
    (a, b), (c, d) = first, second
    return a * c - b * d, a * d + b * c


def with_nans(x):
    return x + torch.where(x > 1, torch.nan, 0)


CASES = {
    "sort": (lambda x: np.sort(x), lambda x: x.sort().values),
    "columns": (lambda x: np.sort(x * x, 0)[::-1], lambda x: (x * x).sort(0, True).values),
    "end": (lambda x: np.partition(x, -3)[:, -3], lambda x: x.topk(3).values[:, -1]),
    "topk": (lambda x: rk.topk(np.exp(x), 2)[0], lambda x: x.exp().topk(2).values),
    "median": (lambda x: np.median(x, 1) ** 2, lambda x: x.quantile(0.5, 1) ** 2),
    "short median": (lambda x: np.median(x, 0), lambda x: x.median(0).values),
    "quantiles": (
        lambda x: np.quantile(x, np.linspace(0, 1, 7), 1),
        lambda x: x.quantile(torch.linspace(0, 1, 7, dtype=x.dtype, device=x.device), 1),
    ),
    "nanquantile": (
        lambda x: np.nanquantile(x + np.where(x > 1, np.nan, 0), 0.3, 1),
        lambda x: with_nans(x).nanquantile(0.3, 1),
    ),
    "maximum": (lambda x: np.maximum.accumulate(x, 1) ** 2, lambda x: x.cummax(1).values ** 2),
    "fmin": (lambda x: np.fmin.accumulate(x), lambda x: x.cummin(0).values),
    "logaddexp": (lambda x: rk.logcumsumexp(x, 1), lambda x: x.logcumsumexp(1)),
    "hypot": (lambda x: np.hypot.accumulate(abs(x), 1), lambda x: (x * x).cumsum(1).sqrt()),
    "recurrence": (
        lambda x: rk.associative_scan(affine, (np.tanh(x), x), 1)[1],
        lambda x: recurrence(x.tanh(), x),
    ),
    "any scan": (
        lambda x: rk.associative_scan(rotated, (np.cos(x), np.sin(x)))[1],
        lambda x: x.cumsum(0).sin(),
    ),
}


def derivatives(function, x, upstream):
    result = function(x)
    (first,) = torch.autograd.grad(result, x, upstream, create_graph=True)
    second = torch.autograd.grad((first * x).sum(), x)[0]
    return result, first, second


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(tensor, name):
    ours, theirs = CASES[name]
    x = tensor(5, 48, dtype=torch.float64, grad=True)
    upstream = tensor(*theirs(x).shape, dtype=torch.float64)
    torch.testing.assert_close(
        derivatives(rk.fuse(ours), x, upstream), derivatives(theirs, x, upstream)
    )


def test_a_long_sort(tensor):
    x, upstream = tensor(10_000, grad=True), tensor(10_000)
    ours, theirs = (torch.autograd.grad(y, x, upstream) for y in (rk.sort(x), x.sort()[0]))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["sort", "topk", "median", "logaddexp", "recurrence"])
def test_vmap(tensor, name):
    ours, theirs = CASES[name]
    x = tensor(3, 5, 48, dtype=torch.float64)
    torch.testing.assert_close(torch.vmap(rk.fuse(ours))(x), torch.stack(list(map(theirs, x))))
