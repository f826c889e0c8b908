"""Cut the work of some stages into *units*, which need nothing of each other.

A unit is one row or several. For `roll(x.cumsum(1), 5, 1)` it is a row: row 7 of the roll reads
only row 7 of the scan. The loop axes that number the units are a stage's *outer axes*.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from rtckern.ir.access import Access
from rtckern.ir.affine import Affine, combined
from rtckern.ir.shapes import ArraySpec, Shape, dense_strides, long_sizes
from rtckern.ir.stage import Stage


class Units(NamedTuple):
    total: int  # the number of units
    outer_axes: list[Shape]  # for each stage, the slowest first


def passed_between(stages: Sequence[Stage]) -> list[str]:
    """Return the buffers that one stage writes, and another reads or writes too."""
    touched = [{*stage.read_buffers, *stage.written_buffers} for stage in stages]
    written = dict.fromkeys(name for stage in stages for name in stage.written_buffers)
    return [name for name in written if sum(name in names for names in touched) > 1]


def units_of(stages: Sequence[Stage], specs: Mapping[str, ArraySpec]) -> Iterator[Units]:
    """Yield the ways to cut the stages into units, the smallest units first."""
    passed = {name: specs[name].shape for name in passed_between(stages)}
    counts = itertools.accumulate(long_sizes(next(iter(passed.values()), ())), operator.mul)
    for count in reversed(list(counts)):
        axes = [_outer_axes(stage, passed, count) for stage in stages]
        if all(axes):
            yield Units(count, axes)


def _outer_axes(stage: Stage, passed: Mapping[str, Shape], count: int) -> Shape:
    """Return a stage's outer axes, or () if its accesses to the `passed` buffers disagree."""
    choices = {
        _axes_that_pick_the_unit(access, passed[access.buffer], stage.shape, count)
        for access in (*stage.reads, *stage.writes)
        if access.buffer in passed
    }
    axes = choices.pop() if len(choices) == 1 else ()
    return axes if set(axes).isdisjoint(stage.axes) else ()


def _axes_that_pick_the_unit(access: Access, extent: Shape, loop: Shape, count: int) -> Shape:
    """Cut a buffer into `count` equal slices, in C order. Return the loop axes that decide which
    slice an access falls in, or () if anything else can decide that."""
    length, rest = divmod(math.prod(extent), count)
    # An axis of size 1 is broadcast, whatever its index.
    pairs = zip(dense_strides(extent, 1), extent, strict=True)
    strides = [0 if size == 1 else step for step, size in pairs]
    position: Any = combined(zip(access.at, strides, strict=True))
    terms = [(axis, step) for axis, step in position.terms if loop[axis] != 1]
    outer = sorted((term for term in terms if term[1] >= length), key=lambda term: -term[1])
    inner = Affine(position.constant, tuple(term for term in terms if term[1] < length))
    low, high = inner.bounds(loop)
    high += sum((extent[axis] - 1) * strides[axis] for axis in access.computed)
    sizes = tuple(loop[axis] for axis, _ in outer)
    is_dense = tuple(step for _, step in outer) == dense_strides(sizes, length)
    is_local = is_dense and not rest and math.prod(sizes) == count and low >= 0 and high < length
    return tuple(axis for axis, _ in outer) if is_local else ()
