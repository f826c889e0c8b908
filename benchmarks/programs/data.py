"""Describe a random operand, and draw it."""

import math
from typing import NamedTuple


class Data(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    distribution: str
    low: float = 0
    high: float = 1  # For a normal distribution, this is the standard deviation.

    def draw(self, generator):
        """Return a tensor on the generator's device."""
        import torch

        dtype = getattr(torch, self.dtype)
        source = {"generator": generator, "device": generator.device}
        precise = torch.promote_types(dtype, torch.float32)
        match self.distribution:
            case "normal":
                values = torch.randn(self.shape, dtype=precise, **source).mul_(self.high)
            case "uniform" if dtype.is_floating_point or dtype.is_complex:
                values = torch.rand(self.shape, dtype=precise, **source)
                values.mul_(self.high - self.low).add_(self.low)
            case "uniform":
                values = torch.randint(self.low, self.high, self.shape, dtype=dtype, **source)
            case "rising":
                values = torch.linspace(-1, 1, *self.shape, device=generator.device) ** 3
            case "mask":
                values = torch.rand(self.shape, **source) < 0.9
            case "permutation":
                values = torch.randperm(math.prod(self.shape), **source).reshape(self.shape)
        return values.to(dtype)


def normal(dtype, *shapes):
    return [Data(shape, dtype, "normal") for shape in shapes]


def uniform(dtype, *shapes, low=0, high=1):
    return [Data(shape, dtype, "uniform", low, high) for shape in shapes]


def permutation(*shape):
    return [Data(shape, "int64", "permutation")]
