"""Random nests agree with NumPy in every way that they can run, and at a second size."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.loop_fixtures import choose_at_random
from tests.support.parity import assert_alike, placed
from tests.support.random_nests import arguments_for, random_nest

pytestmark = pytest.mark.usefixtures("target", "short_loops_are_staged")


def pytest_generate_tests(metafunc):
    start, cases = map(metafunc.config.getoption, ("--fuzz-start", "--fuzz-cases"))
    share = {"test_on_any_teams": 2, "test_as_planned": 4}.get(metafunc.function.__name__, 16)
    metafunc.parametrize("seed", range(start, start + cases // share))


def check_nest(seed, sizes):
    function, source = random_nest(seed)
    print(source)
    kernel = rk.fuse(function)
    for size in sizes:
        theirs = arguments_for(seed, size)
        ours = placed(theirs, rk.to_device)
        with np.errstate(all="ignore"):
            expected = function(*theirs)
        assert_alike(kernel(*ours), expected)
        assert_alike(ours, theirs)


def test_as_planned(seed):
    check_nest(seed, (9, 14))


@pytest.mark.usefixtures("gpu_threads")
def test_on_any_teams(seed, monkeypatch, target):
    choose_at_random(monkeypatch, seed)
    check_nest(seed, (13, 10) if target == "cpu" else (45, 38))


@pytest.mark.usefixtures("host_drives_loops")
def test_driven_by_the_host(seed):
    check_nest(seed, (7,))
