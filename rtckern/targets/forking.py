"""A fork waits for compiles in other threads: the child would inherit their locks, held."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager


class _Compiles:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.running = 0

    def hold_off(self) -> None:
        self.changed.acquire()
        self.changed.wait_for(lambda: not self.running)


_compiles = _Compiles()
os.register_at_fork(
    before=_compiles.hold_off,
    after_in_parent=lambda: _compiles.changed.release(),
    after_in_child=_compiles.__init__,  # type: ignore[misc]
)


@contextmanager
def no_fork() -> Iterator[None]:
    with _compiles.changed:
        _compiles.running += 1
    try:
        yield
    finally:
        with _compiles.changed:
            _compiles.running -= 1
            _compiles.changed.notify_all()
