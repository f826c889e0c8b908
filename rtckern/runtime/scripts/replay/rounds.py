"""Run *rounds* on the device. A round is some logged trips, after which the arrays are back in the
variables that held them before."""

import struct
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from rtckern.codegen.render import render_steering
from rtckern.ir.dtypes import UINT8, DType
from rtckern.ir.script import Branch, Variable
from rtckern.ir.shapes import dense_spec
from rtckern.runtime.binaries import load_source
from rtckern.runtime.context import Context
from rtckern.runtime.execute import in_order
from rtckern.runtime.memory.buffer import DeviceBuffer, array_at
from rtckern.runtime.scripts.replay.events import (
    SLOT_BYTES,
    Event,
    HostEvent,
    Launched,
    Slots,
    Tested,
    Trip,
)
from rtckern.runtime.view import Library
from rtckern.targets import interrupts
from rtckern.targets.base import DEFAULT_STREAM, Device, Function
from rtckern.targets.cuda import while_graphs
from rtckern.targets.records import Grid

MOST_SLOTS = 256
_FIRST_BATCH, _LARGEST_BATCH = 8, 64  # rounds, which the host prepares while the last ones run
_ENDLESS = 1 << 62

# These are laid out as `Progress` and `Args` in the template.
_PROGRESS, _STEERING = struct.Struct("4Q"), struct.Struct("10Q")
_TABLE_START = _PROGRESS.size + MOST_SLOTS * SLOT_BYTES


class Controls:
    """The memory through which the host steers a graph: its progress, the slots, and a table of
    their values for each round."""

    def __init__(self, device: Device, own_library: Library) -> None:
        spec = dense_spec((_TABLE_START + _LARGEST_BATCH * MOST_SLOTS * SLOT_BYTES,), UINT8)
        self.view, self.slots = own_library.empty(spec, device, DEFAULT_STREAM), 0
        self._device, self._array = device, self.view.array

    @property
    def next_offset(self) -> int:
        return _PROGRESS.size + self.slots * SLOT_BYTES

    def new_slot(self, dtype: DType) -> DeviceBuffer:
        """Return the next slot as a 0-d array."""
        address, whole = self.view.pointer + self.next_offset, self._array
        self.slots += 1
        spec = dense_spec((), dtype)
        return array_at(type(whole), address, spec, self._device, whole._block, whole)

    def write(self, offset: int, content: bytes) -> None:
        host, address = np.frombuffer(content, np.uint8), self.view.pointer + offset
        self._device.upload(self._array._block, address, host.ctypes.data, host.nbytes)

    def progress(self) -> tuple[int, ...]:
        host = np.empty(_PROGRESS.size, np.uint8)
        self._device.download(self._array._block, self.view.pointer, host.ctypes.data, host.nbytes)
        return _PROGRESS.unpack(host.tobytes())


class Stop(NamedTuple):
    """Where the device has handed the loop back."""

    trip: int  # the first that is not complete
    branch: Branch | None  # the one within that trip that has gone the other way, if any has


class _Batch(NamedTuple):
    starts: list[list[Any]]  # the variables as each round begins, and after the last
    rows: list[bytes]  # the slots of each round


