"""Find the graph that torch or CuPy is capturing on this thread.

rtckern's own arrays have no current stream. A call on them joins such a capture, since it would
otherwise run at once and be missing from the graph.
"""

from collections.abc import Callable

from rtckern.targets.base import Device

# Each imported library has a function here, which returns its current stream on a given GPU.
CURRENT_STREAMS: list[Callable[[int], int]] = []


def capturing_stream(device: Device) -> int | None:
    if device.ordinal is None:
        return None
    streams = [current(device.ordinal) for current in CURRENT_STREAMS]
    return next((stream for stream in streams if device.is_capturing(stream)), None)
