"""The pool of device memory. The context must be current."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress

from rtckern.errors import OutOfMemory
from rtckern.shapes import divide_up
from rtckern.targets.base import DEFAULT_STREAM, Block
from rtckern.targets.cuda.driver import call
from rtckern.targets.cuda.streams import Event, is_capturing

_LEAST_BLOCK = 512
_COARSEST_STEP = 32 << 20
_IDLE_SHARE = 8  # at most this part of the GPU's memory stays idle when more is needed
_MOST_SHARED_BLOCKS, _MOST_SHARED_BYTES = 1024, 1 << 30


def size_class(nbytes: int) -> int:
    """`nbytes` rounded up by at most an eighth, so that near sizes reuse each other's blocks."""
    step = min(max(1 << max(nbytes.bit_length() - 4, 0), _LEAST_BLOCK), _COARSEST_STEP)
    return max(divide_up(nbytes, step), 1) * step


class Pool:
    """A free block is in the list that its last use chose, which says what reuse waits for."""

    def __init__(self, total_bytes: int) -> None:
        self._most_idle = total_bytes // _IDLE_SHARE
        self._ready: defaultdict[int, deque[Block]] = defaultdict(deque)  # the default stream
        self._pending: defaultdict[int, deque[Block]] = defaultdict(deque)  # the block's event
        self._shared: deque[Block] = deque()  # the whole device: another library may be at work
        self._captured: deque[Block] = deque()  # for ever: a graph may be replayed at any time

    def free_list(self, nbytes: int) -> deque[Block]:
        return self._ready[size_class(nbytes)]

    def allocate(self, nbytes: int, stream: int) -> Block:
        size = size_class(nbytes)
        if is_capturing(stream):  # a replay does not wait for earlier work, so nothing is reused
            return self._fresh(size)
        if self._too_much_is_shared():
            self._reclaim_shared()
        free_lists = self._ready[size], self._pending[size]
        for free_list in free_lists if stream == DEFAULT_STREAM else free_lists[::-1]:
            with suppress(IndexError):
                return free_list.pop()
        if self.idle_bytes > self._most_idle:
            self.release()
        with suppress(OutOfMemory):
            return self._fresh(size)
        self.release()
        return self._fresh(size)

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(free_list) for size, free_list in self._free_lists())

    def release(self) -> None:
        """Give every idle block back to the driver."""
        self._reclaim_shared()
        idle = [block for _, free_list in self._free_lists() for block in _drain(free_list)]
        call("cuCtxSynchronize")
        for block in idle:
            call("cuMemFree", block.address)

    def note_use(self, block: Block, event: Event | None) -> None:
        block.event = event
        if block.nbytes and not block.is_shared:
            block.free_list = (self._ready if event is None else self._pending)[block.nbytes]

    def note_sharing(self, block: Block) -> None:
        if block.nbytes and not block.is_shared:
            block.free_list = self._shared
        block.is_shared = True

    def note_capture(self, block: Block) -> None:
        block.free_list, block.is_shared = self._captured, True

    def _fresh(self, size: int) -> Block:
        try:
            block = Block(int(call("cuMemAlloc", size)), size)
        except OutOfMemory:
            free, total = call("cuMemGetInfo")
            message = f"the GPU has no room for {size:,} bytes; {free:,} of {total:,} are free"
            raise OutOfMemory(message) from None
        block.free_list = self._ready[size]
        return block

    def _too_much_is_shared(self) -> bool:
        if len(self._shared) > _MOST_SHARED_BLOCKS:
            return True
        return sum(block.nbytes for block in self._shared.copy()) > _MOST_SHARED_BYTES

    def _reclaim_shared(self) -> None:
        blocks = list(_drain(self._shared))
        call("cuCtxSynchronize")
        for block in blocks:
            block.is_shared = False
            self.note_use(block, None)
            block.free_list.append(block)

    def _free_lists(self) -> list[tuple[int, deque[Block]]]:
        return [*self._ready.copy().items(), *self._pending.copy().items()]


def _drain(free_list: deque[Block]) -> Iterator[Block]:
    """Pops, because other threads take from the list and add to it without a lock."""
    with suppress(IndexError):
        while True:
            yield free_list.pop()
