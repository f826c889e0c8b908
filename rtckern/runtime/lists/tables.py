"""Join the launches of many calls wherever they run the same kernel.

Such a launch takes a table with each call's parameter and first block. The table is passed by
value, since a CUDA graph could not follow a copy from the host.
"""

import functools
import itertools
import struct
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.codegen.parameters import spans_of, table_capacity
from rtckern.fusion.memory import SCRATCH
from rtckern.ir.graph import bits_of
from rtckern.ir.shapes import BUFFER_ALIGNMENT
from rtckern.ir.stage import STATUS
from rtckern.runtime import stopwatch
from rtckern.runtime.executable import LinkedLaunch
from rtckern.runtime.planner import Planned
from rtckern.runtime.stopwatch import Label
from rtckern.targets.base import Device, Function
from rtckern.targets.records import Grid
from rtckern.transforms.scalars import Scalars
from rtckern.util.integers import round_up

_MOST_BLOCKS = (1 << 31) - 1

Place = tuple[int, int]  # which of the addresses that a launch is given, and a distance from it


class Entry(NamedTuple):
    planned: Planned
    places: Mapping[str, Place]  # of its buffers, but for the scratch
    fixed: Mapping[int, int]  # those of its arguments that are the same in every run, by number


class _Row(NamedTuple):
    """One call's parameter in a table."""

    constant: bytes
    blocks: int
    nbytes: int  # that it moves, for a profile
    addresses: list[tuple[int, int, int]]  # where each goes, and its Place
    scalars: list[tuple[int, int]]  # where each byte goes, and where it is among the packed ones


