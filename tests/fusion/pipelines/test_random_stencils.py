"""Random pipelines and time loops have NumPy's bits in any tiles, and at further sizes."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.parity import assert_alike, placed
from tests.support.random_stencils import random_stencil
from tests.support.tile_fixtures import choose_tiles_at_random

pytestmark = pytest.mark.usefixtures("target", "tiled_loops")


def pytest_generate_tests(metafunc):
    start, cases = map(metafunc.config.getoption, ("--fuzz-start", "--fuzz-cases"))
    share = 4 if metafunc.function is test_a_few_steps else 12
    metafunc.parametrize("seed", range(start, start + cases // share))


def check_stencil(seed, counts):
    function, source, arguments = random_stencil(seed)
    print(source)
    kernel = rk.fuse(function)
    for number, steps in enumerate(counts):
        theirs = arguments(steps, is_tiny=number == 2)
        print(theirs[0].shape, theirs[0].strides, steps)
        ours = placed(theirs, rk.to_device)
        with np.errstate(all="ignore"):
            expected = function(*theirs)
        assert_alike(kernel(*ours), expected)
        assert_alike(ours, theirs)


def test_a_few_steps(seed, monkeypatch):
    choose_tiles_at_random(monkeypatch, seed)
    check_stencil(seed, [1 + seed % 5] * 3)


def test_a_long_loop(seed):
    check_stencil(1000 + seed, (37, 54))
