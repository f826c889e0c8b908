"""Run the benchmarks, and write their tables to speed.md and speed.json."""

import argparse
import dataclasses
import importlib.metadata
import itertools
import json
import os
import platform
import sys
from functools import partial
from pathlib import Path

from rich.progress import Progress

import rtckern as rk
from benchmarks.harness import report
from benchmarks.harness.optional import is_installed
from benchmarks.harness.processes import side_by_side
from benchmarks.harness.records import Run, Table
from benchmarks.harness.timing import copy_rate
from benchmarks.tables import TABLES
from benchmarks.worker import prepare_trial
from rtckern.targets.cuda import nvrtc
from rtckern.targets.cuda.gpu import gpu

_PEERS = "torch", "jax", "cupy"
_MOST_JOBS = 8  # Each holds its operands on the GPU, and JAX never gives its memory back.


def _options(has_gpu):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, metavar="TABLE", help=" ".join(TABLES))
    parser.add_argument("--matching", default="", help="only the cases whose names have this text")
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=_PEERS)
    parser.add_argument("--jobs", type=int, default=min(os.cpu_count(), _MOST_JOBS))
    parser.add_argument("--seed", type=int, default=0, help="of the data, and of drawn sizes")
    parser.add_argument("--out", type=Path, default=Path("results"))
    options = parser.parse_args()
    without_gpu = [name for name, table in TABLES.items() if not getattr(table, "needs_gpu", True)]
    options.only = options.only or (list(TABLES) if has_gpu else without_gpu)
    return options


def _machine(run, has_gpu):
    distributions = importlib.metadata.packages_distributions()
    libraries = filter(is_installed, ["numpy", *run.peers])
    words = [f"{name} {importlib.metadata.version(distributions[name][0])}" for name in libraries]
    if has_gpu:
        words[:0] = gpu(0).model, "NVRTC {}.{}".format(*nvrtc.library().version)
    words += f"Python {platform.python_version()}", f"copy rate {run.rate / 1000:,.0f} GB/s"
    return ", ".join(words) + "."


def _measured(options, run, progress):
    """Yield the name and the rows of each table."""
    of_cases = [name for name in options.only if isinstance(TABLES[name], Table)]
    jobs = [
        (name, number)
        for name in of_cases
        for number, case in enumerate(TABLES[name].cases(run.seed))
        if options.matching in case.name
    ]
    rows = progress.track(side_by_side(partial(prepare_trial, run), jobs, options.jobs), len(jobs))
    for name, pairs in itertools.groupby(zip(jobs, rows, strict=True), lambda pair: pair[0][0]):
        yield name, [row for _, row in pairs]
    for name in options.only:
        if name not in of_cases:
            yield name, list(progress.track(TABLES[name].measure(run), description=name))


def _section(name, rows):
    table, averaged = TABLES[name], ()
    if isinstance(table, Table) and table.shows_mean:
        averaged = ["rtckern", *(contender.name for contender in table.contenders)]
    return f"### {table.title}\n\n{report.table(report.merged(rows), averaged)}"


def main():
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", JAX_ENABLE_X64="true")
    has_gpu = rk.default_device() != "cpu"
    options = _options(has_gpu)
    run = Run(options.peers, copy_rate(), options.seed)
    rk.release_memory()
    sections, results = [_machine(run, has_gpu)], {}
    options.out.mkdir(parents=True, exist_ok=True)
    print(sections[0], end="\n\n")
    with Progress(transient=True) as progress:
        for name, results[name] in _measured(options, run, progress):
            sections.append(_section(name, results[name]))
            print(sections[-1], end="\n\n", flush=True)
            (options.out / "speed.md").write_text("\n\n".join(sections) + "\n", encoding="utf-8")
            data = json.dumps({"machine": sections[0], **results}, default=dataclasses.asdict)
            (options.out / "speed.json").write_text(data, encoding="utf-8")
    sys.exit(any(row.has_failed for rows in results.values() for row in rows))


if __name__ == "__main__":
    main()
