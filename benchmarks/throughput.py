"""Large arrays: the time of each contender, beside the floor that the memory sets."""

from contextlib import contextmanager

import ml_dtypes
import numpy as np
from scipy import stats

import rtckern as rk
from benchmarks import workloads
from benchmarks.contenders import NUMPY, OURS, to_torch, torch_namespace
from benchmarks.timing import Row, microseconds

_SAMPLES = 20_000


def as_tuple(results):
    return results if isinstance(results, tuple | list) else (results,)


def _widened(values):
    return values if values.dtype.kind in "iuc" else values.astype(np.float64)


def _tolerance(dtype, ulps):
    epsilon = 0 if dtype.kind in "iu" else float(ml_dtypes.finfo(dtype).eps)
    return min(epsilon * (ulps if dtype.itemsize < 4 else 100 * ulps), 0.2)


class Check:
    """NumPy's answer in double precision, at random elements and at both ends."""

    def __init__(self, workload, arrays):
        operands = workload.views(*(array.to_numpy() for array in arrays))
        self.spots = ...
        if not workload.reduces:
            operands = np.broadcast_arrays(*operands)
            size = operands[0].size
            flat = np.append(np.random.default_rng(0).integers(size, size=_SAMPLES), [0, size - 1])
            self.spots = np.unravel_index(flat, operands[0].shape)
        self.expected = as_tuple(
            workload.function(NUMPY, *(_widened(operand[self.spots]) for operand in operands))
        )

    def verify(self, results, ulps, dtype=None):
        """`dtype` is that of the data, for a peer that rounds to it but returns something wider."""
        for result, expected in zip(as_tuple(results), self.expected, strict=True):
            on_device = result if isinstance(result, rk.DeviceArray) else rk.to_device(result)
            actual, expected = on_device.to_numpy()[self.spots], _widened(np.asarray(expected))
            allowed = max(
                _tolerance(kind, ulps) for kind in (actual.dtype, dtype) if kind is not None
            )
            np.testing.assert_allclose(
                _widened(actual), expected, allowed, allowed * np.abs(expected).mean()
            )


@contextmanager
def skipping_peers(row, name):
    """A peer that fails gets a note in place of a time."""
    try:
        yield
    except Exception as error:
        if name.startswith("rtckern"):
            raise
        reason = str(error).strip().partition("\n")[0][:80]
        row.skipped[name] = f"{type(error).__name__}: {reason}"


def measure(workload, contenders, rate, calls=30):
    arrays = [data.make(seed) for seed, data in enumerate(workload.data)]
    row, check = Row(workload.name), Check(workload, arrays)
    for contender in contenders:
        with skipping_peers(row, contender.name):
            call = contender.bind(workload, arrays)
            results = call()
            if contender.name.startswith("rtckern"):
                check.verify(results, ulps=1)
            else:
                check.verify(results, ulps=16, dtype=arrays[0].dtype)
        if contender.name in row.skipped:
            continue
        if contender is OURS and rate:
            row.floor = sum(array.nbytes for array in (*arrays, *as_tuple(results))) / rate
        del results
        row.times[contender.name] = microseconds(call, calls, wait=contender.wait)
    return row


def large(run):
    return (measure(workload, [OURS, *run.peers], run.rate) for workload in workloads.LARGE)


def reductions(run):
    # cupy.fuse takes 50 ms on the first of these.
    return (
        measure(reduction, [OURS, *run.peers], run.rate, calls=20)
        for reduction in workloads.REDUCTIONS
    )


def other_dtypes(run):
    return (measure(dtype, [OURS, *run.peers], run.rate) for dtype in workloads.OTHER_DTYPES)


