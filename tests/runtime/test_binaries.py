"""The kernels of one call are compiled side by side."""

import threading

import pytest

import rtckern as rk
from rtckern.runtime import binaries
from rtckern.util import workers
from tests.support.helpers import assert_same, on_device, sample


def two_kernels(x, y):
    return x * 31415, y - 27182


@pytest.fixture(autouse=True)
def nothing_is_loaded(monkeypatch, cache_dir):
    monkeypatch.setattr(workers, "core_count", lambda: 2)
    monkeypatch.setattr(binaries, "_functions", {})
    # Two kernels that share a lock would take turns.
    monkeypatch.setattr(binaries, "_lock_for", lambda key: threading.Lock())


def test_each_compile_meets_the_other(target, monkeypatch):
    barrier, compile_one = threading.Barrier(2, timeout=60), binaries.binary_for
    met = []

    def meeting(*args):
        met.append(barrier.wait())
        return compile_one(*args)

    monkeypatch.setattr(binaries, "binary_for", meeting)
    x, y = sample(5, "i4"), sample(7, "i4")
    results = rk.fuse(two_kernels)(*on_device(x, y))
    assert sorted(met) == [0, 1]
    for actual, expected in zip(results, two_kernels(x, y), strict=True):
        assert_same(actual, expected)


def test_a_failure_on_another_thread_reaches_the_caller(target, monkeypatch):
    def failing(source, compiler):
        raise OSError("the disk is full")

    monkeypatch.setattr(binaries, "binary_for", failing)
    with pytest.raises(OSError, match="the disk is full"):
        rk.fuse(two_kernels)(*on_device(sample(5, "i2"), sample(7, "i2")))
