"""Functions of sliding windows."""

from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from rtckern.errors import BadValue
from rtckern.frontend.library.common import Functions, array, op, require, standing_for
from rtckern.frontend.python.flow import current_flow

FUNCTIONS: Functions = {}

numpys = standing_for(FUNCTIONS)


@numpys
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    return current_flow().in_trace(_convolved)(*_vectors(a, v), mode)


@numpys
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    return current_flow().in_trace(_correlated)(*_vectors(a, v), mode)


def _convolved(signal: Any, weights: Any, mode: str) -> Any:
    if weights.size > signal.size:
        return _slid(weights, signal[::-1], mode)
    return _slid(signal, weights[::-1], mode)


def _correlated(signal: Any, weights: Any, mode: str) -> Any:
    if weights.size > signal.size:
        return _slid(weights.conj(), signal, mode)[::-1].copy()
    return _slid(signal, weights.conj(), mode)


def _vectors(*given: Any) -> list[Any]:
    vectors = [vector if vector.ndim else vector[None] for vector in map(array, given)]
    for vector in vectors:
        error = BadValue("convolve and correlate take vectors that are not empty")
        require(vector.ndim == 1 and vector.size > 0, error)
    dtype = np.result_type(*vectors)
    return [vector.astype(dtype, copy=False) for vector in vectors]


def _slid(signal: Any, weights: Any, mode: str) -> Any:
    width = weights.size
    margins = {
        "valid": (0, 0),
        "same": (width // 2, (width - 1) // 2),
        "full": (width - 1, width - 1),
    }
    if mode not in margins:
        raise BadValue(f"the mode {mode!r} is none of {', '.join(margins)}")

    def windows(vector: Any) -> Any:
        return stride_tricks.sliding_window_view(np.pad(vector, margins[mode]), width)

    # NumPy leaves out the terms beyond the ends, so an infinite weight must not meet a 0 there.
    is_inside = windows(op("ones", signal.size, bool))
    terms = np.where(is_inside, windows(signal) * weights, signal.dtype.type(0))
    return terms.any(axis=-1) if terms.dtype == bool else terms.sum(axis=-1, dtype=terms.dtype)


@standing_for(FUNCTIONS, stride_tricks)
def as_strided(
    x: Any, shape: Any = None, strides: Any = None, subok: bool = False, writeable: bool = True
) -> Any:
    if not x.flags.c_contiguous:
        raise BadValue("as_strided takes an array in C order here; pass np.ascontiguousarray(x)")
    return op(
        "as_strided",
        x,
        x.shape if shape is None else shape,
        x.strides if strides is None else strides,
    )
