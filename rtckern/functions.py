"""Every built-in op as a function. Type checkers read functions.pyi, which is generated."""

import builtins
from collections.abc import Callable
from typing import Any

from rtckern.arrays.device_array import OWN
from rtckern.dispatch.op_calls import function_for
from rtckern.ops import PUBLIC

# `import *` must not take a builtin away from a program that was written before the op.
__all__ = sorted(  # noqa: PLE0605
    name for name, op in PUBLIC.items() if not (op.is_newer and hasattr(builtins, name))
)


def __getattr__(name: str) -> Callable[..., Any]:
    """Each is made when it is first named, so that the import does not grow with the table."""
    if name not in PUBLIC:
        raise AttributeError(name)
    return globals().setdefault(name, function_for(PUBLIC[name], name, OWN))
