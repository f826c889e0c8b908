"""The primitives that move elements. Each reads its argument only at indices that exist."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from rtckern.errors import BadIndex, BadType
from rtckern.ir.dtypes import INT32, INT64
from rtckern.ir.geometry import Box, Span, box_at, box_shape, skipped_axes
from rtckern.ir.node import Node, is_constant
from rtckern.ir.primitives import BROADCAST, EXTEND, GATHER, SCATTER, UPDATE, VIEW, Combine, Strides
from rtckern.ir.shapes import Shape, read_shape
from rtckern.ir.sizes import as_integer, untraced, varying_trace
from rtckern.ops.array import Array
from rtckern.ops.rules import promote

_MOST_PICKS = 4


class ViewAxis(NamedTuple):
    size: int
    steps: dict[int, int]  # along those of the array's axes that it moves on


def viewed(x: Array, axes: Sequence[ViewAxis], offsets: Sequence[int] | None = None) -> Array:
    shape = [axis.size for axis in axes]
    if 0 in shape:
        return x.full(shape)
    steps = [[axis.steps.get(source, 0) for axis in axes] for source in range(x.ndim)]
    return strided(x, shape, offsets or [0] * x.ndim, steps)


def own_axes(x: Array) -> list[ViewAxis]:
    return [ViewAxis(size, {axis: 1}) for axis, size in enumerate(x.shape)]


def strided(
    x: Array, shape: Sequence[int], offsets: Sequence[int], steps: Sequence[Sequence[int]]
) -> Array:
    shape = read_shape(shape)
    canonical = tuple(
        tuple(step if n != 1 else 0 for step, n in zip(row, shape, strict=True)) for row in steps
    )
    identity = tuple(
        tuple(int(m == n and size != 1) for n, size in enumerate(shape)) for m in range(x.ndim)
    )
    if canonical == identity and shape == x.shape:
        return x
    return x.wrap(x.builder.move(VIEW, [x.node], shape, strides=Strides(tuple(offsets), canonical)))


def sliced(x: Array, *key: Any) -> Array:
    """Index x by a basic key."""
    offsets, axes = list[int](), list[ViewAxis]()
    for part in _for_each_axis(key, x.ndim):
        axis = len(offsets)
        if part is None:
            axes.append(ViewAxis(1, {}))
        elif isinstance(part, slice):
            span = Span.of(_of_integers(part), x.shape[axis])
            offsets.append(span.start)
            axes.append(ViewAxis(span.size, {axis: span.step}))
        elif trace := varying_trace(part, x.shape[axis]):
            offsets.append(trace.position(part, x.shape[axis]))
        elif -(size := x.shape[axis]) <= part < size:
            offsets.append(part + size if part < 0 else part)
        else:
            raise BadIndex(f"index {part} is out of bounds for axis {axis} with size {size}")
    return viewed(x, axes, offsets)


def _for_each_axis(key: tuple[Any, ...], rank: int) -> tuple[Any, ...]:
    """Return a key with whole slices in the place of its ellipsis, or at its end."""
    at = next((n for n, part in enumerate(key) if part is ...), len(key))
    return *key[:at], *[slice(None)] * skipped_axes(key, rank), *key[at + 1 :]


def _of_integers(key: slice) -> slice:
    try:
        return slice(
            *(
                bound if bound is None else as_integer(bound)
                for bound in (key.start, key.stop, key.step)
            )
        )
    except TypeError:
        raise BadType("slice indices must be integers or None") from None


def along(x: Array, axis: int, start: int | None, stop: int | None, step: int = 1) -> Array:
    return sliced(x, *[slice(None)] * axis, slice(start, stop, step))


def in_box(x: Array, box: Box) -> Array:
    axes = [ViewAxis(span.size, {axis: span.step}) for axis, span in enumerate(box)]
    return viewed(x, axes, [span.start for span in box])


def updated(x: Array, box: Box, value: Array, *, is_filling: bool = False) -> Array:
    """Return x with `value` in a box. Updates that are `is_filling` leave nothing of x together."""
    shape = box_shape(box)
    value = value.as_dtype(x.dtype).broadcast_to(shape)
    if 0 in shape:
        return x
    if shape == x.shape:
        return value
    box = tuple(span if span.size != 1 else Span(span.start, 1) for span in box)
    return x.wrap(x.builder.move(UPDATE, [x.node, value.node], x.shape, box=box, fills=is_filling))


def is_zeros(node: Node) -> bool:
    while node.op is BROADCAST or node.op.name == "cast":
        (node,) = node.args
    return is_constant(node, 0)


def placed(x: Array, strides: Strides, value: Array) -> Array:
    """Return x with `value` in the place of a view that only slices, drops, adds and reorders
    axes."""
    box, offsets, steps = [], [0] * value.ndim, [[0] * x.ndim for _ in value.shape]
    for axis, (start, row) in enumerate(zip(*strides, strict=True)):
        span = Span(start, 1)
        for view_axis, step in enumerate(row):
            if step:
                span = Span(start, value.shape[view_axis], step)
                offsets[view_axis], steps[view_axis][axis] = (
                    (0, 1) if step > 0 else (span.size - 1, -1)
                )
        box.append(span if span.step > 0 else Span(span.last, span.size, -span.step))
    return updated(x, tuple(box), strided(value, box_shape(box), offsets, steps))


def extended(x: Array, axis: int, start: int, size: int, mode: str) -> Array:
    """Extend an axis past its ends, in np.pad's mode "edge", "wrap", "reflect" or "symmetric"."""
    shape = read_shape((*x.shape[:axis], size, *x.shape[axis + 1 :]))
    if not x.size:
        return x.full(shape)
    if x.shape[axis] == 1 or (shape == x.shape and not start):
        return x.broadcast_to(shape)
    return x.wrap(x.builder.move(EXTEND, [x.node], shape, axis=axis, start=start, mode=mode))