class Tables:
    """The joined launches. `varying` are the operands whose scalars may differ down the list."""

    def __init__(self, entries: Sequence[Entry], varying: Sequence[int], device: Device) -> None:
        self.scratch_bytes = 0  # its address comes last
        self._varying, self._device = varying, device
        self._size = device.table_bytes
        self._programs: list[tuple[Scalars, int]] = []  # to run, each on an entry's scalars
        self._packed_at: dict[Hashable, int] = {}
        self._packed_bytes = 0
        groups: dict[tuple[Any, ...], list[_Row]] = defaultdict(list)
        labels: dict[tuple[int, Function], Label] = {}
        status = device.status.shared.address
        for number, entry in enumerate(entries):
            executable = entry.planned.executable
            executable.load(device, in_tables=True)
            places = {**entry.places, SCRATCH: self._reserve(executable.scratch_bytes)}
            packed_at = self._place_scalars(entry.planned.scalars, number)
            for step, launch in enumerate(executable.launches):
                function = launch.kernel.functions[device, True]
                row = _row(launch, entry._replace(places=places), packed_at, status)
                groups[step, function, launch.grid._replace(blocks=0)].append(row)
                labels[step, function] = launch.label
        self._launches: list[tuple[Function, Grid, Label]] = []
        tables, placed = list[bytes](), list[tuple[int, _Row]]()
        for key in sorted(groups, key=lambda key: key[0]):
            step, function, kind = key
            for rows in self._in_tables(groups[key], kind.cluster):
                placed += [
                    (len(tables) * self._size + n * len(row.constant), row)
                    for n, row in enumerate(rows)
                ]
                tables.append(self._table(rows))
                grid = kind._replace(blocks=sum(row.blocks for row in rows))
                label = labels[step, function]._replace(nbytes=sum(row.nbytes for row in rows))
                self._launches.append((function, grid, label))
        self._constant = np.frombuffer(b"".join(tables), np.uint8)
        addresses = [((at + to) // 8, *place) for at, row in placed for to, *place in row.addresses]
        scalars = [(at + to, source) for at, row in placed for to, source in row.scalars]
        self._addresses = np.array(addresses, np.int64).reshape(-1, 3).T.copy()
        self._scalars = np.array(scalars, np.int64).reshape(-1, 2).T.copy()

    def packed_scalars(self, operands: Sequence[Any]) -> bytes | None:
        """Pack the scalars, or return None if they need other graphs. `operands` has a list at each
        varying one, and lacks the first position."""
        known: dict[Hashable, bytes] = {}
        row, parts = [*operands, 0], []
        for scalars, number in self._programs:
            for position in self._varying:
                row[position] = operands[position][number]
            key = scalars, *[bits_of(row[n]) for n in self._varying if np.isscalar(row[n])]
            if key not in known:
                if (values := scalars.arguments(row)) is None:
                    return None
                known[key] = _packing(scalars.program.formats).pack(*values)
            parts.append(known[key])
        return b"".join(parts)

    def launch(self, addresses: np.ndarray[Any, Any], scalars: bytes, stream: int) -> None:
        tables = self._constant.copy()
        words, slots, distances = self._addresses
        tables.view(np.int64)[words] = addresses[slots] + distances
        tables[self._scalars[0]] = np.frombuffer(scalars, np.uint8)[self._scalars[1]]
        pairs = zip(self._launches, tables.reshape(-1, self._size), strict=True)
        for (function, grid, label), table in pairs:
            stopwatch.launch(function, label, self._device, grid, table.tobytes(), stream)

    def _reserve(self, nbytes: int) -> Place:
        start = self.scratch_bytes
        self.scratch_bytes += round_up(nbytes, BUFFER_ALIGNMENT)
        return -1, start

    def _place_scalars(self, scalars: Scalars, number: int) -> int:
        key = number if self._varying else scalars
        if key not in self._packed_at:
            self._packed_at[key] = self._packed_bytes
            self._packed_bytes += _packing(scalars.program.formats).size
            self._programs.append((scalars, number))
        return self._packed_at[key]

    def _in_tables(self, rows: Sequence[_Row], cluster: int) -> Iterator[list[_Row]]:
        capacity, table, blocks = table_capacity(self._size, len(rows[0].constant)), list[_Row](), 0
        for row in rows:
            if len(table) == capacity or (blocks + row.blocks) * cluster > _MOST_BLOCKS:
                yield table
                table, blocks = [], 0
            table.append(row)
            blocks += row.blocks
        yield table

    def _table(self, rows: Sequence[_Row]) -> bytes:
        """Pack a table as `struct Entries` declares it."""
        size = len(rows[0].constant)
        capacity = table_capacity(self._size, size)
        starts = [*itertools.accumulate((row.blocks for row in rows), initial=0)]
        starts += starts[-1:] * (capacity - len(rows))
        parameters = b"".join(row.constant for row in rows).ljust(capacity * size, b"\0")
        return (parameters + np.array(starts, np.int32).tobytes()).ljust(self._size, b"\0")


def _row(launch: LinkedLaunch, entry: Entry, packed_at: int, status: int) -> _Row:
    interface, formats = entry.planned.interface, launch.kernel.formats
    spans, argument_spans = spans_of(formats), spans_of(entry.planned.scalars.program.formats)
    row = _Row(b"", launch.grid.blocks, launch.label.nbytes, [], [])
    fields = list[Any](launch.fields)
    for field, name in launch.names:
        if name in entry.places:
            slot, distance = entry.places[name]
            row.addresses.append((spans[field].start, slot, distance + fields[field]))
        elif name == STATUS:
            fields[field] = status
        elif name not in interface.iotas:
            index = interface.arguments.index(name)
            fields[field] = entry.fixed.get(index, b"" if formats[field].endswith("s") else 0)
            if index not in entry.fixed:
                sources = (packed_at + byte for byte in argument_spans[index])
                row.scalars.extend(zip(spans[field], sources, strict=True))
    return row._replace(constant=launch.kernel.packing.pack(*fields))


@functools.lru_cache(maxsize=256)
def _packing(formats: tuple[str, ...]) -> struct.Struct:
    return struct.Struct("".join(formats))
