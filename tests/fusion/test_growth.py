"""A long program takes no more memory and no more kernels than a short one, and linear work."""

import sys

import numpy as np
import pytest

import rtckern as rk
from benchmarks.programs.heat import copied, in_place, padded, rolled, swapped
from tests.support.helpers import assert_same, compiles, launches_of, on_device, refused, sample

TIME_LOOPS = rolled, in_place, copied, padded, swapped


@pytest.mark.parametrize("loop", TIME_LOOPS)
def test_time_steps_share_their_memory_and_their_kernels(loop):
    kernel, u = rk.fuse(lambda u: loop(u, 30)), np.zeros((1024, 1024), "f4")
    explanation, launches = kernel.explain(u), launches_of(kernel, u)
    results = 0 if loop in (in_place, swapped) else u.nbytes
    assert u.nbytes + results + explanation.scratch_bytes <= 3 * u.nbytes
    steps = (launch for launch in launches if launch.layout.loop.template != "borders")
    assert len({(launch.stage.body, launch.layout.loop) for launch in steps}) <= 3
    assert explanation.bytes_moved < 31 * 2 * u.nbytes


@pytest.mark.parametrize("steps", [7, 8])
@pytest.mark.parametrize("loop", TIME_LOOPS)
def test_time_steps_have_numpys_bits(target, loop, steps):
    given = on_device(u := sample((37, 45), "f4"))
    assert_same(rk.fuse(lambda u: loop(u, steps))(given), loop(u, steps))
    assert_same(given, u)


def test_equal_steps_are_compiled_once(target, cache_dir):
    before = compiles()
    rk.fuse(lambda u: rolled(u * np.float32(1), 30))(on_device(sample((64, 64), "f4")))
    assert compiles() - before <= 2


def stacked(x, count):
    state, states = x[0], []
    for t in range(count):
        state = state * 3 + x[t]
        states.append(state)
    return np.stack(states)


def written_rows(x, count):
    for t in range(1, count):
        x[t] += 3 * x[t - 1]
    return x


def loops_in_a_row(x, count):
    for _ in range(count):
        x = rk.fori_loop(0, 3, lambda _, value: value * 3 + 1, x)
    return x


def nested_loops(x, count):
    if count < 25:
        return x * 3 + 1
    return rk.fori_loop(0, 2, lambda _, value: nested_loops(value, count - 25), x)


def calls_to_plan(function, count):
    """Count Python's calls, which unlike a time is the same on every run."""
    kernel, x = rk.fuse(lambda x: function(x, count)), np.zeros((count, 64), "i4")
    calls = [0]

    def note(frame, event, arg):
        calls[0] += 1

    sys.setprofile(note)
    try:
        kernel.explain(x)
    finally:
        sys.setprofile(None)
    return calls[0]


@pytest.mark.parametrize("function", [stacked, written_rows, loops_in_a_row, nested_loops, padded])
def test_planning_is_linear_in_the_length_of_a_program(function):
    calls_to_plan(function, 25)  # for the imports
    assert calls_to_plan(function, 300) < 3.5 * calls_to_plan(function, 100)


def test_a_long_recurrence_is_stacked_rightly(target):
    x = sample((100, 9), "i4")
    assert_same(rk.fuse(lambda x: stacked(x, 100))(on_device(x)), stacked(x, 100))


@pytest.mark.parametrize("function", [lambda x: np.polyval(x, 2.0), lambda x: np.diff(x, n=20_000)])
def test_a_composite_that_would_unroll_too_far_is_refused(function):
    with refused(ValueError, "but the most is 2,500"):
        rk.fuse(function).explain(np.ones(30_000))


@pytest.mark.parametrize("step", ["t = cumsum(t * x, 1)", "t = t / sum(t * x, 1, keepdims=True)"])
def test_no_kernel_grows_with_a_long_series_of_exchanges(step):
    x = np.zeros((512, 1024), "f4")

    def longest_kernel(count):
        source = rk.fuse("t = x\n" + f"{step}\n" * count + "t").source(x)
        return max(kernel.count("\n") for kernel in source.split("__global__"))

    assert longest_kernel(300) < 1.5 * longest_kernel(64)
