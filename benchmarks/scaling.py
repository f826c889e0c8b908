"""Large expressions and programs: the time must grow in step with their size. It needs no GPU."""

import argparse
import runpy
import tempfile
import textwrap
import time
import tracemalloc
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np

import rtckern as rk
from benchmarks.harness.timing import empty_caches
from rtckern import kernel
from rtckern.codegen import render
from rtckern.fusion import plan
from rtckern.fusion.fuser import Fuser
from rtckern.fusion.staging import Fusion
from rtckern.ops import FAMILIES
from rtckern.tools import describe

_X = np.empty((512, 1024), "float32")
_RUNS = 3

# A step, and how many of it make a graph of the usual size: about a hundred nodes.
_GRAPHS = {
    "elementwise": ("t = sin(t) * x", 50),
    "row programs": ("t = t / sqrt(mean(t * x, -1, keepdims=True))", 20),
    "reductions over both axes": ("t = t * sum(t, 0) - sum(x * t, 1, keepdims=True)", 16),
    "stencils": ("t = x * (roll(t, 1, 0) + roll(t, -1, 1))", 25),
    "assignments": ("t = t * x; t[1:] = t[:-1] + 1", 25),
    "scans": ("t = cumsum(t * x, 1)", 50),
}
# The first lines of a program, and some that it repeats. `{n}` counts the repeats.
_PROGRAMS = {
    "Loops": ("", "for t in range(count):\n    x[1:-1] = 0.5 * (x[2:] + x[:-2]) + {n}"),
    "Branches": ("", "if x.sum() > {n}:\n    x = x * 0.5\nelse:\n    x = x + {n}"),
    "Masked assignments": ("", "x[x > {n}] *= 0.5"),
    "Statements on single elements, in a loop": (
        "for t in range(1, count):",
        "    x[t, {n}] = x[t - 1, {n} + 1] * 0.5 + x[t, 0]",
    ),
    "Branches in a loop": (
        "for t in range(count):",
        "    if x[t, 0] > {n}:\n        x[0, {n}] += 1",
    ),
    "Loops in a loop": (
        "for t in range(1, count):",
        "    for j in range(count):\n        x[t, j] += x[t - 1, j] * {n}",
    ),
}
_REPEATS = 10
_STAGES = {
    "parse": (kernel, "parse"),
    "infer": (plan, "typed_graph"),
    "lower": (plan, "lower"),
    "partition": (plan, "partition"),
    "fuse": (Fuser, "fuse"),
    "stages": (Fusion, "steps"),
    "schedule": (describe, "schedule"),
    "render": (render, "render"),
}


def _chain(step, count):
    return "t = x\n" + f"{step}\n" * count + "t"


def _stage_seconds(text, *, is_gradient):
    seconds = Counter()

    def timed(name, function):
        def call(*args, **keywords):
            start = time.process_time()
            result = function(*args, **keywords)
            seconds[name] += time.process_time() - start
            return result

        return call

    with ExitStack() as patches:
        for name, place in _STAGES.items():
            patches.enter_context(mock.patch.object(*place, timed(name, getattr(*place))))
        fused = rk.fuse(text)
        source = (fused.grad() if is_gradient else fused).source
        timed("all", source)(*[_X] * (1 + is_gradient))
    seconds["all"] += seconds["parse"]
    return seconds


