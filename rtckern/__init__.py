"""Elementwise math on a GPU: NumPy's answers at the memory's speed, on any library's arrays."""

from typing import Any as _Any

from rtckern import cache
from rtckern import user_ops as _user_ops
from rtckern.api import apply, compile, list_ops, source
from rtckern.arrays.creation import default_device, empty, from_pointer, synchronize, to_device
from rtckern.arrays.device_array import DeviceArray
from rtckern.errors import CompileError, Error
from rtckern.errors import suggestion as _suggestion
from rtckern.kernel import Kernel, fuse
from rtckern.op_calls import function_for as _function_for
from rtckern.ops import VISIBLE as _VISIBLE
from rtckern.user_ops import define

__version__ = "0.1.0"

# Op functions are attributes too. `from rtckern import *` brings them all, so it shadows
# builtins such as abs, max and sum, as NumPy's once did.
__all__ = [
    "CompileError",
    "DeviceArray",
    "Error",
    "Kernel",
    "apply",
    "cache",
    "compile",
    "default_device",
    "define",
    "empty",
    "from_pointer",
    "fuse",
    "list_ops",
    "source",
    "synchronize",
    "to_device",
]
__all__ += sorted(_VISIBLE)  # noqa: PLE0605
globals().update({name: _function_for(op, name) for name, op in _VISIBLE.items()})


def __getattr__(name: str) -> _Any:
    """An op from `define`."""
    if name not in _user_ops.FUNCTIONS:
        raise AttributeError(f"rtckern has no {name!r}{_suggestion(name, __all__)}")
    return _user_ops.FUNCTIONS[name]
