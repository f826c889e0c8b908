"""The public ways to make a DeviceArray."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

from rtckern.arrays.device_array import DeviceArray
from rtckern.config import MAX_DIMENSIONS
from rtckern.errors import BadType, BadValue, shown
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.shapes import dense_spec, read_shape
from rtckern.runtime.libraries import view_of
from rtckern.runtime.memory.buffer import array_at, empty_array, upload
from rtckern.runtime.view import native_dtype, spec_at
from rtckern.targets.base import Device
from rtckern.targets.cpu.device import CPU
from rtckern.targets.cuda import driver
from rtckern.targets.cuda.gpu import gpu_holding, gpus_in_use
from rtckern.targets.devices import find_device


def to_device(host: Any, device: str | None = None) -> DeviceArray:
    """Copy an array, or anything that NumPy makes one of, to `device` or the default one."""
    view = view_of(host)
    if view.device is None:
        return upload(DeviceArray, view.as_numpy(), find_device(device))
    target = view.device if device is None else find_device(device)
    copy = empty_array(DeviceArray, dense_spec(view.spec.shape, view.spec.dtype), view.device)
    copy[...] = host
    return copy if target is view.device else upload(DeviceArray, copy.to_numpy(), target)


def empty(shape: Any, dtype: Any = "float32", device: str | None = None) -> DeviceArray:
    """Return an array in C order whose values are not set."""
    return empty_array(
        DeviceArray, dense_spec(read_shape(shape), as_dtype(dtype)), find_device(device)
    )


def from_pointer(
    address: int, shape: Any, dtype: Any, strides: Any = None, owner: Any = None
) -> DeviceArray:
    """View a raw device buffer, without copying it. `strides` are in bytes, by default C order's.

    The array and its views keep `owner` alive. On the CPU target the address is the host's.
    """
    spec = dense_spec(read_shape(shape), native_dtype(dtype))
    try:
        address = (
            int(address) if type(address).__name__ == "CUdeviceptr" else operator.index(address)
        )
        given = spec.strides if strides is None else strides
        steps = tuple(map(operator.index, itertools.islice(given, MAX_DIMENSIONS + 1)))
    except TypeError:
        raise BadType("the address is an integer, and strides a tuple of integers") from None
    if len(steps) != len(spec.shape):
        raise BadValue(f"the strides {shown(steps)} do not match the shape {spec.shape}")
    if any(abs(step) >= 1 << 63 for step in steps):
        raise BadValue(f"the strides {shown(steps)} are too large to address")
    if not bool(spec.size) <= address < 1 << 64:
        raise BadValue(f"{shown(address)} is not an address")
    device = _device_holding(address) if spec.size else find_device()
    block = device.borrow(address, owner)
    return array_at(
        DeviceArray, address, spec_at(address, spec.shape, steps, spec.dtype), device, block
    )


def default_device() -> str:
    """Return where host arrays and new DeviceArrays go unless `device=` is given: "cuda:N" or
    "cpu"."""
    return find_device().name


def synchronize(device: str | None = None) -> None:
    """Wait for all work on `device`, or on every device that rtckern has used.

    If a kernel has met an index out of range, this raises its IndexError."""
    for each in _named_or_in_use(device):
        each.synchronize()


def release_memory(device: str | None = None) -> None:
    """Give the idle memory of `device`, or of every GPU that rtckern has used, back to the driver,
    so that other libraries and processes can have it."""
    for each in _named_or_in_use(device):
        each.release_memory()


def _named_or_in_use(device: str | None) -> Sequence[Device]:
    return [*gpus_in_use(), CPU] if device is None else [find_device(device)]


def _device_holding(address: int) -> Device:
    holder = gpu_holding(address) if driver.absence() is None else None
    if holder is None and find_device() is not CPU:
        raise BadValue(f"{address:#x} is not in a GPU's memory; for host data, use to_device")
    return holder or CPU
