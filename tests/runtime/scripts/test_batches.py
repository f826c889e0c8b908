"""A time loop takes its trips in batches, and ends as NumPy's does."""

import numpy as np
import pytest
import torch

import rtckern as rk
from benchmarks import stencil_functions as solvers
from rtckern.runtime import host_windows
from rtckern.runtime.functions import variant
from rtckern.targets.devices import find_device
from tests.support.helpers import assert_same, compiles
from tests.support.parity import assert_alike, check, placed

pytestmark = pytest.mark.usefixtures("target")


def grids(count):
    return tuple(np.random.default_rng(0).random((count, 40, 150)))


def relaxed(u):
    return 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def with_a_history(u, tolerance):
    history = np.zeros(10_000)
    for step in range(len(history)):
        old = u.copy()
        u[1:-1, 1:-1] = relaxed(old)
        history[step] = np.abs(u - old).max()
        if history[step] < tolerance:
            break
    return step, history


def while_it_changes(u, tolerance):
    error, steps, time, errors = 1.0, 0, 0.0, []
    while error > tolerance and steps < 500:
        new = u.copy()
        new[1:-1, 1:-1] = relaxed(u) + 1e-5 * time
        error = np.abs(new - u).max()
        errors.append(error)
        u, steps, time = new, steps + 1, time + 0.1
    return u, steps, time, np.array(errors)


@pytest.mark.parametrize("function", [with_a_history, while_it_changes])
def test_a_loop_stops_at_numpys_step(function, batches):
    (u,) = grids(1)
    history = with_a_history(u.copy(), 1e-3)[1]
    # These end it on the first trip, and at the start, within and at the end of a batch.
    check(function, *((u, history[step] * 1.0001) for step in (0, 12, 13, 20, 24, 70)), rtol=0)
    assert len(batches) > 10


