"""The gradient of each primitive that moves elements, in those same primitives."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from operator import add, and_
from typing import Any

import numpy as np

from rtckern.ir.dtypes import INT32, INT64
from rtckern.ir.geometry import box_at
from rtckern.ir.op import Op
from rtckern.ir.primitives import EXTEND, GATHER, SCATTER, UPDATE, VIEW, Combine, Strides
from rtckern.ops.array import Array
from rtckern.ops.indexing.movement import (
    along,
    extended,
    gathered,
    in_box,
    picks_in_rows,
    placed,
    scattered,
    strided,
    updated,
)

Attrs = Mapping[str, Any]


def _view(g: Array, args: Sequence[Array], attrs: Attrs, number: int) -> Array:
    (x,), (offsets, steps) = args, attrs["strides"]
    steps = np.array(steps, int).reshape(x.ndim, g.ndim)
    if (np.count_nonzero(steps, axis=0) > 1).any():  # a diagonal
        positions = strided(x.positions(), g.shape, offsets, steps.tolist())
        return scattered(g.full(x.shape), positions, g, Combine.ADD)
    g = _summed(g, np.flatnonzero(~steps.any(axis=0)).tolist())
    for row in steps:
        while len(axes := sorted(np.flatnonzero(row).tolist(), key=g.shape.__getitem__)) > 1:
            g, row[axes[0]] = _windows_added(g, axes[-1], axes[0]), 0
    return placed(g.full(x.shape), Strides(offsets, tuple(map(tuple, steps.tolist()))), g)


def _windows_added(g: Array, axis: int, window: int) -> Array:
    """Undo a sliding window: element i of the result is the sum of g[i - k, k] over the window's
    k."""
    shape, reach = list(g.shape), g.shape[window] - 1
    shape[axis] += 2 * reach
    padded = updated(g.full(shape), box_at(g.shape, axis, reach), g)
    shape[axis] -= reach
    offsets, steps = [reach if n == axis else 0 for n in range(g.ndim)], np.eye(g.ndim, dtype=int)
    steps[axis, window] = -1
    return _summed(strided(padded, shape, offsets, steps.tolist()), [window])


def _extend(g: Array, args: Sequence[Array], attrs: Attrs, number: int) -> Array:
    (x,), axis, start, mode = args, attrs["axis"], attrs["start"], attrs["mode"]
    size = x.shape[axis]
    if mode == "wrap" and g.shape == x.shape:
        return extended(g, axis, -start % size, size, mode)
    pieces = (_edges if mode == "edge" else _periods)(g, axis, start, size, mode)
    zeros = g.full(x.shape)
    return reduce(
        add, (updated(zeros, box_at(piece.shape, axis, at), piece) for at, piece in pieces)
    )


def _edges(g: Array, axis: int, start: int, size: int, mode: str) -> Iterator[tuple[int, Array]]:
    yield 0, along(g, axis, -start, size - start)
    for at, margin in (
        (0, along(g, axis, 0, -start)),
        (size - 1, along(g, axis, size - start, None)),
    ):
        if margin.size:
            yield at, _summed(margin, [axis])


def _periods(g: Array, axis: int, start: int, size: int, mode: str) -> Iterator[tuple[int, Array]]:
    length, end = size - (mode == "reflect"), start + g.shape[axis]
    for turn in range(start // length, (end - 1) // length + 1):
        low, high = max(start, turn * length), min(end, (turn + 1) * length)
        piece = along(g, axis, low - start, high - start)
        if mode == "wrap" or turn % 2 == 0:
            yield low - turn * length, piece
        else:
            yield size - (high - turn * length), along(piece, axis, None, None, -1)


def _update(g: Array, args: Sequence[Array], attrs: Attrs, number: int) -> Array:
    return in_box(g, attrs["box"]) if number else updated(g, attrs["box"], g.lift(0))


def _gather(g: Array, args: Sequence[Array], attrs: Attrs, number: int) -> Array:
    x, axes, given = args[0], attrs["axes"], iter(args[1:])
    indices = [next(given) if axis is None else axis for axis in axes]
    if not (picks := picks_in_rows(x, g, axes)):
        return scattered(g.full(x.shape), gathered(x.positions(), g.shape, indices), g, Combine.ADD)

    # Each row gives a few elements, so comparisons do what a scatter would.
    def one_hot(pick: Callable[[Array], Array]) -> Array:
        def hits(index: Array, axis: int) -> Array:
            dtype = INT32 if x.shape[axis] < 1 << 31 else INT64
            return pick(index.as_dtype(dtype)) == x.positions(axis).as_dtype(dtype)

        matches = [hits(index, n) for n, index in enumerate(indices) if isinstance(index, Array)]
        return reduce(and_, matches, g.lift(True)).where(pick(g), 0)

    return reduce(add, map(one_hot, picks))


def _scatter(g: Array, args: Sequence[Array], attrs: Attrs, number: int) -> Array:
    positions = args[2]
    if not number:
        adds = attrs["combine"] is Combine.ADD
        return g if adds else scattered(g, positions, g.lift(0), Combine.REPLACE)
    taken = gathered(g.reshape([g.size]), positions.shape, [positions.op("max", 0)])
    return (positions >= 0).where(taken, 0)


def _summed(g: Array, axes: Sequence[int]) -> Array:
    long = tuple(axis for axis in axes if g.shape[axis] > 1)
    return g.op("gradient_sum", axis=long, keepdims=True, dtype=g.dtype) if long else g


# Each gives one argument's gradient, from the result's gradient, the arguments and the attributes.
ADJOINTS: dict[Op, Callable[[Array, Sequence[Array], Attrs, int], Array]] = {
    VIEW: _view,
    EXTEND: _extend,
    UPDATE: _update,
    GATHER: _gather,
    SCATTER: _scatter,
}
