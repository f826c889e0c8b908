"""Row programs at seeded random sizes and layouts, in search of cliffs."""

import inspect
from functools import partial

import ml_dtypes
import numpy as np

import rtckern as rk
from benchmarks import row_functions as plain
from benchmarks.contenders import with_namespace
from benchmarks.sweep import Case
from benchmarks.timing import Row, microseconds

_DTYPES = {"bf16": ml_dtypes.bfloat16, "f32": np.float32, "f64": np.float64}
_FUNCTIONS = {"softmax": plain.softmax, "LayerNorm": plain.layer_norm, "invented": plain.invented}


def _rows(low, high, multiple=1):
    return lambda c: (c.array(c.count // (n := c.size(low, high, multiple)), n), -1)


def _misaligned(low, high):
    def make(c):
        n = c.size(low, high, 8)
        return c.array(c.count // n, n + 2)[:, 1:-1], -1

    return make


def _middle(low, high, inner):
    def make(c):
        n, m = c.size(low, high), c.size(*inner)
        return c.array(max(c.count // (n * m), 1), n, m), 1

    return make


KINDS = {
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
    "misaligned rows of 64 to 1,024": _misaligned(64, 1024),
    "misaligned rows of 1,024 to 131,072": _misaligned(1024, 131072),
    "a middle axis of 3 to 31": _middle(3, 31, (1024, 65536, 64)),
    "a middle axis of 33 to 511": _middle(33, 511, (64, 4096, 64)),
    "a middle axis of 513 to 4,095": _middle(513, 4095, (64, 4096, 64)),
    "a middle axis of 9 to 511, before an odd one": _middle(9, 511, (101, 3001)),
    "a middle axis of 9 to 255, before a short one": _middle(9, 255, (3, 9)),
    "rows of 4 to 16 million, beyond the chip": _rows(1 << 22, 1 << 24),
}


def _operands(case, function, x, axis):
    count = len(inspect.signature(with_namespace(function, np)).parameters) - 1
    return [x, *(case.array(x.shape[axis], *[1] * (axis == 1)) for _ in range(count))]


def _verify(function, operands, result):
    """The first and the last entry along axis 0, against NumPy in float64."""
    for end in (slice(1), slice(-1, None)):
        x, *weights = (array.to_numpy().astype("f8") for array in (operands[0][end], *operands[1:]))
        expected = function(np, x, *weights)
        allowed = float(ml_dtypes.finfo(result.dtype).eps) * (
            1 if result.dtype.itemsize < 4 else 64
        )
        is_near = np.abs(result[end].to_numpy() - expected) <= allowed * (
            np.abs(expected) + np.abs(expected).mean()
        )
        assert is_near.all()


def row_sweep(run):
    """Times over the floor. Each kind and dtype has its own sizes for each function."""
    for name, make in KINDS.items():
        row = Row(name)
        for label, function in _FUNCTIONS.items():
            if "beyond" in name and function is plain.invented:  # it needs a third read there
                continue
            for short, dtype in _DTYPES.items():
                case = Case(f"{run.seed} {name} {label} {short}", dtype)
                x, axis = make(case)
                along, operands = partial(function, axis=axis), _operands(case, function, x, axis)
                kernel = rk.fuse(with_namespace(along, np))
                result = kernel(*operands)
                _verify(along, operands, result)
                floor = sum(array.nbytes for array in (*operands, result)) / run.rate
                row.times[f"{label} {short}"] = microseconds(partial(kernel, *operands), 20) / floor
        yield row
