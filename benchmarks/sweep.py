"""Seeded random shapes, dtypes and layouts, in search of cliffs.

The floor counts whole 32-byte sectors, which is what the memory delivers for a gapped view.
"""

import math
import random
from functools import partial

import numpy as np

import rtckern as rk
from benchmarks.timing import Row, microseconds

_BYTES = 200 << 20  # of the first operand: several times the L2 cache
_DTYPES = ["uint8", "float16", "float32", "float64"]
_SECTOR = 32


class Case:
    """Makes the arrays of one kind of layout, with random sizes."""

    def __init__(self, seed, dtype):
        self.random, self.dtype = random.Random(seed), dtype
        self.count = _BYTES // np.dtype(dtype).itemsize

    def size(self, low, high, multiple=1):
        """Log-uniform, and odd unless a multiple is asked for."""
        size = round(math.exp(self.random.uniform(math.log(low), math.log(high))))
        return size | 1 if multiple == 1 else -(-size // multiple) * multiple

    def array(self, *shape, dtype=None):
        known = -math.prod(shape)
        sizes = [self.count // known // 16 * 16 if size == -1 else size for size in shape]
        return rk.uniform(sizes, 0, 4, seed=self.random.getrandbits(32), dtype=dtype or self.dtype)


def _pair(a, b):
    return "a + b", [a, b], None


def _like(case, view):
    return _pair(view, case.array(*view.shape))


def _copy(case, view):
    return "a + 1", [view], case.array(*view.shape)


def _broadcast(case, tail, other):
    return _pair(case.array(-1, *tail), case.array(*other))


def _reduction(case, shape, axis):
    return f"amax(a, axis={axis})", [case.array(*shape)], None


KINDS = {
    "odd length": lambda c: _like(c, c.array(c.count - c.size(1, 999))),
    "misaligned input": lambda c: _like(c, c.array(c.count)[c.size(1, 15) :]),
    "misaligned output": lambda c: ("a + 1", [c.array(c.count - 3)], c.array(c.count)[3:]),
    "reversed": lambda c: _like(c, c.array(c.count)[::-1]),
    "every other element": lambda c: _like(c, c.array(c.count)[::2]),
    "aligned rows of a wider array": lambda c: _like(
        c, c.array(-1, (n := c.size(64, 4096, 32)) + 64)[:, :n]
    ),
    "odd rows of a wider array": lambda c: _like(
        c, c.array(-1, (n := c.size(100, 3000)) + 2)[:, 1 : n + 1]
    ),
    "into odd rows": lambda c: (
        "a + 1",
        [(x := c.array(-1, c.size(100, 3000)))],
        c.array(len(x), x.shape[1] + 2)[:, 1:-1],
    ),
    "a row, aligned": lambda c: _broadcast(c, [n := c.size(16, 8192, 16)], [n]),
    "a row, odd": lambda c: _broadcast(c, [n := c.size(17, 3000)], [n]),
    "a row, short": lambda c: _broadcast(c, [n := c.size(3, 7)], [n]),
    "a column": lambda c: _pair((x := c.array(-1, c.size(17, 3000))), c.array(len(x), 1)),
    "a column, short rows": lambda c: _pair((x := c.array(-1, c.size(3, 7))), c.array(len(x), 1)),
    "by channel": lambda c: _broadcast(c, [n := c.size(3, 512), c.size(25, 800)], [n, 1]),
    "a middle axis": lambda c: _pair(
        (x := c.array(-1, c.size(8, 64), n := c.size(32, 512, 16))), c.array(len(x), 1, n)
    ),
    "mixed sizes": lambda c: _pair(
        c.array(c.count // 2),
        c.array(c.count // 2, dtype="float32" if c.dtype != "float32" else "int8"),
    ),
    "transposed, aligned": lambda c: _pair(
        *_like(c, c.array(-1, c.size(500, 9000, 16)).T)[1][::-1]
    ),
    "transposed, odd": lambda c: _like(c, c.array(c.count // (n := c.size(500, 9000)) | 1, n).T),
    "transposed copy, aligned": lambda c: _copy(c, c.array(-1, c.size(500, 9000, 16)).T),
    "transposed copy, odd": lambda c: _copy(
        c, c.array(c.count // (n := c.size(500, 9000)) | 1, n).T
    ),
    "NHWC to NCHW": lambda c: _like(
        c, c.array(-1, 56 * 56, c.size(32, 256, 16)).transpose(0, 2, 1)
    ),
    "NHWC to NCHW, 3 channels": lambda c: _like(c, c.array(-1, 224 * 224, 3).transpose(0, 2, 1)),
    "NCHW to NHWC, 3 channels": lambda c: _like(c, c.array(-1, 3, 224 * 224).transpose(0, 2, 1)),
    "heads and tokens swapped": lambda c: _like(
        c, c.array(-1, c.size(64, 512), 12, 64).transpose(0, 2, 1, 3)
    ),
    "reduce all, odd length": lambda c: _reduction(c, [c.count - c.size(1, 999)], None),
    "reduce tall, axis 0": lambda c: _reduction(c, [-1, c.size(3, 40)], 0),
    "reduce tall, axis 1": lambda c: _reduction(c, [-1, c.size(3, 40)], 1),
    "reduce wide, axis 0": lambda c: _reduction(c, [c.size(3, 40), -1], 0),
    "reduce wide, axis 1": lambda c: _reduction(c, [c.size(3, 40), -1], 1),
    "reduce odd rows, axis 0": lambda c: _reduction(c, [-1, c.size(300, 9000)], 0),
    "reduce odd rows, axis 1": lambda c: _reduction(c, [-1, c.size(300, 9000)], 1),
    "reduce a middle axis": lambda c: _reduction(c, [-1, c.size(30, 900), c.size(32, 512, 16)], 1),
}


def _bytes_moved(array):
    steps = sorted(
        (abs(stride), size)
        for stride, size in zip(array.strides, array.shape, strict=True)
        if size > 1
    )
    run, runs = array.dtype.itemsize, 1
    for stride, size in steps:
        if runs == 1 and stride - run < _SECTOR:  # no whole sector lies in the gaps
            run += stride * (size - 1)
        else:
            runs *= size
    return runs * -(-run // _SECTOR) * _SECTOR


def _verify(text, operands, result):
    """Against NumPy, on the first and the last entries along the result's longest axis."""
    if "amax" in text:
        axis = eval(text.partition("=")[2][:-1])
        values = operands[0].to_numpy()
        as_bits = values.view(f"u{values.itemsize}")  # ordered as the values are, and quicker
        np.testing.assert_array_equal(result.to_numpy().view(as_bits.dtype), as_bits.max(axis))
        return
    longest = int(np.argmax(result.shape)) - result.ndim
    for end in (slice(5), slice(-5, None)):
        key = (..., end, *[slice(None)] * (-longest - 1))
        cut = [
            (
                operand[key] if operand.ndim >= -longest and operand.shape[longest] > 1 else operand
            ).to_numpy()
            for operand in operands
        ]
        np.testing.assert_array_equal(
            result[key].to_numpy(), cut[0] + (cut[1] if len(cut) > 1 else 1)
        )


def over_floor(run, text, operands, out):
    call = partial(rk.apply, text, operands, out=out)
    result = call()
    _verify(text, operands, result)
    return microseconds(call) / (sum(map(_bytes_moved, [*operands, result])) / run.rate)


def sweep(run):
    """Times over the floor, for each dtype."""
    for name, make in KINDS.items():
        cases = {dtype: Case(f"{run.seed} {name} {dtype}", dtype) for dtype in _DTYPES}
        yield Row(name, {dtype: over_floor(run, *make(case)) for dtype, case in cases.items()})
