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
    share = {test_a_few_steps: 4, test_a_long_loop: 12, test_a_gradient: 24}[metafunc.function]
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


def test_a_gradient(seed):
    """The slope along one direction is that of NumPy's own differences."""
    function, source, arguments = random_stencil(2000 + seed)
    print(source)
    *arrays, scale, steps = arguments((3, 40)[seed % 2], is_tiny=False)
    u, *others = (array.astype("float64") for array in arrays)

    def loss(u, v, w, c, profile, signal, record):
        u, v, w, record = u.copy(), v.copy(), w.copy(), record.copy()
        result = function(u, v, w, c, profile, signal, record, scale, steps)
        return (result * c).sum() + (record**2).sum() + (u * v).sum()

    gradient = rk.fuse(loss).grad("u")(*placed([u, *others], rk.to_device), 1.0).to_numpy()
    above, below = (loss(u * (1 + step), *others) for step in (1e-8, -1e-8))
    np.testing.assert_allclose((gradient * u).sum(), (above - below) / 2e-8, rtol=1e-4, atol=1e-2)
