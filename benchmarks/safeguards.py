"""Work whose right answer takes more than the plain algorithm, beside torch's plain one."""

from functools import partial

import numpy as np

import rtckern as rk
from benchmarks.timing import Row, microseconds

_ROWS, _LENGTH = 65536, 1024


def _assign(x, indices, values):
    x[indices] = values


def _add(x, indices, values):
    np.add.at(x, indices, values)


def _products(torch):
    x = 1 + 0.001 * torch.randn(16384, 4096, device="cuda")
    for axis, name in ((1, "rows"), (0, "columns")):
        ours, theirs = (partial(cumprod, x, axis) for cumprod in (rk.cumprod, torch.cumprod))
        torch.testing.assert_close(ours().double(), x.double().cumprod(axis), rtol=1e-4, atol=0)
        yield f"cumprod of {name}, 16384 x 4096", ours, theirs, 2 * x.nbytes


def _scatter(torch, name, function, theirs, shape):
    """The indices are distinct, so that torch's answer is the right one."""
    values, indices = torch.randn(shape, device="cuda"), torch.randperm(shape[0], device="cuda")
    x, expected = torch.zeros_like(values), torch.zeros_like(values)
    calls = (
        partial(rk.fuse(function), x, indices, values),
        partial(theirs, expected, indices, values),
    )
    for call in calls:
        call()
    torch.testing.assert_close(x, expected, rtol=1e-6, atol=0)
    return name, *calls, (2 + (function is _add)) * x.nbytes + indices.nbytes


def _cases(torch):
    def index_add(x, indices, values):
        x.index_add_(0, indices, values)

    rows = _ROWS, _LENGTH
    yield from _products(torch)
    yield _scatter(torch, "x[i] = v, 65536 rows of 1024", _assign, _assign, rows)
    yield _scatter(torch, "x[i] = v, 2^26 elements", _assign, _assign, (_ROWS * _LENGTH,))
    yield _scatter(torch, "add.at, 65536 rows of 1024", _add, index_add, rows)
    torch.use_deterministic_algorithms(True)
    try:
        yield _scatter(torch, "the same in deterministic mode", _add, index_add, rows)
    finally:
        torch.use_deterministic_algorithms(False)


def safeguards(run):
    if not run.has("torch"):
        return
    import torch

    for name, ours, theirs, nbytes in _cases(torch):
        times = {"rtckern": microseconds(ours, 10), "torch": microseconds(theirs, 10)}
        yield Row(name, times, nbytes / run.rate)
