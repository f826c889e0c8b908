"""Keep each stage small enough to compile quickly, by storing a value that has grown too much."""

from collections.abc import Collection, Sequence

from rtckern.ir.node import Node
from rtckern.ir.op import ALONG_ROWS
from rtckern.ir.primitives import ARRAY, BROADCAST, LOOP, OPERAND, RESHAPE, ROUTINE, STORE, UPDATE

_MOST_ARRAYS = 64  # that one value is computed from
# Of the values that it is computed from, those that are results themselves. A long recurrence whose
# steps are all kept is cut into equal stages by this.
_MOST_RESULTS = 15

_ENDS = STORE, ROUTINE
_NONE: frozenset[Node] = frozenset()


def can_be_stored(node: Node) -> bool:
    """Tell whether a value could have a buffer. A leaf and a library's result have one
    already, and a value within a loop changes."""
    return bool(node.args) and not node.carries and node.op not in (LOOP, ROUTINE)


def over_budget(order: Sequence[Node], in_place: Collection[Node]) -> set[Node]:
    """Return the values to store so that no inlined expression holds too many arrays or results."""
    kept = [node.args[1] for node in in_place if node.op is UPDATE]
    stores = [node.args[0] for node in order if node.op is STORE]
    if len(stores) > _MOST_ARRAYS:
        kept += stores
    results = set(map(_before_reshapes, kept))
    arrays = {node for node in order if node.op in (OPERAND, ARRAY)}
    if not results and len(arrays) <= _MOST_ARRAYS:
        return set()
    inlined: dict[Node, frozenset[Node]] = {}  # the arrays and results that each value holds
    stored = set()
    for node in order:
        if node in in_place or node.op.kind in ALONG_ROWS or node.op in _ENDS:
            continue
        held = _NONE.union(*[inlined.get(arg, _NONE) for arg in node.args])
        if node in arrays or node in results:
            held |= {node}
        is_over = len(held & arrays) > _MOST_ARRAYS or len(held & results) > _MOST_RESULTS
        if is_over and can_be_stored(node):
            stored.add(node)
        else:
            inlined[node] = held
    return stored


def _before_reshapes(node: Node) -> Node:
    while node.op in (RESHAPE, BROADCAST):
        (node,) = node.args
    return node
