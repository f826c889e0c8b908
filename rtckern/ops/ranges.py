"""Bound the values of a node, from its constants and its dtypes. NaN is left out of account."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import CONSTANT

_DEPTH = 256  # nodes that one question looks at, which keeps a graph's many questions linear


class Range(NamedTuple):
    low: Any
    high: Any

    def holds(self, other: "Range") -> bool:
        return self.low <= other.low and other.high <= self.high


def range_of(root: Node) -> Range:
    seen: set[Node] = set()

    def needed(node: Node) -> tuple[Node, ...]:
        is_open = node.op.name in _RULES and len(seen) < _DEPTH and node.type.dtype.kind in "biuf"
        seen.add(node)
        return node.args if is_open else ()

    ranges: dict[Node, Range] = {}
    for node in toposort([root], needed):
        whole = ranges[node] = _range_of_dtype(node)
        if node.op is CONSTANT and node.type.dtype.kind in "biuf":
            value = node.attrs["value"]
            value = float(value) if node.type.dtype.kind == "f" else int(value)
            ranges[node] = Range(value, value) if value == value else whole
        elif node.op.name in _RULES and all(arg in ranges for arg in node.args):
            narrower = _RULES[node.op.name](node, *map(ranges.__getitem__, node.args))
            if narrower and whole.holds(narrower):  # or else an integer may wrap around
                ranges[node] = narrower
    return ranges[root]


def _range_of_dtype(node: Node) -> Range:
    dtype = node.type.dtype
    if dtype.is_integer and not node.type.is_host:
        return Range(*dtype.bounds)
    return Range(0, 1) if dtype.kind == "b" else Range(-math.inf, math.inf)


def _are_integers(node: Node) -> bool:
    return all(value.type.dtype.kind in "biu" for value in (node, *node.args))


def _sum(node: Node, a: Range, b: Range) -> Range:
    return Range(a.low + b.low, a.high + b.high)


def _difference(node: Node, a: Range, b: Range) -> Range:
    return Range(a.low - b.high, a.high - b.low)


def _product(node: Node, a: Range, b: Range) -> Range | None:
    if node.args[0] is node.args[1] and node.type.dtype.kind == "f":
        return Range(0, math.inf)
    if not (_are_integers(node) and all(map(math.isfinite, (*a, *b)))):
        return None
    corners = [x * y for x in a for y in b]
    return Range(min(corners), max(corners))


def _quotient(node: Node, a: Range, b: Range) -> Range | None:
    is_by_constant = 0 < b.low == b.high < math.inf
    return Range(a.low / b.low, a.high / b.low) if is_by_constant else None


def _larger(node: Node, a: Range, b: Range) -> Range:
    return Range(max(a.low, b.low), max(a.high, b.high))


def _smaller(node: Node, a: Range, b: Range) -> Range:
    return Range(min(a.low, b.low), min(a.high, b.high))


def _either(node: Node, *choices: Range) -> Range:
    return reduce(lambda a, b: Range(min(a.low, b.low), max(a.high, b.high)), choices)


def _masked(node: Node, *operands: Range) -> Range | None:
    ends = [operand.high for operand in operands if operand.low >= 0]
    return Range(0, min(ends)) if ends else None


def _shifted_right(node: Node, a: Range, by: Range) -> Range | None:
    is_plain = a.low >= 0 and by.low >= 0 and math.isfinite(a.high)
    return Range(0, a.high >> by.low) if is_plain else None


def _remainder(node: Node, a: Range, b: Range) -> Range | None:
    return Range(0, b.high - 1) if _are_integers(node) and b.low > 0 else None


def _converted(node: Node, x: Range, *others: Range) -> Range | None:
    return x if _are_integers(node) else None


_RULES: dict[str, Callable[..., Range | None]] = {
    "add": _sum,
    "sub": _difference,
    "mul": _product,
    "div": _quotient,
    "mod": _remainder,
    "bitwise_and": _masked,
    "bitwise_right_shift": _shifted_right,
    "exp": lambda node, x: Range(0, math.inf),
    "abs": lambda node, x: Range(0, math.inf) if node.type.dtype.kind == "f" else None,
    "where": lambda node, condition, a, b: _either(node, a, b),
    "update": _either,
    "clip": lambda node, x, low, high: _smaller(node, _larger(node, x, low), high),
    **dict.fromkeys(("max", "clip_below"), _larger),
    **dict.fromkeys(("min", "clip_above"), _smaller),
    **dict.fromkeys(("cast", "convert"), _converted),
    **dict.fromkeys(("broadcast", "reshape_to", "view"), lambda node, x: x),
}
