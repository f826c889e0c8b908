"""Fixtures that steer how a script's loops run, and that tell how they have."""

import ctypes
import random
from pathlib import Path

import pytest

from rtckern.codegen import library
from rtckern.codegen import nests as rendering
from rtckern.frontend.python import loops as traced_loops
from rtckern.ir.script import Section
from rtckern.loops import plan
from rtckern.loops.mapping import launches, teams
from rtckern.loops.unfit import Unfit
from rtckern.runtime.scripts import linked_nests, nests
from rtckern.runtime.scripts.replay import rounds
from rtckern.targets.chip import H100
from rtckern.targets.cuda import while_graphs
from rtckern.targets.records import Grid

_SMALL_CHIP = H100._replace(processors=3, most_cluster=2)
_PORTABLE = "Team", "Blocks", "for_each_in_runs", "load_run", "wait_for_runs", "store_run"
_ENTRY = """
extern "C" void {0}(const void* parameter, long long first, long long, long long blocks) {{
    const auto run = [](const void* args) {{ kernel_of_{0}(*static_cast<const Args*>(args)); }};
    launch(blocks, THREADS, run, parameter);
}}
"""
_STEERING_ON_THE_CPU = """
extern "C" void cudaGraphSetConditional(u64 handle, unsigned value) { *(unsigned*)handle = value; }
extern "C" void rk_steer(const Args* args) { steer(*args); }
"""


@pytest.fixture
def short_loops_are_staged(monkeypatch):
    """So that small arrays are enough to test loops that are not unrolled."""
    monkeypatch.setattr(traced_loops, "SHORT", 0)


@pytest.fixture
def host_drives_loops(monkeypatch):
    monkeypatch.setattr(nests.NestRunner, "call_for", lambda *_: None)


@pytest.fixture
def replayed_trips(target, monkeypatch):
    """Grows with the number of trips that each run of a graph takes. On the CPU target, Python
    stands in for the graph's nodes."""
    counts, run_rounds = [], rounds.Rounds.run

    def noted(self, values, trip, *rest):
        stop = run_rounds(self, values, trip, *rest)
        counts.append(stop.trip - trip)
        return stop

    monkeypatch.setattr(rounds.Rounds, "run", noted)
    monkeypatch.setattr(while_graphs, "has_other_threads", lambda: False)  # pytest's are idle
    if target == "cpu":
        source = rounds.render_steering()
        text = source.text.replace("rk_steer", "steer") + _STEERING_ON_THE_CPU
        source = source._replace(text=f"#define __device__\n#define __global__\n{text}")
        monkeypatch.setattr(rounds, "render_steering", lambda: source)
        monkeypatch.setattr(while_graphs, "is_available", lambda *_: True)
        monkeypatch.setattr(while_graphs, "WhileGraph", _EmulatedGraph)
    return counts


class _EmulatedGraph:
    """A handle is the address of its condition."""

    def __init__(self, _, segments):
        self._segments = segments

    def launch(self, stream):
        loop, following = ctypes.c_uint(1), ctypes.c_uint()
        while loop:
            for segment in self._segments:
                handle = 0 if segment is self._segments[-1] else ctypes.addressof(following)
                segment(stream, while_graphs.Handles(ctypes.addressof(loop), handle))
                if not following:
                    break

    def close(self):
        self._segments = None


@pytest.fixture
def loop_plans(monkeypatch):
    """Grows with each loop that is planned: its plan, or why the host drives it."""
    plans, make_plan = [], nests.NestRunner.plan

    def noted(runner, request):
        try:
            plans.append(make_plan(runner, request))
        except Unfit as unfit:
            # The loops of a section that is no kernel get plans of their own.
            plans.extend([] if isinstance(runner._loop, Section) else [unfit])
            raise
        return plans[-1]

    monkeypatch.setattr(nests.NestRunner, "plan", noted)
    return plans


@pytest.fixture
def gpu_threads(target, monkeypatch):
    """Have loops run on teams of threads. On the CPU target, fibers stand in for those."""
    if target == "cpu":
        emulate_gpu(monkeypatch)


def choose_at_random(monkeypatch, seed):
    """Take any legal launch and any sizes of teams, and not the quickest."""
    generator, all_launches = random.Random(seed), plan._launches
    monkeypatch.setattr(plan, "_launches", lambda *args: [generator.choice([*all_launches(*args)])])
    monkeypatch.setattr(plan, "_refuse_large_trips", lambda *_: None)
    monkeypatch.setattr(teams.Mapper, "_load", lambda *_: 1e18 * generator.random())


def emulate_gpu(monkeypatch):
    on_gpu = library._library("cuda")
    pieces = library._library("cpu") | {name: on_gpu[name] for name in _PORTABLE}
    prelude = Path(__file__).with_name("fibers.h").read_text(encoding="utf-8")

    def render(nest, _):
        with monkeypatch.context() as patch:
            patch.setattr(library, "_library", lambda _: pieces)
            rendered = rendering.render_nest(nest, "cuda")
        entry = rendered.source.entry
        text = rendered.source.text.replace('extern "C" __global__', "").replace(
            entry, f"kernel_of_{entry}"
        )
        source = rendered.source._replace(
            text=f"{prelude}\nnamespace {{\n{text}}}\n{_ENTRY.format(entry)}"
        )
        return rendered._replace(source=source)

    monkeypatch.setattr(nests, "machine_of", lambda _: plan.Machine(_SMALL_CHIP))
    monkeypatch.setattr(launches, "_BLOCK_SIZES", (64, 64, 64))
    monkeypatch.setattr(launches, "_RESIDENT_THREADS", 128)
    monkeypatch.setattr(linked_nests, "render_nest", render)
    monkeypatch.setattr(
        linked_nests.LinkedNest, "_grid", lambda _, blocks, *rest: Grid(1, 1, 1, blocks)
    )
