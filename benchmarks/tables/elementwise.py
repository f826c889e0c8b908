"""Elementwise work and plain reductions on large arrays."""

from functools import partial

from benchmarks.harness.contenders import CUPY_FUSE, INDUCTOR, JAX, TORCH
from benchmarks.harness.records import Case, Table, always
from benchmarks.programs import data
from benchmarks.programs.elementwise import adam, black_scholes, haversine

uniform = partial(data.uniform, low=-4, high=4)
_SQUARE = uniform("float32", (8192, 8192))
_FLOATS, _HALVES = uniform("float32", (2**26,)), uniform("float16", (2**27,))


def add(m, a, b):
    return a + b


def adam_data(count):
    return uniform("float32", (count,)) * 3 + uniform("float32", (count,), low=0.1)


def option_data(count):
    ranges = (5, 30), (1, 100), (0.25, 10)
    return [data.Data((count,), "float32", "uniform", *bounds) for bounds in ranges]


# fmt: off
LARGE = [
    Case("add", add, _FLOATS * 2),
    Case("add", add, _HALVES * 2),
    Case("add", add, uniform("uint8", (2**28,), low=0, high=128) * 2),
    Case("threshold", lambda m, x: m.threshold(x, 0.1, 20.0), _FLOATS),
    Case("log_sigmoid", lambda m, x: m.log_sigmoid(x), _HALVES),
    Case("log_sigmoid", lambda m, x: m.log_sigmoid(x), _FLOATS),
    Case("mish", lambda m, x: m.mish(x), _HALVES),
    Case("gelu", lambda m, x: m.gelu(x), uniform("bfloat16", (2**27,))),
    Case("gelu(x + bias)", lambda m, x, bias: m.gelu(x + bias),
         uniform("bfloat16", (16384, 8192), (8192,))),
    Case("silu(a) * b on halves", lambda m, a, b: m.silu(a) * b, uniform("bfloat16", (8192, 22016)),
         views=lambda x: (x[:, :11008], x[:, 11008:])),
    Case("x * s + b by channel", lambda m, x, s, b: x * s + b,
         uniform("float16", (1024, 2048, 7, 7), (2048, 1, 1), (2048, 1, 1))),
    Case("(x - mean) / std", lambda m, x, mean, std: (x - mean) / std,
         uniform("uint8", (512, 224, 224, 3), low=0, high=256)
         + uniform("float32", (3,), low=100, high=130) + uniform("float32", (3,), low=50, high=60)),
    Case("a + b.T", add, _SQUARE * 2, views=lambda a, b: (a, b.T)),
    Case("x[1:] - x[:-1]", lambda m, a, b: a - b, _HALVES, views=lambda x: (x[1:], x[:-1])),
    Case("outer product", lambda m, a, b: a * b, uniform("float32", (8192, 1), (1, 8192))),
    Case("Adam", adam, adam_data(2**25)),
    Case("Black-Scholes", black_scholes, option_data(2**26)),
    Case("haversine", haversine, uniform("float64", (2**24,), low=-1.5, high=1.5) * 4),
    Case("floor_divide", lambda m, a, b: a // b, uniform("int64", (2**25,), low=1, high=120) * 2),
]
ARITHMETIC = [
    Case("abs(x) ** 2.2", lambda m, x: m.abs(x) ** 2.2, _HALVES),
    Case("exp(x) * log1p(abs(x))", lambda m, x: m.exp(x) * m.log1p(m.abs(x)),
         uniform("float64", (2**25,))),
]
_OTHERS = [
    Case("a * conj(b) * exp(1j * phase)", lambda m, a, b, phase: a * m.conj(b) * m.exp(1j * phase),
         uniform("complex64", (2**25,)) * 2 + uniform("float32", (2**25,))),
    Case("scale and clip to float8", lambda m, x: m.astype(m.clip(x * 128.0, -448, 448), m.float8),
         uniform("bfloat16", (2**28,))),
    *(Case(f"sum((a - b) ** 2, {axis})", lambda m, a, b, axis=axis: m.sum((a - b) * (a - b), axis),
           _SQUARE * 2) for axis in (None, 0, 1)),
]
# fmt: on

_PEERS = TORCH, INDUCTOR, CUPY_FUSE, JAX
TABLES = {
    "large": Table("Elementwise work", always(*LARGE), _PEERS, shows_mean=True),
    "mixed": Table("More arithmetic, other dtypes and sums", always(*ARITHMETIC, *_OTHERS), _PEERS),
}
