"""NumPy's functions on a DeviceArray. They run on the device if rtckern can, and else on copies."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from rtckern.arrays.views import VIEW_FUNCTIONS, geometry_of, viewed
from rtckern.config import warn_once
from rtckern.errors import BadType, BadValue
from rtckern.frontend.library import matrices, sets
from rtckern.frontend.numpy_calls import (
    call_function,
    named_arguments,
    numpy_name,
    op_name,
    put_along_axis_arguments,
)
from rtckern.ops import BUILTIN
from rtckern.runtime.captures import capturing_stream
from rtckern.runtime.memory.buffer import DeviceBuffer, upload
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.util.pytree import map_leaves

Function = Callable[..., Any]

# These look only at shapes, dtypes and addresses.
_QUERIES = {
    getattr(np, name)
    for name in """can_cast common_type iscomplexobj isrealobj may_share_memory ndim result_type
        shape shares_memory size""".split()
}

# These have no op, and run as fused functions.
_FUSED = {*matrices.FUNCTIONS, *sets.FUNCTIONS} - {np.searchsorted}


class ArrayFunction:
    """An `__array_function__` that only the class has, which is where NumPy looks. xarray and Dask
    look at the instance, and would then expect all of NumPy's functions to work."""

    def __get__(self, instance: Any, owner: type) -> Function:
        if instance is not None:
            raise AttributeError("__array_function__")
        return _run


def _run(
    array: Any, function: Function, types: Collection[type], args: Any, keywords: Mapping[str, Any]
) -> Any:
    if function in _QUERIES:
        return _call_converted(function, args, keywords, DeviceBuffer, geometry_of)
    if function in VIEW_FUNCTIONS and (arranged := _with_array_first(function, args, keywords)):
        (first, *others), named = arranged
        return viewed(first, function, *others, **named)
    if function is np.put_along_axis:
        target, key, values = put_along_axis_arguments(args, keywords)
        if isinstance(target, DeviceBuffer):
            return target._write_items("with_along_axis", key, values)  # type: ignore[attr-defined]
    reason = "rtckern has no such op"
    is_supported = op_name(function) or function in _FUSED
    if is_supported and all(issubclass(kind, DeviceBuffer | np.ndarray) for kind in types):
        out = named_arguments(function, args, keywords).get("out")
        try:
            if isinstance(out, np.ndarray):
                raise BadType("out= is a host array")
            return _on_device(array, function, args, keywords)
        except (BadType, BadValue) as refusal:  # nothing has been written yet
            if isinstance(out, DeviceBuffer):  # NumPy could not write it through a host copy
                raise
            reason = str(refusal)
    try:
        result = _call_converted(function, args, keywords, DeviceBuffer, np.asarray)
    except ValueError as error:
        if "read-only" not in str(error):
            raise
        raise BadValue(
            f"np.{numpy_name(function)} gets a read-only copy of a DeviceArray ({reason}), since a "
            "write to a copy would be lost; assign to the array, as in x[...] = y"
        ) from error
    warn_once(f"np.{numpy_name(function)} copied a DeviceArray to the host: {reason}")
    return result


def _on_device(array: Any, function: Function, args: Any, keywords: Mapping[str, Any]) -> Any:
    def on_device(host: np.ndarray[Any, Any]) -> Any:
        return upload(type(array), host, array._placement.device) if host.ndim else host

    def call(*args: Any, **keywords: Any) -> Any:
        if function in _FUSED:
            return array._call_fused(function, args, keywords)
        return call_function(array, function, args, keywords)

    result = _call_converted(call, args, keywords, np.ndarray, on_device)
    device = array._placement.device
    if _may_raise(function, args, keywords) and capturing_stream(device) is None:
        device.wait_for(DEFAULT_STREAM)  # A `try` around the call is a common test of a matrix.
    return result


def _may_raise(function: Function, args: Any, keywords: Mapping[str, Any]) -> bool:
    """Tell whether some values of a matrix make this call of NumPy's function raise."""
    if function is np.linalg.norm:  # Only a norm that needs singular values can fail.
        given = named_arguments(function, args, keywords)
        return given.get("ord") in (2, -2, "nuc") and np.ndim(given["x"]) > 1
    name = op_name(function)
    return bool(BUILTIN[name].raises) if name in BUILTIN else function in matrices.FUNCTIONS


def _with_array_first(function: Function, args: Any, keywords: Mapping[str, Any]) -> Any:
    """Return the call's arguments with its DeviceArray first, by position.

    Return None unless the first parameter is the only array."""
    if not args:
        first, *_ = named_arguments(function, args, keywords)
        args, keywords = [keywords[first]], {k: v for k, v in keywords.items() if k != first}
    has_others = function.__name__.startswith("atleast") and len(args) > 1
    return None if has_others or not isinstance(args[0], DeviceBuffer) else (args, keywords)


def _call_converted(
    function: Function,
    args: Sequence[Any],
    keywords: Mapping[str, Any],
    kind: type,
    convert: Callable[[Any], Any],
) -> Any:
    """Call `function` with each array of one `kind` converted, in lists and tuples too."""

    def converted(leaf: Any) -> Any:
        return convert(leaf) if isinstance(leaf, kind) else leaf

    return function(*map_leaves(converted, args), **map_leaves(converted, keywords))
