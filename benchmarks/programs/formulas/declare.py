"""Declare a formula. Its parameters' annotations say what arrays it takes, in named sizes."""

import inspect
import math
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.programs.data import Data

_SPREAD = 0.12  # how far a seed moves a count from its nominal value


class Operand(NamedTuple):
    dims: str  # such as "batch 2*width 3"
    dtype: str
    draw: str  # the name of its distribution
    limit: str | float = 1  # a scale or, for indices, the size that they stay below

    def data(self, sizes):
        shape = tuple(size_of(dim, sizes) for dim in self.dims.split())
        if self.draw == "indices":
            return Data(shape, self.dtype, "uniform", 0, size_of(self.limit, sizes))
        if self.draw == "uniform":
            return Data(shape, self.dtype, "uniform", 0.05 * self.limit, 0.95 * self.limit)
        return Data(shape, self.dtype, self.draw, high=self.limit)


def size_of(text, sizes):
    return math.prod(int(word) if word.isdigit() else sizes[word] for word in text.split("*"))


def normal(dims, dtype="bfloat16", scale=1):
    return Operand(dims, dtype, "normal", scale)


def uniform(dims, dtype="float32", scale=1):
    """Declare numbers between 0 and `scale` that keep clear of both."""
    return Operand(dims, dtype, "uniform", scale)


def rising(dims):
    """Declare a sorted table of numbers from -1 to 1."""
    return Operand(dims, "float32", "rising")


def mask(dims):
    """Declare truth values, of which nine in ten hold."""
    return Operand(dims, "bool", "mask")


def indices(dims, below, dtype="int64"):
    return Operand(dims, dtype, "indices", below)


def permutation(dims):
    return Operand(dims, "int64", "permutation")


class Formula(NamedTuple):
    function: Callable  # of a namespace with NumPy's names, and then of the operands
    dims: dict  # a count, which a seed moves; or a tuple of real widths, of which it picks one
    gradients: tuple[str, ...]  # the operands that the backward pass is for
    is_all_pairs: bool  # whether arithmetic bounds it, so that the memory's floor says nothing

    @property
    def name(self):
        return self.function.__name__

    @property
    def operands(self):
        return inspect.get_annotations(self.function)

    def sizes(self, seed, most_count=math.inf):
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        sizes = {}
        for name, nominal in self.dims.items():
            if isinstance(nominal, tuple):
                sizes[name] = int(rng.choice(nominal))
            else:
                count = round(nominal * rng.uniform(1 - _SPREAD, 1 + _SPREAD))
                sizes[name] = min(count, most_count)
        return sizes

    def data(self, sizes):
        return [operand.data(sizes) for operand in self.operands.values()]


def formula(listing, *, gradients="", is_all_pairs=False, **dims):
    def declare(function):
        listing.append(Formula(function, dims, tuple(gradients.split()), is_all_pairs))
        return function

    return declare
