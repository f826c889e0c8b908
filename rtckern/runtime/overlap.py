"""Whether an output shares memory with anything else in its call."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rtckern.arrays.view import numpy_at
from rtckern.codegen.schedule import Pass
from rtckern.shapes import ArraySpec, strides_within

_MOST_WORK = 100_000  # for NumPy's exact test, which is exponential at worst
_ANYWHERE = 1 << 60


class Hazard(NamedTuple):
    """Two slots may overlap if `other`'s address, less `out`'s, is between the bounds."""

    out: int
    other: int
    low: int
    high: int
    allows_in_place: bool  # whether equal addresses are safe: each thread reads what it writes

    def is_met(self, distance: int) -> bool:
        return self.low < distance < self.high and not (self.allows_in_place and distance == 0)


def find_hazards(
    operands: Sequence[ArraySpec | None], outs: Sequence[ArraySpec | None], passes: Sequence[Pass]
) -> list[Hazard]:
    specs = [*operands, *outs]
    elementwise = set()
    if len(passes) == 1:
        pairs = zip(passes[0].writes, passes[0].body.outputs, strict=True)
        elementwise = {write.slot for write, output in pairs if not output.reducer}
    hazards = []
    for slot, out in enumerate(outs, start=len(operands)):
        for other_slot, other in enumerate(specs[:slot]):
            if out and other and out.size and other.size:
                (start, end), (other_start, other_end) = out.reach, other.reach
                in_place = (
                    slot in elementwise and other_slot < len(operands) and _coincide(out, other)
                )
                hazards.append(
                    Hazard(slot, other_slot, start - other_end, end - other_start, in_place)
                )
    return hazards


def overlaps(first: ArraySpec, second: ArraySpec, distance: int) -> bool:
    """Whether two arrays, `distance` bytes apart, have a byte in common."""
    return _share(numpy_at(_ANYWHERE, first), numpy_at(_ANYWHERE + distance, second))


def overlaps_itself(spec: ArraySpec) -> bool:
    if not spec.size or spec.is_dense:
        return False
    # Two elements first differ along some axis; shifted back, one lies in that axis's first slice.
    array = numpy_at(_ANYWHERE, spec)
    for _ in spec.shape:
        if _share(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def _coincide(first: ArraySpec, second: ArraySpec) -> bool:
    rank = max(len(first.shape), len(second.shape))
    steps = [strides_within(spec, spec.shape, rank) for spec in (first, second)]
    return first.dtype.itemsize == second.dtype.itemsize and steps[0] == steps[1]


def _share(first: np.ndarray, second: np.ndarray) -> bool:
    try:
        return bool(np.shares_memory(first, second, max_work=_MOST_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
