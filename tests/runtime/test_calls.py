"""The interface: ways to call, the keywords of every call, and what is refused."""

import inspect
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, compiles, on_device, refused, sample

pytestmark = pytest.mark.fast_path

X, Y = sample(100, "f4", 1), sample(100, "f4", 2)


def test_ways_to_apply(target):
    kernel = rk.fuse("a + b")
    for result in (
        rk.apply("add", [X, Y]),
        rk.apply("add", (X, Y)),
        rk.apply(" add\n", X, Y),
        rk.apply("a + b", [X], b=Y),
        rk.apply(kernel, [X, Y]),
        rk.add(X, b=Y),
        kernel(b=Y, a=X),
    ):
        assert isinstance(result, np.ndarray)
        assert_same(result, X + Y)


def test_a_repeated_call_notices_every_change(target):
    a, b = sample(64, "f4"), sample(64, "f4", 1)
    x, y, out = on_device(a, b, np.zeros(64, "f4"))
    kernel = rk.fuse("a - b")
    changes = [
        (lambda: kernel(x, y, out_dtype="float64"), (a - b).astype("f8")),
        (lambda: kernel(b=x, a=y), b - a),
        (lambda: kernel(x[1:], y[1:]), a[1:] - b[1:]),
        (lambda: kernel(x, 2), a - 2),
        (lambda: kernel(a, b), a - b),
        (lambda: (kernel(y, x, out=out), out)[1], b - a),
    ]
    for changed, expected in changes * 3:
        for _ in range(3):
            assert_same(kernel(x, y), a - b)
        assert_same(changed(), expected)
    for _ in range(2):
        kernel(x, y)
    with pytest.raises(rk.Error, match="but got 3") as caught:
        kernel(x, y, out)
    assert caught.value.__context__ is None


def test_threshold_in_place(target):
    x = on_device(X)
    assert rk.apply("threshold", [x], threshold=0.1, value=20.0, out=x) is x
    assert_same(x, np.where(X <= 0.1, 20, X))


def _adam(p, g, m, v, lr=1e-3):
    """One step."""
    m = 0.9 * m + 0.1 * g
    v = 0.999 * v + 0.001 * g**2
    return p - lr * m / (np.sqrt(v) + 1e-8), m, v


def test_a_traced_function_matches_itself_on_numpy(target):
    adam, state = rk.fuse(_adam), [X, Y, X * Y, Y * Y]
    assert (adam.__name__, adam.__doc__, adam.args[-1]) == ("_adam", "One step.", "lr")
    assert inspect.signature(adam) == inspect.signature(_adam)
    p, g, m, v = on_device(*state)
    for keywords in ({}, {"lr": 3e-4}, {"lr": 0.5}):
        assert [*map(id, adam(p, g, m, v, **keywords, out=(p, m, v)))] == [id(p), id(m), id(v)]
        state[0], state[2], state[3] = _adam(*state, **keywords)
    for result, expected in zip((p, g, m, v), state, strict=True):
        assert_same(result, expected)


def test_out_broadcasts_and_casts_within_kind(target):
    assert_same(rk.add(X, Y, out=np.empty((3, 100))), np.tile(X + Y, (3, 1)).astype("f8"))
    first, second = rk.apply("x + 1, x > 0", X, out=(None, np.empty(100, "i2")))
    assert_same(first, X + 1)
    assert_same(second, (X > 0).astype("i2"))


def test_out_dtype_converts_and_leaves_the_arithmetic(target):
    x = np.uint8([200, 100])
    assert_same(rk.add(x, x, out_dtype="int32"), (x + x).astype("i4"))
    assert_same(rk.mul(X, 9, out=np.empty(100, "i1"), out_dtype=np.int8), (X * 9).astype("i1"))


def test_accumulate_adds_before_rounding(target):
    a, total = np.float16([1 + 2**-10] * 3), on_device(np.float16([-1] * 3))
    rk.mul(on_device(a), on_device(a), out=total, accumulate=True)
    assert_same(total, (a.astype("f4") ** 2 - 1).astype("f2"))
    counts = on_device(np.zeros(100, "i4"))
    for _ in range(3):
        rk.greater(on_device(X), 0, out=counts, accumulate=True)
    assert_same(counts, 3 * (X > 0).astype("i4"))


