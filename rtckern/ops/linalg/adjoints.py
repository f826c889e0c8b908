"""The gradients of contractions and of routines, in those same primitives."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rtckern.errors import BadType
from rtckern.ir.op import Op
from rtckern.ir.primitives import CONTRACTION, ROUTINE
from rtckern.ir.routines import Cholesky, Determinant, Fourier, Inverse, Solve, TriangularSolve
from rtckern.ops.array import Array
from rtckern.ops.indexing.arrangements import stack, tril, triu
from rtckern.ops.indexing.movement import along, joined
from rtckern.ops.linalg.fourier import resized
from rtckern.ops.linalg.primitives import (
    LARGEST_IN_THREAD,
    adjoint,
    call_routine,
    conjugate,
    contract,
    for_each_matrix,
    multiply_matrices,
    unless_failed,
)

Attrs = Mapping[str, Any]

_SINGULAR = "a singular matrix has no gradient of its determinant here"


def _contraction(g: Array, args: Sequence[Array], attrs: Attrs, number: int) -> Array:
    factor, other = args[number], args[1 - number]
    broadcast_axes = [axis for axis, size in enumerate(factor.shape) if size == 1]
    return contract(g, conjugate(other), broadcast_axes).broadcast_to(factor.shape)


def _routine(g: Array, args: Sequence[Array], attrs: Attrs, number: int) -> Array:
    routine = attrs["routine"]
    if type(routine) not in _OF_ROUTINES:
        raise BadType(
            f"{routine.name} has no gradient; leave its operand out of wrt=, or detach it"
        )
    results = call_routine(routine, *args)
    g = g.as_dtype(results[attrs["part"]].dtype)
    return _OF_ROUTINES[type(routine)](routine, g, args, results, attrs["part"])[number]


def _solve(routine: Solve, g: Array, args: Any, results: Any, part: int) -> list[Array]:
    of_b, _ = call_routine(routine, adjoint(args[0]), g)
    return [-multiply_matrices(of_b, adjoint(results[0])), of_b]


def _inverse(routine: Inverse, g: Array, args: Any, results: Any, part: int) -> list[Array]:
    back = adjoint(results[0])
    return [-multiply_matrices(multiply_matrices(back, g), back)]


def _triangular_solve(
    routine: TriangularSolve, g: Array, args: Any, results: Any, part: int
) -> list[Array]:
    opposite = dataclasses.replace(routine, is_lower=not routine.is_lower)
    (of_b,) = call_routine(opposite, adjoint(args[0]), g)
    of_a, margin = -multiply_matrices(of_b, adjoint(results[0])), int(routine.has_unit_diagonal)
    return [tril(of_a, -margin) if routine.is_lower else triu(of_a, margin), of_b]


def _cholesky(routine: Cholesky, g: Array, args: Any, results: Any, part: int) -> list[Array]:
    """Return the gradient among Hermitian matrices, as torch and JAX do."""
    factor, back = tril(results[0]), TriangularSolve(is_lower=False)
    projected = multiply_matrices(adjoint(factor), g)
    half = tril(projected) + tril(projected, -1)
    (once,) = call_routine(back, adjoint(factor), (half + adjoint(half)) / 4)
    return call_routine(back, adjoint(factor), adjoint(once))


def _determinant(routine: Determinant, g: Array, args: Any, results: Any, part: int) -> list[Array]:
    (a,) = args
    if not routine.is_log and 0 < a.shape[-1] <= LARGEST_IN_THREAD:
        return [for_each_matrix(g) * conjugate(_cofactors(a))]
    if not routine.is_log:
        scale = g * conjugate(results[0])
    elif part:
        scale = g
    elif a.dtype.kind == "c":  # The sign turns with the determinant's phase.
        scale = (g * conjugate(results[0])).op("imag") * 1j
    else:
        return [a.full(a.shape)]
    inverse, info = call_routine(Inverse(), a)
    regular = unless_failed(adjoint(inverse), info == 0, _SINGULAR, is_tied=True)
    return [for_each_matrix(scale) * regular]


def _cofactors(a: Array) -> Array:
    """Return the derivative of a determinant. Unlike an inverse, a singular matrix has it too."""

    def without(matrices: Array, axis: int, position: int) -> Array:
        parts = along(matrices, axis, 0, position), along(matrices, axis, position + 1, None)
        return joined(parts, axis)

    def cofactor(row: int, column: int) -> Array:
        minor = without(without(a, a.ndim - 2, row), a.ndim - 1, column)
        (value,) = call_routine(Determinant(is_log=False), minor)
        return -value if (row + column) % 2 else value

    places = range(a.shape[-1])
    return stack([stack([cofactor(row, column) for column in places], -1) for row in places], -2)


def _fourier(routine: Fourier, g: Array, args: Any, results: Any, part: int) -> list[Array]:
    """Transform the other way. Half of a spectrum stands for its mirror image too, so its inner
    frequencies count twice."""
    opposite = dataclasses.replace(routine, is_inverse=not routine.is_inverse, is_odd=False)
    if not routine.is_real:
        return call_routine(opposite, g)
    (x,), axis = args, g.ndim - 1 - routine.inner
    if not routine.is_inverse:
        whole = resized(g, axis, x.shape[axis])
        return [call_routine(dataclasses.replace(opposite, is_real=False), whole)[0].op("real")]
    (half,) = call_routine(opposite, g)
    frequency = half.positions(axis)
    is_inner = (frequency > 0) & (2 * frequency < g.number(g.shape[axis]))
    return [is_inner.where(2 * half, half)]


# Each takes the gradient of the result at `part`, and gives those of all the operands.
_OF_ROUTINES: dict[type, Callable[..., list[Array]]] = {
    Solve: _solve,
    Inverse: _inverse,
    TriangularSolve: _triangular_solve,
    Cholesky: _cholesky,
    Determinant: _determinant,
    Fourier: _fourier,
}

ADJOINTS: dict[Op, Callable[[Array, Sequence[Array], Attrs, int], Array]] = {
    CONTRACTION: _contraction,
    ROUTINE: _routine,
}