def gathered(x: Array, shape: Shape, indices: Sequence[Array | int]) -> Array:
    """Gather from x. Each axis of x takes an array of valid indices, or runs along an axis of
    `shape`."""
    if 0 in shape or not x.size:
        return x.full(shape)
    arrays = [index.as_dtype(INT64).node for index in indices if isinstance(index, Array)]
    axes = tuple(None if isinstance(index, Array) else index for index in indices)
    return x.wrap(x.builder.move(GATHER, [x.node, *arrays], read_shape(shape), axes=axes))


def picks_in_rows(
    x: Array, gather: Array, axes: Sequence[int | None]
) -> list[Callable[[Array], Array]]:
    """Return a function for each element that a gather takes from every row of x, if those are few.

    It spreads that element, of any array of the gather's shape, over its row."""
    picking = [axis for axis, size in enumerate(gather.shape) if size > 1 and axes.count(axis) != 1]
    count = math.prod(gather.shape[axis] for axis in picking)
    if len(picking) > 1 or count > _MOST_PICKS or not set(picking).isdisjoint(axes):
        return []
    steps = [
        [int(source == axis and n > 1) for source in axes] for axis, n in enumerate(gather.shape)
    ]

    def spread(turn: int, array: Array) -> Array:
        offsets = [turn if axis in picking else 0 for axis in range(gather.ndim)]
        return strided(array.broadcast_to(gather.shape), x.shape, offsets, steps)

    return [partial(spread, turn) for turn in range(untraced(count))]


def scattered(x: Array, positions: Array, values: Array, combine: Combine) -> Array:
    values = values.as_dtype(x.dtype).broadcast_to(positions.shape)
    if not (x.size and positions.size):
        return x
    is_small = x.dtype.kind in "biu" and x.dtype.itemsize < INT32.itemsize
    if is_small and combine is not Combine.REPLACE:  # there are no atomics of that size
        return scattered(x.astype(INT32), positions, values, combine).astype(x.dtype)
    nodes = [x.as_dtype(x.dtype).node, values.node, positions.node]
    return x.wrap(x.builder.move(SCATTER, nodes, x.shape, combine=combine))


def joined(arrays: Sequence[Array], axis: int) -> Array:
    """Join arrays end to end. Their other sizes must be equal."""
    first, start = arrays[0].as_dtype(promote(*(array.dtype for array in arrays))), 0
    total = sum(array.shape[axis] for array in arrays)
    result = first.full((*first.shape[:axis], total, *first.shape[axis + 1 :]))
    for array in arrays:
        result = updated(result, box_at(array.shape, axis, start), array, is_filling=True)
        start += array.shape[axis]
    return result
