"""Wrote kernels-v3.pickle. It is kept to say what is inside."""

import pickle
from pathlib import Path

import numpy as np

import rtckern as rk


def centred(x, axis=1):
    return x - np.max(x, axis, keepdims=True)


def main():
    table, inner = np.float32([1, 2, 3, 4]), rk.fuse("v * index(0)")
    cube = rk.define("stored_cube", "x", "x * x * x", grads={"x": "3 * x * x"})
    kernels = {
        "function": rk.fuse(centred),
        "lambda": rk.fuse(lambda x, v: centred(x) * table + inner(v)),
        "text": rk.fuse("x[1:] += y[:-1]"),
        "cube.grad": rk.fuse(lambda x: cube(x)[::-1]).grad(),
    }
    Path(__file__).with_name("kernels-v3.pickle").write_bytes(pickle.dumps(kernels))


if __name__ == "__main__":
    main()
