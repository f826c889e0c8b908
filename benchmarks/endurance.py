"""Long runs: memory must stay flat."""

import argparse
import gc
import multiprocessing
import random
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np

import rtckern as rk
from benchmarks.harness.timing import resident_bytes
from rtckern.targets.cuda.driver import call
from rtckern.targets.cuda.gpu import gpus_in_use

_SLACK_MIB = 24  # of growth over the second half of a run
_DISTINCT_SHAPES = 20_000  # several times what a kernel remembers
_DISTINCT_PROGRAMS = 50


def _memory(options):
    """The process's resident memory, and what the driver counts as used on its GPUs, in MiB."""
    gc.collect()
    rk.synchronize()
    resident, used = resident_bytes(), 0
    for gpu in gpus_in_use():
        with gpu.context.current():
            free, total = call("cuMemGetInfo")
        used += gpu.pool.idle_bytes if options.shared_gpu else total - free
    return np.array([resident, used]) / 2**20


def _stays_flat(name, count, step, options):
    readings = []
    for half in (range(count // 2), range(count // 2, count)):
        for number in half:
            step(number)
        readings.append(_memory(options))
    growth = readings[1] - readings[0]
    is_flat = bool((growth < _SLACK_MIB).all())
    print(f"{count:,} {name}: {'flat' if is_flat else 'GROWING'}")
    for when, memory in zip(("half way", "at the end"), readings, strict=True):
        print(f"  {when}: host {memory[0]:.1f} MiB, GPU {memory[1]:.1f} MiB")
    return is_flat


def _relaxed(x, steps, rate):
    for _ in range(steps):
        x[1:] += rate * (x[:-1] - x[1:])
    return {"total": x.sum() if x[0] > 0.5 else x.max()}


def _compile(number, arch):
    rk.compile(f"x + {number}", "float32", arch=arch)


def _precompile(count, arch):
    """In processes, so that the compiles take seconds and leave nothing in this one."""
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        list(pool.map(partial(_compile, arch=arch), range(count), chunksize=16))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.endurance", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--kernels", type=int, default=4000)
    parser.add_argument("--programs", type=int, default=10_000, help="with a loop and a branch")
    parser.add_argument("--distinct", type=int, default=4000, help="sources among the kernels")
    parser.add_argument("--shared-gpu", action="store_true", help="count only our own pool there")
    options = parser.parse_args()
    x, kernel, sizes = rk.uniform(_DISTINCT_SHAPES), rk.fuse("x * s + 1"), random.Random(0)
    view = x

    def one_call(number):
        nonlocal view
        view = view if number % 20 else x[: sizes.randrange(_DISTINCT_SHAPES)]
        kernel(view, number / 7)

    def one_kernel(number):
        rk.fuse(f"x + {number % options.distinct}")(x)

    def one_program(number):
        """Each is traced and planned anew, and then thrown away."""
        rk.fuse(partial(_relaxed, rate=0.5 / (1 + number % _DISTINCT_PROGRAMS)))(x[:100].copy(), 40)

    flat = [_stays_flat("calls", options.calls, one_call, options)]
    if gpus_in_use():
        _precompile(min(options.distinct, options.kernels), rk.compile("exp", x).arch)
    flat.append(_stays_flat("kernels", options.kernels, one_kernel, options))
    flat.append(_stays_flat("programs", options.programs, one_program, options))
    sys.exit(not all(flat))


if __name__ == "__main__":
    main()
