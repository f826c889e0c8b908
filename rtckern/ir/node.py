"""The one kind of node, and walking a graph of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any, TypeVar

from rtckern.ir.types import Type
from rtckern.ops.record import Op

Item = TypeVar("Item")

NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


class Node:
    """An op on earlier nodes. A builder merges equal ones, so nodes compare by identity."""

    __slots__ = ("args", "attrs", "op", "type")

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

    def __repr__(self) -> str:
        return f"<node {self.op.name}>"


def toposort(
    roots: Iterable[Item], args_of: Callable[[Item], Sequence[Item]] = attrgetter("args")
) -> list[Item]:
    """The roots and all that they depend on, each after its arguments. It does not recurse, so a
    graph may be as deep as it likes."""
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
