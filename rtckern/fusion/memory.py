"""The memory plan: where each temporary lies. Those whose lifetimes do not meet share memory."""

import itertools
from typing import NamedTuple

from rtckern.ir.program import Lifetime, Program, Storage
from rtckern.ir.shapes import BUFFER_ALIGNMENT
from rtckern.ir.sizes import larger, value_of
from rtckern.util.integers import round_up

SCRATCH = "scratch[]"  # the one allocation that holds a call's temporaries


class Location(NamedTuple):
    buffer: str  # the scratch, or a result that has not been written yet
    offset: int = 0


class MemoryPlan(NamedTuple):
    locations: dict[str, Location]
    scratch_bytes: int


class _Slot:
    """Memory that holds one temporary at a time."""

    def __init__(self, nbytes: int, busy_from: int, result: str | None = None) -> None:
        self.nbytes = nbytes
        self.busy_from = busy_from  # the first step of the earliest buffer that it has been given
        self.result = result  # if it is a result's own memory


def plan_memory(program: Program) -> MemoryPlan:
    """Place the temporaries from the last to the first, so that a result can lend its memory."""
    lifetimes, specs = program.lifetimes(), program.specs
    temporaries = [name for name in program.buffers_in(Storage.TEMPORARY) if name in lifetimes]
    if not temporaries:
        return MemoryPlan({}, 0)
    results = [name for name in program.buffers_in(Storage.RESULT) if name in lifetimes]
    slots = [_Slot(specs[name].nbytes, lifetimes[name].first, name) for name in results]
    chosen = {}
    for name in sorted(temporaries, key=lambda name: -lifetimes[name].last):
        chosen[name] = _take_slot(slots, specs[name].nbytes, lifetimes[name])
    scratch = [slot for slot in slots if slot.result is None]
    sizes = (round_up(slot.nbytes, BUFFER_ALIGNMENT) for slot in scratch)
    *starts, end = itertools.accumulate(sizes, initial=0)
    offsets = dict(zip(map(id, scratch), starts, strict=True))
    locations = {
        name: Location(slot.result) if slot.result else Location(SCRATCH, offsets[id(slot)])
        for name, slot in chosen.items()
    }
    return MemoryPlan(locations, end)


def _take_slot(slots: list[_Slot], nbytes: int, lifetime: Lifetime) -> _Slot:
    """Choose the free slot whose size is nearest. A slot of the scratch grows to fit, so that
    choice is right at any sizes, and needs no guard."""
    size = value_of(nbytes)
    free = [slot for slot in slots if slot.busy_from > lifetime.last]
    fitting = [slot for slot in free if not slot.result or value_of(slot.nbytes) == size]
    slot = min(fitting, key=lambda slot: abs(value_of(slot.nbytes) - size), default=None)
    if slot is None or (slot.result and slot.nbytes != nbytes):
        slots.append(slot := _Slot(nbytes, lifetime.first))
    slot.nbytes, slot.busy_from = larger(slot.nbytes, nbytes), lifetime.first
    return slot
