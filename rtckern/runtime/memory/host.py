"""NumPy's arrays."""

from typing import Any

import numpy as np

from rtckern.errors import OutOfMemory
from rtckern.frontend.host_values import refuse_lossy
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.shapes import ArraySpec
from rtckern.runtime.view import Allocator, Library, View, spec_at
from rtckern.targets.base import Device


class NumpyLibrary(Library):
    name = "NumPy"

    def view(self, array: Any) -> View:
        refuse_lossy(array)
        pointer = array.ctypes.data
        spec = spec_at(pointer, array.shape, array.strides, as_dtype(array.dtype))
        return View(array, pointer, spec, None, self, "" if array.flags.writeable else "read-only")

    def allocator(self, spec: ArraySpec, device: Device | None) -> Allocator:
        order = sorted(range(len(spec.shape)), key=lambda axis: -spec.strides[axis])
        shape, back = [spec.shape[axis] for axis in order], np.argsort(order)

        def allocate() -> Any:
            try:
                array = np.empty(shape, spec.dtype.numpy)
            except (MemoryError, ValueError):
                raise OutOfMemory(f"the host has no room for {spec.nbytes:,} bytes") from None
            return array if order == sorted(order) else array.transpose(back)

        return allocate


NUMPY = NumpyLibrary()
