"""The contraction and the call of a routine, and what the ops on matrices share."""

import math
from collections.abc import Sequence

from rtckern.errors import BadType, BadValue, LinAlgError
from rtckern.ir.dtypes import COMPLEX128, FLOAT64, DType
from rtckern.ir.faults import Fault
from rtckern.ir.primitives import CONTRACTION
from rtckern.ir.routines import Routine
from rtckern.ir.shapes import Shape, broadcast, padded, reduced_shape
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array
from rtckern.ops.indexing.views import swapaxes
from rtckern.ops.rules import promote

LARGEST_IN_THREAD = 4  # rows of a matrix that one thread factorises


def contract(a: Array, b: Array, axes: Sequence[int]) -> Array:
    """Return the sum of `a * b` over some axes, which are kept. Integers wrap in their dtype."""
    shape, dtype = common_shape(a.shape, b.shape), promote(a.dtype, b.dtype)
    summed = tuple(sorted(axis % len(shape) for axis in axes))
    factors = [x.as_dtype(dtype).reshape(padded(x.shape, len(shape))).node for x in (a, b)]
    kept = reduced_shape(shape, summed, keepdims=True)
    return a.wrap(a.builder.move(CONTRACTION, factors, kept, axis=summed))


def multiply_matrices(a: Array, b: Array) -> Array:
    """Return `a @ b` for stacks of matrices whose inner sizes agree."""
    left, right = a.reshape((*a.shape, 1)), b.reshape((*b.shape[:-2], 1, *b.shape[-2:]))
    total = contract(left, right, [-2])
    return total.reshape((*total.shape[:-2], total.shape[-1]))


def call_routine(routine: Routine, *operands: Array) -> list[Array]:
    nodes = operands[0].builder.routine(routine, [operand.node for operand in operands])
    return list(map(operands[0].wrap, nodes))


def common_shape(first: Shape, second: Shape) -> Shape:
    if (shape := broadcast(first, second)) is None:
        raise BadValue(f"operands could not be broadcast together with shapes {first} {second}")
    return shape


def conjugate(x: Array) -> Array:
    return x.conj() if x.dtype.kind == "c" else x


def transposed(matrices: Array) -> Array:
    return swapaxes(matrices, -1, -2)


def adjoint(matrices: Array) -> Array:
    return conjugate(transposed(matrices))


def identity(like: Array, shape: Shape) -> Array:
    """Return matrices of some shape with ones on their diagonals, in another array's dtype."""
    grid = like.full(shape[-2:])
    return (grid.positions(0) == grid.positions(1)).astype(like.dtype).broadcast_to(shape)


def for_each_matrix(values: Array) -> Array:
    """Give one value for each matrix the two axes with which it broadcasts over that matrix."""
    return values.reshape((*values.shape, 1, 1))


def require_matrices(a: Array, *, are_square: bool = False) -> None:
    if a.ndim < 2:
        raise LinAlgError(
            f"{a.ndim}-dimensional array given. Array must be at least two-dimensional"
        )
    if are_square and a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")


def in_working_precision(*arrays: Array) -> tuple[DType, list[Array]]:
    """Return the dtype of a factorisation's results, and the arrays to compute it from.

    NumPy factorises in double precision whatever it is given, and so does this without
    `fast_math`."""
    for array in arrays:
        if array.dtype.is_narrow:
            raise BadType(f"array type {array.dtype} is unsupported in linalg; use astype")
    dtype = promote(*(x.dtype if x.dtype.kind in "fc" else FLOAT64 for x in arrays))
    double = COMPLEX128 if dtype.kind == "c" else FLOAT64
    working = dtype if arrays[0].builder.fast_math else double
    return dtype, [array.as_dtype(working) for array in arrays]


def unless_failed(result: Array, is_sound: Array, message: str, *, is_tied: bool = False) -> Array:
    """Return a result, or raise LinAlgError through the status word. `is_sound` has one truth value
    for each matrix.

    A result that `is_tied` to the check keeps it alive, and shares its kernel. For a library's
    result that would cost a pass over memory, so there the check runs by itself."""
    holds = is_sound.checked(Fault("LinAlgError", message))
    with shape_neutral():
        if not is_tied and result.shape[holds.ndim] > LARGEST_IN_THREAD:
            return result
    return holds.reshape(holds.shape + (1,) * (result.ndim - holds.ndim)).where(result, math.nan)
