"""Choose each op's code by the precision that its users need.

A value is *inexact* if it comes of a float sum or of a function such as `exp`. Its last bits are
not NumPy's in any case, so an exact op on it has no bits to keep. Nor has any op in a gradient.
"""

import enum
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from rtckern.ir.dtypes import BFLOAT16, FLOAT32, FLOAT64, POWERS_OF_TWO
from rtckern.ir.node import Node, rewritten, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import CONSTANT, CONVERT, LOOP, OPERAND, ROUND, STORE
from rtckern.ops.core import (
    ADD,
    DIV,
    FMA,
    GRADIENT_SUM,
    MUL,
    NEAREST_WHOLE,
    NEGATION,
    SQRT,
    STEPS,
    SUB,
)
from rtckern.ops.ranges import range_of

_LEAST_ORDINARY = 1e-6
_LEAST_LARGE = 1e-30  # of divisors whose reciprocals cannot overflow


class _Kept(enum.IntEnum):
    """Says how much of a float32 value reaches the results."""

    SIXTEEN_BITS = enum.auto()
    A_CODE = enum.auto()  # the nearest whole number or small float, so a tie must stay one
    ALL = enum.auto()


def with_cheaper_math(order: Sequence[Node], *, is_gradient: bool) -> Sequence[Node]:
    if not any(node.op.relaxed or node.op.quick or node.op.rounds for node in order):
        return order
    chooser = _Chooser(order, is_gradient)

    def cheaper(node: Node, args: tuple[Node, ...]) -> Node | None:
        if (product := chooser.product_to_contract(node)) is not None:
            return _contracted(node, args, product)
        if args and (code := chooser.code_for(node)):
            return Node(node.op, args, {**node.attrs, "math": code}, node.type)
        return None

    return toposort(rewritten([node for node in order if node.op is STORE], cheaper))


class _Chooser:
    def __init__(self, order: Sequence[Node], is_gradient: bool) -> None:
        self._reduced = _dependents(order, lambda node: node.op.kind is Kind.REDUCTION)
        summed = _dependents(order, _is_float_sum, are_floats=True)

        def is_irrational(node: Node) -> bool:
            is_norm = node.op is SQRT and node in summed and node.args[0].op is ADD  # with its eps
            return is_norm or _is_function(node)

        self._of_functions = _dependents(order, is_irrational, are_floats=True)
        self._seen_exactly = _ancestors(order, _shows_bits, stops=self._is_blurring)
        self._inexact = set(order) if is_gradient else summed | self._of_functions
        self._kept = _kept_of(order)
        self._amplified = _ancestors(order, _amplifies, stops=_is_narrowing)
        self._seen_when_tiny = _ancestors(
            order,
            _shows_bits,
            stops=lambda node: _hides_tiny_values(node) or self._is_blurring(node),
        )
        self._in_functions = _ancestors(order, _is_costly, stops=_is_float_sum)
        self._uses = Counter(arg for node in order for arg in node.args)
        self._quotients = defaultdict[Node, list[Node]](list)  # by their divisor
        for node in order:
            if node.op is DIV:
                self._quotients[node.args[1]].append(node)

    def _is_blurring(self, node: Node) -> bool:
        """Tell whether its operands' last bits are lost among a function's errors."""
        return _is_function(node) or (
            node.op in (ADD, SUB, MUL, DIV) and node in self._of_functions
        )

    def code_for(self, node: Node) -> str:
        """Return the name of the op's code to use, or "" for the usual one."""
        op, kept = node.op, self._kept[node]
        if op.float64 and node.type.dtype is FLOAT64:
            return "float64" if node in self._reduced else ""
        if not (op.quick or op.relaxed) or node.attrs["operand"].widened is not FLOAT32:
            return ""
        if op.quick and node not in self._amplified:
            return "quick"
        if op is DIV:
            return self._division(node)
        if op.is_exact:
            return "relaxed" if self._may_relax(node) else ""
        return "relaxed" if op.relaxed and kept is not _Kept.ALL else ""

    def _division(self, node: Node) -> str:
        divisor = node.args[1]
        is_large = divisor.op is SQRT or range_of(divisor).low >= _LEAST_LARGE
        if self._may_relax(node) if divisor.type.shape else self._may_all_relax(divisor):
            return "by_large" if is_large else "relaxed"
        is_shared = node.type.shape[-1:] not in ((), (1,)) and divisor.type.shape[-1:] in ((), (1,))
        is_free = node in self._inexact or node not in self._seen_when_tiny
        if (
            divisor.op is CONSTANT
            and _LEAST_ORDINARY < abs(divisor.attrs["value"]) < 1 / _LEAST_ORDINARY
        ):
            return "by_constant" if is_free else ""
        if is_shared:
            return "by_shared" if is_free else ""
        if is_large and node in self._of_functions:
            return "by_root" if divisor.op is SQRT else "by_bounded"
        return ""

    def _may_all_relax(self, scalar: Node) -> bool:
        """Quotients by one scalar may be subtracted, as in x / t - m / t, and so must agree."""
        return all(map(self._may_relax, self._quotients[scalar]))

    def _may_relax(self, node: Node) -> bool:
        """Tell whether an exact op's last bits are of no account. A sum may well be exact, and so a
        code relies on its bits."""
        kept = self._kept[node]
        is_blurred = node not in self._seen_exactly or node in self._of_functions
        if kept is _Kept.SIXTEEN_BITS:
            return is_blurred or node in self._inexact
        return kept is _Kept.A_CODE and is_blurred

    def product_to_contract(self, node: Node) -> int | None:
        """Return the position of a product that an addition may leave unrounded, if it has one.

        A function's operand is never contracted, since `exp(x * s - m * s)` relies on an exact
        0."""
        if node.op not in (ADD, SUB) or node.type.dtype.widened is not FLOAT32:
            return None
        if self._kept[node] is not _Kept.SIXTEEN_BITS or node in self._in_functions:
            return None
        for position, arg in enumerate(node.args):
            is_own = self._uses[arg] == 1 and arg.type.shape == node.type.shape
            if arg.op is MUL and is_own and arg in self._inexact:
                return position
        return None


