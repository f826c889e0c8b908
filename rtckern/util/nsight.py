"""Name each call for Nsight, as an NVTX range. Without that tool, a call pays nothing for it."""

import importlib.util
import os
from collections.abc import Callable
from typing import Any

from rtckern.util.imports import imported

# NVIDIA's profilers set this for the program that they start.
IS_WATCHING = "NVTX_INJECTION64_PATH" in os.environ and bool(importlib.util.find_spec("nvtx"))


def in_range(name: str, function: Callable[..., Any], *args: Any) -> Any:
    with imported("nvtx").annotate(name, domain="rtckern"):
        return function(*args)
