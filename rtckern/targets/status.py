"""Host memory through which a kernel reports a fault, and is told to leave its loops."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from queue import SimpleQueue

from rtckern.ir.faults import INTERRUPTED, Fault, fault_numbered

PAGE_BYTES = 4096


class Status(ctypes.Structure):
    """One status, laid out like `struct Status` in the templates."""

    fault: int
    must_stop: int
    _fields_ = (("fault", ctypes.c_uint32), ("must_stop", ctypes.c_uint32))

    @property
    def address(self) -> int:
        return ctypes.addressof(self)

    def take_fault(self) -> Fault | None:
        """Return what a kernel has reported, and forget it."""
        if not (number := self.fault):
            return None
        self.fault = 0
        return fault_numbered(number)

    def forget_interrupt(self) -> None:
        if self.fault and fault_numbered(self.fault).error == INTERRUPTED.error:
            self.fault = 0


class StatusPage:
    """A device's statuses. Calls share one, except for those that wait for their kernels.

    Each of those has its own, so that no other thread's call can take its error away."""

    def __init__(self, address: int) -> None:
        ctypes.memset(address, 0, PAGE_BYTES)
        self._statuses = (Status * (PAGE_BYTES // ctypes.sizeof(Status))).from_address(address)
        self.shared: Status = self._statuses[0]
        self._free = SimpleQueue[int]()
        for number in range(1, len(self._statuses)):
            self._free.put(number)

    @contextmanager
    def private(self) -> Iterator[Status]:
        """Lend a status to one call, and then raise its fault. The caller waits for its kernels."""
        number = self._free.get()
        status = self._statuses[number]
        status.fault = 0
        try:
            yield status
            if fault := status.take_fault():
                raise fault.exception()
        finally:
            self._free.put(number)

    def tell_loops(self, must_stop: bool) -> None:
        for status in self._statuses:
            status.must_stop = must_stop
