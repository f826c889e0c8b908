"""Quantize bfloat16 weights to float8, with a scale for each row."""

import rtckern as rk

LARGEST = 448.0  # of float8_e4m3fn, which has no infinity: beyond it lies NaN, hence the clip

weights = rk.gaussian((256, 4096), stddev=0.02, seed=1, dtype="bfloat16")
peak = rk.apply("amax(abs(w), axis=1, keepdims=True)", weights)

quantize = rk.fuse(
    "astype(clip(w * (top / peak), -top, top), 'float8_e4m3fn')", args="w, peak, top"
)
small = quantize(weights, peak, LARGEST)

error = float(rk.apply("amax(abs(q / top - w / peak))", small, LARGEST, weights, peak))
print(f"{weights.nbytes:,} bytes became {small.nbytes:,}; the worst error is {error:.1%}")
assert error <= 16 / LARGEST * 1.001  # half the step between the largest values
