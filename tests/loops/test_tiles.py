"""Recurrences along rows pass through tiles, whatever the rows' dtype, length and alignment."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.ir.nest.statements import Memory
from tests.support.parity import assert_alike

pytestmark = pytest.mark.usefixtures("gpu_threads", "short_loops_are_staged")


def there_and_back(x, weights, y):
    for t in range(1, x.shape[1]):
        y[:, t] += np.where(weights[:, t] > 0, y[:, t - 1], x[:, t])
    for t in reversed(range(x.shape[1] - 2)):
        x[:, t] = x[:, t + 2] - y[:, t]


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "int64", "complex128"])
@pytest.mark.parametrize("length", [7, 64, 1101])
def test_along_rows(dtype, length, target, loop_plans):
    lanes = 200 if target == "cpu" else 20_011
    generator = np.random.default_rng(length)
    x, y = generator.integers(-2, 3, (2, lanes, length + 3)).astype(dtype)
    weights = generator.normal(size=(lanes, length)).astype("float32")
    ours = [rk.to_device(array) for array in (x, weights, y)]
    rk.fuse(there_and_back)(ours[0][:, 3:], ours[1], ours[2][:, 1:-2])
    there_and_back(x[:, 3:], weights, y[:, 1:-2])
    assert_alike(ours, [x, weights, y])
    on_chip = (buffer for plan in loop_plans for buffer in plan.nest.on_chip)
    assert any(buffer.memory is Memory.TILE for buffer in on_chip) or length < 64