@pytest.mark.parametrize(
    ("operands", "keywords", "builtin", "match"),
    [
        ([X], {}, TypeError, r"add takes 2 operands \(a, b\), but b is missing"),
        ([X, X, X], {}, TypeError, "but got 3"),
        ([X, X], {"a": X}, TypeError, "got a twice"),
        ([X, X], {"acumulate": True}, TypeError, "did you mean 'accumulate'"),
        ([X, X[:7]], {}, ValueError, r"do not broadcast; a is \(100,\), b is \(7,\)"),
        ([X, "1"], {}, TypeError, "operand b: a str"),
        ([X, None], {}, TypeError, "operand b"),
        ([X, [[1], [1, 2]]], {}, ValueError, "operand b"),
        ([X, X.astype(object)], {}, TypeError, "operand b: dtype object"),
        ([X, X.astype(np.longdouble)], {}, TypeError, "operand b: dtype float128"),
        ([np.ma.array(X), X], {}, TypeError, "operand a: a masked array"),
        ([X, X], {"out": np.zeros(7)}, ValueError, r"does not fit out= of shape \(7,\)"),
        ([X, X], {"out": np.zeros(100, int)}, TypeError, "out_dtype='int64'"),
        ([X, X], {"out": np.broadcast_to(0.0, 100)}, ValueError, "read-only"),
        ([X, X], {"out": (None, None)}, ValueError, "2 entries"),
        ([X, X], {"out": 3.0}, ValueError, "out= is a float"),
        ([X, X], {"out": np.zeros(100), "out_dtype": "f4"}, ValueError, "must agree"),
        ([X, X], {"out_dtype": "flaot32"}, TypeError, "did you mean 'float32'"),
        ([X, X], {"accumulate": True}, ValueError, "needs an array"),
        ([X, X], {"accumulate": X}, TypeError, "True or False"),
        ([X, X], {"device": "gpu"}, ValueError, "'cuda', 'cuda:N' or 'cpu'"),
        ([X, X], {"stream": "fast"}, TypeError, "stream="),
        ([X, X], {"shape": (3, 3)}, ValueError, "do not broadcast to shape="),
    ],
)
def test_bad_calls(target, operands, keywords, builtin, match):
    with refused(builtin, match):
        rk.apply("add", operands, **keywords)


def test_a_refused_call_has_written_nothing(target):
    first, second = on_device(np.zeros(100, "f4"), np.zeros(100, "u1"))
    with refused(OverflowError, "300"):
        rk.apply("x, k + n", on_device(X), second, 300, out=(first, second))
    assert not first.any()


def test_host_and_device_arrays_do_not_mix(target):
    with refused(ValueError, "a is a device array.*b is a host array.*to_device"):
        rk.add(on_device(X), Y)
    with refused(ValueError, "out= is a host array"):
        rk.exp(on_device(X), out=np.empty(100, "f4"))
    with refused(ValueError, "x is on"):
        rk.exp(on_device(X), device="cpu" if target == "cuda" else "cuda")
    assert_same(rk.negative(on_device(X), device=target), -X)


def test_sixteen_threads_share_one_kernel(target):
    kernel, gate = rk.fuse("x * k + k - 1"), threading.Barrier(16)

    def work(number):
        x = on_device(np.full(3000, number, "i4"))
        gate.wait()
        return [(k, kernel(x, k)) for k in range(number, number + 60)]

    before = compiles()
    with ThreadPoolExecutor(16) as pool:
        for number, results in enumerate(pool.map(work, range(16))):
            for k, result in results:
                assert_same(result, np.full(3000, number * k + k - 1, "i4"))
    assert compiles() == before + 1


def test_kernels_pickle(target):
    for kernel in (
        rk.fuse(_adam),
        rk.fuse(lambda p, g, m, v: p * np.float64(2) - 0.0),
        rk.fuse("p*g*m").grad(),
    ):
        copy = pickle.loads(pickle.dumps(kernel))
        assert copy.source(X, X, X, X) == kernel.source(X, X, X, X)
    assert_same(copy(X, Y, X, Y)[2], Y * (X * Y))


def test_a_kernel_shows_itself():
    kernel = rk.fuse("t = x*scale; where(t > 0, t, expm1(t))")
    assert "(x, scale): t0 = x * scale; where(t0 > 0, t0, expm1(t0))" in repr(kernel)
    assert "__global__" in kernel._repr_html_()
    assert "t0 &gt; 0" in kernel._repr_html_()


@pytest.mark.parametrize(
    "call",
    """
    rk.uniform(3, seed=n); rk.uniform(3, offset=n); rk.sum(X, axis=n); rk.norm(X, ord=n)
    rk.empty(n); rk.empty(3, n); rk.empty(3, device=n); rk.add(X, 1, stream=n); rk.split(X, n)
    rk.from_pointer(n, 3, 'f4'); rk.from_pointer(8, 3, 'f4', [n]); rk.compile('exp', X, arch=n)
    rk.fuse('x', args=n); rk.add(X, 1, accumulate=[n]); rk.empty(range(abs(n)))
    rk.from_pointer(8, 3, 'f4', range(abs(n)))
    """.strip()
    .replace("\n    ", "; ")
    .split("; "),
)
def test_an_absurd_integer_is_refused_in_few_words(call):
    for n in (10**5000, -(10**5000)):
        with pytest.raises(rk.Error) as caught:
            eval(call, {"rk": rk, "X": X, "n": n})
        assert len(str(caught.value)) < 400
        assert "set_int_max_str_digits" not in str(caught.value)


@pytest.mark.parametrize("name", ["sum", "prod", "amax", "argmax", "any", "ptp", "nansum"])
def test_a_0d_array_takes_the_first_or_the_last_axis(target, name):
    x = np.array(7.0)
    for axis in (0, -1):
        assert_same(getattr(rk, name)(x, axis=axis), getattr(np, name)(x, axis=axis))
    with refused(IndexError, "axis 1 is out of bounds"):
        getattr(rk, name)(x, axis=1)
