"""The random stream in NumPy, as the manual defines it."""

import numpy as np


def philox(counter, key):
    """Philox4x32-10 on uint64 arrays that hold 32-bit words."""
    (c0, c1, c2, c3), (k0, k1), low = map(np.uint64, counter), key, 0xFFFFFFFF
    for _ in range(10):
        p, q = c0 * np.uint64(0xD2511F53), c2 * np.uint64(0xCD9E8D57)
        c0, c1, c2, c3 = (q >> 32) ^ c1 ^ k0, q & low, (p >> 32) ^ c3 ^ k1, p & low
        k0, k1 = (k0 + 0x9E3779B9) & low, (k1 + 0xBB67AE85) & low
    return c0, c1, c2, c3


def words(seed, positions, draw):
    block, zeros = positions // 4, np.zeros_like(positions)
    output = philox(
        (block & 0xFFFFFFFF, block >> 32, zeros + draw, zeros), (seed & 0xFFFFFFFF, seed >> 32)
    )
    return np.choose((positions % 4).astype(int), output)


def uniforms(seed, offset, count, dtype="f4", draw=0):
    j = np.arange(count, dtype=np.uint64) + np.uint64(offset)
    if np.dtype(dtype) == np.float32:
        return ((words(seed, j, draw) >> 8) * 2.0**-24).astype("f4")
    return (words(seed, 2 * j, draw) << 21 | words(seed, 2 * j + 1, draw) >> 11) * 2.0**-53
