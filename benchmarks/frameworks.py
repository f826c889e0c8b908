"""Kernels inside torch.compile and jax.jit."""

import statistics
from functools import partial

import rtckern as rk
from benchmarks import row_functions
from benchmarks.contenders import with_namespace
from benchmarks.namespaces import numpy_namespace
from benchmarks.timing import Row, microseconds

_TURNS = 7


def _in_turns(timers):
    """The card's clock drifts as it warms, so the contenders take turns to share that."""
    turns = [{name: timer() for name, timer in timers.items()} for _ in range(_TURNS)]
    return {name: statistics.median(turn[name] for turn in turns) for name in timers}


def llama_block(run):
    if not run.has("torch"):
        return
    import torch

    from examples.llama_block import make_blocks, rotary_tables, step

    torch.compiler.reset()
    plain, fused = make_blocks(2048, 16, 5632, "cuda", torch.bfloat16)
    x = torch.randn(4, 2048, 2048, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    inputs = x, rotary_tables(2048, 128, "cuda"), torch.randn_like(x)
    blocks = {
        "rtckern": fused,
        "rtckern, compiled": torch.compile(fused, fullgraph=True, dynamic=False),
        "torch": plain,
        "torch.compile": torch.compile(plain, fullgraph=True, dynamic=False),
    }
    steps = {name: partial(step, block, *inputs) for name, block in blocks.items()}
    for call in steps.values():
        for actual, wanted in zip(call(), steps["torch"](), strict=True):
            assert (actual - wanted).float().norm() < 0.02 * wanted.float().norm()
    timers = {name: partial(microseconds, step, 10, 1) for name, step in steps.items()}
    yield Row("width 2,048, 8,192 tokens, bf16", _in_turns(timers))


def inside_jit(run):
    if not (run.has("torch") and run.has("jax")):
        return
    import jax
    import torch

    softmax = with_namespace(row_functions.softmax, numpy_namespace())
    for name, kernel, torchs, shapes in (
        ("SwiGLU", rk.fuse("silu(a) * b"), lambda a, b: jax.nn.silu(a) * b, [(8192, 11008)] * 2),
        ("softmax", rk.fuse(softmax), jax.nn.softmax, [(32768, 4096)]),
    ):
        tensors = [torch.randn(shape, device="cuda", dtype=torch.bfloat16) for shape in shapes]
        arrays = list(map(jax.dlpack.from_dlpack, tensors))
        on_tensors, jitted = partial(kernel, *tensors), partial(jax.jit(kernel), *arrays)
        assert torch.equal(torch.from_dlpack(jitted()), on_tensors())
        # JAX takes long to start a round and to end it, whatever it runs, so there are two lengths.
        for calls in (30, 300):
            timer = partial(microseconds, calls=calls, rounds=1)
            jax_timer = partial(timer, wait=jax.block_until_ready)
            timers = {
                "on tensors": partial(timer, on_tensors),
                "in jax.jit": partial(jax_timer, jitted),
                "JAX's own code": partial(jax_timer, partial(jax.jit(torchs), *arrays)),
            }
            yield Row(f"{name}, {shapes[0][0]} x {shapes[0][1]}, {calls} calls", _in_turns(timers))
