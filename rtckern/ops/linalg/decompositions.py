"""The QR, eigenvalue and singular value decompositions, and what follows from the last."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.linalg._linalg import EighResult, QRResult, SVDResult

from rtckern.errors import BadValue, LinAlgError
from rtckern.ir.dtypes import INT32
from rtckern.ir.op import Op
from rtckern.ir.routines import QR, SVD, Eigh
from rtckern.ir.sizes import shape_neutral
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.arrangements import tril, triu
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.movement import sliced
from rtckern.ops.linalg.primitives import (
    adjoint,
    call_routine,
    for_each_matrix,
    identity,
    in_working_precision,
    multiply_matrices,
    require_matrices,
    unless_failed,
)

OPS: list[Op] = []

_LARGEST_JACOBI = 32  # rows of a matrix in a batch, which is cuSOLVER's limit


class _Singular(NamedTuple):
    u: Array
    s: Array
    vh: Array


class _Normalised(NamedTuple):
    matrices: Array
    scale: Array  # by which to multiply their eigenvalues or singular values
    is_finite: Array


def _count_svd_results(bound: Mapping[str, Any]) -> int:
    return 3 if bound["compute_uv"] else 0


@array_op(OPS, count_parts=lambda bound: 0 if bound["mode"] == "r" else 2, record=QRResult)
def qr(a: Array, mode: str = "reduced", *, part: int = 1) -> Array:
    """Two results: Q with orthonormal columns, and the upper triangular R. The mode "complete"
    makes Q square, and "r" gives R alone."""
    if mode not in ("reduced", "complete", "r"):
        raise BadValue(f"the mode {mode!r} is not supported; use 'reduced', 'complete' or 'r'")
    require_matrices(a)
    dtype, (a,) = in_working_precision(a)
    r, *q = call_routine(QR(mode), a)
    if not part:
        return q[0].as_dtype(dtype)
    rows = slice(None if mode == "complete" else min(a.shape[-2:]))
    return triu(sliced(r, ..., rows, slice(None))).as_dtype(dtype)


@array_op(OPS, count_parts=lambda bound: 2, record=EighResult, raises=LinAlgError)
def eigh(a: Array, UPLO: str = "L", *, part: int) -> Array:
    """Two results: the eigenvalues of each Hermitian matrix in rising order, and its eigenvectors
    as columns. It reads only the lower triangle, or the upper."""
    return _eigen(a, UPLO, has_vectors=True)[part]


@array_op(OPS, raises=LinAlgError)
def eigvalsh(a: Array, UPLO: str = "L") -> Array:
    """The eigenvalues of each Hermitian matrix, in rising order."""
    return _eigen(a, UPLO, has_vectors=False)[0]


@array_op(OPS, count_parts=_count_svd_results, record=SVDResult, raises=LinAlgError)
def svd(
    a: Array,
    full_matrices: bool = True,
    compute_uv: bool = True,
    hermitian: bool = False,
    *,
    part: int = 1,
) -> Array:
    """Three results: U, the singular values in falling order, and Vh. Without compute_uv, it gives
    the values alone."""
    require_matrices(a, are_square=hermitian)
    dtype, (a,) = in_working_precision(a)
    a = _from_lower_triangle(a) if hermitian else a
    result = _singular(a, bool(full_matrices))[part] if compute_uv else _singular_values(a)
    return result.as_dtype(dtype.real if part == 1 else dtype)


@array_op(OPS, raises=LinAlgError)
def svdvals(x: Array) -> Array:
    """The singular values of each matrix, in falling order."""
    return svd(x, compute_uv=False)


@array_op(OPS, raises=LinAlgError)
def pinv(
    a: Array, rcond: Array | None = None, hermitian: bool = False, *, rtol: Array | None = None
) -> Array:
    """The pseudo-inverse of each matrix. Singular values of up to rcond, or rtol, times the largest
    count as 0."""
    require_matrices(a, are_square=hermitian)
    if rcond is not None and rtol is not None:
        raise BadValue("`rtol` and `rcond` can't be both set")
    dtype, (a,) = in_working_precision(a)
    u, s, vh = _singular(_from_lower_triangle(a) if hermitian else a, is_full=False)
    tolerance = next(given for given in (rcond, rtol, a.lift(1e-15)) if given is not None)
    inverses = _is_significant(s, tolerance).where(1 / s, 0)
    scaled = inverses.reshape((*s.shape, 1)) * adjoint(u)
    return multiply_matrices(adjoint(vh), scaled).as_dtype(dtype)


@array_op(OPS, count_parts=lambda bound: 4, public=False, noun="lstsq", raises=LinAlgError)
def least_squares(a: Array, b: Array, rcond: Array | None = None, *, part: int) -> Array:
    """Four results: the solution, each column's squared residual, a's rank and its singular
    values."""
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError("a must be two-dimensional, and b one- or two-dimensional")
    if a.shape[0] != b.shape[0]:
        raise LinAlgError("Incompatible dimensions")
    dtype, (a, b) = in_working_precision(a, b)
    columns, epsilon = b if b.ndim == 2 else b.reshape((*b.shape, 1)), np.finfo(a.dtype.numpy).eps
    u, s, vh = _singular(a, is_full=False)
    if rcond is None:
        rcond = a.number(max(a.shape)) * float(epsilon)
    # LAPACK takes its own precision for a tolerance that is not between 0 and 1.
    is_kept = _is_significant(s, ((rcond > 0) & (rcond < 1)).where(rcond, float(epsilon) / 2))
    inverses = is_kept.where(1 / s, 0).reshape((s.size, 1))
    x = multiply_matrices(adjoint(vh), inverses * multiply_matrices(adjoint(u), columns))
    residuals = (abs(columns - multiply_matrices(a, x)) ** 2).sum(0)
    solution = x if b.ndim == 2 else x.reshape(x.shape[:1])
    rank = is_kept.sum().astype(INT32)
    results = solution.as_dtype(dtype), residuals.as_dtype(dtype.real), rank, s.as_dtype(dtype.real)
    return results[part]


def _eigen(a: Array, triangle: str, *, has_vectors: bool) -> list[Array]:
    if triangle not in ("L", "U", "l", "u"):
        raise BadValue("UPLO argument must be 'L' or 'U'")
    require_matrices(a, are_square=True)
    dtype, (a,) = in_working_precision(a)
    whole, scale, is_finite = _normalised(
        _from_lower_triangle(a if triangle in "Ll" else adjoint(a))
    )
    values, info, *vectors = call_routine(Eigh(has_vectors), whole)
    is_sound, message = is_finite & (info == 0), "Eigenvalues did not converge"
    return [
        unless_failed(values * scale, is_sound, message).as_dtype(dtype.real),
        *(unless_failed(matrices, is_sound, message).as_dtype(dtype) for matrices in vectors),
    ]


def _singular_values(a: Array) -> Array:
    tall = a if a.shape[-2] >= a.shape[-1] else adjoint(a)
    return _checked_svd(tall, has_vectors=False, is_full=False)[0]


def _singular(a: Array, is_full: bool) -> _Singular:
    height, width = a.shape[-2:]
    if height < width:
        u, s, vh = _singular(adjoint(a), is_full)
        return _Singular(adjoint(vh), s, adjoint(u))
    s, u, vh = _checked_svd(a, has_vectors=True, is_full=is_full)
    return _Singular(u if is_full else sliced(u, ..., slice(width)), s, vh)


def _checked_svd(tall: Array, *, has_vectors: bool, is_full: bool) -> list[Array]:
    """Return the singular values, and then U and Vh if asked. U may be full in any case."""
    with shape_neutral():
        is_jacobi = tall.ndim > 2 and tall.shape[-2] <= _LARGEST_JACOBI
    tall, scale, is_finite = _normalised(tall)
    s, info, *vectors = call_routine(SVD(has_vectors, is_full or is_jacobi, is_jacobi), tall)
    if vectors:
        vectors[1] = adjoint(vectors[1])
    is_sound = is_finite & (info == 0)
    return [unless_failed(part, is_sound, "SVD did not converge") for part in (s * scale, *vectors)]


def _normalised(a: Array) -> _Normalised:
    """Scale each matrix by a power of two, so that no square overflows. Put zeros for one that is
    not finite, on which an iteration need not end."""
    largest = xp.amax(xp.max(abs(xp.real(a)), abs(xp.imag(a))), (-2, -1), initial=0)
    is_finite = xp.isfinite(largest)
    _, exponent = xp.frexp(xp.detach(largest))
    scale = xp.ldexp(largest.full(largest.shape, 0.5), exponent)
    matrices = for_each_matrix(is_finite).where(a / for_each_matrix(scale), 0)
    return _Normalised(matrices, scale.reshape((*scale.shape, 1)), is_finite)


def _from_lower_triangle(a: Array) -> Array:
    """Return the Hermitian matrices that have a's lower triangles."""
    below = tril(a, -1)
    return below + adjoint(below) + identity(a, a.shape[-2:]).astype(bool).where(xp.real(a), 0)


def _is_significant(singular_values: Array, tolerance: Array) -> Array:
    largest = xp.amax(singular_values, -1, keepdims=True, initial=0)
    return singular_values > largest * tolerance.reshape((*tolerance.shape, 1))
