"""Guess the values of a nest's integers. A guess may decide how a nest runs, but not its result."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rtckern.ir.linear import Linear, Symbol, upper_bound
from rtckern.ir.nest.queries import nodes_in, places_of, walk
from rtckern.ir.nest.rewrites import with_bodies
from rtckern.ir.nest.statements import Body, Buffer, For, Statement
from rtckern.ir.node import Node

_USUAL_TRIPS = 100  # of a loop without a count, or with a free one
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


def usual_trips(loop: For) -> float:
    """Return a loop's usual count. A free one is ignored, so that a new one compiles nothing."""
    return _USUAL_TRIPS if loop.origin and loop.origin.has_free_count else usual(loop.count)


def with_free_counts(versions: Sequence[Body]) -> list[Body]:
    """Mark the loops that run in order in every version of a nest, and index nothing."""
    loops = [loop for body in versions for loop in walk(body) if isinstance(loop, For)]
    tied = {loop.origin.line for loop in loops if loop.origin and not _may_be_free(loop)}

    def marked(statement: Statement) -> Statement:
        statement = with_bodies(statement, lambda body: map(marked, body))
        if isinstance(statement, For) and statement.origin and statement.origin.line not in tied:
            return replace(statement, origin=statement.origin._replace(has_free_count=True))
        return statement

    return [tuple(map(marked, body)) for body in versions]


def _may_be_free(loop: For) -> bool:
    if loop.is_parallel or not loop.count or not loop.count.terms or loop.count.symbols:
        return False
    inner = list(walk(loop.body))
    counts = (each.count for each in inner if isinstance(each, For) and each.count)
    places = (place for statement in inner for place in places_of(statement))
    symbols = (*(count.symbols for count in counts), *(place.symbols for place in places))
    return not any(loop.counter in each for each in symbols)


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
