"""Softmax and the norms, written in plain NumPy, forward and through torch's autograd."""

import numpy as np

import rtckern as rk
from benchmarks.timing import Row, microseconds

_SHAPE = (16384, 4096)


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def rms_norm(x, w):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * w


def layer_norm(x, w, b):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * w + b


def norms(run):
    """The floor counts x and the result forward, and x and both its gradients backward."""
    if not run.has("torch"):
        return
    import torch

    f = torch.nn.functional
    cases = [
        ("softmax", softmax, lambda x: f.softmax(x, -1)),
        ("RMSNorm", rms_norm, lambda x, w: f.rms_norm(x, w.shape, w, 1e-6)),
        ("LayerNorm", layer_norm, lambda x, w, b: f.layer_norm(x, w.shape, w, b, 1e-5)),
    ]
    for name, function, theirs in cases:
        kernel = rk.fuse(function)
        shapes = [_SHAPE, _SHAPE, _SHAPE[1:], _SHAPE[1:]][: 1 + len(kernel.args)]
        g, *inputs = (torch.randn(it, device="cuda", dtype=torch.bfloat16) for it in shapes)
        tracked = [it.detach().requires_grad_() for it in inputs]

        def forward(function, inputs=inputs):
            return (function(*inputs),)

        def backward(function, tracked=tracked, g=g):
            return torch.autograd.grad(function(*tracked), tracked, g)

        def exact(*operands, theirs=theirs):
            return theirs(*(it.float() for it in operands)).bfloat16()

        for label, step, arrays in (("forward", forward, 2), ("and backward", backward, 5)):
            for found, wanted in zip(step(kernel), step(exact), strict=True):
                slack = 2**-7 * wanted.abs().mean().item()
                torch.testing.assert_close(found, wanted, rtol=2**-7, atol=slack)
            times = {
                contender: microseconds(lambda step=step, it=it: step(it))
                for contender, it in (("rtckern", kernel), ("torch", theirs))
            }
            yield Row(f"{name} {label}, bf16", times, arrays * g.nbytes / run.rate)
