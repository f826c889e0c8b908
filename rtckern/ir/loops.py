"""Loops in a graph. A node is *inside* a loop if it depends on one of that loop's carries.

So a loop's body is no object of its own, and whatever does not change in it is outside by itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.node import Node, carry_under, toposort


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

    def inside(self) -> list[Node]:
        """Return the carries and the nodes that depend on them, in order."""
        carries = set(self.carries)

        def dependent(nodes: Sequence[Node]) -> list[Node]:
            return [node for node in nodes if not carries.isdisjoint(node.carries)]

        return toposort(dependent(self.args), lambda node: dependent(node.args))


def is_inside(node: Node, loop: Node) -> bool:
    """Tell whether a node that a loop needs may change from one of its steps to the next."""
    return not node.carries <= loop.carries
