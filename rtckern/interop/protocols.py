"""Any producer of `__cuda_array_interface__` or DLPack. Numba's arrays are among them."""

from typing import Any

from rtckern.errors import BadType, BadValue
from rtckern.interop import dlpack
from rtckern.ir.shapes import dense_strides
from rtckern.runtime.memory.device import BUFFERS
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.memory.unified import interface_stream
from rtckern.runtime.view import View, native_dtype, spec_at
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cuda.gpu import gpu, gpu_holding

_DLPACK_DEFAULT_STREAM = 1


def read_cuda_interface(array: Any) -> View | None:
    if (interface := getattr(array, "__cuda_array_interface__", None)) is None:
        return None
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
    reason, stream = "read-only" if is_read_only else "", interface_stream(interface)
    return View(array, pointer or 0, spec, device, BUFFERS, reason, stream, borrowed=array)


def read_dlpack(array: Any) -> View | None:
    return view_dlpack(array) if hasattr(array, "__dlpack__") else None


def view_dlpack(array: Any, stream: int = DEFAULT_STREAM) -> View:
    """View an array through DLPack. On a GPU, its producer makes `stream` wait for it."""
    kind, ordinal = array.__dlpack_device__()
    is_on_gpu = kind in (dlpack.CUDA, dlpack.CUDA_MANAGED)
    if not is_on_gpu and kind not in (dlpack.CPU, dlpack.CUDA_HOST):
        raise BadType(f"it is on DLPack device type {int(kind)}, which is neither host nor CUDA")
    imported = dlpack.import_array(array, (stream or _DLPACK_DEFAULT_STREAM) if is_on_gpu else None)
    reason = "" if imported.is_writable else "read-only"
    view = View(
        array, imported.pointer, imported.spec, None, NUMPY, reason, borrowed=imported.capsule
    )
    if is_on_gpu:
        view.device, view.library, view.stream = gpu(ordinal), BUFFERS, stream
    return view
