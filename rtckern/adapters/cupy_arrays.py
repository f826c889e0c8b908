"""CuPy's arrays. This module is imported only once one has been seen."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import cupy

from rtckern.adapters.view import Allocator, Guard, Library, View, native_dtype, spec_at
from rtckern.shapes import VECTOR_BYTES, ArraySpec, dense_spec
from rtckern.targets.base import Device
from rtckern.targets.cuda.gpu import gpu
from rtckern.targets.cuda.streams import read_stream


def _expected(array: Any) -> Hashable:
    return array.shape, array.strides, array.dtype, array.data.device_id


class CupyLibrary(Library):
    name = "CuPy"
    guard = Guard(
        probe=lambda array: (_expected(array), array.data.ptr % VECTOR_BYTES),
        expected=_expected,
        test="{array}.shape == {expected}[0] and {array}.strides == {expected}[1]"
        " and {array}.dtype == {expected}[2] and {array}.data.device_id == {expected}[3]",
        address="{array}.data.ptr",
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
