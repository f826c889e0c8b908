"""Wrote kernels-v2.pickle. It is kept to say what is inside."""

import pickle
from pathlib import Path

import numpy as np

import rtckern as rk
from tests.support.norms import softmax


def main():
    table, inner = np.float32([1, 2, 3, 4]), rk.fuse("v * index(0)")
    rk.define("triple_square", "x", "3 * x * x", grads={"x": "6 * x"})
    rk.define("cube", "x", "x * x * x", grads={"x": "triple_square(x)"})
    kernels = {
        "centred": rk.fuse("((x - mean(x, 1, keepdims=True)) / x.shape[0]).astype(w.dtype)"),
        "constants": rk.fuse(lambda x, v: x * table + inner(v) + np.float16(0.5)),
        "dropout.grad": rk.fuse("dropout(x, p, seed=s)").grad("x"),
        "cube.grad": rk.fuse("cube(x)").grad(),
        "softmax.grad": rk.fuse(softmax).grad("x"),
    }
    Path(__file__).with_name("kernels-v2.pickle").write_bytes(pickle.dumps(kernels))


if __name__ == "__main__":
    main()
