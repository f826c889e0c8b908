"""Loops in a graph. A node is *inside* a loop if it depends on one of that loop's carries.

So a loop's body is no object of its own, and whatever does not change in it is outside by itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.node import Node, carry_under, toposort
from rtckern.ir.primitives import CONSTANT


class LoopParts(NamedTuple):
    """A loop's arguments. The user's carries come first."""

    condition: Node
    carries: Sequence[Node]
    nexts: Sequence[Node]

    @classmethod
    def of(cls, loop: Node) -> "LoopParts":
        return cls(loop.args[0], [carry_under(arg) for arg in loop.args[1::2]], loop.args[2::2])

    @property
    def args(self) -> tuple[Node, ...]:
        pairs = zip(self.carries, self.nexts, strict=True)
        return self.condition, *(node for pair in pairs for node in pair)

    def extended(self, carries: Sequence[Node], nexts: Sequence[Node]) -> "LoopParts":
        return LoopParts(self.condition, [*self.carries, *carries], [*self.nexts, *nexts])

    @property
    def tests(self) -> Sequence[Node]:
        """Return its exit tests in order.

        The test of max_steps comes first, since the user's condition may index by the step."""
        condition = self.condition
        return condition.args[::-1] if condition.op.name == "logical_and" else [condition]

    def most_steps(self) -> int | None:
        """Return a bound on its steps, if it counts by ones from a constant to a constant."""
        test, nexts = self.tests[0], dict(zip(self.carries, self.nexts, strict=True))
        if test.op.name != "less" or (counter := test.args[0]) not in nexts:
            return None
        following = nexts[counter]
        is_counting = following.op.name == "add" and following.args[0] is counter
        if not (counter.type.dtype.is_integer and is_counting):
            return None
        numbers = counter.args[0], test.args[1], following.args[1]
        if any(number.op is not CONSTANT for number in numbers):
            return None
        start, end, stride = (int(number.attrs["value"]) for number in numbers)
        return max(end - start, 0) if stride == 1 else None

    def inside(self) -> list[Node]:
        """Return the carries and the nodes that depend on them, in order."""
        carries = set(self.carries)

        def dependent(nodes: Sequence[Node]) -> list[Node]:
            return [node for node in nodes if not carries.isdisjoint(node.carries)]

        return toposort(dependent(self.args), lambda node: dependent(node.args))


def is_inside(node: Node, loop: Node) -> bool:
    """Tell whether a node that a loop needs may change from one of its steps to the next."""
    return not node.carries <= loop.carries
