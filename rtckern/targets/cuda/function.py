"""A loaded kernel, and its launch."""

import ctypes
from typing import Any

from rtckern.chip import PORTABLE_CLUSTER, Chip
from rtckern.source_text import Binary, Grid
from rtckern.targets.base import Function, Launcher
from rtckern.targets.cuda.context import Context
from rtckern.targets.cuda.driver import bare, bindings, call, failure
from rtckern.targets.cuda.streams import is_capturing

_WRONG_CONTEXT = (201, 400)  # none is current, or another than the function's


class CudaFunction(Function):
    """When it dies, its module goes to `retired`, to be unloaded at a safe time."""

    def __init__(
        self, context: Context, chip: Chip, binary: Binary, entry: str, retired: list[Any]
    ) -> None:
        self.context = context
        self._retired = retired
        self.is_in_a_graph = False
        # Only a kernel that waits for its predecessor itself may be launched before that has ended.
        self.waits = b"griddepcontrol.wait" in binary.ptx
        self._module = call("cuModuleLoadData", binary.image or binary.ptx + b"\0")
        self.handle = call("cuModuleGetFunction", self._module, entry.encode())
        if b".extern .shared" in binary.ptx:
            self._allow("MAX_DYNAMIC_SHARED_SIZE_BYTES", chip.shared_bytes)
        if chip.most_cluster > PORTABLE_CLUSTER and b"barrier.cluster" in binary.ptx:
            self._allow("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def __del__(self) -> None:
        if hasattr(self, "_module") and not self.is_in_a_graph:
            self._retired.append(self._module)

    def launcher(self, grid: Grid) -> Launcher:
        return _CudaLauncher(self, grid)

    def _allow(self, name: str, value: int) -> None:
        attribute = getattr(bindings().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        call("cuFuncSetAttribute", self.handle, attribute, value)


class _CudaLauncher(Launcher):
    __slots__ = ("_config", "_function", "_pointers")

    def __init__(self, function: CudaFunction, grid: Grid) -> None:
        super().__init__(grid)
        self._function = function
        self._pointers = ctypes.c_void_p(ctypes.addressof(self.parameter))
        config = self._config = bindings().CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = grid.blocks * grid.cluster, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = grid.threads, 1, 1
        config.sharedMemBytes = grid.shared_bytes
        attributes = []
        if function.waits:
            attributes.append(_launch_attribute("PROGRAMMATIC_STREAM_SERIALIZATION"))
            attributes[-1].value.programmaticStreamSerializationAllowed = 1
        if grid.cluster > 1:
            attributes.append(_launch_attribute("CLUSTER_DIMENSION"))
            size = attributes[-1].value.clusterDim
            size.x, size.y, size.z = grid.cluster, 1, 1
        if attributes:
            config.attrs, config.numAttrs = attributes, len(attributes)
        addresses = config.getPtr(), int(function.handle), ctypes.addressof(self._pointers), None
        self.start = bare("cuLaunchKernelEx")
        self.arguments = tuple(map(ctypes.c_void_p.from_param, addresses))

    def set_stream(self, stream: int) -> None:
        if stream != self.stream:
            self._config.hStream = self.stream = stream
        if stream and not self._function.is_in_a_graph:
            status, capture = bindings().cuStreamIsCapturing(stream)
            self._function.is_in_a_graph |= not status and bool(capture)

    def recover(self, status: int) -> None:
        """The driver refuses a function in the wrong context; asking first would cost more."""
        if status in _WRONG_CONTEXT:
            with self._function.context.current():
                self._function.is_in_a_graph |= is_capturing(self.stream)
                status = self.start(*self.arguments) or 0
        if status:
            raise failure(bindings().CUresult(status), "cuLaunchKernelEx")


def _launch_attribute(name: str) -> Any:
    attribute = bindings().CUlaunchAttribute()
    attribute.id = getattr(bindings().CUlaunchAttributeID, f"CU_LAUNCH_ATTRIBUTE_{name}")
    return attribute
