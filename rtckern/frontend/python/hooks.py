"""All that rewritten code calls, by the names that `rewrite.py` uses."""

import sys
from types import ModuleType
from typing import Any

from rtckern.frontend.python import objects, sequences
from rtckern.frontend.python.branches import (
    Chain,
    Frame,
    both,
    branch,
    chained,
    chosen,
    either,
    negated,
    raise_if,
    raised,
)
from rtckern.frontend.python.builtin_calls import formatted, is_in, is_same
from rtckern.frontend.python.calls import callee, counted
from rtckern.frontend.python.flow import Try, before_looking_into, before_updating, current_flow
from rtckern.frontend.python.lists import closed
from rtckern.frontend.python.loops import Loop
from rtckern.frontend.python.numpy_functions import as_row
from rtckern.frontend.python.shadows import unwatched
from rtckern.frontend.python.subscripts import indexed

__all__ = [
    "Chain", "Frame", "Loop", "Try", "as_row", "before_updating", "both", "branch", "callee",
    "caught", "chained", "chosen", "closed", "collected", "counted", "either", "formatted",
    "holder", "indexed", "is_in", "is_not_in", "is_other", "is_same", "negated", "raise_if",
    "raised",
]  # fmt: skip


def caught() -> None:
    """Begin a handler of the user's."""
    if error := sys.exception():
        current_flow().let_through(error)


def collected(items: Any, values_for: Any) -> list[Any]:
    return current_flow().in_trace(sequences.collected)(items, values_for)


def holder(value: Any) -> Any:
    if type(value) is ModuleType and current_flow().shadows.is_unwatched(value):
        raise unwatched(value)
    before_looking_into(value)
    return objects.with_properties(callee, value)


def is_other(first: Any, second: Any) -> Any:
    return negated(is_same(first, second))


def is_not_in(value: Any, container: Any) -> Any:
    return negated(is_in(value, container))
