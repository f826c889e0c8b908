"""The graph that torch or CuPy is capturing on this thread.

rtckern's own arrays have no current stream. A call on them joins such a capture, since it would
otherwise run at once and be missing from the graph.
"""

import sys
from collections.abc import Callable

from rtckern.import_hooks import on_import
from rtckern.targets.base import Device

# Each imported library has a function here, which returns its current stream on a given GPU.
CURRENT_STREAMS: list[Callable[[int], int]] = []


def capturing_stream(device: Device) -> int | None:
    if device.ordinal is None:
        return None
    streams = [current(device.ordinal) for current in CURRENT_STREAMS]
    return next((stream for stream in streams if device.is_capturing(stream)), None)


def _torch_stream(ordinal: int) -> int:
    """Return torch's current stream, without starting CUDA.

    Once torch has started CUDA, this replaces itself with torch's own, quicker function."""
    cuda = sys.modules.get("torch.cuda")
    if not getattr(cuda, "_initialized", False):
        return 0
    current = sys.modules["torch"]._C._cuda_getCurrentRawStream
    CURRENT_STREAMS[:] = [current if it is _torch_stream else it for it in CURRENT_STREAMS]
    return current(ordinal)


def _cupy_stream(ordinal: int) -> int:
    try:
        return sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr
    except (KeyError, AttributeError):  # it is still being imported, or could not be
        return 0


def _follow(current: Callable[[int], int]) -> None:
    if current not in CURRENT_STREAMS:
        CURRENT_STREAMS.append(current)


on_import("torch.cuda", lambda: _follow(_torch_stream))
on_import("cupy.cuda", lambda: _follow(_cupy_stream))
