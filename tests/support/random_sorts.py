"""Random programs that mix sorts and scans with views, arithmetic, reductions and writes.

Their values are small whole numbers, infinities and NaNs, so every result is exact and has ties.
"""

import random

import numpy as np

_LENGTHS = 1, 2, 3, 5, 8, 17, 32, 33, 64, 100, 257, 1024, 1500, 4097, 8192, 8193, 20_000
_DTYPES = "f4 f4 f8 f2 i4 i8 u1 i2".split()
_MOST_ELEMENTS = 120_000

_SORTS = (
    "np.sort({x}, {axis})",
    "np.flip(np.sort({x}, {axis}), {axis})",
    "np.argsort({x}, {axis}, stable=True)",
    "np.flip(np.argsort({x}, {axis}, stable=True), {axis})",
    "np.take_along_axis({x}, np.argsort(np.abs({x}), {axis}, stable=True), {axis})",
    "np.lexsort(({x}, {x} > 0), {axis})",
    "np.partition({x}, {rank}, {axis})[{before}{rank}]",
    "np.sort({x}, {axis})[{before}{part}]",
    "np.argsort({x}, {axis}, stable=True)[{before}{part}]",
    "np.median({x}, {axis}, keepdims=True)",
    "{x} > np.nanmedian({x}, {axis}, keepdims=True)",
    "np.nanquantile({x}, {share}, {axis}, method='lower')",
    "np.quantile({x}, [0.1, {share}], {axis}, method='nearest')[1]",
    "np.maximum.accumulate({x}, {axis})",
    "np.fmin.accumulate({x}, {axis})",
)
_OTHERS = (
    "{x}.T",
    "{x}[{before}{part}]",
    "np.roll({x}, {rank}, {axis})",
    "np.concatenate([{x}, {x}[{before}{part}]], {axis})",
    "np.where({x} > 2, {x}, np.flip({x}, {axis}))",
    "np.minimum({x}, np.nanmax({x}, {axis}, keepdims=True))",
    "np.cumsum({x} > 0, {axis})",
    "{x}.reshape(-1)",
)
_WRITES = "{x}[{before}{part}].sort({axis})", "{x}[{before}{part}] = 1"


def random_sorting(seed):
    """Return a function's source, and its argument."""
    choices = random.Random(seed)
    x = _random_array(choices)
    lines, scope, names = [], {"np": np, "x": x.copy()}, ["x"]
    for number in range(choices.randint(2, 5)):
        source = choices.choice(names[-2:])
        fields = _fields(choices, source, scope[source].shape)
        if choices.random() < 0.15:
            exec(line := choices.choice(_WRITES).format(**fields), scope)
        else:
            pattern = choices.choice(_SORTS if choices.random() < 0.65 else _OTHERS)
            exec(line := f"v{number} = {pattern.format(**fields)}", scope)
            value = scope[f"v{number}"]
            if np.ndim(value) and value.dtype != bool:
                names.append(f"v{number}")
        lines.append(line)
    results = [name for name in scope if name[0] == "v" and choices.random() < 0.4]
    lines.append(f"return [{', '.join([*results, names[-1]])}]")
    return "def function(x):\n" + "".join(f"    {line}\n" for line in lines), x


def _random_array(choices):
    shape = [choices.choice(_LENGTHS)]
    for _ in range(choices.randrange(3)):
        shape.append(min(choices.choice(_LENGTHS[:11]), _MOST_ELEMENTS // np.prod(shape)))
    choices.shuffle(shape)
    numbers, dtype = np.random.default_rng(choices.getrandbits(32)), choices.choice(_DTYPES)
    x = numbers.integers(-5, choices.choice([5, 250]), shape).astype(dtype)
    if x.dtype.kind == "f" and choices.random() < 0.5:
        x[numbers.random(shape) < 0.02] = choices.choice([np.nan, np.inf, -np.inf])
    return x


def _fields(choices, name, shape):
    axis = choices.randrange(len(shape))
    rank, few = choices.randrange(shape[axis]), choices.randint(1, 9)
    parts = f":{few}", f"-{few}:", f"{rank}:", f"{rank}::-1", f":-{few + 1}:-1", f"::{few}"
    return {
        "x": name,
        "axis": axis,
        "before": ":, " * axis,
        "rank": rank,
        "part": choices.choice(parts),
        "share": choices.choice([0, 0.25, 0.5, 0.9, 1]),
    }
