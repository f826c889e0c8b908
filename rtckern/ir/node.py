"""The graph has one kind of node, and `toposort` walks it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any, TypeVar

from rtckern.ir.op import Op
from rtckern.ir.primitives import CARRY, CONSTANT, LOOP
from rtckern.ir.types import Type

Item = TypeVar("Item")

NO_ATTRS: Mapping[str, Any] = MappingProxyType({})

_NO_CARRIES: frozenset["Node"] = frozenset()


class Node:
    """An op applied to earlier nodes. A builder merges equal ones, so nodes compare by identity.

    `carries` are the loop variables that it depends on. A node without any is outside all loops.
    """

    __slots__ = ("args", "attrs", "carries", "op", "type")

    type: Type  # None until it is inferred

    def __init__(
        self,
        op: Op,
        args: tuple["Node", ...] = (),
        attrs: Mapping[str, Any] = NO_ATTRS,
        type: Any = None,
    ) -> None:
        self.op = op
        self.args = args
        self.attrs = attrs
        self.type = type
        carries = _NO_CARRIES
        for arg in args:
            if arg.carries:
                carries = carries | arg.carries if carries else arg.carries
        if op is CARRY:
            carries |= {self}
        elif op is LOOP:
            carries = carries.difference(map(carry_under, args[1::2]))
        self.carries: frozenset[Node] = carries

    def __repr__(self) -> str:
        return f"<node {self.op.name}>"


def toposort(
    roots: Iterable[Item], args_of: Callable[[Item], Sequence[Item]] = attrgetter("args")
) -> list[Item]:
    """Return the roots and all that they depend on, each after its arguments. It does not recurse,
    so a graph may be as deep as it likes."""
    is_done: dict[Item, bool] = {}
    order = []
    waiting = [*roots][::-1]
    while waiting:
        item = waiting[-1]
        if item not in is_done:
            is_done[item] = False
            waiting += args_of(item)[::-1]
        elif not is_done[waiting.pop()]:
            is_done[item] = True
            order.append(item)
    return order


def is_constant(node: Node, number: int) -> bool:
    return node.op is CONSTANT and node.attrs["value"] == number


def carry_under(node: Node) -> Node:
    """Return the carry that a loop's argument stands for. Batching may have given it more axes."""
    while node.op is not CARRY:
        (node,) = node.args
    return node
