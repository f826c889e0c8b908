"""Keep the small arrays of a nest that one block runs in that block's shared memory.

A step then waits some 20 ns for what the last one wrote, and not 300.
"""

from dataclasses import replace
from itertools import chain

from rtckern.ir.linear import Function, Linear, applied, product
from rtckern.ir.nest.queries import buffers_in_order, homes_of, read_buffers, written_buffers
from rtckern.ir.nest.rewrites import with_places
from rtckern.ir.nest.statements import Barrier, Body, Buffer, For, Place, Recovery, Scope
from rtckern.ir.nest.whole_arrays import copied
from rtckern.loops.estimates import bytes_of
from rtckern.loops.solver import proves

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
            moved[buffer] = replace(buffer, strides=None, is_given=False, is_on_chip=True)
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
