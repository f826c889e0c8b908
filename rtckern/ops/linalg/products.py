"""NumPy's products of vectors, matrices and tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import DType, casts_within_kind
from rtckern.ir.op import Op
from rtckern.ir.shapes import padded, read_integers
from rtckern.ir.sizes import as_integer
from rtckern.ops.array import Array
from rtckern.ops.indexing.arrangements import stack
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.movement import sliced
from rtckern.ops.indexing.views import moveaxis, ravel, transpose
from rtckern.ops.linalg.primitives import conjugate, contract, multiply_matrices
from rtckern.ops.rules import promote

OPS: list[Op] = []


@array_op(OPS)
def matmul(x1: Array, x2: Array, *, dtype: DType | None = None) -> Array:
    """The product of matrices or of stacks of them, `x1 @ x2`. A vector counts as a row on the
    left, and as a column on the right."""
    _require_axes(x1, 1, x2, 1)
    a = x1 if x1.ndim > 1 else x1.reshape((1, *x1.shape))
    b = x2 if x2.ndim > 1 else x2.reshape((*x2.shape, 1))
    if a.shape[-1] != b.shape[-2]:
        raise BadValue(
            f"Input operand 1 has a mismatch in its core dimension 0 (size {b.shape[-2]} is "
            f"different from {a.shape[-1]}); the shapes are {x1.shape} and {x2.shape}"
        )
    product = multiply_matrices(in_dtype(a, dtype), in_dtype(b, dtype))
    *batch, height, width = product.shape
    rows, columns = [height] if x1.ndim > 1 else [], [width] if x2.ndim > 1 else []
    return product.reshape([*batch, *rows, *columns])


@array_op(OPS)
def matvec(x1: Array, x2: Array, *, dtype: DType | None = None) -> Array:
    """The products of a stack of matrices and a stack of vectors."""
    _require_axes(x1, 2, x2, 1)
    columns = matmul(x1, x2.reshape((*x2.shape, 1)), dtype=dtype)
    return columns.reshape(columns.shape[:-1])


@array_op(OPS)
def vecmat(x1: Array, x2: Array, *, dtype: DType | None = None) -> Array:
    """The products of a stack of vectors, conjugated, and a stack of matrices."""
    _require_axes(x1, 1, x2, 2)
    rows = matmul(conjugate(x1).reshape((*x1.shape[:-1], 1, x1.shape[-1])), x2, dtype=dtype)
    return rows.reshape((*rows.shape[:-2], rows.shape[-1]))


@array_op(OPS)
def vecdot(x1: Array, x2: Array, *, axis: int = -1, keepdims: bool = False) -> Array:
    """The sum of conj(x1) * x2 along an axis."""
    a, b = (moveaxis(x, axis, -1) for x in (x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise BadValue(f"the vectors have {a.shape[-1]} and {b.shape[-1]} elements")
    total = contract(conjugate(a), b, [-1])
    return moveaxis(total, -1, axis) if keepdims else total.reshape(total.shape[:-1])


@array_op(OPS)
def vdot(a: Array, b: Array) -> Array:
    """The sum of conj(a) * b, with both taken as flat vectors."""
    return vecdot(ravel(a), ravel(b))


@array_op(OPS)
def dot(a: Array, b: Array) -> Array:
    """The sum of products over a's last axis and b's last but one, or b's only one."""
    return _summed_over(a, b, [-1], [-min(b.ndim, 2)]) if a.ndim and b.ndim else _scaled(a, b)


@array_op(OPS)
def inner(a: Array, b: Array) -> Array:
    """The sum of products over the last axis of each."""
    return _summed_over(a, b, [-1], [-1]) if a.ndim and b.ndim else _scaled(a, b)


@array_op(OPS)
def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    """The sum of products over pairs of axes: two lists of them, or a's last and b's first few."""
    if isinstance(axes, tuple | list | np.ndarray):
        of_a, of_b = map(read_integers, axes)
        return _summed_over(a, b, of_a, of_b)
    count = as_integer(axes)
    return _summed_over(a, b, range(-count, 0), range(count))


