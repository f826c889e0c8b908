"""Whether an output shares memory with anything else in its call."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rtckern.adapters.view import numpy_at
from rtckern.errors import BadValue
from rtckern.ir.stage import Stage
from rtckern.shapes import ArraySpec

_MOST_WORK = 100_000  # for NumPy's exact test, which is exponential at worst
_ANYWHERE = 1 << 60


class AliasCheck(NamedTuple):
    """Two buffers may overlap if `other`'s address, less `out`'s, is between the bounds."""

    out: str
    other: str
    low: int
    high: int
    allows_in_place: bool  # whether equal addresses are safe: each thread reads what it writes

    def may_overlap(self, distance: int) -> bool:
        return self.low < distance < self.high and not (self.allows_in_place and distance == 0)


def alias_checks(
    stages: Sequence[Stage], operands: Mapping[str, ArraySpec], outs: Mapping[str, ArraySpec]
) -> list[AliasCheck]:
    """Each of `outs` against those before it, and against what is read while or after it is
    written. They are out=, and the operands that are assigned to."""
    specs, checks = {**operands, **outs}, []
    last_reads = {it.buffer: number for number, stage in enumerate(stages) for it in stage.reads}
    earlier: list[str] = []
    for name, out in outs.items():
        writers = (n for n, it in enumerate(stages) if name in (to.buffer for to in it.writes))
        number = next(writers, len(stages))
        endangered = [it for it in operands if it not in outs and last_reads.get(it, -1) >= number]
        for other in (*endangered, *earlier):
            if out.size and specs[other].size:
                (start, end), (other_start, other_end) = out.reach, specs[other].reach
                is_last_read = other not in outs and last_reads[other] == number
                in_place = is_last_read and _coincide(stages[number], name, other, specs)
                checks.append(
                    AliasCheck(name, other, start - other_end, end - other_start, in_place)
                )
        earlier.append(name)
    return checks


def overlaps(first: ArraySpec, second: ArraySpec, distance: int) -> bool:
    """Whether two arrays, `distance` bytes apart, have a byte in common."""
    return _share(numpy_at(_ANYWHERE, first), numpy_at(_ANYWHERE + distance, second))


def refuse_self_overlap(spec: ArraySpec, name: str = "out=") -> None:
    if not spec.size or spec.is_dense:
        return
    # Two elements first differ along some axis; shifted back, one lies in that axis's first slice.
    array = numpy_at(_ANYWHERE, spec)
    for _ in spec.shape:
        if _share(array[:1], array[1:]):
            raise BadValue(f"{name} overlaps itself, as a broadcast view does; pass a plain array")
        array = array[0, ...]


def _coincide(stage: Stage, out: str, other: str, specs: Mapping[str, ArraySpec]) -> bool:
    """Whether, at equal addresses, each step of the loop reads only the element that it writes."""
    pairs = zip(stage.writes, stage.body.outputs, strict=True)
    if any(output.is_reduced for write, output in pairs if write.buffer == out):
        return False
    accesses = [it for it in (*stage.reads, *stage.writes) if it.buffer in (out, other)]
    if any(it.is_indirect for it in accesses):
        return False
    rank = len(stage.shape)
    places = {(it.offset(specs[it.buffer]), it.strides(specs[it.buffer], rank)) for it in accesses}
    return len(places) == 1 and specs[out].dtype.itemsize == specs[other].dtype.itemsize


def _share(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
