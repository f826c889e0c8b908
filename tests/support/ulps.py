"""Measure an op's error over its whole domain, against its oracle."""

from typing import NamedTuple

import mpmath as mp
import numpy as np

import rtckern as rk
from tests.support.helpers import edge_values, ulp_distance
from tests.support.oracles import APPROXIMATE, call_of, to_float


class Worst(NamedTuple):
    ulps: float
    at: tuple[float, ...]
    absolute: float  # in epsilons, among the points where the op cancels and misses its ULP bound


def bound(name, dtype):
    return 1 if dtype.itemsize == 2 else APPROXIMATE[name].ulps[dtype.itemsize == 8]


def absolute_bound(name, dtype):
    return APPROXIMATE[name].absolute[dtype.itemsize == 8]


def points(name, dtype, count):
    """Every 16-bit float; else random bit patterns, everyday sizes, and the hard spots."""
    oracle, random = APPROXIMATE[name], np.random.default_rng(1)
    if dtype.itemsize == 2 and oracle.arity == 1:
        return [np.arange(1 << 16, dtype=np.uint16).view(dtype)]

    def draw():
        parts = [np.frombuffer(random.bytes(count // 4 * dtype.itemsize), dtype)]
        parts += [random.uniform(-size, size, count // 8) for size in (1, 4, 16, 120)]
        each = count // 4 // max(len(oracle.focus), 1)
        for spot in oracle.focus or (0,):
            parts.append(spot + random.choice([-1, 1], each) * 2 ** random.uniform(-30, 2, each))
        values = np.concatenate([part.astype(dtype) for part in parts])
        values[np.isnan(values)] = np.nan  # C leaves signalling NaNs unspecified
        return random.permutation(values)

    edges = np.meshgrid(*[edge_values(dtype)] * oracle.arity)
    with np.errstate(all="ignore"):
        return [np.concatenate([edge.ravel(), draw()]) for edge in edges]


def reference(name, operands):
    """In float64: from the wider type, or for float64 itself from mpmath."""
    oracle = APPROXIMATE[name]
    with np.errstate(all="ignore"), mp.workprec(160):
        wide = [operand.astype(np.float64) for operand in operands]
        expected = np.array(oracle.wide(*wide), np.float64)
        if operands[0].itemsize == 8 or name == "float_power":
            is_ordinary = np.all([np.isfinite(values) & (values != 0) for values in wide], axis=0)
            for n in np.flatnonzero(is_ordinary):
                expected[n] = to_float(
                    mp.mpmathify(oracle.exact(*(mp.mpf(values[n]) for values in wide)))
                )
    return expected


def measure(names, dtype, count, devices=(None,)):
    """The worst error of each op, on each device. They share one kernel, which saves compiles."""
    operands = {name: points(name, dtype, count) for name in names}
    length = min(len(operand[0]) for operand in operands.values())
    calls, arrays = [], []
    for name in names:
        operands[name] = [values[:length] for values in operands[name]]
        args = ", ".join(f"x{len(arrays) + n}" for n in range(len(operands[name])))
        calls.append(call_of(name, args))
        arrays += operands[name]
    kernel = rk.fuse(", ".join(calls) + ", x0")
    results = [kernel(*(rk.to_device(array, device) for array in arrays)) for device in devices]
    worst = {}
    for name, *actual in zip(names, *results, strict=False):
        expected = reference(name, operands[name])
        worst[name] = [
            _worst(name, operands[name], result.to_numpy(), expected) for result in actual
        ]
    return worst


def _worst(name, operands, actual, expected):
    oracle = APPROXIMATE[name]
    ulps, absolute = ulp_distance(actual, expected), 0.0
    if oracle.cancels:
        with np.errstate(all="ignore"):
            wide = [operand.astype(np.float64) for operand in operands]
            excused = (
                oracle.cancels(*wide) & (ulps > bound(name, actual.dtype)) & np.isfinite(expected)
            )
            error = np.abs(actual.astype(np.float64) - expected)
            if name == "log_sigmoid_backward":
                error /= np.abs(wide[0])
        epsilon = 2.0 ** (-52 if actual.itemsize == 8 else -23)
        if actual.itemsize > 2 or oracle.arity > 1:
            absolute = float(np.max(error[excused], initial=0) / epsilon)
            ulps = np.where(excused, 0, ulps)
    worst = int(np.argmax(ulps))
    return Worst(float(ulps[worst]), tuple(float(operand[worst]) for operand in operands), absolute)
