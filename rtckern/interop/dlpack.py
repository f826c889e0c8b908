"""DLPack capsules, read and made through ctypes."""

import ctypes
from typing import Any, NamedTuple

from rtckern.errors import BadType, NotExportable
from rtckern.ir.dtypes import DTYPES, as_dtype, shareable
from rtckern.ir.shapes import ArraySpec, dense_strides
from rtckern.runtime.memory.buffer import DeviceBuffer
from rtckern.runtime.view import numpy_at, spec_at
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cuda.streams import read_stream

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
_READ_ONLY, _COPIED = 1, 2
_DTYPES = {(row.dlpack_code, 8 * row.itemsize, 1): row for row in DTYPES.values()}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, so that ctypes.pythonapi's shared ones are left as they are.
_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Imported(NamedTuple):
    pointer: int
    spec: ArraySpec
    is_writable: bool
    capsule: Any  # never consumed, so its own destructor calls the producer's deleter


def import_array(array: Any, stream: int | None) -> Imported:
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(stream=stream)
    tensor, header = _open(capsule)
    dtype = _DTYPES.get((tensor.code, tensor.bits, tensor.lanes))
    if dtype is None:
        raise BadType(f"DLPack type {tensor.code} of {tensor.bits} bits is not supported")
    shape = tuple(tensor.shape[: tensor.ndim])
    steps = tensor.strides[: tensor.ndim] if tensor.strides else dense_strides(shape, 1)
    # CuPy exports a negative stride divided as unsigned; wrapping the product restores it.
    strides = [ctypes.c_int64(step * dtype.itemsize).value for step in steps]
    pointer = tensor.data + tensor.byte_offset
    spec = spec_at(pointer, shape, strides, dtype)
    return Imported(pointer, spec, not (header and header.flags & (_READ_ONLY | _COPIED)), capsule)


def export_array(
    pointer: int,
    spec: ArraySpec,
    owner: Any,
    device: tuple[int, int],
    max_version: Any,
    is_copy: bool,
) -> Any:
    """Return a DLPack capsule. NumPy makes it and we correct its description, which gives it a
    deleter in C. One in Python crashes when an array dies while an exception propagates."""
    if not spec.has_aligned_elements:
        raise NotExportable("DLPack cannot describe misaligned elements; export a copy")
    size = shareable(spec.dtype, "DLPack").itemsize
    stand_in = as_dtype("complex128" if size == 16 else f"uint{8 * size}")
    array = numpy_at(pointer, spec._replace(dtype=stand_in), owner)
    capsule = array.__dlpack__(max_version=max_version)
    tensor, header = _open(capsule)
    if header and is_copy:
        header.flags |= _COPIED
    tensor.device_type, tensor.device_id = device
    tensor.code = spec.dtype.dlpack_code
    return capsule


def _open(capsule: Any) -> tuple[_Tensor, _Versioned | None]:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    if name == b"dltensor":
        return _Tensor.from_address(address), None
    if name != b"dltensor_versioned" or _Versioned.from_address(address).major != 1:
        raise BadType("the DLPack capsule is used up, or of an unknown version")
    managed = _Versioned.from_address(address)
    return managed.tensor, managed


class ExportableBuffer(DeviceBuffer):
    """A buffer that other libraries can take through DLPack."""

    __slots__ = ()

    def __dlpack_device__(self) -> tuple[int, int]:
        ordinal = self._placement.device.ordinal
        return (CPU, 0) if ordinal is None else (CUDA, ordinal)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: Any = None,
        copy: Any = None,
    ) -> Any:
        return self._export(stream, max_version, is_copy=False)

    def _export(self, stream: Any, max_version: Any, *, is_copy: bool) -> Any:
        """Export the buffer where it is. No stride may be negative, except along an axis of size
        1."""
        spec = self._placement.spec
        spec = spec._replace(strides=tuple(map(abs, spec.strides)))
        consumer = None if stream == -1 else read_stream(stream or DEFAULT_STREAM)
        self._placement.device.share(self._block, consumer)
        place = self.__dlpack_device__()
        return export_array(self._pointer, spec, self, place, max_version, is_copy)
