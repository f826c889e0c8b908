"""The one owner of a GPU's memory, which decides how long it lives. The context must be current.

A block that another library or a graph has had is never reused. It goes back to the driver, once
every stream has finished the work that was queued on it.
"""

import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from rtckern.errors import OutOfMemory
from rtckern.targets.base import DEFAULT_STREAM, NOWHERE, Block
from rtckern.targets.cuda.driver import call
from rtckern.targets.cuda.graphs import Graphs
from rtckern.targets.cuda.streams import Event, is_capturing, is_default_barred
from rtckern.targets.cuda.waiting import Waiter
from rtckern.util.integers import divide_up

Item = TypeVar("Item")

_LEAST_BLOCK = 512
_COARSEST_STEP = 32 << 20
_IDLE_SHARE = 8  # at most this part of the GPU's memory stays idle when more is needed
_MOST_SHARED_BLOCKS, _MOST_SHARED_BYTES = 1024, 1 << 30


def size_class(nbytes: int) -> int:
    """Round `nbytes` up by at most an eighth, so that near sizes reuse each other's blocks."""
    step = min(max(1 << max(nbytes.bit_length() - 4, 0), _LEAST_BLOCK), _COARSEST_STEP)
    return max(divide_up(nbytes, step), 1) * step


class Pool:
    """Keeps freed blocks for reuse. A block's last use picks its list, which says what reuse waits
    for."""

    def __init__(self, total_bytes: int, record: Callable[[int], Event]) -> None:
        self._most_idle = total_bytes // _IDLE_SHARE
        self._record = record
        self.graphs, self.waiter = Graphs(), Waiter(record)
        self._ready: defaultdict[int, deque[Block]] = defaultdict(deque)  # the default stream
        self._pending: defaultdict[int, deque[Block]] = defaultdict(deque)  # the block's event
        self._shared: deque[Block] = deque()  # never: it goes back to the driver
        self._uncaptured: deque[Block] = deque()  # the same, and no graph has it any more
        self._returned: deque[Block] = deque()  # not ours: its owner waits for the last use
        self._owners: deque[tuple[Event, Any]] = deque()

    def free_list(self, nbytes: int) -> deque[Block]:
        return self._ready[size_class(nbytes)]

    def allocate(self, nbytes: int, stream: int) -> Block:
        size = size_class(nbytes)
        if not is_capturing(stream):  # a replay does not wait for earlier work, so reuses nothing
            if self._too_much_is_shared():
                self._free(self._shared)
            for free_list in self._reusable(size, stream):
                with suppress(IndexError):
                    return free_list.pop()
            self.free_for_destroyed_graphs()
            if self.idle_bytes > self._most_idle:
                self.release()
        return self.with_room(lambda: self._fresh(size))

    def with_room(self, make: Callable[[], Item]) -> Item:
        """Call `make`, which takes memory from the driver, and again after a release if it runs
        out."""
        with suppress(OutOfMemory):
            return make()
        self.release()
        return make()

    @property
    def idle_bytes(self) -> int:
        return sum(size * len(free_list) for size, free_list in self._free_lists())

    def release(self) -> None:
        """Give every idle block back to the driver."""
        self.free_for_destroyed_graphs()
        self._free(self._shared, *(blocks for _, blocks in self._free_lists()))

    def free_for_destroyed_graphs(self) -> None:
        self.graphs.drop_destroyed()
        self._free(self._uncaptured)

    def adopt(self, block: Block) -> None:
        """Keep its owner past the block's last use, which a fast path does not report."""
        block.free_list = self._returned

    def keep_until(self, event: Event, owner: Any) -> None:
        self._owners.append((event, owner))

    def drop_finished(self) -> None:
        """Let go of the owners whose memory no kernel needs any more. One thread at a time."""
        if self._returned and not is_default_barred():
            blocks = list(drain(self._returned))
            now = self._record(DEFAULT_STREAM)
            self._owners.extend((block.event or now, block.owner) for block in blocks)
        while self._owners and self._owners[0][0].is_reached:
            self._owners.popleft()

    def note_use(self, block: Block, event: Event | None) -> None:
        block.event = event
        if block.nbytes and not block.is_shared:
            block.free_list = (self._ready if event is None else self._pending)[block.nbytes]

    def note_sharing(self, block: Block) -> None:
        if block.nbytes and not block.is_shared:
            block.free_list = self._shared
        block.is_shared = True

    def note_capture(self, block: Block, event: Event) -> None:
        """Make a block's memory last as long as the Block, which graphs and arrays hold."""
        if block.captured_event is None:
            memory = Block(block.address, block.nbytes, block.owner)
            memory.is_shared = True
            weakref.finalize(block, self._uncaptured.append, memory).atexit = False
        block.free_list, block.is_shared, block.captured_event = NOWHERE, True, event

    def _reusable(self, size: int, stream: int) -> tuple[deque[Block], ...]:
        ready, pending = self._ready[size], self._pending[size]
        if stream != DEFAULT_STREAM:
            return (pending,) if is_default_barred() else (pending, ready)
        return (ready,) if is_default_barred() else (ready, pending)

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

    def _free_lists(self) -> list[tuple[int, deque[Block]]]:
        return [*self._ready.copy().items(), *self._pending.copy().items()]

    def _free(self, *free_lists: deque[Block]) -> None:
        if not any(free_lists) or is_default_barred():
            return
        blocks = [block for free_list in free_lists for block in drain(free_list)]
        for event in {block.event for block in blocks} - {None}:
            event.enqueue_wait(DEFAULT_STREAM)
        call("cuStreamSynchronize", DEFAULT_STREAM)
        if any(block.owner is not None for block in blocks):
            self.waiter.wait_for_every_stream()
        elif any(block.is_shared for block in blocks):
            self.waiter.prepare_to_free()
        for block in blocks:
            if block.nbytes:
                call("cuMemFree", block.address)


def drain(free_list: deque[Item]) -> Iterator[Item]:
    """Yield a list's items by popping them, because other threads use it without a lock."""
    with suppress(IndexError):
        while True:
            yield free_list.pop()
