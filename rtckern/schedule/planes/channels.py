"""Find the channels that take turns in one array, as a picture's colours do.

A thread moves all of a point's channels together, since one alone uses little of each sector.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from rtckern.ir.access import Access
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.tiling import Cover

Bundles = tuple[tuple[int, ...], ...]  # Each has the numbers of some accesses, in memory's order.


def bundles_of(
    accesses: Sequence[Access],
    covers: Sequence[Cover],
    specs: Mapping[str, ArraySpec],
    rank: int,
    column: int,
) -> Bundles:
    """Put each access in one bundle. Most are alone in theirs."""
    alike: dict[Hashable, list[int]] = defaultdict(list)
    for number, (access, cover) in enumerate(zip(accesses, covers, strict=True)):
        alike[access.buffer, cover, tuple(index.terms for index in access.at)].append(number)
    bundles: list[tuple[int, ...]] = []
    for numbers in alike.values():
        first = accesses[numbers[0]]
        spec, count = specs[first.buffer], len(numbers)
        if count > 1 and first.strides(spec, rank)[column] == count * spec.dtype.itemsize:
            numbers.sort(key=lambda number: accesses[number].offset(spec))
            offsets = [accesses[number].offset(spec) for number in numbers]
            if all(x - offsets[0] == n * spec.dtype.itemsize for n, x in enumerate(offsets)):
                bundles.append(tuple(numbers))
                continue
        bundles += [(number,) for number in numbers]
    return tuple(bundles)
