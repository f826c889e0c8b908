"""Estimate what a nest's statements cost a GPU. The figures are an H200's, in nanoseconds."""

import math
from typing import NamedTuple

from rtckern.ir.linear import Symbol
from rtckern.ir.nest.queries import places_of, reads_of
from rtckern.ir.nest.statements import Memory, Place, Statement, Store
from rtckern.loops.estimates import operations
from rtckern.schedule.layout import SECTOR_BYTES, WARP

_LOAD_WAIT, _LOAD_WAIT_ON_CHIP = 280, 20  # for the second-level cache, and for shared memory
_QUICKER_ON_CHIP = 4  # times the bytes a nanosecond
_OP_WAIT = 5
_OP_WORK = 0.009  # of a processor's time, for one thread
_BYTES_A_NANOSECOND = 50  # that reach one processor
_RUN_OVERHEAD = 1.5  # for the threads of a warp to load each other's elements
_ATOMIC = 3  # An atomic store counts as this many plain ones.

BLOCK_BARRIER, CLUSTER_BARRIER, GRID_BARRIER = 40, 650, 1300
SHUFFLE = 20


class Cost(NamedTuple):
    wait: float = 0  # from start to end, if nothing else were running
    work: float = 0  # of one processor

    def __add__(self, other: "Cost") -> "Cost":  # type: ignore[override]
        return Cost(self.wait + other.wait, self.work + other.work)

    def times(self, count: float) -> "Cost":
        return Cost(self.wait * count, self.work * count)


class Lanes(NamedTuple):
    """Says how neighbouring threads differ: `width` of them take a counter's successive values."""

    counter: Symbol | None = None
    width: int = WARP
    serial: Symbol | None = None  # the counter of the loop that each runs by itself


def cost_of(statement: Statement, team: int, lanes: Lanes, overlap: float) -> Cost:
    """Return the cost of a statement's own value, if each thread of a team computes it. The loads
    of `overlap` trips are under way at once."""
    count = operations(statement)
    loads = (place.buffer for place in reads_of(statement) if not place.buffer.is_register)
    load_wait = max(
        (_LOAD_WAIT if b.memory is Memory.GLOBAL else _LOAD_WAIT_ON_CHIP for b in loads), default=0
    )
    wait = _OP_WAIT * count / min(overlap, 2) + load_wait / overlap

    def share(place: Place) -> float:
        nbytes = bytes_moved(place, lanes) if team == 1 else SECTOR_BYTES * max(team / WARP, 1)
        return nbytes / (1 if place.buffer.memory is Memory.GLOBAL else _QUICKER_ON_CHIP)

    traffic = sum(share(place) for place in places_of(statement) if not place.buffer.is_register)
    traffic *= _ATOMIC if isinstance(statement, Store) and statement.is_atomic else 1
    return Cost(wait, _OP_WORK * count * team + traffic / _BYTES_A_NANOSECOND)


def stride_along(place: Place, counter: Symbol) -> float:
    """Return how many elements apart a place is on two successive trips of a loop."""

    def address(position: int) -> float:
        def value(symbol: Symbol) -> float:
            is_data = not symbol.is_counter and symbol.serial > counter.serial
            return 1 + position * (symbol is counter) + position * is_data * SECTOR_BYTES

        buffer = place.buffer
        sizes = [size.example(value) for size in buffer.shape]
        strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        strides = [stride.example(value) for stride in buffer.strides or ()] or strides
        return sum(
            at.example(value) * step for at, step in zip(place.indices, strides, strict=True)
        )

    return abs(address(2) - address(1))


def bytes_moved(place: Place, lanes: Lanes) -> float:
    """Return one thread's share of the sectors that its warp's access touches."""
    stride = stride_along(place, lanes.counter) if lanes.counter else 0
    if stride > 1 and lanes.serial and place.direction(lanes.serial):
        return _RUN_OVERHEAD * place.buffer.dtype.itemsize
    moved = min(stride * place.buffer.dtype.itemsize, SECTOR_BYTES)
    return max(moved, SECTOR_BYTES / min(lanes.width, WARP))
