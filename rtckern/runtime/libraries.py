"""Find the library that an array belongs to.

The runtime knows NumPy and its own arrays. `interop` registers every other library here, so the
imports go one way. An adapter is loaded only once the user has imported its library.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.host_values import host_array, refuse_lossy
from rtckern.ir.shapes import is_sequence
from rtckern.runtime.memory.buffer import DeviceBuffer
from rtckern.runtime.memory.device import own_library
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.memory.unified import view_unified
from rtckern.runtime.view import Library, Recorder, View, launch_stream
from rtckern.util.imports import is_instance


class Adapter(NamedTuple):
    module: str
    array_class: str
    load: Callable[[], Library]


ADAPTERS: list[Adapter] = []
# Each reads the arrays that speak one protocol, such as DLPack, and returns None for others.
PROTOCOLS: list[Callable[[Any], View | None]] = []


def library_of(array: Any) -> Library | None:
    if isinstance(array, DeviceBuffer):
        return own_library(type(array))
    if isinstance(array, np.ndarray):
        return NUMPY
    for module, array_class, load in ADAPTERS:
        if is_instance(array, module, array_class):
            return load()
    return None


def imported_libraries() -> list[Library]:
    return [adapter.load() for adapter in ADAPTERS if adapter.module in sys.modules]


def recorder_of(arrays: Sequence[Any]) -> Recorder | None:
    """Return what must take a call that a framework is tracing, or None if it can just run."""
    for module, array_class, load in ADAPTERS:
        if (kind := getattr(sys.modules.get(module), array_class, None)) is not None:
            its_arrays = [array for array in arrays if isinstance(array, kind)]
            if its_arrays and (recorder := load().recorder(its_arrays)):
                return recorder
    return None


def view_of(array: Any, *, may_be_lazy: bool = False) -> View:
    """Read any array. Managed and mapped memory counts as the host's, once the GPU is done."""
    if (unified := view_unified(array)) and unified.device:
        unified.device.wait_for(launch_stream(unified))
    if (library := library_of(array)) and (may_be_lazy or not library.is_lazy):
        return library.view(array)
    if not is_sequence(array):
        refuse_lossy(array)  # a wrapper may pass on the protocols of the array in it
    for read in PROTOCOLS:
        if view := read(array):
            return view
    if isinstance(array, str | bytes | dict | set) or array is None:
        raise BadType(f"a {type(array).__name__} is neither an array nor a number")
    values = host_array(array)
    try:
        view = NUMPY.view(values)
    except BadType as error:
        raise BadType(f"a {type(array).__name__} does not convert to numbers: {error}") from None
    view.read_only = f"a {type(array).__name__}, which cannot be written in place"
    return view
