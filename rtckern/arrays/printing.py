"""Print an array as NumPy does, copying only the values that are shown."""

from typing import Any

import numpy as np

from rtckern.arrays.views import viewed


def as_text(array: Any) -> str:
    shown = _shown(array)
    if shown.shape == array.shape and not _is_summarised(array):
        return str(shown)
    return np.array2string(shown, threshold=0)


def as_expression(array: Any, name: str) -> str:
    shown, start, is_summarised = _shown(array), f"{name}(", _is_summarised(array)
    threshold = 0 if is_summarised else None
    text = start + np.array2string(shown, separator=", ", prefix=start, threshold=threshold) + ","
    has_hidden_shape = is_summarised or (not array.size and array.ndim > 1)
    rest = f"shape={array.shape}, " if has_hidden_shape else ""
    rest += f"dtype={array.dtype}, device={array.device!r})"
    fits = len(text.rpartition("\n")[2]) + len(rest) < np.get_printoptions()["linewidth"]
    return text + (" " if fits else "\n" + " " * len(start)) + rest


def _is_summarised(array: Any) -> bool:
    return array.size > np.get_printoptions()["threshold"]


def _shown(array: Any) -> np.ndarray[Any, Any]:
    """Copy the values to print. A long axis keeps its two ends, and one filler between them."""
    edge = np.get_printoptions()["edgeitems"]
    long = [n for n, size in enumerate(array.shape) if size > 2 * edge + 1]
    if not (long and _is_summarised(array)):
        return array.to_numpy()

    def ends(whole: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        axes: list[tuple[int, int]] = []
        for n, (size, stride) in enumerate(zip(whole.shape, whole.strides, strict=True)):
            axes += [(2, (size - edge) * stride), (edge, stride)] if n in long else [(size, stride)]
        sizes, strides = zip(*axes, strict=True)
        return np.lib.stride_tricks.as_strided(whole, sizes, strides)

    shape = [2 * edge if n in long else size for n, size in enumerate(array.shape)]
    shown = viewed(array, ends).to_numpy().reshape(shape)
    for axis in long:
        shown = np.insert(shown, edge, 0, axis)
    return shown
