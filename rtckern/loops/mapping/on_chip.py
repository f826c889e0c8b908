"""Keep the small arrays of a nest that one block runs in that block's shared memory.

A step then waits some 20 ns for what the last one wrote, and not 300.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import accumulate, chain
from typing import NamedTuple

from rtckern.ir.linear import ZERO, Function, Linear, applied, product
from rtckern.ir.nest.queries import buffers_in_order, homes_of, read_buffers, written_buffers
from rtckern.ir.nest.rewrites import with_places
from rtckern.ir.nest.statements import Barrier, Body, Buffer, For, Memory, Place, Recovery, Scope
from rtckern.ir.nest.whole_arrays import copied
from rtckern.loops.estimates import bytes_of
from rtckern.loops.solver import proves
from rtckern.util.integers import divide_up

_ALIGNMENT = 16


def with_arrays_on_chip(body: Body, room: int) -> Body:
    """Return a nest in which arrays of up to so many bytes in all are in shared memory. Inputs and
    results are copied in at its start, and out at its end."""
    written, homes = written_buffers(body), homes_of(body)
    arrays = [
        buffer
        for buffer in filter(read_buffers(body).__contains__, buffers_in_order(body))
        if buffer.shape and not any(map(_is_parallel, homes.get(buffer, ())))
    ]
    moved: dict[Buffer, Buffer] = {}
    for buffer in sorted(arrays, key=lambda each: (each not in written, bytes_of([each]))):
        if proves((), Linear.of(room) - Linear.sum(map(room_for, [*moved, buffer]))):
            moved[buffer] = replace(buffer, strides=None, is_given=False, memory=Memory.SHARED)
    if written.isdisjoint(moved):
        return body
    given = [(Place(old), Place(new), old.shape) for old, new in moved.items() if old.is_given]
    loads = (copied(old, new, shape) for old, new, shape in given)
    stores = (copied(new, old, shape) for old, new, shape in given if old.buffer in written)
    inner = with_places(
        body, lambda place: Place(moved.get(place.buffer, place.buffer), place.indices)
    )
    return *chain(*loads), Scope(Recovery(), inner), Barrier(), *chain(*stores)


def room_for(buffer: Buffer) -> Linear:
    nbytes = product(buffer.shape) * buffer.dtype.itemsize
    return applied(Function.QUOTIENT, nbytes + (_ALIGNMENT - 1), _ALIGNMENT) * _ALIGNMENT


def _is_parallel(part: object) -> bool:
    return isinstance(part, For) and part.is_parallel


class Layout(NamedTuple):
    """A nest has arrays in shared memory, or else a row of tiles there for each thread."""

    offsets: dict[Buffer, Linear]
    row_bytes: int
    nbytes: Linear


def layout_of(body: Body, threads: int) -> Layout:
    if shared := [buffer for buffer in buffers_in_order(body) if buffer.memory is Memory.SHARED]:
        *starts, end = accumulate(map(room_for, shared), initial=ZERO)
        return Layout(dict(zip(shared, starts, strict=True)), 0, end)
    offsets, ends = dict[Buffer, Linear](), defaultdict[int, int](int)
    homes = {tile: way for tile, way in homes_of(body).items() if tile.memory is Memory.TILE}
    for tile in sorted(homes, key=lambda each: -each.dtype.itemsize):
        # A thread is in one loop at a time, so each loop's tiles start at the row's start.
        offsets[tile] = Linear.of(ends[loop := id(homes[tile][-1])])
        ends[loop] += tile.shape[0].constant * tile.dtype.itemsize
    # With an odd number of words in a row, a warp's threads reach different banks.
    word = max([4, *(tile.dtype.itemsize for tile in homes)])
    row_bytes = (divide_up(max(ends.values()), word) | 1) * word if ends else 0
    return Layout(offsets, row_bytes, Linear.of(row_bytes * threads))
