"""Views of a DeviceArray, which NumPy works out on an array that has only its geometry."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rtckern.adapters.buffer import Buffer, Role, array_at
from rtckern.adapters.view import numpy_at, spec_at
from rtckern.arrays.slicing import role_of_view
from rtckern.dtypes import DType
from rtckern.errors import our_class

# NumPy's functions that return nothing but views of their first argument, and read no element.
VIEW_FUNCTIONS = {
    getattr(np, name)
    for name in """array_split atleast_1d atleast_2d atleast_3d broadcast_to diagonal dsplit
        expand_dims flip fliplr flipud hsplit matrix_transpose moveaxis rollaxis rot90 split
        squeeze swapaxes transpose vsplit""".split()
} | {np.lib.stride_tricks.sliding_window_view}


def geometry_of(array: Buffer) -> np.ndarray[Any, Any]:
    """Return a NumPy array at the same address. Its elements must not be read or written."""
    return numpy_at(array._pointer, array._placement.spec)


def viewed(array: Buffer, change: Callable[[Any], Any], dtype: DType | None = None) -> Any:
    """Return the view, or the list of views, that `change` would make of a NumPy array.

    Without a `dtype` for the view, `change` gets plain bytes, since NumPy lacks some dtypes."""
    geometry, placement = geometry_of(array), array._placement
    try:
        result = change(geometry if dtype else geometry.view(f"V{geometry.itemsize}"))
    except (IndexError, ValueError, TypeError) as error:
        raise our_class(error)(str(error)) from None

    def on_device(view: np.ndarray[Any, Any]) -> Buffer:
        pointer = view.ctypes.data
        spec = spec_at(pointer, view.shape, view.strides, dtype or placement.spec.dtype)
        role = role_of_view(placement) if view.flags.writeable else Role.READ_ONLY
        base = array if array._base is None else array._base
        return array_at(type(array), pointer, spec, placement.device, array._block, base, role)

    return list(map(on_device, result)) if isinstance(result, list) else on_device(result)


def call_view_function(
    function: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    array, *others = args
    if function is np.flip and not array.ndim:  # NumPy would read the element
        return array[()]
    return viewed(array, functools.partial(_call_on, function, others, keywords))


def _call_on(function: Any, others: Sequence[Any], keywords: Mapping[str, Any], array: Any) -> Any:
    return function(array, *others, **keywords)
