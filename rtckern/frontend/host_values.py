"""Read host values as arrays, and refuse containers that hold more than their numbers say."""

import sys
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue, Error
from rtckern.util.imports import is_instance
from rtckern.util.pytree import leaves

_PLAIN = frozenset((bool, int, float, complex, np.ndarray))
_NUMBA_ARRAYS = "numba.cuda.cudadrv.devicearray"


def host_array(value: Any) -> np.ndarray[Any, Any]:
    """Convert a value as NumPy does, unless that would drop a mask or units."""
    refuse_lossy(value)
    if _NUMBA_ARRAYS in sys.modules and _has_unified_memory(value):
        sys.modules["numba.cuda"].synchronize()
    try:
        return np.asarray(value)
    except Error:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        message = f"a {type(value).__name__} does not convert to an array: {error}"
        if isinstance(value, list | tuple) and any(hasattr(item, "__dlpack__") for item in value):
            message = (
                f"a {type(value).__name__} of arrays is read as one host array, and this one "
                f"cannot be ({error}); stack them, or use the kernel's foreach"
            )
        raise (BadValue if isinstance(error, ValueError) else BadType)(message) from None


def refuse_lossy(value: Any) -> None:
    """Raise if reading `value` as a plain array would drop a mask, units or its own arithmetic."""
    for leaf in () if type(value) in _PLAIN else leaves(value, _PLAIN):
        kind = type(leaf)
        if is_instance(leaf, "numpy.ma", "MaskedArray"):
            raise BadType("a masked array would lose its mask; pass its .filled() or .data")
        if is_instance(leaf, "xarray", "DataArray") or is_instance(leaf, "xarray", "Variable"):
            refuse_lossy(leaf.data)
        elif hasattr(kind, "units") or hasattr(kind, "unit"):
            raise BadType(
                f"a {kind.__name__} would lose its units; convert it, and pass its numbers"
            )
        elif (
            isinstance(leaf, np.ndarray) and kind.__array_ufunc__ is not np.ndarray.__array_ufunc__
        ):
            raise BadType(
                f"a {kind.__name__} has arithmetic of its own, which a kernel would not follow; "
                "if only its numbers matter, pass np.asarray() of it"
            )


def _has_unified_memory(value: Any) -> bool:
    """Tell whether it holds a managed or mapped Numba array, which a GPU may still be writing."""
    return any(
        is_instance(leaf, _NUMBA_ARRAYS, name)
        for leaf in leaves(value, _PLAIN)
        for name in ("ManagedNDArray", "MappedNDArray")
    )
