"""The launches of many calls, joined wherever they run the same kernel.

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
from rtckern.ir.graph import bits_of
from rtckern.ir.shapes import BUFFER_ALIGNMENT
from rtckern.ir.stage import STATUS
from rtckern.runtime.executable import LoadedLaunch
from rtckern.runtime.planner import Planned
from rtckern.targets.base import Device, Function
from rtckern.targets.records import Grid
from rtckern.transforms.scalars import ScalarProgram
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
    addresses: list[tuple[int, int, int]]  # where each goes, and its Place
    scalars: list[tuple[int, int]]  # where each byte goes, and where it is among the packed ones


class Tables:
    """`varying` are the operands whose scalars may differ down the list."""

    def __init__(
        self, entries: Sequence[Entry], varying: Sequence[int], device: Device, stream: int
    ) -> None:
        self.scratch_bytes = 0  # its address comes last
        self._varying = varying
        self._size = device.table_bytes
        self._programs: list[tuple[ScalarProgram, int]] = []  # to run, each on an entry's scalars
        self._packed_at: dict[Hashable, int] = {}
        self._packed_bytes = 0
        groups: dict[tuple[Any, ...], list[_Row]] = defaultdict(list)
        for number, entry in enumerate(entries):
            loaded = entry.planned.executable.load(device, stream, in_tables=True)
            launches, scratch = loaded.launches, loaded.scratch
            places = {**entry.places, **{it: self._reserve(scratch[it].nbytes) for it in scratch}}
            packed_at = self._place_scalars(entry.planned.scalars, number)
            for step, launch in enumerate(launches):
                row = _row(launch, entry._replace(places=places), packed_at, loaded.status)
                groups[step, launch.function, launch.grid._replace(blocks=0)].append(row)

        self._launches: list[tuple[Function, Grid]] = []
        tables, placed = list[bytes](), list[tuple[int, _Row]]()
        for key in sorted(groups, key=lambda it: it[0]):
            _, function, kind = key
            for rows in self._in_tables(groups[key], kind.cluster):
                placed += [
                    (len(tables) * self._size + n * len(it.constant), it)
                    for n, it in enumerate(rows)
                ]
                tables.append(self._table(rows))
                grid = kind._replace(blocks=sum(it.blocks for it in rows))
                self._launches.append((function, grid))
        self._constant = np.frombuffer(b"".join(tables), np.uint8)
        addresses = [((at + to) // 8, *place) for at, row in placed for to, *place in row.addresses]
        scalars = [(at + to, source) for at, row in placed for to, source in row.scalars]
        self._addresses = np.array(addresses, np.int64).reshape(-1, 3).T.copy()
        self._scalars = np.array(scalars, np.int64).reshape(-1, 2).T.copy()

    def packed_scalars(self, operands: Sequence[Any]) -> bytes | None:
        """None if they need other graphs. `operands` has a list at each varying one, and lacks
        the first position."""
        known: dict[Hashable, bytes] = {}
        row, parts = [*operands, 0], []
        for program, number in self._programs:
            for position in self._varying:
                row[position] = operands[position][number]
            key = program, *[bits_of(row[n]) for n in self._varying if np.isscalar(row[n])]
            if key not in known:
                if (values := program.arguments(row)) is None:
                    return None
                known[key] = _packing(program.formats).pack(*values)
            parts.append(known[key])
        return b"".join(parts)

    def launch(self, addresses: np.ndarray[Any, Any], scalars: bytes, stream: int) -> None:
        tables = self._constant.copy()
        words, slots, distances = self._addresses
        tables.view(np.int64)[words] = addresses[slots] + distances
        tables[self._scalars[0]] = np.frombuffer(scalars, np.uint8)[self._scalars[1]]
        pairs = zip(self._launches, tables.reshape(-1, self._size), strict=True)
        for (function, grid), table in pairs:
            function.launch(grid, table.tobytes(), stream)

    def _reserve(self, nbytes: int) -> Place:
        start = self.scratch_bytes
        self.scratch_bytes += round_up(nbytes, BUFFER_ALIGNMENT)
        return -1, start

    def _place_scalars(self, program: ScalarProgram, number: int) -> int:
        key = number if self._varying else program
        if key not in self._packed_at:
            self._packed_at[key] = self._packed_bytes
            self._packed_bytes += _packing(program.formats).size
            self._programs.append((program, number))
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
        """As `struct Entries` declares."""
        size = len(rows[0].constant)
        capacity = table_capacity(self._size, size)
        starts = [*itertools.accumulate((it.blocks for it in rows), initial=0)]
        starts += starts[-1:] * (capacity - len(rows))
        parameters = b"".join(it.constant for it in rows).ljust(capacity * size, b"\0")
        return (parameters + np.array(starts, np.int32).tobytes()).ljust(self._size, b"\0")


def _row(launch: LoadedLaunch, entry: Entry, packed_at: int, status: int) -> _Row:
    executable, program, _ = entry.planned
    row = _Row(b"", launch.grid.blocks, [], [])
    blank = (b"" if it.endswith("s") else 0 for it in launch.formats)
    constant = bytearray(launch.packing.pack(*blank, *launch.numbers))
    fields = zip(launch.parameters, launch.formats, spans_of(launch.formats), strict=True)
    for (name, plus), format, span in fields:
        if name and name in entry.places:
            slot, distance = entry.places[name]
            row.addresses.append((span.start, slot, distance + plus))
        elif name == STATUS:
            struct.pack_into(format, constant, span.start, status)
        elif name is None or name in executable.iotas:
            struct.pack_into(format, constant, span.start, plus)
        elif (index := executable.arguments.index(name)) in entry.fixed:
            struct.pack_into(format, constant, span.start, entry.fixed[index])
        else:
            sources = (packed_at + it for it in spans_of(program.formats)[index])
            row.scalars.extend(zip(span, sources, strict=True))
    return row._replace(constant=bytes(constant))


@functools.lru_cache(maxsize=256)
def _packing(formats: tuple[str, ...]) -> struct.Struct:
    return struct.Struct("".join(formats))
