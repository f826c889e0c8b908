"""The threads that run CPU kernels and feed host arrays to a GPU."""

import functools
import os
import threading
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from queue import SimpleQueue

# Takes work from what all threads share until none is left, and yields after each short step.
Steps = Generator[None, None, None]


def core_count() -> int:
    return len(os.sched_getaffinity(0))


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
        job.stop()
    except BaseException:
        job.stop()
        raise
    if job.errors:
        raise job.errors.pop()


class _Job:
    def __init__(self, task: Callable[[], Steps], helpers: int) -> None:
        self.locks = [threading.Lock() for _ in range(helpers)]  # held while a helper works
        self.errors: list[BaseException] = []
        self._task: Callable[[], Steps] | None = task  # None once no step may start

    def run(self) -> None:
        if (task := self._task) is not None:
            with closing(task()) as steps:
                for _ in steps:
                    if self._task is None:
                        break

    def help(self, lock: threading.Lock) -> None:
        with lock:
            try:
                self.run()
            except BaseException as error:
                self._task = None
                self.errors.append(error)

    def stop(self) -> None:
        while True:
            try:
                self._task = None
                for lock in self.locks:
                    with lock:
                        pass
                return
            except BaseException as interrupt:  # raised once the wait is over
                self.errors.append(interrupt)


@functools.cache
def _queue() -> SimpleQueue[Callable[[], None]]:
    """Unlike an executor's threads, daemons still serve once the main thread has ended."""
    queue = SimpleQueue[Callable[[], None]]()
    with suppress(RuntimeError):  # none may start at exit, and then the caller does it all
        for _ in range(core_count()):
            threading.Thread(target=_serve, args=(queue,), name="rtckern", daemon=True).start()
    return queue


def _serve(queue: SimpleQueue[Callable[[], None]]) -> None:
    while True:
        queue.get()()


os.register_at_fork(after_in_child=_queue.cache_clear)  # a child has none of the threads
