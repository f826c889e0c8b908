"""Factorise a small matrix in one thread, as formulas of its elements.

A matrix is here a list of rows, each a list of arrays that hold one element of every matrix in the
batch. An exchange of rows is a `where`, so nothing is indexed by data and all stays in registers.
"""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from rtckern.ir.dtypes import INT32
from rtckern.ir.routines import Cholesky, Determinant, Solve, TriangularSolve
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.movement import joined, sliced
from rtckern.ops.linalg.primitives import LARGEST_IN_THREAD, conjugate

Matrix = list[list[Array]]


class _Eliminated(NamedTuple):
    rows: Matrix  # the upper factor, and the lower one's multiples below its diagonal
    is_odd: Array  # whether the rows were exchanged an odd number of times

    @property
    def pivots(self) -> list[Array]:
        return [row[n] for n, row in enumerate(self.rows)]


def _solve(routine: Solve, a: Array, b: Array) -> list[Array]:
    size = len(left := _elements(a))
    eliminated = _eliminated(
        [[*row, *sides] for row, sides in zip(left, _elements(b), strict=True)]
    )
    right = [row[size:] for row in eliminated.rows]
    x = _substituted(eliminated.rows, right, TriangularSolve(is_lower=False))
    return [_assembled(x), _info([pivot == 0 for pivot in eliminated.pivots])]


def _triangular_solve(routine: TriangularSolve, a: Array, b: Array) -> list[Array]:
    return [_assembled(_substituted(_elements(a), _elements(b), routine))]


def _determinant(routine: Determinant, a: Array) -> list[Array]:
    eliminated = _eliminated(_elements(a))
    pivots = eliminated.pivots
    product = reduce(operator.mul, map(xp.sign, pivots)) if routine.is_log else _product(pivots)
    results = [eliminated.is_odd.where(0 - product, product + 0)]  # so that 0 has no sign
    if routine.is_log:
        results.append(reduce(operator.add, (xp.log(abs(pivot)) for pivot in pivots)))
    return [result.reshape(a.shape[:-2]) for result in results]


def _cholesky(routine: Cholesky, a: Array) -> list[Array]:
    factor, failures = _elements(a), []
    for i, row in enumerate(factor):
        for j in range(i + 1):
            rest = reduce(
                operator.sub, (row[k] * conjugate(factor[j][k]) for k in range(j)), row[j]
            )
            if j < i:
                row[j] = rest / xp.real(factor[j][j])
            else:
                failures.append(xp.real(rest) <= 0)
                row[j] = xp.sqrt(xp.real(rest)).as_dtype(a.dtype)
    return [_assembled(factor), _info(failures)]


def _eliminated(rows: Matrix) -> _Eliminated:
    """Factorise by Doolittle's method, with partial pivoting. It rounds as NumPy's OpenBLAS does,
    so that both find the same matrices singular."""

    def eliminate(i: int, j: int) -> None:
        if terms := [rows[i][m] * rows[m][j] for m in range(min(i, j))]:
            rows[i][j] = rows[i][j] - reduce(operator.add, terms)

    is_odd = rows[0][0].lift(False)
    for k in range(len(rows)):
        below = range(k + 1, len(rows))
        for i in (k, *below):
            eliminate(i, k)
        for i in below:
            is_larger = _magnitude(rows[i][k]) > _magnitude(rows[k][k])
            pairs = list(zip(rows[k], rows[i], strict=True))
            rows[k] = [is_larger.where(lower, upper) for upper, lower in pairs]
            rows[i] = [is_larger.where(upper, lower) for upper, lower in pairs]
            is_odd = is_odd != is_larger
        for j in range(k + 1, len(rows[k])):
            eliminate(k, j)
        pivot = (rows[k][k] == 0).where(1, rows[k][k])
        # The reciprocal of a subnormal pivot would overflow.
        is_subnormal = _magnitude(pivot) < float(np.finfo(pivot.dtype.numpy).tiny)
        scale = is_subnormal.where(2.0**64, 1.0).as_dtype(pivot.dtype.real)
        for i in below:
            rows[i][k] = rows[i][k] * scale * (1 / (pivot * scale))
    return _Eliminated(rows, is_odd)


def _product(factors: Sequence[Array]) -> Array:
    """Multiply with the exponents kept apart, so that only the result itself can overflow."""
    if len(factors) <= 2:
        return reduce(operator.mul, factors)
    exponents = [xp.frexp(_magnitude(factor))[1] for factor in factors]
    fractions = [_shifted(x, -exponent) for x, exponent in zip(factors, exponents, strict=True)]
    return _shifted(reduce(operator.mul, fractions), reduce(operator.add, exponents))


def _shifted(x: Array, exponent: Array) -> Array:
    if x.dtype.kind == "c":
        return xp.complex(xp.ldexp(xp.real(x), exponent), xp.ldexp(xp.imag(x), exponent))
    return xp.ldexp(x, exponent)


def _substituted(a: Matrix, b: Matrix, routine: TriangularSolve) -> Matrix:
    solved: dict[int, list[Array]] = {}
    for i in range(len(a)) if routine.is_lower else reversed(range(len(a))):
        rests = [
            reduce(operator.sub, (a[i][j] * x[column] for j, x in solved.items()), side)
            for column, side in enumerate(b[i])
        ]
        solved[i] = rests if routine.has_unit_diagonal else [rest / a[i][i] for rest in rests]
    return [solved[i] for i in range(len(a))]


def _magnitude(x: Array) -> Array:
    """Return |re| + |im|, by which LAPACK compares pivots. It needs no square root."""
    return abs(xp.real(x)) + abs(xp.imag(x)) if x.dtype.kind == "c" else abs(x)


def _elements(matrices: Array) -> Matrix:
    """Take matrices apart. A long row of right sides stays one array."""
    height, width = matrices.shape[-2:]
    is_narrow = 0 < width <= LARGEST_IN_THREAD
    columns = [slice(j, j + 1) for j in range(width)] if is_narrow else [slice(None)]
    return [
        [sliced(matrices, ..., slice(i, i + 1), column) for column in columns]
        for i in range(height)
    ]


def _assembled(rows: Matrix) -> Array:
    last = rows[0][0].ndim - 1
    return joined([joined(row, last) for row in rows], last - 1)


def _info(failures: Sequence[Array]) -> Array:
    has_failed = reduce(operator.or_, failures)
    return has_failed.astype(INT32).reshape(has_failed.shape[:-2])


IN_THREAD: dict[type, Callable[..., list[Array]]] = {
    Solve: _solve,
    TriangularSolve: _triangular_solve,
    Determinant: _determinant,
    Cholesky: _cholesky,
}
