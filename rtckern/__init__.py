"""Array math on a GPU: NumPy's answers at the memory's speed, on any library's arrays.

The public names are those in `__all__`, with `complex`, those of `linalg`, `cache.info` and
`cache.clear`.
"""

from typing import TYPE_CHECKING

from rtckern import cache, functions, linalg, ops, user_ops
from rtckern.api import (
    apply,
    associative_scan,
    compile,
    explain,
    explain_torch,
    list_ops,
    profile,
    source,
)
from rtckern.arrays.creation import (
    default_device,
    empty,
    from_pointer,
    release_memory,
    synchronize,
    to_device,
)
from rtckern.arrays.device_array import DeviceArray
from rtckern.config import VERSION as __version__
from rtckern.errors import CompileError, Error
from rtckern.frontend.loops import fori_loop, while_loop
from rtckern.functions import *  # noqa: F403
from rtckern.functions import complex as complex
from rtckern.interop import registration as _registration
from rtckern.kernel import Kernel, fuse
from rtckern.user_ops import define

__all__ = [
    "CompileError",
    "DeviceArray",
    "Error",
    "Kernel",
    "__version__",
    "apply",
    "associative_scan",
    "cache",
    "compile",
    "default_device",
    "define",
    "empty",
    "explain",
    "explain_torch",
    "fori_loop",
    "from_pointer",
    "fuse",
    "linalg",
    "list_ops",
    "profile",
    "release_memory",
    "source",
    "synchronize",
    "to_device",
    "while_loop",
]
__all__ += functions.__all__

_registration.register_libraries()

if not TYPE_CHECKING:  # or type checkers would accept any name

    def __getattr__(name):
        """Look up an op that was added with `define`."""
        if name not in ops.VISIBLE:
            raise AttributeError(f"rtckern has no {name!r}{ops.hint_for(name, __all__)}")
        return user_ops.function_of(ops.VISIBLE[name])
