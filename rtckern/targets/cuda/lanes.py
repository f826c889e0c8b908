"""Lanes for host data: a stream and a pinned buffer each, so that copies overlap."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from rtckern.targets.cuda.context import Context
from rtckern.targets.cuda.driver import call

LANE_BYTES = 8 << 20
_NON_BLOCKING = 1


class Lane:
    """`host` and the device memory at `address` mirror each other. The latter has as much again
    after its end, for a kernel's temporaries."""

    def __init__(self) -> None:
        self.address = int(call("cuMemAlloc", 2 * LANE_BYTES))
        self._pinned = int(call("cuMemAllocHost", LANE_BYTES))
        self.host = np.ctypeslib.as_array((ctypes.c_uint8 * LANE_BYTES).from_address(self._pinned))
        self.stream = int(call("cuStreamCreate", _NON_BLOCKING))

    def send(self, start: int, end: int) -> None:
        if end > start:
            there, here = self.address + start, self._pinned + start
            call("cuMemcpyHtoDAsync", there, here, end - start, self.stream)

    def receive(self, start: int, end: int) -> None:
        """Copy back, and wait for it."""
        there, here = self.address + start, self._pinned + start
        call("cuMemcpyDtoHAsync", here, there, end - start, self.stream)
        call("cuStreamSynchronize", self.stream)


class Lanes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._idle: list[Lane] = []

    @contextmanager
    def take(self) -> Iterator[Lane]:
        with self._context.current():
            try:
                lane = self._idle.pop()
            except IndexError:
                lane = Lane()
            try:
                yield lane
            finally:
                self._idle.append(lane)
