"""What the loop shapes share: arrays as a loop sees them, merged dimensions, and the result."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.shapes import VECTOR_BYTES, Shape, power_of_two_below

WORD_BYTES = 4
SECTOR_BYTES = 32  # what the L2 cache reads and writes at a time
LINE_BYTES = 4 * SECTOR_BYTES

# Below this, 32-bit indices have room for a last block that overshoots.
_INDEX32_LIMIT = (1 << 31) - (1 << 22)


class Port(NamedTuple):
    """An array that a kernel reads or writes."""

    name: str
    strides: Shape  # in elements
    itemsize: int  # 0 for a counter
    misalignment: int

    @property
    def is_streamed(self) -> bool:
        """Whether each step of the loop takes fresh memory, unlike a broadcast."""
        return bool(self.itemsize) and all(self.strides)

    def allows_vectors(self, width: int, axis: int = -1, head: int = 0) -> bool:
        """Whether every run of `width` elements along `axis`, after the `head`, is aligned."""
        others = [stride for n, stride in enumerate(self.strides) if n != axis % len(self.strides)]
        if not self.itemsize or self.strides[axis] != 1:
            return False
        offsets = [self.misalignment + head * self.itemsize, *(n * self.itemsize for n in others)]
        return not any(offset % min(width * self.itemsize, VECTOR_BYTES) for offset in offsets)


class Lanes(enum.Enum):
    """How the elements of one vector lie in a port's memory."""

    VECTOR = "vector"  # adjacent and aligned: one access
    WORDS = "words"  # the same, and small: held as words
    SHIFTED = "shifted"  # adjacent and small: cut out of aligned words
    ADJACENT = "adjacent"
    SAME = "same"
    STRIDED = "strided"
    CYCLIC = "cyclic"  # round and round a short row

    @property
    def is_in_words(self) -> bool:
        return self in (Lanes.WORDS, Lanes.SHIFTED)


def lanes_of(
    port: Port, width: int, axis: int = -1, head: int = 0, *, is_anywhere: bool = False
) -> Lanes:
    """`is_anywhere` says that vectors may start at any element, so that none is known aligned."""
    if width == 1 or not port.strides[axis]:
        return Lanes.SAME
    if port.strides[axis] != 1:
        return Lanes.STRIDED
    if not is_anywhere and port.allows_vectors(width, axis, head):
        return Lanes.WORDS if port.itemsize < WORD_BYTES <= port.itemsize * width else Lanes.VECTOR
    is_small = port.itemsize < WORD_BYTES < port.itemsize * width
    return Lanes.SHIFTED if is_small else Lanes.ADJACENT


class Field(NamedTuple):
    """A launch argument that describes the layout."""

    name: str
    type: str = "Index"
    length: int = 0  # 0 for a single value


class Loop(NamedTuple):
    """The part of a layout that is compiled in. Sizes and strides are not: they are `fields`."""

    template: str
    index_bits: int
    constants: tuple[tuple[str, int], ...]
    lanes: tuple[tuple[str, Lanes], ...]
    fields: tuple[Field, ...]
    variant: str = ""
    staged: tuple[str, ...] = ()  # the inputs that pass through shared memory


class Layout(NamedTuple):
    loop: Loop
    values: tuple[int, ...]  # of the fields, flattened
    blocks: int


class LayoutBuilder:
    def __init__(self, shape: Shape, ports: Sequence[Port], staged: Sequence[Port] = ()) -> None:
        spans = (
            sum(abs(stride) * size for stride, size in zip(port.strides, shape, strict=False))
            for port in ports
        )
        self.index_bits = 32 if max(math.prod(shape), *spans) < _INDEX32_LIMIT else 64
        self._staged = tuple(port.name for port in staged)
        self._fields: list[Field] = []
        self._values: list[int] = []

    def number(self, **numbers: int) -> None:
        self._fields += map(Field, numbers)
        self._values += numbers.values()

    def strides(self, ports: Sequence[Port]) -> None:
        for port in ports:
            self._fields.append(Field(f"{port.name}_strides", length=len(port.strides)))
            self._values += port.strides

    def extents(self, name: str, sizes: Sequence[int]) -> None:
        """Sizes, each with the multiplier and the shift that divide by it."""
        self._fields.append(Field(name, "Extent", len(sizes)))
        for size in (max(size, 1) for size in sizes):
            shift = (size - 1).bit_length()
            self._values += size, (((1 << shift) - size) << self.index_bits) // size + 1, shift

    def finish(
        self,
        template: str,
        blocks: int,
        lanes: dict[str, Lanes],
        variant: str = "",
        **constants: int,
    ) -> Layout:
        named = tuple((name.upper(), value) for name, value in constants.items())
        fields, modes = tuple(self._fields), tuple(lanes.items())
        loop = Loop(template, self.index_bits, named, modes, fields, variant, self._staged)
        return Layout(loop, tuple(self._values), blocks)


def merged(shape: Shape, ports: Sequence[Port], order: Sequence[int]) -> tuple[Shape, list[Port]]:
    """The axes in `order`, with those of size 1 dropped, and neighbours that every port steps
    through as one joined. One axis is always left."""
    sizes: list[int] = []
    kept: list[int] = []
    for axis in (axis for axis in order if shape[axis] != 1):
        if kept and all(p.strides[kept[-1]] == p.strides[axis] * shape[axis] for p in ports):
            sizes[-1] *= shape[axis]
            kept[-1] = axis
        else:
            sizes.append(shape[axis])
            kept.append(axis)
    strides = [tuple(port.strides[axis] for axis in kept) or (1,) for port in ports]
    return tuple(sizes) or (1,), [
        p._replace(strides=s) for p, s in zip(ports, strides, strict=True)
    ]


def widest_vectors(width: int, extent: int, ports: Sequence[Port], axis: int = -1) -> int:
    """`width`, halved until it divides `extent` and all of `ports` can be accessed in vectors."""
    while width > 1 and (extent % width or not all(p.allows_vectors(width, axis) for p in ports)):
        width //= 2
    return width


def overlapping_width(width: int, extent: int) -> int:
    """For vectors of which the last overlaps the one before: `width`, halved until two fit."""
    return max(min(width, power_of_two_below(extent // 2)), 1)
