"""Tell the user's code and objects from those of Python and of the array libraries.

The user's are rewritten, and their state is guarded. A library's functions are called as they are,
and taken never to change.
"""

import enum
import functools
import logging
import os
import random
import sys
import sysconfig
import weakref
from contextvars import ContextVar
from types import FunctionType, MappingProxyType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from rtckern.util.imports import is_instance
from rtckern.util.parts import is_collection, is_plain_class

_ARRAY_LIBRARIES = frozenset(
    """rtckern numpy scipy ml_dtypes torch jax jaxlib cupy cupyx dask numba pandas xarray
    matplotlib cuda tqdm pytest _pytest""".split()
)
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
_ARRAY_PROTOCOLS = "__array__", "__dlpack__", "__cuda_array_interface__", "__array_interface__"
_SEE_THROUGH = weakref.ref, MappingProxyType, ContextVar  # hashable, but what they show may change
NUMBERS = bool, int, float, complex


@functools.lru_cache(maxsize=1024)
def is_library_module(name: Any) -> bool:
    package = str(name).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in _ARRAY_LIBRARIES
    # The user may well have a wave.py or a signal.py.
    file = getattr(sys.modules.get(package), "__file__", None)
    return file is None or (file.startswith(_STANDARD_LIBRARY) and "-packages" not in file)


def is_users(value: Any) -> bool:
    """Tell whether a function, a class or a module is the user's."""
    if type(value) is FunctionType:
        return not is_library_module(value.__globals__.get("__name__"))
    if issubclass(type(value), ModuleType):
        return not is_library_module(value.__name__)
    return issubclass(type(value), type) and not is_library_module(value.__module__)


def is_number(value: Any) -> bool:
    return type(value) in NUMBERS or (
        issubclass(type(value), np.generic)
        and not issubclass(type(value), np.character | np.datetime64)
    )


def is_array(value: Any) -> bool:
    kind = type(value)
    return not issubclass(kind, np.generic | type) and any(
        hasattr(kind, protocol) for protocol in _ARRAY_PROTOCOLS
    )


def is_generator_of_numbers(value: Any) -> bool:
    return isinstance(value, random.Random) or any(
        is_instance(value, "numpy.random", name) for name in ("Generator", "RandomState")
    )


def has_parts(value: Any) -> bool:
    """Tell whether it is a collection, or an object that is nothing but its attributes."""
    kind: type = type(value)
    return _is_open_class(kind) and (is_collection(value) or not is_array(value))


@functools.lru_cache(maxsize=1024)
def _is_open_class(kind: type) -> bool:
    # A copy of an object that has `__del__` would release what the real one still needs.
    if hasattr(kind, "__del__"):
        return False
    if issubclass(kind, tuple | list | dict):
        return True
    if not is_plain_class(kind) or issubclass(kind, enum.Enum | logging.Logger):
        return False
    package = kind.__module__.partition(".")[0]
    is_namespace = kind is SimpleNamespace or (package, kind.__name__) == ("argparse", "Namespace")
    return is_namespace or is_users(kind) or kind.__module__.startswith(("torch.nn.", "scipy."))


def is_immutable(value: Any) -> bool:
    """Tell whether a value that has no parts can be taken never to change."""
    kind: Any = type(value)
    if kind in _SEE_THROUGH or (hasattr(kind, "__del__") and is_users(kind)):
        return False
    has_own_hash = kind.__hash__ is not None and kind.__hash__ is not object.__hash__
    return (
        has_own_hash
        or value is None
        or value is ...
        or kind in (object, slice)
        or issubclass(kind, type | ModuleType | FunctionType | np.ufunc | logging.Logger)
        or kind.__module__.partition(".")[0] in ("rtckern", "torch", "jax", "jaxlib", "typing")
        or (callable(value) and hasattr(value, "__name__"))
    )


def random_modules() -> list[ModuleType]:
    """Return the modules whose functions draw from a generator of the whole process."""
    return [sys.modules[name] for name in ("random", "numpy.random") if name in sys.modules]
