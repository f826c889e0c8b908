"""The shapes of these ops' results, for a framework whose sizes are symbols.

The arguments have been checked on example sizes. A symbol that a rule compares, or uses as a
number, leaves a guard in its framework. An op without a rule, or whose rule gives None, is tied to
the example's sizes.
"""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtckern.ir.geometry import Span, axis_order, skipped_axes, with_new_axes
from rtckern.ir.shapes import as_list, is_sequence, padded, reduced_shape

Sizes = tuple[Any, ...]


@dataclass
class Shaped:
    """An array, as a rule gets it. A host scalar comes as its value."""

    shape: Sizes
    is_mask: bool = False


def shape_of(value: Any) -> Sizes:
    if is_sequence(value):
        return (len(value), *shape_of(value[0])) if value else (0,)
    return getattr(value, "shape", ())


def is_one(size: Any) -> bool:
    """A symbol never stands for 0 or 1."""
    return isinstance(size, int) and size == 1


def common_shape(shapes: Sequence[Sizes]) -> Sizes:
    rank = max(map(len, shapes), default=0)
    columns = zip(*(padded(it, rank) for it in shapes), strict=True)
    return tuple(next((it for it in column if not is_one(it)), 1) for column in columns)


def _with_axis(shape: Sizes, axis: Any, *sizes: Any) -> Sizes:
    axis = operator.index(axis) % len(shape)
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def _along(array: Any, axis: Any) -> tuple[Sizes, int]:
    """With None for the axis, the array is flattened."""
    shape = shape_of(array)
    return (shape, operator.index(axis)) if shape and axis is not None else ((math.prod(shape),), 0)


def _same(array: Any, *rest: Any) -> Sizes:
    return shape_of(array)


def _reordered(function: Callable[..., Any]) -> Callable[..., Sizes]:
    def rule(array: Any, *axes: Any) -> Sizes:
        shape = shape_of(array)
        return tuple(shape[axis] for axis in axis_order(len(shape), function, *axes))

    return rule


