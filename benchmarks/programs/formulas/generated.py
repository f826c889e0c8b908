"""Seeded random formulas: a few steps along rows, of the kinds that real ones are made of."""

import random

from benchmarks.programs.formulas.declare import Formula, normal
from benchmarks.programs.formulas.parts import (
    blocks_of,
    log_softmax,
    rms_scaled,
    silu,
    softmax,
    standardised,
)
from benchmarks.programs.rows import ALONG, widened


def _halves(m, t):
    half = t.shape[-1] // 2
    return t[..., :half], t[..., half:]


def _gated(m, t):
    gate, value = _halves(m, t)
    return silu(m, gate) * value


def _turned(m, t):
    first, second = _halves(m, t)
    return 0.6 * t + 0.8 * m.concatenate([-second, first], axis=-1)


def _pairs_turned(m, t):
    even, odd = t[..., 0::2], t[..., 1::2]
    return m.reshape(m.stack([0.6 * even - 0.8 * odd, 0.8 * even + 0.6 * odd], axis=-1), t.shape)


def _with_sink(m, t):
    return softmax(m, m.concatenate([t, 0 * t[..., :1] + 1], axis=-1))[..., :-1] * t.shape[-1]


def _block_scaled(m, t):
    blocks = blocks_of(m, t, 32)
    return m.reshape(blocks / (m.amax(m.abs(blocks), **ALONG) + 1), t.shape)


def _iterated(m, t):
    return m.fori_loop(0, 3, lambda _, y: 0.5 * (y + t / (1 + y * y)), 0 * t)


# Each keeps its values near 1, so that a chain of them is well conditioned.
_REDUCING = [
    rms_scaled,
    standardised,
    _with_sink,
    _block_scaled,
    lambda m, t: softmax(m, t / 2) * t.shape[-1],
    lambda m, t: log_softmax(m, t) / 8,
    lambda m, t: (t - m.amin(t, **ALONG)) / 4,
    lambda m, t: m.cumsum(t, axis=-1) / t.shape[-1] ** 0.5,
]
_OTHERS = [
    _gated,
    _turned,
    _pairs_turned,
    _iterated,
    silu,
    lambda m, t: m.tanh(t),
    lambda m, t: t[..., 0::2] + t[..., 1::2],
    lambda m, t: t - 0.5 * m.roll(t, 1, -1),
    lambda m, t: m.swapaxes(t, 0, 1),
]
_ENDINGS = [
    lambda m, t, like: m.astype(t, like.dtype),
    lambda m, t, like: m.astype(t, like.dtype),
    lambda m, t, like: m.astype(t[..., 1:] - t[..., :-1], like.dtype),
    lambda m, t, like: m.mean(t * t, axis=-1),
    lambda m, t, like: m.mean(t * t, axis=(0, 1)),
]
_WIDTHS = 256, 768, 1024, 2560, 4096
_ELEMENTS = 1 << 27


def random_formula(seed, most_steps=3):
    chance = random.Random(seed)
    steps = [chance.choice(_REDUCING)]
    steps += (chance.choice(_REDUCING + _OTHERS) for _ in range(chance.randrange(most_steps)))
    chance.shuffle(steps)
    ending, width = chance.choice(_ENDINGS), chance.choice(_WIDTHS)
    dtype = chance.choice(["bfloat16", "float32"])

    def function(m, x: normal("b 24 d", dtype), w: normal("d", dtype)):
        t = widened(m, x) * (1 + 0.1 * widened(m, w))
        for step in steps:
            t = step(m, t)
        return ending(m, t, x)

    function.__name__ = f"random_{seed}"
    return Formula(function, {"b": _ELEMENTS // (24 * width), "d": (width,)}, (), False)


FORMULAS = [random_formula(seed) for seed in range(16)]
