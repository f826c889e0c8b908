"""Free a sum from the reduction that it waits for, so that one read of the data serves both.

With `c` the same along the reduced axes, the sums of `v - c`, `(v - c) ** 2` and `exp(v - c)` each
follow from `c` and from a tuple that is reduced over `v` alone. Such a `c` is a mean or a maximum
of `v`, which also makes the two forms agree on infinities.
"""

from collections.abc import Hashable, Sequence

from rtckern.ir.dtypes import BOOL, tuple_of
from rtckern.ir.node import Node, is_constant, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import CONSTANT, CONVERT
from rtckern.ir.types import Type
from rtckern.ops.core import MUL, POWER, SQUARE, SUB, SUM, WHERE
from rtckern.ops.tuples import SHIFTED_SUMS, ShiftedSum

_EVERY_ELEMENT = Node(CONSTANT, (), {"value": True}, Type(BOOL))


def with_online_reductions(order: Sequence[Node]) -> Sequence[Node]:
    """Rewrite a lowered graph to use online reductions. It comes back as it is if none applies."""
    copies: dict[Node, Node] = {}
    tuples: dict[Hashable, Node] = {}  # so that sums which need the same one share it
    for node in order:
        args = tuple([copies.get(arg, arg) for arg in node.args])
        copy = node if args == node.args else Node(node.op, args, node.attrs, node.type)
        if node.op is SUM and node.type.dtype.kind == "f":
            copy = _rewritten(copy, tuples) or copy
        if copy is not node:
            copies[node] = copy
    if not copies:
        return order
    used = {arg for node in order for arg in node.args}
    return toposort(copies.get(node, node) for node in order if node not in used)


def _rewritten(total: Node, tuples: dict[Hashable, Node]) -> Node | None:
    (term,), mask = total.args, _EVERY_ELEMENT
    is_masked = term.op is WHERE and is_constant(term.args[2], 0)
    if is_masked:
        mask, term, _ = term.args
    rule = SHIFTED_SUMS.get(SQUARE if _is_square(term) else term.op)
    if rule is None or (is_masked and not rule.takes_mask):
        return None
    if (difference := term if term.op is SUB else term.args[0]).op is not SUB:
        return None
    value, shift = difference.args
    if value.type.shape != total.args[0].type.shape or not _suits(rule, shift, value, mask, total):
        return None
    dtype = total.type.dtype
    struct = tuple_of(rule.struct, dtype)
    lifted = _node(rule.lift, (value, mask)[: 1 + rule.takes_mask], Type(struct, value.type.shape))
    reduced = Node(rule.reducer, (lifted,), total.attrs, Type(struct, total.type.shape))
    reduced = tuples.setdefault((rule.reducer, value, mask, total.attrs["axis"]), reduced)
    return _node(rule.finish, (reduced, shift), total.type)


def _suits(rule: ShiftedSum, shift: Node, value: Node, mask: Node, total: Node) -> bool:
    """Tell whether `shift` has one element for each total, and comes from the right reduction."""
    cone = toposort([shift], lambda user: () if user.op.kind is Kind.REDUCTION else user.args)
    return all(node.type.shape in ((), total.type.shape) for node in cone) and any(
        node.op in rule.shifts
        and node.attrs["axis"] == total.attrs["axis"]
        and _unconverted(value) in (_unconverted(node.args[0]), _under(mask, node.args[0]))
        for node in cone
    )


def _node(op: Op, args: tuple[Node, ...], type: Type) -> Node:
    return Node(op, args, {"operand": args[0].type.dtype.widened}, type)


def _is_square(node: Node) -> bool:
    is_product = node.op is MUL and node.args[0] is node.args[1]
    return is_product or (node.op is POWER and is_constant(node.args[1], 2))


def _unconverted(node: Node) -> Node:
    while node.op is CONVERT:
        (node,) = node.args
    return node


def _under(mask: Node, node: Node) -> Node | None:
    """Return the `v` of `where(mask, v, 0)`."""
    node = _unconverted(node)
    is_masked = node.op is WHERE and node.args[0] is mask and is_constant(node.args[2], 0)
    return _unconverted(node.args[1]) if is_masked else None
