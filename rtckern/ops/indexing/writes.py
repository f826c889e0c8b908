"""Assignments and scatters. Each gives the array as it is afterwards."""

import math

from numpy.lib.array_utils import normalize_axis_index

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import INT32, INT64, casts_within_kind
from rtckern.ir.op import Op
from rtckern.ir.primitives import CONTENTS, GATHER, OPERAND, SCATTER, UPDATE, VIEW, Combine
from rtckern.ir.shapes import Shape, broadcast
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.declare import AsWritten, array_op, as_array, as_plain
from rtckern.ops.indexing.gathers import picked_along
from rtckern.ops.indexing.keys import Selection, read_key, selected
from rtckern.ops.indexing.movement import picks_in_rows, placed, scattered, sliced
from rtckern.ops.indexing.repeats import without_overwritten
from rtckern.ops.rules import promote

OPS: list[Op] = []


_assignment = array_op(OPS, public=False, noun="an assignment")


@_assignment
@shape_neutral()
def setitem(x: Array, key: AsWritten, value: Array) -> Array:
    """x after x[key] = value."""
    selection = read_key(x, key)
    if selection.arrays and not selection.mask:
        positions = _positions(x, selection)
        value = _fitted(value, positions.shape)
        if (compared := _by_comparison(x, positions, value)) is not None:
            return compared
        positions = without_overwritten(x, selection, positions, value)
        return scattered(x, positions, value, Combine.REPLACE)
    view = sliced(x, *selection.basic)
    if selection.mask:
        axis, mask = selection.mask
        rest = view.shape[axis + mask.ndim :]
        if len(selection.arrays) > 1 or value.size > max(math.prod(rest), 1):
            raise BadType("a mask takes no other index array, and one value for all that it picks")
        chosen = _fitted(value, rest).as_dtype(x.dtype)
        value = mask.reshape(mask.shape + (1,) * len(rest)).where(chosen, view)
    return with_view(x, view, _fitted(value, view.shape))


@array_op(OPS, public=False, noun="put_along_axis")
@shape_neutral()
def with_along_axis(x: Array, key: AsWritten, value: Array) -> Array:
    """x after np.put_along_axis. The key holds its indices and its axis."""
    indices, axis = as_array(x.builder, key[0]), as_plain(key[1], "axis")
    if axis is None:
        return with_along_axis(x.reshape([x.size]), (indices, 0), value).reshape(x.shape)
    axis = normalize_axis_index(axis, x.ndim)
    positions = picked_along(x.positions(), indices, axis, missing=-1)
    compared = _by_comparison(x, positions, _fitted(value, positions.shape))
    return setitem(x, _key_along(x, indices, axis), value) if compared is None else compared


def _by_comparison(x: Array, positions: Array, value: Array, *, adds: bool = False) -> Array | None:
    """Assign or add to a few elements in each row of an array that is computed anyway.

    Each element compares its position with its row's, and so the work fuses. Return None for any
    other case."""
    gather = positions.node.args[1] if positions.node.op.name == "where" else positions.node
    is_in_memory = x.node.op in (OPERAND, CONTENTS, UPDATE, SCATTER)
    if is_in_memory or promote(x.dtype) is not x.dtype or gather.op is not GATHER:
        return None
    axes = gather.attrs["axes"]
    if gather.args[0] is not x.positions().node or not (picks := picks_in_rows(x, positions, axes)):
        return None
    dtype = INT32 if x.size < 1 << 31 else INT64
    places, value = x.positions().as_dtype(dtype), value.as_dtype(x.dtype)
    for pick in picks:
        is_hit = places == pick(positions.as_dtype(dtype))
        x = is_hit.where(x + pick(value) if adds else pick(value), x)
    return x


def _key_along(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    def counting(number: int) -> Array:
        return x.full([size if n == number else 1 for n, size in enumerate(x.shape)]).positions()

    return tuple(indices if number == axis else counting(number) for number in range(x.ndim))


@_assignment
@shape_neutral()
def with_view(x: Array, view: Array, value: Array) -> Array:
    """x, once a view of it has become value."""
    if not view.size:
        return x
    value = value.as_dtype(x.dtype).broadcast_to(view.shape)
    if view.node.op is VIEW and view.node.args[0] is x.node:
        return placed(x, view.node.attrs["strides"], value)
    return value.reshape(x.shape)


@array_op(OPS, public=False, noun="add.at")
@shape_neutral()
def add_at(x: Array, key: AsWritten, value: Array) -> Array:
    """x after np.add.at(x, key, value)."""
    positions, terms = _positions(x, read_key(x, key)), _as_term(x, value)
    compared = _by_comparison(x, positions, terms, adds=True) if x.size and terms.size else None
    return scattered(x, positions, terms, Combine.ADD) if compared is None else compared


@array_op(OPS, public=False, noun="subtract.at")
def subtract_at(x: Array, key: AsWritten, value: Array) -> Array:
    """x after np.subtract.at(x, key, value)."""
    return add_at(x, key, -_as_term(x, value))


@array_op(OPS, public=False, noun="maximum.at")
@shape_neutral()
def maximum_at(x: Array, key: AsWritten, value: Array) -> Array:
    """x after np.maximum.at(x, key, value)."""
    positions, value = _positions(x, read_key(x, key)), _as_term(x, value)
    if x.dtype.kind in "biu":
        return scattered(x, positions, value, Combine.MAX)
    if x.dtype.kind == "c" or x.builder.is_differentiating:
        raise BadType("it takes real numbers, and has no gradient")
    # Atomics compare only integers. Without its sign, a NaN's bits are above any number's.
    wide = x.dtype.widened
    integer = INT64 if wide.itemsize == INT64.itemsize else INT32
    keys = (
        _flipped(xp.isnan(floats).where(abs(floats), floats).op("bitcast", dtype=integer))
        for floats in (x.astype(wide), value.astype(wide))
    )
    largest = scattered(next(keys), positions, next(keys), Combine.MAX)
    return _flipped(largest).op("bitcast", dtype=wide).astype(x.dtype)


@array_op(OPS, public=False, noun="minimum.at")
def minimum_at(x: Array, key: AsWritten, value: Array) -> Array:
    """x after np.minimum.at(x, key, value)."""
    reverse = "bitwise_not" if x.dtype.kind in "biu" else "negation"
    return maximum_at(x.op(reverse), key, _as_term(x, value).op(reverse)).op(reverse)


def _flipped(bits: Array) -> Array:
    """Turn a float's bits into an integer that has the floats' order, or turn that back."""
    return (bits < 0).where(bits ^ bits.dtype.bounds[1], bits)


def _as_term(x: Array, value: Array) -> Array:
    """Convert `value` to the dtype of `x`. Negating it in its own could wrap around."""
    are_integers = value.dtype.is_integer and x.dtype.is_integer
    is_python_integer = value.node.type.is_weak and value.dtype.is_integer
    if not (are_integers or is_python_integer or casts_within_kind(value.dtype, x.dtype)):
        raise BadType(f"{value.dtype} cannot be added to {x.dtype}; convert it with astype")
    return value.as_dtype(x.dtype)


def _positions(x: Array, selection: Selection) -> Array:
    return selected(x.positions(), selection, missing=-1)


def _fitted(value: Array, shape: Shape) -> Array:
    """Check an assigned value's shape, and drop any extra axes of size 1 in front."""
    extra = max(value.ndim - len(shape), 0)
    sizes = value.shape[extra:]
    if value.shape[:extra] != (1,) * extra or broadcast(shape, sizes) != shape:
        raise BadValue(f"a value of shape {value.shape} does not broadcast to {shape}")
    return value.reshape(sizes)
