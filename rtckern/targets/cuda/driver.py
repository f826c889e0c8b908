"""The driver API: starting it, and turning its status codes into errors."""

import ctypes
import functools
from pathlib import Path
from typing import Any

from rtckern.errors import Error, OutOfMemory, TargetError
from rtckern.util.forking import no_fork, reset_in_child

_OUT_OF_MEMORY, _NOT_INITIALIZED, _STUB_LIBRARY, _NO_DEVICE = 2, 3, 34, 100
# After these the context is lost: faults in a kernel, and in the hardware.
_FATAL = frozenset((214, 220, 226, 700, 702, 710, *range(714, 720), 721, 810))
_LEAST_VERSION = 12000
_LEGACY_STREAM_FLAG = 1  # asks for the variant in which stream 0 is the legacy one


@functools.cache
@no_fork()
def bindings() -> Any:
    from cuda.bindings import driver  # noqa: PLC0415

    return driver


@functools.cache
def absence() -> str | None:
    """Return why there is no GPU, or None if there is one. A GPU that cannot be used raises."""
    try:
        (status,) = bindings().cuInit(0)
    except RuntimeError as error:
        status, detail = _STUB_LIBRARY, f" ({error})"
    else:
        detail = ""
    if status == _NO_DEVICE:
        return "the NVIDIA driver sees no GPU"
    if status == _STUB_LIBRARY:
        if _has_gpu_hardware():
            raise TargetError(
                f"there is an NVIDIA GPU, but its driver library does not load{detail}; "
                "repair the driver, or set RTCKERN_DEVICE=cpu"
            )
        return "no NVIDIA driver is installed"
    if status:
        raise failure(status, "cuInit")
    if call("cuDriverGetVersion") < _LEAST_VERSION:
        raise TargetError("the NVIDIA driver is older than CUDA 12; update it")
    return None


reset_in_child(absence.cache_clear)


def require_gpu() -> None:
    if (reason := absence()) is not None:
        raise TargetError(f"CUDA was asked for, but {reason}; use device='cpu' to run without it")


def call(function: str, *args: Any) -> Any:
    """Call the driver, and return what it gives beside its status."""
    status, *results = getattr(bindings(), function)(*args)
    if status:
        raise failure(status, function)
    return results[0] if len(results) == 1 else results


@functools.cache
def bare(function: str) -> Any:
    """Return a driver function that takes ctypes arguments as they are, and returns a plain status.
    That spares a launch the conversions that the bindings make each time."""
    address, _ = call("cuGetProcAddress", function.encode(), _LEAST_VERSION, _LEGACY_STREAM_FLAG)
    return ctypes.CFUNCTYPE(ctypes.c_int)(int(address))


def failure(status: Any, function: str) -> Error:
    message = f"{function} failed with {getattr(status, 'name', status)}"
    if status == _OUT_OF_MEMORY:
        return OutOfMemory(message)
    if status == _NOT_INITIALIZED:
        message += (
            ": CUDA cannot be used in a process that was forked after CUDA started; "
            "use multiprocessing's 'spawn' or 'forkserver' start method"
        )
    elif status in _FATAL:
        message += ": CUDA has faulted in this process, and only a new process can recover"
    return TargetError(message)


def _has_gpu_hardware() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))
