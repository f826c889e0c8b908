"""Seeded random sizes, dtypes and layouts, in search of cliffs. Each cell has its own sizes."""

import inspect
import math
import random
from functools import partial
from operator import itemgetter

import numpy as np

from benchmarks.harness.checks import Check, everywhere, exactly, in_numpy
from benchmarks.harness.records import Case, Table, always
from benchmarks.programs import indexing, rows
from benchmarks.programs.data import normal, uniform
from benchmarks.tables.elementwise import add
from benchmarks.tables.functions import embeddings, losses

_BYTES = 200 << 20  # The first operand has this size, several times that of the L2 cache.
_FLOATS = {"bf16": "bfloat16", "f32": "float32", "f64": "float64"}
_EXACT = Check(compare=exactly)
_Case = partial(Case, "")


class _Sizes:
    """Draws the sizes of one cell."""

    def __init__(self, seed, dtype):
        self._random, self.dtype = random.Random(seed), dtype
        self.count = _BYTES // np.dtype(dtype).itemsize

    def size(self, low, high, multiple=1):
        """Return a log-uniform size, which is odd unless a multiple is asked for."""
        size = round(math.exp(self._random.uniform(math.log(low), math.log(high))))
        return size | 1 if multiple == 1 else -(-size // multiple) * multiple

    def fill(self, *shape):
        """Replace -1 by the multiple of 16 that gives the array its full size."""
        known = -math.prod(shape)
        return tuple(self.count // known // 16 * 16 if size == -1 else size for size in shape)

    def odd(self, *tail):
        """Return a shape of full size, with an odd count before the given sizes."""
        return self.count // math.prod(tail) | 1, *tail

    def arrays(self, *shapes):
        return uniform(self.dtype, *(self.fill(*shape) for shape in shapes), high=4)


def _sweep(kinds, dtypes, label=""):
    def cases(seed):
        for name, kind in kinds.items():
            for column, dtype in dtypes.items():
                column = f"{label} {column}".strip()
                case = kind(_Sizes(f"{seed} {name} {column}", dtype))
                yield case._replace(name=name, column=column)

    return lambda seed: list(cases(seed))


# Elementwise work and reductions


def _dense_like(view):
    return view.flip(0).contiguous()


def _beside_dense(c, shape, view=lambda x: x):
    return _Case(add, c.arrays(shape), lambda x: (view(x), _dense_like(view(x))), check=_EXACT)


def _after_dense(c, shape, view):
    return _Case(add, c.arrays(shape), lambda x: (_dense_like(view(x)), view(x)), check=_EXACT)


def _write(m, a, out):
    out[...] = a + 1


def _into(c, shape, view):
    return _after_dense(c, shape, view)._replace(function=_write)


def _out_of(c, shape, view):
    return _beside_dense(c, shape, view)._replace(function=_write)


def _added(c, shape, other):
    """`other` takes the first operand's shape, and gives the second's."""
    return _Case(add, c.arrays(shape, other(c.fill(*shape))), check=_EXACT)


def _reduced(c, shape, axis, name="amax"):
    return _Case(lambda m, a: getattr(m, name)(a, axis), c.arrays(shape), check=_EXACT)


def _mixed_sizes(c):
    shape, other = (c.count // 2,), "int8" if c.dtype == "float32" else "float32"
    return _Case(add, c.arrays(shape) + uniform(other, shape, high=4), check=_EXACT)


def _reversed(c):
    """torch has no negative strides, so NumPy gives the answer."""
    operands, check = c.arrays((c.count,)) * 2, Check(in_numpy, exactly)
    return _Case(lambda a, b: a[::-1] + b, operands, check=check)


def _swapped(x):
    return x.transpose(1, 2)


def _transposed(x):
    return x.T


# fmt: off
_LAYOUTS = {
    "odd length": lambda c: _beside_dense(c, (c.count - c.size(1, 999),)),
    "misaligned input": lambda c: _beside_dense(c, (c.count,), itemgetter(np.s_[c.size(1, 15) :])),
    "misaligned output": lambda c: _into(c, (c.count,), lambda x: x[3:]),
    "reversed": _reversed,
    "every other element": lambda c: _beside_dense(c, (c.count,), lambda x: x[::2]),
    "aligned rows of a wider array":
        lambda c: _beside_dense(c, (-1, c.size(64, 4096, 32) + 64), lambda x: x[:, :-64]),
    "odd rows of a wider array":
        lambda c: _beside_dense(c, (-1, c.size(100, 3000) + 2), lambda x: x[:, 1:-1]),
    "into odd rows": lambda c: _into(c, (-1, c.size(100, 3000) + 2), lambda x: x[:, 1:-1]),
    "a row, aligned": lambda c: _added(c, (-1, c.size(16, 8192, 16)), lambda s: s[1:]),
    "a row, odd": lambda c: _added(c, (-1, c.size(17, 3000)), lambda s: s[1:]),
    "a row, short": lambda c: _added(c, (-1, c.size(3, 7)), lambda s: s[1:]),
    "a column": lambda c: _added(c, (-1, c.size(17, 3000)), lambda s: (s[0], 1)),
    "a column, short rows": lambda c: _added(c, (-1, c.size(3, 7)), lambda s: (s[0], 1)),
    "by channel": lambda c: _added(c, (-1, c.size(3, 512), c.size(25, 800)), lambda s: (s[1], 1)),
    "a middle axis":
        lambda c: _added(c, (-1, c.size(8, 64), c.size(32, 512, 16)), lambda s: (s[0], 1, s[2])),
    "mixed sizes": _mixed_sizes,
    "transposed, aligned": lambda c: _after_dense(c, (-1, c.size(500, 9000, 16)), _transposed),
    "transposed, odd": lambda c: _beside_dense(c, c.odd(c.size(500, 9000)), _transposed),
    "transposed copy, aligned": lambda c: _out_of(c, (-1, c.size(500, 9000, 16)), _transposed),
    "transposed copy, odd": lambda c: _out_of(c, c.odd(c.size(500, 9000)), _transposed),
    "NHWC to NCHW": lambda c: _beside_dense(c, (-1, 56 * 56, c.size(32, 256, 16)), _swapped),
    "NHWC to NCHW, 3 channels": lambda c: _beside_dense(c, (-1, 224 * 224, 3), _swapped),
    "NCHW to NHWC, 3 channels": lambda c: _beside_dense(c, (-1, 3, 224 * 224), _swapped),
    "heads and tokens swapped": lambda c: _beside_dense(c, (-1, c.size(64, 512), 12, 64), _swapped),
    "reduce all, odd length": lambda c: _reduced(c, (c.count - c.size(1, 999),), 0),
    "reduce tall, axis 0": lambda c: _reduced(c, (-1, c.size(3, 40)), 0),
    "reduce tall, axis 1": lambda c: _reduced(c, (-1, c.size(3, 40)), 1),
    "reduce wide, axis 0": lambda c: _reduced(c, (c.size(3, 40), -1), 0),
    "reduce wide, axis 1": lambda c: _reduced(c, (c.size(3, 40), -1), 1),
    "reduce odd rows, axis 0": lambda c: _reduced(c, (-1, c.size(300, 9000)), 0),
    "reduce odd rows, axis 1": lambda c: _reduced(c, (-1, c.size(300, 9000)), 1),
    "reduce a middle axis": lambda c: _reduced(c, (-1, c.size(30, 900), c.size(32, 512, 16)), 1),
}
# fmt: on


# Row programs and scans. Each kind gives a shape, the axis of the rows, and their margins.


def _rows(low, high, multiple=1, margin=0):
    return lambda c: ((c.count // (n := c.size(low, high, multiple)), n), 1, margin)


def _middle(low, high, inner):
    def kind(c):
        n, m = c.size(low, high), c.size(*inner)
        return (max(c.count // (n * m), 1), n, m), 1, 0

    return kind


_BEYOND_THE_CHIP = "rows of 4 to 16 million, beyond the chip"
_ROWS = {
    "rows of 2": _rows(2, 2, 2),
    "rows of 3 to 7": _rows(3, 7),
    "rows of 8 to 32": _rows(8, 32, 8),
    "odd rows of 9 to 63": _rows(9, 63),
    "rows of 40 to 512": _rows(40, 512, 8),
    "odd rows of 65 to 511": _rows(65, 511),
    "rows of 520 to 8,192": _rows(520, 8192, 8),
    "odd rows of 513 to 8,191": _rows(513, 8191),
    "rows of 8,200 to 65,536": _rows(8200, 65536, 8),
    "odd rows of 8,193 to 65,535": _rows(8193, 65535),
    "odd rows of 65,537 to 262,143": _rows(65537, 262143),
    "rows of 262,144": _rows(262144, 262144, 8),
    "misaligned rows of 64 to 1,024": _rows(64, 1024, 8, margin=1),
    "misaligned rows of 1,024 to 131,072": _rows(1024, 131072, 8, margin=1),
    "a middle axis of 3 to 31": _middle(3, 31, (1024, 65536, 64)),
    "a middle axis of 33 to 511": _middle(33, 511, (64, 4096, 64)),
    "a middle axis of 513 to 4,095": _middle(513, 4095, (64, 4096, 64)),
    "a middle axis of 9 to 511, before an odd one": _middle(9, 511, (101, 3001)),
    "a middle axis of 9 to 255, before a short one": _middle(9, 255, (3, 9)),
    _BEYOND_THE_CHIP: _rows(1 << 22, 1 << 24),
}


def _along(function, kind, c):
    """A function's parameters, between `x` and `axis`, are weights along the rows."""
    (count, length, *inner), axis, margin = kind(c)
    weights = [(length, *[1] * len(inner))] * (len(inspect.signature(function).parameters) - 3)
    operands = c.arrays((count, length + 2 * margin, *inner), *weights)

    def prepare(x, *others):
        return x[:, margin : length + margin], *others

    return _Case(partial(function, axis=axis), operands, prepare)


def _cumsum(m, x, axis):
    return m.cumsum(x, axis)


def _row_sweep(seed):
    functions = {"softmax": rows.softmax, "LayerNorm": rows.layer_norm, "invented": rows.invented}
    cases = []
    for label, function in functions.items():
        kinds = {name: partial(_along, function, kind) for name, kind in _ROWS.items()}
        if function is rows.invented:
            del kinds[_BEYOND_THE_CHIP]  # It would need a third read there.
        cases += _sweep(kinds, _FLOATS, label)(seed)
    return cases


def _scan(kind, c):
    # The reference's own rounding shows in long sums of float64.
    tolerance = {"float32": 1e-6, "float64": 5e-12}.get(c.dtype)
    check = Check(compare=partial(everywhere, tolerance=tolerance))
    return _along(_cumsum, kind, c)._replace(check=check)


_SCANS = {name: partial(_scan, kind) for name, kind in _ROWS.items()}
_SCANS["one long axis, odd"] = partial(_scan, lambda c: ((1, c.count - c.size(1, 1000)), 1, 0))


# Functions that index


def _on(function, c, *shapes):
    return _Case(function, normal(c.dtype, *shapes))


def _grid(c):
    return c.odd(c.size(1000, 10000))


def _rope(c):
    heads, width = c.size(3, 40), c.size(64, 256, 16)
    tokens = c.odd(3, heads, width)[0]
    return _on(indexing.rope, c, (3, tokens, heads, width), *[(tokens, 1, width)] * 2)


def _embedding(c):
    positions, width = c.size(100, 2000), c.size(256, 4096, 8)
    return embeddings(c.dtype, c.odd(positions, width)[0] * positions, positions, width)


# fmt: off
_GRIDS = {
    "periodic heat step, odd grid": lambda c: _on(indexing.heat, c, _grid(c)),
    "Jacobi step, odd grid": lambda c: _on(indexing.jacobi, c, *[_grid(c)] * 2),
    "Sobel after pad, odd grid": lambda c: _on(indexing.sobel, c, _grid(c)),
    "wave step, odd grid":
        lambda c: _on(indexing.wave, c, *[c.odd(c.size(200, 500), c.size(200, 500))] * 2),
    "RGB to YUV, odd image": lambda c: _on(indexing.yuv, c, c.odd(c.size(1000, 5000), 3)),
    "max pool to an odd size":
        lambda c: _on(indexing.max_pool, c, c.odd(2 * c.size(13, 200), 2 * c.size(13, 200))),
    "RoPE": _rope,
    "embedding plus positions": _embedding,
    "cross-entropy, odd rows": lambda c: losses(c.dtype, *c.odd(c.size(1000, 60000))),
}
# fmt: on


# Layouts that are known to be slow, and that random sizes seldom meet


def _into_rows(length, pitch):
    return lambda c: _into(c, (-1, pitch), lambda x: x[:, :length])


def _of_bytes(name, *shape):
    """torch takes no mean of integers, so NumPy gives the answer."""
    check = Check(in_numpy, everywhere)
    return lambda c: _reduced(c, shape, 0, name)._replace(check=check)


def _norm_backward(length):
    return lambda c: _on(rows.rms_norm, c, c.fill(-1, length), (length,))._replace(gradients=(0, 1))


def _scan_of(*tail):
    return partial(_scan, lambda c: (c.fill(-1, *tail), 1, 0))


_SLOW = [
    ("into rows of 160 in 162", "uint8", _into_rows(160, 162)),
    ("into rows of 110 in 112", "uint8", _into_rows(110, 112)),
    ("into rows of 40 in 200", "uint8", _into_rows(40, 200)),
    ("into three channels of four", "uint8", _into_rows(3, 4)),
    ("into three channels of four", "float32", _into_rows(3, 4)),
    ("into every other element", "float32", _into_rows(1, 2)),
    ("sum along axis 0", "uint8", _of_bytes("sum", -1, 1001)),
    ("mean along axis 0", "uint8", _of_bytes("mean", -1, 1001)),
    ("sum along axis 0", "uint8", _of_bytes("sum", 9, -1)),
    ("mean along axis 0", "uint8", _of_bytes("mean", 9, -1)),
    ("amax along axis 1", "uint8", lambda c: _reduced(c, (-1, 2, 3), 1)),
    ("amax along axis 1", "float16", lambda c: _reduced(c, (-1, 2, 3), 1)),
    ("cumsum along axis 1", "bfloat16", _scan_of(201, 131)),
    ("cumsum along axis 1", "bfloat16", _scan_of(51, 5)),
    *(("RMSNorm", "bfloat16", _norm_backward(length)) for length in (3, 4099, 5120)),
]

_DTYPES = {dtype: dtype for dtype in ("uint8", "float16", "float32", "float64")}
TABLES = {
    "layouts": Table("Other layouts", _sweep(_LAYOUTS, _DTYPES)),
    "row-sweep": Table("Other rows", _row_sweep),
    "scan-sweep": Table("Other scans", _sweep(_SCANS, _FLOATS, "cumsum")),
    "grid-sweep": Table("Other grids", _sweep(_GRIDS, _FLOATS)),
    "slow": Table(
        "Slow layouts",
        always(*(kind(_Sizes(0, dtype))._replace(name=name) for name, dtype, kind in _SLOW)),
    ),
}
