"""Scans beside the peers, and at seeded random sizes and layouts."""

from functools import partial

import ml_dtypes
import numpy as np

import rtckern as rk
from benchmarks import row_sweep, sweep
from benchmarks.timing import Row, microseconds
from benchmarks.whole_functions import Case, measure

_DTYPES = {"bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}


def _along(axis):
    return lambda m, x: m.cumsum(x, axis)


def _transmittance(m, density):
    return m.exp(-m.cumsum(density * density / 4096, -1))


def _positive(torch, x):
    return (x.abs(),)


_Case = partial(Case, dtype="float32", kept_axis=None, prepare=_positive)
CASES = [
    _Case("cumsum of rows", _along(-1), [(16384, 4096)]),
    _Case("cumsum of columns", _along(0), [(16384, 4096)]),
    _Case("exp of a cumsum of squares", _transmittance, [(16384, 4096)]),
    _Case("cumsum of one long axis", _along(0), [(1 << 26,)]),
]

KINDS = {name: kind for name, kind in row_sweep.KINDS.items() if "beyond" not in name} | {
    "rows of 4 to 16 million": row_sweep.KINDS["rows of 4 to 16 million, beyond the chip"],
    "one long axis, odd": lambda c: (c.array(c.count - c.size(1, 1000)), 0),
}


def scans(run):
    return measure(run, CASES)


def _verify(x, axis, result):
    for end in (slice(1), slice(-1, None)) if axis else (slice(None),):
        expected = np.cumsum(x[end].to_numpy(), axis, "f8")
        eps = float(ml_dtypes.finfo(x.dtype).eps)
        allowed = max(eps, min(16 * eps, 2e-6), 1e-11)  # NumPy's own sum is in sequence
        np.testing.assert_allclose(result[end].to_numpy().astype("f8"), expected, rtol=allowed)


def over_floor(run, x, axis):
    call = partial(rk.fuse(f"cumsum(x, {axis})"), x)
    _verify(x, axis, call())
    return microseconds(call, 20) / (2 * x.nbytes / run.rate)


def scan_sweep(run):
    """Times over the floor. Each kind and dtype has its own sizes."""
    for name, make in KINDS.items():
        row = Row(name)
        for short, dtype in _DTYPES.items():
            case = sweep.Case(f"{run.seed} {name} cumsum {short}", dtype)
            row.times[short] = over_floor(run, *make(case))
        yield row
