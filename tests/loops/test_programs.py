"""Programs of the usual kinds are compiled, are right on any teams, and run in the way expected."""

import re

import numpy as np
import pytest

import rtckern as rk
from rtckern.loops.mapping import jamming
from rtckern.loops.unfit import LargeTrips, Unfit
from rtckern.runtime.scripts import nests
from tests.loops.programs import PROGRAMS, floats
from tests.support.helpers import raised_at_the_next_wait
from tests.support.loop_fixtures import choose_at_random
from tests.support.parity import check

each_program = pytest.mark.parametrize("name", PROGRAMS)


def check_program(name, plans):
    function, arguments = PROGRAMS[name]
    # Elimination leaves rounding errors where there should be zeros.
    if name == "eliminate_with_pivots":
        check(lambda a: function(a.copy()), arguments, rtol=1e-9)
    else:
        check(function, arguments, rtol=1e-11)
    assert plans
    assert not [plan.reason for plan in plans if isinstance(plan, Unfit)]


@each_program
@pytest.mark.usefixtures("target")
def test_as_planned(name, loop_plans):
    check_program(name, loop_plans)


@each_program
@pytest.mark.usefixtures("gpu_threads")
def test_on_other_teams(name, loop_plans, monkeypatch):
    choose_at_random(monkeypatch, name)
    check_program(name, loop_plans)


@pytest.mark.parametrize("name", ["correlate", "lower_gram", "upper_gram", "relax_until_steady"])
@pytest.mark.usefixtures("gpu_threads")
def test_with_several_trips_for_each_team(name, loop_plans, monkeypatch):
    jams, jam = [], jamming._jam
    monkeypatch.setattr(jamming, "_jam", lambda *args: jams.append(1) or jam(*args))
    monkeypatch.setattr(jamming, "_LEAST_SHARE", 0)
    monkeypatch.setattr(jamming, "_LEAST_ROUNDS", 0)
    check_program(name, loop_plans)
    assert jams


@each_program
@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_it_compiles_for_a_gpu(name, arch):
    function, arguments = PROGRAMS[name]
    compiled = rk.fuse(function).compile(*arguments, arch=arch)
    assert any(kernel.entry.endswith("_nest") for kernel in (compiled, *compiled.rest))


@pytest.mark.parametrize("size", [7, 300, 8192])
def test_a_gpu_kernel_serves_any_count_of_steps(size):
    def decay(x, steps):
        for step in range(steps):
            x = x * 0.5 + step
        return x

    kernels = [rk.fuse(decay).compile(np.ones(size), n, arch="sm_90") for n in (33, 1000, 10**7)]
    assert len({kernel.source for kernel in kernels}) == 1


@pytest.mark.parametrize(
    ("name", "ways"),
    [
        ("distances", ["in parallel", "in parallel", ".*as a reduction"]),
        ("lower_gram", ["in parallel", ".*as a reduction"]),
        (
            "solves_with_a_work_array",
            ["in parallel", "in parallel", "in a thread.*", "in a thread.*"],
        ),
        ("driven_oscillators", ["in a thread.*"]),
        ("started_by_its_first_trip", ["in a thread.*"]),
        ("sparse_product", ["in parallel"]),
        ("totals_by_label", ["in parallel, with atomics"]),
        (
            "gated_down_columns",
            [r"in a thread, because line \d+ reads .* of h that .* on a later trip"],
        ),
        (
            "tridiagonal",
            ["in a thread, because .* of diagonal .*", "in a thread, because .* of x .*"],
        ),
        (
            "edit_distance",
            ["in order, with barriers, in waves.* of table .*", "in parallel, across.*"],
        ),
        ("factorise_by_rows", [".*in waves, because line .* of a .*", "in parallel, across.*"]),
        ("relax_until_steady", [r"in order, with barriers, because a trip may end it at line \d+"]),
    ],
)
def test_explain_names_each_loops_way(name, ways):
    function, arguments = PROGRAMS[name]
    text = rk.fuse(function).explain(*arguments)
    found = re.findall(r"^ +line \d+: (.*)", text, re.MULTILINE)
    assert len(found) == len(ways), text
    assert all(map(re.fullmatch, ways, found)), text


def test_explain_names_the_arrays_in_shared_memory():
    function, arguments = PROGRAMS["relax_until_steady"]
    assert re.search("in shared memory: .*u", rk.fuse(function).explain(*arguments))


@pytest.mark.usefixtures("gpu_threads")
def test_a_fault_loses_no_write_to_an_array_in_shared_memory(loop_plans):
    def shifted(x, positions):
        for position in positions:
            x[:] = np.roll(x, 1) + x[position]

    positions = np.array([*range(40), 1000])
    ours = rk.to_device(floats(64))
    theirs = ours.to_numpy()
    with pytest.raises(IndexError):
        shifted(theirs, positions)
    with raised_at_the_next_wait():
        rk.fuse(shifted)(ours, rk.to_device(positions))
    np.testing.assert_array_equal(ours.to_numpy(), theirs)
    assert loop_plans[0].nest.on_chip


def _relaxed(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])


def test_explain_names_no_graph_for_large_trips():
    def mirrored(u, steps):
        for _ in range(steps):
            u = 0.5 * (u + u.T) + 1
        return u

    explanation = rk.fuse(mirrored).explain(np.empty((4096, 4096)), 100)
    assert "large enough for launches of its own" in explanation
    assert "graph" not in explanation


@pytest.mark.parametrize("reason", [Unfit, LargeTrips])
def test_large_trips_without_tests_are_not_replayed(target, reason, replayed_trips, monkeypatch):
    def refuse(*_):
        raise reason("the test says so")

    monkeypatch.setattr(nests.NestRunner, "plan", refuse)
    check(_relaxed, [floats(9, 9), 100])
    assert bool(replayed_trips) == (reason is Unfit)
