"""The test with which each public callable hands itself over to torch.compile.

It has to stand in the frame that has the operands, since Dynamo traces no frame without a tensor.
"""

import sys
from collections.abc import Callable
from typing import Any

from rtckern.util.imports import on_import

# Set once Dynamo loads. Traced code must not look in `sys.modules`: Dynamo would go through all of
# it, and fail if a module were loaded meanwhile.
_torch: Any = None


def _find_torch() -> None:
    global _torch
    _torch = sys.modules["torch"]


on_import("torch._dynamo", _find_torch)


def is_tracing() -> bool:
    return _torch is not None and _torch.compiler.is_dynamo_compiling()


def torch_compile() -> Any:
    """Return the module that Dynamo traces. Dynamo runs an import statement, but would trace
    `imported`."""
    from rtckern.interop.torch import compile as torch_compile  # noqa: PLC0415

    return torch_compile


def outside_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    return _torch.compiler.disable(function)
