"""CuPy's arrays. This module is imported only once one has been seen."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import cupy

from rtckern.ir.shapes import ArraySpec, dense_spec
from rtckern.runtime.view import Allocator, Check, Guard, Library, View, native_dtype, spec_at
from rtckern.targets.base import Device
from rtckern.targets.cuda.gpu import gpu
from rtckern.targets.cuda.streams import read_stream

_layout = attrgetter("shape", "strides", "dtype", "data.device_id")
_kind = attrgetter("dtype", "data.device_id")


def _checks(array: Any, any_sizes: bool) -> list[Check]:
    getter = _kind if any_sizes else _layout
    return [(getter, getter(array))]


class CupyLibrary(Library):
    name = "CuPy"
    guard = Guard(
        probe=attrgetter("shape", "dtype"),
        checks=_checks,
        address=attrgetter("data.ptr"),
        geometry=lambda array: array.shape + array.strides,
    )

    def view(self, array: Any) -> View:
        pointer, device = array.data.ptr, gpu(array.device.id)
        spec = spec_at(pointer, array.shape, array.strides, native_dtype(array.dtype))
        stream = read_stream(self.stream_getter(device)())
        return View(array, pointer, spec, device, self, stream=stream)

    def allocator(self, spec: ArraySpec, device: Device | None) -> Allocator:
        assert device is not None
        shape, dtype = spec.shape, spec.dtype.numpy

        def make_anywhere() -> Any:
            with cupy.cuda.Device(device.ordinal):
                return cupy.ndarray(shape, dtype, cupy.cuda.alloc(spec.nbytes), spec.strides)

        is_simple = spec == dense_spec(shape, spec.dtype) or not spec.size
        is_simple &= cupy.cuda.runtime.getDeviceCount() == 1
        return partial(cupy.ndarray, shape, dtype) if is_simple else make_anywhere

    def stream_getter(self, device: Device) -> Callable[[], int]:
        current, ordinal = cupy.cuda.get_current_stream, device.ordinal
        return lambda: current(ordinal).ptr


LIBRARY = CupyLibrary()
