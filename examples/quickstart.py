"""An op, a fused expression checked against NumPy, its source, and the device that ran it."""

import numpy as np

import rtckern as rk

x = np.linspace(-3, 3, 1_000_000, dtype=np.float32)

print("add:", rk.apply("add", [x, x])[:3])

scaled_elu = rk.fuse("t = x * scale; where(t > 0, t, expm1(t))")
result = scaled_elu(rk.to_device(x), 2.0).to_numpy()
np.testing.assert_allclose(result, np.where(x * 2 > 0, x * 2, np.expm1(x * 2)), rtol=1e-6)

print(scaled_elu.source(x, 2.0))
print(f"The fused kernel agrees with NumPy. It ran on {rk.default_device()}.")
