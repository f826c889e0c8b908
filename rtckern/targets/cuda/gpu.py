"""One GPU."""

import os
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rtckern.chip import Chip
from rtckern.errors import BadValue
from rtckern.forking import cached_property
from rtckern.source_text import Binary
from rtckern.targets.base import DEFAULT_STREAM, Block, Device, Function
from rtckern.targets.cuda.context import Context
from rtckern.targets.cuda.driver import bindings, call, require_gpu
from rtckern.targets.cuda.function import CudaFunction
from rtckern.targets.cuda.memory import Pool
from rtckern.targets.cuda.nvrtc import Nvrtc
from rtckern.targets.cuda.staging import StagingPool
from rtckern.targets.cuda.streams import Streams, is_capturing

_MOST_RETIRED_MODULES = 64


class Gpu(Device):
    ordinal: int

    def __init__(self, ordinal: int) -> None:
        self.name = f"cuda:{ordinal}"
        self.ordinal = ordinal
        self.context = Context(ordinal)
        self.capability, self.model, self.total_bytes = describe(ordinal)
        self.chip = Chip.of(self.capability, _attribute(ordinal, "MULTIPROCESSOR_COUNT"))
        self.pool = Pool(self.total_bytes)
        self.staging = StagingPool(self.context)
        self._streams = Streams()
        self._retired: list[Any] = []
        self._lock = threading.RLock()  # for the events on blocks

    @cached_property
    def compiler(self) -> Nvrtc:
        return Nvrtc.for_gpu(self.capability, call("cuDriverGetVersion"))

    def load(self, binary: Binary, entry: str) -> Function:
        with self.context.current():
            return CudaFunction(self.context, self.chip, binary, entry, self._retired)

    def allocate(self, nbytes: int, stream: int = DEFAULT_STREAM) -> Block:
        with self.context.current():
            block = self.pool.allocate(nbytes, stream)
            if stream == DEFAULT_STREAM:
                self._settle(block)
            return block

    def free_list(self, nbytes: int) -> deque[Block]:
        return self.pool.free_list(nbytes)

    def upload(self, block: Block, address: int, host_address: int, nbytes: int) -> None:
        with self.context.current():
            self._settle(block)
            call("cuMemcpyHtoD", address, host_address, nbytes)

    def download(self, block: Block, address: int, host_address: int, nbytes: int) -> None:
        with self.context.current():
            self._settle(block)
            if block.is_shared:  # it may be written on streams that we never saw
                call("cuCtxSynchronize")
            call("cuMemcpyDtoH", host_address, address, nbytes)

    @contextmanager
    def ordered(
        self, stream: int, blocks: Sequence[Block], others: Sequence[int], borrowed: Sequence[Any]
    ) -> Iterator[None]:
        with self.context.current(), self._lock:
            if is_capturing(stream):  # a graph cannot depend on work outside it
                for block in blocks:
                    self.pool.note_capture(block)
                yield
                return
            self._tidy()
            foreign = {other for other in others if other != stream}
            earlier = {DEFAULT_STREAM for block in blocks if block.event is None} - {stream}
            events = {block.event for block in blocks} - {None}
            for event in (*events, *map(self._streams.record, foreign | earlier)):
                event.enqueue_wait(stream)
            yield
            done = self._streams.record(stream) if stream or foreign or borrowed else None
            for block in blocks:
                self.pool.note_use(block, done if stream else None)
            if done is not None:
                for other in foreign:
                    done.enqueue_wait(other)
                if borrowed:
                    self._streams.keep_until(done, borrowed)

    def share(self, block: Block, stream: int | None) -> None:
        self.pool.note_sharing(block)
        if stream is None:
            return
        with self.context.current():
            if not is_capturing(stream):
                self._settle(block)
                if stream != DEFAULT_STREAM:
                    self._streams.record(DEFAULT_STREAM).enqueue_wait(stream)

    def synchronize(self) -> None:
        with self.context.current():
            call("cuCtxSynchronize")
            with self._lock:
                self._tidy()

    def _settle(self, block: Block) -> None:
        """Move a block to the default stream."""
        with self._lock:
            if block.event is not None:
                block.event.enqueue_wait(DEFAULT_STREAM)
                self.pool.note_use(block, None)

    def _tidy(self) -> None:
        self._streams.drop_finished()
        if len(self._retired) > _MOST_RETIRED_MODULES:
            modules = [self._retired.pop() for _ in range(len(self._retired))]
            call("cuCtxSynchronize")
            for module in modules:
                call("cuModuleUnload", module)


_gpus: dict[int, Gpu] = {}
_opening = threading.Lock()
os.register_at_fork(after_in_child=_gpus.clear)


def gpu(ordinal: int) -> Gpu:
    if ordinal not in _gpus:
        require_gpu()
        count = call("cuDeviceGetCount")
        if ordinal >= count:
            raise BadValue(f"there is no cuda:{ordinal}; the GPUs are cuda:0 to cuda:{count - 1}")
        with _opening:
            _gpus[ordinal] = _gpus.get(ordinal) or Gpu(ordinal)
    return _gpus[ordinal]


def gpus_in_use() -> list[Gpu]:
    return list(_gpus.values())


def gpu_holding(address: int) -> Gpu | None:
    """None if CUDA does not know the address."""
    require_gpu()
    wanted = bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = bindings().cuPointerGetAttribute(wanted, address)
    return None if status else gpu(ordinal)


def describe(ordinal: int) -> tuple[int, str, int]:
    """A GPU's compute capability (90 for 9.0), its model, and its memory in bytes."""
    device = call("cuDeviceGet", ordinal)
    major, minor = (_attribute(ordinal, f"COMPUTE_CAPABILITY_{it}") for it in ("MAJOR", "MINOR"))
    model = call("cuDeviceGetName", 128, device).partition(b"\0")[0].decode()
    return 10 * major + minor, model, call("cuDeviceTotalMem", device)


def _attribute(ordinal: int, name: str) -> int:
    wanted = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return call("cuDeviceGetAttribute", wanted, call("cuDeviceGet", ordinal))
