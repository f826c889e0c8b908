"""What every target offers."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from rtckern.chip import H100, Chip
from rtckern.source_text import Binary, Compiler, Grid, SourceText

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


class Function(ABC):
    @abstractmethod
    def launch(self, grid: Grid, parameter: bytes, stream: int) -> None: ...

    def driver_call(self, grid: Grid) -> bytes | None:
        """What the fast path needs to launch it directly, outside a capture, if it can."""
        return None


class Device(ABC):
    """The methods that have a body here suit a device that runs each launch to its end."""

    name: str
    ordinal: int | None = None  # None for the CPU
    chip: Chip = H100

    @property
    @abstractmethod
    def compiler(self) -> Compiler: ...

    @property
    def compiler_label(self) -> str:
        """Tells compilers apart, if can be without loading one."""
        return self.compiler.identity(SourceText("", "", fast_math=False))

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
