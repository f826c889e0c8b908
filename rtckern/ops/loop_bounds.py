"""Read a loop's exit tests, and how many steps they allow."""

from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.loops import LoopParts
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONSTANT
from rtckern.ops.core import ADD, LESS, LOGICAL_AND


def exit_tests(condition: Node) -> Sequence[Node]:
    """Return its parts in order. That of max_steps is first, as the user's may index by the
    step."""
    return condition.args[::-1] if condition.op is LOGICAL_AND else [condition]


class Counting(NamedTuple):
    """A loop's first exit test is `counter < end`, and each step adds one to the counter."""

    counter: Node
    end: Node


def counting_of(loop: Node) -> Counting | None:
    """Return a loop's counter and its end, if it counts by ones towards an end that stays fixed."""
    parts, test = LoopParts.of(loop), exit_tests(loop.args[0])[0]
    nexts = dict(zip(parts.carries, parts.nexts, strict=True))
    if test.op is not LESS or test.args[0] not in nexts:
        return None
    counter, end = test.args
    following = nexts[counter]
    if not (counter.type.dtype.is_integer and following.op is ADD and following.args[0] is counter):
        return None
    stride = following.args[1]
    is_by_ones = stride.op is CONSTANT and stride.attrs["value"] == 1
    return Counting(counter, end) if is_by_ones and end.carries.isdisjoint(nexts) else None


def most_steps(loop: Node) -> int | None:
    """Return a bound on a loop's steps, if it counts from a constant to a constant."""
    if (counting := counting_of(loop)) is None:
        return None
    start, end = counting.counter.args[0], counting.end
    if start.op is not CONSTANT or end.op is not CONSTANT:
        return None
    return max(int(end.attrs["value"]) - int(start.attrs["value"]), 0)
