"""Seeded random programs of sorts, against NumPy."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same, on_device
from tests.support.random_sorts import random_sorting


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(20))
def test_a_random_program_gives_numpys_results(target, seed):
    source, x = random_sorting(seed)
    exec(source, scope := {"np": np})
    function, given = scope["function"], on_device(x)
    pairs = zip([*rk.fuse(function)(given), given], [*function(x), x], strict=True)
    for actual, expected in pairs:
        assert_same(actual, expected, signed_zeros=False)
