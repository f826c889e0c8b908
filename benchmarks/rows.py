"""Row programs beside torch's own ops, `torch.compile` and `jax.jit`, which get the same text."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

import rtckern as rk
from benchmarks import row_functions as plain
from benchmarks.contenders import with_namespace
from benchmarks.throughput import as_tuple, skipping_peers
from benchmarks.timing import Row, microseconds

_CHECKED_ELEMENTS = 1 << 25  # at a time, in float64
_LAUNCHES_IN_A_GRAPH = 100


class Case(NamedTuple):
    name: str
    function: Callable
    shapes: list
    own: Callable  # the same in torch's own ops, given torch
    dtype: str = "bfloat16"
    has_backward: bool = False
    kept_axis: int = 0


def _softmax(torch, x):
    return torch.softmax(x, -1)


def _masked_softmax(torch, x, mask):
    return torch.softmax((x * 0.125).masked_fill(~mask, -torch.inf), -1)


def _rms_norm(torch, x, w):
    return torch.nn.functional.rms_norm(x, w.shape, w, 1e-6)


def _add_rms_norm(torch, x, residual, w):
    return _rms_norm(torch, h := x + residual, w), h


def _layer_norm(torch, x, w, b):
    return torch.nn.functional.layer_norm(x, w.shape, w, b, 1e-5)


_TALL, _TALLER = (196608, 4096), (786432, 1024)

# fmt: off
CASES = [
    Case("softmax", plain.softmax, [(32768, 4096)], _softmax),
    Case("softmax", plain.softmax, [(655360, 100)], _softmax, "float32"),
    Case("softmax", plain.softmax, [(2560, 50257)], _softmax),
    Case("softmax", plain.softmax, [(1024, 131072)], _softmax),
    Case("scale, mask, softmax", plain.masked_softmax, [(16, 8, 1024, 1024), (16, 1, 1, 1024)],
         _masked_softmax),
    Case("add and RMSNorm", plain.add_rms_norm, [(16384, 4096)] * 2 + [(4096,)], _add_rms_norm),
    Case("LayerNorm", plain.layer_norm, [(163840, 768), (768,), (768,)], _layer_norm),
    Case("variance down axis 0", plain.variance, [(16384, 8192)],
         lambda torch, x: torch.var(x, 0, correction=0), "float32", kept_axis=1),
    Case("argmax of rows", plain.argmax, [(8192, 32000)], lambda torch, x: torch.argmax(x, -1)),
    Case("softmax and backward", plain.softmax, [_TALL], _softmax, has_backward=True),
    Case("RMSNorm and backward", plain.rms_norm, [_TALL, (4096,)], _rms_norm, has_backward=True),
    Case("LayerNorm and backward", plain.layer_norm, [_TALLER, (1024,), (1024,)], _layer_norm,
         has_backward=True),
]
# fmt: on


def _torch_namespace(torch):
    names = ("exp", "sqrt", "amax", "sum", "mean", "var", "argmax", "where", "inf", "float32")
    return SimpleNamespace(
        astype=lambda x, dtype: x.to(dtype), **{it: getattr(torch, it) for it in names}
    )


def _arrays(torch, case):
    """The operands, and after them the upstream gradient if there is one."""
    shapes = case.shapes + case.shapes[:1] * case.has_backward
    arrays = [torch.randn(it, device="cuda", dtype=getattr(torch, case.dtype)) for it in shapes]
    if case.function is plain.masked_softmax:
        arrays[1] = arrays[1] > -1
    return arrays


def _step(torch, case, function, arrays):
    if not case.has_backward:
        return partial(function, *arrays)
    *operands, upstream = arrays
    operands = [it.detach().requires_grad_() for it in operands]
    return lambda: torch.autograd.grad(function(*operands), operands, upstream)


def _expected(torch, case, arrays):
    """From torch's own ops in float64, a piece at a time. The weights' gradients add up."""
    x, axis = arrays[0], case.kept_axis
    count = x.numel() // _CHECKED_ELEMENTS + 1
    cut = [it.chunk(count, axis) if it.ndim == x.ndim else [it] * count for it in arrays]
    pieces = []
    for part in zip(*cut, strict=False):
        wide = [it.double() if it.is_floating_point() else it for it in part]
        results = as_tuple(_step(torch, case, partial(case.own, torch), wide)())
        pieces.append([it.float() if it.ndim == x.ndim else it for it in results])
    return [
        sum(it) if case.has_backward and number else torch.cat(it)
        for number, it in enumerate(zip(*pieces, strict=True))
    ]


def _verify(torch, results, expected, ulps):
    for result, wanted in zip(as_tuple(results), expected, strict=True):
        found = torch.from_dlpack(result)
        if not found.is_floating_point():
            assert torch.equal(found.long(), wanted)
            continue
        scale = ulps * max(torch.finfo(found.dtype).eps, 1e-5)
        allowed = wanted.abs().add_(wanted.abs().mean()).mul_(scale)
        assert ((found - wanted).abs_() <= allowed).all()


def _contenders(run, torch, case, arrays):
    """Each one's call, and how to wait for it."""
    torch.compiler.reset()
    functions = {
        "rtckern": rk.fuse(with_namespace(case.function, np)),
        "torch": partial(case.own, torch),
        "torch.compile": torch.compile(
            partial(case.function, _torch_namespace(torch)), dynamic=False, fullgraph=True
        ),
    }
    for name, function in functions.items():
        if name == "rtckern" or any(peer.name == name for peer in run.peers):
            yield name, _step(torch, case, function, arrays), lambda result: None
    if run.has("jax") and not case.has_backward:  # it would drop a forward that nothing reads
        import jax

        jitted = jax.jit(partial(case.function, jax.numpy))
        yield (
            "jax.jit",
            partial(jitted, *map(jax.dlpack.from_dlpack, arrays)),
            jax.block_until_ready,
        )


