"""Functions that index, at seeded random sizes, in search of cliffs."""

import math
from functools import partial

from benchmarks import index_functions as plain
from benchmarks import sweep
from benchmarks.indexing import with_targets, with_tokens
from benchmarks.timing import Row
from benchmarks.whole_functions import Case, measure

_DTYPES = {"bf16": ("bfloat16", "f2"), "f32": ("float32", "f4"), "f64": ("float64", "f8")}

_Whole = partial(Case, "", kept_axis=None)


def _odd(c, *tail):
    """As many of them as fill an array, and an odd number."""
    return (c.count // math.prod(tail) | 1, *tail)


def _grid(c):
    return _odd(c, c.size(1000, 10000))


def _rope(c):
    heads, width = c.size(3, 40), c.size(64, 256, 16)
    batch, tokens = 3, _odd(c, 3, heads, width)[0]
    return _Whole(plain.rope, [(batch, tokens, heads, width), *[(tokens, 1, width)] * 2])


def _embedding(c):
    positions = c.size(100, 2000), c.size(256, 4096, 8)
    table = _odd(c, *positions)[0] * positions[0], positions[1]
    return _Whole(plain.embedding, [table, positions], prepare=with_tokens)


KINDS = {
    "periodic heat step, odd grid": lambda c: _Whole(plain.heat, [_grid(c)]),
    "Jacobi step, odd grid": lambda c: _Whole(plain.jacobi, [_grid(c)] * 2),
    "Sobel after pad, odd grid": lambda c: _Whole(plain.sobel, [_grid(c)]),
    "wave step, odd grid": lambda c: _Whole(
        plain.wave, [_odd(c, c.size(200, 500), c.size(200, 500))] * 2
    ),
    "RGB to YUV, odd image": lambda c: _Whole(plain.yuv, [_odd(c, c.size(1000, 5000), 3)]),
    "max pool to an odd size": lambda c: _Whole(
        plain.max_pool, [_odd(c, 2 * c.size(13, 200), 2 * c.size(13, 200))]
    ),
    "RoPE": _rope,
    "embedding plus positions": _embedding,
    "cross-entropy, odd rows": lambda c: _Whole(
        plain.cross_entropy, [_odd(c, c.size(1000, 60000))], prepare=with_targets
    ),
}


def index_sweep(run):
    """Times over the floor. Each kind and dtype has its own sizes."""
    for name, make in KINDS.items():
        row = Row(name)
        for short, (dtype, same_size) in _DTYPES.items():
            case = make(sweep.Case(f"{run.seed} {name} {short}", same_size))._replace(dtype=dtype)
            for measured in measure(run, [case], with_peers=False):
                row.times[short] = measured.times["rtckern"] / measured.floor
        if row.times:
            yield row
