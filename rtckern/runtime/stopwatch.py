"""Time each launch of the process, for a profile.

While a stopwatch runs, no call takes the fast path and no loop becomes a graph, since those would
hide their launches.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from rtckern.errors import BadValue
from rtckern.ir.lines import Line
from rtckern.runtime.binaries import load_source
from rtckern.targets.base import Device, Function
from rtckern.targets.records import Grid
from rtckern.util.forking import reset_in_child
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.codegen import render
else:
    render = LazyModule("rtckern.codegen.render")

DELAY_SECONDS = 1e-4  # roughly what a GPU is held up for, before each launch
_MOST_UNREAD = 256  # launches whose times the device has yet to give
_ONE_THREAD = Grid(blocks=1, threads=1, cluster=1, shared_bytes=0)

running: "Stopwatch | None" = None


class Label(NamedTuple):
    """What a profile says of a launch."""

    name: str  # the kernel's, or that of a library's routine
    lines: tuple[Line, ...]
    position: int = 0  # in its Program, which tells equal kernels of one line apart
    nbytes: int = 0  # that it moves; they are counted only while a stopwatch runs


@dataclass
class Total:
    """The launches of one step so far."""

    device: Device
    count: int = 0
    seconds: float = 0
    nbytes: int = 0


class Stopwatch:
    def __init__(self) -> None:
        self._totals: dict[Label, Total] = {}
        self._unread: deque[tuple[Total, Any, Any]] = deque()
        self._delays: dict[Device, Function] = {}
        self._lock = threading.RLock()

    def launch(
        self,
        function: Function,
        label: Label,
        device: Device,
        grid: Grid,
        parameter: bytes,
        stream: int,
    ) -> None:
        if device.is_capturing(stream):  # It does not run now.
            return function.launch(grid, parameter, stream)
        with self._lock:
            self._delay(device, stream)
            start = device.mark_time(stream)
            function.launch(grid, parameter, stream)
            end = device.mark_time(stream)
            total = self._totals.setdefault(label._replace(nbytes=0), Total(device))
            total.count += 1
            total.nbytes += label.nbytes
            self._unread.append((total, start, end))
            self._read(leaving=_MOST_UNREAD)
        return None

    def totals(self) -> dict[Label, Total]:
        """Wait for the launches so far, and return their totals in the order of first use."""
        with self._lock:
            self._read(leaving=0)
            return self._totals

    def _read(self, leaving: int) -> None:
        while len(self._unread) > leaving:
            total, start, end = self._unread.popleft()
            total.seconds += total.device.seconds_between(start, end)

    def _delay(self, device: Device, stream: int) -> None:
        """Keep a GPU busy until both marks are queued, or the host's time would count too."""
        if device.ordinal is not None:
            if device not in self._delays:
                self._delays[device] = load_source(render.render_delay(), device)
            self._delays[device].launch(_ONE_THREAD, bytes(8), stream)


@contextmanager
def started() -> Iterator[Stopwatch]:
    global running
    if running:
        raise BadValue("a profile is already being taken")
    running = Stopwatch()
    try:
        yield running
    finally:
        running = None


def launch(
    function: Function, label: Label, device: Device, grid: Grid, parameter: bytes, stream: int
) -> None:
    """Make a launch, which is timed if a stopwatch runs."""
    if stopwatch := running:
        stopwatch.launch(function, label, device, grid, parameter, stream)
    else:
        function.launch(grid, parameter, stream)


def _forget() -> None:
    global running
    running = None


reset_in_child(_forget)
