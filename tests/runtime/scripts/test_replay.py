"""A loop that one kernel cannot run is replayed as a graph, and still gives NumPy's answer."""

import math

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime.scripts import run
from tests.loops.programs import floats
from tests.support.parity import assert_alike, check, placed
from tests.support.random_nests import arguments_for, random_nest

pytestmark = pytest.mark.usefixtures("target", "host_drives_loops")

PROGRAMS = {}


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        start, cases = map(metafunc.config.getoption, ("--fuzz-start", "--fuzz-cases"))
        metafunc.parametrize("seed", range(start, start + cases // 24))


def program(*arguments):
    def add(function):
        PROGRAMS[function.__name__] = function, arguments
        return function

    return add


@program(floats(64), 201)
def filtered(x, steps):
    for _ in range(steps):
        x = np.fft.irfft(np.fft.rfft(x) * 0.99) + 0.01
    return x


@program(floats(12, 12), 1e-4)
def relaxed(u, tolerance):
    history = np.zeros(10_000)
    for step in range(len(history)):
        old = u.copy()
        u[1:-1, 1:-1] = 0.25 * (old[2:, 1:-1] + old[:-2, 1:-1] + old[1:-1, 2:] + old[1:-1, :-2])
        history[step] = np.abs(u - old).max()
        if history[step] < tolerance / 100:
            break
    return step, history


@program(floats(30), floats(30))
def descended(x, target):
    steps, error = 0, 1.0
    while error > 1e-9 and steps < 1000:
        x = x - 0.1 * (x - target)
        error = np.abs(x - target).max()
        steps += 1
    return x, steps


@program(floats(30), 0.01)
def driven_wave(start, dt):
    before, u, t = start * 1, start * 1, 0.0
    for step in range(300):
        after = 2 * u - before + 0.2 * (np.roll(u, 1) - u * 2 + np.roll(u, -1))
        after[step % 3] += dt * math.sin(t)
        before, u, t = u, after, t + dt
    return before, u, t


@program(floats(150, 3, 8), floats(8, 8) / 8)
def recurrent_layer(x, weights):
    states, h = np.empty_like(x), np.zeros_like(x[0])
    for t in range(len(x)):
        h = np.tanh(x[t] + h @ weights)
        states[t] = h
    return states


@program(floats(20))
def halved_now_and_then(x):
    halvings = 0
    for _ in range(400):
        x = x + 0.02
        if x.max() > 2:
            x, halvings = x / 2, halvings + 1
        if x.min() > 100:
            return x, -1
    return x, halvings


@program(floats(20))
def reported(x):
    for step in range(400):
        x = x * 0.99 + 1 / (step + 1)
        if step % 100 == 99:
            print(step, round(float(x.sum()), 6))
    return x


@program(floats(20))
def returned_early(x):
    for step in range(500):
        x = x + 1
        if x[0] > 300:
            return x * 2, step
    return x, -1


@pytest.mark.parametrize("name", PROGRAMS)
def test_most_trips_are_replayed(name, replayed_trips, capsys):
    function, arguments = PROGRAMS[name]
    theirs = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    ours = placed(theirs, rk.to_device)
    expected, text = function(*theirs), capsys.readouterr().out
    assert_alike(rk.fuse(function)(*ours), expected, rtol=1e-10)
    assert_alike(ours, theirs)
    assert capsys.readouterr().out == text
    assert sum(replayed_trips) > 100


def test_on_torchs_tensors(target, replayed_trips):
    torch = pytest.importorskip("torch")
    function, arguments = PROGRAMS["descended"]
    x, steps = rk.fuse(function)(*(torch.tensor(x, device=target) for x in arguments))
    assert_alike((x.cpu().numpy(), steps), function(*arguments))
    assert sum(replayed_trips) > 100


def snapshots(x):
    kept = []
    for step in range(400):
        x = x + 1
        if step % 150 == 149:
            kept.append(x)
    return kept


def snapshots_that_change(x):
    kept = []
    for step in range(400):
        x[0] = 0
        x = x + 1
        if step % 150 == 149:
            kept.append(x)
    return kept


@pytest.mark.parametrize(("function", "least"), [(snapshots, 300), (snapshots_that_change, 100)])
def test_arrays_that_a_list_has_taken_are_not_reused(function, least, replayed_trips):
    check(function, [floats(5)])
    assert sum(replayed_trips) > least


def test_pythons_error_comes_on_its_own_trip(replayed_trips):
    def divided(x):
        for step in range(400):
            x += 1 / (200 - step)

    ours, theirs = rk.zeros(3, "float64"), np.zeros(3)
    for function, x in ((rk.fuse(divided), ours), (divided, theirs)):
        with pytest.raises(ZeroDivisionError):
            function(x)
    assert_alike(ours, theirs)
    assert sum(replayed_trips) > 100


def test_an_index_out_of_range_is_raised(replayed_trips):
    def filled(x):
        for step in range(400):
            x[step] = x[step - 1] + 1

    with pytest.raises(IndexError):
        rk.fuse(filled)(rk.zeros(200, "float64"))


def added_to_bytes(x):
    for step in range(400):
        x = x + step
    return x


def test_a_counter_that_outgrows_a_narrow_dtype_is_refused(replayed_trips):
    with pytest.raises(OverflowError):
        rk.fuse(added_to_bytes)(rk.zeros(3, "uint8"))
    assert not replayed_trips


def test_slices_that_follow_the_counter_are_left_to_the_host(replayed_trips):
    def growing(x):
        for step in range(100):
            x[: step + 1] += 1

    check(growing, [floats(100)])
    assert not replayed_trips


def test_explain_names_the_graph():
    function, arguments = PROGRAMS["filtered"]
    assert "as a CUDA graph" in rk.fuse(function).explain(*arguments)


@pytest.mark.usefixtures("short_loops_are_staged", "replayed_trips")
def test_random_nests(seed, monkeypatch):
    monkeypatch.setattr(run, "PLAIN_TRIPS", 1)
    function, source = random_nest(seed)
    print(source)
    theirs = arguments_for(seed, 20)
    ours = placed(theirs, rk.to_device)
    with np.errstate(all="ignore"):
        assert_alike(rk.fuse(function)(*ours), function(*theirs))
    assert_alike(ours, theirs)
