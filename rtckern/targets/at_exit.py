"""A fault that no later wait or call has raised is reported when Python exits."""

import atexit
import ctypes
import functools
import os
import traceback
from typing import Any

from rtckern.util.forking import reset_in_child

_devices: dict[Any, None] = {}


def watch(device: Any) -> None:
    """Note that a kernel which can report a fault has been loaded on `device`."""
    _devices[device] = None


def _report() -> None:
    for device in list(_devices):
        if error := device.last_error():
            error.add_note("rtckern found this at exit; set RTCKERN_CHECK=1 to see which call")
            traceback.print_exception(error)
            _fail()


@functools.cache
def _fail() -> None:
    """Make the process exit with status 1. Python ignores what an exit handler raises, so libc does
    it."""
    if os.name == "posix":
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc._exit, ctypes.c_void_p(1), None)


atexit.register(_report)
reset_in_child(_devices.clear)