@pytest.mark.parametrize("steps", [33, 37, 48, 101])
def test_swapped_buffers_end_as_in_numpy(steps, batches):
    check(solvers.swapped_jacobi, (*grids(2), steps), rtol=0)
    assert sum(batches) == 2 * ((steps - 1) // 12 * 12)


def test_the_arrays_that_are_returned_are_the_callers_own(batches):
    def rotated(a, b, c, steps):
        for _ in range(steps):
            c[1:-1, 1:-1] = 0.9 * relaxed(b) + 0.1 * a[1:-1, 1:-1]
            a, b, c = b, c, a
            if b.max() > 5:
                break
        return a, b, c

    theirs = grids(3)
    ours = placed(theirs, rk.to_device)
    results, expected = rk.fuse(rotated)(*ours, 50), rotated(*theirs, 50)
    assert results[0] is ours[2]
    assert_alike(results, expected)
    assert batches


def test_a_source_and_receivers_that_follow_the_step(batches):
    def survey(u, before, wavelet):
        traces, peaks = np.zeros((len(wavelet), 150)), []
        for t in range(len(wavelet)):
            after = np.zeros_like(u)
            after[1:-1, 1:-1] = relaxed(u) * (1.5 - 0.001 * t) - 0.6 * before[1:-1, 1:-1]
            after[20, 70] += wavelet[t]
            if t < 30:
                after[5, 5:9] = 1
            traces[t] = after[2]
            peaks.append(after[21, 71])
            before, u = u, after
        return traces, np.array(peaks)

    check(survey, (*grids(2), np.sin(np.arange(110.0))), rtol=0)
    assert sum(batches) > 100


@pytest.mark.parametrize("period", [1, 10, 50])
def test_prints_see_each_steps_values(period, batches, capsys):
    def printing(u, steps):
        for step in range(steps):
            u[1:-1, 1:-1] = relaxed(u)
            if step % period == 0:
                print(step, float(u[9, 9]))

    (u,) = grids(1)
    rk.fuse(printing)(rk.to_device(u), 120)
    ours = capsys.readouterr().out
    printing(u, 120)
    assert ours == capsys.readouterr().out
    assert bool(batches) == (period > 1)


def test_snapshots_in_a_list(batches):
    def filmed(u, steps):
        frames = []
        for step in range(steps):
            u = u.copy()
            u[1:-1, 1:-1] = relaxed(u)
            if step % 6 == 0:
                frames.append(u)
            if u.min() < 0:
                break
        return np.stack(frames)

    check(filmed, (*grids(1), 70), rtol=0)
    assert batches


def test_a_branch_on_the_device_that_changes_its_way(batches):
    def thermostat(u, steps):
        for _ in range(steps):
            u[1:-1, 1:-1] = 0.99 * relaxed(u)
            if u[20, 70] < 0.33:
                u += 0.2
        return u

    check(thermostat, (*grids(1), 150), rtol=0)
    assert batches


def test_an_index_past_the_end_raises_after_the_same_writes(batches):
    def driven(u, signal, steps):
        for t in range(steps):
            u[1:-1, 1:-1] = relaxed(u) + signal[t]

    theirs = *grids(1), np.arange(30.0)
    ours = placed(theirs, rk.to_device)
    with pytest.raises(IndexError):
        driven(*theirs, 60)
    with pytest.raises(IndexError):
        rk.fuse(driven)(*ours, 60)
    assert_alike(ours, theirs)
    assert batches


def test_a_trip_past_the_end_reports_no_fault(batches):
    def looked_up(u, table, positions):
        for t in range(len(positions)):
            u[1:-1, 1:-1] = relaxed(u) + table[positions[t]]
            if u[9, 9] > 19.9:
                break
        return t

    positions = np.where(np.arange(60) < 21, 1, 1000)
    u, table = np.full((40, 150), 0.5), np.array([0, 2.0])
    check(looked_up, (u, table, positions), rtol=0)
    rk.synchronize()


def test_narrow_floats_are_rounded_after_each_trip(batches):
    def drifting(u, steps):
        for _ in range(steps):
            u[1:, :-1] = np.maximum(u[:-1, :-1], u[1:, 1:]) + u[1:, :-1] * 2**-7

    theirs = grids(1)[0].astype("float16")
    ours = rk.to_device(theirs)
    rk.fuse(drifting)(ours, 40)
    for _ in range(40):
        wide = theirs.astype("float32")
        drifting(wide, 1)
        theirs = wide.astype("float16")
    assert_same(ours, theirs)
    assert batches


def test_a_new_count_compiles_nothing(batches):
    kernel, (u,) = rk.fuse(solvers.heat), placed(grids(1), rk.to_device)
    kernel(u, 49)
    before = compiles()
    for steps in (33, 100, 1000):
        kernel(u, steps)
    assert compiles() == before
    assert len(batches) > 80


def test_explain_shows_the_batch():
    explanation = rk.fuse(with_a_history).explain(np.empty((4096, 4096)), 0.1)
    assert "loop in batches of 12 trips" in explanation
    assert "the pipeline loop over (4096, 4096)" in explanation
    assert "in batches" not in rk.fuse(with_a_history).explain(np.empty((200, 200)), 0.1)


@pytest.mark.parametrize("function", [with_a_history, while_it_changes])
def test_host_arrays_that_the_device_cannot_hold(function, batches, target, monkeypatch):
    monkeypatch.setattr(find_device(target), "total_bytes", 1000)
    monkeypatch.setattr(host_windows, "CHUNK_BYTES", 50_000)
    monkeypatch.setattr(host_windows, "_LEAST_HALOS", 3)
    monkeypatch.setattr(variant, "DeviceArrays", None)
    theirs = np.random.default_rng(0).random((120, 200))
    ours = theirs.copy()
    assert_alike(rk.fuse(function)(ours, 0.008), function(theirs, 0.008))
    assert_alike(ours, theirs)
    assert batches


def diffused(u, c, steps):
    u = u * 1
    for _ in range(steps):
        u[1:-1, 1:-1] = u[1:-1, 1:-1] + c[1:-1, 1:-1] * (relaxed(u) - u[1:-1, 1:-1] * 1)
    return u


def test_a_gradient_sees_every_trip(batches):
    u, c, seed = grids(3)
    tensors = [torch.tensor(x, requires_grad=True) for x in (u, c)]
    expected = torch.autograd.grad(diffused(*tensors, 150), tensors, torch.tensor(seed))
    actual = rk.fuse(diffused).grad(["u", "c"])(*map(rk.to_device, (u, c)), 150, rk.to_device(seed))
    assert_alike(actual, tuple(x.numpy() for x in expected), 1e-12)
