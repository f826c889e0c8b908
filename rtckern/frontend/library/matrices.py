"""The functions of `np.linalg` that are written in products and decompositions."""

import itertools
import math
import operator
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue, LinAlgError
from rtckern.frontend.library.common import Functions, array, op, standing_for

FUNCTIONS: Functions = {}
of_linalg = standing_for(FUNCTIONS, np.linalg)


@of_linalg
def lstsq(a: Any, b: Any, rcond: Any = None) -> Any:
    a = array(a)
    x, residuals, rank, singular_values = op("least_squares", a, array(b), rcond)
    # NumPy gives no residuals unless the system has one best solution that may miss. A mask says so
    # without a wait, for as long as nothing uses them.
    height, width = a.shape
    has_residuals = np.broadcast_to((rank == width) & (height > width), residuals.shape)
    return x, residuals[has_residuals], rank, singular_values


@of_linalg
def matrix_power(a: Any, n: Any) -> Any:
    a = array(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError("Last 2 dimensions of the array must be square")
    if (n := operator.index(n)) == 0:
        grid = op("arange", a.shape[-1])
        return np.broadcast_to((grid[:, None] == grid).astype(a.dtype), a.shape).copy()
    square, result = np.linalg.inv(a) if n < 0 else a, None
    for place, bit in enumerate(reversed(f"{abs(n):b}")):
        square = square @ square if place else square
        if bit == "1":
            result = square if result is None else result @ square
    return result


@of_linalg
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    """Leave the order of the products to `einsum`."""
    first, *middle, last = factors = list(map(array, arrays))
    if not middle:
        return np.dot(first, last, out=out)
    if any(factor.ndim != 2 for factor in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise LinAlgError("multi_dot takes matrices, and a vector only at either end")
    for left, right in itertools.pairwise(factors):
        if left.shape[-1] != right.shape[0]:
            raise BadValue(f"shapes {left.shape} and {right.shape} not aligned")
    labels = [[n, n + 1] for n in range(len(factors))]
    labels[0], labels[-1] = labels[0][-first.ndim :], labels[-1][: last.ndim]
    pairs = (part for pair in zip(factors, labels, strict=True) for part in pair)
    return np.einsum(*pairs, [*labels[0][:-1], *labels[-1][1:]], out=out)


@of_linalg
def matrix_rank(A: Any, tol: Any = None, hermitian: bool = False, *, rtol: Any = None) -> Any:
    if tol is not None and rtol is not None:
        raise BadValue("`tol` and `rtol` can't be both set")
    if (A := array(A)).ndim < 2:
        return (A != 0).any().astype(np.intp)
    values = np.linalg.svd(A, compute_uv=False, hermitian=hermitian)
    if tol is None:
        if rtol is None:
            rtol = op("max", *A.shape[-2:]) * np.finfo(values.dtype).eps
        tol = values.max(-1, initial=0) * rtol
    return np.count_nonzero(values > array(tol)[..., None], axis=-1)


@of_linalg
def cond(x: Any, p: Any = None) -> Any:
    if p not in (None, 2, -2):
        raise BadValue("cond takes only the 2-norm here; write norm(x, p) * norm(inv(x), p)")
    values = np.linalg.svdvals(array(x))
    ratio = values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]
    return np.where(np.isnan(ratio), np.inf, ratio)[()]


@of_linalg
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    """Give the norms of matrices that are not those of their elements. The op has the others."""
    axes = tuple(range(np.ndim(x))) if axis is None else axis
    if ord in (None, "fro") or not (isinstance(axes, tuple) and len(axes) == 2):
        return NotImplemented
    matrices = np.moveaxis(array(x), axes, (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = np.linalg.svdvals(matrices)
    elif ord in (1, -1, math.inf, -math.inf):
        sizes = abs(matrices * 1.0).sum(-2 if ord in (1, -1) else -1)
    else:
        raise BadValue("Invalid norm order for matrices")
    total = (
        sizes.sum(-1) if ord == "nuc" else sizes.max(-1, initial=0) if ord > 0 else sizes.min(-1)
    )
    return np.expand_dims(total, axes) if keepdims else total


@of_linalg
def tensorinv(a: Any, ind: int = 2) -> Any:
    a = array(a)
    if ind <= 0:
        raise BadValue("Invalid ind argument")
    inverse = np.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1))
    return inverse.reshape(a.shape[ind:] + a.shape[:ind])


@of_linalg
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Any:
    a, b = array(a), array(b)
    a = a if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    return np.linalg.solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


@standing_for(FUNCTIONS)
def polyfit(
    x: Any, y: Any, deg: Any, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    if full or cov:
        raise BadType("polyfit is not supported with full= or cov=; call np.linalg.lstsq")
    x, y = array(x) + 0.0, array(y) + 0.0
    if x.ndim != 1 or y.ndim not in (1, 2) or int(deg) < 0:
        raise BadType("polyfit takes a vector x, a vector or a matrix y, and a degree from 0 on")
    powers = np.vander(x, int(deg) + 1)
    if w is not None:
        powers, y = powers * array(w)[:, None], (y.T * array(w)).T
    scales = np.sqrt((powers * powers).sum(axis=0))
    rcond = x.size * np.finfo(x.dtype).eps if rcond is None else rcond
    return (lstsq(powers / scales, y, rcond)[0].T / scales).T
