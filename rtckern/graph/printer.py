"""A graph as expression text, for the comment on a kernel and for error messages."""

from collections import Counter
from collections.abc import Sequence
from itertools import count

from rtckern.graph.nodes import CONSTANT, OPERAND, Graph, Node, ancestors
from rtckern.ops.operators import OPERATORS

_LONGEST_TERM = 72
_ATOM = 10  # binds tighter than every operator
_COMPARISON, _POWER = OPERATORS["less"].precedence, OPERATORS["power"].precedence

Term = tuple[str, int]  # text, and how tightly it binds


def print_graph(graph: Graph, roots: Sequence[int] | None = None) -> list[str]:
    """Assignments of the shared and the long terms, then a line with the results."""
    roots = graph.outputs if roots is None else roots
    order = ancestors(graph.nodes, roots)
    uses = Counter([*roots, *(arg for place in order for arg in graph.nodes[place].args)])
    names = (name for number in count() if (name := f"t{number}") not in graph.operands)
    terms: dict[int, Term] = {}
    lines = []
    for place in order:
        node = graph.nodes[place]
        text, binding = _term(graph, node, [terms[arg] for arg in node.args])
        is_number = len(node.args) == 1 and graph.nodes[node.args[0]].op is CONSTANT
        is_shared = uses[place] > 1 and bool(node.args) and not is_number
        if is_shared or (len(text) > _LONGEST_TERM and place not in roots):
            name = next(names)
            lines.append(f"{name} = {text}")
            text, binding = name, _ATOM
        terms[place] = text, binding
    return [*lines, ", ".join(terms[root][0] for root in roots)]


def _term(graph: Graph, node: Node, args: list[Term]) -> Term:
    if node.op is OPERAND:
        return graph.operands[node.value], _ATOM
    if node.op is CONSTANT:
        text = repr(node.value)
        return text, OPERATORS["negation"].precedence if text.startswith("-") else _ATOM
    if node.op.custom or node.op.name not in OPERATORS:
        words = [text for text, _ in args] + _settings(node)
        return f"{node.op.name}({', '.join(words)})", _ATOM

    operator = OPERATORS[node.op.name]
    own = operator.precedence
    if len(args) == 1:
        return operator.symbol + _bound(args[0], own + 1), own
    left = _bound(args[0], own + (own in (_COMPARISON, _POWER)))
    return f"{left} {operator.symbol} {_bound(args[1], own + 1)}", own


def _bound(term: Term, needed: int) -> str:
    text, binding = term
    return text if binding >= needed else f"({text})"


def _settings(node: Node) -> list[str]:
    words = []
    if node.dtype is not None:
        words.append(f"dtype={node.dtype.name!r}")
    if node.axis is not None:
        words.append(f"axis={node.axis[0] if len(node.axis) == 1 else node.axis}")
    return words + ["keepdims=True"] * node.keepdims
