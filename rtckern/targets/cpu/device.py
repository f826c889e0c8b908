"""The CPU target: the same kernels, built as shared libraries and run on every core."""

import _ctypes
import ctypes
import threading
import time
import weakref
from typing import TYPE_CHECKING

import numpy as np

from rtckern.errors import OutOfMemory, TargetError
from rtckern.targets.base import DEFAULT_STREAM, Block, Device, Function
from rtckern.targets.records import Binary, Compiler, Grid
from rtckern.targets.status import PAGE_BYTES, StatusPage
from rtckern.util import workers
from rtckern.util.forking import reset_in_child
from rtckern.util.imports import LazyModule, imported
from rtckern.util.integers import divide_up

if TYPE_CHECKING:
    from rtckern.targets.cpu import cxx
else:
    cxx = LazyModule("rtckern.targets.cpu.cxx")

_LEAST_BLOCKS_A_CORE = 32  # fewer are done before another thread would wake
_BLOCK_BYTES = 16 << 10  # a block that holds more has the work of several
_FIRST_BATCH = 4
_BATCH_SECONDS = 0.01  # batches of blocks grow until one takes this; an interrupt waits for one
_BATCHES_A_CORE = 8  # at least, so that the cores end together
_ALIGNMENT = 64  # JAX takes a buffer without a copy only if it is this aligned

_launches: set[threading.Lock] = set()  # a lock is held for each that is under way
reset_in_child(_launches.clear)


class CpuFunction(Function):
    def __init__(self, binary: Binary, entry: str) -> None:
        # A private copy of the checked bytes is loaded, never the cache's own file.
        with imported("tempfile").NamedTemporaryFile(prefix="rtckern-", suffix=".so") as file:
            file.write(binary.image)
            file.flush()
            try:
                library = ctypes.CDLL(file.name)
            except OSError as error:
                advice = "set TMPDIR to a folder from which programs may run"
                raise TargetError(f"a CPU kernel cannot be loaded ({error}); {advice}") from None
        self._entry = library[entry]
        self._entry.argtypes = ctypes.c_char_p, *[ctypes.c_longlong] * 3
        self._entry.restype = None
        weakref.finalize(self, _ctypes.dlclose, library._handle).atexit = False

    def launch(self, grid: Grid, parameter: bytes, stream: int) -> None:
        weight = grid.cluster * max(grid.shared_bytes // _BLOCK_BYTES, 1)
        busy = min(grid.blocks * weight // _LEAST_BLOCKS_A_CORE, grid.blocks)
        cores = max(min(workers.core_count(), busy), 1)
        most = grid.blocks if cores == 1 else divide_up(grid.blocks, cores * _BATCHES_A_CORE)
        lock, taken = threading.Lock(), 0

        def run_batches() -> workers.Steps:
            nonlocal taken
            batch = min(_FIRST_BATCH, most)
            while True:
                with lock:
                    first, taken = taken, taken + batch
                if first >= grid.blocks:
                    return
                began = time.perf_counter()
                self._entry(parameter, first, min(first + batch, grid.blocks), grid.shared_bytes)
                if time.perf_counter() - began < _BATCH_SECONDS:
                    batch = min(4 * batch, most)
                yield

        is_running = threading.Lock()
        try:
            with is_running:
                _launches.add(is_running)
                workers.run_together(run_batches, cores)
        except KeyboardInterrupt:
            CPU.note_interrupt()
            raise
        finally:
            _launches.discard(is_running)


class Cpu(Device):
    name = "cpu"

    def __init__(self) -> None:
        self._status_memory = self.allocate(PAGE_BYTES)
        self.status = StatusPage(self._status_memory.address)

    @property
    def compiler(self) -> Compiler:
        return cxx.Cxx.from_environment()

    def load(self, binary: Binary, entry: str) -> Function:
        return CpuFunction(binary, entry)

    def allocate(self, nbytes: int, stream: int = DEFAULT_STREAM) -> Block:
        try:
            memory = np.empty(nbytes + _ALIGNMENT, np.uint8)
        except (MemoryError, ValueError):
            raise OutOfMemory(f"the host has no room for {nbytes:,} bytes") from None
        address = memory.ctypes.data
        return Block(address + -address % _ALIGNMENT, owner=memory)

    def upload(self, block: Block, address: int, host_address: int, nbytes: int) -> None:
        self.raise_fault()
        ctypes.memmove(address, host_address, nbytes)

    def download(self, block: Block, address: int, host_address: int, nbytes: int) -> None:
        self.raise_fault()
        ctypes.memmove(host_address, address, nbytes)

    def _finish(self) -> None:
        for is_running in _launches.copy():
            with is_running:
                pass


CPU = Cpu()
