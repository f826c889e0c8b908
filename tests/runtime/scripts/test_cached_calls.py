"""A script's call that is just like an earlier one takes the fast path, and no other does."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime.scripts.runner import ScriptRunner
from tests.loops.programs import PROGRAMS, floats
from tests.support.helpers import raised_at_the_next_wait, refused
from tests.support.parity import assert_alike, placed

pytestmark = pytest.mark.usefixtures("target")

TABLE = np.linspace(0, 1, 50)


@pytest.fixture
def runs(monkeypatch):
    """Grows with each call whose steps the host follows."""
    calls, follow = [], ScriptRunner._follow
    monkeypatch.setattr(ScriptRunner, "_follow", lambda *args: calls.append(1) or follow(*args))
    return calls


def smoothed(x, y, weight, steps):
    scaled = x / np.abs(x).max() + TABLE
    for _ in range(steps):
        scaled = scaled + weight * np.roll(scaled, 1)
        y += scaled.mean()
    total = np.cumsum(scaled)
    return {"total": total, "again": total, "y": y, "steps": 2 * steps}


def compare(kernel, function, arguments):
    theirs = [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]
    ours = placed(theirs, rk.to_device)
    results = kernel(*ours)
    assert_alike(results, function(*theirs), rtol=1e-10)
    assert_alike(ours, theirs, rtol=1e-10)
    return ours, results


def test_the_third_call_and_later_ones_run_no_script(runs):
    kernel = rk.fuse(smoothed)
    for _ in range(5):
        (_, y, *_), results = compare(kernel, smoothed, [floats(50), floats(7), 0.01, 40])
        assert results["y"] is y
        assert results["again"] is results["total"]
    assert len(runs) == 2


def test_other_numbers_and_layouts_get_their_own_launches(runs):
    kernel = rk.fuse(smoothed)
    for _ in range(3):
        for size, weight, steps in [(7, 0.01, 40), (7, 0.02, 40), (7, 0.01, 41), (8, 0.01, 40)]:
            compare(kernel, smoothed, [floats(50), floats(size), weight, steps])
    assert len(runs) == 8


@pytest.mark.parametrize("name", ["tridiagonal", "swapped_buffers", "first_above", "trajectory"])
def test_repeated_calls(name):
    function, arguments = PROGRAMS[name]
    kernel = rk.fuse(function)
    for scale in (1, 0.999, 1.001, 1.002):
        compare(kernel, function, [x * scale if np.ndim(x) else x for x in arguments])


def test_arguments_that_come_to_overlap_are_still_refused():
    kernel, whole = rk.fuse(smoothed), rk.to_device(floats(100))
    for _ in range(3):
        kernel(whole[:50], whole[50:], 0.01, 40)
    with refused(ValueError, "overlaps"):
        kernel(whole[:50], whole[2:52], 0.01, 40)


def test_a_cached_call_still_reports_its_faults(runs):
    @rk.fuse
    def chased(positions, steps):
        for _ in range(steps):
            positions[0] = positions[positions[0]]

    for _ in range(3):
        chased(rk.to_device(np.array([1, 0])), 40)
    with raised_at_the_next_wait():
        chased(rk.to_device(np.array([9, 0])), 40)
    assert len(runs) == 2


def test_torch_learns_of_a_cached_calls_writes(target, runs):
    torch = pytest.importorskip("torch")
    kernel, (x, y) = rk.fuse(smoothed), (torch.tensor(floats(n), device=target) for n in (50, 7))
    for _ in range(4):
        versions = x._version, y._version
        kernel(x, y, 0.01, 40)
        assert (x._version, y._version > versions[1]) == (versions[0], True)
    assert len(runs) == 2 or target == "cpu"
