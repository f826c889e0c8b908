"""`x.flat` of a traced array. It works by indices, so it needs to know no strides."""

from collections.abc import Iterator
from typing import Any

import numpy as np


class FlatIterator:
    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.size)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.copy())

    def __getitem__(self, key: Any) -> Any:
        picked = self._array.ravel()[key]
        return picked.copy() if picked.ndim else picked

    def __setitem__(self, key: Any, values: Any) -> None:
        array, flat = self._array, self.copy()
        if np.ndim(values) and np.ndim(picked := flat[key]):  # NumPy repeats too few values
            turns = array._call("arange", (picked.size,), {}) % np.size(values)
            values = array._call("take", (values, turns), {}).reshape(picked.shape)
        flat[key] = values
        array[...] = flat.reshape(array.shape)

    def copy(self) -> Any:
        return self._array.flatten()
