"""A forked child inherits the locks that other threads hold, and nobody there releases them.

So a fork waits for compilers, templates and imports, which all take locks of their own.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class _Sections:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.running = 0

    def hold_off(self) -> None:
        self.changed.acquire()
        self.changed.wait_for(lambda: not self.running)


_register_at_fork = getattr(os, "register_at_fork", lambda **hooks: None)  # Windows has no fork
_sections = _Sections()
_register_at_fork(
    before=_sections.hold_off,
    after_in_parent=lambda: _sections.changed.release(),
    after_in_child=_sections.__init__,  # type: ignore[misc]
)


def reset_in_child(reset: Callable[[], object]) -> None:
    """Register a function that resets state which a forked child must not inherit."""
    _register_at_fork(after_in_child=reset)


@contextmanager
def no_fork() -> Iterator[None]:
    with _sections.changed:
        _sections.running += 1
    try:
        yield
    finally:
        with _sections.changed:
            _sections.running -= 1
            _sections.changed.notify_all()


class cached_property(Generic[T]):
    """Works like `functools.cached_property`, without the lock that it holds up to Python 3.11."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> T:
        if instance is None:
            return self  # type: ignore[return-value]
        value: T = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