def rows(run):
    """With a backward, the floor counts x twice, and the result and two gradients once."""
    if not run.has("torch"):
        return
    import torch

    for case in CASES:
        arrays = _arrays(torch, case)
        expected = _expected(torch, case, arrays)
        dtype = "" if case.dtype == "bfloat16" else ", f32"
        row = Row(f"{case.name}{dtype}, {' x '.join(map(str, case.shapes[0]))}")
        for name, call, wait in _contenders(run, torch, case, arrays):
            with skipping_peers(row, name):
                results = as_tuple(call())
                _verify(torch, results, expected, ulps=1 if name == "rtckern" else 16)
            if name in row.skipped:
                continue
            if name == "rtckern":
                moved = sum(it.nbytes for it in (*arrays, *results))
                row.floor = (moved + 2 * arrays[0].nbytes * case.has_backward) / run.rate
            del results
            row.times[name] = microseconds(call, 10 if case.has_backward else 30, wait=wait)
        yield row
    torch.cuda.empty_cache()


def one_row(run):
    """What a decoding step asks for: each launch of a graph reads the result of the one before."""
    if not run.has("torch"):
        return
    import torch

    case = Case("RMSNorm, 1 x 4096", plain.rms_norm, [(1, 4096), (4096,)], _rms_norm)
    x, w = _arrays(torch, case)
    w.sign_()  # so that a hundred products stay finite
    row, expected = Row(case.name), _expected(torch, case, [x, w])
    for name, call, _ in _contenders(run, torch, case, [x, w]):
        if name != "jax.jit":
            _verify(torch, call(), expected, ulps=1 if name == "rtckern" else 16)
            graph, result = torch.cuda.CUDAGraph(), call()
            with torch.cuda.graph(graph):
                for _ in range(_LAUNCHES_IN_A_GRAPH):
                    result = call.func(*call.args[:-2], result, w)
            row.times[name] = microseconds(graph.replay) / _LAUNCHES_IN_A_GRAPH
    yield row
