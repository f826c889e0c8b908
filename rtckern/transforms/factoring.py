"""Take what comes of a reduction out of a gradient's sum: `sum(g * x / s)` is `sum(g * x) / s`.

The sum then no longer waits for that reduction, so a norm's backward needs one or two passes over a
row where it would need four. Only the backward pass's own additions are opened. The user's stay
whole, since `sum(x - mean)` as a difference of sums would cancel.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from rtckern.ir.graph import Builder
from rtckern.ir.node import Node, is_constant, toposort
from rtckern.ir.op import Op
from rtckern.ir.primitives import BROADCAST
from rtckern.ir.shapes import padded
from rtckern.ops.core import ADD, CAST_LIKE, DIV, GRADIENT_SUM, MUL, NEGATION

_MOST_TERMS = 4
_MOST_FACTORS = 32


class _Term(NamedTuple):
    """Stands for `inside`, with each op of `outside` applied to it in turn."""

    inside: Node | None  # None stands for 1
    outside: tuple[tuple[Op, tuple[Node, ...]], ...] = ()


def factored_sum(
    builder: Builder,
    value: Node,
    axes: Sequence[int],
    *,
    additions: Collection[Node],
    reduced: Collection[Node],
    known: Mapping[Node, Node],
) -> Node | None:
    """Return the sum of `value` over `axes`, or None if none of the nodes in `reduced` can be taken
    out. `additions` are those that may be opened, and `known` has some terms' sums."""
    terms = _Factoring(builder, value, axes, additions).terms()
    factors = (other for term in terms for _, others in term.outside for other in others)
    if not (
        any(factor in reduced for factor in factors) or any(term.inside in known for term in terms)
    ):
        return None
    settings = {"axis": tuple(axes), "keepdims": True, "dtype": value.type.dtype}
    totals = []
    for inside, outside in terms:
        whole = inside or builder.call(CAST_LIKE, [builder.constant(1), value])
        whole = builder.call(BROADCAST, [whole], shape=value.type.shape)
        total = known.get(whole) or builder.call(GRADIENT_SUM, [whole], **settings)
        for op, others in outside:
            total = builder.call(op, [total, *others])
        totals.append(total)
    return reduce(lambda a, b: builder.call(ADD, [a, b]), totals)


def is_constant_along(node: Node, axes: Sequence[int], rank: int) -> bool:
    shape = padded(node.type.shape, rank)
    return all(shape[axis] == 1 for axis in axes)


class _Factoring:
    def __init__(
        self, builder: Builder, value: Node, axes: Sequence[int], additions: Collection[Node]
    ) -> None:
        self._builder = builder
        self._value = value
        self._axes = axes
        self._additions = additions

    def terms(self) -> list[_Term]:
        depths, terms_of = {self._value: 0}, dict[Node, list[_Term]]()

        def parts(node: Node) -> Sequence[Node]:
            args = node.args if depths[node] < _MOST_FACTORS and self._opens(node) else ()
            depths.update((arg, depths[node] + 1) for arg in args if arg not in depths)
            return args

        for node in toposort([self._value], parts):
            terms = self._combined(node, [terms_of[arg] for arg in parts(node)])
            is_short = all(len(term.outside) <= _MOST_FACTORS for term in terms)
            terms_of[node] = terms if is_short and len(terms) <= _MOST_TERMS else [_Term(node)]
        return terms_of[self._value]

    def _opens(self, node: Node) -> bool:
        """Tell whether to look inside a node. Operands of another precision stay inside, or the
        product of the rest would have that precision."""
        is_linear = node.op in (MUL, NEGATION, BROADCAST) or node in self._additions
        is_linear |= node.op is DIV and self._is_factor(node.args[1])
        dtype = self._value.type.dtype.widened
        is_alike = all(arg.type.is_weak or arg.type.dtype.widened is dtype for arg in node.args)
        return is_linear and is_alike and not self._is_factor(node)

    def _is_factor(self, node: Node) -> bool:
        return is_constant_along(node, self._axes, len(self._value.type.shape))

    def _combined(self, node: Node, args: list[list[_Term]]) -> list[_Term]:
        if not args:
            factor = _Term(None, () if is_constant(node, 1) else ((MUL, (node,)),))
            return [factor if self._is_factor(node) else _Term(node)]
        if node.op is MUL:
            return [self._product(first, second) for first in args[0] for second in args[1]]
        if node.op in (DIV, NEGATION):
            step = node.op, node.args[1:]
            return [_Term(inside, (*outside, step)) for inside, outside in args[0]]
        return [term for terms in args for term in terms]

    def _product(self, first: _Term, second: _Term) -> _Term:
        insides = [term.inside for term in (first, second) if term.inside]
        inside = (
            self._builder.call(MUL, insides) if len(insides) == 2 else first.inside or second.inside
        )
        return _Term(inside, first.outside + second.outside)
