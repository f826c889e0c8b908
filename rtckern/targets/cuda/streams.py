"""Order between streams, without ever making the host wait. The context must be current."""

import operator
from collections import deque
from collections.abc import Sequence
from typing import Any

from rtckern.errors import BadType, shown
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cuda.driver import bindings, call

_LEGACY_STREAM = 1
_DISABLE_TIMING = 2


def read_stream(stream: Any) -> int:
    """The handle of an integer, or of a torch, CuPy or `__cuda_stream__` stream."""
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


class Event:
    """A point in a stream. It stays valid after the stream is destroyed."""

    def __init__(self, stream: int, spare_events: list[Any]) -> None:
        try:
            event = spare_events.pop()
        except IndexError:
            event = call("cuEventCreate", _DISABLE_TIMING)
        self._event, self._spare_events = event, spare_events
        call("cuEventRecord", event, stream)

    def enqueue_wait(self, stream: int) -> None:
        """Keep `stream` from going on until this point is reached."""
        call("cuStreamWaitEvent", stream, self._event, 0)

    @property
    def is_reached(self) -> bool:
        return not bindings().cuEventQuery(self._event)[0]

    def __del__(self) -> None:
        if hasattr(self, "_event"):
            self._spare_events.append(self._event)


class Streams:
    def __init__(self) -> None:
        self._spare_events: list[Any] = []
        self._borrowed: deque[tuple[Event, Sequence[Any]]] = deque()

    def record(self, stream: int) -> Event:
        return Event(stream, self._spare_events)

    def keep_until(self, event: Event, objects: Sequence[Any]) -> None:
        self._borrowed.append((event, objects))

    def drop_finished(self) -> None:
        while self._borrowed and self._borrowed[0][0].is_reached:
            self._borrowed.popleft()
