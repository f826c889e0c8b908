"""Samples for sorts, with ties and every awkward value, and a check of a function against NumPy."""

import warnings

import numpy as np

import rtckern as rk
from rtckern.util.pytree import leaves
from tests.support.helpers import assert_same, edge_values, launches_of, on_device, sample


def awkward(shape, dtype, seed=0):
    """Random values, a third of which are zeros of both signs, extremes, infinities or NaNs."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "c":
        parts = random.choice([0.0, -0.0, 1, 2, -3, np.inf, np.nan], (*shape, 2))
        return parts.astype(f"f{dtype.itemsize // 2}").view(dtype)[..., 0]
    with np.errstate(all="ignore"):
        edges = edge_values(dtype)
        edges = np.concatenate([edges, -edges[-1:]]) if dtype.kind == "f" else edges
    is_edge = random.random(shape) < 1 / 3
    return np.where(is_edge, random.choice(edges, shape), sample(shape, dtype, seed))


def check(function, *arrays, signed_zeros=True, reference=None):
    """Check that a function gives NumPy's results when it is fused, and return its kernel."""
    kernel = rk.fuse(function)
    actual = kernel(*map(on_device, arrays))
    with warnings.catch_warnings(action="ignore"):
        expected = (reference or function)(*arrays)
    for result, wanted in zip(leaves(actual), leaves(expected), strict=True):
        assert_same(result, wanted, signed_zeros=signed_zeros)
    return kernel


def loops_of(kernel, *arrays):
    return [launch.layout.loop.template for launch in launches_of(kernel, *arrays)]


def top_of(x, k, axis=-1, largest=True):
    """What rk.topk gives, from NumPy's stable sort."""
    order = np.argsort(x, axis, stable=True)
    if largest:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis)
    positions = order.take(range(k), axis)
    return np.take_along_axis(x, positions, axis), positions


# One function for each way that a sort can run, given rows that are short and rows that are long.
EACH_WAY = {
    "rows": lambda x: np.sort(x * 2) + 1,
    "columns": lambda x: np.argsort(x, axis=0, stable=True),
    "flattened": lambda x: np.sort(x, axis=None),
    "top": lambda x: np.sort(x)[:, -2:],
    "median": lambda x: x - np.median(x, axis=1, keepdims=True),
    "scan": lambda x: np.maximum.accumulate(x, axis=1),
}
