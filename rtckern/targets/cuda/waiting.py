"""Wait for every stream of a GPU, those of other libraries included.

Synchronising the context does that, but destroys any thread's graph capture. `cuMemFree` waits too,
and leaves out the streams that are being captured, but CUDA does not promise that it waits. So
rtckern checks that once, and synchronises the context on a driver where it does not hold.
"""

import ctypes
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from rtckern.errors import OutOfMemory
from rtckern.targets.cuda.driver import bindings, call
from rtckern.targets.cuda.streams import NON_BLOCKING, Event

_PROBE_MILLISECONDS = 5  # far longer than a free takes if it does not wait


class Waiter:
    """Waits for all of a GPU's streams. The caller makes the context current."""

    def __init__(self, record: Callable[[int], Event]) -> None:
        self._record = record
        self._free_waits: bool | None = None

    def wait_for_every_stream(self) -> None:
        with suppress(OutOfMemory):
            if self._does_free_wait():
                call("cuMemFree", call("cuMemAlloc", 1))
                return
        call("cuCtxSynchronize")

    def prepare_to_free(self) -> None:
        """Make sure that a free takes no memory from under a stream that we have not seen."""
        with suppress(OutOfMemory):
            if self._does_free_wait():
                return
        call("cuCtxSynchronize")

    def _does_free_wait(self) -> bool:
        if self._free_waits is None:
            address, stream = call("cuMemAlloc", 1), int(call("cuStreamCreate", NON_BLOCKING))
            call("cuLaunchHostFunc", stream, *_sleep(_PROBE_MILLISECONDS))
            has_slept = self._record(stream)
            call("cuMemFree", address)
            self._free_waits = has_slept.is_reached
            call("cuStreamDestroy", stream)
        return self._free_waits


def _sleep(milliseconds: int) -> tuple[Any, int]:
    """Return a C function that sleeps, and its argument."""
    if sys.platform == "win32":
        function, argument = ctypes.windll.kernel32.Sleep, milliseconds
    else:
        function, argument = ctypes.CDLL(None).usleep, 1000 * milliseconds
    return bindings().CUhostFn(ctypes.cast(function, ctypes.c_void_p).value), argument
