"""All loops share these: arrays as a loop sees them, merged dimensions, and the result."""

import enum
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from rtckern.ir.shapes import VECTOR_BYTES, Shape
from rtckern.targets.records import Grid
from rtckern.util.integers import power_of_two_below

if TYPE_CHECKING:
    from rtckern.schedule.planes.tiles import Tiles
    from rtckern.schedule.steps import Steps

THREADS = 256
WARP = 32

WORD_BYTES = 4
SECTOR_BYTES = 32  # what the L2 cache reads and writes at a time
LINE_BYTES = 4 * SECTOR_BYTES

# Below this, 32-bit indices have room for a last block that overshoots.
_INDEX32_LIMIT = (1 << 31) - (1 << 22)


class Operand(NamedTuple):
    """An array that a kernel reads or writes."""

    name: str
    strides: Shape  # in elements
    itemsize: int  # 0 for an iota
    misalignment: int
    # If it is the strided part of a look-up whose computed part keeps vectors aligned: the table's.
    table_itemsize: int = 0

    @property
    def is_streamed(self) -> bool:
        """Tell whether each step of the loop takes fresh memory, unlike a broadcast."""
        return bool(self.itemsize) and all(self.strides)

    def allows_vectors(self, width: int, axis: int = -1, head: int = 0) -> bool:
        """Tell whether every run of `width` elements along `axis`, after the `head`, is aligned."""
        others = [stride for n, stride in enumerate(self.strides) if n != axis % len(self.strides)]
        if not self.itemsize or self.strides[axis] != 1:
            return False
        offsets = [self.misalignment + head * self.itemsize, *(n * self.itemsize for n in others)]
        return not any(offset % min(width * self.itemsize, VECTOR_BYTES) for offset in offsets)

    def is_in_phase(self, other: "Operand", width: int) -> bool:
        """Tell whether its vectors along the last axis are aligned where the other's are."""
        if not self.itemsize or self.strides[-1] != 1:
            return False
        phases, others = (
            (operand.misalignment // operand.itemsize, *operand.strides)
            for operand in (self, other)
        )
        return not any((a - b) % width for a, b in zip(phases, others, strict=True))


class AccessPattern(enum.Enum):
    """Says how the elements of one vector lie in an operand's memory."""

    VECTOR = "vector"  # adjacent and aligned: one access
    WORDS = "words"  # the same, and small: held as words
    SHIFTED = "shifted"  # adjacent and small: cut out of aligned words
    RAGGED = "ragged"  # adjacent, and aligned but for the ends of a row
    ADJACENT = "adjacent"
    ALIGNED = "aligned"  # adjacent positions in a table, whose elements there make one access
    SAME = "same"
    STRIDED = "strided"
    CYCLIC = "cyclic"  # round and round a short row

    @property
    def is_in_words(self) -> bool:
        return self in (AccessPattern.WORDS, AccessPattern.SHIFTED, AccessPattern.RAGGED)


def access_pattern(
    operand: Operand, width: int, axis: int = -1, head: int = 0, *, is_anywhere: bool = False
) -> AccessPattern:
    """Choose how to access an operand. With `is_anywhere`, vectors may start at any element, so
    none is known to be aligned."""
    if width == 1 or not operand.strides[axis]:
        return AccessPattern.SAME
    if operand.strides[axis] != 1:
        return AccessPattern.STRIDED
    if not is_anywhere and operand.allows_vectors(width, axis, head):
        return (
            AccessPattern.WORDS
            if operand.itemsize < WORD_BYTES <= operand.itemsize * width
            else AccessPattern.VECTOR
        )
    is_small = operand.itemsize < WORD_BYTES < operand.itemsize * width
    return AccessPattern.SHIFTED if is_small else AccessPattern.ADJACENT


def aligned_look_ups(
    operands: Sequence[Operand], width: int, axis: int = -1
) -> dict[str, AccessPattern]:
    """Return the patterns of the look-ups that take whole vectors, in a loop that has no others."""
    tables = (operand._replace(itemsize=operand.table_itemsize) for operand in operands)
    return {
        table.name: AccessPattern.ALIGNED
        for table in tables
        if width > 1 and table.allows_vectors(width, axis)
    }


class Field(NamedTuple):
    """A launch argument that describes the layout."""

    name: str
    type: str = "Index"
    length: int = 0  # 0 for a single value


class Window(NamedTuple):
    """Adjacent elements of one array, from which the vectors of several operands are cut."""

    taps: tuple[tuple[str, int], ...]  # each operand, and where its first lane is
    step: int  # between lanes
    chunk: int  # elements in one access
    lead: int  # how far its start lies after an aligned chunk's, or -1 if that varies


class Loop(NamedTuple):
    """The part of a layout that is compiled in. Sizes and strides are not: they are `fields`."""

    template: str
    index_bits: int
    constants: tuple[tuple[str, int], ...]
    patterns: tuple[tuple[str, AccessPattern], ...]
    fields: tuple[Field, ...]
    variant: str = ""
    staged: tuple[str, ...] = ()  # the operands that pass through shared memory
    steps: "Steps | None" = None  # of a row program
    streamed: tuple[str, ...] = ()  # its operands that are not broadcast; outputs first
    preloaded: tuple[str, ...] = ()  # its inputs that are copied to shared memory all at once
    invariant: tuple[str, ...] = ()  # its inputs that a thread loads once for all its rows
    prefetched: tuple[str, ...] = ()  # the inputs that a block requests for a later one
    shared_strides: tuple[tuple[str, str], ...] = ()  # operands, and whose strides they use
    fixed: tuple[tuple[str, int], ...] = ()  # numbers that would be fields, if they could change
    windows: tuple[Window, ...] = ()  # of a stencil's inputs, and then of each output
    parts: tuple["Loop", ...] = ()  # of a chain
    on_chip: tuple[str, ...] = ()  # the operands and tables that a chain keeps in shared memory
    tiles: "Tiles | None" = None  # of a pipeline


class Layout(NamedTuple):
    loop: Loop
    values: tuple[int, ...]  # of the fields, flattened
    blocks: int  # or clusters of them
    threads: int = THREADS
    cluster: int = 1
    shared_bytes: int = 0  # beyond what the source declares

    @property
    def grid(self) -> Grid:
        return Grid(self.blocks, self.threads, self.cluster, self.shared_bytes)


class LayoutBuilder:
    def __init__(
        self, shape: Shape, operands: Sequence[Operand], staged: Sequence[Operand] = ()
    ) -> None:
        spans = (
            sum(abs(stride) * size for stride, size in zip(operand.strides, shape, strict=False))
            for operand in operands
        )
        self.index_bits = 32 if max([math.prod(shape), *spans]) < _INDEX32_LIMIT else 64
        self._staged = tuple(operand.name for operand in staged)
        self._fields: list[Field] = []
        self._values: list[int] = []

    def number(self, **numbers: int) -> None:
        self._fields += map(Field, numbers)
        self._values += numbers.values()

    def array(self, name: str, values: Sequence[int]) -> None:
        if values:
            self._fields.append(Field(name, length=len(values)))
            self._values += values

    def strides(self, operands: Sequence[Operand]) -> None:
        for operand in operands:
            self.array(f"{operand.name}_strides", operand.strides)

    def extents(self, name: str, sizes: Sequence[int]) -> None:
        self._fields.append(Field(name, "Extent", len(sizes)))
        self._values += extent_values(sizes, self.index_bits)

    def finish(
        self,
        template: str,
        blocks: int,
        patterns: dict[str, AccessPattern],
        variant: str = "",
        **constants: int,
    ) -> Layout:
        named = tuple((name.upper(), value) for name, value in constants.items())
        fields, modes = tuple(self._fields), tuple(patterns.items())
        loop = Loop(template, self.index_bits, named, modes, fields, variant, self._staged)
        return Layout(loop, tuple(self._values), blocks)


def extent_values(sizes: Sequence[int], index_bits: int) -> Iterator[int]:
    """Yield each size, with the multiplier and the shift that divide by it."""
    for size in (max(size, 1) for size in sizes):
        shift = (size - 1).bit_length()
        yield from (size, (((1 << shift) - size) << index_bits) // size + 1, shift)


def merged(
    shape: Shape, operands: Sequence[Operand], order: Sequence[int]
) -> tuple[Shape, list[Operand]]:
    """Put the axes in `order`, drop those of size 1, and join neighbours that every operand steps
    through as one. One axis is always left."""
    sizes: list[int] = []
    kept: list[int] = []
    for axis in (axis for axis in order if shape[axis] != 1):
        if kept and all(p.strides[kept[-1]] == p.strides[axis] * shape[axis] for p in operands):
            sizes[-1] *= shape[axis]
            kept[-1] = axis
        else:
            sizes.append(shape[axis])
            kept.append(axis)
    strides = [tuple(operand.strides[axis] for axis in kept) or (1,) for operand in operands]
    return tuple(sizes) or (1,), [
        p._replace(strides=s) for p, s in zip(operands, strides, strict=True)
    ]


def widest_vectors(width: int, extent: int, operands: Sequence[Operand], axis: int = -1) -> int:
    """Halve `width` until it divides `extent` and all of `operands` allow vectors."""
    while width > 1 and (
        extent % width or not all(p.allows_vectors(width, axis) for p in operands)
    ):
        width //= 2
    return width


def overlapping_width(width: int, extent: int) -> int:
    """Halve `width` until two vectors fit, for a loop whose last vector overlaps the one before."""
    return max(min(width, power_of_two_below(extent // 2)), 1)
