"""The other libraries load on first use, so that the tables can be read without them."""

import importlib.util

from rtckern.util.imports import LazyModule

cupy, jax, torch = map(LazyModule, ("cupy", "jax", "torch"))


def is_installed(module):
    return importlib.util.find_spec(module) is not None
