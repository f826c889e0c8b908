"""A loaded kernel, and its launch."""

import ctypes
import functools
import struct
from typing import Any

from rtckern.targets.base import DEFAULT_STREAM, Function
from rtckern.targets.chip import PORTABLE_CLUSTER, Chip
from rtckern.targets.cuda.context import Context
from rtckern.targets.cuda.driver import bare, bindings, call, failure
from rtckern.targets.cuda.graphs import Graphs
from rtckern.targets.cuda.streams import is_capturing
from rtckern.targets.records import Binary, Grid

_WRONG_CONTEXT = (201, 400)  # none is current, or another than the function's

# The driver's structs are packed here, since the bindings take microseconds to fill one in.
_CONFIG = struct.Struct("7IPPI0P")  # CUlaunchConfig
_ATTRIBUTE = struct.Struct("I4x3I52x")  # CUlaunchAttribute
_COOPERATIVE, _CLUSTER_DIMENSION, _PROGRAMMATIC_STREAM_SERIALIZATION = 2, 4, 6
_kept_attributes: dict[Any, tuple[Any, int]] = {}  # for ever: configs point to them


class CudaFunction(Function):
    """A loaded kernel. When it dies, its module goes to `retired`, to be unloaded at a safe
    time."""

    def __init__(
        self,
        context: Context,
        chip: Chip,
        binary: Binary,
        entry: str,
        graphs: Graphs,
        retired: list[Any],
    ) -> None:
        self._context = context
        self._graphs = graphs
        self._retired = retired
        self._fits_whole_gpu: dict[Grid, bool] = {}
        # Only a kernel that waits for its predecessor itself may be launched before that has ended.
        self._waits = b"griddepcontrol.wait" in binary.ptx
        self._module = call("cuModuleLoadData", binary.image or binary.ptx + b"\0")
        self.handle = call("cuModuleGetFunction", self._module, entry.encode())
        self._start = bare("cuLaunchKernelEx")
        self._argument = ctypes.c_void_p.from_param(int(self.handle))
        start = ctypes.cast(self._start, ctypes.c_void_p).value
        self._driver_call = struct.pack("PP", start, int(self.handle))
        if b".extern .shared" in binary.ptx:
            attribute = bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES
            static = call("cuFuncGetAttribute", attribute, self.handle)
            self._allow("MAX_DYNAMIC_SHARED_SIZE_BYTES", chip.shared_bytes - static)
        if chip.most_cluster > PORTABLE_CLUSTER and b"barrier.cluster" in binary.ptx:
            self._allow("NON_PORTABLE_CLUSTER_SIZE_ALLOWED", 1)

    def __del__(self) -> None:
        if hasattr(self, "_module"):
            self._retired.append(self._module)

    def launch(self, grid: Grid, parameter: bytes, stream: int) -> None:
        config = _config(grid, self._waits, stream)
        parameters = ctypes.byref(ctypes.c_char_p(parameter))
        status = self._start(config, self._argument, parameters, None)
        if status in _WRONG_CONTEXT:  # to ask first would cost more
            with self._context.current():
                status = self._start(config, self._argument, parameters, None)
        if stream and not status and any(bindings().cuStreamIsCapturing(stream)):
            with self._context.current():
                if is_capturing(stream):
                    self._graphs.keep(stream, self)
        if status:
            raise failure(bindings().CUresult(status), "cuLaunchKernelEx")

    def driver_call(self, grid: Grid) -> bytes:
        """Return the addresses of cuLaunchKernelEx and of the function, and a CUlaunchConfig."""
        return self._driver_call + _config(grid, self._waits, DEFAULT_STREAM)

    def fits(self, grid: Grid, stream: int) -> bool:
        """Tell whether a cluster fits. A green context, MIG and MPS each leave fewer processors."""
        cluster = grid._replace(blocks=1)
        if self._context.green_context_of(stream):
            return self._count_clusters(cluster, stream) > 0
        if cluster not in self._fits_whole_gpu:
            self._fits_whole_gpu[cluster] = self._count_clusters(cluster, stream) > 0
        return self._fits_whole_gpu[cluster]

    def _count_clusters(self, grid: Grid, stream: int) -> int:
        """Return how many clusters can run at once. The query fails if they are too large."""
        count, query = ctypes.c_int(), bare("cuOccupancyMaxActiveClusters")
        with self._context.current():
            status = query(ctypes.byref(count), self._argument, _config(grid, False, stream))
        return 0 if status else count.value

    def _allow(self, name: str, value: int) -> None:
        attribute = getattr(bindings().CUfunction_attribute, f"CU_FUNC_ATTRIBUTE_{name}")
        call("cuFuncSetAttribute", self.handle, attribute, value)


@functools.lru_cache(maxsize=256)
def _config(grid: Grid, waits: bool, stream: int) -> bytes:
    blocks, threads, cluster, shared_bytes, is_cooperative = grid
    attributes, count = _attributes(waits, cluster, is_cooperative)
    sizes = blocks * cluster, 1, 1, threads, 1, 1, shared_bytes
    return _CONFIG.pack(*sizes, stream, ctypes.addressof(attributes), count)


def _attributes(waits: bool, cluster: int, is_cooperative: bool) -> tuple[Any, int]:
    if (key := (waits, cluster, is_cooperative)) not in _kept_attributes:
        packed = []
        if waits:
            packed.append(_ATTRIBUTE.pack(_PROGRAMMATIC_STREAM_SERIALIZATION, 1, 0, 0))
        if cluster > 1:
            packed.append(_ATTRIBUTE.pack(_CLUSTER_DIMENSION, cluster, 1, 1))
        if is_cooperative:
            packed.append(_ATTRIBUTE.pack(_COOPERATIVE, 1, 0, 0))
        _kept_attributes.setdefault(
            key, (ctypes.create_string_buffer(b"".join(packed)), len(packed))
        )
    return _kept_attributes[key]
