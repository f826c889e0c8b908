"""Nested arguments, methods and tests of type; and nothing from outside goes stale."""

import dataclasses
import datetime
import decimal
import functools
import itertools
import os
import pickle
import queue
import random
import threading
import time
import types
import weakref
from typing import NamedTuple

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, compiles, on_device, refused, sample
from tests.support.parity import assert_alike, check

X, Y = sample(6, "f8"), sample(6, "f8", 1)
SCALE, TABLE = 2.0, np.arange(6.0)


class Point(NamedTuple):
    x: np.ndarray
    y: np.ndarray


@dataclasses.dataclass
class Body:
    position: np.ndarray
    velocity: np.ndarray
    time: float = 0.0
    name: str = "body"

    @property
    def speed(self):
        return abs(self.velocity)

    def advance(self, dt):
        self.position += self.velocity * dt
        self.velocity = self.velocity - self.position * dt
        self.time += dt
        return self.speed.max()


@dataclasses.dataclass(frozen=True, slots=True)
class Settings:
    rate: float
    shift: np.ndarray


class Range:
    def __init__(self, values):
        self.values = np.asarray(values, dtype=float)
        assert len(self.values)

    @property
    def top(self):
        return self.values.max() if self.values.max() > 0 else 0.0


@dataclasses.dataclass
class Padded:
    values: np.ndarray

    def __post_init__(self):
        self.values = np.array([0, *self.values])


def _names_it_if_it_can(x):
    try:
        x.name = x.label
    except AttributeError:
        x = x + 1
    try:
        x.name = "x"
    except AttributeError:
        return x + 1


def _updates(state, steps):
    for _ in range(steps):
        state["u"] = state["u"] * 0.5 + state["rest"][0]
    state["rest"][1] = state["u"].sum()


def _runs(body):
    while body.advance(0.1) < 100 and body.time < 4:
        pass
    return body


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda p: Point(p.y, p.x + p.y), (Point(X, Y),)),
        (
            lambda d: {"sum": d["a"] + d["b"][1], "rest": [d["b"][0], None]},
            ({"a": X, "b": (2, Y)},),
        ),
        (lambda s, x: dataclasses.replace(s, shift=s.shift + s.rate * x), (Settings(0.5, X), Y)),
        (lambda s: Body(s.a, s.a * s.k, name="new"), (types.SimpleNamespace(a=X, k=3),)),
        (lambda xs: [x * n for n, x in enumerate(xs)], ([X, Y],)),
        (lambda *xs, **more: (sum(xs),), (X, Y, 2)),
        (lambda out, shape, device: out.reshape(shape) * device, (X, (2, 3), 2)),
        (lambda x: Range(x).top + Padded(x).values, (X,)),
        (lambda x, shift=Y: x + shift, (X,)),
        (lambda *xs: functools.reduce(np.add, map(np.array, xs)), (X, Y)),
        (lambda x: functools.partial(np.asarray, dtype="f4")(x), (X,)),
        (lambda x, n: x * int(decimal.Decimal(n).sqrt()), (X, 17)),
        (_names_it_if_it_can, (X,)),
        (Body.advance, (Body(X, Y), 0.25)),
        (_updates, ({"u": X, "rest": [Y, 0.0]}, 40)),
        (_runs, (Body(X, Y),)),
    ],
)
def test_nested_arguments_and_results(target, function, arguments):
    check(function, arguments, arguments)


def test_a_method(target):
    class Fused(Body):
        advance = rk.fuse(Body.advance)

    ours, theirs = Fused(*on_device(X, Y)), Body(X.copy(), Y.copy())
    for dt in (0.1, 0.1, 0.2, 0.1, 0.3):
        assert_alike(ours.advance(dt), theirs.advance(dt))
        assert_alike(vars(ours), vars(theirs))
    loaded = pickle.loads(pickle.dumps(Fused.advance))
    assert_alike(loaded(Body(**vars(ours)), 0.1), theirs.advance(0.1))
    bound = rk.fuse(Body(X.copy(), Y.copy()).advance)
    assert_alike(bound(0.1), Body(X.copy(), Y.copy()).advance(0.1))


def test_a_parameter_called_out_is_the_functions_own(target):
    def fill(x, out):
        out[:] = x * 2
        return out

    out = on_device(Y)
    assert rk.fuse(fill)(on_device(X), out=out) is out
    assert_same(out, X * 2)


@pytest.mark.parametrize(
    "test",
    [
        lambda v: v is False,
        lambda v: type(v) is int,
        lambda v: type(v) in (float, np.float32),
        lambda v: isinstance(v, np.ndarray),
        lambda v: isinstance(v, int | float),
        lambda v: isinstance(v, np.floating),
        lambda v: np.isscalar(v),
        lambda v: hasattr(v, "shape"),
        lambda v: hasattr(v, "__len__"),
        lambda v: getattr(v, "ndim", 5) == 5,
        lambda v: np.ndim(v) == 0 and f"k{v}" == "k3",
    ],
)
def test_tests_of_type_answer_for_the_real_argument(target, test):
    values = False, True, 0, 3, 3.0, np.float32(3), np.int64(3), X
    check(lambda x, v: x + 1 if test(v) else x - 1, *((X, value) for value in values * 2))


def test_is_tells_one_array_from_two(target):
    kernel, (x, y) = rk.fuse(lambda a, b: a + 1 if a is b else a - b), on_device(X, Y)
    for _ in range(3):
        assert_same(kernel(x, x), X + 1)
        assert_same(kernel(x, y), X - Y)


