"""NumPy's functions on a DeviceArray run as on any other object, and say so if they copy it."""

from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np

from rtckern.notices import warn_once
from rtckern.ops import PUBLIC
from rtckern.ops.operators import numpy_name
from rtckern.shapes import is_sequence

_Class = TypeVar("_Class", bound=type)
_running: ContextVar[Callable[..., Any] | None] = ContextVar("rtckern_numpy", default=None)


class ArrayFunction:
    """Only the class has it, which is where NumPy looks. xarray and Dask look at the instance, and
    would take an array that had it for one that has all of NumPy's functions."""

    def __get__(self, instance: Any, owner: type) -> Callable[..., Any]:
        if instance is not None:
            raise AttributeError("__array_function__")
        return _run


class _Hidden:
    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, instance: Any, owner: type) -> Any:
        if _running.get():
            raise AttributeError(self._method.__name__)
        return self._method.__get__(instance, owner)


def hiding(methods: type) -> Callable[[_Class], _Class]:
    """Keeps those methods from NumPy's functions. np.var would call `var`, and programs count on
    NumPy's own result from it."""

    def decorate(cls: _Class) -> _Class:
        for name in vars(methods):
            if not name.startswith("_"):
                setattr(cls, name, _Hidden(getattr(cls, name)))
        return cls

    return decorate


def note_copy() -> None:
    if function := _running.get():
        name = numpy_name(function)
        advice = f"rk.{name} stays on the device" if name in PUBLIC else "call to_numpy() first"
        warn_once(
            f"np.{function.__name__} copies a DeviceArray to the host and works there; {advice}"
        )


def _run(
    array: Any, function: Callable[..., Any], types: Collection[type], args: Any, keywords: Any
) -> Any:
    """What would run if a DeviceArray had no such method."""
    others = tuple(it for it in types if it is not type(array))
    candidates = (it for it in _arguments((*args, *keywords.values())) if type(it) in others)
    token = _running.set(_running.get() or function)
    try:
        for other in candidates if others else [np.empty(0)]:
            result = other.__array_function__(function, others, args, keywords)
            if result is not NotImplemented:
                return result
        return NotImplemented
    finally:
        _running.reset(token)


def _arguments(nested: Any) -> Iterator[Any]:
    for item in nested:
        yield from _arguments(item) if is_sequence(item) else [item]
