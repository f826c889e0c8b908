"""Layouts that are known to be slow, and that the sweeps' random sizes seldom meet."""

from functools import partial

import ml_dtypes
import numpy as np

import rtckern as rk
from benchmarks import row_functions, scans, sweep
from benchmarks.contenders import with_namespace
from benchmarks.timing import Row, microseconds

_BF16 = ml_dtypes.bfloat16


def _write(length, pitch, run, case):
    out = case.array(-1, pitch)[:, :length]
    return sweep.over_floor(run, "a + 1", [case.array(*out.shape)], out)


def _of_bytes(name, shape, run, case):
    x = case.array(*shape)
    call = partial(rk.apply, name, x, axis=0)
    result = call()
    np.testing.assert_allclose(result.to_numpy(), getattr(np, name)(x.to_numpy(), 0), 1e-12)
    return microseconds(call) / ((x.nbytes + result.nbytes) / run.rate)


def _middle_axis(tail, run, case):
    return sweep.over_floor(run, "amax(a, axis=1)", [case.array(-1, *tail)], None)


def _scan(tail, run, case):
    return scans.over_floor(run, case.array(-1, *tail), 1)


def _verify_backward(operands, gradients):
    x, w, upstream = (operand.to_numpy().astype("f4") for operand in operands)
    scale = 1 / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)
    normed, flow = x * scale, upstream * w
    dx = scale * (flow - normed * (flow * normed).mean(-1, keepdims=True))
    for actual, wanted in zip(gradients, (dx, (upstream * normed).sum(0, "f8")), strict=True):
        allowed = float(ml_dtypes.finfo(actual.dtype).eps) * (abs(wanted) + abs(wanted).mean())
        assert (abs(actual.to_numpy().astype("f4") - wanted) <= allowed).all()


def _norm_backward(length, run, case):
    operands = case.array(-1, length), case.array(length), case.array(-1, length)
    backward = rk.fuse(with_namespace(row_functions.rms_norm, np)).grad(("x", "w"))
    call = partial(backward, *operands)
    _verify_backward(operands, gradients := call())
    return microseconds(call, 20) / (
        sum(array.nbytes for array in (*operands, *gradients)) / run.rate
    )


CASES = {
    "into rows of 160 in 162, u8": ("u1", partial(_write, 160, 162)),
    "into rows of 110 in 112, u8": ("u1", partial(_write, 110, 112)),
    "into rows of 40 in 200, u8": ("u1", partial(_write, 40, 200)),
    "into three channels of four, u8": ("u1", partial(_write, 3, 4)),
    "into three channels of four, f32": ("f4", partial(_write, 3, 4)),
    "into every other element, f32": ("f4", partial(_write, 1, 2)),
    "sum down rows of 1,001, u8": ("u1", partial(_of_bytes, "sum", (-1, 1001))),
    "mean down rows of 1,001, u8": ("u1", partial(_of_bytes, "mean", (-1, 1001))),
    "sum down 9 long rows, u8": ("u1", partial(_of_bytes, "sum", (9, -1))),
    "mean down 9 long rows, u8": ("u1", partial(_of_bytes, "mean", (9, -1))),
    "amax along axis 1 of n x 2 x 3, u8": ("u1", partial(_middle_axis, (2, 3))),
    "amax along axis 1 of n x 2 x 3, f16": ("f2", partial(_middle_axis, (2, 3))),
    "cumsum along axis 1 of n x 201 x 131, bf16": (_BF16, partial(_scan, (201, 131))),
    "cumsum along axis 1 of n x 51 x 5, bf16": (_BF16, partial(_scan, (51, 5))),
    "RMSNorm's backward, rows of 3, bf16": (_BF16, partial(_norm_backward, 3)),
    "RMSNorm's backward, rows of 4,099, bf16": (_BF16, partial(_norm_backward, 4099)),
    "RMSNorm's backward, rows of 5,120, bf16": (_BF16, partial(_norm_backward, 5120)),
}


def slow_cases(run):
    for name, (dtype, measure) in CASES.items():
        yield Row(name, {"rtckern": measure(run, sweep.Case(f"{run.seed} {name}", dtype))})
