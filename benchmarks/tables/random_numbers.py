"""Time random draws beside torch's. Statistical tests check their values."""

from functools import partial

import numpy as np
from scipy import stats

import rtckern as rk
from benchmarks.harness.contenders import to_torch
from benchmarks.harness.optional import torch
from benchmarks.harness.records import SpecialTable, row_over_floor
from benchmarks.harness.timing import microseconds

_SAMPLES = 20_000


def _follows(values, law):
    assert stats.kstest(values, law.cdf).pvalue > 1e-3


def _draws(run):
    def row(name, nbytes, ours, theirs):
        times = {"rtckern": microseconds(ours), "torch": microseconds(theirs)}
        return row_over_floor(name, times, nbytes / run.rate)

    x = rk.uniform(2**27, 1, 2, seed=0, dtype="bfloat16")
    dropout = partial(rk.dropout, x, 0.1, seed=1)
    values, dropped = (array[:_SAMPLES].to_numpy() for array in (x, dropout()))
    kept = dropped != 0
    assert (dropped == (values.astype("f4") / np.float32(0.9)).astype(x.dtype))[kept].all()
    assert stats.binomtest(kept.sum(), len(kept), 0.9).pvalue > 1e-3
    in_torch = partial(torch.nn.functional.dropout, to_torch(x), 0.1)
    yield row("dropout, bf16", 2 * x.nbytes, dropout, in_torch)

    x = rk.gaussian(2**26, seed=0)
    tensor = to_torch(x.copy())
    rrelu = partial(rk.rrelu, x, training=True, seed=1, return_noise=True)
    y, noise = (array[:_SAMPLES].to_numpy() for array in rrelu())
    np.testing.assert_array_equal(y, x[:_SAMPLES].to_numpy() * noise)
    _follows(noise[y < 0], stats.uniform(1 / 8, 1 / 3 - 1 / 8))
    in_torch = partial(torch.rrelu, tensor, training=True)
    yield row("rrelu with its noise, f32", 3 * x.nbytes, rrelu, in_torch)

    for name, law, in_torch in (
        ("uniform", stats.uniform(), tensor.uniform_),
        ("gaussian", stats.norm(), tensor.normal_),
    ):
        fill = partial(getattr(rk, name), out=x, seed=1)
        _follows(fill()[-_SAMPLES:].to_numpy(), law)
        yield row(f"{name} fill, f32", x.nbytes, fill, in_torch)


TABLES = {"random": SpecialTable("Random numbers", _draws)}
