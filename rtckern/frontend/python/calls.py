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
from types import (
    BuiltinFunctionType,
    FunctionType,
    MethodDescriptorType,
    MethodType,
    MethodWrapperType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.frames import HOOKS
from rtckern.frontend.python import (
    builtin_calls,
    lists,
    numbers,
    numpy_functions,
    objects,
    ownership,
)
from rtckern.frontend.python.counting import COUNTING
from rtckern.frontend.python.flow import before_looking_into, current_flow
from rtckern.frontend.python.shadows import OUTLIVING_GENERATOR, unwatched
from rtckern.frontend.tracer import Tracer

_FUNCTIONS = FunctionType, BuiltinFunctionType, numpy_functions.DISPATCHED, np.ufunc, type
# Each of Cython's modules has a class of the first name. scipy.fft's functions are of the second.
_COMPILED = "cython_function_or_method", "_Function"
_UNBOUND = MethodDescriptorType, WrapperDescriptorType  # such as `list.pop` and `list.__len__`
_GROWING_METHODS = "append", "extend", "copy", "clear"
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
    if kind in _UNBOUND and function.__objclass__ is not object:
        return partial(builtin_calls.on_closed_lists, function)
    if kind is MethodWrapperType:  # such as `rows.__len__`
        lists.closed(function.__self__)
    if kind is np.vectorize:
        return partial(numpy_functions.call_vectorized, function)
    if kind is partial:
        return partial(callee(function.func), *function.args, **function.keywords)
    if not (issubclass(kind, _FUNCTIONS) or kind.__name__ in _COMPILED):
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
        return partial(numpy_functions.as_scalar_type, function)
    if type(function) is np.ufunc or module.partition(".")[0] in ("numpy", "scipy"):
        return function if is_class else partial(numpy_functions.call_numpy, function)
    if module in _OF_NUMBERS:
        return partial(numpy_functions.on_known_numbers, function)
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
    before_looking_into(owner)
    function = getattr(method, "__func__", None)
    if type(function) is FunctionType and ownership.is_users(function):
        return MethodType(callee(function), owner)
    if function in builtin_calls.LOGGING_METHODS:
        return partial(builtin_calls.each_run, method)
    if type(owner) is list and lists.is_open(owner) and method.__name__ not in _GROWING_METHODS:
        if method.__name__ != "pop":
            raise lists.unsupported(f"{method.__name__}()")
        return partial(lists.popped, owner)
    if type(owner) is list and method.__name__ == "sort":
        return partial(builtin_calls.sort_list, owner)
    if type(owner) is np.ndarray:
        return partial(numpy_functions.call_method, method)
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
    return partial(numpy_functions.call_numpy, method)


def _shadow_of(function: FunctionType) -> Any:
    if shadow := current_flow().shadows.of_function(function):
        return shadow
    if function.__code__.co_filename.startswith("<string>"):  # a dataclass has generated it
        return function
    raise BadType(
        f"{function.__qualname__} is reached in a way that cannot be watched for changes; refer to "
        "it by a name, an attribute or an item"
    )


def _with_callee_first(function: Any, first: Any, /, *args: Any) -> Any:
    """Call `map` or its like, which would call the function that it is given without our hooks."""
    return builtin_calls.on_closed_lists(function, first and callee(first), *args)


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
    **numpy_functions.FUNCTIONS,
    **{each: partial(_refuse_changing, each) for each in _CHANGING},
    **{each: partial(_with_callee_first, each) for each in (map, filter, reduce, starmap)},
    contextlib.suppress: _suppress,
}
