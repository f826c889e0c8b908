"""Choose which nodes of a block go to memory, and in which order. Each is then one statement.

Any other node is computed wherever it is used.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from rtckern.ir.node import Node, toposort
from rtckern.ir.op import ALONG_ROWS, Kind
from rtckern.ir.primitives import (
    BROADCAST,
    CONTENTS,
    CONVERT,
    FINAL,
    INTEGER,
    IOTA,
    SCATTER,
    UPDATE,
)
from rtckern.ir.shapes import long_sizes
from rtckern.loops.unfit import Unfit

ASSIGNMENTS = frozenset((UPDATE, SCATTER))

_COSTLY = 8  # cheap ops, or one of any other kind
_CHEAP = 2


def points_of(roots: Sequence[Node], *, is_differentiated: bool) -> set[Node]:
    """Return the nodes that go to memory.

    In a gradient no statement repeats another's work, since each would need its own tapes."""
    nodes = toposort(roots)
    points = {node for node in nodes if node.op in ASSIGNMENTS or node.op.kind in ALONG_ROWS}
    if any(point.carries for point in points) or any(map(_moves_a_carry, nodes)):
        raise Unfit("it has an rk.while_loop whose step is more than a formula")
    costs = _costs(nodes, points)
    # For each node, the statements that compute it, and the views through which they do.
    users: dict[Node, set[tuple[Node, Node | None]]] = defaultdict(set)
    for root in roots:
        users[root].add((root, None))
    for node in reversed(nodes):
        can_be_stored = (node.op.kind is Kind.POINTWISE or node.op is FINAL) and not node.carries
        if can_be_stored and _is_worth_storing(
            node, costs[node] and (_COSTLY if is_differentiated else costs[node]), users[node]
        ):
            points.add(node)
        uses: set[tuple[Node, Node | None]] = {(node, None)} if node in points else users[node]
        if node.op.kind is Kind.MOVEMENT and node not in points:
            uses = {(statement, node) for statement, _ in uses}
        for arg in node.args:
            users[arg] |= uses
    return points


def in_order(roots: Sequence[Node], points: Collection[Node], done: Collection[Node]) -> list[Node]:
    """Return the points that the roots still need. One that only reads comes as early as it can,
    and so before the assignments that would change what it reads."""
    order = toposort(roots, lambda node: () if node in done else node.args)
    turns: dict[Node, int] = {}
    assignments = 0
    for node in order:
        if node.op in ASSIGNMENTS and node not in done:
            assignments += 1
            turns[node] = assignments
        else:
            turns[node] = max((turns.get(arg, 0) for arg in node.args), default=0)
    needed = (node for node in order if node in points and node not in done)
    return sorted(needed, key=turns.__getitem__)


def _moves_a_carry(node: Node) -> bool:
    return node.op.kind is Kind.MOVEMENT and node.op is not BROADCAST and bool(node.args[0].carries)


def _costs(nodes: Sequence[Node], points: Collection[Node]) -> dict[Node, int]:
    """Return the cost of an element of each node. What is the same in all trips costs nothing."""
    costs: dict[Node, int] = {}
    varying: set[Node] = set()
    for node in nodes:
        if node.op in (CONTENTS, INTEGER, IOTA) or not varying.isdisjoint(node.args):
            varying.add(node)
        cost = 0
        if node.op.kind is Kind.POINTWISE or node.op is CONVERT:
            cost = 1 if node.op is CONVERT or node.op.is_cheap else _COSTLY
        elif node.op is FINAL:
            cost = _COSTLY
        total = cost + sum(costs[arg] for arg in set(node.args))
        costs[node] = min(total, _COSTLY) if node in varying and node not in points else 0
    return costs


def _is_worth_storing(node: Node, cost: int, uses: Collection[tuple[Node, Node | None]]) -> bool:
    statements = {statement for statement, _ in uses}
    if len(uses) > len(statements) and cost > _CHEAP:
        return True
    rank = len(long_sizes(node.type.shape))
    is_repeated = any(len(long_sizes(_domain_of(user))) > rank for user in statements)
    return cost >= _COSTLY and (len(statements) > 1 or is_repeated)


def _domain_of(statement: Node) -> tuple[int, ...]:
    """Return the shape that a statement loops over."""
    if statement.op in ASSIGNMENTS:
        return statement.args[1].type.shape
    return (statement.args[0] if statement.op.kind is Kind.REDUCTION else statement).type.shape
