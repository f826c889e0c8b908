"""Python's functions of sequences, written as plain loops. They are rewritten like the user's own
code, so a long one becomes a loop of the script."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def collected(items: Any, values_for: Callable[[Any], list[Any]]) -> list[Any]:
    """Evaluate a list comprehension."""
    values: list[Any] = []
    for item in items:
        values.extend(values_for(item))
    return values


def total(items: Any, start: Any) -> Any:
    for item in items:
        start = start + item
    return start


def best(items: Any, pick: Callable[[Any, Any], Any], key: Any, is_better: Any) -> Any:
    chosen = items[0]
    for item in items[1:]:
        if key is None:
            chosen = pick(chosen, item)
        elif is_better(key(item), key(chosen)):
            chosen = item
    return chosen


def has_any(items: Any, wanted: bool) -> bool:
    """Tell whether any item has the wanted truth value."""
    for item in items:  # noqa: SIM110  # this is what `any` comes to
        if bool(item) == wanted:
            return True
    return False


def stacked(items: Sequence[Any], shape: tuple[Any, ...], zero: Any) -> Any:
    result = np.full((len(items), *shape), zero)
    for position, item in enumerate(items):
        result[position] = np.asarray(item)
    return result


def concatenated(items: Sequence[Any], shape: tuple[Any, ...], zero: Any) -> Any:
    result, start = np.full(shape, zero), 0
    for item in items:
        result[start : start + len(item)] = item
        start += len(item)
    return result


def mapped(function: Any, rows: Any, args: Any, keywords: Any) -> Any:
    """Stack what a function gives for each row, in the dtype that it gives for the first."""
    first = np.asarray(function(rows[0], *args, **keywords))
    results = np.zeros((len(rows), *first.shape), first.dtype)
    results[0] = first
    for number in range(1, len(rows)):
        results[number] = function(rows[number], *args, **keywords)
    return results


def contains(items: Any, value: Any) -> bool:
    for item in items:  # noqa: SIM110  # `any` would be given a generator, which has no hooks
        if item == value:
            return True
    return False


def vectorized(function: Any, arrays: Sequence[Any], dtype: Any) -> Any:
    """Call a function on each element, as Python's own number."""
    flat = [array.ravel() for array in arrays]
    first = np.asarray(function(*[vector[0].item() for vector in flat]), dtype)
    results = np.zeros(len(flat[0]), first.dtype)
    for number in range(len(results)):
        results[number] = function(*[vector[number].item() for vector in flat])
    return results.reshape(arrays[0].shape)
