"""The threads that run CPU kernels and feed host arrays to a GPU."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any


def core_count() -> int:
    return len(os.sched_getaffinity(0))


def run_all(tasks: Sequence[Callable[[], Any]]) -> None:
    """Run the tasks at once, the first on this thread. Returns only when none is left running."""
    futures = [_pool().submit(task) for task in tasks[1:]]
    try:
        tasks[0]()
    finally:
        wait(futures)
    for future in futures:
        future.result()


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(core_count(), thread_name_prefix="rtckern")


os.register_at_fork(after_in_child=_pool.cache_clear)  # a child has none of the threads
