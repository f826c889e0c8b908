"""NumPy arrays in managed or mapped memory, which a GPU can use where they are."""

import dataclasses
from typing import Any

import numpy as np

from rtckern.runtime.memory.device import BUFFERS
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.view import View
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cuda.gpu import gpu_holding
from rtckern.targets.cuda.streams import read_stream


def view_unified(array: Any) -> View | None:
    """View a NumPy array in managed or mapped memory as the GPU sees it. Return None for any
    other."""
    holder = array
    while type(holder) is not np.ndarray and isinstance(holder, np.ndarray):
        interface = getattr(holder, "__cuda_array_interface__", None)
        if interface and (start := interface["data"][0]) and (device := gpu_holding(start)):
            view = NUMPY.view(array)
            return dataclasses.replace(
                view,
                pointer=start + view.pointer - holder.ctypes.data,
                device=device,
                library=BUFFERS,
                stream=interface_stream(interface),
                borrowed=array,
            )
        holder = holder.base  # Numba's slices have no interface of their own
    return None


def interface_stream(interface: dict[str, Any]) -> int:
    """Return an interface's stream. Numba names none while work is pending on the default
    stream."""
    return read_stream(interface.get("stream") or DEFAULT_STREAM)