class Rounds:
    def __init__(
        self, trips: Sequence[Trip], counter: Variable, controls: Controls, context: Context
    ) -> None:
        self.trips, self._counter = trips, counter
        self._controls, self._context = controls, context
        events = [event for trip in trips for event in trip.events]
        self._tests = [event for event in events if isinstance(event, Tested)]
        slots = [event for event in events if isinstance(event, Slots)]
        self._row_start = slots[0].offset if slots else _PROGRESS.size
        self._row_bytes = SLOT_BYTES * sum(len(event.dtypes) for event in slots)
        launches = (event for event in events if isinstance(event, Launched))
        self._views = [
            controls.view,
            *(view for launch in launches for view in launch.views.values()),
        ]
        self._steer = _steering(context.device)
        parts = enumerate(_segments(events), start=1)
        segments = [partial(self._launch_segment, *part) for part in parts]
        self._graph = while_graphs.WhileGraph(context.device, segments)
        interrupts.watch(context.device.end_loops)

    def close(self) -> None:
        self._graph.close()

    def run(self, values: list[Any], trip: int, count: float, is_steady: bool) -> Stop:
        """Take as many trips as go the logged way, and bring the variables up to date. If the loop
        `is_steady`, the host's numbers are the same in every round."""
        if is_steady:
            rounds = int(min(count - trip, _ENDLESS)) // len(self.trips)
            if not rounds:
                return Stop(trip, None)
            self._launch(rounds, [])
            done, test = self._wait()
            return self._stop_at(test, values, trip + done * len(self.trips))
        size = _FIRST_BATCH
        batch = self._look_ahead(values, trip, count, size)
        while batch.rows:
            self._launch(len(batch.rows), batch.rows)
            size, end = min(2 * size, _LARGEST_BATCH), trip + len(batch.rows) * len(self.trips)
            following = self._look_ahead(batch.starts[-1], end, count, size)
            done, test = self._wait()
            values[:], trip = batch.starts[done], trip + done * len(self.trips)
            if trip < end:
                return self._stop_at(test, values, trip)
            batch = following
        return Stop(trip, None)

    def _look_ahead(self, values: list[Any], trip: int, count: float, size: int) -> _Batch:
        """Do the host's part of up to so many rounds."""
        batch = _Batch([values.copy()], [])
        while len(batch.rows) < size and trip + len(self.trips) <= count:
            values = batch.starts[-1].copy()
            try:
                slots = (event for event in self._events(values, trip) if type(event) is Slots)
                row = b"".join([event.content(values) for event in slots])
            except Exception:  # If a trip gets that far, the host's own loop raises it.
                break
            batch.starts.append(values)
            batch.rows.append(row)
            trip += len(self.trips)
        return batch

    def _events(self, values: list[Any], trip: int) -> Iterator[Event]:
        """Apply a round's events on the host, and yield the others as their turns come."""
        for number, (_, events) in enumerate(self.trips):
            values[self._counter] = trip + number
            for event in events:
                if isinstance(event, HostEvent):
                    event.apply(values)
                else:
                    yield event

    def _stop_at(self, test: Tested | None, values: list[Any], trip: int) -> Stop:
        """Do the host's part of a round, up to a test."""
        if test is None:
            return Stop(trip, None)
        next(event for event in self._events(values, trip) if event is test)
        within = (n for n, (_, events) in enumerate(self.trips) if any(x is test for x in events))
        return Stop(trip + next(within), test.branch)

    def _launch(self, rounds: int, rows: Sequence[bytes]) -> None:
        content = _PROGRESS.pack(0, rounds, 0, self._row_bytes // 8)
        if self._row_bytes:
            content = content.ljust(self._row_start) + rows[0]
            content = content.ljust(_TABLE_START) + b"".join(rows)
        self._controls.write(0, content)
        with in_order(self._views, self._context):
            self._graph.launch(self._context.stream)

    def _wait(self) -> tuple[int, Tested | None]:
        """Return the number of complete rounds, and the test that has ended the next."""
        self._context.device.wait_for(self._context.stream)
        rounds, _, ended_by, _ = self._controls.progress()
        return rounds, self._tests[ended_by - 1] if ended_by else None

    def _launch_segment(
        self, number: int, events: Sequence[Event], stream: int, handles: while_graphs.Handles
    ) -> None:
        device, start = self._context.device, self._controls.view.pointer
        condition = expected = 0
        for event in events:
            if isinstance(event, Launched):
                event.executable.launch(event.values, device, stream)
            elif isinstance(event, Tested):
                condition, expected = event.condition.pointer, event.answer
        addresses = (
            start,
            start + self._row_start,
            start + _TABLE_START,
            device.status.shared.address,
        )
        parameter = _STEERING.pack(
            *addresses, condition, expected, number, *handles, not handles.next
        )
        self._steer.launch(Grid(1, 1, 1, 0), parameter, stream)


def _segments(events: Sequence[Event]) -> list[list[Event]]:
    """Cut the device's events after each test."""
    segments: list[list[Event]] = [[]]
    for event in events:
        if isinstance(event, Launched | Tested):
            segments[-1].append(event)
        if isinstance(event, Tested):
            segments.append([])
    return [segment for segment in segments if segment]


@cache
def _steering(device: Device) -> Function:
    return load_source(render_steering(), device)
