"""Prepare a case in a worker process.

This cannot be in `__main__.py`, since a spawned process does not import a package's main module.
"""

import os

from benchmarks.harness.trial import Trial
from benchmarks.tables import TABLES


def prepare_trial(run, job):
    """Look up a case by its table and its number, since its lambdas cannot be pickled."""
    name, number = job
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"  # The other cores have workers too.
    return Trial(TABLES[name], TABLES[name].cases(run.seed)[number], run)
