"""Find the adapter for an operand. No library is imported that the user has not imported."""

import sys
from typing import Any

import numpy as np

from rtckern.adapters.buffer import DeviceBuffer
from rtckern.adapters.numpy_arrays import NUMPY
from rtckern.adapters.own_arrays import own_library
from rtckern.adapters.protocols import view_cuda_interface, view_dlpack
from rtckern.adapters.view import Library, View
from rtckern.errors import BadType, BadValue
from rtckern.forking import imported

_ADAPTERS = (
    ("torch", "Tensor", "rtckern.adapters.torch_tensors"),
    ("cupy", "ndarray", "rtckern.adapters.cupy_arrays"),
    ("jax", "Array", "rtckern.adapters.jax_arrays"),
)


def library_of(array: Any) -> Library | None:
    if isinstance(array, DeviceBuffer):
        return own_library(type(array))
    if isinstance(array, np.ndarray):
        return NUMPY
    for module, class_name, adapter in _ADAPTERS:
        if is_instance(array, module, class_name):
            return imported(adapter).LIBRARY
    return None


def is_instance(value: Any, module: str, class_name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), class_name, ()))


def view_of(array: Any) -> View:
    if (library := library_of(array)) is not None:
        return library.view(array)
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        return view_cuda_interface(array, interface)
    if hasattr(array, "__dlpack__"):
        return view_dlpack(array)
    if isinstance(array, str | bytes | dict | set) or array is None:
        raise BadType(f"a {type(array).__name__} is neither an array nor a number")
    try:
        view = NUMPY.view(np.asarray(array))
    except BadType as error:
        raise BadType(f"a {type(array).__name__} does not convert to numbers: {error}") from None
    except ValueError as error:
        raise BadValue(f"it does not convert to an array: {error}") from None
    view.read_only = f"a {type(array).__name__}, which cannot be written in place"
    return view
