"""Views of a DeviceArray, which NumPy works out on an array that has only its geometry."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rtckern.arrays.slicing import role_of_view, view_at
from rtckern.errors import our_class
from rtckern.ir.dtypes import DType
from rtckern.runtime.memory.buffer import Buffer, Placement, Role
from rtckern.runtime.view import numpy_at, spec_at

# NumPy's functions that return nothing but views of their first argument, and read no element.
VIEW_FUNCTIONS = {
    getattr(np, name)
    for name in """array_split atleast_1d atleast_2d atleast_3d broadcast_to diagonal dsplit
        expand_dims flip fliplr flipud hsplit matrix_transpose moveaxis rollaxis rot90 split
        squeeze swapaxes transpose vsplit""".split()
} | {np.lib.stride_tricks.sliding_window_view}

_ANY_ADDRESS = 1 << 48


def geometry_of(array: Buffer) -> np.ndarray[Any, Any]:
    """Return a NumPy array at the same address. Its elements must not be read or written."""
    return numpy_at(array._pointer, array._placement.spec)


def viewed(array: Buffer, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Return the view, or the list of views, that `function` would make of a NumPy array."""
    if function is np.flip and not array._placement.spec.shape:  # NumPy would read the element
        return array[()]  # type: ignore[index]
    are_plain = all(map(_is_plain, (*args, *keywords.values())))
    find = _places if are_plain else _places.__wrapped__
    places = find(array._placement, function, *args, **keywords)
    if isinstance(places, list):
        return [view_at(array, *place) for place in places]
    return view_at(array, *places)


def as_other_dtype(array: Buffer, dtype: DType) -> Any:
    return view_at(array, *_places(array._placement, _with_itemsize, dtype))


def _with_itemsize(geometry: np.ndarray[Any, Any], dtype: DType) -> np.ndarray[Any, Any]:
    return geometry.view(f"V{dtype.itemsize}")


@functools.lru_cache(maxsize=1024)
def _places(whole: Placement, function: Callable[..., Any], *args: Any, **keywords: Any) -> Any:
    """Return each view's offset in bytes, and its placement."""
    start, dtype = _ANY_ADDRESS + whole.spec.misalignment, whole.spec.dtype
    geometry = numpy_at(start, whole.spec)
    if function in (np.real, np.imag):
        dtype = dtype.real
    else:  # NumPy lacks some of our dtypes
        geometry = _with_itemsize(geometry, dtype)
        dtype = args[0] if function is _with_itemsize else dtype
    try:
        result = function(geometry, *args, **keywords)
    except (IndexError, ValueError, TypeError) as error:
        raise our_class(error)(str(error)) from None

    def place(view: np.ndarray[Any, Any]) -> tuple[int, Placement]:
        spec = spec_at(view.ctypes.data, view.shape, view.strides, dtype)
        role = role_of_view(whole) if view.flags.writeable else Role.READ_ONLY
        return view.ctypes.data - start, Placement.of(spec, whole.device, role)

    return list(map(place, result)) if isinstance(result, list) else place(result)


def _is_plain(value: Any) -> bool:
    """Tell whether an argument is safe as a cache key. A float is not, because 2.0 equals 2."""
    if type(value) is tuple:
        return all(type(item) is int for item in value)
    return value is None or value is False or type(value) is int