@array_op(OPS)
def outer(a: Array, b: Array) -> Array:
    """The matrix of each element of a times each of b."""
    return _scaled(a.reshape((a.size, 1)), b.reshape((1, b.size)))


@array_op(OPS)
def kron(a: Array, b: Array) -> Array:
    """The Kronecker product: a copy of b in the place of each element of a, scaled by that."""
    rank = max(a.ndim, b.ndim)
    pairs = list(zip(padded(a.shape, rank), padded(b.shape, rank), strict=True))
    blocks = a.reshape([n for size, _ in pairs for n in (size, 1)])
    within = b.reshape([n for _, size in pairs for n in (1, size)])
    return _scaled(blocks, within).reshape([m * n for m, n in pairs])


@array_op(OPS)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product of vectors of 3 elements along an axis. One of 2 elements has 0 for its
    third, and two such give only the third of the result."""
    if axis is not None:
        axisa = axisb = axisc = axis
    dtype = promote(a.dtype, b.dtype)
    u, v = _components(a.as_dtype(dtype), axisa), _components(b.as_dtype(dtype), axisb)

    def component(first: int, second: int) -> Array:
        if max(first, second) < min(len(u), len(v)):
            return u[first] * v[second] - u[second] * v[first]
        if first < len(u) and second < len(v):
            return u[first] * v[second]
        return -(u[second] * v[first])

    if len(u) == len(v) == 2:
        return component(0, 1)
    return stack([component(1, 2), component(2, 0), component(0, 1)], axisc)


def in_dtype(x: Array, dtype: DType | None) -> Array:
    """Convert an operand for `dtype=`, by NumPy's `same_kind` rule."""
    if dtype and not casts_within_kind(x.dtype, dtype):
        raise BadType(f"dtype={dtype} cannot hold {x.dtype}; convert it with astype")
    return x.as_dtype(dtype or x.dtype)


def _components(vectors: Array, axis: int) -> list[Array]:
    vectors = moveaxis(vectors, axis, 0)
    if vectors.shape[0] not in (2, 3):
        raise BadValue(f"the vectors must have 2 or 3 elements, not {vectors.shape[0]}")
    return [sliced(vectors, n) for n in range(vectors.shape[0])]


def _scaled(a: Array, b: Array) -> Array:
    """Multiply as arrays do. NumPy makes an array of a Python number here, so it is not weak."""
    return a.as_dtype(a.dtype) * b.as_dtype(b.dtype)


def _summed_over(a: Array, b: Array, of_a: Sequence[int], of_b: Sequence[int]) -> Array:
    of_a, of_b = normalize_axis_tuple(of_a, a.ndim), normalize_axis_tuple(of_b, b.ndim)
    sizes = [a.shape[axis] for axis in of_a]
    if sizes != [b.shape[axis] for axis in of_b]:
        raise BadValue(f"shapes {a.shape} and {b.shape} not aligned along axes {of_a} and {of_b}")
    rows = [axis for axis in range(a.ndim) if axis not in of_a]
    columns = [axis for axis in range(b.ndim) if axis not in of_b]
    left, right = transpose(a, [*rows, *of_a]), transpose(b, [*of_b, *columns])
    total = contract(
        left.reshape(left.shape + (1,) * len(columns)), right, range(len(rows), a.ndim)
    )
    return total.reshape([*left.shape[: len(rows)], *right.shape[len(of_b) :]])


def _require_axes(x1: Array, least_of_x1: int, x2: Array, least_of_x2: int) -> None:
    for number, (x, least) in enumerate([(x1, least_of_x1), (x2, least_of_x2)]):
        if x.ndim < least:
            raise BadValue(
                f"Input operand {number} does not have enough dimensions (has {x.ndim}, "
                f"requires {least})"
            )
