"""Functions that sort values into bins, where the bins themselves may follow from the data."""

from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue
from rtckern.frontend.library.common import Functions, array, op, require, standing_for
from rtckern.frontend.tracer import Tracer, brought_to_host, is_unknown
from rtckern.util.pytree import leaves

FUNCTIONS: Functions = {}

numpys = standing_for(FUNCTIONS)


@numpys
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    values, edges = array(x), array(bins)
    side: Any = "left" if right else "right"
    rises, falls = (edges[1:] >= edges[:-1]).all(), (edges[1:] <= edges[:-1]).all()
    require(rises | falls, ValueError("bins must be monotonically increasing or decreasing"))
    from_the_end = edges.size - np.searchsorted(edges[::-1], values, side)
    return np.where(rises, np.searchsorted(edges, values, side), from_the_end)[()]


@numpys
def bincount(x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    """With `minlength`, the op takes that for the number of bins, and does not wait."""
    if not (type(minlength) is int and minlength == 0):
        return NotImplemented
    values = array(x)
    if not values._trace.can_stage:
        return NotImplemented
    count = brought_to_host(values.astype(np.int64).max(initial=-1) + 1)
    return op("bincount", values, weights, count + 1)[:-1].copy()


@numpys
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Any:
    if isinstance(bins, str):
        raise BadType(f"bins={bins!r} is not supported; give a number of bins, or their edges")
    if np.ndim(bins):
        return array(bins).copy()
    values = array(a)
    low, high = _outer_edges(values, range)
    dtype = np.result_type(low, high, values)
    return op("linspace", low, high, bins + 1, dtype=dtype if dtype.kind == "f" else np.float64)


@numpys
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    has_range = range is not None and not any(map(is_unknown, leaves(range)))
    if not isinstance(bins, str) and (np.ndim(bins) or (has_range and not is_unknown(bins))):
        return NotImplemented
    edges = histogram_bin_edges(a, bins, range)
    counts, _ = op("histogram", a, edges, density=density, weights=weights)
    return counts, edges


@numpys
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    is_pair = type(bins) in (tuple, list) and len(bins) == 2
    counts, edges = histogramdd([x, y], bins if is_pair else [bins, bins], range, density, weights)
    return counts, *edges


@numpys
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    points = (
        sample if isinstance(sample, Tracer | np.ndarray) else np.stack(list(map(array, sample)), 1)
    )
    points = array(points[:, None] if points.ndim == 1 else points)
    rank = int(points.shape[1])
    bins, ranges = bins if type(bins) in (tuple, list) else [bins] * rank, range or [None] * rank
    if len(bins) != rank or len(ranges) != rank:
        raise BadValue(f"bins and range need an entry for each of the {rank} dimensions")
    each, slot, is_inside = [], 0, True
    for axis, (count, limits) in enumerate(zip(bins, ranges, strict=True)):
        values = points[:, axis]
        edges = (
            array(count)
            if np.ndim(count)
            else op("linspace", *_outer_edges(values, limits), count + 1)
        )
        index = np.minimum(np.searchsorted(edges, values, "right"), edges.size - 1) - 1
        slot, is_inside = (
            slot * (edges.size - 1) + index,
            is_inside & (values >= edges[0]) & (values <= edges[-1]),
        )
        each.append(edges)
    counts = op("zeros", [edges.size - 1 for edges in each]).ravel()
    np.add.at(
        counts,
        np.where(is_inside, slot, 0),
        np.where(is_inside, 1.0 if weights is None else weights, 0),
    )
    counts = counts.reshape([edges.size - 1 for edges in each])
    if density:
        total = counts.sum()
        for axis, edges in enumerate(each):
            counts = counts / np.diff(edges)[(..., *[None] * (rank - 1 - axis))]
        counts = counts / total
    return counts, each


def _outer_edges(values: Any, limits: Any) -> tuple[Any, Any]:
    low, high = (values.min(), values.max()) if limits is None else limits
    require(
        np.isfinite(low) & np.isfinite(high) & (low <= high), ValueError("the range is not finite")
    )
    if not (is_unknown(low) or is_unknown(high)):
        return (low - 0.5, high + 0.5) if low == high else (low, high)
    return np.where(low == high, low - 0.5, low)[()], np.where(low == high, high + 0.5, high)[()]
