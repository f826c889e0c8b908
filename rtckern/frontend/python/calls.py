"""Choose what to call in the place of each function that rewritten code calls."""

import contextlib
import io
import os
import sys
import time
import weakref
from collections.abc import Callable
from datetime import date, datetime
from functools import partial, reduce
from itertools import starmap
from operator import attrgetter
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.flat import FlatIterator
from rtckern.frontend.frames import HOOKS
from rtckern.frontend.numpy_calls import op_name
from rtckern.frontend.python import (
    builtin_calls,
    creation,
    lists,
    numbers,
    objects,
    ownership,
    sequences,
)
from rtckern.frontend.python.counting import COUNTING
from rtckern.frontend.python.flow import current_flow
from rtckern.frontend.python.shadows import OUTLIVING_GENERATOR, unwatched
from rtckern.frontend.tracer import Tracer, has_tracer
from rtckern.util.pytree import leaves, map_leaves

_DISPATCHED = type(np.sum)
_FUNCTIONS = FunctionType, BuiltinFunctionType, _DISPATCHED, np.ufunc, type
_COMPILED_BY_CYTHON = "cython_function_or_method"  # each of its modules has a class of this name
_GROWING_METHODS = "append", "extend", "copy", "clear"
# These take a list of arrays, and not one array that may be written as a list.
_TAKE_LISTS = frozenset(
    getattr(np, name)
    for name in """block column_stack concatenate dstack hstack stack vstack select piecewise
        polyval choose ravel_multi_index histogramdd broadcast_shapes result_type""".split()
)
_OF_NUMBERS = "datetime", "decimal", "fractions", "statistics"  # modules that take no tracer
# These do not look into what they are given, or else ask for the frame that calls them.
_ONLY_HOLD = list, tuple, dict, str, setattr, SimpleNamespace, super, locals, globals, vars, eval
_RANDOM, _SEEDED = ("numpy.random", "random"), ("default_rng", "RandomState", "Random")
_CHANGING = (
    *attrgetter("time", "time_ns", "perf_counter", "monotonic", "process_time")(time),
    *(os.urandom, os.getenv, open, input, np.load, np.loadtxt, np.fromfile),
)


def callee(function: Any) -> Any:
    kind = type(function)
    if kind is FunctionType and HOOKS in function.__code__.co_freevars:
        return function
    is_bound = kind is MethodType or kind is BuiltinFunctionType
    if is_bound and (method := _for_method(function, function.__self__)) is not None:
        return method
    if kind is np.vectorize:
        return partial(_call_vectorized, function)
    if kind is partial:
        return partial(callee(function.func), *function.args, **function.keywords)
    if not (issubclass(kind, _FUNCTIONS) or kind.__name__ == _COMPILED_BY_CYTHON):
        if kind is weakref.ref:
            raise unwatched(function)
        call = getattr(kind, "__call__", None)  # noqa: B004  # it is wanted, and not only tested for
        is_users = type(call) is FunctionType and ownership.is_users(call)
        return MethodType(callee(call), function) if is_users else function
    if objects.has_constructor(function):
        return partial(objects.constructed, callee, function)
    if function in _REPLACED:
        return _REPLACED[function]
    if kind is FunctionType and ownership.is_users(function):
        return _shadow_of(function)
    return function if ownership.is_users(function) else _for_library(function)


def _for_library(function: Any) -> Any:
    module = getattr(function, "__module__", None) or ""
    owner, is_class = getattr(function, "__self__", None), isinstance(function, type)
    if getattr(function, "__name__", "") in _SEEDED and module.startswith(_RANDOM):
        return partial(_seeded, function)
    if is_class and issubclass(function, np.number | np.bool_):
        return partial(_as_scalar_type, function)
    if type(function) is np.ufunc or module.partition(".")[0] in ("numpy", "scipy"):
        return function if is_class else partial(_call_numpy, function)
    if module in _OF_NUMBERS:
        return partial(_on_known_numbers, function)
    is_joining = type(owner) is str and function.__name__ in ("format", "join")
    is_error = is_class and issubclass(function, BaseException)
    if function in _ONLY_HOLD or type(owner) in (list, dict) or is_joining or is_error:
        return function
    lists.closed(owner)
    is_pythons = module in sys.stdlib_module_names or type(function) is BuiltinFunctionType
    return partial(builtin_calls.on_closed_lists, function) if is_pythons else function


