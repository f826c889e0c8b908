"""Kernels inside torch.compile and jax.jit."""

import statistics
from functools import partial

import rtckern as rk
from benchmarks import row_functions
from benchmarks.contenders import with_namespace
from benchmarks.timing import Row, microseconds
from benchmarks.whole_functions import numpy_namespace

_TURNS = 7  # matmuls warm the card and so slow its clock; contenders take turns to share that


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
        for found, wanted in zip(call(), steps["torch"](), strict=True):
            assert (found - wanted).float().norm() < 0.02 * wanted.float().norm()
    turns = [{name: microseconds(it, 10, 1) for name, it in steps.items()} for _ in range(_TURNS)]
    yield Row(
        "width 2,048, 8,192 tokens, bf16",
        {name: statistics.median(it[name] for it in turns) for name in steps},
    )


def inside_jit(run):
    if not (run.has("torch") and run.has("jax")):
        return
    import jax
    import torch

    softmax = with_namespace(row_functions.softmax, numpy_namespace())
    for name, kernel, shapes in (
        ("SwiGLU, 8192 x 11008", rk.fuse("silu(a) * b"), [(8192, 11008)] * 2),
        ("softmax, 32768 x 4096", rk.fuse(softmax), [(32768, 4096)]),
    ):
        tensors = [torch.randn(it, device="cuda", dtype=torch.bfloat16) for it in shapes]
        on_tensors = partial(kernel, *tensors)
        jitted = partial(jax.jit(kernel), *map(jax.dlpack.from_dlpack, tensors))
        assert torch.equal(torch.from_dlpack(jitted()), on_tensors())
        times = microseconds(jitted, wait=jax.block_until_ready), microseconds(on_tensors)
        yield Row(name, dict(zip(("in jax.jit", "on tensors"), times, strict=True)))
