"""Arrays joined, padded, shifted and repeated."""

from collections import Counter
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from rtckern.errors import BadType, BadValue, shown
from rtckern.ir.geometry import box_at
from rtckern.ir.op import Op
from rtckern.ir.shapes import padded, read_integers
from rtckern.ir.sizes import as_integer, shape_neutral, untraced
from rtckern.ops.array import Array
from rtckern.ops.indexing.declare import AsWritten, array_op, as_array, refuse_unrolling
from rtckern.ops.indexing.gathers import take
from rtckern.ops.indexing.movement import along, extended, joined, sliced, updated
from rtckern.ops.indexing.views import expand_dims

OPS: list[Op] = []

_PAD_MODES = ("constant", "edge", "wrap", "reflect", "symmetric")


@array_op(OPS)
def concatenate(arrays: list[Array], axis: int | None = 0) -> Array:
    """Arrays end to end along an axis; with None, flattened first."""
    if axis is None:
        arrays, axis = [array.reshape([array.size]) for array in arrays], 0
    axis = normalize_axis_index(axis, arrays[0].ndim)
    if len({(array.ndim, *array.shape[:axis], *array.shape[axis + 1 :]) for array in arrays}) > 1:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise BadValue(f"the shapes {shapes} may differ only along axis {axis}")
    return joined(arrays, axis)


@array_op(OPS)
def stack(arrays: list[Array], axis: int = 0) -> Array:
    """Arrays of one shape along a new axis."""
    if len({array.shape for array in arrays}) > 1:
        raise BadValue(
            f"the shapes {', '.join(str(array.shape) for array in arrays)} must be equal"
        )
    axis = normalize_axis_index(axis, arrays[0].ndim + 1)
    return joined([expand_dims(array, axis) for array in arrays], axis)


@array_op(OPS)
@shape_neutral()
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    """The array shifted round some axes; with None, round the flattened array."""
    if axis is None:
        return roll(a.reshape([a.size]), shift, 0).reshape(a.shape)
    axes = normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)
    shifts = Counter[int]()
    for step, number in np.broadcast(np.array(shift, object), axes):
        shifts[int(number)] += as_integer(step)
    for number, step in shifts.items():
        a = extended(a, number, -step % (a.shape[number] or 1), a.shape[number], "wrap")
    return a


@array_op(OPS)
def pad(
    array: Array, pad_width: Any, mode: str = "constant", *, constant_values: AsWritten = 0
) -> Array:
    """The array with margins, in the mode constant, edge, wrap, reflect or symmetric."""
    if mode not in _PAD_MODES:
        raise BadValue(f"the mode {mode!r} is none of {', '.join(_PAD_MODES)}")
    widths = np.broadcast_to(np.array(pad_width, object), (array.ndim, 2))
    are_flags = {type(width) for width in widths.flat} == {bool}
    if are_flags or not all(isinstance(width, int | np.integer) for width in widths.flat):
        raise BadType("pad_width must be made of integers")
    if any(width < 0 for width in widths.flat):
        raise BadValue("pad_width cannot be negative")
    values = as_array(array.builder, constant_values)
    for axis, pair in enumerate(widths):
        before, after = map(as_integer, pair)
        size = before + array.shape[axis] + after
        if mode == "constant":
            array = _between(array, axis, before, size, values)
        elif size and not array.shape[axis]:
            raise BadValue(f"the empty axis {axis} can be padded only with a constant")
        else:
            array = extended(array, axis, -before, size, mode)
    return array


def _between(x: Array, axis: int, before: int, size: int, values: Array) -> Array:
    shape = [*x.shape[:axis], size, *x.shape[axis + 1 :]]
    if not values.ndim:
        result = x.full(shape, values)
    else:
        first, last = (sliced(values.broadcast_to((x.ndim, 2)), axis, n) for n in (0, 1))
        result, shape[axis] = x.full(shape, last), before
        result = updated(result, box_at(tuple(shape), axis, 0), first)
    return updated(result, box_at(x.shape, axis, before), x)


@array_op(OPS)
def repeat(a: Array, repeats: Any, axis: int | None = None) -> Array:
    """Each element several times along an axis; with None, flattened first."""
    if axis is None or not a.ndim:
        a, axis = a.reshape([a.size]), 0 if axis is None else axis
    axis = normalize_axis_index(axis, a.ndim)
    if np.ndim(repeats):
        return take(a, a.lift(np.arange(untraced(a.shape[axis])).repeat(repeats)), axis)
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    copies = a.reshape((*before, size, 1, *after)).broadcast_to((*before, size, repeats, *after))
    return copies.reshape((*before, size * as_integer(repeats), *after))


@array_op(OPS)
def tile(A: Array, reps: Any) -> Array:
    """The whole array several times along each axis."""
    counts = read_integers(reps)
    rank = max(len(counts), A.ndim)
    pairs = list(zip(padded(counts, rank), padded(A.shape, rank), strict=True))
    copies = A.reshape([length for _, size in pairs for length in (1, size)])
    copies = copies.broadcast_to([length for pair in pairs for length in pair])
    return copies.reshape([count * size for count, size in pairs])


@array_op(OPS)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array | None = None, append: Array | None = None
) -> Array:
    """The differences of neighbours along an axis, n times over."""
    if n < 0:
        raise BadValue(f"n must not be negative, but is {shown(n)}")
    if not n:
        return a
    axis = normalize_axis_index(axis, a.ndim)
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [part for part in (prepend, a, append) if part is not None]
    a = concatenate([part if part.ndim else part.broadcast_to(edge) for part in parts], axis)
    refuse_unrolling(steps := min(n, a.shape[axis]), "n")
    for _ in range(steps):
        difference = "not_equal" if a.dtype.kind == "b" else "sub"
        a = along(a, axis, 1, None).op(difference, along(a, axis, None, -1))
    return a


@array_op(OPS)
def tril(m: Array, k: int = 0) -> Array:
    """The array with zeros above the kth diagonal of the last two axes."""
    return (_diagonal_numbers(m) <= m.number(k)).where(m, m.full(()))


@array_op(OPS)
def triu(m: Array, k: int = 0) -> Array:
    """The array with zeros below the kth diagonal of the last two axes."""
    return (_diagonal_numbers(m) >= m.number(k)).where(m, m.full(()))


def _diagonal_numbers(m: Array) -> Array:
    if not m.ndim:
        raise BadType("a scalar has no diagonal")
    matrix = m.full((m.shape * 2)[-2:])
    return matrix.positions(1) - matrix.positions(0)
