"""The threads that run CPU kernels and feed host arrays to a GPU."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from itertools import chain
from queue import SimpleQueue

from rtckern.util.forking import reset_in_child

# Takes work from what all threads share until none is left, and yields after each short step.
Steps = Generator[None, None, None]

# ctypes releases the GIL around any call, so the cheapest function will do.
_let_others_run = ctypes.CFUNCTYPE(ctypes.c_int)(("Py_IsInitialized", ctypes.pythonapi))


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):  # Windows lacks it
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_together(task: Callable[[], Steps], threads: int) -> None:
    """Run `task` on this thread and on others. They write to memory that the caller may free, so
    all have stopped before this returns or raises, even on an interrupt."""
    if threads <= 1:
        with closing(task()) as steps:
            for _ in steps:
                pass
        return
    job = _Job(task, threads - 1)
    try:
        for lock in job.locks:
            _queue().put(functools.partial(job.help, lock))
        job.run()
        job.join()
    finally:
        # A second interrupt could come at any Python call or loop, so here there is neither.
        job.task = None
        all(job.polls)
    if job.errors:
        raise job.errors.pop()


class _Job:
    def __init__(self, task: Callable[[], Steps], helpers: int) -> None:
        self.task: Callable[[], Steps] | None = task  # None once no step may start
        self.locks = [threading.Lock() for _ in range(helpers)]  # held while a helper works
        self.errors: list[BaseException] = []
        # This iterator ends when no helper works. Unlike a wait for a lock, it runs no signal
        # handler.
        is_working = chain(*(iter(lock.locked, False) for lock in self.locks))
        self.polls = zip(is_working, iter(_let_others_run, None), strict=False)

    def run(self) -> None:
        if (task := self.task) is not None:
            with closing(task()) as steps:
                for _ in steps:
                    if self.task is None:
                        break

    def help(self, lock: threading.Lock) -> None:
        with lock:
            try:
                self.run()
            except BaseException as error:
                self.task = None
                self.errors.append(error)

    def join(self) -> None:
        self.task = None
        for lock in self.locks:
            with lock:
                pass


@functools.cache
def _queue() -> SimpleQueue[Callable[[], None]]:
    """Start the workers and return their queue. They are daemons, because an executor's threads
    stop serving once the main thread has ended."""
    queue = SimpleQueue[Callable[[], None]]()
    # No thread may start at exit, and the caller then does all the work.
    with suppress(RuntimeError):
        for _ in range(core_count()):
            threading.Thread(target=_serve, args=(queue,), name="rtckern", daemon=True).start()
    return queue


def _serve(queue: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        queue.get()()


reset_in_child(_queue.cache_clear)  # a child has none of the threads
