"""The waits of a fresh process: for its first result, and for each function that is new to it."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import rtckern as rk
from benchmarks import index_functions, row_functions
from benchmarks.contenders import with_namespace
from benchmarks.namespaces import numpy_namespace
from benchmarks.timing import Row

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
    (row_functions.softmax, [_ROWS]),
    (row_functions.add_rms_norm, [_ROWS, _ROWS, _ROWS[1:]]),
    (row_functions.layer_norm, [_ROWS, _ROWS[1:], _ROWS[1:]]),
    (row_functions.variance, [_ROWS]),
    (row_functions.argmax, [_ROWS]),
    (index_functions.group_norm, [(8, 320, 64, 64), (320,), (320,)]),
    (index_functions.rope, [(2, 2048, 32, 128), (2048, 1, 128), (2048, 1, 128)]),
    (index_functions.heat, [_GRID]),
    (index_functions.sobel, [_GRID]),
]


def _python(*words, folder, **variables):
    caches = {name: f"{folder}/{name}" for name in ("RTCKERN_CACHE_DIR", "CUPY_CACHE_DIR")}
    environment = os.environ | caches | variables
    return subprocess.check_output([sys.executable, *words], env=environment, text=True)


def first_results(run):
    """With the kernels and Python's bytecode cached by a run before."""
    row = Row("x + 2, from a NumPy array and back")
    with tempfile.TemporaryDirectory() as folder:
        bytecode = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        for name, code in _FIRST_RESULTS.items():
            if name != "CuPy" or run.has("cupy"):
                words = "-c", _TIMED.format(code)
                _, *times = (
                    float(_python(*words, folder=folder, **bytecode)) for _ in range(_RUNS + 1)
                )
                row.times[name] = statistics.median(times)
    yield row


def new_functions(run):
    """With empty caches, after one other function."""
    rows = [Row(function.__name__) for function, _ in _FUNCTIONS] + [Row("median")]
    for name in ["rtckern", *["jax.jit"] * run.has("jax")]:
        with tempfile.TemporaryDirectory() as folder:
            times = json.loads(_python("-m", "benchmarks.start_up", name, folder=folder))
        for row, milliseconds in zip(rows, [*times, statistics.median(times)], strict=True):
            row.times[name] = milliseconds
    return rows


def _time_new_functions(name):
    if name == "rtckern":
        module, fuse, place, wait = np, rk.fuse, rk.to_device, lambda _: rk.synchronize()
    else:
        import jax

        module, fuse, place, wait = jax.numpy, jax.jit, jax.device_put, jax.block_until_ready
    random, times = np.random.default_rng(0), []
    for function, shapes in [(row_functions.rms_norm, [_ROWS, _ROWS[1:]]), *_FUNCTIONS]:
        arrays = [random.standard_normal(shape, "f4") for shape in shapes]
        operands = [place(array) for array in arrays]
        wait(operands)
        start = time.perf_counter()
        results = fuse(with_namespace(function, numpy_namespace(module)))(*operands)
        wait(results)
        times.append(1000 * (time.perf_counter() - start))
        np.testing.assert_allclose(results, function(numpy_namespace(), *arrays), 1e-3, 1e-3)
    return times[1:]


if __name__ == "__main__":
    print(json.dumps(_time_new_functions(sys.argv[1])))
