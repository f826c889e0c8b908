"""What every target offers."""

import ctypes
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from rtckern.chip import H100, Chip
from rtckern.source_text import Binary, Compiler, Grid

DEFAULT_STREAM = 0  # CUDA's legacy stream

_NOWHERE: deque["Block"] = deque(maxlen=0)


class Block:
    """A stretch of memory. When its array dies it is appended to `free_list`, and nothing else
    happens: a finalizer may run during a graph capture or after a fault, when CUDA must not be
    called."""

    __slots__ = ("address", "captured_event", "event", "free_list", "is_shared", "nbytes", "owner")

    def __init__(self, address: int, nbytes: int = 0, owner: Any = None) -> None:
        self.address = address
        self.nbytes = nbytes  # 0 unless it belongs to a pool
        self.owner = owner
        self.free_list = _NOWHERE
        self.event: Any = None  # its last use, unless that was on the default stream
        self.captured_event: Any = None  # its last use in a graph capture
        self.is_shared = False  # whether another library or a graph may use it unseen


class Launcher(ABC):
    """The memory of one launch at a time. A launch releases the GIL, so threads cannot share it.

    The fast path takes the steps of `Launchers.launch` itself, which saves it a frame.
    """

    __slots__ = ("addresses", "arguments", "fill", "parameter", "start", "stream")

    start: Callable[..., int | None]  # takes `arguments`, and gives a status if the launch failed
    arguments: tuple[Any, ...]

    def __init__(self, grid: Grid) -> None:
        self.parameter = (ctypes.c_char * (grid.packing.size + len(grid.fixed)))()
        self.parameter.raw = bytes(grid.packing.size) + grid.fixed
        self.fill = partial(grid.packing.pack_into, self.parameter, 0)
        self.addresses = memoryview(self.parameter).cast("B").cast("Q")  # quicker, if that is all
        self.stream = DEFAULT_STREAM

    def set_stream(self, stream: int) -> None:
        """To be called before a launch on another stream than the default, and after one."""
        self.stream = stream

    def recover(self, status: int) -> None:  # noqa: B027
        """Launch again or raise, after a launch has failed."""


class Function(ABC):
    @abstractmethod
    def launcher(self, grid: Grid) -> Launcher: ...


class Launchers:
    """As many launchers of a function as threads need at once."""

    def __init__(self, function: Function, grid: Grid) -> None:
        self.function, self.grid = function, grid
        self.make = partial(function.launcher, grid)
        self._idle: list[Launcher] = []

    def launch(self, stream: int, values: Sequence[Any]) -> None:
        try:
            launcher = self._idle.pop()
        except IndexError:
            launcher = self.make()
        launcher.set_stream(stream)
        launcher.fill(*values)
        if status := launcher.start(*launcher.arguments):
            launcher.recover(status)
        self._idle.append(launcher)


class Device(ABC):
    """The methods that have a body here suit a device that runs each launch to its end."""

    name: str
    ordinal: int | None = None  # None for the CPU
    chip: Chip = H100

    @property
    @abstractmethod
    def compiler(self) -> Compiler: ...

    @property
    def table_bytes(self) -> int:
        """The largest parameter of a launch, in whole words."""
        return 32760

    @abstractmethod
    def load(self, binary: Binary, entry: str) -> Function: ...

    @abstractmethod
    def allocate(self, nbytes: int, stream: int = DEFAULT_STREAM) -> Block: ...

    @abstractmethod
    def upload(self, block: Block, address: int, host_address: int, nbytes: int) -> None: ...

    @abstractmethod
    def download(self, block: Block, address: int, host_address: int, nbytes: int) -> None: ...

    def free_list(self, nbytes: int) -> deque[Block]:
        """Blocks of this size that are ready for the default stream. Take one with `pop`."""
        return _NOWHERE

    def borrow(self, address: int, owner: Any) -> Block:
        """Another's memory. `owner` is kept alive for as long as a kernel may use it."""
        block = Block(address, owner=owner)
        block.is_shared = True
        return block

    def release_memory(self) -> None:  # noqa: B027
        """Give back what is idle."""

    def may_be_capturing(self, stream: int) -> bool:
        return False

    def ordered(
        self, stream: int, blocks: Sequence[Block], others: Sequence[int], borrowed: Sequence[Any]
    ) -> AbstractContextManager[None]:
        """Launches on `stream` within this come after earlier, and before later, work on `blocks`
        and on the `others` streams. `borrowed` objects are kept alive until they have run."""
        return nullcontext()

    def share(self, block: Block, stream: int | None) -> None:
        """Hand a block to another library, whose `stream` will see what has been written."""
        block.is_shared = True

    def wait_for(self, stream: int) -> None:  # noqa: B027
        pass

    def synchronize(self) -> None:  # noqa: B027
        pass

    def __repr__(self) -> str:
        return self.name
