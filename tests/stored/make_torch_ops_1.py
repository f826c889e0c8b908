"""Wrote torch-ops-v1.json: the text that an exported program holds. It says what is inside."""

import json
from pathlib import Path

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx

import rtckern as rk


def texts_of(function, *tensors):
    """Of the last op."""
    nodes = make_fx(function, tracing_mode="symbolic")(*tensors).graph.nodes
    return [node.args[:2] for node in nodes if str(node.target).startswith("rtckern")][-1]


def main():
    rk.define("cube", "x", "x * x * x", grads={"x": "3 * x * x"})
    table, x = np.float32([1, 2, 3, 4]), torch.ones(5, 4, dtype=torch.float64)
    mixed = rk.fuse(lambda x, s, n, axis: (rk.cube(x)[::-1] * table * s + n, x.sum(axis)))
    square = rk.fuse("x * x")
    texts = {
        "mixed": texts_of(lambda x: mixed(x, 0.5, x.shape[0], 0, out_dtype="float32"), x),
        "write": texts_of(lambda x, y: square(x, out=y, accumulate=True), x, x.clone()),
        "vmap of grad": texts_of(torch.vmap(torch.func.grad(lambda x: square(x).sum())), x),
    }
    Path(__file__).with_name("torch-ops-v1.json").write_text(json.dumps(texts, indent=1) + "\n")


if __name__ == "__main__":
    main()
