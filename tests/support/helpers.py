"""Shared by the tests: dtypes, sample values, comparisons, and fresh processes."""

import linecache
import os
import re
import subprocess
import sys
import textwrap
import zlib
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import numpy.testing  # NumPy imports this lazily, which fails if threads race for it.
import pytest

import rtckern as rk
from rtckern.targets.chip import H100
from rtckern.tools.describe import describe_call

ROOT = Path(__file__).parents[2]
BF16 = np.dtype(ml_dtypes.bfloat16)
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
FLOATS = [np.dtype(f"float{bits}") for bits in (16, 32, 64)]
REALS = [np.dtype(bool), *INTEGERS, *FLOATS]
COMPLEXES = [np.dtype("complex64"), np.dtype("complex128")]


def is_float(dtype):
    return np.dtype(dtype).kind == "f" or "float" in np.dtype(dtype).name


def edge_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        values = [0, 1, 2, 3, 6, 7, 8, 31, 32, 39, 64, 100, info.max, info.max - 1, info.max // 3]
        values += [2**32, 2**32 + 1, 2**53 + 1, info.min, info.min + 1, -1, -2, -3, -7, -64]
        return np.array(sorted({value for value in values if info.min <= value <= info.max}), dtype)
    info = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 4, 7.25, 100.5, np.inf]
    sizes += map(float, (info.max, info.tiny, info.smallest_subnormal))
    return np.array([*sizes, *(-float(size) for size in sizes), np.nan]).astype(dtype)


def sample(shape, dtype, seed=0):
    """Small random values, most of them different."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind in "biu":
        values = random.integers(-100 * (dtype.kind == "i"), 2 if dtype.kind == "b" else 100, shape)
    else:
        values = random.normal(size=shape) + (
            1j * random.normal(size=shape) if dtype.kind == "c" else 0
        )
    return np.asarray(values).astype(dtype)


def on_device(*arrays):
    moved = [rk.to_device(array) if isinstance(array, np.ndarray) else array for array in arrays]
    return moved[0] if len(moved) == 1 else moved


def host(array):
    return array.to_numpy() if isinstance(array, rk.DeviceArray) else np.asarray(array)


def assert_same(actual, expected, *, signed_zeros=True, what=""):
    """The same dtype, shape and values; all NaNs count as one."""
    actual, expected = host(actual), np.asarray(expected)
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), what
    if is_float(expected.dtype):
        with np.errstate(invalid="ignore"):
            actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected, err_msg=what)
    if signed_zeros and expected.dtype.kind == "f":
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), what)


def assert_equal(actual, expected):
    """Of tensors."""
    import torch

    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def ulp_distance(actual, exact):
    """How many floats lie from `actual` to `exact`, once that is rounded to actual's dtype."""
    actual = host(actual)
    with np.errstate(all="ignore"):
        expected = np.asarray(exact).astype(actual.dtype)
        nans = np.isnan(actual), np.isnan(expected)

    def ordinal(values):
        bits = values.view(f"i{values.itemsize}").astype(np.int64)
        return np.where(bits < 0, np.iinfo(f"i{values.itemsize}").min - bits, bits)

    first, second = ordinal(actual), ordinal(expected)
    apart = np.abs(first.astype(np.float64) - second)
    distance = np.where(apart < 2**40, np.abs(first - second), apart)
    return np.where(nans[0] | nans[1], np.where(nans[0] == nans[1], 0, np.inf), distance)


@contextmanager
def refused(builtin, match):
    """The call raises an rk.Error that is also the builtin, and whose message matches."""
    with pytest.raises(builtin, match=match) as caught:
        yield
    assert isinstance(caught.value, rk.Error)


@contextmanager
def raised_at_the_next_wait(builtin=IndexError, match="an index is out of bounds"):
    """The calls within return, and their kernels' error comes afterwards."""
    yield
    with refused(builtin, match):
        rk.synchronize()


def compiles():
    """How many kernels this process has had to look for on disk."""
    info = rk.cache.info()
    return info.hits + info.misses


def small_integers(shape, dtype):
    """Their sums are exact, whatever the order."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def explained_after_check(function, *arrays):
    """Check that the fused function has NumPy's bits, but for signs of zeros, and explain it."""
    kernel = rk.fuse(function)
    results, expected = kernel(*on_device(*arrays)), function(*arrays)
    if not isinstance(expected, tuple):
        results, expected = [results], [expected]
    for result, wanted in zip(results, expected, strict=True):
        assert_same(result, wanted, signed_zeros=False)
    return kernel.explain(*arrays)


def never_learn(kernel, monkeypatch):
    """Make a kernel take the full path, and plan each new size anew."""
    caller = kernel._dispatcher

    def chill(dispatcher, operands, keywords):
        monkeypatch.setattr(dispatcher._table, "learn", lambda *args, **keywords: None)
        monkeypatch.setattr(dispatcher.planner, "_is_trace_due", lambda: False)

    def call(operands, keywords):
        caller.resolved(operands, dict(keywords), chill)
        return caller.call(operands, keywords)

    monkeypatch.setattr(kernel, "_dispatcher", SimpleNamespace(call=call))


def launches_of(kernel, *operands, chip=H100, **keywords):
    """The schedule of a call. It is an H100's by default, whichever card runs the tests."""
    described = describe_call(kernel._dispatcher, operands, keywords)
    return described.schedule(chip).steps


def code_of(page):
    """All the Python of a page of the manual."""
    return "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))


def run_python(code, *, cwd=None, timeout=120, **environment):
    """Run code in a fresh process, which must succeed. `np` and `rk` are imported for it."""
    program = "import numpy as np, rtckern as rk\n" + textwrap.dedent(code)
    return run_command([sys.executable, "-c", program], cwd=cwd, timeout=timeout, **environment)


def run_command(words, *, cwd=None, timeout=120, status=0, **environment):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    variables = {**os.environ, "PYTHONPATH": path, **environment}
    variables = {name: str(value) for name, value in variables.items() if value is not None}
    done = subprocess.run(
        words, env=variables, cwd=cwd, timeout=timeout, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def with_source(source, name="program"):
    """Return the function `name` that some source defines. rtckern can read that source too."""
    file = f"<{name} {zlib.crc32(source.encode()):08x}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), scope := {"np": np, "__name__": name})
    return scope[name]


def defined(line):
    body = "".join(f"    {statement}\n" for statement in line.split("; "))
    exec(f"def program(x, y):\n{body}", scope := {"np": np})
    return scope["program"]
