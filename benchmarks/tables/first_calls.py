"""The waits of a fresh process: for its first result, and for each function that is new to it."""

import os
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import rtckern as rk
from benchmarks.harness.contenders import CUPY_FUSE, INDUCTOR, JAX, RTCKERN, outcome
from benchmarks.harness.optional import torch
from benchmarks.harness.processes import side_by_side
from benchmarks.harness.records import Case, Row, SpecialTable
from benchmarks.harness.timing import caches_in, seconds
from benchmarks.harness.trial import operands_of
from benchmarks.programs import indexing, rows
from benchmarks.programs.data import normal
from benchmarks.tables.elementwise import LARGE

_RUNS = 5

# The driver starts before the clock does: that takes as long for anyone, and longer than the rest.
_TIMED = """
import ctypes, time
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.byref(ctypes.c_void_p())
assert not driver.cuInit(0) and not driver.cuDevicePrimaryCtxRetain(context, 0)
start = time.perf_counter()
import numpy as np
{}
print(1000 * (time.perf_counter() - start))
assert (result == 3).all()
"""
_FIRST_RESULTS = {
    "rtckern": "import rtckern as rk; x = rk.to_device(np.ones(9)); result = (x + 2).to_numpy()",
    "CuPy": "import cupy; x = cupy.asarray(np.ones(9)); result = (x + 2).get()",
    "NumPy alone": "result = np.ones(9) + 2",
}

_ROWS, _GRID = (2048, 4096), (2048, 2048)
_FUNCTIONS = [
    Case(function.__name__, function, normal("float32", *shapes))
    for function, *shapes in (
        (rows.softmax, _ROWS),
        (rows.add_rms_norm, _ROWS, _ROWS, _ROWS[1:]),
        (rows.layer_norm, _ROWS, _ROWS[1:], _ROWS[1:]),
        (rows.variance, _ROWS),
        (rows.argmax, _ROWS),
        (indexing.group_norm, (8, 320, 64, 64), (320,), (320,)),
        (indexing.rope, (2, 2048, 32, 128), (2048, 1, 128), (2048, 1, 128)),
        (indexing.heat, _GRID),
        (indexing.sobel, _GRID),
    )
]
_ELEMENTWISE = [
    case._replace(operands=[x._replace(shape=(1 << 16,)) for x in case.operands])
    for case in LARGE
    if all(len(x.shape) == 1 and x.dtype.startswith("float") for x in case.operands)
    and "[" not in case.name
]


def _first_call(contender, case):
    operands = operands_of(case, 0)
    contender.bind(case, operands)  # This imports the library, and lets it look at the arrays.
    torch.compiler.reset()
    rk.synchronize()
    time = seconds(lambda: contender.wait(contender.bind(case, operands)()))
    if contender is RTCKERN:
        results = outcome(contender.bind(case, operands)(), operands)
        case.check.verify(results, case.check.reference(case, operands), slack=1)
    return 1000 * time


def _time_first_calls(name):
    contender = {x.name: x for x in (RTCKERN, INDUCTOR, CUPY_FUSE, JAX)}[name]
    first, *others = (_first_call(contender, case) for case in _ELEMENTWISE)
    figures = {
        "the process's first kernel": first,
        f"an elementwise kernel, median of {len(others)}": statistics.median(others),
    }
    if contender in (RTCKERN, JAX):
        times = [_first_call(contender, case) for case in _FUNCTIONS]
        figures[f"a norm, a stencil or the like, median of {len(times)}"] = statistics.median(times)
    return figures


def _in_fresh_process(name):
    operands_of(_ELEMENTWISE[0], 0)  # This loads torch, beside the other processes.
    return partial(_time_first_calls, name)


def _first_calls(run):
    peers = [x.name for x in (INDUCTOR, CUPY_FUSE, JAX) if run.has(x.peer)]
    columns = {"rtckern": "rtckern", "rtckern, from disk": "rtckern"} | {x: x for x in peers}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, caches_in(folder):
        results = side_by_side(_in_fresh_process, columns.values(), len(columns))
        for column, figures in zip(columns, results, strict=True):
            yield from (Row(name, {column: time}) for name, time in figures.items())


def _start_up(run):
    """A first run, which is not counted, caches the kernels and Python's bytecode."""
    row = Row("x + 2, from a NumPy array and back")
    with tempfile.TemporaryDirectory() as folder, caches_in(folder):
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        for name, code in _FIRST_RESULTS.items():
            if name != "CuPy" or run.has("cupy"):
                command = sys.executable, "-c", _TIMED.format(code)
                _, *times = (
                    float(subprocess.check_output(command, env=environment))
                    for _ in range(_RUNS + 1)
                )
                row.figures[name] = statistics.median(times)
    yield row


TABLES = {
    "first-calls": SpecialTable("First calls, in ms", _first_calls),
    "start-up": SpecialTable("From import to the first result, in ms", _start_up),
}
