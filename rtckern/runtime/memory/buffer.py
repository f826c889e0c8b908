"""Memory of rtckern's own, with a spec. `DeviceArray` adds all that users see."""

import enum
import weakref
from typing import Any, ClassVar, TypeVar

import numpy as np

from rtckern.ir.dtypes import as_dtype
from rtckern.ir.shapes import ArraySpec, read_shape
from rtckern.runtime.view import spec_at
from rtckern.targets.base import DEFAULT_STREAM, Block, Device


class Role(enum.StrEnum):
    """Says what NumPy would have in an array's place. The value says why that cannot be written."""

    ARRAY = ""
    READ_ONLY = "read-only"
    COPY = "a NumPy array beside device arrays, which is read through a copy; move it to the device"
    SCALAR = "a scalar, and no view; index with an ellipsis, as in x[0, ...], to get a view"


class Placement:
    """A spec on a device. Equal ones are one object, so a repeated call compares them cheaply."""

    __slots__ = ("__weakref__", "device", "role", "spec")
    _all: ClassVar[Any] = weakref.WeakValueDictionary()

    spec: ArraySpec
    device: Device
    role: Role

    @classmethod
    def of(cls, spec: ArraySpec, device: Device, role: Role = Role.ARRAY) -> "Placement":
        fresh = cls()
        fresh.spec, fresh.device, fresh.role = spec, device, role
        return cls._all.setdefault((spec, device, role), fresh)


class DeviceBuffer:
    __slots__ = ("__weakref__", "_base", "_block", "_placement", "_pointer")

    _placement: Placement
    _pointer: int
    _block: Block
    _base: "DeviceBuffer | None"  # the array that the block belongs to, if this is a view

    def __del__(self) -> None:
        if self._base is None:
            self._block.free_list.append(self._block)


Buffer = TypeVar("Buffer", bound=DeviceBuffer)


def array_at(
    kind: type[Buffer],
    pointer: int,
    spec: ArraySpec,
    device: Device,
    block: Block,
    base: DeviceBuffer | None = None,
) -> Buffer:
    array = object.__new__(kind)
    array._base, array._block = base, block
    array._placement, array._pointer = Placement.of(spec, device), pointer
    return array


def empty_array(
    kind: type[Buffer], spec: ArraySpec, device: Device, stream: int = DEFAULT_STREAM
) -> Buffer:
    read_shape(spec.shape)
    block = device.allocate(spec.nbytes, stream)
    return array_at(kind, block.address, spec, device, block)


def upload(kind: type[Buffer], host: np.ndarray[Any, Any], device: Device) -> Buffer:
    """Copy `host` to the device, in the same memory order."""
    dtype = as_dtype(host.dtype)
    spec = spec_at(0, host.shape, host.strides, dtype)
    if not (spec.is_dense and host.dtype.isnative):
        host = host.astype(dtype.numpy, order="K")
    array = empty_array(kind, spec._replace(strides=host.strides), device)
    if host.size:
        device.upload(array._block, array._pointer, host.ctypes.data, host.nbytes)
    return array
