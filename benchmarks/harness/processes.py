"""Let processes compile side by side, and then take the machine in turn."""

import itertools
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack

_prepared = []  # In a worker, this holds what `prepare` returned.


def _begin(prepare, job):
    _prepared.append(prepare(job))


def _finish():
    return _prepared.pop()()


def side_by_side(prepare, jobs, count):
    """Yield `prepare(job)()` for each job, from `count` processes.

    They all prepare a job at once. Then each calls what it has prepared, while the others rest."""
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = [stack.enter_context(ProcessPoolExecutor(1, context)) for _ in range(count)]
        remaining = iter(jobs)
        while wave := list(zip(workers, itertools.islice(remaining, count), strict=False)):
            for future in [worker.submit(_begin, prepare, job) for worker, job in wave]:
                future.result()
            for worker, _ in wave:
                yield worker.submit(_finish).result()
