"""Correlate two complex signals while undoing a frequency offset, in one pass."""

import numpy as np

import rtckern as rk

count = 100_000
phase = np.linspace(0, 300, count, dtype=np.float32)
sent = rk.gaussian(count, seed=1, dtype="complex64").to_numpy()
received = sent * np.exp(1j * phase)

correlation = rk.fuse("mean(a * conj(b) * exp(1j * phase))")(sent, received, phase)
np.testing.assert_allclose(correlation, np.mean(abs(sent) ** 2), rtol=1e-5)
print("The correlation is the signal's power:", correlation)
