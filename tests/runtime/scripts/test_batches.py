"""A time loop takes its trips in batches, and ends as NumPy's does."""

import weakref

import numpy as np
import pytest
import torch

import rtckern as rk
from benchmarks.programs import solvers
from rtckern.runtime import host_windows
from rtckern.runtime.functions import variant
from rtckern.runtime.scripts.batches.call_log import CallLog
from rtckern.targets.devices import find_device
from tests.support.helpers import assert_same, compiles, refused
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
        u[1:-1, 1:-1] = u[1:-1, 1:-1] + c[1:-1, 1:-1] * (relaxed(u) - u[1:-1, 1:-1])
    return u


def leaping(u, c, steps):
    before, now, probes = u * 0, u * 1, u[0, :, None] * u[1] * 0
    for step in range(steps):
        after = 1.9 * now - 0.95 * before
        after[1:-1, 1:-1] += 0.1 * c[1:-1, 1:-1] * (relaxed(now) - now[1:-1, 1:-1])
        probes[step % 150] = after[5]
        before, now = now, after
    return before + now + probes[:40]


def until_it_settles(u, c, steps):
    total, samples = 0.0, []
    for _ in range(10 * steps):
        new = u * 1
        new[1:-1, 1:-1] = relaxed(u) + 0.001 * c[1:-1, 1:-1]
        change, u = abs(new - u).max(), new
        total = total + change
        samples.append(u[7, 9])
        if change < 0.003:
            break
    return u * total * samples[len(samples) // 2]


def torchs_gradients(function, tensors, seed):
    return torch.autograd.grad(function(*tensors, 150), tensors, seed, create_graph=True)


@pytest.mark.parametrize("function", [diffused, leaping, until_it_settles])
def test_a_gradient_goes_through_the_batches(function, batches):
    u, c, seed = grids(3)
    tensors = [torch.tensor(x, requires_grad=True) for x in (u, c)]
    expected = torchs_gradients(function, tensors, torch.tensor(seed))
    actual = rk.fuse(function).grad(["u", "c"])(*map(rk.to_device, (u, c)), 150, rk.to_device(seed))
    assert_alike(actual, tuple(x.detach().numpy() for x in expected), 1e-9)
    assert sum(batches) > 60


@pytest.mark.parametrize("function", [diffused, leaping, until_it_settles])
def test_autograd_goes_through_the_batches(function, batches, target):
    u, c, seed = (torch.tensor(x, device=target) for x in grids(3))
    tensors = [u.requires_grad_(), c.requires_grad_()]
    actual = torch.autograd.grad(rk.fuse(function)(u, c, 150), tensors, seed)
    torch.testing.assert_close(actual, torchs_gradients(function, tensors, seed))
    assert sum(batches) > 60


def test_a_second_derivative(batches, target):
    u, c, seed = (torch.tensor(x, device=target) for x in grids(3))
    tensors = [u.requires_grad_(), c.requires_grad_()]
    actual, expected = (
        torch.autograd.grad((torchs_gradients(f, tensors, seed)[1] ** 2).sum(), tensors)
        for f in (rk.fuse(diffused), diffused)
    )
    torch.testing.assert_close(actual, expected)
    assert batches


def test_a_gradient_keeps_only_checkpoints(batches, monkeypatch):
    alive, counts, make = weakref.WeakValueDictionary(), [], CallLog._make

    def counted(log, call, slots):
        make(log, call, slots)
        alive.update({id(slots[result]): slots[result] for result in call.results})
        counts.append(len(alive))

    u, c, seed = map(rk.to_device, grids(3))
    gradient = rk.fuse(diffused).grad("c")
    monkeypatch.setattr(CallLog, "_make", counted)
    gradient(u, c, 12 * 400 + 1, seed)
    assert len(batches) == 400
    assert 20 <= max(counts) <= 2 * 20 + 6


def test_autograd_refuses_a_loop_that_writes_the_callers_tensor(batches, target):
    def in_place(u, c, steps):
        for _ in range(steps):
            u[1:-1, 1:-1] = relaxed(u) + c[1:-1, 1:-1]

    u, c = (torch.tensor(x, device=target) for x in grids(2))
    with refused(ValueError, "autograd cannot follow an assignment to u"):
        rk.fuse(in_place)(u, c.requires_grad_(), 130)