def _scaled(x):
    return x * SCALE + TABLE


def test_a_global_is_read_on_each_call_and_compiles_only_once_more(target, monkeypatch):
    kernel, x, counts = rk.fuse(lambda x: _scaled(x) + 1), on_device(X), []
    for scale in (2.0, 2.0, 2.0, 3.0, 3.0, 4.5, -1.0, 2.0):
        monkeypatch.setitem(globals(), "SCALE", scale)
        assert_same(kernel(x), X * scale + TABLE + 1)
        counts.append(compiles())
    assert counts[3] == counts[-1]
    monkeypatch.setitem(globals(), "TABLE", table := TABLE.copy())
    for _ in range(3):
        table[2] += 1
        assert_same(kernel(x), X * 2 + table + 1)
    monkeypatch.setitem(globals(), "_scaled", np.negative)
    assert_same(kernel(x), 1 - X)


def test_closures_attributes_and_callables_are_read_on_each_call(target):
    class Gain:
        bias = 1

        def __init__(self):
            self.factors, self.mode = [2.0], "up"

        def __call__(self, x):
            return x * self.factors[0] + self.bias if self.mode == "up" else -x

    gain, row, x = Gain(), on_device(Y), on_device(X)
    inner = rk.fuse(lambda x: gain(x))
    kernels = [
        rk.fuse(lambda x: gain(x) + row),
        rk.fuse(lambda x: inner(x) + row),
        functools.partial(rk.fuse(lambda f, x: f(x) + row), gain),
    ]
    changes = [
        lambda: gain.factors.insert(0, 5.0),
        lambda: setattr(Gain, "bias", 7),
        lambda: setattr(gain, "bias", -1),
        lambda: row.__iadd__(1),
        lambda: setattr(gain, "mode", "down"),
    ]
    for change in changes:
        for kernel in kernels * 3:
            assert_same(kernel(x), gain(X) + row.to_numpy())
        change()
    row = on_device(X)
    assert [kernel(x).tolist() for kernel in kernels] == [[0] * 6] * 3


def test_attributes_of_functions_and_of_thread_locals_are_read_on_each_call(target):
    def helper(x):
        return x * helper.scale

    local, x = threading.local(), on_device(X)
    kernel = rk.fuse(lambda x: helper(x) + local.shift + globals()["SCALE"])
    for scale, shift in [(1, 0), (1, 0), (1, 0), (2, 0), (2, 5)]:
        helper.scale, local.shift = scale, shift
        assert_same(kernel(x), X * scale + shift + SCALE)


def test_assignments_to_outside_state_happen_on_each_call(target):
    calls, total = 0, np.zeros(6)

    @rk.fuse
    def step(x):
        nonlocal calls
        calls += 1
        total[:] += x
        return x * calls

    for number in range(1, 6):
        assert_same(step(X), X * number)
    assert calls == 5
    np.testing.assert_allclose(total, 5 * X)


_GENERATOR, _LOG = np.random.default_rng(0), []
_PROXY, _WEAK = types.MappingProxyType({"k": 1}), weakref.ref(Body)
_COUNTER, _STREAM, _QUEUE = itertools.count(), (n for n in range(9)), queue.Queue()


@pytest.mark.parametrize(
    ("function", "match"),
    [
        (lambda x: x + np.random.normal(size=x.shape), r"rk\.rand"),
        (lambda x: x + _GENERATOR.normal(size=6), r"rk\.rand"),
        (lambda x: x + np.random.default_rng().normal(), r"rk\.rand"),
        (lambda x: x * random.random(), r"rk\.rand"),
        (lambda x: x * time.time(), r"time\(\)"),
        (lambda x: x * datetime.datetime.now().second, r"now\(\)"),
        (lambda x: x * len(os.environ["PATH"]), "read only once"),
        (lambda x: x * _PROXY["k"], "read only once"),
        (lambda x: x * _WEAK().k, "read only once"),
        (lambda x: x * len(os.environ.get("PATH")), r"get\(\)"),
        (lambda x: x * next(_COUNTER), "outlives the call"),
        (lambda x: x * next(_STREAM), "outlives the call"),
        (lambda x: x * _QUEUE.qsize(), r"qsize\(\)"),
        (lambda x: _LOG.append(x) or x, "a list that outlives the call"),
    ],
)
def test_what_cannot_be_kept_current_is_refused(function, match):
    with refused(TypeError, match):
        rk.fuse(function).explain(X)
    assert _LOG == []


def test_a_seeded_generator_of_the_functions_own_is_a_constant(target):
    check(lambda x, s: x + np.random.default_rng(s).normal(size=6), (X, 1), (X, 2))


def test_a_program_pickles(target):
    assert_alike(
        pickle.loads(pickle.dumps(rk.fuse(_runs)))(Body(X.copy(), Y.copy())).time, 4.0, 1e-9
    )


def test_a_torch_modules_parameters_are_operands(tensor):
    torch = pytest.importorskip("torch")

    class Scale(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = torch.nn.Parameter(tensor(4))

        @rk.fuse
        def forward(self, x):
            return x * self.weight if self.training else x

    module, x = Scale(), tensor(4)
    for _ in range(3):
        module.weight = torch.nn.Parameter(tensor(4))
        result = module(x)
        result.sum().backward()
        assert result.tolist() == (x * module.weight).tolist()
        assert module.weight.grad.tolist() == x.tolist()
    assert module.eval()(x).tolist() == x.tolist()
