"""Gradients through branches, masks and loops, against torch's for the same Python."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import host, on_device, sample

torch = pytest.importorskip("torch")

X, W = sample(6, "f8"), sample(6, "f8", 1)


def branches(x, w):
    if x.sum() > 0:
        return x * x * w
    return (x + w) ** 3 if w[0] > x[0] else -x * w.sum()


def until_small(x, w):
    while abs(x).max() > 0.1:
        x = x * 0.5 + x * x * w * 0.05
    return x


def recurrence(x, w):
    y = x * 1
    for i in range(1, len(x)):
        if x[i] > x[i - 1]:
            y[i] = y[i - 1] * 0.5 + x[i] * w.sum()
    return y * w


def long_loop(x, w):
    total = 0.0
    for step in range(50):
        x = x * 0.9 + w * step / 100
        total = total + x[step % 6] * x
    return total


def picked(x, w):
    chosen = x[x > 0] * w[x > 0]
    return chosen.cumsum(0) * chosen


def through_a_float(x, w):
    scale = (x * w).sum()
    for _ in range(100):
        scale = scale * 0.7
        if abs(scale) < 0.01:
            break
    return x * scale


FUNCTIONS = [branches, until_small, recurrence, long_loop, picked, through_a_float]


def with_gradients(function, x, w):
    result = function(x, w)
    return result, *torch.autograd.grad((result * result).sum() / 2, (x, w))


@pytest.mark.parametrize("function", FUNCTIONS)
def test_grad_and_autograd(target, function):
    kernel = rk.fuse(function)
    backward = kernel.grad()
    for x in (X, -X, X[::-1] + 1):
        tensors = [torch.tensor(each, device=target, requires_grad=True) for each in (x, W)]
        expected = [each.detach().cpu().numpy() for each in with_gradients(function, *tensors)]
        by_autograd = [each.detach().cpu() for each in with_gradients(kernel, *tensors)]
        by_grad = backward(x, W, expected[0]), backward(*on_device(x, W, expected[0]))
        for actual in (by_autograd[1:], *by_grad):
            np.testing.assert_allclose(list(map(host, actual)), expected[1:], 1e-11, 1e-14)
        np.testing.assert_allclose(by_autograd[0], expected[0], 1e-12)


def test_a_scalar_has_a_gradient_through_a_loop(target):
    def power(x, k):
        while x.sum() < 100:
            x = x * k
        return x

    gradient = rk.fuse(power).grad("k")(np.ones(2), 3.0, 1.0)
    assert float(gradient) == 2 * 4 * 3.0**3
