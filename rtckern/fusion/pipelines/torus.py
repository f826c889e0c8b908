"""Choose the torus on which a graph's stencils lie."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rtckern.ir.node import Node
from rtckern.ir.primitives import UPDATE, VIEW
from rtckern.ir.shapes import Shape
from rtckern.ir.tiling import Arc

MOST_CHANNELS = 9  # Each place along so short an axis can be a value of its own.
_MOST_MARGIN = 64  # by which the arrays of one torus differ in size


class Torus(NamedTuple):
    shape: Shape

    @classmethod
    def of(cls, order: Sequence[Node], stencils: Collection[Node]) -> "Torus":
        """Return the torus that holds the largest stencil, and the arrays of about its shape."""
        shapes = dict.fromkeys(node.type.shape for node in order if node in stencils)
        largest, picked = max(shapes, key=math.prod), _sizes_taken_apart(order)
        rings = [
            size
            for axis, size in enumerate(largest)
            if size > MOST_CHANNELS or not (size == 1 or size in picked or axis == len(largest) - 1)
        ]
        first = tuple(rings)
        for shape in dict.fromkeys(node.type.shape for node in order):
            for axis, size in zip(_matched(shape, first) or (), shape, strict=False):
                if axis is not None:
                    rings[axis] = max(rings[axis], size)
        return cls(tuple(rings))

    def axes_of(self, shape: Shape) -> tuple[int | None, ...] | None:
        """Return the ring along which each axis of an array runs, or None for a channel's axis.

        The answer is None if the array does not cover most of the torus."""
        axes = _matched(shape, self.shape)
        pairs = zip(axes or (), shape, strict=False)
        return (
            axes if all(axis is None or size <= self.shape[axis] for axis, size in pairs) else None
        )

    def nearest(self, axis: int, position: int) -> int:
        """Return the same point of a ring as the number that is nearest to 0."""
        size = self.shape[axis]
        while 2 * position > size:
            position -= size
        while 2 * position <= -size:
            position += size
        return position

    def arc(self, axis: int, start: int, size: int) -> Arc:
        start = self.nearest(axis, start)
        return Arc(axis, start + self.shape[axis] if start < 0 else start, size)


def _matched(shape: Shape, rings: Shape) -> tuple[int | None, ...] | None:
    axes: list[int | None] = []
    ring, channels = len(rings) - 1, 1
    for size in reversed(shape):
        if ring >= 0 and size > 1 and _is_close(size, rings[ring]):
            axes.insert(0, ring)
            ring -= 1
        else:
            axes.insert(0, None)
            channels *= size
    return tuple(axes) if rings and ring < 0 and 0 < channels <= MOST_CHANNELS else None


def _is_close(size: int, ring: int) -> bool:
    return -_MOST_MARGIN <= size - ring <= _MOST_MARGIN and ring <= 2 * size <= 3 * ring


def _sizes_taken_apart(order: Sequence[Node]) -> set[int]:
    """Return the sizes of the short axes of which a view or an assignment takes single places."""
    sizes: set[int] = set()
    for node in order:
        if node.op is VIEW:
            pairs = zip(node.args[0].type.shape, node.attrs["strides"].steps, strict=True)
            sizes.update(size for size, steps in pairs if not any(steps))
        elif node.op is UPDATE:
            spans = zip(node.type.shape, node.attrs["box"], strict=True)
            sizes.update(size for size, span in spans if span.size == 1)
    return sizes
