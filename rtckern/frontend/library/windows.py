"""Functions of sliding windows."""

from typing import Any

import numpy as np
from numpy.lib import stride_tricks

from rtckern.errors import BadValue
from rtckern.frontend.library.common import Functions, array, op, standing_for

FUNCTIONS: Functions = {}

numpys = standing_for(FUNCTIONS)


@numpys
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    signal, weights = _vectors(a, v)
    if weights.size > signal.size:
        signal, weights = weights, signal
    return _slid(signal, weights[::-1], mode)


@numpys
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    signal, weights = _vectors(a, v)
    weights = weights.conj()
    return (
        _slid(weights, signal, mode)[::-1].copy()
        if weights.size > signal.size
        else _slid(signal, weights, mode)
    )


def _vectors(*given: Any) -> list[Any]:
    vectors = [vector if vector.ndim else vector[None] for vector in map(array, given)]
    if any(vector.ndim != 1 or not vector.size for vector in vectors):
        raise BadValue("convolve and correlate take vectors that are not empty")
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
