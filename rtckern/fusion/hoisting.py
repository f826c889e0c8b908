"""Find the values that are worth a small launch of their own, before the loop that needs them.

Rotary angles are the same for every head, and a table of biases for every image. Inlined, their
sines and gathers would be done again for each.
"""

import math
from collections.abc import Sequence

from rtckern.fusion.budget import can_be_stored
from rtckern.ir.node import Node
from rtckern.ir.op import ALONG_ROWS, Kind
from rtckern.ir.primitives import GATHER, RANDOM, ROUTINE

_LEAST_REPEATS = 16  # so that a value's buffer adds little to the traffic
_LEAST_ELEMENTS = 1 << 24  # of the loop, so that one more launch adds little to its time


def worth_hoisting(order: Sequence[Node]) -> set[Node]:
    """Return the slow values that are broadcast widely. One that is the same all along a row is
    left out, since the loops compute that once for a vector or for the row."""
    slow, hoisted = set[Node](), set[Node]()
    for node in order:
        if node.op.kind in ALONG_ROWS or node.op is ROUTINE:
            continue
        slow_args = slow.intersection(node.args)
        if node.op.kind is Kind.POINTWISE:
            slow_args = {arg for arg in slow_args if arg.type.shape[-1:] not in ((), (1,))}
            hoisted.update(arg for arg in slow_args if _is_repeated(arg, node))
        if _is_slow(node) or slow_args - hoisted:
            slow.add(node)
    return hoisted


def _is_slow(node: Node) -> bool:
    is_function = node.op.kind is Kind.POINTWISE and not (node.op.is_cheap or node.op.is_exact)
    return node.op is GATHER or (is_function and node.op is not RANDOM)


def _is_repeated(value: Node, user: Node) -> bool:
    shape, loop = value.type.shape, user.type.shape
    if shape == loop or not can_be_stored(value):
        return False
    return math.prod(loop) >= _LEAST_ELEMENTS and (
        math.prod(loop) >= _LEAST_REPEATS * math.prod(shape)
    )
