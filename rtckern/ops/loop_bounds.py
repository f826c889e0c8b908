"""Read a loop's exit tests, and how many steps they allow."""

from collections.abc import Sequence

from rtckern.ir.loops import LoopParts
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONSTANT
from rtckern.ops.core import ADD, LESS, LOGICAL_AND


def exit_tests(condition: Node) -> Sequence[Node]:
    """Return its parts in order. That of max_steps is first, as the user's may index by the
    step."""
    return condition.args[::-1] if condition.op is LOGICAL_AND else [condition]


def most_steps(loop: Node) -> int | None:
    """Return a bound on a loop's steps, if it counts by ones from a constant to a constant."""
    parts, test = LoopParts.of(loop), exit_tests(loop.args[0])[0]
    nexts = dict(zip(parts.carries, parts.nexts, strict=True))
    if test.op is not LESS or (counter := test.args[0]) not in nexts:
        return None
    following = nexts[counter]
    if not (counter.type.dtype.is_integer and following.op is ADD and following.args[0] is counter):
        return None
    numbers = counter.args[0], test.args[1], following.args[1]
    if any(number.op is not CONSTANT for number in numbers):
        return None
    start, end, stride = (int(number.attrs["value"]) for number in numbers)
    return max(end - start, 0) if stride == 1 else None
