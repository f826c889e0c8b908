"""How a loop reads or writes a buffer."""

import math
from typing import Any, NamedTuple

from rtckern.ir.affine import ZERO, Affine, IndexMap, variables_of
from rtckern.shapes import ArraySpec, Shape, long_sizes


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

    def is_whole(self, own: Shape, shape: Shape) -> bool:
        """Whether a loop over `shape` runs over all of a buffer's `own` shape, in its order."""
        axes: list[Any] = sorted(variables_of(self.at))
        is_in_order = [it for it in self.at if it != ZERO] == list(map(Affine.of, axes))
        return is_in_order and long_sizes(own) == tuple(shape[axis] for axis in axes)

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

    def in_stage(self, array: Any, shape: Shape) -> Any:
        """Of a NumPy or Dask array: what a slicing access touches, with the loop's axes."""
        key: list[int | slice] = []
        axes: list[Any] = []
        for (start, terms), size in zip(self.at, array.shape, strict=True):
            if terms and size != 1:
                [(axis, step)] = terms
                stop = start + step * shape[axis]  # type: ignore[index]
                key.append(slice(start, stop if stop >= 0 else None, step))
                axes.append(axis)
            else:
                key.append(start)
        array = array[(*key, ...)]
        if axes != sorted(axes):
            array = array.transpose(sorted(range(len(axes)), key=axes.__getitem__))
        return array[(*(slice(None) if it in axes else None for it in range(len(shape))), ...)]

    def in_buffer(self, array: Any) -> Any:
        """The other way round, for an access to a whole buffer with its axes in order."""
        axes = variables_of(self.at)
        array = array[(*(slice(None) if it in axes else 0 for it in range(array.ndim)), ...)]
        return array[(*(slice(None) if it.terms else None for it in self.at), ...)]
