"""Keep all that captured graphs use alive until CUDA has destroyed them."""

import ctypes
import threading
from typing import Any

from rtckern.targets.base import Block
from rtckern.targets.cuda.driver import bindings, call

_NO_DESTRUCTOR_SYNC, _MOVE_REFERENCE = 1, 1


def _python_function(name: str, result: Any, *parameters: Any) -> Any:
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


# CUDA calls a destructor on a thread of its own, perhaps after Python has ended. Releasing one of
# the interpreter's plain locks is a C function that is safe there.
_new_lock = _python_function("PyThread_allocate_lock", ctypes.c_void_p)
_acquire = _python_function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
_free_lock = _python_function("PyThread_free_lock", None, ctypes.c_void_p)
_RELEASE_LOCK = ctypes.cast(ctypes.pythonapi.PyThread_release_lock, ctypes.c_void_p).value


class _Graph:
    """A captured graph. Its lock is held until it, its copies and its executables are all gone."""

    def __init__(self, handle: Any) -> None:
        self.kept: dict[int, Any] = {}
        self.lock = _new_lock()
        _acquire(self.lock, 0)
        destructor = bindings().CUhostFn(_RELEASE_LOCK)
        user_object = call("cuUserObjectCreate", self.lock, destructor, 1, _NO_DESTRUCTOR_SYNC)
        call("cuGraphRetainUserObject", handle, user_object, 1, _MOVE_REFERENCE)


class Holdings:
    """All that a graph of rtckern's own uses. Its launches run one by one, so they share their
    workspaces."""

    def __init__(self) -> None:
        self.kept: list[Any] = []
        self.workspaces: list[Block] = []


class Graphs:
    """The graphs that have captured some of a GPU's launches, by the numbers of their captures."""

    def __init__(self) -> None:
        self._graphs: dict[int, _Graph] = {}
        self._lock = threading.RLock()
        self.own: dict[int, Holdings] = {}  # by the stream on which each is being built

    def keep(self, stream: int, *used: Any) -> None:
        """Keep objects alive for the graph that `stream` is being captured into."""
        if holdings := self.own.get(stream):
            holdings.kept += used
            return
        _, capture, handle, *_ = call("cuStreamGetCaptureInfo", stream)
        with self._lock:
            if int(capture) not in self._graphs:
                self.drop_destroyed()
                self._graphs[int(capture)] = _Graph(handle)
            self._graphs[int(capture)].kept |= {id(value): value for value in used}

    def drop_destroyed(self) -> None:
        with self._lock:
            for capture, graph in list(self._graphs.items()):
                if _acquire(graph.lock, 0):
                    _free_lock(self._graphs.pop(capture).lock)
