"""Keeping torch.compile out: it cannot follow raw pointers, and has no need to follow a parser.

The two functions cannot be one. Dynamo does not trace a frame that holds no tensor, so the test
has to stand in a frame that has the operands.
"""

import sys
from collections.abc import Callable
from typing import Any


def is_tracing() -> bool:
    return "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling()


def untraced(function: Callable[..., Any]) -> Callable[..., Any]:
    return sys.modules["torch"].compiler.disable(function)
