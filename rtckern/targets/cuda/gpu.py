"""A Gpu is the Device for one CUDA card."""

import threading
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from rtckern.errors import BadValue
from rtckern.targets.base import DEFAULT_STREAM, MAX_PARAMETER_BYTES, Block, Device, Function
from rtckern.targets.chip import Chip
from rtckern.targets.cuda.context import Context
from rtckern.targets.cuda.driver import bindings, call, require_gpu
from rtckern.targets.cuda.function import CudaFunction
from rtckern.targets.cuda.memory import Pool
from rtckern.targets.cuda.nvrtc import Nvrtc, installed_file, label_of, library, older_capability
from rtckern.targets.cuda.staging import StagingPool
from rtckern.targets.cuda.streams import (
    Event,
    Events,
    capture_of,
    is_capturing,
    is_default_barred,
    refuse_if_barred,
)
from rtckern.targets.records import Binary
from rtckern.targets.status import PAGE_BYTES, StatusPage
from rtckern.util.forking import cached_property, reset_in_child

_MOST_RETIRED_MODULES = 64


class Gpu(Device):
    ordinal: int

    def __init__(self, ordinal: int) -> None:
        self.name = f"cuda:{ordinal}"
        self.ordinal = ordinal
        self.context = Context(ordinal)
        own_capability, self.model, self.total_bytes = describe(ordinal)
        self._older_capability = older_capability(own_capability)
        self.capability = self._older_capability or own_capability
        processors = _attribute(ordinal, "MULTIPROCESSOR_COUNT")
        chip = Chip.of(self.capability, processors, _bandwidth(ordinal))
        self.chip = chip._replace(memory_bytes=self.total_bytes)
        self._record = partial(Event, Events(self.context))
        self.pool = Pool(self.total_bytes, self._record)
        self.staging = StagingPool(self.context, self.pool)
        self._retired: list[Any] = []
        self._lock = threading.RLock()  # for the events on blocks
        # A wait for the whole context would fail while a graph is being built.
        self.building_or_waiting = threading.Lock()
        with self.context.primary():
            # A kernel reaches pinned memory at the host's own address.
            self.status = StatusPage(int(call("cuMemAllocHost", PAGE_BYTES)))

    @cached_property
    def compiler(self) -> Nvrtc:
        native = Nvrtc.for_gpu(self.capability, call("cuDriverGetVersion"))
        return native.for_ptx() if self._older_capability else native

    @property
    def compiler_label(self) -> str:
        # What a newer CUDA has compiled may not load, so then `compiler` gets to say so.
        is_too_new = ".so.13" in installed_file()[0] and call("cuDriverGetVersion") < 13000
        if is_too_new or self._older_capability:
            return label_of(self.compiler.name)
        return label_of(f"sm_{self.capability}")

    @property
    def table_bytes(self) -> int:
        is_recent = library().version >= (12, 1) and call("cuDriverGetVersion") >= 12010
        return super().table_bytes if is_recent else MAX_PARAMETER_BYTES

    def load(self, binary: Binary, entry: str) -> Function:
        def load() -> Function:
            with self.context.primary():
                graphs = self.pool.graphs
                return CudaFunction(self.context, self.chip, binary, entry, graphs, self._retired)

        with self.context.current():
            return self.pool.with_room(load)

    def allocate(self, nbytes: int, stream: int = DEFAULT_STREAM) -> Block:
        with self.context.current():
            block = self.pool.allocate(nbytes, stream)
            if stream == DEFAULT_STREAM:
                self._settle(block)
            return block

    def clear(self, address: int, nbytes: int, stream: int) -> None:
        with self.context.current():
            call("cuMemsetD8Async", address, 0, nbytes, stream)

    def free_list(self, nbytes: int) -> deque[Block]:
        return self.pool.free_list(nbytes)

    def borrow(self, address: int, owner: Any) -> Block:
        block = super().borrow(address, owner)
        if owner is not None:
            with self.context.current(), self._lock:
                self.pool.drop_finished()
            self.pool.adopt(block)
        return block

    def release_memory(self) -> None:
        with self.context.current(), self._lock:
            self.pool.drop_finished()
            self.staging.release()
            self.pool.release()

    def upload(self, block: Block, address: int, host_address: int, nbytes: int) -> None:
        with self.waiting(), self.context.current():
            refuse_if_barred(DEFAULT_STREAM)
            self._settle(block)
            call("cuMemcpyHtoD", address, host_address, nbytes)

    def download(self, block: Block, address: int, host_address: int, nbytes: int) -> None:
        with self.waiting(), self.context.current():
            refuse_if_barred(DEFAULT_STREAM)
            self._settle(block)
            if block.is_shared:  # it may be written on streams that we never saw
                self.pool.waiter.wait_for_every_stream()
            call("cuMemcpyDtoH", host_address, address, nbytes)

    def may_be_capturing(self, stream: int) -> bool:
        """Tell whether a stream may be capturing. A failed query counts as yes, which spares the
        fast path a switch of context."""
        return stream != DEFAULT_STREAM and any(bindings().cuStreamIsCapturing(stream))

    def is_capturing(self, stream: int) -> bool:
        if not self.may_be_capturing(stream):
            return False
        with self.context.current():
            return is_capturing(stream)

    def partition_of(self, stream: int) -> int:
        return self.context.green_context_of(stream)

    @contextmanager
    def ordered(
        self, stream: int, blocks: Sequence[Block], others: Sequence[int], borrowed: Sequence[Any]
    ) -> Iterator[None]:
        with self.context.current(), self._lock:
            captures = {handle: capture_of(handle) for handle in (stream, *others)}
            # A stream that is in none joins the capture of one that it waits for.
            capture = next((number for number in captures.values() if number is not None), None)
            foreign = {
                handle for handle in captures if handle != stream and captures[handle] == capture
            }
            if capture is None:
                yield from self._outside_capture(stream, blocks, foreign, borrowed)
            else:
                yield from self._within_capture(stream, blocks, foreign, borrowed, capture)

    def share(self, block: Block, stream: int | None) -> None:
        self.pool.note_sharing(block)
        if stream is None:
            return
        with self.context.current():
            if (capture := capture_of(stream)) is None:
                self._settle(block)
                if stream != DEFAULT_STREAM:
                    self._record(DEFAULT_STREAM).enqueue_wait(stream)
            elif block.captured_event and block.captured_event.capture == capture:
                block.captured_event.enqueue_wait(stream)

    def mark_time(self, stream: int) -> Any:
        with self.context.current():
            event = call("cuEventCreate", 0)
            call("cuEventRecord", event, stream)
        return event

    def seconds_between(self, start: Any, end: Any) -> float:
        with self.waiting(), self.context.current():
            try:
                call("cuEventSynchronize", end)
                return call("cuEventElapsedTime", start, end) / 1000
            finally:
                call("cuEventDestroy", start)
                call("cuEventDestroy", end)

    def wait_for(self, stream: int) -> None:
        with self.waiting(), self.context.current():
            refuse_if_barred(stream)
            call("cuStreamSynchronize", stream)

    def synchronize(self) -> None:
        with self.waiting(), self.context.current():
            with self._lock:
                self.pool.drop_finished()  # so that the wait covers what it records
            self._finish()
            with self._lock:
                self.pool.free_for_destroyed_graphs()
                self._tidy()

    def _finish(self) -> None:
        with self.building_or_waiting, self.context.primary():  # this covers its green contexts too
            call("cuCtxSynchronize")

    def _finish_quietly(self) -> None:
        with self.context.current():
            if not is_default_barred():
                self.pool.waiter.wait_for_every_stream()

    def _outside_capture(
        self, stream: int, blocks: Sequence[Block], foreign: set[int], borrowed: Sequence[Any]
    ) -> Iterator[None]:
        self._tidy()
        earlier = {DEFAULT_STREAM for block in blocks if block.event is None} - {stream}
        events = {block.event for block in blocks} - {None}
        for event in (*events, *map(self._record, foreign | earlier)):
            event.enqueue_wait(stream)
        yield
        done = self._record(stream) if stream or foreign or borrowed else None
        for block in blocks:
            self.pool.note_use(block, done if stream else None)
        if done is not None:
            for other in foreign:
                done.enqueue_wait(other)
            if borrowed:
                self.pool.keep_until(done, borrowed)

    def _within_capture(
        self,
        stream: int,
        blocks: Sequence[Block],
        foreign: set[int],
        borrowed: Sequence[Any],
        capture: int,
    ) -> Iterator[None]:
        """Order launches in a capture. A graph cannot depend on outside work, so only its events
        count."""
        if stream == DEFAULT_STREAM:
            raise BadValue(
                "an operand's stream is being captured, but the call would run on the default "
                "stream, which cannot be; pass the capturing stream as stream="
            )
        events = {block.captured_event for block in blocks} - {None}
        for event in (*(self._record(other, capture) for other in foreign), *events):
            if event.capture == capture:
                event.enqueue_wait(stream)
        yield
        done = self._record(stream, capture)
        self.pool.graphs.keep(stream, *blocks, *borrowed)
        for block in blocks:
            self.pool.note_capture(block, done)
        for other in foreign:
            done.enqueue_wait(other)

    def _settle(self, block: Block) -> None:
        """Move a block to the default stream."""
        with self._lock:
            if block.event is not None:
                block.event.enqueue_wait(DEFAULT_STREAM)
                self.pool.note_use(block, None)

    def _tidy(self) -> None:
        self.pool.drop_finished()
        if len(self._retired) > _MOST_RETIRED_MODULES and not is_default_barred():
            modules = [self._retired.pop() for _ in range(len(self._retired))]
            self.pool.waiter.wait_for_every_stream()
            for module in modules:
                call("cuModuleUnload", module)


