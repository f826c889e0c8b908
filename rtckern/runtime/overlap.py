"""Whether an output shares memory with anything else in its call."""

import functools
import math
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rtckern.errors import BadValue
from rtckern.ir.access import Access
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import Stage
from rtckern.runtime.view import numpy_at

_MOST_WORK = 100_000  # for NumPy's exact test, which is exponential at worst
_ANYWHERE = 1 << 60

Reach = tuple[int, int]  # as in ArraySpec


class AliasCheck(NamedTuple):
    """Two buffers may overlap if `other`'s address, less `out`'s, is between the bounds."""

    out: str
    other: str
    low: int
    high: int
    allows_in_place: bool  # whether equal addresses are safe: each thread reads what it writes

    @classmethod
    def of(cls, out: str, own: Reach, other: str, others: Reach, in_place: bool = False) -> Self:
        return cls(out, other, own[0] - others[1], own[1] - others[0], in_place)

    @property
    def kind(self) -> Hashable:
        """The bounds follow from this."""
        return self.out, self.other, self.allows_in_place

    def may_overlap(self, distance: int) -> bool:
        return self.low < distance < self.high and not (self.allows_in_place and distance == 0)


def alias_checks(
    stages: Sequence[Stage], operands: Mapping[str, ArraySpec], outs: Mapping[str, ArraySpec]
) -> list[AliasCheck]:
    """Each of `outs` against the other operands that are read while or after it is written. They
    are out=, and the operands that are assigned to."""
    specs, checks = {**operands, **outs}, []
    last_reads = {it.buffer: number for number, stage in enumerate(stages) for it in stage.reads}
    first_writes = {it.buffer: n for n, stage in [*enumerate(stages)][::-1] for it in stage.writes}
    places = functools.cache(lambda number: _places(stages[number], specs))
    for name, out in outs.items():
        number = first_writes.get(name, len(stages))
        for other, spec in operands.items():
            if other not in outs and last_reads.get(other, -1) >= number and out.size and spec.size:
                is_last_read = last_reads[other] == number
                place = places(number)[name] if is_last_read else None
                in_place = place is not None and place == places(number)[other]
                checks.append(AliasCheck.of(name, out.reach, other, spec.reach, in_place))
    return checks


def near_pairs(
    reaches: Iterable[Reach], addresses: Iterable[int], written: float = math.inf
) -> Iterator[tuple[int, int]]:
    """The positions of the arrays whose ranges of addresses meet, found by sorting. One of each
    pair is among the first so many, which are `written`."""
    pairs = enumerate(zip(reaches, addresses, strict=True))
    # The end and the position of each that may reach this far.
    writes, reads = list[tuple[int, int]](), list[tuple[int, int]]()
    for start, end, number in sorted((at + low, at + high, n) for n, ((low, high), at) in pairs):
        for active in (writes, reads) if number < written else (writes,):
            active[:] = [it for it in active if it[0] > start]
            yield from ((min(other, number), max(other, number)) for _, other in active)
        (writes if number < written else reads).append((end, number))


def writes_are_apart(starts: Any, ends: Any, is_written: Any) -> bool:
    """Whether `near_pairs` would find none. These are arrays."""
    order = np.argsort(starts)
    starts, ends, is_written = starts[order], ends[order], is_written[order]
    of_all, of_writes = (np.maximum.accumulate(it)[:-1] for it in (ends, ends * is_written))
    return bool((starts[1:] >= np.where(is_written[1:], of_all, of_writes)).all())


def overlaps(first: ArraySpec, second: ArraySpec, distance: int) -> bool:
    """Whether two arrays, `distance` bytes apart, have a byte in common."""
    return _share(numpy_at(_ANYWHERE, first), numpy_at(_ANYWHERE + distance, second))


def refuse_self_overlap(spec: ArraySpec, name: str = "out=") -> None:
    if not spec.size or _has_nested_axes(spec):
        return
    # Two elements first differ along some axis; shifted back, one lies in that axis's first slice.
    array = numpy_at(_ANYWHERE, spec)
    for _ in spec.shape:
        if _share(array[:1], array[1:]):
            raise BadValue(f"{name} overlaps itself, as a broadcast view does; pass a plain array")
        array = array[0, ...]


def _has_nested_axes(spec: ArraySpec) -> bool:
    """Whether each axis steps over all that the faster ones cover, as in slices of an array."""
    covered = spec.dtype.itemsize
    pairs = zip(spec.strides, spec.shape, strict=True)
    for stride, size in sorted((abs(stride), size) for stride, size in pairs if size > 1):
        if stride < covered:
            return False
        covered += stride * (size - 1)
    return True


def _places(stage: Stage, specs: Mapping[str, ArraySpec]) -> dict[str, Hashable]:
    """Where a step of the loop accesses each buffer, or None if that is more than one element.
    Two buffers at one address with equal places are read only where they are then written."""
    pairs = zip(stage.writes, stage.body.outputs, strict=True)
    places: dict[str, Hashable] = {write.buffer: None for write, out in pairs if out.is_reduced}
    for access in (*stage.reads, *stage.writes):
        if spec := specs.get(access.buffer):
            place = None if access.is_indirect else _place(access, spec, len(stage.shape))
            places[access.buffer] = place if places.get(access.buffer, place) == place else None
    return places


def _place(access: Access, spec: ArraySpec, rank: int) -> Hashable:
    return access.offset(spec), access.strides(spec, rank), spec.dtype.itemsize


def _share(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
