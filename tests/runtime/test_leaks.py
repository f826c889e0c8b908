"""What a kernel has traced and planned goes when the kernel does, and is bounded while it lives."""

import gc

import numpy as np
import pytest

import rtckern as rk
from rtckern.ir.node import Node
from rtckern.runtime.scripts.runner import ScriptRunner
from tests.support.helpers import on_device


def rows(x):
    e = np.exp(x - x.max(1, keepdims=True))
    return np.sort(e / e.sum(1, keepdims=True))[:, -3:], np.cumsum(x, 0)


def pairs(x):
    return (x[:, ::2] * x[:, 1::2]).sum(1), x.reshape(len(x), -1, 4).std(-1).max(1)


def nest(x):
    for _ in range(40):
        x[1:] += 0.5 * (x[:-1] - x[1:])
    return x.sum() if x[0, 0] > 0.5 else x.max()


def recurrence(x):
    y, h = np.empty_like(x), 0.0
    for t in range(len(x)):
        y[t] = h = 0.5 * h + x[t]
    return y


def driven_by_the_host(x):
    for t in range(70):
        x = np.fft.irfft(np.fft.rfft(x)) + t
    return x


def scattered(x):
    return np.bincount((x.ravel() > 0) * 1, x.ravel()), x[x > 0]


def count_of(kind):
    while gc.collect():  # What weak dicts let go of may hold further cycles.
        pass
    return sum(type(each) is kind for each in gc.get_objects())


def use(function, is_gradient=False):
    kernel = rk.fuse(function, fast_math=function is recurrence)
    for length in (2100, 2100, 2100, 2200):
        x = on_device(np.ones((length, 16)))
        kernel.grad()(x, x.copy()) if is_gradient else kernel(x)


@pytest.mark.parametrize(
    "call",
    [
        *[(each,) for each in (rows, pairs, nest, recurrence, driven_by_the_host, scattered)],
        (recurrence, True),
    ],
    ids=lambda call: call[0].__name__ + "_gradient" * (len(call) > 1),
)
def test_a_kernel_that_is_dropped_leaves_no_nodes(target, call):
    use(*call)  # Ops keep a few graphs of their own.
    before = count_of(Node)
    use(*call)
    assert count_of(Node) <= before


def test_a_function_that_is_traced_again_and_again_keeps_only_some_scripts(target):
    @rk.fuse
    def by_key(x, number):
        return x + 1 if x[0] > len(str(number)) else x

    x, before = on_device(np.ones(3)), count_of(ScriptRunner)
    for number in range(400):
        by_key(x, number)
    assert count_of(ScriptRunner) - before < 300
