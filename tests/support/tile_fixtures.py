"""Fixtures that have small stencils run in tiles, and that tell how they have."""

import random

import pytest

from rtckern.fusion import plan
from rtckern.runtime import executable
from rtckern.runtime.scripts import time_loops
from rtckern.runtime.scripts.batches import driver
from rtckern.schedule.pipeline import choose


@pytest.fixture
def tiled_loops(monkeypatch):
    """Have every pipeline run in tiles, however small. The list gets each pass's loop."""
    loops, make_kernel = [], executable.KernelCode.__init__

    def noted(kernel, parts, loop):
        make_kernel(kernel, parts, loop)
        loops.extend([loop] if loop.tiles else [])

    monkeypatch.setattr(executable.KernelCode, "__init__", noted)
    monkeypatch.setattr(plan, "LEAST_TILED", 400)
    monkeypatch.setattr(plan, "_is_better", lambda *_: True)
    monkeypatch.setattr(time_loops, "LEAST_BYTES", 1)
    return loops


@pytest.fixture
def batches(tiled_loops, monkeypatch):
    """Grows with the number of trips of each batch that is launched."""
    counts, launch = [], driver.Driver._launched

    def noted(self, recording, state):
        outcome = launch(self, recording, state)
        counts.extend([recording.trips] if outcome else [])
        return outcome

    monkeypatch.setattr(driver.Driver, "_launched", noted)
    return counts


def choose_tiles_at_random(monkeypatch, seed):
    """Take any patches and any passes that fit, and not the quickest."""
    monkeypatch.setattr(
        choose,
        "cost_of",
        lambda choice, work, *_: random.Random(f"{seed} {choice} {work.before}").randrange(1 << 40),
    )
