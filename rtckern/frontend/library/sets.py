"""Functions that treat arrays as sets. Each sorts, and then compares neighbours."""

from typing import Any

import numpy as np

from rtckern.frontend.library.common import Functions, array, standing_for

FUNCTIONS: Functions = {}

numpys = standing_for(FUNCTIONS)

_MOST_COMPARED = 32  # elements that each value is compared with; more are sorted and searched


@numpys
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    values = array(ar)
    entries = values.ravel() if axis is None else np.moveaxis(values, axis, 0)
    count = entries.shape[0]
    if entries.ndim > 1:
        order = np.lexsort(entries.reshape(count, entries[:1].size).T[::-1])
        entries = entries[order]
        differs = (entries[1:] != entries[:-1]).any(tuple(range(1, entries.ndim)))
    else:
        order = np.argsort(entries)
        entries = entries[order] if return_index or return_inverse else np.sort(entries)
        differs = entries[1:] != entries[:-1]
        if equal_nan:  # NaNs come last, so all but the first of them follow another.
            differs &= ~np.isnan(entries[:-1])
    is_first = np.concatenate([np.ones(1, bool), differs])[:count]
    starts = np.flatnonzero(is_first)
    results = [entries[starts] if axis is None else np.moveaxis(entries[starts], 0, axis)]
    if return_index:
        results.append(order[starts])
    if return_inverse:
        inverse = np.empty_like(order)
        inverse[order] = np.cumsum(is_first) - 1
        results.append(inverse.reshape(values.shape) if axis is None else inverse)
    if return_counts:
        results.append(np.diff(np.append(starts, count)))
    return tuple(results) if len(results) > 1 else results[0]


@numpys
def isin(
    element: Any,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: Any = None,
) -> Any:
    values, members = array(element), array(test_elements).ravel()
    if members.size <= _MOST_COMPARED or np.iscomplexobj(values) or np.iscomplexobj(members):
        is_among = (values[..., None] == members).any(axis=-1)
    else:
        members = np.sort(members)
        is_among = members.take(np.searchsorted(members, values), mode="clip") == values
    return ~is_among if invert else is_among


@numpys
def searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    """The op takes a vector that is in order already."""
    return NotImplemented if sorter is None else np.searchsorted(array(a)[sorter], v, side)


@numpys
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Any:
    values = array(ar1).ravel() if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]
