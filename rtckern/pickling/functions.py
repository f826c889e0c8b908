"""Pickle a fused function by value, so that a lambda pickles and nothing else is needed to load it.

cloudpickle does the work. This adds the user's ops, and code that another Python can load too.
"""

import io
import pickle
import pkgutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import cloudpickle

from rtckern.arrays.device_array import DEVICE_ARRAYS
from rtckern.ir.op import Op
from rtckern.op_functions import function_for
from rtckern.ops import VISIBLE
from rtckern.ops.stored import decode_value, encode_value
from rtckern.pickling.code import dump_code, load_code


class PickledFunction:
    """Stands for a function in a kernel's state. It loads as the function itself."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        try:
            _Pickler(file, getattr(self.function, "__module__", None)).dump(self.function)
        except (TypeError, pickle.PicklingError):
            # It refers to something like a lock or a file, so it goes by its name if it has one.
            if not (path := _importable_path(self.function)):
                raise
            return pkgutil.resolve_name, (path,)
        return load_function, (file.getvalue(), _user_ops_named_in(file.getvalue()))


def load_function(pickled: bytes, user_ops: Mapping[str, Any]) -> Callable[..., Any]:
    """Load a function, and define those of its ops that this process does not know."""
    for name, op in user_ops.items():
        VISIBLE.setdefault(name, decode_value(op))
    return pickle.loads(pickled)


def load_op_function(op: Any, name: str) -> Callable[..., Any]:
    return function_for(decode_value(op), name, DEVICE_ARRAYS)


def load_as_is(value: Any) -> Any:
    return value


class _Pickler(cloudpickle.Pickler):
    """Takes the functions of the `home` module by value. Its classes still go by name."""

    def __init__(self, file: io.BytesIO, home: str | None) -> None:
        super().__init__(file, protocol=5)
        self._home = home

    def reducer_override(self, obj: Any) -> Any:
        if type(obj) is CodeType:
            return load_code, dump_code(obj)
        if type(obj) is PickledFunction:  # that of a kernel which this function calls
            return load_as_is, (obj.function,)
        if type(obj) is FunctionType:
            op = getattr(getattr(obj, "__wrapped__", None), "op", None)
            if isinstance(op, Op):
                return load_op_function, (encode_value(op), obj.__name__)
            if obj.__module__ == self._home:
                obj = _copy_of(obj)  # cloudpickle cannot find a copy by its name
        return super().reducer_override(obj)


def _copy_of(function: FunctionType) -> FunctionType:
    copy = FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    for name in ("__name__", "__qualname__", "__doc__", "__kwdefaults__", "__dict__"):
        setattr(copy, name, getattr(function, name))
    return copy


def _importable_path(function: Any) -> str | None:
    """Return the name under which `pkgutil` finds a function. After `@fuse`, a kernel has it."""
    path = f"{getattr(function, '__module__', '')}:{getattr(function, '__qualname__', '')}"
    for candidate in (path, f"{path}.__wrapped__"):
        with suppress(ValueError, ImportError, AttributeError):
            if pkgutil.resolve_name(candidate) is function:
                return candidate
    return None


def _user_ops_named_in(pickled: bytes) -> dict[str, Any]:
    """Return the user's ops that a function may look up by name, and those of their derivatives."""
    unnamed = {name: op for name, op in VISIBLE.items() if op.custom}
    named: dict[str, Any] = {}
    texts = [pickled]
    while texts:
        text = texts.pop()
        for name in [name for name in unnamed if name.encode() in text]:
            op = unnamed.pop(name)
            named[name] = encode_value(op)
            texts.append(repr(op.custom).encode())
    return named