def _contracted(node: Node, args: Sequence[Node], position: int) -> Node:
    (left, right), other = args[position].args, args[1 - position]

    def negated(value: Node) -> Node:
        return Node(NEGATION, (value,), node.attrs, value.type)

    if node.op is SUB:
        left, other = (negated(left), other) if position else (left, negated(other))
    return Node(FMA, (left, right, other), node.attrs, node.type)


def _kept_of(order: Sequence[Node]) -> dict[Node, _Kept]:
    has_narrow_data = _has_narrow_data(order)
    kept = dict.fromkeys(order, _Kept.SIXTEEN_BITS)
    for node in reversed(order):
        dtype = node.type.dtype
        is_total = node.op.kind is Kind.REDUCTION and dtype is FLOAT32
        if node.op is GRADIENT_SUM or (is_total and has_narrow_data):
            needed = _Kept.SIXTEEN_BITS
        elif _is_narrowing(node):
            needed = _Kept.SIXTEEN_BITS if dtype.itemsize == 2 else _Kept.A_CODE
        elif node.op in NEAREST_WHOLE:
            needed = _Kept.A_CODE
        elif node.op is STORE or _is_step(node):
            needed = _Kept.ALL
        else:
            needed = kept[node]
        for arg in node.args:
            kept[arg] = max(kept[arg], needed)
    return kept


def _has_narrow_data(order: Sequence[Node]) -> bool:
    """Tell whether the float operands that have the most axes all have 16 bits or fewer."""
    types = [node.type for node in order if node.op is OPERAND and node.type.dtype.kind in "fc"]
    rank = max((len(type.shape) for type in types), default=0)
    return rank > 0 and all(type.dtype.is_narrow for type in types if len(type.shape) == rank)


def _dependents(
    order: Sequence[Node], is_source: Callable[[Node], bool], *, are_floats: bool = False
) -> set[Node]:
    """Return the sources and what follows from them; if `are_floats`, by way of floats alone."""
    dependents: set[Node] = set()
    for node in order:
        follows = bool(dependents) and not dependents.isdisjoint(node.args)
        if is_source(node) or (follows and not (are_floats and _is_step(node))):
            dependents.add(node)
    return dependents


def _ancestors(
    order: Sequence[Node], is_sink: Callable[[Node], bool], stops: Callable[[Node], bool]
) -> set[Node]:
    """Return the nodes that reach a sink, by a path through no node that `stops` it."""
    ancestors: set[Node] = set()
    for node in reversed(order):
        if not stops(node) and (node in ancestors or is_sink(node)):
            ancestors.update(node.args)
    return ancestors


def _is_function(node: Node) -> bool:
    return bool(node.op.relaxed) and not node.op.is_exact


def _is_float_sum(node: Node) -> bool:
    return node.op.rounds and node.type.dtype.kind == "f"


def _is_costly(node: Node) -> bool:
    return node.op.kind is Kind.POINTWISE and not node.op.is_cheap and node.op not in (DIV, ROUND)


def _is_step(node: Node) -> bool:
    """Tell whether the least change of an operand may change its result a lot."""
    return (
        node.type.dtype.kind != "f" or node.op in STEPS or node.op is LOOP or bool(node.op.custom)
    )


def _is_narrowing(node: Node) -> bool:
    return node.op is ROUND or (node.op is STORE and node.type.dtype.is_narrow)


def _amplifies(node: Node) -> bool:
    """Tell whether it may enlarge a relative error, as all but products and selections may."""
    return node.type.dtype.kind != "f" if node.op is CONVERT else not node.op.carries_error


def _shows_bits(node: Node) -> bool:
    return node.op in (STORE, ROUND) or _is_step(node)


def _hides_tiny_values(node: Node) -> bool:
    """Tell whether the last bit of a value below 2 ** -100 is lost in it."""
    if _is_narrowing(node):
        return node.type.dtype not in (BFLOAT16, POWERS_OF_TWO)
    return node.op in NEAREST_WHOLE or _is_float_sum(node) or _is_function(node)
