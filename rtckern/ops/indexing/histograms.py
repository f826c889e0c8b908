"""Counts of the values that fall into some bins, or the sums of their weights."""

from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue
from rtckern.ir.dtypes import FLOAT16, FLOAT64, INT64
from rtckern.ir.faults import Fault, failed_check
from rtckern.ir.op import Op
from rtckern.ir.primitives import Combine
from rtckern.ops.array import Array
from rtckern.ops.indexing.declare import array_op
from rtckern.ops.indexing.gathers import searchsorted
from rtckern.ops.indexing.keys import is_within
from rtckern.ops.indexing.movement import gathered, scattered, sliced
from rtckern.ops.rules import promote

OPS: list[Op] = []

_NO_BIN = Fault(
    "BadIndex", "a value of bincount is out of bounds: negative, or not below minlength"
)
_DECREASING = "the edges of a histogram's bins must increase"


@array_op(OPS)
def bincount(x: Array, weights: Array | None = None, minlength: int | None = None) -> Array:
    """The count of each integer below minlength in the vector x, or its weights' sum."""
    if minlength is None or minlength <= 0:
        raise BadValue("minlength must give the number of bins, since no shape may depend on data")
    if x.dtype.kind not in "biu":
        raise BadType(f"x must hold integers, not {x.dtype}")
    if x.ndim != 1:
        raise BadValue(f"x must have one dimension, not {x.ndim}")
    if weights is not None and weights.dtype.kind == "c":
        raise BadType(f"the weights must be real, not {weights.dtype}")
    bins = x.as_dtype(INT64)
    if x.dtype.kind != "u" or x.dtype.bounds[1] >= minlength:
        bins = is_within(bins, minlength).checked(_NO_BIN).where(bins, -1)
    return _counted(bins, minlength, None if weights is None else weights.as_dtype(FLOAT64))


@array_op(OPS, count_parts=lambda bound: 2)
def histogram(
    a: Array,
    bins: Array = 10,  # type: ignore[assignment]
    range: Any = None,
    *,
    density: bool | None = None,
    weights: Array | None = None,
    part: int,
) -> Array:
    """The counts and the edges of some bins: a number of equal ones within range, or their
    edges."""
    if a.dtype.kind == "c":
        raise BadType(f"{a.dtype} has no order")
    edges = _increasing(bins) if bins.ndim == 1 else _equal_edges(a, bins, range)
    if part:
        return edges
    last = a.number(edges.size - 2)
    if bins.ndim:
        slot = (searchsorted(edges, a, "right") - 1).op("min", last)
    else:  # rounding may put the estimate one bin off
        low, high = sliced(edges, 0), sliced(edges, -1)
        slot = ((a - low) / (high - low) * (last + 1)).astype(INT64).clip(0, last)
        below, above = (gathered(edges, a.shape, [slot + step]) for step in (0, 1))
        slot = (slot - (a < below) + (a >= above)).op("min", last)
    is_inside = (a >= sliced(edges, 0)) & (a <= sliced(edges, -1))
    counts = _counted(is_inside.where(slot, -1), edges.size - 1, weights)
    if not density:
        return counts
    widths = sliced(edges, slice(1, None)) - sliced(edges, slice(-1))
    return counts / widths.astype(edges.dtype).as_dtype(FLOAT64) / counts.sum()


def _equal_edges(a: Array, bins: Array, range: Any) -> Array:
    count = None if bins.ndim else a.builder.known(bins.node)
    if count is None or range is None:
        raise BadValue("give a number of bins and their range=(low, high), or a vector of edges")
    # NumPy rounds the edges to the dtype of the values, if it has that dtype.
    dtype = a.dtype if a.dtype is FLOAT16 else a.dtype.widened
    like = np.zeros(0, np.uint8 if dtype.kind == "b" else dtype.numpy)
    return a.lift(np.histogram_bin_edges(like, count, range))


def _increasing(edges: Array) -> Array:
    if (known := edges.builder.known(edges.node)) is not None:
        if (known[:-1] > known[1:]).any():
            raise BadValue(_DECREASING)
    elif edges.size > 1:
        falls = sliced(edges, slice(-1)) > sliced(edges, slice(1, None))
        (~falls).checked(failed_check(_DECREASING))
    return edges


def _counted(bins: Array, count: int, weights: Array | None) -> Array:
    """Add up the weights in each bin. Floats add in double precision, as in NumPy, or a large sum
    would stop growing."""
    if weights is None:
        weights = bins.lift(np.int64(1))
    elif weights.shape != bins.shape:
        raise BadValue(f"the weights have shape {weights.shape}, and need {bins.shape}")
    dtype = weights.dtype
    terms = weights.as_dtype(promote(dtype, FLOAT64)) if dtype.kind in "fc" else weights
    return scattered(terms.full([count]), bins, terms, Combine.ADD).as_dtype(dtype)
