"""Loops in a graph without regions: a node is *inside* a loop if it depends on one of its carries.

So a loop's body is no object of its own, and what does not change in it is outside by itself.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.node import Node
from rtckern.ir.primitives import CARRY, LOOP

_NONE: frozenset[Node] = frozenset()


class Parts(NamedTuple):
    """A loop's arguments. The user's carries come first."""

    condition: Node
    carries: Sequence[Node]
    nexts: Sequence[Node]

    @classmethod
    def of(cls, loop: Node) -> "Parts":
        return cls(loop.args[0], [_carry_in(it) for it in loop.args[1::2]], loop.args[2::2])

    @property
    def args(self) -> tuple[Node, ...]:
        pairs = zip(self.carries, self.nexts, strict=True)
        return self.condition, *(it for pair in pairs for it in pair)

    def extended(self, carries: Sequence[Node], nexts: Sequence[Node]) -> "Parts":
        return Parts(self.condition, [*self.carries, *carries], [*self.nexts, *nexts])

    def inside(self, free: Mapping[Node, frozenset[Node]]) -> list[Node]:
        """Of those in `free`: the nodes that depend on its carries, without those themselves."""
        own = set(self.carries)
        return [it for it, carries in free.items() if not (it in own or own.isdisjoint(carries))]


def free_carries(order: Iterable[Node]) -> dict[Node, frozenset[Node]]:
    """The nodes that are inside loops, in order, each with the carries that it depends on."""
    free: dict[Node, frozenset[Node]] = {}
    for node in order:
        if not (free or node.op is CARRY):
            continue
        found = _NONE.union(*[free[arg] for arg in node.args if arg in free])
        if node.op is CARRY:
            found |= {node}
        elif node.op is LOOP:
            found = found.difference(Parts.of(node).carries)
        if found:
            free[node] = found
    return free


def _carry_in(node: Node) -> Node:
    """Batching may have given it more axes."""
    while node.op is not CARRY:
        (node,) = node.args
    return node
