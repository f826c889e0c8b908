"""The routines on the CPU target, where NumPy runs them.

Each function takes the operands and then the results, as arrays on the call's own memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rtckern.ir import routines
from rtckern.ir.dtypes import as_dtype

Array = np.ndarray[Any, Any]


def run(routine: routines.Routine, arrays: Sequence[Array]) -> None:
    with np.errstate(all="ignore"):  # A kernel reports no floating-point error either.
        _FUNCTIONS[type(routine)](routine, *arrays)


def _product(routine: routines.Product, *arrays: Array) -> None:
    a, b, result = (x.reshape(routine.as_matrices(n, x.shape)) for n, x in enumerate(arrays))
    if as_dtype(a.dtype).is_narrow:  # NumPy has no quick product of these.
        result[...] = a.astype(np.float32) @ b.astype(np.float32)
    else:
        np.matmul(a, b, out=result)


def _fourier(routine: routines.Fourier, x: Array, result: Array) -> None:
    axes = range(-routine.inner - routine.rank, -routine.inner)
    if routine.is_inverse:
        inverse = np.fft.irfftn if routine.is_real else np.fft.ifftn
        result[...] = inverse(x, [result.shape[axis] for axis in axes], axes, norm="forward")
    else:
        result[...] = (np.fft.rfftn if routine.is_real else np.fft.fftn)(x, axes=axes)


def _solve(routine: routines.Solve, a: Array, b: Array, x: Array, info: Array) -> None:
    _on_each(lambda a, b: [np.linalg.solve(a, b)], [a, b], [x], info)


def _inverse(routine: routines.Inverse, a: Array, inverse: Array, info: Array) -> None:
    _on_each(lambda a: [np.linalg.inv(a)], [a], [inverse], info)


def _triangular_solve(routine: routines.TriangularSolve, a: Array, b: Array, x: Array) -> None:
    # NumPy exchanges no rows of an upper triangle, so its solve is then plain substitution.
    order = slice(None, None, -1 if routine.is_lower else 1)
    upper = np.triu(a[..., order, order])
    if routine.has_unit_diagonal:
        np.einsum("...ii->...i", upper)[...] = 1
    info = np.empty(a.shape[:-2], np.int32)
    _solve(routines.Solve(), upper, b[..., order, :], x[..., order, :], info)


def _determinant(routine: routines.Determinant, a: Array, sign: Array, logarithm: Array) -> None:
    sign[...], logarithm[...] = np.linalg.slogdet(a)


def _cholesky(routine: routines.Cholesky, a: Array, factor: Array, info: Array) -> None:
    _on_each(lambda a: [np.linalg.cholesky(a)], [a], [factor], info)


def _qr(routine: routines.QR, a: Array, r: Array, q: Array | None = None) -> None:
    triangle: Any
    if q is None:
        triangle = np.linalg.qr(a, "r")
    else:
        q[...], triangle = np.linalg.qr(a, "complete" if routine.mode == "complete" else "reduced")
    r[..., : triangle.shape[-2], :] = triangle


def _eigh(routine: routines.Eigh, a: Array, values: Array, info: Array, *vectors: Array) -> None:
    def decompose(a: Array) -> Sequence[Array]:
        return np.linalg.eigh(a) if vectors else [np.linalg.eigvalsh(a)]

    _on_each(decompose, [a], [values, *vectors], info)


def _svd(routine: routines.SVD, a: Array, values: Array, info: Array, *vectors: Array) -> None:
    def decompose(a: Array) -> Sequence[Array]:
        if not vectors:
            return [np.linalg.svdvals(a)]
        u, s, vh = np.linalg.svd(a, routine.is_full)
        return s, u, vh.mT.conj()

    _on_each(decompose, [a], [values, *vectors], info)


def _on_each(
    function: Callable[..., Sequence[Array]],
    operands: Sequence[Array],
    results: Sequence[Array],
    info: Array,
) -> None:
    """Store a function's results. NumPy does not say which matrix of a batch has failed, so the
    batch is then taken apart."""
    try:
        for result, values in zip(results, function(*operands), strict=True):
            result[...] = values
        info[...] = 0
    except np.linalg.LinAlgError:
        info[...] = 1
        for number in range(len(info)) if info.ndim else ():
            own_operands = [operand[number, ...] for operand in operands]
            own_results = [result[number, ...] for result in results]
            _on_each(function, own_operands, own_results, info[number, ...])


_FUNCTIONS: dict[type, Callable[..., None]] = {
    routines.Product: _product,
    routines.Fourier: _fourier,
    routines.Solve: _solve,
    routines.Inverse: _inverse,
    routines.TriangularSolve: _triangular_solve,
    routines.Determinant: _determinant,
    routines.Cholesky: _cholesky,
    routines.QR: _qr,
    routines.Eigh: _eigh,
    routines.SVD: _svd,
}
