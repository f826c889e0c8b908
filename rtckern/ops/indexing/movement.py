"""The primitives that move elements. Each reads its argument only at indices that exist."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.dtypes import INT32, INT64
from rtckern.ops.indexing.array import Array
from rtckern.ops.record import Kind, Op
from rtckern.ops.rules import promote
from rtckern.shapes import Shape, read_shape


def _primitive(name: str, parameters: str, doc: str, derivatives: Sequence[str]) -> Op:
    more: dict[str, Any] = {"kind": Kind.MOVEMENT, "carries_error": True, "public": False}
    return Op(name, parameters, doc, derivatives=derivatives, **more)


# fmt: off
VIEW = _primitive("view", "x", "x at `offsets` plus `steps` times the index.", ["1"])
EXTEND = _primitive("extend", "x", "x from `start` along `axis`, continued by `mode`.", ["1"])
UPDATE = _primitive("update", "x, value", "x, with value in the place of its `box`.", ["1", "1"])
GATHER = _primitive("gather", "x", "x at the indices that follow it. An axis for which `axes` has "
                    "a number takes none, and runs along that axis of the result.", ["1"])
SCATTER = _primitive("scatter", "x, values, positions", "x, with values put, or added if `adds`, "
                     "at positions in C order. Negative ones are dropped.", ["1", "1", "0"])
# fmt: on

Box = tuple[range, ...]  # with positive steps


class Strides(NamedTuple):
    """For each axis of an array: its index at a view's origin, and its step along each of the
    view's axes."""

    offsets: Shape
    steps: tuple[Shape, ...]


def viewed(x: Array, function: Callable[[Any], Any]) -> Array:
    """What `function` makes of a NumPy array. NumPy itself finds the strides: an array whose only
    stride is along one axis shows in a view's strides what becomes of that axis."""
    shape, origin = function(x.stand_in()).shape, np.zeros(1, np.uint8)
    if 0 in shape:
        return x.full(shape)
    offsets, steps = [], []
    for unit in np.eye(x.ndim, dtype=int).tolist():
        view = function(np.lib.stride_tricks.as_strided(origin, x.shape, unit))
        offsets.append(view.ctypes.data - origin.ctypes.data)
        steps.append(view.strides)
    return strided(x, shape, offsets, steps)


def strided(
    x: Array, shape: Sequence[int], offsets: Sequence[int], steps: Sequence[Sequence[int]]
) -> Array:
    shape = read_shape(shape)
    own = tuple(tuple(it * (n > 1) for it, n in zip(row, shape, strict=True)) for row in steps)
    identity = tuple(
        tuple(int(m == n and it > 1) for n, it in enumerate(shape)) for m in range(x.ndim)
    )
    if shape == x.shape and own == identity:
        return x
    return x.wrap(x.builder.move(VIEW, [x.node], shape, strides=Strides(tuple(offsets), own)))


def sliced(x: Array, *key: Any) -> Array:
    """Basic indexing. The ellipsis keeps NumPy from reading an element."""
    key = key if any(it is ... for it in key) else (*key, ...)
    return viewed(x, lambda it: it[key])


def along(x: Array, axis: int, start: int | None, stop: int | None, step: int = 1) -> Array:
    return sliced(x, *[slice(None)] * axis, slice(start, stop, step))


def in_box(x: Array, box: Box) -> Array:
    return sliced(x, *(slice(it.start, it.stop, it.step) for it in box))


def box_at(shape: Shape, axis: int, start: int) -> Box:
    """Where an array of `shape` lies if it begins at `start` along one axis."""
    return tuple(range(start * (n == axis), start * (n == axis) + it) for n, it in enumerate(shape))


def updated(x: Array, box: Box, value: Array) -> Array:
    shape = tuple(map(len, box))
    value = value.as_dtype(x.dtype).broadcast_to(shape)
    if 0 in shape:
        return x
    if shape == x.shape:
        return value
    box = tuple(range(it[0], it[-1] + 1, it.step if len(it) > 1 else 1) for it in box)
    return x.wrap(x.builder.move(UPDATE, [x.node, value.node], x.shape, box=box))


def placed(x: Array, strides: Strides, value: Array) -> Array:
    """x, with `value` in the place of a view that only slices, drops, adds and reorders axes."""
    box, offsets, steps = [], [0] * value.ndim, [[0] * x.ndim for _ in value.shape]
    for axis, (start, row) in enumerate(zip(*strides, strict=True)):
        indices = range(start, start + 1)
        for own, step in enumerate(row):
            if step:
                indices = range(start, start + step * value.shape[own], step)
                offsets[own], steps[own][axis] = (0, 1) if step > 0 else (len(indices) - 1, -1)
        box.append(indices if indices.step > 0 else indices[::-1])
    return updated(x, tuple(box), strided(value, list(map(len, box)), offsets, steps))


def extended(x: Array, axis: int, start: int, size: int, mode: str) -> Array:
    """`mode` is one of `np.pad`'s: "edge", "wrap", "reflect" or "symmetric"."""
    shape = read_shape((*x.shape[:axis], size, *x.shape[axis + 1 :]))
    if not x.size:
        return x.full(shape)
    if x.shape[axis] == 1 or (shape == x.shape and not start):
        return x.broadcast_to(shape)
    return x.wrap(x.builder.move(EXTEND, [x.node], shape, axis=axis, start=start, mode=mode))


def gathered(x: Array, shape: Shape, indices: Sequence[Array | int]) -> Array:
    """For each axis of x: indices in range that broadcast to `shape`, or an axis of `shape`."""
    if 0 in shape or not x.size:
        return x.full(shape)
    arrays = [it.as_dtype(INT64).node for it in indices if isinstance(it, Array)]
    axes = tuple(None if isinstance(it, Array) else it for it in indices)
    return x.wrap(x.builder.move(GATHER, [x.node, *arrays], read_shape(shape), axes=axes))


def scattered(x: Array, positions: Array, values: Array, *, adds: bool) -> Array:
    values = values.as_dtype(x.dtype).broadcast_to(positions.shape)
    if not (x.size and positions.size):
        return x
    if adds and x.dtype.kind in "biu" and x.dtype.itemsize < INT32.itemsize:  # no such atomics
        return scattered(x.astype(INT32), positions, values, adds=True).astype(x.dtype)
    nodes = [x.as_dtype(x.dtype).node, values.node, positions.node]
    return x.wrap(x.builder.move(SCATTER, nodes, x.shape, adds=adds))


def joined(arrays: Sequence[Array], axis: int) -> Array:
    """The arrays end to end. Their other sizes must be equal."""
    first, start = arrays[0].as_dtype(promote(*(it.dtype for it in arrays))), 0
    total = sum(it.shape[axis] for it in arrays)
    result = first.full((*first.shape[:axis], total, *first.shape[axis + 1 :]))
    for array in arrays:
        result = updated(result, box_at(array.shape, axis, start), array)
        start += array.shape[axis]
    return result
