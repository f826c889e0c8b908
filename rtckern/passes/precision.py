"""Choose each op's math by the precision that its users need."""

from collections.abc import Sequence

from rtckern.dtypes import FLOAT32
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONVERT, ROUND, STORE


def with_quick_math(order: Sequence[Node]) -> Sequence[Node]:
    """Use an op's quick code where only a narrow float is made from its result.

    Quick code is off by a few parts in 100,000. Products and selections keep that error small;
    a subtraction, a comparison or another function could amplify it, so those get exact operands.
    """
    if not any(node.op.quick for node in order):
        return order
    exact: set[Node] = set()
    for node in reversed(order):
        if node.op is ROUND or (node.op is STORE and node.type.dtype.is_narrow):
            continue
        if node in exact or not _carries_error(node):
            exact.update(node.args)
    copies: dict[Node, Node] = {}
    for node in order:
        is_quick = node.op.quick and node not in exact and node.attrs["operand"].widened is FLOAT32
        attrs = {**node.attrs, "is_quick": True} if is_quick else node.attrs
        copies[node] = Node(node.op, tuple([copies[arg] for arg in node.args]), attrs, node.type)
    return list(copies.values())


def _carries_error(node: Node) -> bool:
    return node.type.dtype.kind == "f" if node.op is CONVERT else node.op.carries_error
