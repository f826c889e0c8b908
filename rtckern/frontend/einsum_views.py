"""`np.einsum` gives a view where it has one operand and sums nothing."""

from typing import Any

import numpy as np

from rtckern.ops.linalg.subscripts import read_subscripts


def as_view(subscripts: Any, array: Any) -> Any:
    """Return the view, or None if there is a sum. A diagonal is read-only here."""
    if not isinstance(subscripts, str):
        return None
    (labels,), wanted = read_subscripts(subscripts, [array.ndim])
    if set(labels) != set(wanted) or not wanted:
        return None
    for label in wanted:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if array.shape[first] != array.shape[second]:
                return None  # The op says what is wrong.
            array = np.diagonal(array, 0, first, second)
            labels = [*(each for n, each in enumerate(labels) if n not in (first, second)), label]
    return np.transpose(array, [labels.index(label) for label in wanted])
