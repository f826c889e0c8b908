"""A lazy Dask array with one fused kernel a chunk. The noise does not depend on the chunks."""

import dask.array as da
import numpy as np

import rtckern as rk

jitter = rk.fuse("tanh(x) + 0.1 * randn(seed)")
x = np.linspace(-2, 2, 1_000_000, dtype=np.float32).reshape(1000, 1000)

lazy = jitter(da.from_array(x, chunks=(250, 500)), seed=7)
np.testing.assert_array_equal(lazy.compute(), jitter(x, seed=7))
print(lazy)
