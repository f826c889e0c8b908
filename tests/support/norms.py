"""Functions with reductions in the middle, in plain NumPy, and the same in torch."""

import numpy as np

from tests.support.helpers import sample


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)


def rms_norm(x, w, eps=1e-6):
    h = x.astype(np.promote_types(x.dtype, np.float32))
    return (h / np.sqrt((h * h).mean(axis=-1, keepdims=True) + eps)).astype(w.dtype) * w


def layer_norm(x, w, b, eps=1e-5):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + eps) * w + b


# Each function's array operands, and what stands for it in `torch.nn.functional`.
NORMS = {
    softmax: (("x",), lambda f, x: f.softmax(x, -1)),
    rms_norm: (("x", "w"), lambda f, x, w: f.rms_norm(x, w.shape, w, 1e-6)),
    layer_norm: (("x", "w", "b"), lambda f, x, w, b: f.layer_norm(x, w.shape, w, b, 1e-5)),
}


def operands_of(function, shape, dtype):
    names, _ = NORMS[function]
    return [sample(shape[-1] if n else shape, dtype, n) for n in range(len(names))]


def check_layer_norm(kernel, place, fetch, shape=(60, 50), dtype="f8"):
    """Forward and backward on any kind of array, against the textbook's formulas."""
    x, w, b = operands_of(layer_norm, shape, dtype)
    g = sample(shape, dtype, 9)
    scale = 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    unit, h = (x - x.mean(-1, keepdims=True)) * scale, g * w
    dx = scale * (h - h.mean(-1, keepdims=True) - unit * (h * unit).mean(-1, keepdims=True))
    operands = [place(array) for array in (x, w, b)]
    actual = [kernel(*operands), *kernel.grad(("x", "w", "b"))(*operands, grad=place(g))]
    tolerance = 1000 * np.finfo(dtype).eps
    for result, wanted in zip(actual, (unit * w + b, dx, (g * unit).sum(0), g.sum(0)), strict=True):
        np.testing.assert_allclose(fetch(result), wanted, tolerance, tolerance, strict=True)
