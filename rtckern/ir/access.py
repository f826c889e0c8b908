"""An access says at which index a loop reads or writes a buffer."""

import math
from typing import Any, NamedTuple

from rtckern.ir.affine import ZERO, Affine, IndexMap, variables_of
from rtckern.ir.shapes import ArraySpec, Shape


class Access(NamedTuple):
    buffer: str
    at: IndexMap  # a strided index for each axis of the buffer
    is_indirect: bool = False  # whether the body adds an index of its own to this one
    computed: Shape = ()  # if it is a look-up, the buffer's axes along which it does

    @classmethod
    def along(cls, buffer: str, axes: Any) -> "Access":
        """Make an access that takes each buffer axis along a loop axis, or at 0 where that is
        None."""
        return cls(buffer, tuple(ZERO if axis is None else Affine.of(axis) for axis in axes))

    @property
    def is_slicing(self) -> bool:
        """Tell whether slices and a transpose can express this access."""
        counts = [len(index.terms) for index in self.at]
        is_one_to_one = sum(counts) == len(variables_of(self.at)) and max(counts, default=0) < 2
        return is_one_to_one and not self.is_indirect

    def __str__(self) -> str:
        text = f"{self.buffer}[{', '.join(map(str, self.at))}]"
        return f"{text} at a computed offset" if self.is_indirect else text

    def lies_within(self, extent: Shape, shape: Shape) -> bool:
        """Tell whether a loop over `shape` stays within a buffer's `extent`.

        An axis of size 1 is broadcast, and the body answers for an indirect access."""
        if len(self.at) != len(extent):
            return False
        bounds = zip((index.bounds(shape) for index in self.at), extent, strict=True)
        return self.is_indirect or all(n == 1 or 0 <= low <= high < n for (low, high), n in bounds)

    def offset(self, spec: ArraySpec) -> int:
        """Return the offset of the loop's first element, in bytes."""
        return sum(index.constant * step for index, step in zip(self.at, spec.strides, strict=True))

    def strides(self, spec: ArraySpec, rank: int) -> Shape:
        """Return the stride along each of the loop's axes, in bytes."""
        strides = [0] * rank
        for index, size, stride in zip(self.at, spec.shape, spec.strides, strict=True):
            for axis, factor in index.terms if size != 1 else ():
                strides[axis] += factor * stride  # type: ignore[index]
        return tuple(strides)

    def size(self, spec: ArraySpec, shape: Shape) -> int:
        """Return an upper bound on the elements that a loop over `shape` touches."""
        pairs = zip(shape, self.strides(spec, len(shape)), strict=True)
        return math.prod(size for size, stride in pairs if stride or self.is_indirect)

    def key(self, buffer_shape: Shape, shape: Shape) -> tuple[int | slice, ...]:
        """Return the slices that a slicing access takes of a buffer."""
        key: list[int | slice] = []
        for (start, terms), size in zip(self.at, buffer_shape, strict=True):
            if terms and size != 1:
                [(axis, step)] = terms
                stop = start + step * shape[axis]  # type: ignore[index]
                key.append(slice(start, stop if stop >= 0 else None, step))
            else:
                key.append(start)
        return tuple(key)

    def in_stage(self, array: Any, shape: Shape) -> Any:
        """Return the part of a NumPy or Dask array that a slicing access touches, with the loop's
        axes."""
        key = self.key(array.shape, shape)
        pairs = zip(self.at, key, strict=True)
        axes: list[Any] = [index.terms[0][0] for index, part in pairs if isinstance(part, slice)]
        array = array[(*key, ...)]
        if axes != sorted(axes):
            array = array.transpose(sorted(range(len(axes)), key=axes.__getitem__))
        return array[(*(slice(None) if axis in axes else None for axis in range(len(shape))), ...)]

    def in_buffer(self, array: Any) -> Any:
        """Undo `in_stage`: give an array the buffer's axes. The loop must take those in order."""
        axes = variables_of(self.at)
        array = array[(*(slice(None) if axis in axes else 0 for axis in range(array.ndim)), ...)]
        return array[(*(slice(None) if index.terms else None for index in self.at), ...)]
