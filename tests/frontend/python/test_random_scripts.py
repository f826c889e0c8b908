"""Random programs agree with NumPy, also when they are called again on other data."""

import numpy as np
import pytest

from tests.support.parity import check
from tests.support.random_scripts import random_script


def pytest_generate_tests(metafunc):
    start, cases = map(metafunc.config.getoption, ("--fuzz-start", "--fuzz-cases"))
    metafunc.parametrize("seed", range(start, start + cases // 4))


@pytest.mark.usefixtures("target")
def test_as_in_numpy(seed):
    function, source = random_script(seed)
    print(source)
    data = np.random.default_rng(seed).integers(-2, 6, (3, 2, 6)).astype(float)
    check(function, *((x, y, n) for (x, y), n in zip(data, (3, 0, 3), strict=True)), rtol=0)
