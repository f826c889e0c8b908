"""Guess the values of a nest's integers. A guess may decide how a nest runs, but not its result."""

import math
from collections.abc import Iterable

from rtckern.ir.linear import Linear, Symbol, upper_bound
from rtckern.ir.nest.queries import nodes_in, places_of
from rtckern.ir.nest.statements import Buffer, Statement
from rtckern.ir.node import Node

_USUAL_TRIPS = 100  # of a loop without a count
_USUAL_LENGTH = 16  # of a range that comes from data, such as a sparse matrix's row
_COSTLY_OP = 20  # A division or an exponential counts as this many additions.
_OPS_FOR_AN_ADDRESS = 3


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


def operations(statement: Statement) -> float:
    """Count the instructions of a statement's own value, roughly."""
    in_memory = [place for place in places_of(statement) if not place.buffer.is_register]
    return sum(map(_weight, nodes_in(statement))) + _OPS_FOR_AN_ADDRESS * len(in_memory)


def _weight(node: Node) -> float:
    if not node.args:
        return 0
    is_cheap = not (node.op.code or node.op.custom) or node.op.is_cheap
    return (1 if is_cheap else _COSTLY_OP) * (3 if node.type.dtype.kind == "c" else 1)


def _middle(counter: Symbol) -> float:
    return max(usual(counter.count) - 1, 0) / 2
