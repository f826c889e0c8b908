"""NumPy's arrays."""

import sys
from typing import Any

import numpy as np

from rtckern.arrays.view import Allocator, Library, View, form_at
from rtckern.dtypes import as_dtype
from rtckern.errors import BadType, OutOfMemory
from rtckern.shapes import Form
from rtckern.targets.base import Device


class NumpyLibrary(Library):
    name = "NumPy"

    def view(self, array: Any) -> View:
        if "numpy.ma" in sys.modules and isinstance(array, np.ma.MaskedArray):
            raise BadType("a masked array would lose its mask; pass its .filled() or .data")
        pointer = array.ctypes.data
        form = form_at(pointer, array.shape, array.strides, as_dtype(array.dtype))
        return View(array, pointer, form, None, self, "" if array.flags.writeable else "read-only")

    def allocator(self, form: Form, device: Device | None) -> Allocator:
        order = sorted(range(len(form.shape)), key=lambda axis: -form.strides[axis])
        shape, back = [form.shape[axis] for axis in order], np.argsort(order)

        def allocate() -> Any:
            try:
                array = np.empty(shape, form.dtype.numpy)
            except (MemoryError, ValueError):
                raise OutOfMemory(f"the host has no room for {form.nbytes:,} bytes") from None
            return array if order == sorted(order) else array.transpose(back)

        return allocate


NUMPY = NumpyLibrary()
