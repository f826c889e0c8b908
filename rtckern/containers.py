"""Containers that hold more than their numbers say, and so cannot be read as plain arrays."""

import sys
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue, Error
from rtckern.limits import MAX_DIMENSIONS

_PLAIN = frozenset((bool, int, float, complex, np.ndarray))
_NUMBA_ARRAYS = "numba.cuda.cudadrv.devicearray"


def is_instance(value: Any, module: str, class_name: str) -> bool:
    """Without importing the module."""
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def host_array(value: Any) -> np.ndarray[Any, Any]:
    """What NumPy makes of `value`, unless that would drop a mask or units."""
    refuse_lossy(value)
    if _NUMBA_ARRAYS in sys.modules and _has_unified_memory(value):
        sys.modules["numba.cuda"].synchronize()
    try:
        return np.asarray(value)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        message = f"a {type(value).__name__} does not convert to an array: {error}"
        if isinstance(value, list | tuple) and any(hasattr(it, "__dlpack__") for it in value):
            message = (
                f"a {type(value).__name__} of arrays is read as one host array, and this one "
                f"cannot be ({error}); stack them, or use the kernel's foreach"
            )
        raise (BadValue if isinstance(error, ValueError) else BadType)(message) from None


def refuse_lossy(value: Any, depth: int = 0) -> None:
    kind = type(value)
    if kind in _PLAIN or depth > MAX_DIMENSIONS:
        return
    if isinstance(value, list | tuple):
        for item in () if _PLAIN.issuperset(map(type, value)) else value:
            refuse_lossy(item, depth + 1)
    elif is_instance(value, "numpy.ma", "MaskedArray"):
        raise BadType("a masked array would lose its mask; pass its .filled() or .data")
    elif is_instance(value, "xarray", "DataArray") or is_instance(value, "xarray", "Variable"):
        refuse_lossy(value.data, depth + 1)
    elif hasattr(kind, "units") or hasattr(kind, "unit"):
        raise BadType(f"a {kind.__name__} would lose its units; convert it, and pass its numbers")
    elif isinstance(value, np.ndarray) and kind.__array_ufunc__ is not np.ndarray.__array_ufunc__:
        raise BadType(
            f"a {kind.__name__} has arithmetic of its own, which a kernel would not follow; "
            "if only its numbers matter, pass np.asarray() of it"
        )


def _has_unified_memory(value: Any, depth: int = 0) -> bool:
    """Whether it holds a managed or mapped array of Numba's, which a GPU may still be writing."""
    if not isinstance(value, list | tuple):
        return any(
            is_instance(value, _NUMBA_ARRAYS, f"{it}NDArray") for it in ("Managed", "Mapped")
        )
    if depth > MAX_DIMENSIONS or _PLAIN.issuperset(map(type, value)):
        return False
    return any(_has_unified_memory(item, depth + 1) for item in value)
