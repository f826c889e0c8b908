"""Tell the runtime which streams torch and CuPy are using, once either is imported."""

import sys
from collections.abc import Callable

from rtckern.runtime.captures import CURRENT_STREAMS
from rtckern.util.imports import on_import


def _torch_stream(ordinal: int) -> int:
    """Return torch's current stream, without starting CUDA.

    Once torch has started CUDA, this replaces itself with torch's own, quicker function."""
    cuda = sys.modules.get("torch.cuda")
    if not getattr(cuda, "_initialized", False):
        return 0
    current = sys.modules["torch"]._C._cuda_getCurrentRawStream
    CURRENT_STREAMS[:] = [
        current if stream is _torch_stream else stream for stream in CURRENT_STREAMS
    ]
    return current(ordinal)


def _cupy_stream(ordinal: int) -> int:
    try:
        return sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr
    except (KeyError, AttributeError):  # it is still being imported, or could not be
        return 0


def _follow(current: Callable[[int], int]) -> None:
    if current not in CURRENT_STREAMS:
        CURRENT_STREAMS.append(current)


def follow_current_streams() -> None:
    on_import("torch.cuda", lambda: _follow(_torch_stream))
    on_import("cupy.cuda", lambda: _follow(_cupy_stream))
