"""With fast_math, a linear recurrence with few lanes runs in parts, within its nest."""

import numpy as np
import pytest

import rtckern as rk
from rtckern.ir.nest.queries import walk
from rtckern.ir.nest.statements import For, Spread
from rtckern.loops.optimise import recurrences
from rtckern.loops.plan import NestPlan
from rtckern.runtime.scripts.kernels import ScriptKernels
from rtckern.util.pytree import leaves
from tests.loops.programs import gated_down_columns
from tests.loops.recurrences import (
    far_back,
    growing_from_zero,
    in_place,
    lanes,
    lanes_along_rows,
    returns,
    rotating,
    saturating,
    second_order,
    squaring,
)
from tests.support.helpers import host, on_device


@pytest.fixture(autouse=True)
def loops_stay_nests(gpu_threads, monkeypatch):
    monkeypatch.setattr(ScriptKernels, "as_scans", lambda *_: None)


def scanning_loops(plans):
    """Return the loops over parts, of which each level of a scan has two."""
    bodies = (plan.nest.body for plan in plans if isinstance(plan, NestPlan))
    statements = [statement for body in bodies for statement in walk(body)]
    loops = [loop for x in statements for loop in (x.loops if isinstance(x, Spread) else [x])]
    return [x for x in loops if isinstance(x, For) and x.origin and "scan" in x.origin.how]


def check(function, size, fast_math=True):
    random = np.random.default_rng(0)
    a, b = random.random(size), random.normal(size=size)
    results = rk.fuse(function, fast_math=fast_math)(*on_device(a, b))
    for result, wanted in zip(leaves(results), leaves(function(a, b.copy())), strict=True):
        np.testing.assert_allclose(host(result), wanted, rtol=1e-9, atol=1e-11)


LINEAR = (
    gated_down_columns,
    in_place,
    second_order,
    returns,
    lanes,
    lanes_along_rows,
    rotating,
    growing_from_zero,
)


@pytest.mark.parametrize("function", LINEAR)
def test_linear_recurrences(function, loop_plans):
    check(function, 20_011)
    assert scanning_loops(loop_plans)


@pytest.mark.parametrize(
    ("function", "size"),
    [(second_order, 4096), (second_order, 4099), (lanes, 4097), (growing_from_zero, 4097)],
)
def test_the_parts_of_the_parts(function, size, loop_plans, monkeypatch):
    monkeypatch.setattr(recurrences, "PART", 8)
    check(function, size)
    assert len(scanning_loops(loop_plans)) > 2


@pytest.mark.parametrize("function", [saturating, squaring, far_back])
def test_other_recurrences_keep_their_order(function, loop_plans):
    check(function, 20_011)
    assert not scanning_loops(loop_plans)


def test_the_order_is_kept_without_fast_math(loop_plans):
    check(gated_down_columns, 20_011, fast_math=False)
    assert not scanning_loops(loop_plans)
