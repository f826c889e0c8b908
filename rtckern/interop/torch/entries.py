"""The public callables by name, since torch.compile's graphs can hold text but no object.

It compiles again when a name changes. So a name never changes its meaning.
"""

import itertools
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

ENTRIES: WeakValueDictionary[str, Callable[..., Any]] = WeakValueDictionary()

# The names of those that read text, which may name users' ops.
TEXT_READERS: dict[str, str] = {}

_numbers = itertools.count()


def register(entry: Callable[..., Any]) -> str:
    name = f"entry {next(_numbers)}"
    ENTRIES[name] = entry
    return name


def find_entry(name: str) -> Callable[..., Any]:
    """Find a callable by its name, which a dot and a method's name may follow."""
    entry, _, method = name.partition(".")
    return getattr(ENTRIES[entry], method) if method else ENTRIES[entry]


def register_text_readers(**entries: Callable[..., Any]) -> None:
    TEXT_READERS.update({key: register(entry) for key, entry in entries.items()})
