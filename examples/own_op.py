"""An op written in CUDA C, used in an expression and differentiated."""

import numpy as np

import rtckern as rk

rk.define(
    "softcap",
    args=("x", "cap"),
    code="cap * tanh(x / cap)",
    grads={"x": "1 - square(result / cap)"},
)

logits = np.linspace(-100, 100, 9)
capped = rk.fuse("softcap(logits / temperature, 30.0)")
np.testing.assert_allclose(capped(logits, 0.5), 30 * np.tanh(logits / 15))

slopes = capped.grad("logits")(logits, 0.5, grad=1.0)
np.testing.assert_allclose(slopes, 2 / np.cosh(logits / 15) ** 2)
print("slopes:", slopes.round(4))
