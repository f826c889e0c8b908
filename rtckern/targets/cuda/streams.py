"""Order work between streams, without ever making the host wait. The context must be current."""

import operator
from contextlib import suppress
from typing import Any

from rtckern.errors import BadType, TargetError, shown
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cuda.context import Context
from rtckern.targets.cuda.driver import bindings, call

NON_BLOCKING = 1  # a flag of cuStreamCreate

_LEGACY_STREAM = 1
_DISABLE_TIMING = 2
_CAPTURE_IMPLICIT = 906


def read_stream(stream: Any) -> int:
    """Return the handle of an integer, or of a torch, CuPy or `__cuda_stream__` stream."""
    protocol = getattr(stream, "__cuda_stream__", None)
    if protocol is not None:
        handle = (protocol() if callable(protocol) else protocol)[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if type(handle).__name__ in ("CUstream", "cudaStream_t"):
        handle = int(handle)
    if isinstance(handle, bool) or not hasattr(handle, "__index__") or not 0 <= handle < 1 << 64:
        raise BadType(f"stream= must be a stream or its integer handle, not {shown(stream)}")
    return DEFAULT_STREAM if handle == _LEGACY_STREAM else operator.index(handle)


def is_capturing(stream: int) -> bool:
    return stream != DEFAULT_STREAM and bool(call("cuStreamIsCapturing", stream))


def capture_of(stream: int) -> int | None:
    """Return the number of the stream's capture, which no other capture in the process has."""
    return int(call("cuStreamGetCaptureInfo", stream)[1]) if is_capturing(stream) else None


def is_default_barred() -> bool:
    """Tell whether a blocking stream is being captured. Any use of the default one would destroy
    that."""
    return bindings().cuStreamIsCapturing(DEFAULT_STREAM)[0] == _CAPTURE_IMPLICIT


def refuse_if_barred(stream: int) -> None:
    if stream == DEFAULT_STREAM and is_default_barred():
        raise TargetError(
            "this needs the default stream, which CUDA bars while a blocking stream is captured; "
            "wait until the capture has ended, or capture on a non-blocking stream"
        )


class Events:
    """A GPU's spare event handles. They are the primary context's, since a green one may end."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.spare: list[Any] = []

    def take(self) -> Any:
        with suppress(IndexError):
            return self.spare.pop()
        with self._context.primary():
            return call("cuEventCreate", _DISABLE_TIMING)


class Event:
    """A point in a stream. It stays valid after the stream is destroyed, but one that was
    recorded in a capture means nothing outside it."""

    def __init__(self, events: Events, stream: int, capture: int | None = None) -> None:
        refuse_if_barred(stream)
        self._event, self._spare_events, self.capture = events.take(), events.spare, capture
        call("cuEventRecord", self._event, stream)

    def enqueue_wait(self, stream: int) -> None:
        """Keep `stream` from going on until this point is reached."""
        refuse_if_barred(stream)
        call("cuStreamWaitEvent", stream, self._event, 0)

    @property
    def is_reached(self) -> bool:
        return not bindings().cuEventQuery(self._event)[0]

    def __del__(self) -> None:
        if hasattr(self, "_event"):
            self._spare_events.append(self._event)
