"""NumPy's functions that make or convert an array, and so get no tracer to hand the call to.

A small array of constants is left to NumPy at first, so that Python can go on computing with it.
Any other is traced: it follows from positions, takes no memory on the host, and can be written.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rtckern.frontend.aliasing import Cell
from rtckern.frontend.frames import present_site
from rtckern.frontend.numpy_calls import call_function, copy_in_order, read_order
from rtckern.frontend.python.flow import current_flow
from rtckern.frontend.tracer import Tracer, as_tracer, has_tracer, is_unknown, node_of
from rtckern.ir.dtypes import DTYPES
from rtckern.util.pytree import leaves, map_leaves

_MOST_CONSTANTS = 4096  # elements


def created(traced: Callable[..., Any], function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call `traced`, or else the function of NumPy's that it stands for."""
    flow, site = current_flow(), present_site()
    trace, given = flow.trace, list(leaves((args, keywords)))
    integers = (
        max(abs(leaf), 1) for leaf in given if isinstance(leaf, int) and not has_tracer(leaf)
    )
    is_small = not has_tracer(given) and math.prod(integers) <= _MOST_CONSTANTS
    is_numpys = is_small and not trace.decisions.makes_all_on_device
    if (
        is_numpys
        or site in trace.decisions.left_to_numpy
        or not _has_our_dtype(keywords.get("dtype"))
    ):
        flow.has_numpys_arrays = True
        return function(*map_leaves(plain, args), **map_leaves(plain, keywords))
    result = traced(*args, **keywords)
    for array in leaves(result):
        trace.creations.setdefault(array._node, set()).add(site)
    return result


