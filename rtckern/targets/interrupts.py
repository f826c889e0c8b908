"""Ctrl-C ends the loops that run on a device.

Python runs a signal's handler only when the main thread comes back from C, which it never does
while it waits for an endless kernel. So a thread learns of the signal through Python's wakeup
socket, and tells the loops to stop.
"""

import os
import select
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import suppress

from rtckern.util.forking import reset_in_child

EndLoops = Callable[[], None]

_loop_enders: dict[EndLoops, None] = {}  # one for each device that has run a loop


class _Watcher:
    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        self._reader.setblocking(False)
        self._writer.setblocking(False)
        self._lock = threading.Lock()
        self._other_listener = -1
        threading.Thread(target=self._watch, name="rtckern interrupts", daemon=True).start()

    def listen(self) -> None:
        """Start to listen. There is only one wakeup socket, so signals go on to an event loop that
        had it."""
        previous = signal.set_wakeup_fd(self._writer.fileno(), warn_on_full_buffer=False)
        if previous != self._writer.fileno():
            self._other_listener = previous

    def stop_listening(self) -> None:
        if (current := signal.set_wakeup_fd(self._other_listener)) != self._writer.fileno():
            signal.set_wakeup_fd(current)

    def handle_signals(self) -> None:
        with self._lock, suppress(BlockingIOError):
            signals = self._reader.recv(4096)
            if self._other_listener >= 0:
                with suppress(OSError):
                    os.write(self._other_listener, signals)
            # A program with a handler of its own may want to finish its step.
            is_keyboard_interrupt = signal.getsignal(signal.SIGINT) is signal.default_int_handler
            if signal.SIGINT in signals and is_keyboard_interrupt:
                for end_loops in list(_loop_enders):
                    end_loops()

    def _watch(self) -> None:
        while True:
            select.select([self._reader], [], [])
            self.handle_signals()


_watcher: _Watcher | None = None


def watch(end_loops: EndLoops | None = None) -> None:
    """Have `end_loops` called on Ctrl-C. Python lets only the main thread start to listen."""
    global _watcher
    if end_loops:
        _loop_enders[end_loops] = None
    if threading.current_thread() is threading.main_thread():
        with suppress(RuntimeError):  # no thread can start while Python exits
            _watcher = _watcher or _Watcher()
            _watcher.listen()


def settle() -> None:
    """Wait until an interrupt has been dealt with, so that it cannot end a later call's loops."""
    if _watcher:
        _watcher.handle_signals()


def _watch_in_child() -> None:
    global _watcher
    if _watcher:
        _watcher.stop_listening()
        _watcher = None
        watch()


reset_in_child(_watch_in_child)
