"""Choose each op's math by the precision that its users need."""

from collections.abc import Callable, Sequence

from rtckern.ir.dtypes import FLOAT32, FLOAT64
from rtckern.ir.node import Node
from rtckern.ir.op import Kind
from rtckern.ir.primitives import CONVERT, ROUND, STORE
from rtckern.ops.core import GRADIENT_SUM


def with_cheaper_math(order: Sequence[Node]) -> Sequence[Node]:
    reduced = _dependents(order, lambda node: node.op.kind is Kind.REDUCTION)
    choices = {
        node: "float64" for node in reduced if node.op.float64 and node.type.dtype is FLOAT64
    }
    for name, nodes in (("relaxed", _relaxed(order, reduced)), ("quick", _quick(order))):
        choices |= {node: name for node in nodes if node.attrs["operand"].widened is FLOAT32}
    if not choices:
        return order
    copies: dict[Node, Node] = {}
    for node in order:
        attrs = {**node.attrs, "math": choices[node]} if node in choices else node.attrs
        copies[node] = Node(node.op, tuple([copies[arg] for arg in node.args]), attrs, node.type)
    return list(copies.values())


def _quick(order: Sequence[Node]) -> list[Node]:
    """Return the ops with quick code of whose results only narrow floats are made.

    Quick code is off by a few parts in 100,000. Products and selections keep that error small;
    a subtraction, a comparison or another function could amplify it, so those get exact operands.
    """
    candidates = [node for node in order if node.op.quick]
    exact: set[Node] = set()
    for node in reversed(order if candidates else ()):
        if node.op is ROUND or (node.op is STORE and node.type.dtype.is_narrow):
            continue
        if node in exact or not _carries_error(node):
            exact.update(node.args)
    return [node for node in candidates if node not in exact]


def _relaxed(order: Sequence[Node], reduced: set[Node]) -> list[Node]:
    """Return the `reduced` nodes with relaxed code that reach only 16-bit floats and gradients'
    sums.

    Relaxed code is off by about as much as a sum is. An op that is exact otherwise uses it only if
    its last operand comes of a float sum, whose last bits are left open in any case.
    """
    if not reduced:
        return []
    summed = _dependents(order, lambda node: node.op.rounds and node.type.dtype.kind == "f")
    wide: set[Node] = set()
    for node in reversed(order):
        dtype = node.type.dtype
        if node.op in (ROUND, STORE):
            needs_more = (dtype.kind, dtype.itemsize) != ("f", 2)
        else:
            needs_more = node in wide or dtype.kind != "f"
        if needs_more and node.op is not GRADIENT_SUM:
            wide.update(node.args)
    return [
        node
        for node in reduced - wide
        if node.op.relaxed and (not node.op.is_exact or node.args[-1] in summed)
    ]


def _dependents(order: Sequence[Node], is_source: Callable[[Node], bool]) -> set[Node]:
    dependents: set[Node] = set()
    for node in order:
        if is_source(node) or (dependents and not dependents.isdisjoint(node.args)):
            dependents.add(node)
    return dependents


def _carries_error(node: Node) -> bool:
    return node.type.dtype.kind == "f" if node.op is CONVERT else node.op.carries_error
