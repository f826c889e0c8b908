"""The workloads. Each is written once, over a namespace `m` that every contender fills in."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import rtckern as rk


@dataclass(frozen=True)
class Data:
    shape: int | tuple[int, ...]
    dtype: str = "float32"
    low: float = -4
    high: float = 4

    def make(self, seed):
        return rk.uniform(self.shape, self.low, self.high, seed=seed, dtype=self.dtype)


@dataclass(frozen=True)
class Workload:
    name: str
    function: Callable
    data: list[Data]
    views: Callable = lambda *arrays: arrays  # the operands, as views of the data
    reduces: bool = False


def add(m, a, b):
    return a + b


def adam(m, p, g, first, second):
    first = 0.9 * first + 0.1 * g
    second = 0.999 * second + 0.001 * g * g
    return p - 1e-3 * first / (m.sqrt(second) + 1e-8), first, second


def black_scholes(m, spot, strike, years):
    rate, volatility = 0.02, 0.3
    spread = volatility * m.sqrt(years)
    d1 = (m.log(spot / strike) + (rate + volatility**2 / 2) * years) / spread
    n1, n2 = (0.5 + 0.5 * m.erf(d * math.sqrt(0.5)) for d in (d1, d1 - spread))
    discounted = strike * m.exp(-rate * years)
    return spot * n1 - discounted * n2, discounted * (1 - n2) - spot * (1 - n1)


def haversine(m, lat1, lon1, lat2, lon2):
    north, east = m.sin((lat2 - lat1) * 0.5), m.sin((lon2 - lon1) * 0.5)
    return 12742.0 * m.arcsin(m.sqrt(north * north + m.cos(lat1) * m.cos(lat2) * east * east))


def adam_data(count):
    return [Data(count)] * 3 + [Data(count, low=0.1)]


def option_data(count):
    return [
        Data(count, low=5, high=30),
        Data(count, low=1, high=100),
        Data(count, low=0.25, high=10),
    ]


SQUARE, CHANNELS = Data((8192, 8192)), Data((2048, 1, 1), "float16")

LARGE = [
    Workload("add, f32", add, [Data(2**26)] * 2),
    Workload("add, f16", add, [Data(2**27, "float16")] * 2),
    Workload("add, u8", add, [Data(2**28, "uint8", 0, 128)] * 2),
    Workload("threshold, f32", lambda m, x: m.threshold(x, 0.1, 20.0), [Data(2**26)]),
    Workload("log_sigmoid, f16", lambda m, x: m.log_sigmoid(x), [Data(2**27, "float16")]),
    Workload("log_sigmoid, f32", lambda m, x: m.log_sigmoid(x), [Data(2**26)]),
    Workload("mish, f16", lambda m, x: m.mish(x), [Data(2**27, "float16")]),
    Workload("gelu, bf16", lambda m, x: m.gelu(x), [Data(2**27, "bfloat16")]),
    Workload(
        "gelu(x + bias), bf16",
        lambda m, x, bias: m.gelu(x + bias),
        [Data((16384, 8192), "bfloat16"), Data(8192, "bfloat16")],
    ),
    Workload(
        "silu(a) * b on halves, bf16",
        lambda m, a, b: m.silu(a) * b,
        [Data((8192, 22016), "bfloat16")],
        lambda x: (x[:, :11008], x[:, 11008:]),
    ),
    Workload(
        "x * s + b by channel, f16",
        lambda m, x, s, b: x * s + b,
        [Data((1024, 2048, 7, 7), "float16"), CHANNELS, CHANNELS],
    ),
    Workload(
        "(x - mean) / std, u8 images",
        lambda m, x, mean, std: (x - mean) / std,
        [
            Data((512, 224, 224, 3), "uint8", 0, 256),
            Data(3, low=100, high=130),
            Data(3, low=50, high=60),
        ],
    ),
    Workload("a + b.T, f32", add, [SQUARE] * 2, lambda a, b: (a, b.T)),
    Workload(
        "x[1:] - x[:-1], f16",
        lambda m, a, b: a - b,
        [Data(2**27, "float16")],
        lambda x: (x[1:], x[:-1]),
    ),
    Workload("outer product, f32", lambda m, a, b: a * b, [Data((8192, 1)), Data((1, 8192))]),
    Workload("Adam, f32", adam, adam_data(2**25)),
    Workload("Black-Scholes, f32", black_scholes, option_data(2**26)),
    Workload("haversine, f64", haversine, [Data(2**24, "float64", -1.5, 1.5)] * 4),
    Workload("floor_divide, i64", lambda m, a, b: a // b, [Data(2**25, "int64", 1, 120)] * 2),
]

REDUCTIONS = [
    Workload(
        f"sum((a - b)**2), {name}",
        lambda m, a, b, axis=axis: m.sum((a - b) * (a - b), axis),
        [SQUARE] * 2,
        reduces=True,
    )
    for name, axis in (("all", None), ("axis 0", 0), ("axis 1", 1))
]

OTHER_DTYPES = [
    Workload(
        "a * conj(b) * exp(1j * phase), c64",
        lambda m, a, b, phase: a * m.conj(b) * m.exp(1j * phase),
        [Data(2**25, "complex64")] * 2 + [Data(2**25)],
    ),
    Workload(
        "scale, clip, bf16 to float8",
        lambda m, x: m.to_float8(m.clip(x * 128.0, -448.0, 448.0)),
        [Data(2**28, "bfloat16")],
    ),
]

ARITHMETIC = [
    Workload("abs(x) ** 2.2, f16", lambda m, x: m.abs(x) ** 2.2, [Data(2**27, "float16")]),
    Workload(
        "exp(x) * log1p(abs(x)), f64",
        lambda m, x: m.exp(x) * m.log1p(m.abs(x)),
        [Data(2**25, "float64")],
    ),
]

SMALL = [
    Workload("add, 1,024 f32", add, [Data(1024)] * 2),
    Workload("Adam, 1,024 f32", adam, adam_data(1024)),
]