def arithmetic(run):
    yield from (
        measure(workload, [OURS, *run.peers], run.rate) for workload in workloads.ARITHMETIC
    )
    x = rk.uniform(2**27, 1, 2, seed=0, dtype="bfloat16")
    values, dropped = (array[:_SAMPLES].to_numpy() for array in (x, rk.dropout(x, 0.1, seed=1)))
    kept = dropped != 0
    expected = (values.astype("f4") / np.float32(0.9)).astype(x.dtype)
    assert (dropped[kept] == expected[kept]).all()
    assert stats.binomtest(kept.sum(), len(kept), 0.9).pvalue > 1e-3
    times = {"rtckern": microseconds(lambda: rk.dropout(x, 0.1, seed=1))}
    if run.has("torch"):
        import torch

        tensor = to_torch(x.copy())
        times["torch"] = microseconds(lambda: torch.nn.functional.dropout(tensor, 0.1))
    yield Row("dropout, bf16", times, 2 * x.nbytes / run.rate)


def random_numbers(run):
    count = 2**26
    x = rk.gaussian(count, seed=0)
    cases = [
        (
            "rrelu training with its noise, f32",
            3,
            lambda: rk.rrelu(x, training=True, seed=1, return_noise=True),
        ),
        ("uniform fill, f32", 1, lambda: rk.uniform(out=x, seed=1)),
        ("gaussian fill, f32", 1, lambda: rk.gaussian(out=x, seed=1)),
    ]
    y, noise = (array[:_SAMPLES].to_numpy() for array in cases[0][2]())
    np.testing.assert_array_equal(y, x[:_SAMPLES].to_numpy() * noise)
    samples = [(noise[y < 0], stats.uniform(1 / 8, 1 / 3 - 1 / 8))]
    samples += [
        (case[2]()[-_SAMPLES:].to_numpy(), law)
        for case, law in zip(cases[1:], (stats.uniform(), stats.norm()), strict=True)
    ]
    assert all(stats.kstest(values, law.cdf).pvalue > 1e-3 for values, law in samples)

    torch_calls = [None] * 3
    if run.has("torch"):
        import torch

        tensor = to_torch(x.copy())
        torch_calls = [lambda: torch.rrelu(tensor, training=True), tensor.uniform_, tensor.normal_]
    for (name, arrays, ours), theirs in zip(cases, torch_calls, strict=True):
        times = {"rtckern": microseconds(ours)} | (
            {"torch": microseconds(theirs)} if theirs else {}
        )
        yield Row(name, times, arrays * x.nbytes / run.rate)


def training(run):
    """Forward plus backward through autograd. The floor counts each array once a direction."""
    if not run.has("torch"):
        return
    import torch

    m = torch_namespace()
    cases = [
        (
            "SwiGLU, bf16",
            "silu(a) * b",
            lambda a, b: m.silu(a) * b,
            (8192, 11008),
            (8192, 11008),
            8,
        ),
        ("bias + GELU, bf16", "gelu(a + b)", lambda a, b: m.gelu(a + b), (16384, 8192), (8192,), 5),
    ]
    for name, text, eager, shape, other_shape, arrays in cases:
        a, b, g = (
            torch.randn(sizes, device="cuda", dtype=torch.bfloat16)
            for sizes in (shape, other_shape, shape)
        )
        a.requires_grad_(), b.requires_grad_()
        expected = torch.autograd.grad(eager(a.float(), b.float()), (a, b), g.float())
        row = Row(name, floor=arrays * a.nbytes / run.rate)
        functions = {
            "rtckern": rk.fuse(text),
            "torch": eager,
            "torch.compile": torch.compile(eager, dynamic=False),
        }
        for contender, function in functions.items():

            def step(function=function, a=a, b=b, g=g):
                return torch.autograd.grad(function(a, b), (a, b), g)

            slack = 1 if contender == "rtckern" else 16
            for actual, wanted in zip(step(), expected, strict=True):
                scale = 2**-7 * slack
                torch.testing.assert_close(
                    actual, wanted, rtol=scale, atol=scale * wanted.abs().mean().item()
                )
            row.times[contender] = microseconds(step)
        yield row