def counted(function: Any) -> Any:
    """Return the callee for a call in the head of a loop."""
    return (issubclass(type(function), type) and COUNTING.get(function)) or callee(function)


def _for_method(method: Any, owner: Any) -> Any:
    function = getattr(method, "__func__", None)
    if type(function) is FunctionType and ownership.is_users(function):
        return MethodType(callee(function), owner)
    if function in builtin_calls.LOGGING_METHODS:
        return partial(builtin_calls.each_run, method)
    if type(owner) is list and lists.is_open(owner) and method.__name__ not in _GROWING_METHODS:
        if method.__name__ != "pop":
            raise lists.unsupported(f"{method.__name__}()")
        return partial(lists.popped, owner)
    if type(owner) is np.ndarray:
        return partial(_call_method, method)
    if issubclass(type(owner), io.IOBase) and method.__name__ in ("write", "flush"):
        return partial(builtin_calls.each_run, method)
    is_clock = (owner is datetime or owner is date) and method.__name__ in ("now", "today")
    if is_clock or owner is os.environ or current_flow().shadows.is_unwatched(owner):
        return partial(_refuse_changing, method)
    if issubclass(type(owner), Tracer) or not ownership.is_generator_of_numbers(owner):
        return None
    is_global = any(
        getattr(module, method.__name__, None) == method for module in ownership.random_modules()
    )
    if is_global or current_flow().shadows.outlives_call(owner):
        raise BadType(OUTLIVING_GENERATOR)
    return partial(_call_numpy, method)


def _shadow_of(function: FunctionType) -> Any:
    if shadow := current_flow().shadows.of_function(function):
        return shadow
    if function.__code__.co_filename.startswith("<string>"):  # a dataclass has generated it
        return function
    raise BadType(
        f"{function.__qualname__} is reached in a way that cannot be watched for changes; refer to "
        "it by a name, an attribute or an item"
    )


def _as_scalar_type(kind: type, /, *args: Any) -> Any:
    if args and (lists.is_open(args[0]) or has_tracer(args[0])):
        value = _as_array(args[0])
        if not (value._is_known and value._type.dtype.is_integer):
            return value.astype(kind, copy=False)
    return creation.adopted(kind(*args), args)


def with_lists_closed(value: Any, is_key: bool) -> Any:
    """Put arrays in the place of the lists among an op's arguments whose lengths a run decides."""
    if lists.is_open(value):
        array = _as_array(value)
        return array.astype(np.intp) if is_key and array._type.dtype.is_integer else array
    if type(value) is tuple:
        return tuple(with_lists_closed(part, is_key) for part in value)
    return value


def _as_array(value: Any) -> Any:
    """Return a list that holds traced values as an array, and anything else as it is."""
    if lists.is_open(value):
        shape, zero = lists.joined_type(value, is_end_to_end=False)
        return current_flow().in_trace(sequences.stacked)(value, shape, zero)
    is_list = type(value) in (list, tuple) and has_tracer(value)
    return creation.FUNCTIONS[np.array](value) if is_list else value


def _converting(function: Any, value: Any = (), /, *args: Any, **keywords: Any) -> Any:
    value = keywords.pop("object", keywords.pop("a", value))
    return creation.FUNCTIONS[function](
        _as_array(value) if lists.is_open(value) else value, *args, **keywords
    )


