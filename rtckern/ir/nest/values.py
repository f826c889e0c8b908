"""The leaves of a nest's values, and the few nodes that only a nest has."""

from collections.abc import Callable, Sequence

from rtckern.ir.dtypes import BOOL, INT64, DType
from rtckern.ir.graph import Builder
from rtckern.ir.linear import Linear
from rtckern.ir.nest.statements import Place
from rtckern.ir.node import Node, rewritten
from rtckern.ir.op import Op
from rtckern.ir.primitives import COMBINED, CONVERT, ELEMENT, INTEGER, NO_TERMS, NONNEGATIVE
from rtckern.ir.types import Type


def element(place: Place) -> Node:
    return Node(ELEMENT, (), {"place": place}, Type(place.buffer.dtype))


def integer(number: Linear) -> Node:
    return Node(INTEGER, (), {"number": number}, Type(INT64))


def nonnegative(number: Linear) -> Node:
    return Node(NONNEGATIVE, (), {"number": number}, Type(BOOL))


def combined(reduction: Op, total: Node, term: Node) -> Node:
    return Node(COMBINED, (total, term), {"reduction": reduction}, Type(total.type.dtype))


def reduction_in(value: Node) -> Op | None:
    """Return the reduction by which a value combines two others, if it does."""
    return value.attrs["reduction"] if value.op is COMBINED else None


def operation(op: Op, operand: DType, *args: Node, result: DType | None = None) -> Node:
    """Apply a pointwise op that computes in `operand`. That is also the result's default dtype."""
    return Node(op, args, {"operand": operand}, Type(result or operand))


def converted(value: Node, dtype: DType) -> Node:
    source = value.type.dtype
    is_same = source.compute == dtype.compute
    return value if is_same else operation(CONVERT, source, value, result=dtype)


def no_terms(reduction: Op, dtype: DType) -> Node:
    return Node(NO_TERMS, (), {"reduction": reduction}, Type(dtype))


def with_leaves(root: Node, change: Callable[[Node], Node]) -> Node:
    """Return a value with a function applied to each of its leaves."""
    return rewritten([root], lambda node, args: None if args else change(node))[0]


def merged(roots: Sequence[Node]) -> list[Node]:
    """Return the same values, with equal nodes merged into one."""
    builder = Builder()
    return rewritten(roots, lambda node, args: builder.add(node.op, args, node.attrs, node.type))
