"""Guess the values of a nest's integers. A guess may decide how a nest runs, but not its result."""

import math
from collections.abc import Iterable

from rtckern.ir.linear import Linear, Symbol, upper_bound
from rtckern.ir.nest.statements import Buffer

_USUAL_TRIPS = 100  # of a loop without a count
_USUAL_LENGTH = 16  # of a range that comes from data, such as a sparse matrix's row


def usual(number: Linear | None) -> float:
    """Return the usual value of a count or a size."""
    if number is None:
        return _USUAL_TRIPS
    if all(symbol.is_counter for symbol in number.symbols):
        return max(number.example(_middle), 0)
    return min(most(number), _USUAL_LENGTH)


def usual_size(shape: Iterable[Linear]) -> float:
    return math.prod(map(usual, shape))


def bytes_of(buffers: Iterable[Buffer]) -> float:
    return sum(usual_size(buffer.shape) * buffer.dtype.itemsize for buffer in buffers)


def most(number: Linear | None) -> float:
    """Return the greatest value that a count or a size can have in the call that is planned."""
    bound = number and upper_bound(number)
    return max(bound.example(_middle), 0) if bound else math.inf


def _middle(counter: Symbol) -> float:
    return max(usual(counter.count) - 1, 0) / 2
