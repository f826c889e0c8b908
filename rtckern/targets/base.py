"""The interface that every target implements."""

import ctypes
import math
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from rtckern.errors import Error, TargetError
from rtckern.targets.chip import H100, Chip
from rtckern.targets.records import Binary, Compiler, Grid, SourceText
from rtckern.targets.status import StatusPage
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.targets import interrupts
else:
    interrupts = LazyModule("rtckern.targets.interrupts")

MAX_PARAMETER_BYTES = 4096  # what every driver accepts
DEFAULT_STREAM = 0  # CUDA's legacy stream

_GRACE_SECONDS = 0.1  # in which an interrupted kernel may still end by itself

NOWHERE: deque["Block"] = deque(maxlen=0)


class Block:
    """A stretch of memory. When its array dies it is appended to `free_list`, and nothing else
    happens: a finalizer may run during a graph capture or after a fault, when CUDA must not be
    called."""

    __slots__ = (
        "__weakref__", "address", "captured_event", "event", "free_list", "is_shared", "nbytes",
        "owner",
    )  # fmt: skip

    def __init__(self, address: int, nbytes: int = 0, owner: Any = None) -> None:
        self.address = address
        self.nbytes = nbytes  # 0 unless it belongs to a pool
        self.owner = owner
        self.free_list = NOWHERE
        self.event: Any = None  # its last use, unless that was on the default stream
        self.captured_event: Any = None  # its last use in a graph capture
        self.is_shared = False  # whether another library or a graph may use it unseen


class Function(ABC):
    @abstractmethod
    def launch(self, grid: Grid, parameter: bytes, stream: int) -> None: ...

    def driver_call(self, grid: Grid) -> bytes | None:
        """Return what the fast path needs to launch this directly, or None if it cannot."""
        return None

    def fits(self, grid: Grid, stream: int) -> bool:
        """Tell whether the part of the device that runs `stream` has room for one of its
        clusters."""
        return True


class Device(ABC):
    """A place where kernels run. The methods that have a body suit one that runs each launch to its
    end."""

    name: str
    ordinal: int | None = None  # None for the CPU
    chip: Chip = H100
    total_bytes: float = math.inf  # of its memory
    status: StatusPage

    @property
    @abstractmethod
    def compiler(self) -> Compiler: ...

    @property
    def compiler_label(self) -> str:
        """Return a text that tells compilers apart, if possible without loading one."""
        return self.compiler.identity(SourceText("", "", fast_math=False))

    @property
    def table_bytes(self) -> int:
        """Return the size of the largest parameter of a launch, in whole words."""
        return 32760

    @abstractmethod
    def load(self, binary: Binary, entry: str) -> Function: ...

    @abstractmethod
    def allocate(self, nbytes: int, stream: int = DEFAULT_STREAM) -> Block: ...

    @abstractmethod
    def upload(self, block: Block, address: int, host_address: int, nbytes: int) -> None: ...

    @abstractmethod
    def download(self, block: Block, address: int, host_address: int, nbytes: int) -> None: ...

    def clear(self, address: int, nbytes: int, stream: int) -> None:
        """Fill some memory with zeros, in its turn on a stream."""
        ctypes.memset(address, 0, nbytes)

    def free_list(self, nbytes: int) -> deque[Block]:
        """Return the blocks of this size that are ready for the default stream. Take one with
        `pop`."""
        return NOWHERE

    def borrow(self, address: int, owner: Any) -> Block:
        """Wrap another's memory. `owner` is kept alive for as long as a kernel may use it."""
        block = Block(address, owner=owner)
        block.is_shared = True
        return block

    def release_memory(self) -> None:  # noqa: B027
        """Give back what is idle."""

    def may_be_capturing(self, stream: int) -> bool:
        return False

    def is_capturing(self, stream: int) -> bool:
        return False

    def partition_of(self, stream: int) -> int:
        """Tell apart the parts of the device that streams run on. The whole device is 0."""
        return 0

    def ordered(
        self, stream: int, blocks: Sequence[Block], others: Sequence[int], borrowed: Sequence[Any]
    ) -> AbstractContextManager[None]:
        """Order the launches on `stream` within a `with` block after earlier, and before later,
        work on `blocks` and on the `others` streams. `borrowed` objects are kept alive until they
        have run."""
        return nullcontext()

    def share(self, block: Block, stream: int | None) -> None:
        """Hand a block to another library, whose `stream` will see what has been written."""
        block.is_shared = True

    def mark_time(self, stream: int) -> Any:
        """Return a mark of the time at which a stream has done its work so far."""
        return time.perf_counter()

    def seconds_between(self, start: Any, end: Any) -> float:
        """Wait for the later of two marks, which cannot be used again."""
        return end - start

    def wait_for(self, stream: int) -> None:
        self.raise_fault()

    def synchronize(self) -> None:
        with self.waiting():
            self._finish()

    def raise_fault(self) -> None:
        """Raise the error that a kernel has reported since the last one was raised, if any."""
        if not self.status.shared.fault:
            return
        self._finish_quietly()  # a kernel that still runs would report it a second time
        if fault := self.status.shared.take_fault():
            error = fault.exception()
            error.add_note("an earlier call failed on the device; RTCKERN_CHECK=1 shows which")
            raise error

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Wrap a wait for kernels, and afterwards raise any fault that they have reported."""
        try:
            yield
        except KeyboardInterrupt:
            self.note_interrupt()
            raise
        self.raise_fault()

    def note_interrupt(self) -> None:
        """Discard a pending Interrupted fault, because KeyboardInterrupt is about to be raised."""
        interrupts.settle()
        self.status.shared.forget_interrupt()

    def end_loops(self) -> None:
        """Return once the kernels that have been launched are done. Their loops are cut short."""
        with self.ending_loops():
            self._finish()

    @contextmanager
    def ending_loops(self) -> Iterator[None]:
        """Cut short the loops that run within this, unless they soon end by themselves."""
        timer = threading.Timer(_GRACE_SECONDS, self.status.tell_loops, [True])
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
            self.status.tell_loops(False)

    def last_error(self) -> Error | None:
        """Return what the last kernels report at exit. Their loops are ended, since nothing needs
        them."""
        self.status.tell_loops(True)
        try:
            self._finish()
        except TargetError:  # the driver has been shut down, or has faulted
            return None
        finally:
            self.status.tell_loops(False)
        self.status.shared.forget_interrupt()
        fault = self.status.shared.take_fault()
        return fault.exception() if fault else None

    @abstractmethod
    def _finish(self) -> None:
        """Wait for every kernel that any thread has launched."""

    def _finish_quietly(self) -> None:
        """Wait as `_finish` does, but without destroying another thread's graph capture."""
        self._finish()

    def __repr__(self) -> str:
        return self.name
