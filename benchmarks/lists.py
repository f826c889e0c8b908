"""An optimizer's work on the 292 arrays of GPT-2 medium, beside torch's kernels for lists."""

from functools import partial

import numpy as np

import rtckern as rk
from benchmarks.timing import Row, microseconds

_WIDTH, _LAYERS, _VOCABULARY, _CONTEXT = 1024, 24, 50257, 1024


def _shapes():
    def linear(inputs, outputs):
        return [(inputs * _WIDTH, outputs * _WIDTH), (outputs * _WIDTH,)]

    norm = [(_WIDTH,)] * 2
    layer = [*norm, *linear(1, 3), *linear(1, 1), *norm, *linear(1, 4), *linear(4, 1)]
    return [(_VOCABULARY, _WIDTH), (_CONTEXT, _WIDTH), *layer * _LAYERS, *norm]


@rk.fuse
def adamw(p, g, m, v, step, lr=1e-3, beta1=0.9, beta2=0.999, eps=1e-8, decay=0.01):
    m = beta1 * m + (1 - beta1) * g
    v = beta2 * v + (1 - beta2) * g * g
    update = m / (np.sqrt(v) / (1 - beta2**step) ** 0.5 + eps)
    return p * (1 - lr * decay) - lr / (1 - beta1**step) * update, m, v


def lists(run):
    if not run.has("torch"):
        return
    import torch

    params, grads = ([torch.randn(shape, device="cuda") for shape in _shapes()] for _ in range(2))
    ms, vs = ([torch.zeros_like(param) for param in params] for _ in range(2))
    theirs = [param.clone() for param in params]
    for param, grad in zip(theirs, grads, strict=True):
        param.grad = grad
    optimizer, nbytes = torch.optim.AdamW(theirs, fused=True), sum(param.nbytes for param in params)
    step = partial(adamw.foreach, params, grads, ms, vs, out=(params, ms, vs))
    for count in (1, 2):
        step(count)
        optimizer.step()
    torch.testing.assert_close(params, theirs)

    def each():
        for p, g, m, v in zip(params, grads, ms, vs, strict=True):
            adamw(p, g, m, v, 3, out=(p, m, v))

    calls = {"rtckern": partial(step, 3), "torch": optimizer.step, "a call for each": each}
    times = {name: microseconds(call, 20) for name, call in calls.items()}
    yield Row(f"AdamW, {len(params)} f32 arrays", times, 7 * nbytes / run.rate)

    squares = rk.fuse("sum(g * g)")
    expected = torch.stack([grad.double().square().sum() for grad in grads])
    torch.testing.assert_close(squares.foreach(grads), expected.float(), rtol=1e-6, atol=0)
    calls = {
        "rtckern": partial(squares.foreach, grads),
        "torch": partial(torch._foreach_norm, grads),
        "a call for each": lambda: [squares(grad) for grad in grads],
    }
    times = {name: microseconds(call, 30) for name, call in calls.items()}
    yield Row("their sums of squares", times, nbytes / run.rate)
