"""JAX's arrays. This module is imported only once one has been seen."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from rtckern.errors import BadType, BadValue, TargetError
from rtckern.interop.dlpack import ExportableBuffer
from rtckern.interop.jax.xla_ffi import compute_stream
from rtckern.interop.protocols import view_dlpack
from rtckern.ir.dtypes import as_dtype, shareable
from rtckern.ir.shapes import ArraySpec
from rtckern.runtime.memory.buffer import array_at
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.view import Allocator, Library, Recorder, View, launch_stream
from rtckern.targets.base import DEFAULT_STREAM, Block, Device
from rtckern.util.imports import LazyModule
from rtckern.util.integers import power_of_two_above, power_of_two_below, round_up

if TYPE_CHECKING:
    from rtckern.interop.jax import calls
else:
    calls = LazyModule("rtckern.interop.jax.calls")

_SMALL_BYTES = 1 << 20  # larger results waste at most a sixteenth of their memory


class JaxLibrary(Library):
    """JAX has no way to write an array in place. So a result is written into a buffer of bytes
    from its allocator, and handed to it through DLPack, which orders its stream after ours."""

    name = "JAX"
    is_immutable = True
    keeps_memory_order = False  # XLA's own arrays are all in C order

    def __init__(self, like: Any = None) -> None:
        """Put host results where the array `like` is, and commit them there if it is committed."""
        self._like = like

    def view(self, array: Any) -> View:
        if jax.__version_info__ < (0, 8):
            raise TargetError(f"JAX is at {jax.__version__}, and rtckern needs 0.8 or later")
        if isinstance(array, jax.core.Tracer):
            raise BadType("a JAX tracer has no data; do this outside jit, grad and vmap")
        if array.is_deleted():
            raise BadValue("the JAX array has been deleted or donated")
        if len(array.devices()) > 1:
            raise BadType("a sharded JAX array is not supported; pass each addressable shard")
        shareable(as_dtype(array.dtype), "JAX")
        is_on_host = next(iter(array.devices())).platform == "cpu"
        view = NUMPY.view(np.asarray(array)) if is_on_host else _view_on_gpu(array)
        view.library, view.read_only = JaxLibrary(array), "a JAX array, which is immutable"
        view.is_immutable = True
        return view

    def allocator(self, spec: ArraySpec, device: Device | None) -> Allocator:
        return NUMPY.allocator(spec, device)  # only host results come this way

    def empty(self, spec: ArraySpec, device: Device | None, stream: int) -> View:
        if device is None:
            return NUMPY.empty(spec, None, stream)
        place = next(
            candidate
            for candidate in jax.local_devices(backend="cuda")
            if candidate.local_hardware_id == device.ordinal
        )
        view = self._with_room(lambda: _bytes_on(place, _size_class(spec.nbytes)), device)
        view.spec = spec
        return view

    def recorder(self, arrays: Sequence[Any]) -> Recorder | None:
        if not any(isinstance(array, jax.core.Tracer) for array in arrays):
            return None
        if jax.__version_info__ < (0, 10):
            raise TargetError("a call that JAX traces needs JAX 0.10 or later")
        return calls

    def stack(self, totals: Sequence[Any]) -> Any:
        return jax.numpy.stack(totals)

    def draw_seed(self, generator: Any, arrays: Sequence[Any]) -> None:
        # Even a constant gives a tracer while JAX traces a program that it may run many times.
        if isinstance(jax.lax.stop_gradient(np.float32(0)), jax.core.Tracer):
            raise BadType(calls.FROZEN_SEED)

    def publish(self, view: View) -> Any:
        shareable(view.spec.dtype, "JAX")
        # Or JAX would quietly narrow a 64-bit result, and inside `jit` return a tracer.
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            if view.device is None:
                with jax.default_device(self._like.device):
                    return jax.device_put(
                        view.array, self._like.sharding if self._like.committed else None
                    )
            if not view.spec.size:
                return jax.numpy.zeros(
                    view.spec.shape, view.spec.dtype.numpy, device=view.array.device
                )
            # An export waits for the default stream.
            with view.device.ordered(DEFAULT_STREAM, [], [launch_stream(view)], []):
                block = Block(view.pointer, owner=view.array)
            buffer = array_at(ExportableBuffer, view.pointer, view.spec, view.device, block)
            return jax.dlpack.from_dlpack(buffer)


def _view_on_gpu(array: Any) -> View:
    """View an array without keeping its capsule, which would bar a donation. XLA's stream will wait
    for the kernel anyway."""
    view = view_dlpack(array, compute_stream(*array.devices()))
    view.borrowed = None
    return view


def _size_class(nbytes: int) -> int:
    """Round a size up, because XLA compiles a program for each new one that it allocates."""
    if nbytes <= _SMALL_BYTES:
        return power_of_two_above(nbytes)
    return round_up(nbytes, power_of_two_below(nbytes) // 16)


def _bytes_on(place: Any, count: int) -> View:
    try:
        with jax.ensure_compile_time_eval():  # real memory, even while `jit` traces
            return _view_on_gpu(jax.numpy.zeros(count, "uint8", device=place))
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" in str(error):
            raise MemoryError(str(error)) from None
        raise


LIBRARY = JaxLibrary()
