"""Seeded random programs that write: their results, and what they leave in their arguments."""

import numpy as np
import pytest

import rtckern as rk
from tests.support.helpers import assert_same
from tests.support.random_writes import random_program

BATCHES = 8
# All that such a program may be refused for. NumPy lets `add.at` write a read-only view.
REASONS = (
    "overlap",
    "lay it out either way",
    "cannot be added to",
    "must be in one place",
    "read-only",
)
WAYS = {
    "fused": (rk.fuse, np.copy),
    "fused, on the device": (rk.fuse, rk.to_device),
    "op by op, on the device": (lambda function: function, rk.to_device),
}


def is_right(program, way):
    """Return False if the program is refused, in which case a kernel has written nothing."""
    wrap, place = WAYS[way]
    expected_wholes, expected_operands = program.operands()
    expected = program.function(*expected_operands)
    wholes, operands = program.operands(place)
    try:
        results = wrap(program.function)(*operands)
    except rk.Error as refusal:
        if not any(reason in str(refusal) for reason in REASONS):
            raise
        for whole, before in zip(wholes, program.wholes, strict=True) if wrap is rk.fuse else ():
            assert_same(whole, before)
        return False
    pairs = zip((*results, *wholes), (*expected, *expected_wholes), strict=True)
    for number, (actual, wanted) in enumerate(pairs):
        assert_same(actual, wanted, signed_zeros=False, what=f"result or argument {number}")
    returned = dict(zip(program.results, results, strict=True))
    arguments = zip("xyz", operands, expected_operands, program.operands()[1], strict=True)
    for name, operand, after, before in arguments:
        if name in returned and not np.array_equal(after, before):
            assert returned[name] is operand, name
    return True


@pytest.mark.parametrize("batch", range(BATCHES))
@pytest.mark.parametrize("way", WAYS)
def test_random_programs_do_what_numpy_does(target, way, batch, pytestconfig):
    start, count = (pytestconfig.getoption(option) for option in ("--fuzz-start", "--fuzz-cases"))
    outcomes = []
    for seed in range(start + batch, start + count, BATCHES):
        program = random_program(seed)
        try:
            outcomes.append(is_right(program, way))
        except Exception as error:
            error.add_note(f"seed {seed}:\n{program}")
            raise
    assert sum(outcomes) >= len(outcomes) / 2