def _stages():
    columns = [*_STAGES, "all"]
    print("In ms, at the usual size and at ten times that.\n")
    print(f"| Graph | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, (step, count) in _GRAPHS.items():
        for is_gradient in (False, True):
            sizes = [
                [_stage_seconds(_chain(step, n), is_gradient=is_gradient) for _ in range(_RUNS)]
                for n in (count, 10 * count)
            ]
            cells = (
                ", ".join(f"{1000 * min(run[column] for run in runs):.0f}" for runs in sizes)
                for column in columns
            )
            print(
                f"| {'their gradient' if is_gradient else name} | {' | '.join(cells)} |", flush=True
            )


def _program_seconds(head, repeated, count):
    lines = "\n".join([head, *(repeated.format(n=n) for n in range(count)), "return x"])
    with empty_caches(), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(f"def program(x, count):\n{textwrap.indent(lines, '    ')}\n")
        fused, start = rk.fuse(runpy.run_path(str(path))["program"]), time.process_time()
        fused.compile(_X, 100, arch="sm_90")
        return time.process_time() - start


def _programs():
    """From a function to its cubins, each time with an empty cache."""
    print(f"| Program | {_REPEATS}, in s | {10 * _REPEATS}, in s | Ratio |\n|---|--:|--:|--:|")
    for name, parts in _PROGRAMS.items():
        small, large = (
            min(_program_seconds(*parts, count) for _ in range(_RUNS))
            for count in (_REPEATS, 10 * _REPEATS)
        )
        print(f"| {name} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


def _graph_seconds(text, *, is_gradient):
    with empty_caches():
        start = time.process_time()
        fused = rk.fuse(text).grad() if is_gradient else rk.fuse(text)
        fused.compile(*[_X] * (1 + is_gradient), arch="sm_90")
        return time.process_time() - start


def _graphs():
    _graph_seconds("x + 1", is_gradient=False)  # This loads the compiler.
    print("| Graph | 100 nodes, in s | 1,000 | Ratio |\n|---|--:|--:|--:|")
    for name, (step, count) in _GRAPHS.items():
        for label, is_gradient in (name, False), ("their gradient", True):
            texts = (_chain(step, steps) for steps in (count, 10 * count))
            small, large = (_graph_seconds(text, is_gradient=is_gradient) for text in texts)
            print(f"| {label} | {small:.2f} | {large:.2f} | {large / small:.1f} |", flush=True)


def _memory():
    for nodes in (100, 1000, 10_000):
        tracemalloc.start()
        rk.fuse(_chain("t = sin(t) * x", nodes // 2 - 1)).source("float32")
        print(f"{nodes:,} nodes take {tracemalloc.get_traced_memory()[1] / 2**20:.2f} MiB")
        tracemalloc.stop()


def _different_functions():
    families = "Special functions", "Transcendental functions", "Activations", "Arithmetic"
    ops = [op for name in families for op in FAMILIES[name] if op.public and "f" in op.code]
    calls = (f"t = {op.name}({', '.join('tyx'[: len(op.operands)])})" for op in ops[:100])
    return "\n".join(["t = x", *calls, "t"])


def _compiles():
    """From text to a cubin, each time with an empty cache."""
    cases = {
        "100 nodes of sin(t) ** y": (_chain("t = sin(t) ** y", 50), False),
        "100 different functions": (_different_functions(), False),
    }
    for steps in (50, 499, 4990):
        cases[f"the gradient of {2 * steps:,} nodes"] = _chain("t = t * y + x", steps), True
    for name, (text, is_gradient) in cases.items():
        times = []
        for _ in range(_RUNS):
            with empty_caches():
                start = time.process_time()
                fused = rk.fuse(text).grad() if is_gradient else rk.fuse(text)
                fused.compile(*["float32"] * len(fused.args), arch="sm_90")
                times.append(time.process_time() - start)
        print(f"{name}: {min(times):.2f} s", flush=True)


def _refusals():
    for text in ("t = t + x\n" * 17_000, "t = t + x\n" * 100_000, "x" * (2 << 20)):
        start = time.process_time()
        try:
            rk.fuse(text)
        except rk.Error:
            print(f"{len(text):,} characters are refused in {time.process_time() - start:.2f} s")


PARTS = {
    "stages": _stages,
    "programs": _programs,
    "graphs": _graphs,
    "memory": _memory,
    "compiles": _compiles,
    "refusals": _refusals,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scaling", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    for part in parser.parse_args().only:
        PARTS[part]()
        print()
