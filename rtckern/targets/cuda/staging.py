"""Staging buffers for host data, each with a stream and pinned memory, so that copies overlap."""

import ctypes
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rtckern.targets.cuda.context import Context
from rtckern.targets.cuda.driver import bindings, call
from rtckern.targets.cuda.memory import Pool, drain
from rtckern.targets.cuda.streams import NON_BLOCKING

STAGING_BYTES = 8 << 20


class StagingBuffer:
    """Pinned memory at `host`, and device memory at `address` that mirrors it. The latter has as
    much again after its end, for a kernel's temporaries."""

    def __init__(self) -> None:
        self.address = int(call("cuMemAlloc", 2 * STAGING_BYTES))
        self._pinned = int(call("cuMemAllocHost", STAGING_BYTES))
        self.host = np.ctypeslib.as_array(
            (ctypes.c_uint8 * STAGING_BYTES).from_address(self._pinned)
        )
        self.stream = int(call("cuStreamCreate", NON_BLOCKING))

    def free(self) -> None:
        call("cuStreamDestroy", self.stream)
        call("cuMemFreeHost", self._pinned)
        call("cuMemFree", self.address)

    def send(self, start: int, end: int) -> None:
        if end > start:
            there, here = self.address + start, self._pinned + start
            call("cuMemcpyHtoDAsync", there, here, end - start, self.stream)

    def receive(self, start: int, end: int) -> None:
        """Copy back, and wait for it."""
        there, here = self.address + start, self._pinned + start
        call("cuMemcpyDtoHAsync", here, there, end - start, self.stream)
        call("cuStreamSynchronize", self.stream)


class StagingPool:
    def __init__(self, context: Context, pool: Pool) -> None:
        self._context = context
        self._pool = pool
        self._idle: deque[StagingBuffer] = deque()

    @contextmanager
    def take(self) -> Iterator[StagingBuffer]:
        with self._context.primary():
            try:
                staging = self._idle.pop()
            except IndexError:
                staging = self._pool.with_room(StagingBuffer)
            try:
                yield staging
            except BaseException:  # a copy into its pinned memory may be under way
                bindings().cuStreamSynchronize(staging.stream)
                raise
            finally:
                self._idle.append(staging)

    def release(self) -> None:
        for staging in drain(self._idle):
            staging.free()
