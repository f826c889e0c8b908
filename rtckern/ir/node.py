"""The one kind of node, and walking a graph of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any

from rtckern.ir.types import Type
from rtckern.ops.record import Op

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
    roots: Iterable[Node], args_of: Callable[[Node], Sequence[Node]] = attrgetter("args")
) -> list[Node]:
    """The roots and all that they depend on, each after its arguments. It does not recurse, so a
    graph may be as deep as it likes."""
    order = []
    seen = set()
    path: list[tuple[Any, Any]] = [(None, iter(roots))]
    while path:
        node, args = path[-1]
        for arg in args:
            if arg not in seen:
                seen.add(arg)
                path.append((arg, iter(args_of(arg))))
                break
        else:
            order.append(node)
            path.pop()
    return order[:-1]
