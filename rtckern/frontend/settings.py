"""An op's settings: the arguments that shape the kernel instead of being passed to it."""

import operator
from typing import Any

import numpy as np

from rtckern.dtypes import as_dtype
from rtckern.errors import BadType


def read_setting(name: str, value: Any) -> Any:
    """`value` in its one hashable form."""
    if name == "dtype":
        return as_dtype(value)
    if name == "axis":
        return None if value is None else _read_axes(value)
    try:
        return bool(value if isinstance(value, np.bool_) else operator.index(value))
    except TypeError:
        raise BadType(f"{name} must be True or False, not {value!r}") from None


def _read_axes(value: Any) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, value if isinstance(value, tuple | list) else [value]))
    except TypeError:
        raise BadType(f"axis must be an integer or a tuple of integers, not {value!r}") from None
