"""Fit a host scalar to the dtype in which a kernel takes it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import our_class
from rtckern.ir.dtypes import DType
from rtckern.ir.node import Node
from rtckern.ir.printer import describe

_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least double that rounds to infinity
_PHILOX_KEY_STEPS = np.outer(np.arange(10), [0x9E3779B9, 0xBB67AE85]).astype(np.uint32)

# It raises OverflowError or ValueError, and `fitted` names the operand.
Fit = Callable[[Any, DType], Any]


class HostArgument(NamedTuple):
    """A host scalar that becomes a launch argument."""

    node: Node
    dtype: DType
    fit: Fit
    fit_to: DType


def fitted(argument: HostArgument, value: Any) -> Any:
    try:
        return argument.fit(value, argument.fit_to)
    except (OverflowError, ValueError) as error:
        name = describe(argument.node)
        shown = f"{value}" if abs(value) < 1e30 else "too large"
        subject = name if name == shown else f"{name[:100]} is {shown}"
        raise our_class(error)(f"the scalar {subject}: {error}") from None


def exactly(value: Any, dtype: DType) -> Any:
    if dtype.kind == "f":
        value = float(value)
        overflows = dtype.itemsize < 8 and abs(value) >= _FLOAT32_OVERFLOW
        return math.copysign(math.inf, value) if overflows else value
    if dtype.kind == "c":
        with np.errstate(all="ignore"):
            return dtype.numpy.type(value)
    if dtype.kind == "b":
        return bool(value)
    if side(value, dtype):
        raise OverflowError(f"it lies outside {dtype}; convert the array to a wider dtype")
    return int(value)


def as_exponent(value: Any, dtype: DType) -> Any:
    if value < 0:
        raise ValueError("integers cannot be raised to a negative power; make one of them a float")
    return exactly(value, dtype)


def as_philox_keys(value: Any, dtype: DType) -> Any:
    """Expand a seed to its keys, as `keys_of` in the templates does."""
    return np.frombuffer(exactly(value, dtype).to_bytes(8, "little"), "<u4") + _PHILOX_KEY_STEPS


def just_below(value: Any, dtype: DType) -> float:
    with np.errstate(all="ignore"):
        rounded, lower = np.array([float(value), dtype.bounds[0]], dtype.numpy)
        return float(np.nextafter(rounded, lower))


def as_lower_bound(value: Any, dtype: DType) -> Any:
    return exactly(max(value, dtype.bounds[0]), dtype)


def as_upper_bound(value: Any, dtype: DType) -> Any:
    return exactly(min(value, dtype.bounds[1]), dtype)


def clamped(value: Any, dtype: DType) -> Any:
    return as_upper_bound(max(value, dtype.bounds[0]), dtype)


def side(value: Any, dtype: DType) -> int:
    """Return -1 or 1 if an integer lies below or above the dtype's range, and else 0."""
    least, greatest = dtype.bounds
    return -1 if value < least else 1 if value > greatest else 0


def round_to_odd(value: float) -> float:
    """Return a float32 that rounds to any narrower float just as `value` itself would."""
    with np.errstate(all="ignore"):
        near = np.float32(value)
    if float(near) != value and not near.view(np.uint32) & 1:
        near = np.nextafter(near, np.float32(math.copysign(math.inf, value - float(near))))
    return float(near)
