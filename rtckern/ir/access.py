"""How a loop reads or writes a buffer."""

import math
from typing import Any, NamedTuple

from rtckern.ir.affine import ZERO, Affine, IndexMap, variables_of
from rtckern.ir.shapes import ArraySpec, Shape


class Access(NamedTuple):
    buffer: str
    at: IndexMap  # it is strided
    is_indirect: bool = False  # whether the body adds an index of its own to this one

    @classmethod
    def along(cls, buffer: str, axes: Any) -> "Access":
        """Each axis of the buffer runs along an axis of the loop, or along None."""
        return cls(buffer, tuple(ZERO if it is None else Affine.of(it) for it in axes))

    @property
    def is_slicing(self) -> bool:
        """Whether slices and a transpose can say it."""
        counts = [len(it.terms) for it in self.at]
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
        """In bytes."""
        return sum(it.constant * step for it, step in zip(self.at, spec.strides, strict=True))

    def strides(self, spec: ArraySpec, rank: int) -> Shape:
        """In bytes, along each of the loop's axes."""
        strides = [0] * rank
        for index, size, stride in zip(self.at, spec.shape, spec.strides, strict=True):
            for axis, factor in index.terms * (size != 1):
                strides[axis] += factor * stride  # type: ignore[index]
        return tuple(strides)

    def nbytes(self, spec: ArraySpec, shape: Shape) -> int:
        """At most how much a loop over `shape` touches."""
        pairs = zip(shape, self.strides(spec, len(shape)), strict=True)
        sizes = (size for size, stride in pairs if stride or self.is_indirect)
        return min(spec.dtype.itemsize * math.prod(sizes), spec.distinct_bytes)

    def key(self, own: Shape, shape: Shape) -> tuple[int | slice, ...]:
        """The slices that a slicing access takes of a buffer's `own` shape."""
        key: list[int | slice] = []
        for (start, terms), size in zip(self.at, own, strict=True):
            if terms and size != 1:
                [(axis, step)] = terms
                stop = start + step * shape[axis]  # type: ignore[index]
                key.append(slice(start, stop if stop >= 0 else None, step))
            else:
                key.append(start)
        return tuple(key)

    def in_stage(self, array: Any, shape: Shape) -> Any:
        """Of a NumPy or Dask array: what a slicing access touches, with the loop's axes."""
        key = self.key(array.shape, shape)
        pairs = zip(self.at, key, strict=True)
        axes: list[Any] = [index.terms[0][0] for index, it in pairs if isinstance(it, slice)]
        array = array[(*key, ...)]
        if axes != sorted(axes):
            array = array.transpose(sorted(range(len(axes)), key=axes.__getitem__))
        return array[(*(slice(None) if it in axes else None for it in range(len(shape))), ...)]

    def in_buffer(self, array: Any) -> Any:
        """The other way round, with the buffer's axes, if the loop takes them in order."""
        axes = variables_of(self.at)
        array = array[(*(slice(None) if it in axes else 0 for it in range(array.ndim)), ...)]
        return array[(*(slice(None) if it.terms else None for it in self.at), ...)]