def _reshape(array: Any, shape: Any) -> Sizes:
    sizes = as_list(shape)
    known = math.prod(it for it in sizes if it >= 0)
    return tuple(it if it >= 0 else math.prod(shape_of(array)) // known for it in sizes)


def _squeeze(array: Any, axis: Any) -> Sizes:
    shape = shape_of(array)
    axes = range(len(shape)) if axis is None else [it % len(shape) for it in as_list(axis)]
    return tuple(it for n, it in enumerate(shape) if not (n in axes and is_one(it)))


def _getitem(array: Any, key: Any) -> Sizes | None:
    shape, parts = shape_of(array), list(key) if isinstance(key, tuple) else [key]
    if any(getattr(it, "is_mask", False) for it in parts):
        return None
    free = skipped_axes(parts, len(shape))
    sizes, result = iter(shape), list[Any]()
    indices: dict[int, tuple[int, Sizes]] = {}  # by place in the key: that in the result, a shape
    for place, part in enumerate(parts):
        if part is None or part is ...:
            result += [1] if part is None else [next(sizes) for _ in range(free)]
        elif isinstance(part, slice):
            result.append(Span.of(part, next(sizes)).size)
        else:
            indices[place] = len(result), shape_of(part)
            next(sizes)
    are_adjacent = indices and max(indices) - min(indices) < len(indices)
    first = indices[min(indices)][0] if are_adjacent else 0
    result[first:first] = common_shape([own for _, own in indices.values()])
    return (*result, *sizes)


def _split(array: Any, cuts: Any, axis: Any, part: int) -> Sizes | None:
    shape = shape_of(array)
    if not is_sequence(cuts):
        return None if shape_of(cuts) else _with_axis(shape, axis, shape[axis] // cuts)
    ends = [0, *cuts, None]
    return _with_axis(shape, axis, Span.of(slice(*ends[part : part + 2]), shape[axis]).size)


def _concatenate(arrays: Sequence[Any], axis: Any) -> Sizes:
    shapes, axes = zip(*(_along(it, axis) for it in arrays), strict=True)
    return _with_axis(shapes[0], axes[0], sum(it[axes[0]] for it in shapes))


def _pad(array: Any, widths: Any, *rest: Any) -> Sizes | None:
    if isinstance(widths, Shaped):
        return None
    shape = shape_of(array)
    pairs = np.broadcast_to(np.array(widths, object), (len(shape), 2))
    return tuple(size + before + after for size, (before, after) in zip(shape, pairs, strict=True))


def _repeat(array: Any, repeats: Any, axis: Any) -> Sizes | None:
    shape, axis = _along(array, axis)
    return None if shape_of(repeats) else _with_axis(shape, axis, shape[axis] * repeats)


def _tile(array: Any, counts: Any) -> Sizes | None:
    if isinstance(counts, Shaped):
        return None
    both = shape_of(array), tuple(as_list(counts))
    return tuple(map(operator.mul, *(padded(it, max(map(len, both))) for it in both)))


def _diff(array: Any, order: Any, axis: Any, *ends: Any) -> Sizes:
    shape, given = shape_of(array), (shape_of(it) for it in ends if it is not None and order)
    size = shape[axis] + sum(it[axis] if it else 1 for it in given)
    return _with_axis(shape, axis, max(size - order, 0))


def _take(array: Any, indices: Any, axis: Any, mode: str) -> Sizes:
    return _with_axis(*_along(array, axis), *shape_of(indices))


def _take_along_axis(array: Any, indices: Any, axis: Any) -> Sizes:
    return common_shape([_with_axis(*_along(array, axis), 1), shape_of(indices)])


def _cross_entropy(x: Any, target: Any, axis: Any, ignore_index: Any, reduction: str) -> Sizes:
    return shape_of(target) if reduction == "none" else ()


def _broadcast(*arrays: Any) -> Sizes:
    return common_shape([shape_of(it) for it in arrays])


def _reduced(shape: Sizes, axis: Any, keepdims: bool = False) -> Sizes:
    axes = range(len(shape)) if axis is None else [it % len(shape) for it in as_list(axis)]
    return reduced_shape(shape, tuple(axes), keepdims)


def _vecdot(a: Any, b: Any, axis: Any, keepdims: bool) -> Sizes:
    shape = common_shape([_reduced(shape_of(it), axis) for it in (a, b)])
    return with_new_axes(shape, [axis]) if keepdims else shape


def _cross(a: Any, b: Any, *axes: Any) -> Sizes:
    first, second, own = axes[:3] if axes[3] is None else axes[3:] * 3
    shape = common_shape([_reduced(shape_of(a), first), _reduced(shape_of(b), second)])
    return with_new_axes(shape, [own], 3)


def _arange(start: Any, stop: Any, step: Any, dtype: Any) -> Sizes | None:
    start, stop = (0, start) if stop is None else (start, stop)
    return (stop - start,) if step is None else None


def _linspace(start: Any, stop: Any, num: Any, *rest: Any) -> Sizes:
    shape, (_, _, _, axis, *part) = _broadcast(start, stop), rest
    return shape if part == [1] else with_new_axes(shape, [axis], num)


SHAPE_RULES: dict[str, Callable[..., Sizes | None]] = {
    **dict.fromkeys("flip roll interp setitem with_view add_at subtract_at".split(), _same),
    **dict.fromkeys(("tril", "triu"), lambda m, k: shape_of(m) * (1 + (len(shape_of(m)) == 1))),
    **{it: _reordered(getattr(np, it)) for it in ("transpose", "swapaxes", "moveaxis")},
    **dict.fromkeys(("gradient", "piecewise", "ordered_like"), _same),
    **dict.fromkeys(("full", "ones", "zeros"), lambda shape, *rest: tuple(as_list(shape))),
    "arange": _arange,
    "linspace": _linspace,
    "select": lambda conditions, choices, default: _broadcast(*conditions, *choices, default),
    "polyval": lambda p, x: common_shape([shape_of(p)[1:], shape_of(x)]),
    "average": lambda a, axis, w, returned, keepdims, *part: _reduced(shape_of(a), axis, keepdims),
    "trapezoid": lambda y, x, dx, axis: _reduced(shape_of(y), axis),
    "vecdot": _vecdot,
    "cross": _cross,
    "reshape": _reshape,
    "ravel": lambda a: _along(a, None)[0],
    "squeeze": _squeeze,
    "expand_dims": lambda a, axis: with_new_axes(shape_of(a), as_list(axis)),
    "before_axes_of": lambda a, b: shape_of(a) + (1,) * len(shape_of(b)),
    "broadcast_to": lambda a, shape: tuple(as_list(shape)),
    "getitem": _getitem,
    "split": _split,
    "concatenate": _concatenate,
    "stack": lambda arrays, axis: with_new_axes(shape_of(arrays[0]), [axis], len(arrays)),
    "pad": _pad,
    "repeat": _repeat,
    "tile": _tile,
    "diff": _diff,
    "take": _take,
    "take_along_axis": _take_along_axis,
    "searchsorted": lambda a, v, side: shape_of(v),
    "cross_entropy": _cross_entropy,
    "bincount": lambda x, weights, minlength: (minlength,),
}
