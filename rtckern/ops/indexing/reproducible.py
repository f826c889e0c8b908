"""Scatters whose sums of floats have the same bits on every run.

Atomic additions come in any order, and only those of integers give the same sum in each. So a
first scatter finds the largest exponent at each position. The terms are then added in fixed point
at that scale, which keeps more bits than their own dtype has.
"""

import math
from typing import Any

import numpy as np

from rtckern.ir.dtypes import FLOAT64, INT32, INT64
from rtckern.ir.primitives import Combine
from rtckern.ops.array import Array
from rtckern.ops.indexing.movement import gathered, scattered
from rtckern.util.integers import divide_up

_NO_EXPONENT = -(1 << 20)  # less than any float's


_SUM_BITS = 62


_GUARD_BITS = 6


def reproducible_add(target: Array, positions: Array, terms: Array) -> Array:
    if target.dtype.kind == "c":
        real, imag = (
            reproducible_add(target.op(part), positions, terms.op(part))
            for part in ("real", "imag")
        )
        return real.op("complex", imag)
    wide = terms.as_dtype(FLOAT64)
    is_finite = wide.op("isfinite")
    # Infinities and NaN give the same sum in any order.
    start = scattered(target, is_finite.where(-1, positions), terms, Combine.ADD)

    counts = is_finite & (wide != 0)
    positions, wide = counts.where(positions, -1), counts.where(wide, 0)
    unset = target.lift(np.int32(_NO_EXPONENT)).broadcast_to(target.shape)
    scales = scattered(unset, positions, wide.op("exponent"), Combine.MAX)
    own_scale = gathered(scales.reshape([scales.size]), positions.shape, [positions.op("max", 0)])
    precision = np.finfo(target.dtype.widened.numpy).nmant + _GUARD_BITS
    total = _fixed_point_sum(target.shape, positions, wide.op("ldexp", -own_scale), precision)
    result = start.as_dtype(FLOAT64) + total.op("ldexp", scales)
    return (scales == _NO_EXPONENT).where(start, result.as_dtype(target.dtype))


def _fixed_point_sum(shape: Any, positions: Array, fractions: Array, precision: int) -> Array:
    """Add up numbers in (-1, 1), to `precision` bits or more, as digits whose sums fit int64."""
    bits = _SUM_BITS - math.prod(positions.shape).bit_length()
    shift, zeros = fractions.number(bits).astype(INT32), fractions.lift(np.int64(0))
    sums = []
    for _ in range(divide_up(precision, bits)):
        scaled = fractions.op("ldexp", shift)
        digits = scaled.op("rint")
        fractions = scaled - digits
        sums.append(
            scattered(zeros.broadcast_to(shape), positions, digits.astype(INT64), Combine.ADD)
        )
    total = fractions.lift(0.0)
    for digits in reversed(sums):
        total = (total + digits.astype(FLOAT64)).op("ldexp", -shift)
    return total
