"""Check each of NPBench's kernels against NumPy, and time it beside the suite's ports."""

import argparse
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import rtckern as rk
from benchmarks.harness import report
from benchmarks.harness.records import Row
from benchmarks.npbench.suite import Benchmark, names_in
from benchmarks.npbench.worker import LIBRARIES, ON_THE_CPU, PORTS

_OURS, *_PEERS = LIBRARIES


def _options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.npbench", description=__doc__)
    parser.add_argument("clone", type=Path, help="the folder with bench_info/ and npbench/")
    parser.add_argument("--size", choices=("S", "M", "L", "paper"), default="S")
    parser.add_argument("--only", nargs="+", metavar="KERNEL")
    parser.add_argument("--peers", nargs="*", choices=_PEERS, help="default: all installed")
    parser.add_argument("--limit", type=int, default=60, help="the seconds that a call may take")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="processes at a time")
    parser.add_argument("--unchecked", action="store_true", help="do not compare with NumPy")
    options = parser.parse_args()
    names = names_in(options.clone)
    if not names:
        parser.error(f"{options.clone} is not a clone of NPBench: it has no bench_info/*.json")
    if unknown := set(options.only or ()) - set(names):
        parser.error(f"there is no kernel {', '.join(sorted(unknown))}")
    options.only = options.only or names
    if options.peers is None:
        peers = ON_THE_CPU if rk.default_device() == "cpu" else PORTS
        options.peers = [peer for peer in peers if importlib.util.find_spec(peer)]
    return options


def _findings(options, name, library, lock):
    arguments = options.clone.resolve(), name, options.size, library, lock, options.limit
    arguments += ("unchecked",) if options.unchecked else ()
    command = [sys.executable, "-m", "benchmarks.npbench.worker", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    findings = {}
    for line in done.stdout.splitlines():
        findings |= json.loads(line) if line.startswith('{"') else {}
    if done.returncode == -signal.SIGALRM:
        findings["untold"] = "a call of its own, or NumPy's, ran past the limit"
    elif done.returncode:
        findings["failure"] = " ".join(done.stderr.splitlines()[-2:])[:300] or "it was killed"
    print(f"{name} in {library}: {findings}", file=sys.stderr, flush=True)
    return findings


def main():
    options = _options()
    jobs = [
        (name, library)
        for library in (_OURS, *options.peers)
        for name in options.only
        if library not in PORTS or Benchmark(options.clone, name).has_port(library)
    ]
    with tempfile.NamedTemporaryFile() as lock, ThreadPoolExecutor(options.jobs) as pool:
        found = list(pool.map(lambda job: _findings(options, *job, lock.name), jobs))

    rows, notes, verdicts = {name: Row(name) for name in options.only}, [], []
    for (name, library), findings in zip(jobs, found, strict=True):
        if library == _OURS and "first" in findings:
            rows[name].figures["first call"] = 1e3 * findings["first"]
        if "seconds" in findings:
            rows[name].figures[library] = 1e3 * findings["seconds"]
        if why := findings.get("untold") or findings.get("failure"):
            notes.append(f"- {name} in {library}: {why}")
        if library == _OURS:
            verdicts.append(findings.get("is_right", None if "untold" in findings else False))
            if findings.get("is_right") is False:
                notes.append(f"- {name} DIFFERS from NumPy")
    print(f"### NPBench at size {options.size}, in ms\n\n{report.table(list(rows.values()))}\n")
    print(*notes, sep="\n")
    print(
        f"{verdicts.count(True)} of {len(verdicts)} are right, {verdicts.count(False)} are wrong "
        f"or failed, and {verdicts.count(None)} cannot be told"
    )
    sys.exit(False in verdicts)


main()
