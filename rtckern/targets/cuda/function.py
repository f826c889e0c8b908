"""A loaded kernel, and its launch."""

import ctypes
from typing import Any

from rtckern.source_text import Binary, Grid
from rtckern.targets.base import Function, Launcher
from rtckern.targets.cuda.context import Context
from rtckern.targets.cuda.driver import bindings, call, failure
from rtckern.targets.cuda.streams import is_capturing

_WRONG_CONTEXT = (201, 400)  # none is current, or another than the function's


class CudaFunction(Function):
    """When it dies, its module goes to `retired`, to be unloaded at a safe time."""

    def __init__(self, context: Context, binary: Binary, entry: str, retired: list[Any]) -> None:
        self._context = context
        self._retired = retired
        self._is_in_a_graph = False
        # Only a kernel that waits for its predecessor itself may be launched before that has ended.
        self._waits = b"griddepcontrol.wait" in binary.ptx
        self._module = call("cuModuleLoadData", binary.image or binary.ptx + b"\0")
        self.handle = call("cuModuleGetFunction", self._module, entry.encode())

    def __del__(self) -> None:
        if hasattr(self, "_module") and not self._is_in_a_graph:
            self._retired.append(self._module)

    def launcher(self, grid: Grid) -> Launcher:
        start, handle = bindings().cuLaunchKernelEx, self.handle
        idle: list[_Parameters] = []  # a launch releases the GIL, so each thread needs its own

        def launch(stream: int, values: bytes) -> None:
            try:
                own = idle.pop()
            except IndexError:
                own = _Parameters(grid, overlaps=self._waits)
            if stream or own.stream:
                self._aim(own, stream)
            own.values[:] = values
            # The driver refuses a function in the wrong context; asking first would cost more.
            (status,) = start(own.config, handle, own.address, 0)
            if status:
                self._retry(own, status)
            idle.append(own)

        return launch

    def _aim(self, own: "_Parameters", stream: int) -> None:
        if stream != own.stream:
            own.config.hStream = own.stream = stream
        if stream and not self._is_in_a_graph:
            status, capture = bindings().cuStreamIsCapturing(stream)
            self._is_in_a_graph = not status and bool(capture)

    def _retry(self, own: "_Parameters", status: Any) -> None:
        if status not in _WRONG_CONTEXT:
            raise failure(status, "cuLaunchKernelEx")
        with self._context.current():
            self._is_in_a_graph |= is_capturing(own.stream)
            call("cuLaunchKernelEx", own.config, self.handle, own.address, 0)


class _Parameters:
    """The memory that one launch reads its configuration and its argument from."""

    __slots__ = ("_pointers", "address", "config", "stream", "values")

    def __init__(self, grid: Grid, *, overlaps: bool) -> None:
        buffer = bytearray(grid.packing.size) + grid.fixed
        self.values = memoryview(buffer)[: grid.packing.size]
        start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
        self._pointers = ctypes.c_void_p(start)
        self.address = ctypes.addressof(self._pointers)
        self.stream = 0
        config = self.config = bindings().CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid.blocks, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = grid.threads, 1, 1
        if overlaps:
            attribute, names = bindings().CUlaunchAttribute(), bindings().CUlaunchAttributeID
            attribute.id = names.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
            attribute.value.programmaticStreamSerializationAllowed = 1
            config.attrs, config.numAttrs = [attribute], 1
