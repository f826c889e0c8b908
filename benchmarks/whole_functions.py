"""Whole functions beside torch, `torch.compile` and `jax.jit`. The compilers get the same text."""

import random
from collections.abc import Callable
from functools import partial
from itertools import islice
from typing import NamedTuple

import rtckern as rk
from benchmarks.contenders import with_namespace
from benchmarks.namespaces import numpy_namespace, torch_namespace
from benchmarks.throughput import as_tuple, skipping_peers
from benchmarks.timing import Row, microseconds

_CHECKED_ELEMENTS = 1 << 25  # at a time, in float64
_LEAST_SHIFTED = 16
_SHORT_NAMES = {"bfloat16": "", "float32": ", f32", "float64": ", f64"}


class Case(NamedTuple):
    name: str
    function: Callable
    shapes: list
    own: Callable | None = None  # the same in torch's own ops, given torch
    dtype: str = "bfloat16"
    has_backward: bool = False
    kept_axis: int | None = 0  # along which it can be checked a piece at a time
    prepare: Callable = lambda torch, *arrays: arrays  # from normal numbers to the operands


def shifted(case, seed):
    """Return the case with its first long axis changed by a seeded amount, of up to an eighth."""
    axis, size = next((n, size) for n, size in enumerate(case.shapes[0]) if size >= _LEAST_SHIFTED)
    moved = round(size * random.Random(f"{case.name} {size} {seed}").uniform(0.875, 1.125))
    shapes = [
        (*shape[:axis], moved, *shape[axis + 1 :]) if shape[axis : axis + 1] == (size,) else shape
        for shape in case.shapes
    ]
    return case._replace(shapes=shapes)


def arrays_for(torch, case):
    """The operands, and after them the upstream gradient if there is one."""
    dtype = getattr(torch, case.dtype)
    arrays = case.prepare(
        torch, *(torch.randn(shape, device="cuda", dtype=dtype) for shape in case.shapes)
    )
    if not case.has_backward:
        return list(arrays)
    return [*arrays, torch.randn_like(_eager(torch, case)(*arrays))]


def _eager(torch, case):
    return partial(case.own, torch) if case.own else partial(case.function, torch_namespace(torch))


def _step(torch, case, function, arrays):
    if not case.has_backward:
        return partial(function, *arrays)
    *operands, upstream = arrays
    operands = [
        operand.detach().requires_grad_(operand.is_floating_point()) for operand in operands
    ]
    inputs = [operand for operand in operands if operand.requires_grad]
    return lambda: torch.autograd.grad(function(*operands), inputs, upstream)


def _results(call, arrays):
    """A function that returns nothing has written its last operand."""
    results = call()
    return (arrays[-1],) if results is None else as_tuple(results)


def expected_of(torch, case, arrays):
    """From torch's own ops in float64, a piece at a time. The weights' gradients add up."""
    x, axis = arrays[0], case.kept_axis or 0
    count = 1 if case.kept_axis is None else x.numel() // _CHECKED_ELEMENTS + 1
    are_cut = [array.ndim == x.ndim or array.shape == x.shape[:1] for array in arrays]
    cut = [
        array.chunk(count, axis) if is_cut else [array] * count
        for array, is_cut in zip(arrays, are_cut, strict=True)
    ]
    pieces = []
    for part in zip(*cut, strict=False):
        wide = [
            tensor.to(torch.float64, copy=True) if tensor.is_floating_point() else tensor
            for tensor in part
        ]
        results = _results(_step(torch, case, _eager(torch, case), wide), wide)
        pieces.append(
            [
                result.float() if result.is_floating_point() and result.ndim > 1 else result
                for result in results
            ]
        )
    return [
        sum(column) if case.has_backward and number else torch.cat(column)
        for number, column in enumerate(zip(*pieces, strict=True))
    ]


def verify(torch, results, expected, ulps):
    for result, wanted in zip(as_tuple(results), expected, strict=True):
        actual = torch.from_dlpack(result)
        if not actual.is_floating_point():
            assert torch.equal(actual.long(), wanted)
            continue
        scale = ulps * max(torch.finfo(actual.dtype).eps, 1e-5)
        allowed = wanted.abs().add_(wanted.abs().mean()).mul_(scale)
        assert ((actual.to(wanted.dtype) - wanted).abs_() <= allowed).all()


def contenders(run, torch, case, arrays):
    """Each one's call, and how to wait for it."""
    torch.compiler.reset()
    functions = {
        "rtckern": rk.fuse(with_namespace(case.function, numpy_namespace())),
        "torch": _eager(torch, case),
        "torch.compile": torch.compile(
            partial(case.function, torch_namespace(torch)), dynamic=False, fullgraph=True
        ),
    }
    for name, function in functions.items():
        if name == "rtckern" or any(peer.name == name for peer in run.peers):
            yield name, _step(torch, case, function, arrays), lambda result: None
    if run.has("jax") and not case.has_backward:  # it would drop a forward that nothing reads
        import jax

        jax.config.update("jax_enable_x64", True)
        jitted = jax.jit(partial(case.function, numpy_namespace(jax.numpy)))
        yield (
            "jax.jit",
            partial(jitted, *map(jax.dlpack.from_dlpack, arrays)),
            jax.block_until_ready,
        )


def measure(run, cases, *, with_peers=True):
    """With a backward, the floor also counts x a second time, and the forward's result."""
    if not run.has("torch"):
        return
    import torch

    for case in cases:
        arrays = arrays_for(torch, case)
        expected = expected_of(torch, case, arrays)
        shape = " x ".join(map(str, max(arrays, key=torch.numel).shape))
        row = Row(f"{case.name}{_SHORT_NAMES[case.dtype]}, {shape}")
        for name, call, wait in islice(
            contenders(run, torch, case, arrays), None if with_peers else 1
        ):
            with skipping_peers(row, name):
                results = _results(call, arrays)
                verify(torch, results, expected, ulps=1 if name == "rtckern" else 16)
            if name in row.skipped:
                continue
            if name == "rtckern":
                moved = sum(
                    array.nbytes
                    for array in {id(array): array for array in (*arrays, *results)}.values()
                )
                row.floor = (
                    moved + (arrays[0].nbytes + arrays[-1].nbytes) * case.has_backward
                ) / run.rate
            del results
            row.times[name] = microseconds(call, 10 if case.has_backward else 30, wait=wait)
        yield row
    torch.cuda.empty_cache()
