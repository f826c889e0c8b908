"""Seeded random programs of work along rows. They compute in integers, so every bit is NumPy's."""

import random

import numpy as np

# Each takes `t` to another array of three axes. `n` is the length of its rows, `k` a small number,
# and `p` divides `n`.
_STEPS = [
    "t - t.max(-1, keepdims=True)",
    "t + t.sum(-1, keepdims=True) % 5",
    "t * (t.argmin(-1, keepdims=True) % 3)",
    "t - t.min((1, 2), keepdims=True)",
    "t - t.max(1, keepdims=True)",
    "t + t.sum(0) % 3",
    "t.cumsum(-1) % 7",
    "np.flip(np.flip(t, -1).cumsum(-1), -1) % 7",
    "np.concatenate([t[..., :1], t.cumsum(-1)[..., :-1]], -1) % 7",
    "t.cumsum(1) % 7",
    "(t % 3).cumsum(-1, t.dtype)",
    "t[..., : n // 2] - t[..., n - n // 2 :]",
    "t[..., 0 : n - 1 : 2] * t[..., 1::2]",
    "t[..., k:] - t[..., :-k]",
    "t[..., k:]",
    "t[..., k : n - 5]",
    "np.pad(t, ((0, 0), (0, 0), (k, 6)), 'edge')",
    "t[..., : n // p]",
    "np.concatenate([t, -t], -1)",
    "np.concatenate([t[..., :k], t], -1)",
    "np.concatenate([t, t.max(-1, keepdims=True)], -1)",
    "np.concatenate([t[..., n // p :], t[..., : n // p] + 1], -1)",
    "np.concatenate([t, t + 1], 0)",
    "np.stack([t, 1 - t], -1).reshape(*t.shape[:2], -1)",
    "np.pad(t, ((0, 0), (0, 0), (k, 1)))",
    "np.roll(t, k, -1) + t",
    "t[..., ::-1]",
    "t[::-1]",
    "t[:, 1:] if t.shape[1] > 1 else t",
    "t.swapaxes(0, 1)",
    "t.swapaxes(1, 2)",
    "t.reshape(len(t), -1, p)",
    "t.reshape(len(t), 1, -1)",
    "t.reshape(-1, n // p, p).max(-1).reshape(*t.shape[:2], -1)",
    "(t.reshape(-1, p) - t.reshape(-1, p).min(-1, keepdims=True)).reshape(t.shape)",
    "np.take_along_axis(t, t % n, -1)",
    "t + np.arange(n) % 3",
]
_RESULTS = [
    "t",
    "t",
    "t.astype(np.int8)",
    "t.sum(-1)",
    "t.argmax(-1)",
    "t.sum((0, 1))",
    "t.max(1)",
    "t.sum((0, 2))",
    "t.sum()",
    "np.stack([t.min(-1), t.max(-1)], -1)",
]
_WIDTHS = 12, 30, 64, 96, 128, 257, 512, 1026, 4096, 20480


def random_rows(seed):
    """Return a function's source and its operand. The steps run as they are chosen, for their
    sizes."""
    chance = random.Random(seed)
    shape = chance.choice([1, 2, 5]), chance.choice([1, 3, 4, 32]), chance.choice(_WIDTHS)
    x = np.random.default_rng(seed).integers(-3, 4, shape).astype(chance.choice(["i2", "i4", "i8"]))
    t, lines, results = x, [], []
    for number in range(chance.randint(2, 5)):
        n = t.shape[-1]
        if n < 8:
            break
        sizes = {"n": n, "k": chance.choice([1, 1, 2, 5])}
        sizes["p"] = chance.choice([p for p in (1, 2, 4, 16, 32, 128) if n % p == 0][-3:])
        step = chance.choice(_STEPS[:11] if number == 0 or chance.random() < 0.3 else _STEPS)
        t = eval(step, {"np": np, "t": t, **sizes})
        lines += [f"{name} = {size}" for name, size in sizes.items()] + [f"t = {step}"]
        if chance.random() < 0.2:
            results.append(f"r{number}")
            lines.append(f"r{number} = {chance.choice(_RESULTS)}")
    results += [chance.choice(_RESULTS), "x[0, 0, 0]"]
    return "; ".join(["t = x", *lines, f"return ({', '.join(results)},)"]), x
