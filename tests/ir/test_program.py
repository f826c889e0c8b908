"""A Program prints as it runs, and its verifier catches a pass that breaks a rule."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.ir.program import Storage
from rtckern.ir.verifier import verify_program
from rtckern.schedule.cost import OnChip
from rtckern.targets.chip import H100
from rtckern.tools.describe import describe_call
from tests.support.helpers import refused


def centred(x):
    return x[1:] - x.sum()


@pytest.fixture
def program():
    described = describe_call(rk.fuse(centred)._dispatcher, [np.ones((50, 4), "f4")], {})
    return described.plan.program(OnChip(H100))


def test_the_printer_shows_each_buffer_and_each_access():
    lines = rk.fuse(centred).explain(np.ones((50, 4), "f4")).program.splitlines()
    assert lines[:3] == [
        "given x: float32[50, 4]",
        "temporary tmp[0]: float32[]",
        "result out[0]: float32[49, 4]",
    ]
    assert [line[:2] for line in lines[3::3]] == ["1.", "2."]
    assert lines[-2:] == ["   reads x[i0 + 1, i1], tmp[0][]", "   writes out[0][i0, i1]"]


def test_a_buffer_lives_from_its_first_step_to_its_last(program):
    assert program.lifetimes() == {"x": (0, 1), "tmp[0]": (0, 1), "out[0]": (1, 1)}


BREAKS = {
    "step 1 reads tmp.0. before any step": lambda p: p._replace(steps=p.steps[::-1]),
    "no step writes out.0.": lambda p: p._replace(steps=p.steps[:1]),
    "step 1 uses the unknown buffer x": lambda p: p._replace(
        specs={name: spec for name, spec in p.specs.items() if name != "x"}
    ),
    "step 2 writes the constant out.0.": lambda p: p._replace(
        storage={**p.storage, "out[0]": Storage.CONSTANT}
    ),
    "step 1 reaches outside its buffer at x": lambda p: p._replace(
        specs={**p.specs, "x": p.specs["x"]._replace(shape=(4, 4))}
    ),
}


@pytest.mark.parametrize("message", BREAKS)
def test_the_verifier_names_the_broken_rule(program, message):
    verify_program(program)
    with refused(ValueError, message):
        verify_program(BREAKS[message](program))
