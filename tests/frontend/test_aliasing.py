"""Operators in place, views and overlapping arguments, against the same lines in NumPy."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, defined, on_device, refused, sample

PLACES = {"host": np.copy, "device": rk.to_device}

PROGRAMS = """
y *= 0.5; y += x; x[...] -= y
x -= x.min(); x[0] = 99
t = (x > 0).astype('u1') * 200; t += (y > 0).astype('u2') * 100; return t
t = x.astype('f4'); t += y; return t
t = x * 2; u = t; t += 1; return u
z = np.zeros_like(x, 'c16'); np.negative(x, out=z.real); z.imag[:] = y; return z
z = x + 1j * y; r = z.real; z.imag = 0; z *= 2; return z, r
best = x[y[:, 0].argmin()]; best *= 10
x.astype(x.dtype, copy=False)[0] = 1; y.astype('f4', copy=False)[0] = 1
x.conj()[0] = 1; np.conj(y)[0] = 1; x.real[1] = 2
t = x.copy(); t.shape = (2, 8); t[1] = 0; return t
t = np.zeros_like(x.T); t.reshape(-1)[::2] = 1; return t
t = x[np.array(1)]; t += 1; return t
x.T.reshape(-1)[0] = 9; y.reshape(-1)[1] = 9
x[:, :2].reshape(-1)[0] = 9; y[:2].reshape(-1)[1] = 9; return x + y
s = x[0, 0]; t = s; s += 1; return s, t
s = np.copy(x[0, 0]); t = s; s += 1; return t
s = np.flip(x[0, 0, ...]); x[0] = 1; return s
s = x[0, 0, ...]; s += 1; return x[0, 0]
np.subtract.at(x, [0], np.uint8([1]))
""".strip().splitlines()


@pytest.mark.parametrize("text", PROGRAMS)
@pytest.mark.parametrize("way", ["host", "device", "op by op"])
def test_a_program_does_what_it_does_in_numpy(target, way, text):
    function, place = defined(text), np.copy if way == "host" else rk.to_device
    for layout in (lambda a: a, np.transpose):
        wanted = [layout(sample((4, 4), "f8", seed)) for seed in range(2)]
        operands = [layout(place(sample((4, 4), "f8", seed))) for seed in range(2)]
        run = function if way == "op by op" else rk.fuse(function)
        for _ in range(3):  # the last call takes the fast path
            results = [
                results if isinstance(results, tuple) else (results,)
                for results in (run(*operands), function(*wanted))
            ]
            for actual, expected in zip(
                (*results[0], *operands), (*results[1], *wanted), strict=True
            ):
                if expected is not None:
                    assert_same(actual, expected)


def test_a_written_argument_is_returned_itself(target, place):
    @rk.fuse
    def jacobi(a, b):
        b[1:-1] = 0.5 * (a[2:] + a[:-2])
        return b

    a, b = place(np.arange(1000.0)), place(np.zeros(1000))
    assert all(jacobi(a, b) is b for _ in range(4))
    assert b.tolist() == [0, *range(1, 999), 0]
    [launch] = jacobi.explain(a, b).launches
    assert launch.writes == {"b": 998 * 8}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_an_argument_that_overlaps_a_written_one(target, place):
    read_after, read_before = map(rk.fuse, map(defined, ("x[...] = 0; return y.sum()", "x += y")))
    for _ in range(3):
        assert read_after(place(np.ones(3)), place(np.ones(3))) == 3
    x = place(np.arange(4.0))
    for other in (x, x[::-1], x[1:]):
        with refused(ValueError, "y is read after x is written, and they overlap"):
            read_after(x, other)
    with refused(ValueError, "overlap"):
        read_after(x, x[0, ...])
    assert read_after(x[:2], x[2:]) == 5
    read_before(x, x[::-1])
    assert_same(x, np.array([3.0, 2, 2, 3]))


def test_a_0d_array_is_written_and_a_number_is_not(target):
    count = rk.fuse(defined("x += 1; return x * y"))
    step, y = np.array(1.0), np.ones(2)
    assert_same(count(step, y), 2 * y)
    assert step == 2
    for number in (1.0, np.float64(1)):
        assert_same(count(number, y), 2 * y)
        with refused(TypeError, "x is a number"):
            rk.apply("x[...] = 1", number)


def test_a_loops_body_cannot_add_to_an_outer_array(target):
    def function(x):
        total = np.zeros_like(x)

        def body(i, carry):
            nonlocal total
            total += 1
            return carry

        return rk.fori_loop(0, np.arange(3), body, x) + total

    with refused(ValueError, "array from outside"):
        rk.fuse(function)(np.ones(3))


def test_jax_and_dask_arrays_get_a_new_value(target):
    jax, da = pytest.importorskip("jax"), pytest.importorskip("dask.array")
    x = sample(4, "f4")
    for kernel in (rk.fuse(defined("x += y; return x")), rk.fuse("x += y; x")):
        for run, wrap in (
            (kernel, jax.numpy.asarray),
            (jax.jit(kernel), jax.numpy.asarray),
            (kernel, da.from_array),
        ):
            operand = wrap(x)
            assert_same(run(operand, operand), x + x)
            assert_same(operand, x)


def test_autograd_allows_writes_only_to_locals(tensor):
    x, y = tensor(4, grad=True), tensor(4)
    with refused(rk.Error, r"x = x \+ y"):
        rk.fuse(defined("x += y; return x"))(x, y)
    rk.fuse(defined("t = x * 2; t *= y; t[0] = 0; return t"))(x, y).sum().backward()
    assert x.grad.tolist() == [0, *(2 * y[1:]).tolist()]


def test_a_numpy_array_cannot_take_a_traced_value(target):
    with refused(TypeError, r"rk\.zeros"):
        rk.fuse(defined("t = np.zeros(3); t[0] = x.sum(); return t"))(
            *on_device(np.ones(3), np.ones(3))
        )
