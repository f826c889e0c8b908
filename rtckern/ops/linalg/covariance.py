"""Covariances and correlations."""

from typing import Any

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import FLOAT64, DType
from rtckern.ir.faults import Fault
from rtckern.ir.op import Op
from rtckern.ir.shapes import padded
from rtckern.ops.array import Array, xp
from rtckern.ops.indexing.arrangements import concatenate
from rtckern.ops.indexing.composites import average
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.views import diagonal, squeeze
from rtckern.ops.linalg.primitives import adjoint, multiply_matrices, transposed
from rtckern.ops.rules import promote

OPS: list[Op] = []

_NEGATIVE_WEIGHT = Fault("FailedCheck", "the weights of cov cannot be negative")
_FRACTIONAL_COUNT = Fault("BadType", "fweights must be integer")


@array_op(OPS)
def cov(
    m: Array,
    y: Array | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Array | None = None,
    aweights: Array | None = None,
    *,
    dtype: DType | None = None,
) -> Array:
    """The covariance matrix of variables, which are rows unless rowvar is false."""
    if ddof is not None and ddof != int(ddof):
        raise BadValue("ddof must be integer")
    given = [m] if y is None else [m, y]
    if any(array.ndim > 2 for array in given):
        raise BadValue("m and y must not have more than 2 dimensions")
    dtype = dtype or promote(FLOAT64, *(array.dtype for array in given))
    if dtype.kind not in "fc":
        raise BadType(f"dtype must be a float or a complex one, not {dtype}")
    x = m.reshape(padded(m.shape, 2)).as_dtype(dtype)
    x = x if rowvar or m.ndim == 1 else transposed(x)
    if not x.shape[0]:
        return x.lift(0.0).astype(FLOAT64).full((0, 0))
    if y is not None:
        y = y.reshape(padded(y.shape, 2)).as_dtype(dtype)
        x = concatenate([x, y if rowvar or y.shape[0] == 1 else transposed(y)])

    ddof = int(not bias) if ddof is None else ddof
    weights = _weights(x, fweights, aweights)
    centred = (x - average(x, 1, weights, keepdims=True)).as_dtype(dtype)
    if weights is None:
        weighted, freedom = centred, x.number(x.shape[1]).astype(dtype.widened.real) - ddof
    else:
        weighted, total = centred * weights, weights.sum()
        freedom = total - ddof * (1 if aweights is None else (weights * aweights).sum() / total)
    products = multiply_matrices(centred, adjoint(weighted))
    return squeeze((products * (1 / xp.max(freedom, 0))).as_dtype(products.dtype))


@array_op(OPS)
def corrcoef(
    x: Array, y: Array | None = None, rowvar: bool = True, *, dtype: DType | None = None
) -> Array:
    """Pearson's correlation coefficients of variables, which are rows unless rowvar is false."""
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    deviations = xp.sqrt(xp.real(diagonal(covariances)))
    scaled = covariances / deviations.reshape((deviations.size, 1)) / deviations
    if scaled.dtype.kind != "c":
        return scaled.clip(-1, 1)
    return xp.complex(xp.real(scaled).clip(-1, 1), xp.imag(scaled).clip(-1, 1))


def _weights(x: Array, counts: Array | None, importances: Array | None) -> Array | None:
    """Return the weight of each observation, or None if they are all alike."""
    product = None
    for given in (counts, importances):
        if given is None:
            continue
        if given.shape != x.shape[1:]:
            raise BadValue(f"there are {x.shape[1]} samples, but weights of shape {given.shape}")
        weights = given.as_dtype(FLOAT64)
        is_valid = (~(weights < 0)).checked(_NEGATIVE_WEIGHT)
        if given is counts:
            is_valid &= (weights == xp.rint(weights)).checked(_FRACTIONAL_COUNT)
        weights = is_valid.where(weights, float("nan"))
        product = weights if product is None else product * weights
    return product
