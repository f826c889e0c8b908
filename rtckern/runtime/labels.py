"""xarray and pandas pair elements by label. A kernel pairs them by position, so both must agree."""

import itertools
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from rtckern.errors import BadValue
from rtckern.ir.shapes import broadcast
from rtckern.util.imports import is_instance


class _Axis(NamedTuple):
    name: Hashable | None
    index: Any  # a pandas Index, or None


def refuse_misaligned(operands: Iterable[tuple[str, Any]]) -> None:
    labelled = [(name, array.shape, axes) for name, array in operands if (axes := _axes_of(array))]
    for first, second in itertools.combinations(labelled, 2):
        (name, shape, axes), (other_name, other_shape, other_axes) = first, second
        if broadcast(shape, other_shape) is None:  # then their elements are not paired
            continue
        for axis, other in zip(axes[::-1], other_axes[::-1], strict=False):
            if difference := _difference(axis, other):
                raise BadValue(
                    f"{name} and {other_name} are paired by position, but {difference}; use "
                    "xarray.apply_ufunc or align, or pass .to_numpy() to ignore the labels"
                )


def _axes_of(value: Any) -> list[_Axis]:
    if is_instance(value, "pandas", "Series") or is_instance(value, "pandas", "DataFrame"):
        return [_Axis(None, index) for index in value.axes]
    if is_instance(value, "xarray", "DataArray"):
        return [_Axis(name, value.indexes.get(name)) for name in value.dims]
    if is_instance(value, "xarray", "Variable"):
        return [_Axis(name, None) for name in value.dims]
    return []


def _difference(first: _Axis, second: _Axis) -> str:
    if None not in (first.name, second.name) and first.name != second.name:
        return f"the dimension {first.name!r} would meet {second.name!r}"
    if first.index is None or second.index is None or first.index.equals(second.index):
        return ""
    return "their labels differ, or are in another order"
