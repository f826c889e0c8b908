"""Reductions and scans that skip NaN, or that begin with their identity."""

from typing import Any

import numpy as np

from rtckern.errors import BadValue
from rtckern.frontend.library.common import Functions, require, standing_for

FUNCTIONS: Functions = {}

numpys = standing_for(FUNCTIONS)


@numpys
def cumulative_sum(x: Any, /, **settings: Any) -> Any:
    return _scanned(np.cumsum, 0, x, **settings)


@numpys
def cumulative_prod(x: Any, /, **settings: Any) -> Any:
    return _scanned(np.cumprod, 1, x, **settings)


def _scanned(
    scan: Any,
    identity: int,
    x: Any,
    axis: Any = None,
    dtype: Any = None,
    include_initial: bool = False,
) -> Any:
    if axis is None and x.ndim > 1:
        raise BadValue("an array of several dimensions needs axis=")
    result = scan(x, axis, dtype)
    widths = [(0, 0)] * result.ndim
    widths[axis or 0] = 1, 0
    return np.pad(result, widths, constant_values=identity) if include_initial else result


def _without_nan(a: Any, value: Any) -> Any:
    return np.where(np.isnan(a), a.dtype.type(value), a) if a.dtype.kind in "fc" else a


def _require_a_number(a: Any, axis: Any) -> None:
    require(~np.isnan(a).all(axis).any(), ValueError("All-NaN slice encountered"))


@numpys
def nanprod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.prod(_without_nan(a, 1), axis, dtype, keepdims=keepdims)


@numpys
def nancumsum(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumsum(_without_nan(a, 0), axis, dtype)


@numpys
def nancumprod(a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return np.cumprod(_without_nan(a, 1), axis, dtype)


@numpys
def nanargmax(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    _require_a_number(a, axis)
    return np.argmax(_without_nan(a, -np.inf), axis, keepdims=keepdims)


@numpys
def nanargmin(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    _require_a_number(a, axis)
    return np.argmin(_without_nan(a, np.inf), axis, keepdims=keepdims)
