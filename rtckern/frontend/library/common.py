"""What the library's functions share."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rtckern.frontend.python import creation
from rtckern.frontend.python.flow import current_flow
from rtckern.frontend.tracer import as_tracer

Functions = dict[Callable[..., Any], Callable[..., Any]]


def standing_for(functions: Functions, home: Any = np) -> Callable[[Any], Any]:
    """Make a decorator that puts a function in the place of NumPy's of the same name."""

    def declare(function: Any) -> Any:
        functions[getattr(home, function.__name__)] = function
        return function

    return declare


def array(value: Any, dtype: Any = None) -> Any:
    """Return anything that NumPy takes for an array as a traced one."""
    made = creation.FUNCTIONS[np.asarray](value, dtype)
    return as_tracer(current_flow().trace, made)


def op(name: str, *args: Any, **keywords: Any) -> Any:
    return as_tracer(current_flow().trace, 0)._call(name, args, keywords)


def require(condition: Any, error: Exception) -> None:
    current_flow().require(condition, error)
