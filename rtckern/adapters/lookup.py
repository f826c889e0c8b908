"""Find the adapter for an operand. No library is imported that the user has not imported."""

from typing import Any

import numpy as np

from rtckern.adapters.buffer import DeviceBuffer
from rtckern.adapters.numpy_arrays import NUMPY
from rtckern.adapters.own_arrays import own_library
from rtckern.adapters.protocols import view_cuda_interface, view_dlpack, view_unified
from rtckern.adapters.view import Library, View, launch_stream
from rtckern.containers import host_array, is_instance, refuse_lossy
from rtckern.errors import BadType
from rtckern.forking import imported
from rtckern.shapes import is_sequence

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


def view_of(array: Any) -> View:
    """Managed and mapped memory counts as the host's, once the GPU has finished with it."""
    if (unified := view_unified(array)) and unified.device:
        unified.device.wait_for(launch_stream(unified))
    if (library := library_of(array)) is not None:
        return library.view(array)
    if not is_sequence(array):
        refuse_lossy(array)  # a wrapper may pass on the protocols of the array in it
    if (interface := getattr(array, "__cuda_array_interface__", None)) is not None:
        return view_cuda_interface(array, interface)
    if hasattr(array, "__dlpack__"):
        return view_dlpack(array)
    if isinstance(array, str | bytes | dict | set) or array is None:
        raise BadType(f"a {type(array).__name__} is neither an array nor a number")
    values = host_array(array)
    try:
        view = NUMPY.view(values)
    except BadType as error:
        raise BadType(f"a {type(array).__name__} does not convert to numbers: {error}") from None
    view.read_only = f"a {type(array).__name__}, which cannot be written in place"
    return view
