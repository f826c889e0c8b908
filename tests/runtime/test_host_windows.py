"""Stencils on host arrays that a GPU cannot hold cross the bus once for several steps."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.runtime import host_chunks, host_windows
from rtckern.runtime.context import Context
from rtckern.targets.devices import find_device
from tests.support.parity import assert_alike, placed
from tests.support.random_stencils import random_stencil


@pytest.fixture
def windows(target, tiled_loops, monkeypatch):
    """Grows with each window that is sent. The CPU target stands in for a small GPU."""
    sent, results_on = [], host_windows.results_on
    monkeypatch.setattr(
        host_windows, "results_on", lambda *args: sent.append(args[1]) or results_on(*args)
    )
    monkeypatch.setattr(host_windows, "CHUNK_BYTES", 30_000)
    monkeypatch.setattr(host_windows, "_LEAST_HALOS", 3)
    monkeypatch.setattr(find_device(target), "total_bytes", 1000)
    if target == "cpu":
        monkeypatch.setattr(Context, "goes_through_gpu", property(lambda context: context.is_host))
        monkeypatch.setattr(host_chunks, "run_through_gpu", _run_tiled_stages)
    return sent


def _run_tiled_stages(work, values, device):
    for stage, operands in work:
        assert stage.tiling
        for job in host_chunks._jobs(stage, operands, values, device):
            job()


def steps(u, source):
    for step in range(6):
        u[1:-1] = 0.25 * (u[2:] + u[:-2] + np.roll(u[1:-1], 1, -1) + np.roll(u[1:-1], -1, -1))
        u[0] = u[-2] + source[step] * np.arange(u.shape[-1])


@pytest.mark.parametrize("shape", [(200, 130), (31, 900), (60, 12, 70)])
def test_an_array_is_written_in_place(shape, windows):
    theirs = np.random.default_rng(0).random(shape), np.arange(6.0)
    ours = placed(theirs, np.copy)
    rk.fuse(steps)(*ours), steps(*theirs)
    assert_alike(ours, theirs)
    assert len(windows) > 3


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(8))
def test_random_stencils(seed, windows, target):
    if target == "cpu":
        pytest.skip("the other stages need a GPU's staging buffers")
    function, _, arguments = random_stencil(seed)
    theirs = arguments(4, is_tiny=False)
    ours = placed(theirs, np.copy)
    assert_alike(rk.fuse(function)(*ours), function(*theirs))
    assert_alike(ours, theirs)
