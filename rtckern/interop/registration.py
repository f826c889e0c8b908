"""Register each library with the runtime. None of them is imported before the user has."""

from typing import TYPE_CHECKING

from rtckern.interop.captures import follow_current_streams
from rtckern.interop.protocols import read_cuda_interface, read_dlpack
from rtckern.runtime.libraries import ADAPTERS, PROTOCOLS, Adapter
from rtckern.util.imports import LazyModule, on_import

if TYPE_CHECKING:
    from rtckern.interop import cupy_arrays
    from rtckern.interop.dask import library as dask_library
    from rtckern.interop.jax import library as jax_library
    from rtckern.interop.torch import library as torch_library
else:
    cupy_arrays = LazyModule("rtckern.interop.cupy_arrays")
    dask_library = LazyModule("rtckern.interop.dask.library")
    jax_library = LazyModule("rtckern.interop.jax.library")
    torch_library = LazyModule("rtckern.interop.torch.library")


def register_libraries() -> None:
    ADAPTERS[:] = [
        Adapter("jax", "Array", lambda: jax_library.LIBRARY),
        Adapter("torch", "Tensor", lambda: torch_library.LIBRARY),
        Adapter("cupy", "ndarray", lambda: cupy_arrays.LIBRARY),
        Adapter("dask.array", "Array", lambda: dask_library.LIBRARY),
    ]
    PROTOCOLS[:] = [read_cuda_interface, read_dlpack]
    follow_current_streams()
    # `torch.export.load` needs the ops to be defined before any call has been made.
    on_import("torch._export.serde.serialize", lambda: torch_library.define_ops())
