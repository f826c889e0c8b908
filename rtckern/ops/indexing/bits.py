"""Read an array's bytes as another dtype, or as bits."""

from functools import reduce
from operator import or_

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import DTYPES, UINT8, DType
from rtckern.ir.op import Aliasing, Op
from rtckern.ops.array import Array
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.movement import along, joined, sliced

OPS: list[Op] = []


@array_op(OPS, aliasing=Aliasing.BYTES)
def reinterpret(a: Array, dtype: DType | None = None) -> Array:
    """The same bytes as another dtype. If that has another size, so has the last axis."""
    a = a.as_dtype(a.dtype)
    if dtype is None or dtype is a.dtype:
        return a
    if dtype.itemsize != a.dtype.itemsize:
        if not a.ndim:
            raise BadValue("a 0-d array can only be viewed as a dtype of its own size")
        if a.shape[-1] * a.dtype.itemsize % dtype.itemsize:
            raise BadValue(f"the last axis does not divide into elements of {dtype.itemsize} bytes")
    if a.dtype.kind == "c":
        return (
            reinterpret(_interleaved([a.op("real"), a.op("imag")]), dtype)
            if a.ndim
            else _same(a, dtype)
        )
    if dtype.kind == "c" and dtype.itemsize != a.dtype.itemsize:
        real, imag = _dealt(reinterpret(a, dtype.real), 2)
        return real.op("complex", imag)
    if dtype.itemsize == a.dtype.itemsize:
        return _same(a, dtype)
    bits, unsigned = _same(a, _unsigned(a.dtype)), _unsigned(dtype)
    step = 8 * min(dtype.itemsize, a.dtype.itemsize)
    if dtype.itemsize < a.dtype.itemsize:  # the least significant bytes come first
        shifts = range(0, 8 * a.dtype.itemsize, step)
        return _same(_interleaved([(bits >> shift).astype(unsigned) for shift in shifts]), dtype)
    parts = _dealt(bits, dtype.itemsize // a.dtype.itemsize)
    shifted = (part.astype(unsigned) << number * step for number, part in enumerate(parts))
    return _same(reduce(or_, shifted), dtype)


@array_op(OPS)
def packbits(a: Array, axis: int | None = None, bitorder: str = "big") -> Array:
    """Truth values along an axis, eight to a byte; with None, of the flattened array."""
    if a.dtype.kind not in "biu":
        raise BadType(f"only integers and truth values can be packed, not {a.dtype}")
    a, axis = _with_axis(a, axis)
    bits, size = (a != 0).astype(UINT8), a.shape[axis]
    if size % 8:
        bits = joined([bits, bits.full((*a.shape[:axis], -size % 8, *a.shape[axis + 1 :]))], axis)
    places = enumerate(_bit_places(bitorder))
    return reduce(or_, (along(bits, axis, start, None, 8) << place for start, place in places))


@array_op(OPS)
def unpackbits(
    a: Array, axis: int | None = None, count: int | None = None, bitorder: str = "big"
) -> Array:
    """The bits of bytes along an axis. `count` gives so many or, if negative, drops them."""
    if a.dtype is not UINT8:
        raise BadType(f"only uint8 can be unpacked, not {a.dtype}")
    a, axis = _with_axis(a, axis)
    before, size, after = a.shape[:axis], 8 * a.shape[axis], a.shape[axis + 1 :]
    if count is not None and count < -size:
        raise BadValue(f"count is {count}, but there are {size} bits")
    places = a.lift(np.array(_bit_places(bitorder), np.uint8)).reshape((8, *[1] * len(after)))
    bits = (a.reshape((*a.shape[: axis + 1], 1, *after)) >> places) & 1
    bits = bits.reshape((*before, size, *after))
    if count is not None and count > size:
        return joined([bits, bits.full((*before, count - size, *after))], axis)
    return along(bits, axis, 0, count)


def _with_axis(a: Array, axis: int | None) -> tuple[Array, int]:
    if axis is None or not a.ndim:
        a, axis = a.reshape([a.size]), axis or 0
    return a, normalize_axis_index(axis, a.ndim)


def _bit_places(bitorder: str) -> range:
    if bitorder not in ("big", "little"):
        raise BadValue(f"bitorder is 'big' or 'little', not {bitorder!r}")
    return range(8) if bitorder == "little" else range(7, -1, -1)


def _same(a: Array, dtype: DType) -> Array:
    return a if a.dtype is dtype else a.op("bitcast", dtype=dtype)


def _unsigned(dtype: DType) -> DType:
    return DTYPES[f"uint{8 * dtype.itemsize}"]


def _interleaved(parts: list[Array]) -> Array:
    *outer, length = parts[0].shape
    columns = [part.reshape((*outer, length, 1)) for part in parts]
    return joined(columns, len(outer) + 1).reshape((*outer, length * len(parts)))


def _dealt(a: Array, count: int) -> list[Array]:
    return [sliced(a, ..., slice(start, None, count)) for start in range(count)]
