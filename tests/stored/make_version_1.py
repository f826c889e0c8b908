"""Wrote more-kernels-v1.pickle, when run with release 32d15a8. It is kept to say what is inside."""

import pickle
from pathlib import Path

import numpy as np

import rtckern as rk

# Between them, these and their gradients have every internal op of version 1.
TEXTS = [
    "sum(a * b, axis=1)",
    "mean(a * a * b, axis=0, keepdims=True)",
    "mean(exp(a) * b)",
    "prod(a + b, axis=-1)",
    "amax(a * b, axis=0), amin(a * a, axis=(0, 1))",
    "a * b, sin(b)",
    "gelu(a + b) * erfcx(a) + digamma(b * b + 1)",
    "clip(a, b, None) * clip(a, None, b) + nan_to_num(a)",
    "f, w = modf(a * b); m, e = frexp(a); f * f + m",
    "where(a > 0, sqrt(a), 0) * b",
]


def layer(x, seed, scale=2.0):
    inner = rk.fuse("x * rand(seed)")
    return inner(x, seed) + np.float32(0.5) * inner(x, seed) + scale * rk.index(-1)


def main():
    kernels = {}
    for text in TEXTS:
        kernel = rk.fuse(text, args="a, b")
        kernels[text] = kernel, kernel.grad(), kernel.grad().grad(("a", "b"))

    helpers = "__device__ T cubed(T x) { return x * x * x; }"
    rk.define("triple_square", "x", "3 * x * x", grads={"x": "6 * x"})
    rk.define("cube", "x", "return cubed(x);", helpers=helpers, grads={"x": "triple_square(x)"})
    rk.define("low_byte", "n", "n & 255", dtype="uint8")
    kernels |= {
        "cube": rk.fuse("cube(x)"),
        "cube.grad": rk.fuse("cube(x)").grad(),
        "low_byte": rk.fuse("low_byte(n)"),
        "fills": rk.fuse("uniform(2, 5, seed=s), linear(1, 2, 10), eye()"),
        "rrelu.grad": rk.fuse("rrelu(x, lo, 0.5, True, seed=s)").grad("x"),
        "dropout.grad": rk.fuse("sum(dropout(x, seed=s), axis=0)").grad("x"),
        "scalars.grad": rk.fuse("a * index(0) + a").grad(),
        "sum.grad": rk.fuse("sum(a)").grad(),
        "inlined": rk.fuse(layer, fast_math=True),
        "inlined.grad": rk.fuse(lambda x, g: x - 0.5 * rk.fuse("x * x").grad()(x, g)),
    }
    Path(__file__).with_name("more-kernels-v1.pickle").write_bytes(pickle.dumps(kernels))


if __name__ == "__main__":
    main()
