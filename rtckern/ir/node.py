"""The graph has one kind of node, and `toposort` walks it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from operator import attrgetter
from types import MappingProxyType
from typing import Any, TypeVar

from rtckern.ir.lines import Line
from rtckern.ir.op import Op
from rtckern.ir.primitives import CARRY, CONSTANT, LOOP
from rtckern.ir.types import Type

Item = TypeVar("Item")

NO_ATTRS: Mapping[str, Any] = MappingProxyType({})

_NO_CARRIES: frozenset["Node"] = frozenset()


class Node:
    """An op applied to earlier nodes. A builder merges equal ones, so nodes compare by identity.

    `carries` are the loop variables that it depends on. A node without any is outside all loops.
    `line` is where the user wrote it, or what it was made from. Only messages and profiles read it.
    """

    __slots__ = ("args", "attrs", "carries", "line", "op", "type")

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
        self.line: Line | None = None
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


def rewritten(
    roots: Sequence[Node],
    rule: Callable[[Node, tuple[Node, ...]], Node | None],
    add: Callable[..., Node] = Node,
) -> list[Node]:
    """Return a graph's roots once a rule has seen each node, in order, with its new arguments.

    Where the rule gives None the node stays, or is made again by `add` if its arguments changed."""
    copies: dict[Node, Node] = {}
    for node in toposort(roots):
        args = tuple([copies[arg] for arg in node.args])
        if (new := rule(node, args)) is None:
            new = node if args == node.args else add(node.op, args, node.attrs, node.type)
        give_line(node.line, new)
        copies[node] = new
    return [copies[root] for root in roots]


def give_line(line: Line | None, result: Node) -> None:
    """Give a line to a new node, and to all that was made for it and has none yet."""
    waiting = [result] if line else []
    while waiting:
        node = waiting.pop()
        if node.args and not node.line:
            node.line = line
            waiting += node.args


def pass_lines_on(copies: Mapping[Node, Node]) -> None:
    """Give each node's line to what a pass has put in its place. They must be listed in order."""
    for old, new in copies.items():
        give_line(old.line, new)


def lines_of(nodes: Iterable[Node]) -> tuple[Line, ...]:
    """Return the lines that compute some nodes. A leaf's tells only where it was first used."""
    return tuple(sorted({node.line for node in nodes if node.line and node.args}))


def is_constant(node: Node, number: int) -> bool:
    return node.op is CONSTANT and node.attrs["value"] == number


def carry_under(node: Node) -> Node:
    """Return the carry that a loop's argument stands for. Batching may have given it more axes."""
    while node.op is not CARRY:
        (node,) = node.args
    return node
