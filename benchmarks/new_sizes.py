"""What a size's first call costs the host, for functions that index. It needs no GPU."""

import statistics
import time

import numpy as np

import rtckern as rk
from benchmarks import index_functions as plain
from benchmarks.contenders import is_installed, with_namespace
from benchmarks.timing import Row

_ROW_COUNTS = range(100, 300)

# Each has the shapes of its operands, after the row count. They are small, so that kernels are too.
_CASES = {
    "RoPE": (plain.rope, [(4, 16), (1, 16), (1, 16)]),
    "Jacobi step": (plain.jacobi, [(32,), (32,)]),
    "Sobel after pad": (plain.sobel, [(32,)]),
    "2 x 2 max pool": (plain.max_pool, [(8, 8)]),
    "lattice-Boltzmann step": (plain.lattice_cells, [(8, 9)]),
}


def _libraries():
    """Yield the name of each library that is installed, and a function that moves arrays to it."""
    device = rk.default_device()
    yield "DeviceArray", rk.to_device
    yield "NumPy", np.asarray
    if is_installed("torch"):
        import torch

        yield "torch", lambda array: torch.from_numpy(array).to(device)
    if is_installed("cupy") and device != "cpu":
        import cupy

        yield "CuPy", cupy.asarray
    if is_installed("jax"):
        import jax

        yield "JAX", lambda array: jax.device_put(array).block_until_ready()


def _microseconds(kernel, arrays):
    start = time.perf_counter()
    kernel(*arrays)
    return 1e6 * (time.perf_counter() - start)


def _extra(kernel, shapes, place):
    """Return the median of how much longer a size's first call takes than its third."""
    extras = []
    for count in _ROW_COUNTS:
        # Each call has arrays of its own, so that only their size is new to the first.
        calls = [[place(np.ones((count, *shape), "f4")) for shape in shapes] for _ in range(3)]
        first, _, third = (_microseconds(kernel, arrays) for arrays in calls)
        extras.append(first - third)
    return statistics.median(extras)


def new_sizes(run):
    for name, (function, shapes) in _CASES.items():
        row = Row(name)
        for library, place in _libraries():
            # The Jacobi step assigns, and JAX's arrays cannot be written.
            if function is not plain.jacobi or library != "JAX":
                row.times[library] = _extra(rk.fuse(with_namespace(function, np)), shapes, place)
        yield row
