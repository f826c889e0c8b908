"""Linear systems, inverses, determinants and Cholesky's factor."""

from collections.abc import Callable

from numpy.linalg._linalg import SlogdetResult

from rtckern.errors import BadValue, LinAlgError
from rtckern.ir.op import Op
from rtckern.ir.routines import Cholesky, Determinant, Inverse, Solve, TriangularSolve
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.arrangements import tril
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.views import diagonal, moveaxis
from rtckern.ops.linalg.primitives import (
    adjoint,
    call_routine,
    common_shape,
    in_working_precision,
    require_matrices,
    unless_failed,
)

OPS: list[Op] = []

_may_fail = array_op(OPS, raises=LinAlgError)


@_may_fail
def solve(a: Array, b: Array) -> Array:
    """x with a @ x == b, for square matrices a. b is one vector, or matrices of columns."""
    return _for_right_sides(_solved, a, b)


@_may_fail
def solve_triangular(
    a: Array, b: Array, *, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    """solve for triangular matrices. It reads only the upper triangle of a, or the lower."""

    def substituted(a: Array, b: Array) -> Array:
        (x,) = call_routine(TriangularSolve(bool(lower), bool(unit_diagonal)), a, b)
        if unit_diagonal:
            return x
        return unless_failed(x, (diagonal(a, 0, -2, -1) != 0).all(-1), "Singular matrix")

    return _for_right_sides(substituted, a, b)


@_may_fail
def inv(a: Array) -> Array:
    """The inverse of each square matrix."""
    require_matrices(a, are_square=True)
    dtype, (a,) = in_working_precision(a)
    inverse, info = call_routine(Inverse(), a)
    return unless_failed(inverse, info == 0, "Singular matrix").as_dtype(dtype)


@array_op(OPS)
def det(a: Array) -> Array:
    """The determinant of each square matrix."""
    require_matrices(a, are_square=True)
    dtype, (a,) = in_working_precision(a)
    return call_routine(Determinant(is_log=False), a)[0].as_dtype(dtype)


def det_by_logarithm(a: Array) -> Array:
    """Find large determinants as NumPy does, so that no partial product overflows."""
    sign, logarithm = call_routine(Determinant(is_log=True), a)
    return sign * xp.exp(logarithm)


@array_op(OPS, count_parts=lambda bound: 2, record=SlogdetResult)
def slogdet(a: Array, *, part: int) -> Array:
    """Two results: the sign of each determinant, and the logarithm of its magnitude."""
    require_matrices(a, are_square=True)
    dtype, (a,) = in_working_precision(a)
    return call_routine(Determinant(is_log=True), a)[part].as_dtype(dtype.real if part else dtype)


@_may_fail
def cholesky(a: Array, *, upper: bool = False) -> Array:
    """The triangular factor of each positive definite matrix. It reads only that triangle of a."""
    require_matrices(a, are_square=True)
    dtype, (a,) = in_working_precision(a)
    factor, info = call_routine(Cholesky(), adjoint(a) if upper else a)
    lower = unless_failed(tril(factor), info == 0, "Matrix is not positive definite")
    return (adjoint(lower) if upper else lower).as_dtype(dtype)


@array_op(OPS, public=False)
def evaluated(x: Array) -> Array:
    """Return True. Asserting this keeps x's checks in the graph, even if nothing uses x."""
    return x.lift(True)


def _solved(a: Array, b: Array) -> Array:
    x, info = call_routine(Solve(), a, b)
    return unless_failed(x, info == 0, "Singular matrix")


def _for_right_sides(solver: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    """Check and broadcast a system as NumPy does, and hand it to a solver of stacks."""
    require_matrices(a, are_square=True)
    dtype, (a, b) = in_working_precision(a, b)
    columns = b.reshape((*b.shape, 1)) if b.ndim == 1 else b
    if columns.ndim < 2 or columns.shape[-2] != a.shape[-1]:
        raise BadValue(
            f"Input operand 1 has a mismatch in its core dimension 0; a has shape {a.shape}, and b "
            f"{b.shape}"
        )
    if a.ndim == 2 < columns.ndim and columns.size:
        # One factorisation serves all the right sides, if those stand side by side.
        side_by_side = moveaxis(columns, -2, 0)
        x = solver(a, side_by_side.reshape((a.shape[0], columns.size // a.shape[0])))
        return moveaxis(x.reshape(side_by_side.shape), 0, -2).as_dtype(dtype)
    batch = common_shape(a.shape[:-2], columns.shape[:-2])
    x = solver(
        *(matrices.broadcast_to((*batch, *matrices.shape[-2:])) for matrices in (a, columns))
    )
    return (x.reshape(x.shape[:-1]) if b.ndim == 1 else x).as_dtype(dtype)
