"""while_loop and fori_loop, against Python's loops over NumPy's and torch's arrays."""

import functools
import pickle
import random
from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

import rtckern as rk
from tests.support.helpers import (
    BF16,
    assert_same,
    compiles,
    host,
    on_device,
    raised_at_the_next_wait,
    refused,
    sample,
)
from tests.support.philox import philox


class Plainly:
    """The two loops over whole arrays: an element that has left keeps its value."""

    def __init__(self, where=np.where, lift=np.asarray):
        self.where, self.lift = where, lift

    def while_loop(self, cond, body, value, max_steps=None):
        step = 0
        while (runs := self.lift(cond(value) & (max_steps is None or step < max_steps))).any():
            new, step = body(value), step + 1
            if isinstance(value, tuple):
                value = tuple(self.where(runs, *pair) for pair in zip(new, value, strict=True))
            else:
                value = self.where(runs, new, value)
        return value

    def fori_loop(self, lower, upper, body, value):
        if np.ndim(lower) == np.ndim(upper) == 0:
            for i in range(lower, upper):
                value = body(i, value)
            return value
        start = lower, value
        return self.while_loop(lambda v: v[0] < upper, lambda v: (v[0] + 1, body(*v)), start)[1]


def collatz(loops, x, n):
    def step(v):
        return np.where(v[0] % 2 == 0, v[0] // 2, 3 * v[0] + 1), v[1] + 1

    return loops.while_loop(lambda v: v[0] > 1, step, (n, 0))[1]


def mandelbrot(loops, x, n):
    def step(v):
        re, im, count = v
        return re * re - im * im + x, 2 * re * im + n / 40, count + 1

    start = x * 0, x * 0, np.int32(0)
    return loops.while_loop(lambda v: v[0] ** 2 + v[1] ** 2 <= 4, step, start, max_steps=30)[2]


def swapped(loops, x, n):
    return loops.fori_loop(0, 5, lambda i, v: (v[1], v[0] + i), (x, x * 2))


def bounds_from_data(loops, x, n):
    return loops.fori_loop(n % 3, n % 7, lambda i, total: total * 0.5 + i * x, x)


def limits_from_data(loops, x, n):
    return loops.while_loop(lambda v: v < 50, lambda v: v * 2 + 1, abs(x), max_steps=n % 9)


def nested(loops, x, n):
    def outer(i, a):
        return loops.while_loop(lambda b: b < i + n % 4, lambda b: b + 0.75 + x * x, a) - 1

    return loops.fori_loop(0, 3, outer, x)


def one_after_another(loops, x, n):
    first = loops.fori_loop(0, 3, lambda i, a: a * x + 1, x)
    return loops.fori_loop(0, 2, lambda i, a: a + first * i, first), first


def horner(loops, x, n):
    return loops.fori_loop(0, x.shape[-1], lambda i, a: a * 0.5 + x[0][i] * x, 0.0)


def down_the_rows(loops, x, n):
    return loops.fori_loop(1, x.shape[0], lambda i, a: np.maximum(a, x[i] - x[i - 1]), x[0])


def with_lower_ranks(loops, x, n):
    scale, column = x.sum(), x[:, 0]

    def body(i, a):
        return a * 0.5 + scale * i * x[0] + (column * i + x[:, i]).reshape(-1, 1) * x

    return loops.fori_loop(0, 3, body, x)


def chased(loops, x, n):
    links = n[0] % x.shape[1]
    return x[1][loops.fori_loop(0, 4, lambda i, at: links[at], n % x.shape[1])]


def between_reductions(loops, x, n):
    scaled = x / abs(x).max(-1, keepdims=True)
    y = loops.fori_loop(0, 4, lambda i, a: a * scaled + x.mean(), scaled)
    return y - y.mean(-1, keepdims=True), y.sum()


def under_a_stencil(loops, x, n):
    y = loops.fori_loop(0, 3, lambda i, a: a * a * 0.25 + x, x)
    return y[:, 1:] - y[:, :-1], np.roll(y, 1, 0), y[:1] * x


def no_steps(loops, x, n):
    return loops.fori_loop(4, 2, lambda i, a: a + 1, x)


def newton(loops, x, n):
    target = x * x + 1
    return loops.while_loop(
        lambda r: abs(r * r - target) > 1e-9, lambda r: (r + target / r) / 2, target
    )


def with_a_kink(loops, x, n):
    return loops.fori_loop(0, 3, lambda i, v: (v[0] + abs(x) * v[1] ** 0.5, v[1] + x * x), (x, 0.0))


SMOOTH = [swapped, bounds_from_data, nested, one_after_another, horner, down_the_rows]
SMOOTH += [between_reductions, under_a_stencil, no_steps, newton, with_a_kink, limits_from_data]
SMOOTH += [with_lower_ranks]
each_program = pytest.mark.parametrize("program", [collatz, mandelbrot, chased, *SMOOTH])


def fused(program):
    return rk.fuse(lambda x, n: program(rk, x, n))


def listed(results):
    return results if isinstance(results, tuple) else (results,)


def operands(shape=(5, 37)):
    return sample(shape, "f8"), np.random.default_rng(1).integers(1, 60, shape)


@each_program
def test_against_python(target, program):
    kernel, (x, n) = fused(program), operands()
    expected = listed(program(Plainly(), x, n))
    for given in ((x, n), on_device(np.asfortranarray(x), n)):
        for actual, wanted in zip(listed(kernel(*given)), expected, strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
            np.testing.assert_allclose(host(actual), wanted, rtol=1e-12, atol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize("program", SMOOTH)
def test_gradients_to_second_order(target, program):
    torch = pytest.importorskip("torch")
    x, n = (torch.tensor(array, device=target) for array in operands((3, 5)))
    x.requires_grad_()

    class Like(torch.Tensor):
        """Enough of NumPy's spellings."""

        def __array_function__(self, function, types, args, keywords):
            return getattr(torch, function.__name__)(*args)

        def __array_ufunc__(self, ufunc, method, *args):
            return getattr(torch, ufunc.__name__)(*args)

        max = torch.Tensor.amax

    def orders(results):
        total = sum(result.as_subclass(torch.Tensor).sin().sum() for result in listed(results))
        (first,) = torch.autograd.grad(total, x, create_graph=True)
        return first, *torch.autograd.grad(first.cos().sum(), x)

    expected = orders(program(Plainly(torch.where, torch.as_tensor), x.as_subclass(Like), n))
    torch.testing.assert_close(orders(fused(program)(x, n)), expected, rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize(
    "program", [bounds_from_data, nested, horner, chased, down_the_rows, with_lower_ranks]
)
def test_under_vmap(target, program):
    torch = pytest.importorskip("torch")
    kernel = fused(program)
    x, n = (torch.tensor(array, device=target) for array in operands((4, 3, 5)))
    torch.testing.assert_close(
        torch.vmap(kernel, (0, None))(x, n[0]), torch.stack([kernel(row, n[0]) for row in x])
    )
    actual = torch.func.grad(lambda x: torch.vmap(kernel)(x, n).sin().sum())(x)
    each = torch.func.grad(lambda x, n: kernel(x, n).sin().sum())
    torch.testing.assert_close(actual, torch.stack([*map(each, x, n)]))


def test_in_torch_compile_with_changing_counts(tensor):
    import torch

    torch.compiler.reset()
    kernel = rk.fuse(lambda x, w, n: rk.fori_loop(0, n, lambda i, a: a * w + x, 1.0))
    model = torch.compile(
        lambda *args: kernel(*args), backend="aot_eager", fullgraph=True, dynamic=True
    )
    for rows, n in ((4, 2), (6, 3), (9, 5)):
        x, w = tensor(rows, 1), tensor(7)
        with torch.compiler.set_stance("default" if rows == 4 else "fail_on_recompile"):
            torch.testing.assert_close(model(x, w, n), w**n + x * sum(w**k for k in range(n)))


def test_carries_take_the_dtype_that_the_body_settles_on(target):
    def function(loops, x, k):
        def body(i, v):
            count, total, wide, flag, _ = v
            return count + 1, total + x * i, wide + k, flag | (x > 0), total

        return loops.fori_loop(0, 3, body, (0, 0, x, False, 0))

    x, k = sample(9, "f4"), sample(9, "i8")
    expected = np.broadcast_arrays(*function(Plainly(), x, k))
    for actual, wanted in zip(fused(function)(x, k), expected, strict=True):
        assert_same(actual, wanted)


def test_a_16_bit_carry_is_kept_in_float32(target):
    x = np.ones(5, BF16)
    assert_same(rk.fuse(lambda x: rk.fori_loop(0, 1023, lambda i, a: a + x, x))(x), x * 1024)


def test_complex_carries_and_named_tuples(target):
    class State(NamedTuple):
        z: complex
        count: int

    @rk.fuse
    def escape(c):
        return rk.while_loop(
            lambda v: abs(v.z) <= 2, lambda v: State(v.z**2 + c, v.count + 1), State(0j, 0),
            max_steps=50,
        ).count  # fmt: skip

    assert_same(escape(np.array([0, 1, -1, 1j, 0.5, 3j])), [50, 3, 50, 50, 5, 1])


def test_a_body_is_compiled_once_whatever_the_count(target):
    kernel = rk.fuse(lambda x, n: rk.fori_loop(0, n, lambda i, a: np.sin(a) + x, x))
    x = rk.to_device(sample(100, "f4"))
    kernel(x, 1)
    before = compiles()
    for count in (0, 7, 2000):
        kernel(x, count)
    assert compiles() == before
    assert kernel.source(x, 3).count("= sin(") == 1


@pytest.mark.parametrize("dtype", ["i1", "u2", "i8", "u8"])
def test_counts_around_a_rounds_length_and_a_dtypes_ends(target, dtype):
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    counts = [min(count, most) for count in (0, 1, 4095, 4096, 4097, 8192, 20_001)]
    bounds = [(least, least + count) for count in counts] + [(most - n, most) for n in counts]
    lower, upper = np.array([*bounds, (most, least)], dtype).T

    def steps(steps_until, upper):  # A device function has this name too.
        return rk.fori_loop(steps_until, upper, lambda _, count: count + 1, np.int32(0))

    assert host(rk.fuse(steps)(*on_device(lower, upper))).tolist() == [*counts, *counts, 0]


def test_a_gradient_runs_the_loop_once():
    price = rk.fuse(lambda s, r: rk.fori_loop(0, 9, lambda i, a: np.sin(a * r), s) ** 2)
    assert price.grad().source("float32", "float32", 1.0).count("for (;;)") == 1


def test_a_gradient_within_a_body(target):
    residual = rk.fuse(lambda r, y: r * np.exp(r) - y)
    slope = residual.grad("r")

    @rk.fuse
    def lambert(y):
        return rk.fori_loop(0, 30, lambda i, r: r - residual(r, y) / slope(r, y, 1.0), 1.0)

    y = np.linspace(0.1, 9, 20)
    w = lambert(y)
    np.testing.assert_allclose(w * np.exp(w), y, rtol=1e-13)
    np.testing.assert_allclose(lambert.grad()(y, 1.0), w / (y * (1 + w)), rtol=1e-11)


def test_users_ops_and_pickles(target):
    rk.define("loop_twice", "x", "2 * x", grads={"x": "2"})
    square = rk.define("loop_square", "x", "x * x", grads={"x": "loop_twice(x)"})
    kernel = rk.fuse(lambda x: rk.fori_loop(0, 3, lambda i, a: square(a) + x, 0.0))
    x = sample(6, "f8")
    loaded, gradient = pickle.loads(pickle.dumps((kernel, kernel.grad())))
    np.testing.assert_allclose(loaded(x), (x * x + x) ** 2 + x)
    np.testing.assert_allclose(gradient(x, 1.0), 2 * (x * x + x) * (2 * x + 1) + 1)


def test_dask(target):
    da = pytest.importorskip("dask.array")
    x, n = operands()
    actual = fused(nested)(da.from_array(x, (2, 20)), n)
    np.testing.assert_allclose(actual.compute(), nested(Plainly(), x, n))


def sequences(seed, positions, step, dtype="f4", draw=0):
    """The number that each position draws at a step."""
    j, count = np.uint64(positions), 16 // np.dtype(dtype).itemsize
    counter = j & 0xFFFFFFFF, j >> 32, j * 0 + draw, j * 0 + 1 + step // count
    words = philox(counter, (seed & 0xFFFFFFFF, seed >> 32))
    if count == 4:
        return np.float32((words[step % 4] >> 8) * 2.0**-24)
    return (words[step % 2 * 2] << 21 | words[step % 2 * 2 + 1] >> 11) * 2.0**-53


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_stream(target, dtype):
    @rk.fuse
    def last_draws(n, seed, offset):
        def body(i, v):
            return rk.rand(seed, offset, dtype), rk.rand(seed, offset + 3 * i, dtype)

        return rk.rand(seed, offset, dtype), *rk.fori_loop(0, n + 1, body, (0.0, 0.0))

    n, seed, offset = np.arange(44) % 11, 0x123456789ABC, 2**32 - 20
    outside, steady, moving = last_draws(n, seed, offset)
    assert_same(outside, rk.rand(seed, offset, dtype, shape=44).to_numpy())
    for step in range(11):
        j = offset + np.flatnonzero(n == step)
        assert_same(steady[n == step], sequences(seed, j, step, dtype, draw=1))
        assert_same(moving[n == step], sequences(seed, j + 3 * step, step, dtype, draw=2))


def test_the_stream_of_an_inner_loop(target):
    draw = rk.fuse("rand(seed)")

    @rk.fuse
    def last_draw(seed):
        return rk.fori_loop(0, 3, lambda i, a: rk.fori_loop(0, 6, lambda k, b: draw(seed), a), 0.0)

    folded = (5 * 0xD1342543DE82EF95 + 3 * 0x9E3779B97F4A7C15) % 2**64
    assert_same(last_draw(5, shape=9), sequences(folded, np.arange(9), 5))


def test_a_random_walk_and_its_gradient(target):
    walk = rk.fuse(lambda s, seed: rk.fori_loop(0, 25, lambda i, a: a + s * rk.randn(seed), 0.0))
    scale = np.full(20_000, 0.2, "f4")
    ends = walk(scale, 1)
    assert stats.kstest(ends, "norm").pvalue > 0.01
    np.testing.assert_allclose(walk.grad("s")(scale, 1, 1.0), ends / 0.2, atol=1e-4)


def test_indices_out_of_range(target):
    @rk.fuse
    def total(table, n):
        def outer(k, a):
            return rk.fori_loop(0, n, lambda i, b: b + table[i + k], a)

        return rk.fori_loop(0, 2, outer, 0.0)

    table = np.arange(4.0)
    assert_same(total(table, np.array([0, 3])), [0.0, 9.0])
    with raised_at_the_next_wait():
        result = total(*on_device(table, np.array([2, 400])))
    assert_same(result, [4.0, np.nan])
    with refused(IndexError, "out of bounds"):
        total(table, np.array([0, 4]))


def leaked(x):
    seen = []
    rk.fori_loop(0, 2, lambda i, a: seen.append(a) or a + 1, x)
    return seen[0]


ENDS = np.array([1, 2, 3])  # so that each element has a loop of its own


def writing(x):
    return rk.fori_loop(0, ENDS, lambda i, a: x.fill(1) or a, x)


@pytest.mark.parametrize(
    ("kind", "match", "function"),
    [
        (ValueError, "carry 1 is missing", lambda x: rk.fori_loop(0, 2, lambda i, v: v[0], (x, x))),
        (ValueError, "carry 1 has no init", lambda x: rk.fori_loop(0, 2, lambda i, v: (v, v), x)),
        (TypeError, "carry 0 must be.*None", lambda x: rk.fori_loop(0, 2, lambda i, v: None, x)),
        (TypeError, "carry 1 must be.*tuple", lambda x: rk.fori_loop(0, 2, max, (x, (x, x)))),
        (
            ValueError,
            "takes a sum over.*carry 1",
            lambda x: rk.fori_loop(0, ENDS, lambda i, v: (v[0], v[1] / v[1].sum()), (x, x))[1],
        ),
        (ValueError, "amax.*carry 0", lambda x: rk.while_loop(lambda v: v.max() < x, np.exp, x)),
        (
            ValueError,
            "cumsum.*carry 0",
            lambda x: rk.fori_loop(0, ENDS, lambda i, v: v.cumsum(0), x),
        ),
        (ValueError, "moves.*carry 0", lambda x: rk.fori_loop(0, ENDS, lambda i, v: v[::-1], x)),
        (ValueError, "moves.*carry 0", lambda x: rk.fori_loop(0, ENDS, lambda i, v: v[i], x)),
        (
            ValueError,
            "moves.*carry 0",
            lambda x: rk.fori_loop(0, ENDS, lambda i, v: (v[0], v[0].reshape(3, 1)), (x[0], x))[1],
        ),
        (ValueError, "carry 0 has shape", lambda x: rk.fori_loop(0, 2, lambda i, v: x[:2], x)),
        (TypeError, "bound.*integer", lambda x: rk.fori_loop(0, 2.5, lambda i, v: v, x)),
        (ValueError, "max_steps >= 0", lambda x: rk.while_loop(abs, abs, x, max_steps=-1)),
        (TypeError, "truth value", lambda x: rk.while_loop(lambda v: v > 0 and v < 1, abs, x)),
        (ValueError, "used outside", leaked),
        (ValueError, "cannot write", writing),
    ],
)
def test_bad_loops(target, kind, match, function):
    out = np.zeros((3, 3))
    with refused(kind, match):
        rk.fuse(function)(np.ones((3, 3)), out=out)
    assert not out.any()


def test_a_loop_needs_a_function():
    with refused(TypeError, "rk.fuse"):
        rk.fori_loop(0, 2, max, np.ones(3))
    with refused(ValueError, "Python function"):
        rk.fuse("while_loop(a, b, c)")


@pytest.mark.parametrize("seed", range(6))
def test_random_loops_have_second_derivatives(tensor, seed):
    torch, chance = pytest.importorskip("torch"), random.Random(seed)
    terms = "a * x", "c[i]", "b * c[i]", "a * b", "x * c[0]", "a / (2 + x * x)"
    first, second = (" + ".join(chance.sample(terms, 2)) for _ in range(2))
    step, start = eval(f"lambda i, a, b, x, c: ({first}, {second})"), chance.choice([0.0, 0.5])

    def in_python(lower, upper, body, state):
        return functools.reduce(lambda state, i: body(i, state), range(lower, upper), state)

    def function(loop):
        return lambda x, c: sum(loop(0, 3, lambda i, pair: step(i, *pair, x, c), (start, x))) * x

    def derivatives(function):
        gradients = torch.autograd.grad(function(*inputs).sum(), inputs, create_graph=True)
        return gradients, torch.autograd.grad(
            sum(gradient.square().sum() for gradient in gradients), inputs
        )

    inputs = [tensor(size, dtype=torch.float64, grad=True) for size in (5, 3)]
    actual = derivatives(rk.fuse(function(rk.fori_loop)))
    torch.testing.assert_close(actual, derivatives(function(in_python)))


def python_fori_loop(lower, upper, body, value):
    for counter in range(lower, upper):
        value = body(counter, value)
    return value


def python_while_loop(cond, body, value, max_steps):
    for _ in range(max_steps):
        value = body(value) if cond(value) else value
    return value


def power_iteration(fori_loop, while_loop, matrix, x):
    return fori_loop(0, 100, lambda _, v: matrix @ v / np.linalg.norm(v), x)


def relaxation(fori_loop, while_loop, matrix, x):
    def is_rough(state):
        return np.abs(np.diff(state[0], 2)).max() > 1e-3

    def step(state):
        u, time = state
        u[1:-1] = (u[2:] + u[:-2]) / 2
        return u, time + 0.5

    u, time = while_loop(is_rough, step, (x * 1, 0), max_steps=500)
    return u * time


def branching(fori_loop, while_loop, matrix, x):
    def step(counter, v):
        if v.sum() > 3:
            return v / 2
        return v + matrix[counter % 8]

    return fori_loop(0, 50, step, x)


@pytest.mark.parametrize("function", [power_iteration, relaxation, branching])
def test_a_step_that_is_more_than_a_formula_makes_it_pythons_loop(target, function):
    matrix, x = np.random.default_rng(0).random((2, 8, 8), "float32")
    kernel = rk.fuse(lambda matrix, x: function(rk.fori_loop, rk.while_loop, matrix, x))
    expected = function(python_fori_loop, python_while_loop, matrix, x[0])
    result = kernel(matrix, x[0])
    assert result.dtype == expected.dtype
    np.testing.assert_allclose(result, expected, rtol=1e-5)
    assert "loop in one kernel" in kernel.explain(matrix, x[0])


def test_a_write_to_a_carry_reaches_nothing_else(target):
    def function(x):
        def step(counter, carries):
            first, second = carries
            first[0] += second[1]
            return second, second

        return rk.fori_loop(0, 40, step, (x, x))

    x = np.arange(3.0)
    assert_same(np.array(rk.fuse(function)(x)), [[0.0, 1, 2]] * 2)
    assert_same(x, [0.0, 1, 2])
