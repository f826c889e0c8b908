"""What stands in for Windows here: a process without the names that only POSIX has."""

import sys

import numpy as np

import rtckern as rk
from tests.support.helpers import refused, run_command

WITHOUT_POSIX = """
import _ctypes, os
for name in "fork register_at_fork sched_getaffinity getuid geteuid getgid killpg".split():
    delattr(os, name)
del _ctypes.dlclose

import cuda.bindings, numpy as np
from tests.support.fake_driver import FakeDriver

cuda.bindings.driver = fake = FakeDriver()
import rtckern as rk
from rtckern.util import workers
from rtckern.cli import main

x = rk.to_device(np.ones((9, 9), "f4"))
for _ in range(3):
    rk.fuse("x / sum(x, 1, keepdims=True)")(x)
assert len(fake.launches) == 3
assert workers.core_count() == os.cpu_count()
main(["info"])
"""


def test_the_import_and_the_gpu_path_need_nothing_of_posix(tmp_path):
    words = [sys.executable, "-c", WITHOUT_POSIX]
    done = run_command(words, RTCKERN_CACHE_DIR=tmp_path, RTCKERN_DEVICE=None, RTCKERN_ARCH=None)
    assert "cuda:0 is Fake" in done.stdout
    assert "1 entries" in done.stdout


def test_the_cpu_target_says_that_it_needs_linux(monkeypatch):
    kernel = rk.fuse("x + 1")
    monkeypatch.setattr(sys, "platform", "win32")
    with refused(RuntimeError, "the CPU target needs Linux"):
        kernel(np.ones(3), device="cpu")
