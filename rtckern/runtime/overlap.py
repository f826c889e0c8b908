"""Find out whether an output shares memory with anything else in its call."""

import enum
import math
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadValue
from rtckern.ir.program import Program
from rtckern.ir.shapes import ArraySpec
from rtckern.runtime.view import numpy_at

_MOST_WORK = 100_000  # for NumPy's exact test, which is exponential at worst
_ANYWHERE = 1 << 60

Reach = tuple[int, int]  # as in ArraySpec


class Conflict(enum.IntEnum):
    """Says whether a written array may share memory with an operand."""

    NONE = enum.auto()  # the operand is no longer read by then
    UNLESS_IN_PLACE = enum.auto()  # they may lie at one address: each thread reads what it writes
    ANY_OVERLAP = enum.auto()


class _Use(NamedTuple):
    step: int
    place: int | None  # equal for buffers of which a thread takes the same element


class Uses:
    """Knows when some programs first write each given array, and when they last read it."""

    def __init__(self, programs: Sequence[Program], written: Collection[str]) -> None:
        self._each = [_uses_in(program, written) for program in programs] if written else []

    def conflict(self, written: str, operand: str) -> Conflict:
        worst = Conflict.NONE
        for first_writes, last_reads in self._each:
            write, read = first_writes.get(written), last_reads.get(operand)
            if write and read and read.step >= write.step:
                is_in_place = read == write and read.place is not None
                worst = max(
                    worst, Conflict.UNLESS_IN_PLACE if is_in_place else Conflict.ANY_OVERLAP
                )
        return worst


def _uses_in(program: Program, written: Collection[str]) -> tuple[dict[str, _Use], dict[str, _Use]]:
    first_writes: dict[str, int] = {}
    last_reads: dict[str, int] = {}
    for number, step in enumerate(program.steps):
        for name in step.written_buffers:
            if name in written:
                first_writes.setdefault(name, number)
        last_reads |= dict.fromkeys(step.read_buffers, number)
    places: dict[tuple[int, str], int] = {}
    for number in set(first_writes.values()):
        numbered: dict[Hashable, int] = {}
        for name, place in program.steps[number].places(program.specs).items():
            places[number, name] = numbered.setdefault(place, len(numbered))
    writes, reads = (
        {name: _Use(step, places.get((step, name))) for name, step in steps.items()}
        for steps in (first_writes, last_reads)
    )
    return writes, reads


def near_pairs(
    reaches: Iterable[Reach], addresses: Iterable[int], written: float = math.inf
) -> Iterator[tuple[int, int]]:
    """Yield the pairs of arrays whose ranges of addresses meet, found by sorting. One of each pair
    is among the first `written` arrays."""
    pairs = enumerate(zip(reaches, addresses, strict=True))
    # These hold the end and the position of each array that may reach this far.
    writes, reads = list[tuple[int, int]](), list[tuple[int, int]]()
    for start, end, number in sorted((at + low, at + high, n) for n, ((low, high), at) in pairs):
        for active in (writes, reads) if number < written else (writes,):
            active[:] = [entry for entry in active if entry[0] > start]
            yield from ((min(other, number), max(other, number)) for _, other in active)
        (writes if number < written else reads).append((end, number))


def writes_are_apart(starts: Any, ends: Any, is_written: Any) -> bool:
    """Tell whether `near_pairs` would find none. All three arguments are NumPy arrays."""
    order = np.argsort(starts)
    starts, ends, is_written = starts[order], ends[order], is_written[order]
    of_all, of_writes = (
        np.maximum.accumulate(bounds)[:-1] for bounds in (ends, np.where(is_written, ends, 0))
    )
    return bool((starts[1:] >= np.where(is_written[1:], of_all, of_writes)).all())


def overlaps(first: ArraySpec, second: ArraySpec, distance: int) -> bool:
    """Tell whether two arrays, `distance` bytes apart, have a byte in common."""
    return _share(numpy_at(_ANYWHERE, first), numpy_at(_ANYWHERE + distance, second))


def refuse_self_overlap(spec: ArraySpec, name: str = "out=") -> None:
    if overlaps_itself(spec):
        raise BadValue(f"{name} overlaps itself, as a broadcast view does; pass a plain array")


def overlaps_itself(spec: ArraySpec) -> bool:
    if not spec.size or _has_nested_axes(spec):
        return False
    # Two elements first differ along some axis; shifted back, one lies in that axis's first slice.
    array = numpy_at(_ANYWHERE, spec)
    for _ in spec.shape:
        if _share(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _has_nested_axes(spec: ArraySpec) -> bool:
    """Tell whether each axis steps over all that the faster ones cover, as in slices of an
    array."""
    covered = spec.dtype.itemsize
    pairs = zip(spec.strides, spec.shape, strict=True)
    for stride, size in sorted((abs(stride), size) for stride, size in pairs if size > 1):
        if stride < covered:
            return False
        covered += stride * (size - 1)
    return True


def _share(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
