"""A call that repeats an earlier one is not read again, and still sees all that has changed."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.dispatch import dispatcher
from tests.helpers import assert_same, host, refused, sample
from tests.norms import softmax

X, ROW = sample((20, 30), "i4"), sample(30, "i4", 1)


@pytest.fixture
def full_calls(monkeypatch):
    """Grows with each call that takes the full path."""
    calls, read_call = [], dispatcher.read_call
    monkeypatch.setattr(dispatcher, "read_call", lambda *it: calls.append(1) or read_call(*it))
    return calls


def fetch(array):
    return host(rk.to_device(array))


def test_from_the_third_call_on_nothing_is_read_again(place, full_calls):
    kernel = rk.fuse(lambda x, k: (x - x.max(1, keepdims=True)) * k + ROW + x.mean())
    operands = [place(X + k) for k in range(6)]
    results = [kernel(x, k) for k, x in enumerate(operands)]
    assert len(full_calls) == 2
    for k, result in enumerate(results):
        assert_same(fetch(result), (X - X.max(1, keepdims=True)) * k + ROW + (X + k).mean())


def test_keywords_shapes_and_python_arguments_take_turns(place, full_calls):
    kernel, values = rk.fuse(softmax), X.astype("f8") / 50
    x, row, out = place(values), place(values[0]), place(values)
    for _ in range(5):
        results = kernel(x, 0), kernel(x, axis=1), kernel(row), kernel(x, None, out=out)
    assert len(full_calls) == 2 * 4 - 1  # the second axis finds that its kind has been seen
    expected = softmax(values, 0), softmax(values), softmax(values[0]), softmax(values, None)
    for result, wanted in zip(results, expected, strict=True):
        np.testing.assert_allclose(fetch(result), wanted, rtol=1e-13)


def test_what_has_changed_is_seen(place):
    kernel, x = rk.fuse("x * 2**n"), place(X)
    for _ in range(3):
        kernel(x, 2)
    assert_same(fetch(kernel(x, -1)), X * 0.5)
    assert_same(fetch(kernel(x.T, 2)), X.T * 4)
    assert_same(fetch(kernel(place(X.astype("f4")), 2)), X.astype("f4") * 4)
    with refused(OverflowError, "outside int32"):
        kernel(x, 40)


def test_overlap_is_seen(place):
    kernel, memory = rk.fuse("x + 1"), np.arange(4096, dtype="i4")
    moved, other = place(memory), place(memory)
    for _ in range(3):
        kernel(moved[:-4], out=other[4:])
    kernel(moved[:-4], out=moved[4:])
    assert_same(fetch(moved)[4:], memory[:-4] + 1)


def test_a_fresh_seed_stays_fresh(place):
    kernel, x = rk.fuse(lambda x, seed=None: x + rk.rand(seed)), place(np.zeros(64, "f4"))
    rk.fuse(softmax)(x, None), rk.fuse(softmax)(x, None)
    assert len({fetch(kernel(x)).tobytes() for _ in range(6)}) == 6


def test_host_tensors_follow_the_device_setting(monkeypatch):
    x, kernel = pytest.importorskip("torch").ones(4), rk.fuse("x + 1")
    monkeypatch.setenv("RTCKERN_DEVICE", "cpu")
    assert [kernel(x).sum() for _ in range(3)] == [8] * 3
    monkeypatch.setenv("RTCKERN_DEVICE", "tpu")
    with refused(ValueError, "RTCKERN_DEVICE must be"):
        kernel(x)


@pytest.mark.parametrize("count", [3, 40])
def test_outputs_that_overlap_each_other(place, full_calls, count):
    kernel, x = rk.fuse(", ".join(f"x + {n}" for n in range(count))), place(ROW[:8])
    memory = place(np.zeros(8 * count, "i4"))
    outs = [memory[8 * n : 8 * n + 8] for n in np.random.default_rng(0).permutation(count).tolist()]
    for _ in range(4):
        kernel(x, out=outs)
    assert len(full_calls) == 2
    for wrong in (outs[0], memory[4:12]):
        with refused(ValueError, "overlap; give each its own memory"):
            kernel(x, out=[*outs[:-1], wrong])
    kernel(x, out=[memory[n::count] for n in range(count)])
    assert_same(fetch(memory).reshape(8, count), ROW[:8, None] + np.arange(count, dtype="i4"))
