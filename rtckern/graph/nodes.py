"""The graph, and the builder through which every graph is made."""

import pickle
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rtckern.dtypes import DType
from rtckern.errors import BadExpression, BadValue, OutOfRange
from rtckern.limits import MAX_INTEGER_BITS, MAX_NODES, MAX_OPERANDS, RESERVED_NAMES
from rtckern.ops import BUILTIN
from rtckern.ops.record import Op

OPERAND = Op("operand", "", "An argument of the kernel.", public=False)
CONSTANT = Op("constant", "", "A number in the expression.", public=False)
DRAWS = (BUILTIN["rand"], BUILTIN["randn"], BUILTIN["draw_like"])


class Node(NamedTuple):
    op: Op
    args: tuple[int, ...] = ()  # earlier nodes, by their place in the graph
    value: Any = None  # an operand's position, a constant's number, or which draw this is
    dtype: DType | None = None
    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    as_operator: bool = False  # among Python scalars, operators follow Python's arithmetic


class Check(NamedTuple):
    """A condition on an op's parameters, tested when they are host scalars."""

    condition: int
    text: str
    named: tuple[tuple[str, int], ...]


class Ref(int):
    """A node's place in a builder, as distinct from a number that is yet to become a node."""


@dataclass(frozen=True, eq=False)
class Graph:
    """Nodes in an order in which each follows its arguments, so that no pass has to recurse."""

    operands: tuple[str, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[int, ...]
    checks: tuple[Check, ...]
    framing: int  # how many leading operands give the shape that `index` and `rand` count in
    is_gradient: bool


def ancestors(nodes: Sequence[Any], roots: Iterable[int]) -> list[int]:
    """The roots and all that they depend on, in order."""
    seen = set(roots)
    waiting = list(seen)
    while waiting:
        for arg in nodes[waiting.pop()].args:
            if arg not in seen:
                seen.add(arg)
                waiting.append(arg)
    return sorted(seen)


class Builder:
    """Collects nodes, merging equal ones. `for_user` turns on the rules for users' expressions."""

    def __init__(self, *, for_user: bool = True) -> None:
        self.nodes: list[Node] = []
        self.operands: dict[str, Ref] = {}
        self.checks: list[Check] = []
        self.is_gradient = False
        self._for_user = for_user
        self._places: dict[Any, Ref] = {}
        self._draws = 0

    def operand(self, name: str) -> Ref:
        if name not in self.operands:
            if self._for_user and name in RESERVED_NAMES:
                raise BadValue(f"{name!r} is a keyword of every call; rename the operand")
            if self._for_user and len(self.operands) == MAX_OPERANDS:
                raise BadValue(f"a kernel takes at most {MAX_OPERANDS} operands")
            self.operands[name] = self._intern(Node(OPERAND, value=len(self.operands)))
        return self.operands[name]

    def constant(self, value: Any) -> Ref:
        if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
            raise OutOfRange(f"an integer has over {MAX_INTEGER_BITS} bits")
        return self._intern(Node(CONSTANT, value=value))

    def add(self, node: Node) -> Ref:
        self._refuse_reductions(node.args)
        if node.op in DRAWS:
            node = node._replace(value=self._draws)
            self._draws += 1
        return self._intern(node)

    def inline(self, graph: Graph, operands: Sequence[Ref]) -> list[Ref]:
        """Copy `graph` in, with `operands` for its own. Returns the new place of each node."""
        self._refuse_reductions(operands)
        self.is_gradient |= graph.is_gradient
        first_draw = self._draws
        places: list[Ref] = []
        for node in graph.nodes:
            if node.op is OPERAND:
                places.append(operands[node.value])
                continue
            if node.op in DRAWS:
                node = node._replace(value=first_draw + node.value)
                self._draws = max(self._draws, node.value + 1)
            places.append(self._intern(node._replace(args=tuple(places[a] for a in node.args))))
        self.checks += [_moved(check, places) for check in graph.checks]
        return places

    def finish(self, outputs: Sequence[int], framing: int | None = None) -> Graph:
        """The graph of what the outputs and the checks need."""
        checks = list(dict.fromkeys(self.checks))
        kept = ancestors(self.nodes, [*outputs, *(check.condition for check in checks)])
        places = {old: new for new, old in enumerate(kept)}
        nodes = (self.nodes[old] for old in kept)
        return Graph(
            operands=tuple(self.operands),
            nodes=tuple(node._replace(args=tuple(places[a] for a in node.args)) for node in nodes),
            outputs=tuple(places[output] for output in outputs),
            checks=tuple(_moved(check, places) for check in checks),
            framing=len(self.operands) if framing is None else framing,
            is_gradient=self.is_gradient,
        )

    def _intern(self, node: Node) -> Ref:
        # By type and bits, since 0.0 == -0.0 and 1 == 1.0 == True.
        key = pickle.dumps(node.value) if node.op is CONSTANT else node
        if key not in self._places:
            if self._for_user and len(self.nodes) == MAX_NODES:
                raise BadExpression(f"the expression has over {MAX_NODES:,} nodes; split it")
            self._places[key] = Ref(len(self.nodes))
            self.nodes.append(node)
        return self._places[key]

    def _refuse_reductions(self, args: Iterable[int]) -> None:
        for op in (self.nodes[arg].op for arg in args):
            if self._for_user and op.is_reduction and op.public:
                raise BadExpression(
                    f"the reduction {op.name} must end an output; "
                    "to compute with its result, pass that to a second kernel"
                )


def _moved(check: Check, places: Any) -> Check:
    named = tuple((name, places[node]) for name, node in check.named)
    return Check(places[check.condition], check.text, named)