def converted(traced: Callable[..., Any], function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Do the same for a function that turns its first argument into an array."""
    if args and is_unknown(args[0]):
        return traced(*args, **keywords)
    if not has_tracer((args, keywords)):
        return adopted(function(*args, **keywords), (args, keywords))
    return created(traced, function, *args, **keywords)


def adopted(result: Any, given: Any) -> Any:
    """Return what a library has made, as a traced array if the function writes to such."""
    if (
        type(result) in (tuple, list)
        and result
        and all(type(part) is np.ndarray for part in result)
    ):
        return type(result)(adopted(part, given) for part in result)
    if type(result) is not np.ndarray or result.dtype.name not in DTYPES:
        return result
    flow = current_flow()
    trace, flow.has_numpys_arrays = flow.trace, True
    if (
        not trace.decisions.makes_all_on_device
        or (site := present_site()) in trace.decisions.left_to_numpy
    ):
        return result
    if any(
        type(leaf) is np.ndarray and np.may_share_memory(leaf, result) for leaf in leaves(given)
    ):
        return result
    array = Tracer(trace, Cell(trace, node_of(trace, result)))
    array = array if result.ndim else array._call("array_copy", (array,), {})
    trace.creations.setdefault(array._node, set()).add(site)
    return array


def by_index_trick(trick: Any, key: Any) -> Any:
    is_grid = trick is np.mgrid or trick is np.ogrid
    key = tuple(key) if is_grid and type(key) is list else key
    parts = key if type(key) is tuple else (key,)
    if is_grid:
        grid = partial(_grid, is_dense=trick is np.mgrid, is_lone=type(key) is not tuple)
        return created(
            grid, lambda *parts: trick[parts if type(key) is tuple else parts[0]], *parts
        )
    is_joining = (trick is np.r_ or trick is np.c_) and not any(type(part) is str for part in parts)
    if is_joining and any(map(is_unknown, leaves(key))):
        arrays = [_ticks(part) if type(part) is slice else part for part in parts]
        dtype = np.result_type(
            *(_array(part) if type(part) in (list, tuple) else part for part in arrays)
        )
        arrays = [_array(part, dtype, copy=None, ndmin=1) for part in arrays]
        return np.concatenate(arrays) if trick is np.r_ else np.column_stack(arrays)
    return trick[key] if trick is np.s_ or trick is np.index_exp else adopted(trick[key], key)


def plain(leaf: Any) -> Any:
    return leaf._pinned("is needed by a library's own code") if isinstance(leaf, Tracer) else leaf


def _has_our_dtype(dtype: Any) -> bool:
    return (
        dtype is None
        or (isinstance(dtype, str) and dtype in DTYPES)
        or np.dtype(dtype).name in DTYPES
    )


def _call(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Make the call that NumPy would hand to a tracer, if it had been given one."""
    keywords = {name: value for name, value in keywords.items() if name not in ("device", "like")}
    return call_function(as_tracer(current_flow().trace, 0), function, args, keywords)


def _array(
    object: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    ndmin: int = 0,
    **ignored: Any,
) -> Any:
    trace = current_flow().trace
    if isinstance(object, Tracer) and not object._is_scalar:
        array = object
    elif isinstance(object, Tracer) or np.isscalar(object):
        scalar = as_tracer(trace, object)
        array, copy = (
            scalar._call("array_copy", (scalar._call("cast_like", (scalar, scalar), {}),), {}),
            None,
        )
    else:  # a reshape reads nested lists as NumPy does
        array, copy = as_tracer(trace, 0)._call("reshape", (object, None), {}).copy(), None
    if dtype is not None and np.dtype(dtype) != array.dtype:
        array, copy = array.astype(dtype), None
    order = read_order(order or "K", "CFAK")
    if order in ("C", "F") and (copy or not _is_in_order(array, order)):
        array = copy_in_order(array, order)
    elif copy:
        array = array._call("array_copy", (array,), {})
    missing = ndmin - array.ndim if ndmin else 0
    return array[(None,) * missing] if missing > 0 else array


def _is_in_order(array: Tracer, order: str) -> bool:
    return array.flags.c_contiguous if order == "C" else array.flags.f_contiguous


def _as_array(
    a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, **ignored: Any
) -> Any:
    return _array(a, dtype, copy=copy, order=order)


def _in_order(order: str, a: Any, dtype: Any = None) -> Any:
    return _array(a, dtype, copy=None, order=order, ndmin=1)


def _ndarray(shape: Any, dtype: Any = float, *, order: Any = None) -> Any:
    return _call(np.zeros, shape, dtype, order or "C")


def _eye(
    N: Any, M: Any = None, k: Any = 0, dtype: Any = float, order: Any = "C", **ignored: Any
) -> Any:
    rows, columns = _call(np.arange, N), _call(np.arange, N if M is None else M)
    return copy_in_order((rows[:, None] + k == columns).astype(dtype), order)


def _identity(n: Any, dtype: Any = None) -> Any:
    return _eye(n, dtype=dtype or float)


def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    axes = _spread([_call(np.arange, size, dtype=dtype) for size in dimensions])
    return tuple(axes) if sparse else _stacked(axes)


def _grid(*parts: slice, is_dense: bool, is_lone: bool) -> Any:
    ticks = list(map(_ticks, parts))
    dtype = np.result_type(*ticks)
    axes = _spread([each.astype(dtype) for each in ticks])
    return axes[0] if is_lone else _stacked(axes) if is_dense else tuple(axes)


def _ticks(part: slice) -> Any:
    """Return the points of one slice of a grid. An imaginary step is their number."""
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    if isinstance(step, complex):
        count = int(abs(step))
        step = (part.stop - start) / (count - 1) if count > 1 else 1.0
    else:
        count = _call(np.arange, start, part.stop, step).size
    return _call(np.arange, count) * step + start


def _spread(vectors: Sequence[Any]) -> list[Any]:
    rank = len(vectors)
    return [
        vector[(None,) * n + (...,) + (None,) * (rank - 1 - n)] for n, vector in enumerate(vectors)
    ]


def _stacked(axes: Sequence[Any]) -> Any:
    shape = [axis.size for axis in axes]
    return np.stack([np.broadcast_to(axis, shape) for axis in axes]).copy()


def _unset(zeros: Callable[..., Any]) -> Callable[..., Any]:
    """Turn a function that makes zeros into one whose array may hold any values."""

    def empty(*args: Any, **keywords: Any) -> Any:
        array = zeros(*args, **keywords)
        return array._call("unset", (array,), {})

    return empty


def _zeros_for(function: Any) -> Callable[..., Any]:
    """Make `empty` give zeros, so that a constant is the same in every trace."""

    def zeros(*args: Any, **keywords: Any) -> Any:
        array = function(*args, **keywords)
        if array.base is None and array.dtype.name in DTYPES:
            array.fill(0)
        return array

    return zeros


_MAKERS: Mapping[Any, Callable[..., Any]] = {
    **{
        function: partial(_call, function)
        for function in (np.zeros, np.ones, np.full, np.arange, np.linspace)
    },
    np.eye: _eye,
    np.identity: _identity,
    np.indices: _indices,
}
_CONVERTERS: Mapping[Any, Callable[..., Any]] = {
    np.array: _array,
    np.asarray: _as_array,
    np.asanyarray: _as_array,
    np.ascontiguousarray: partial(_in_order, "C"),
    np.asfortranarray: partial(_in_order, "F"),
}

FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{function: partial(created, traced, function) for function, traced in _MAKERS.items()},
    **{function: partial(converted, traced, function) for function, traced in _CONVERTERS.items()},
    np.empty: partial(created, _unset(_MAKERS[np.zeros]), _zeros_for(np.empty)),
    np.ndarray: partial(created, _unset(_ndarray), _zeros_for(np.ndarray)),
}
