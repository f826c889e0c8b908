"""The adapter for Dask's arrays. This module is imported only once Dask has been."""

import math
from collections.abc import Sequence
from typing import Any

import dask.array as da

from rtckern.errors import BadValue
from rtckern.interop.dask.chunks import call_lazily
from rtckern.ir.shapes import ArraySpec
from rtckern.runtime.call import without_data
from rtckern.runtime.view import Allocator, Library, View
from rtckern.targets.base import Device


class DaskLibrary(Library):
    name = "Dask"
    is_lazy = is_immutable = True

    def view(self, array: Any) -> View:
        if any(math.isnan(size) for size in array.shape):
            raise BadValue("it has unknown chunk sizes; call compute_chunk_sizes() first")
        view = without_data(array, tuple(map(int, array.shape)), array.dtype, is_immutable=True)
        view.library = self
        return view

    def allocator(self, spec: ArraySpec, device: Device | None) -> Allocator:
        raise NotImplementedError("each task allocates its own chunk")

    def call_lazily(self, planner: Any, call: Any, default_library: Library) -> list[Any]:
        return call_lazily(planner, call, default_library)

    def stack(self, totals: Sequence[Any]) -> Any:
        return da.stack(totals)


LIBRARY = DaskLibrary()
