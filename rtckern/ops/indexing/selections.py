"""The ops behind `x[mask]` and `nonzero`."""

from rtckern.errors import BadIndex
from rtckern.ir.dtypes import INT64
from rtckern.ir.op import Op
from rtckern.ir.primitives import Combine
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.movement import scattered

OPS: list[Op] = []

_of_masks = array_op(OPS, public=False, noun="indexing")


@_of_masks
def masked(x: Array, mask: Array) -> Array:
    """A copy of x, whose first axes the mask must match."""
    _for_each_element(x, mask)
    return x.as_dtype(x.dtype)


@_of_masks
def with_masked(x: Array, mask: Array, whole: Array) -> Array:
    """x after x[mask] = whole[mask]."""
    values = whole.as_dtype(x.dtype).broadcast_to(x.shape)
    return _for_each_element(x, mask).where(values, x)


@_of_masks
def without_leading_axes(x: Array, mask: Array) -> Array:
    """An array of the dtype and the rank of x[mask]."""
    return x.full((1, *x.shape[mask.ndim :]))


@_of_masks
def true_positions(mask: Array, count: int) -> Array:
    """The positions in C order at which a mask is true. `count` is their number."""
    flat = mask.reshape([mask.size])
    places = flat.where(xp.cumsum(flat, 0) - 1, -1).as_dtype(INT64)
    positions = flat.positions()
    return scattered(positions.full([count]), places, positions, Combine.REPLACE)


def _for_each_element(x: Array, mask: Array) -> Array:
    if mask.ndim > x.ndim or mask.shape != x.shape[: mask.ndim]:
        raise BadIndex(f"a mask of shape {mask.shape} does not match an array of shape {x.shape}")
    return mask.reshape(mask.shape + (1,) * (x.ndim - mask.ndim))
