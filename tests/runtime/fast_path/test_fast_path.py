"""A call that cached launches an earlier one is not read again, and still sees all that has
changed."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime.fast_path.table import Table
from rtckern.util.memo import remember
from tests.support.helpers import assert_same, host, refused, sample
from tests.support.norms import softmax

pytestmark = pytest.mark.fast_path

X, ROW = sample((20, 30), "i4"), sample(30, "i4", 1)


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


def test_views_that_interleave_stay_on_the_fast_path(place, full_calls):
    kernel, memory = rk.fuse("x + 1, x - 1"), place(np.zeros((20, 90), "i4"))
    memory[:, :30] = place(X)
    for _ in range(5):
        kernel(memory[:, :30], out=(memory[:, 30:60], memory[:, 60:]))
    assert len(full_calls) <= 2 + isinstance(memory, rk.DeviceArray)  # which assigns by a call
    assert_same(fetch(memory), np.hstack([X, X + 1, X - 1]))
    with refused(ValueError, "overlap; give each its own memory"):
        kernel(memory[:, :30], out=(memory[:, 32:62], memory[:, 60:]))


def test_new_sizes_take_the_fast_path(place, full_calls):
    kernel = rk.fuse(lambda x, w: x * w - x.sum(0) / x.shape[0])
    values, w = sample((300, 32), "f8"), sample(32, "f8", 1)
    x, moved = place(values), place(w)
    results = {count: kernel(x[:count], moved) for count in range(130, 256)}
    assert len(full_calls) < 12
    for count, result in results.items():
        part = values[:count]
        np.testing.assert_allclose(fetch(result), part * w - part.mean(0), atol=1e-14)
    with refused(ValueError, "broadcast"):
        kernel(x[:140], moved[:16])


def test_new_sizes_under_autograd(tensor, full_calls):
    import torch

    kernel, w = rk.fuse("x * w + y"), tensor(8, grad=True)
    for count in range(10, 60):
        x, y = tensor(count, 8, grad=True), tensor(count, 8, grad=True)
        actual, expected = (
            torch.autograd.grad(result, (x, w, y), x.detach())
            for result in (kernel(x, w, y), x * w + y)
        )
        torch.testing.assert_close(actual, expected)
    assert len(full_calls) < 20


def test_settings_are_told_apart_by_value_and_type(place):
    x = place(X)
    for _ in range(4):
        for axis in (0, 1, -1, None, (0, 1), [1]):
            wanted = tuple(axis) if isinstance(axis, list) else axis
            assert_same(fetch(rk.sum(x, axis)), X.sum(wanted))
            assert_same(fetch(rk.amax(x, dim=axis, keepdim=True)), X.max(wanted, keepdims=True))
        assert_same(fetch(rk.clip(x, None, 5)), X.clip(None, 5))
        assert_same(fetch(rk.clip(x, 5, None)), X.clip(5, None))
        for wrong in (1.0, (0, 1.0)):
            with refused(TypeError, "axis must be an integer"):
                rk.sum(x, wrong)


def test_a_cycle_longer_than_a_memo_still_mostly_hits():
    memo, hits = {}, 0
    for key in [*range(280)] * 20:
        hits += key in memo or remember(memo, key, 0, limit=256)
    assert len(memo) <= 256
    assert hits > 0.6 * 280 * 20


def test_operands_by_name_and_by_default(place, full_calls):
    kernel, x, out = rk.fuse(lambda x, a=2, b=3: x * a + b), place(X), place(X)
    calls = [{}, {"b": 5}, {"b": 5, "a": 7}, {"a": 7, "out": out}, {"a": 7.5}, {"out": None}]
    for keywords in calls * 2:
        results = [kernel(x, **keywords) for _ in range(3)]
        before = len(full_calls)
        results.append(kernel(**keywords, x=x))
        assert len(full_calls) == before
        assert_same(fetch(results[-1]), X * keywords.get("a", 2) + keywords.get("b", 3))
        with refused(TypeError, "got a twice"):
            kernel(x, 2, **(keywords | {"a": 2}))
        with refused(TypeError, "no keyword 'c'"):
            kernel(x, **keywords, c=1)
        with refused(TypeError, "x is missing"):
            kernel(**keywords)


def test_an_array_that_is_given_twice_stays_on_the_fast_path(place, full_calls):
    kernel, x, y = rk.fuse("a + b"), place(X), place(X + 1)
    for _ in range(5):
        kernel(x, x, out=x)
    assert len(full_calls) == 2
    assert_same(fetch(x), X * 32)
    # Where the same array stood before, another is still looked at.
    assert_same(fetch(kernel(x, y, out=x)), X * 33 + 1)
    columns = place(np.ascontiguousarray(X.T)).T
    assert_same(fetch(kernel(y, columns, out=y)), X * 2 + 1)
    assert_same(fetch(kernel(y, y, out=columns)), X * 4 + 2)


def test_a_call_in_place_stays_on_the_fast_path_at_new_sizes(place, full_calls):
    kernel, arrays = rk.fuse("x * 3"), [place(X[:rows].copy()) for rows in range(4, 20)]
    for x in arrays:
        kernel(x, out=x)
    assert len(full_calls) == 2
    for x in arrays:
        assert_same(fetch(x), X[: x.shape[0]] * 3)


def test_gradients_of_a_tensor_that_is_given_twice(tensor, full_calls):
    kernel, x = rk.fuse("a * b * b"), tensor(7, grad=True)
    for turn in range(6):
        x.grad, before = None, len(full_calls)
        kernel(x, x).sum().backward()
        np.testing.assert_allclose(x.grad.cpu(), 3 * x.detach().cpu() ** 2, rtol=1e-6)
        assert turn < 3 or len(full_calls) == before


def test_a_call_on_empty_arrays_is_learned_once(place, monkeypatch):
    kernel, x = rk.fuse("x + x, x.sum(axis=1)"), place(X)[:0]
    for _ in range(3):
        kernel(x)
    monkeypatch.setattr(Table, "learn", lambda *args, **keywords: pytest.fail("learned again"))
    assert [result.shape for result in kernel(x)] == [(0, 30), (0,)]
