"""Show on a terminal what a long first call is doing. A pipe or a file gets nothing."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rtckern.util.forking import reset_in_child
from rtckern.util.imports import imported

_PATIENCE_SECONDS = 1.0
_LONGEST_PAUSE_SECONDS = 0.5  # Tasks that follow each other so closely count as one wait.


class _Display:
    """One status line. It is erased when the last task ends, before the program prints again."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._tasks: list[str] = []
        self._started_at = self._ended_at = -_LONGEST_PAUSE_SECONDS
        self._timer: threading.Timer | None = None
        self._live: Any = None

    def begin(self, task: str) -> None:
        with self._lock:
            now = time.monotonic()
            if not self._tasks:
                if now - self._ended_at >= _LONGEST_PAUSE_SECONDS:
                    self._started_at = now
                delay = self._started_at + _PATIENCE_SECONDS - now
                self._timer = threading.Timer(delay, self._show)
                self._timer.daemon = True
                with suppress(RuntimeError):  # No thread may start at exit.
                    self._timer.start()
            self._tasks.append(task)

    def end(self, task: str) -> None:
        with self._lock:
            self._tasks.remove(task)
            if self._tasks:
                return
            self._ended_at = time.monotonic()
            if self._timer:
                self._timer.cancel()
            if self._live:
                self._live.stop()
            self._timer = self._live = None

    def __rich__(self) -> Any:
        *others, latest = self._tasks.copy() or [""]
        more = f" and {len(others)} more" if others else ""
        seconds = time.monotonic() - self._started_at
        return imported("rich.text").Text(f"rtckern is {latest}{more} ({seconds:.0f} s)")

    def _show(self) -> None:
        console = imported("rich.console").Console(stderr=True)
        with self._lock:
            if self._timer is threading.current_thread():
                redirects = {"redirect_stdout": False, "redirect_stderr": False}
                self._live = imported("rich.live").Live(
                    self, console=console, transient=True, **redirects
                )
                self._live.start(refresh=True)


_display = _Display()
reset_in_child(_display.__init__)  # type: ignore[misc]


@contextmanager
def showing(task: str) -> Iterator[None]:
    """`task` completes the words "rtckern is ..."."""
    if not _is_terminal():
        yield
        return
    _display.begin(task)
    try:
        yield
    finally:
        _display.end(task)


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # There is no such stream, or it has been closed.
        return False
