"""Call NumPy's functions on traced values, also where NumPy would not notice one itself."""

from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.flat import FlatIterator
from rtckern.frontend.numpy_calls import op_name
from rtckern.frontend.python import creation, lists, sequences
from rtckern.frontend.python.flow import current_flow
from rtckern.frontend.python.merging import Kind
from rtckern.frontend.tracer import LIBRARY, NO_ARRAY, Tracer, has_tracer, is_unknown
from rtckern.util.pytree import leaves, map_leaves

DISPATCHED = type(np.sum)  # the class of those that hand a call to their arrays
# These take a list of arrays, and not one array that may be written as a list.
_TAKE_LISTS = frozenset(
    getattr(np, name)
    for name in """block column_stack concatenate dstack hstack stack vstack select piecewise
        polyval choose ravel_multi_index histogramdd broadcast_shapes result_type lexsort""".split()
) | {np.linalg.multi_dot}
# For these methods, `x.name(...)` means the same as `np.name(x, ...)`.
_LIKE_FUNCTIONS = "dot", "repeat", "searchsorted", "take"
# These take no array, so NumPy never calls `__array_function__` for them.
_FREQUENCIES = np.fft.fftfreq, np.fft.rfftfreq


def with_lists_closed(value: Any, is_key: bool) -> Any:
    """Put arrays in the place of the lists among an op's arguments whose lengths a run decides."""
    if lists.is_open(value):
        array = _as_array(value)
        return array.astype(np.intp) if is_key and array._type.dtype.is_integer else array
    if type(value) is tuple:
        return tuple(with_lists_closed(part, is_key) for part in value)
    return value


def as_row(module: Any, values: list[Any]) -> Any:
    """Turn the inner list of `np.array([[...] for ...])` into an array, if it holds numbers.

    A list that a loop appends to cannot hold another such list, but it can hold an array."""
    # An empty list is turned too, since a loop's list looks empty on the first pass of tracing.
    if module is not np or (values and not lists.is_open(values)):
        return values
    model = lists.items_of(values).model if values else None
    holds_numbers = model is None or (type(model) is Kind and model.is_scalar)
    return current_flow().callee(np.array)(values) if holds_numbers else values


def _as_array(value: Any) -> Any:
    """Return a list that holds traced values as an array, and anything else as it is."""
    if lists.is_open(value):
        shape, zero = lists.joined_type(value, is_end_to_end=False)
        return current_flow().in_trace(sequences.stacked)(value, shape, zero)
    is_list = type(value) in (list, tuple) and has_tracer(value)
    return creation.FUNCTIONS[np.array](value) if is_list else value


def call_numpy(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call a function of NumPy's or SciPy's."""
    flow = current_flow()
    args = tuple(arg.copy() if type(arg) is FlatIterator else arg for arg in args)
    if args and lists.is_open(args[0]) and function in (np.concatenate, np.stack, np.vstack):
        return _joined(function, *args, **keywords)
    if function is np.lexsort and args and type(args[0]) is list:  # NumPy looks only into a tuple.
        args = tuple(args[0]), *args[1:]
    if (name := _public_name(function)) in LIBRARY and has_tracer((args, keywords)):
        return LIBRARY[name](*args, **keywords)
    if function not in _TAKE_LISTS:
        count = function.nin if type(function) is np.ufunc else 1
        args = *map(_with_open_values_joined, args[:count]), *args[count:]
    tracers = [leaf for leaf in leaves((args, keywords)) if isinstance(leaf, Tracer)]
    if not tracers:
        return creation.adopted(function(*args, **keywords), (args, keywords))
    if function in _FREQUENCIES:
        return tracers[0]._call(function.__name__, args, keywords)
    has_op = type(function) is np.ufunc or op_name(function)
    if unknown := [tracer for tracer in tracers if not tracer._is_known]:
        if type(function) is DISPATCHED and function not in _TAKE_LISTS:
            return unknown[0].__array_function__(function, (), args, keywords)
        if type(function) is FunctionType and (flow.is_in_numpy or function in flow.library):
            return flow.library.get(function, flow.in_trace(function))(*args, **keywords)
    elif not (has_op or type(function) is DISPATCHED):
        function = partial(on_known_numbers, function)
    try:
        result = function(*args, **keywords)
    except BadType as error:
        if NO_ARRAY in str(error):
            error.args = (f"{name} is not supported: {error}",)
        raise
    return result if has_op else creation.adopted(result, (args, keywords))


def _public_name(function: Any) -> str:
    """Return a name such as "scipy.fft.fft", without the inner modules, which change."""
    module, name = getattr(function, "__module__", None) or "", getattr(function, "__name__", "")
    return ".".join([*module.split(".")[:2], name])


def _with_open_values_joined(value: Any) -> Any:
    """Leave a list of sizes to NumPy, so that `np.prod(x.shape)` is a plain number."""
    is_known = not any(map(is_unknown, leaves(value)))
    return value if is_known and not lists.is_open(value) else _as_array(value)


def _joined(function: Any, arrays: Any, axis: Any = 0) -> Any:
    first = lists.item(arrays, 0)
    if function is np.stack or (function is np.vstack and np.ndim(first) < 2):
        stacked = _as_array(arrays)
        return (
            np.moveaxis(stacked, 0, axis)
            if stacked.ndim > 1 or function is np.stack
            else stacked[:, None]
        )
    if axis != 0 or not isinstance(first, Tracer):
        raise lists.unsupported("concatenating it along another axis than the first")
    shape, zero = lists.joined_type(arrays, is_end_to_end=True)
    return current_flow().in_trace(sequences.concatenated)(arrays, shape, zero)


def on_known_numbers(function: Any, /, *args: Any, **keywords: Any) -> Any:
    args, keywords = map_leaves(creation.plain, (args, keywords))
    return function(*args, **keywords)


def as_scalar_type(kind: type, /, *args: Any) -> Any:
    if args and (lists.is_open(args[0]) or has_tracer(args[0])):
        value = _as_array(args[0])
        if not (value._is_known and value._type.dtype.is_integer):
            return value.astype(kind, copy=False)
    return creation.adopted(kind(*args), args)


def _converting(function: Any, value: Any = (), /, *args: Any, **keywords: Any) -> Any:
    value = keywords.pop("object", keywords.pop("a", value))
    return creation.FUNCTIONS[function](
        _as_array(value) if lists.is_open(value) else value, *args, **keywords
    )


def call_method(method: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call a method of one of NumPy's own arrays, which would not notice a traced argument."""
    if method.__name__ in _LIKE_FUNCTIONS:
        args = tuple(map(_as_array, args))
        if has_tracer(args):
            return call_numpy(getattr(np, method.__name__), method.__self__, *args, **keywords)
    return creation.adopted(method(*args, **keywords), (method.__self__, args, keywords))


def call_vectorized(function: np.vectorize, /, *args: Any, **keywords: Any) -> Any:
    if not has_tracer(args) or keywords or function.signature or function.excluded:
        return function(*args, **keywords)
    arrays = call_numpy(np.broadcast_arrays, *args)
    dtype = function.otypes and function.otypes[0]
    return current_flow().in_trace(sequences.vectorized)(function.pyfunc, arrays, dtype)


def _errstate(**settings: Any) -> Any:
    if not {"raise", "call"}.isdisjoint(settings.values()):
        raise BadType("a kernel reports no floating-point error; test the result with np.isfinite")
    return np.errstate(**settings)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **creation.FUNCTIONS,
    **{each: partial(_converting, each) for each in (np.array, np.asarray, np.asanyarray)},
    np.errstate: _errstate,
}
