"""Read an array's bytes as another dtype."""

from functools import reduce
from operator import or_

from rtckern.errors import BadValue
from rtckern.ir.dtypes import DTYPES, DType
from rtckern.ir.op import Aliasing, Op
from rtckern.ops.array import Array
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.movement import joined, sliced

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
