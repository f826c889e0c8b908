"""An op's settings: the arguments that shape the kernel instead of being passed to it."""

import operator
from typing import Any

import numpy as np

from rtckern.errors import BadType, OutOfRange, shown
from rtckern.ir.dtypes import as_dtype, as_scalar
from rtckern.ir.op import Op
from rtckern.ir.shapes import as_list


def read_setting_of(op: Op, name: str, value: Any) -> Any:
    return None if value is None and name in op.options else read_setting(name, value)


def read_setting(name: str, value: Any) -> Any:
    """Return a setting's value in a canonical, hashable form."""
    if name == "dtype":
        return as_dtype(value)
    if name == "axis":
        return None if value is None else _read_axes(value)
    if name == "ord":
        return _read_order(value)
    try:
        return bool(value if isinstance(value, np.bool_) else operator.index(value))
    except TypeError:
        raise BadType(f"{name} must be True or False, not {shown(value)}") from None


def _read_order(value: Any) -> float | str | None:
    if value is None or (isinstance(value, str) and value == "fro"):
        return value
    if (
        isinstance(value, str)
        or np.iscomplexobj(as_scalar(value))
        or not hasattr(value, "__float__")
    ):
        raise BadType(f"ord must be a real number, 'fro' or None, not {shown(value)}")
    try:
        return float(value)
    except OverflowError:
        raise OutOfRange(f"ord is {shown(value)}, which no float holds") from None


def _read_axes(value: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, as_list(value)))
    except TypeError:
        raise BadType(
            f"axis must be an integer or a tuple of integers, not {shown(value)}"
        ) from None
