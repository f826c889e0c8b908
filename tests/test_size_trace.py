"""A new size replays the scheduler's trace, and launches just what the scheduler would."""

import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rtckern as rk
from rtckern.runtime import executable
from rtckern.runtime.size_trace import SizeTrace
from rtckern.shapes import divide_up, power_of_two_above
from rtckern.targets.base import Block, Function
from rtckern.targets.cpu import CPU
from tests.norms import softmax


def arithmetic(a, b, c):
    width = 4 if a % 4 == 0 else (1, 2)[b % 2]
    blocks = max(divide_up(a * b, width), 1) - min(abs(c), 3)
    spread = math.floor(a / 2.5) if c else -b
    named = {0: 7}.get(a % 3, 9)
    return blocks, spread, power_of_two_above(b) >> 1, named * (a == b), a // (c - 1) + a * 0 + 0


@given(*[st.tuples(st.integers(0, 12), st.integers(0, 12), st.integers(-4, 4))] * 2)
def test_a_replay_gives_what_the_code_would_or_nothing(first, second):
    first = (*first[:2], 2) if first[2] == 1 else first
    trace = SizeTrace(first)
    program = trace.program([arithmetic(*trace.inputs)])
    assert program.run(first) == [arithmetic(*first)]
    assert program.run(second) in ([None] if second[2] == 1 else [None, [arithmetic(*second)]])


def test_a_trace_holds_wherever_the_code_takes_the_same_way():
    trace = SizeTrace((8, 5, 2))
    program = trace.program([arithmetic(*trace.inputs)])
    assert program.run((2000, 1 << 70, 3)) == [arithmetic(2000, 1 << 70, 3)]


@pytest.fixture
def launches(monkeypatch):
    """Kernels that only note their launches, on memory that is not there."""
    noted = []

    class Noting(Function):
        def __init__(self, recipe, device):
            self.loop = recipe.loop._replace(steps=None)

        def launch(self, grid, parameter, stream):
            noted.append((self.loop, grid, parameter))

    monkeypatch.setattr(executable, "function_for", Noting)
    monkeypatch.setattr(CPU, "allocate", lambda nbytes, stream=0: Block((1 << 60) + 256 * nbytes))
    monkeypatch.setenv("RTCKERN_DEVICE", "cpu")
    return noted


def layer_norm(x, w):
    d = x - x.mean(-1, keepdims=True)
    return d / np.sqrt((d * d).mean(-1, keepdims=True) + 1e-5) * w


# Each has a kernel, and its call from `at`, which makes arrays, and three sizes.
CASES = {
    "flat": ("x * y + 2.5", lambda at, m, n, k: (at(m, n), at(n))),
    "broadcast": ("x / y", lambda at, m, n, k: (at(m << 12, 1), at(8 * n))),
    "columns": ("x + y", lambda at, m, n, k: (at(k, m, n), at(m, 1))),
    "tiles": ("x + y", lambda at, m, n, k: (at(m, n), at(n, m).T)),
    "rows": ("x + 1", lambda at, m, n, k: (at(m, n)[::-1], {"out": at(m, n + k)[:, :n]})),
    "positions": ("x * rand(3) + index(0)", lambda at, m, n, k: (at(m, n),)),
    "sums": ("sum(x, 0), mean(x, 1), amax(x)", lambda at, m, n, k: (at(m, n),)),
    "middle": ("var(x, 1)", lambda at, m, n, k: (at(m, k, n),)),
    "softmax": (softmax, lambda at, m, n, k: (at(m, n),)),
    "norm": (layer_norm, lambda at, m, n, k: (at(m, n), at(n))),
    "backward": (rk.fuse(layer_norm).grad(), lambda at, m, n, k: (at(m, n), at(n), at(m, n))),
    "scans": ("cumsum(x, 0), cumsum(x, 1)", lambda at, m, n, k: (at(m, n),)),
    "sizes": (lambda x: x / x.shape[0] if x.shape[1] > 40 else x, lambda at, m, n, k: (at(m, n),)),
}


@pytest.mark.parametrize("name", CASES)
def test_resized_launches_are_the_planned_ones(launches, full_calls, monkeypatch, name):
    (source, make), chance = CASES[name], random.Random(name)
    warm, cold = rk.fuse(source), rk.fuse(source)
    monkeypatch.setattr(cold._dispatcher._table, "learn", lambda *args, **keywords: None)

    def outcome(kernel, dtype, sizes):
        addresses = iter(range(1 << 50, 1 << 55, 1 << 50))
        given = make(lambda *shape: rk.from_pointer(next(addresses), shape, dtype), *sizes)
        keywords = given[-1] if isinstance(given[-1], dict) else {}
        results = kernel(*given[: len(given) - len(keywords)], **keywords)
        results = results if isinstance(results, tuple) else (results,)
        found = [(it.shape, it.strides) for it in results], launches.copy()
        launches.clear()
        return found

    replays = 0
    for _ in range(25):
        dtype = chance.choice(["float16", "float32", "float64"])
        sizes = [int(2 ** chance.uniform(0, most)) for most in (17, 17, 6)]
        for _ in range(10):
            sizes[chance.choice([0, 0, 1, 2])] += chance.choice([1, 2, 8, 16, 64])
            before = len(full_calls)
            found = outcome(warm, dtype, sizes)
            replays += len(full_calls) == before
            assert found == outcome(cold, dtype, sizes), (dtype, sizes)
    assert replays > 40