def _call_numpy(function: Any, /, *args: Any, **keywords: Any) -> Any:
    """Call a function of NumPy's or SciPy's, also where it would not notice a tracer itself."""
    flow = current_flow()
    args = tuple(arg.copy() if type(arg) is FlatIterator else arg for arg in args)
    if args and lists.is_open(args[0]) and function in (np.concatenate, np.stack, np.vstack):
        return _joined(function, *args, **keywords)
    if function not in _TAKE_LISTS:
        count = function.nin if type(function) is np.ufunc else 1
        args = *map(_with_open_values_joined, args[:count]), *args[count:]
    tracers = [leaf for leaf in leaves((args, keywords)) if isinstance(leaf, Tracer)]
    if not tracers:
        return creation.adopted(function(*args, **keywords), (args, keywords))
    has_op = type(function) is np.ufunc or op_name(function)
    if unknown := [tracer for tracer in tracers if not tracer._is_known]:
        if type(function) is _DISPATCHED and function not in _TAKE_LISTS:
            return unknown[0].__array_function__(function, (), args, keywords)
        if type(function) is FunctionType and (flow.is_in_numpy or function in flow.library):
            return flow.library.get(function, flow.in_trace(function))(*args, **keywords)
    elif not (has_op or type(function) is _DISPATCHED):
        function = partial(_on_known_numbers, function)
    result = function(*args, **keywords)
    return result if has_op else creation.adopted(result, (args, keywords))


def _on_known_numbers(function: Any, /, *args: Any, **keywords: Any) -> Any:
    args, keywords = map_leaves(creation.plain, (args, keywords))
    return function(*args, **keywords)


def _with_callee_first(function: Any, first: Any, /, *args: Any) -> Any:
    """Call `map` or its like, which would call the function that it is given without our hooks."""
    return builtin_calls.on_closed_lists(function, first and callee(first), *args)


def _with_open_values_joined(value: Any) -> Any:
    """Leave a list of sizes to NumPy, so that `np.prod(x.shape)` is a plain number."""
    is_known = all(not isinstance(leaf, Tracer) or leaf._is_known for leaf in leaves(value))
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


def _call_vectorized(function: np.vectorize, /, *args: Any, **keywords: Any) -> Any:
    if not has_tracer(args) or keywords or function.signature or function.excluded:
        return function(*args, **keywords)
    arrays = _call_numpy(np.broadcast_arrays, *args)
    dtype = function.otypes and function.otypes[0]
    return current_flow().in_trace(sequences.vectorized)(function.pyfunc, arrays, dtype)


def _errstate(**settings: Any) -> Any:
    if not {"raise", "call"}.isdisjoint(settings.values()):
        raise BadType("a kernel reports no floating-point error; test the result with np.isfinite")
    return np.errstate(**settings)


def _call_method(method: Any, /, *args: Any, **keywords: Any) -> Any:
    return creation.adopted(method(*args, **keywords), (method.__self__, args, keywords))


def _seeded(make: Any, /, seed: Any = None, **keywords: Any) -> Any:
    if seed is None and not keywords:
        raise BadType(OUTLIVING_GENERATOR.replace("that outlives the call", "without a seed"))
    return make(int(seed) if isinstance(seed, Tracer) else seed, **keywords)


def _refuse_changing(function: Any, /, *args: Any, **keywords: Any) -> Any:
    raise BadType(
        f"{function.__name__}() may give something else on each call, but would run only once; "
        "call it outside the function, and pass its result in"
    )


@contextlib.contextmanager
def _suppress(*kinds: type[BaseException]) -> Any:
    try:
        yield
    except kinds as error:
        current_flow().let_through(error)


_REPLACED: dict[Any, Callable[..., Any]] = {
    **numbers.FUNCTIONS,
    **builtin_calls.FUNCTIONS,
    **creation.FUNCTIONS,
    **{each: partial(_converting, each) for each in (np.array, np.asarray, np.asanyarray)},
    **{each: partial(_refuse_changing, each) for each in _CHANGING},
    **{each: partial(_with_callee_first, each) for each in (map, filter, reduce, starmap)},
    contextlib.suppress: _suppress,
    np.errstate: _errstate,
}
