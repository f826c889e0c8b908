"""Basic indexing of a DeviceArray. NumPy could work out the view, but takes three times as long."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rtckern.ir.geometry import skipped_axes, too_many_indices
from rtckern.ir.shapes import VECTOR_BYTES, ArraySpec, Shape, check_rank
from rtckern.runtime.memory.buffer import Buffer, Placement, Role


def sliced(array: Buffer, parts: Sequence[Any]) -> Buffer:
    """Return a view. It raises IndexError for anything but integers, slices, None and one
    ellipsis."""
    placement, pointer = array._placement, array._pointer
    sizes, steps = placement.spec.shape, placement.spec.strides
    shape: list[int] = []
    strides: list[int] = []
    axis = 0
    for part in parts:
        if part is None:
            shape.append(1)
            strides.append(0)
        elif part is ...:
            end = axis + skipped_axes(parts, len(sizes))
            shape += sizes[axis:end]
            strides += steps[axis:end]
            axis = end
        elif axis == len(sizes):
            raise too_many_indices(parts, len(sizes))
        elif type(part) is slice:
            taken = range(sizes[axis])[part]
            shape.append(len(taken))
            strides.append(steps[axis] * taken.step if len(taken) > 1 else steps[axis])
            pointer += steps[axis] * taken.start if taken else 0
            axis += 1
        else:
            pointer += steps[axis] * _position(part, axis, sizes[axis])
            axis += 1
    new_placement = _placement(
        (*shape, *sizes[axis:]), (*strides, *steps[axis:]), pointer % VECTOR_BYTES, placement
    )
    return view_at(array, pointer - array._pointer, new_placement)


def view_at(array: Buffer, offset: int, placement: Placement) -> Buffer:
    view = object.__new__(type(array))
    view._base, view._block = array if array._base is None else array._base, array._block
    view._pointer, view._placement = array._pointer + offset, placement
    return view


@functools.lru_cache(maxsize=1024)
def _placement(shape: Shape, strides: Shape, misalignment: int, whole: Placement) -> Placement:
    check_rank(shape)
    spec = ArraySpec(shape, strides, whole.spec.dtype, misalignment)
    return Placement.of(spec, whole.device, role_of_view(whole))


def role_of_view(whole: Placement) -> Role:
    return Role.ARRAY if whole.role is Role.ARRAY else Role.READ_ONLY


def _position(index: Any, axis: int, size: int) -> int:
    if not isinstance(index, int | np.integer) or type(index) is bool:
        raise IndexError("this is no basic index")
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return int(index) % size