_gpus: dict[int, Gpu] = {}
_opening = threading.Lock()
reset_in_child(_gpus.clear)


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
    """Return the GPU that holds an address, or None if CUDA does not know it."""
    require_gpu()
    wanted = bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = bindings().cuPointerGetAttribute(wanted, address)
    return None if status else gpu(ordinal)


def describe(ordinal: int) -> tuple[int, str, int]:
    """Return a GPU's compute capability (90 for 9.0), its model, and its memory in bytes."""
    device = call("cuDeviceGet", ordinal)
    major, minor = (
        _attribute(ordinal, f"COMPUTE_CAPABILITY_{part}") for part in ("MAJOR", "MINOR")
    )
    model = call("cuDeviceGetName", 128, device).partition(b"\0")[0].decode()
    return 10 * major + minor, model, call("cuDeviceTotalMem", device)


def _bandwidth(ordinal: int) -> int:
    """Return the memory's bandwidth in GB/s. It makes two transfers in a cycle."""
    kilohertz = _attribute(ordinal, "MEMORY_CLOCK_RATE")
    return 2 * kilohertz * _attribute(ordinal, "GLOBAL_MEMORY_BUS_WIDTH") // 8_000_000


def _attribute(ordinal: int, name: str) -> int:
    wanted = getattr(bindings().CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return call("cuDeviceGetAttribute", wanted, call("cuDeviceGet", ordinal))
