"""Any producer of `__cuda_array_interface__` or DLPack. Numba's arrays are among them."""

import dataclasses
from typing import Any

import numpy as np

from rtckern.adapters import dlpack
from rtckern.adapters.numpy_arrays import NUMPY
from rtckern.adapters.own_arrays import BUFFERS
from rtckern.adapters.view import View, native_dtype, spec_at
from rtckern.errors import BadType, BadValue
from rtckern.shapes import dense_strides
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cuda.gpu import gpu, gpu_holding
from rtckern.targets.cuda.streams import read_stream

_DLPACK_DEFAULT_STREAM = 1


def view_cuda_interface(array: Any, interface: dict[str, Any]) -> View:
    if interface.get("mask") is not None:
        raise BadType("a masked array would lose its mask; pass the data alone")
    # The interface cannot name bfloat16 or float8, but the array's own dtype can.
    is_opaque = interface["typestr"][1:] in ("V1", "V2", "f1") and hasattr(array, "dtype")
    dtype = native_dtype(array.dtype if is_opaque else interface["typestr"])
    shape, (pointer, is_read_only) = tuple(interface["shape"]), interface["data"]
    strides = interface.get("strides") or dense_strides(shape, dtype.itemsize)
    spec = spec_at(pointer or 0, shape, strides, dtype)
    device = gpu_holding(pointer) if spec.size else gpu(0)
    if device is None:
        raise BadValue(f"its __cuda_array_interface__ gives {pointer:#x}, which is on no GPU")
    reason, stream = "read-only" * is_read_only, _stream_of(interface)
    return View(array, pointer or 0, spec, device, BUFFERS, reason, stream, borrowed=array)


def view_unified(array: Any) -> View | None:
    """A NumPy array in managed or mapped memory, as the GPU sees it. None for anything else."""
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
                stream=_stream_of(interface),
                borrowed=array,
            )
        holder = holder.base  # Numba's slices have no interface of their own
    return None


def view_dlpack(array: Any, stream: int = DEFAULT_STREAM) -> View:
    """On a GPU, the producer makes `stream` wait for the array."""
    kind, ordinal = array.__dlpack_device__()
    is_on_gpu = kind in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    if not is_on_gpu and kind not in (dlpack.CPU, dlpack.CUDA_HOST):
        raise BadType(f"it is on DLPack device type {int(kind)}, which is neither host nor CUDA")
    found = dlpack.import_array(array, (stream or _DLPACK_DEFAULT_STREAM) if is_on_gpu else None)
    reason = "" if found.is_writable else "read-only"
    view = View(array, found.pointer, found.spec, None, NUMPY, reason, borrowed=found.capsule)
    if is_on_gpu:
        view.device, view.library, view.stream = gpu(ordinal), BUFFERS, stream
    return view


def _stream_of(interface: dict[str, Any]) -> int:
    """Numba names no stream while work is pending on the default one, so none means that one."""
    return read_stream(interface.get("stream") or DEFAULT_STREAM)
