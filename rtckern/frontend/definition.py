"""A definition says what a kernel computes, by adding its nodes to a trace."""

import hashlib
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from types import MappingProxyType
from typing import Any, NamedTuple

from rtckern.errors import BadValue
from rtckern.frontend.aliasing import Cell
from rtckern.frontend.calls import missing_operand
from rtckern.frontend.script.decisions import Decisions, TraceAgain
from rtckern.frontend.trace import CallInfo, Static, Trace
from rtckern.frontend.tracer import Tracer, assign, node_of, nodes_of_values
from rtckern.ir.encoding import encode_graph
from rtckern.ir.graph import Graph
from rtckern.ir.node import NO_ATTRS, Node
from rtckern.util.forking import cached_property

Arg = Node | Static

_MOST_PASSES = 200


class Emitted(NamedTuple):
    outputs: list[Node]
    writes: Mapping[int, Node] = MappingProxyType({})  # what arguments hold afterwards, by position


class Definition(ABC):
    name: str
    operands: tuple[str, ...]
    defaults: Mapping[str, Any]
    upstream_count = 0  # how many of the last operands are upstream gradients
    graph: Graph | None = None  # the one that serves every call, unless Python has to run for each
    takes_statics = False
    makes_arrays = False  # from numbers alone, as a fill does
    has_own_domain = True  # false for an op, which counts positions as its caller does
    follows_autocast = True  # false once a framework has recorded its results' dtypes

    @property
    @abstractmethod
    def origin(self) -> str:
        """Return a name that it shares with its gradients and its pickled copies, and nothing
        else."""

    @property
    def key(self) -> Hashable:
        """Return a value that is equal only for definitions that do the same."""
        if self.graph is None or self.takes_statics or self.defaults:
            return id(self)
        return self.name, _fingerprint(self.graph)

    @property
    def output_count(self) -> int:
        """Return the number of its outputs, or 1 as a guess if only a call can tell."""
        return len(self.graph.outputs) if self.graph else 1

    @property
    def may_use_seed(self) -> bool:
        return self.graph is None or "seed" in self.graph.used_operands

    @abstractmethod
    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        """Add its nodes to a trace, in the current index domain."""

    def trace(self, call: CallInfo | None, statics: Mapping[str, Static] = NO_ATTRS) -> Graph:
        """Return its graph for a call. A definition that runs no user's Python needs no call."""
        decisions = Decisions()
        for _ in range(_MOST_PASSES):
            trace, decisions.is_outdated = Trace(call, decisions), False
            try:
                with trace.active():
                    graph = self._traced(trace, self._operands_in(trace, statics))
            except TraceAgain:
                continue
            except Exception:
                if decisions.is_outdated:
                    continue
                raise
            if not decisions.is_outdated:
                return graph
        raise BadValue(f"the variables of {self.name}'s loops settle on no dtypes and ranks")

    def _traced(self, trace: Trace, args: Sequence[Arg]) -> Graph:
        return trace.finish(*self.emit(trace, args))

    def _operands_in(self, trace: Trace, statics: Mapping[str, Static]) -> list[Arg]:
        args = []
        first_upstream = len(self.operands) - self.upstream_count
        if self.upstream_count:  # what it is the gradient of may be at the limit already
            trace.most_nodes = sys.maxsize
        for number, name in enumerate(self.operands):
            node = trace.operand(name, is_upstream=number >= first_upstream)
            args.append(statics.get(name, node))
        trace.domain.args = tuple(
            node for node in trace.domain.args if node.attrs["name"] not in statics
        )
        return args

    def inline(self, trace: Trace, operands: Sequence[Any]) -> list[Tracer]:
        """Make a call from within the function that is being traced, and return its results.

        As in any other call, they are new arrays, except for a written operand itself."""
        # `isinstance` would make a tracer infer its type, which can wait for the plan.
        given = iter(
            nodes_of_values(trace, [each for each in operands if type(each) is not Static])
        )
        args = [value if type(value) is Static else next(given) for value in operands]
        primals = args[: len(args) - self.upstream_count]
        nodes = [arg for arg in primals if isinstance(arg, Node)]
        with (
            trace.in_domain(nodes) if self.has_own_domain else nullcontext(),
            trace.drawing_for((self.origin, *primals), is_gradient=self.upstream_count > 0),
        ):
            outputs = self._emit_on(trace, operands, args)
        written = {
            operand._node: operand
            for operand, arg in zip(operands, args, strict=True)
            if type(operand) is Tracer and operand._node is not arg
        }
        return [
            written[node] if node in written else Tracer(trace, Cell(trace, node))
            for node in outputs
        ]

    def _emit_on(self, trace: Trace, operands: Sequence[Any], args: Sequence[Arg]) -> list[Node]:
        """Emit its nodes, and make its writes to the caller's own arrays."""
        return self.emit(trace, args).outputs


class GraphDefinition(Definition):
    """A finished graph: that of an op, of text, of a stored kernel, or of one trace."""

    graph: Graph

    def __init__(
        self,
        name: str,
        graph: Graph,
        defaults: Mapping[str, Any] | None = None,
        *,
        has_own_domain: bool = True,
        origin: str | None = None,
        upstream_count: int | None = None,
    ) -> None:
        self.name = name
        self.operands = graph.operands
        self.defaults = defaults or {}
        self.graph = graph
        self.has_own_domain = has_own_domain
        self._origin = origin
        outside_domain = len(graph.operands) - len(graph.domain.args)
        self.upstream_count = outside_domain if upstream_count is None else upstream_count

    @cached_property
    def origin(self) -> str:
        return self._origin or _fingerprint(self.graph)

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        """Copy the graph into a trace. An operand that the outputs do not read may be None."""
        for name, arg in zip(self.operands, args, strict=True):
            if isinstance(arg, Static) and name in self.graph.used_operands:
                raise missing_operand("the kernel", name)
        nodes = [trace.constant(0) if isinstance(arg, Static) else arg for arg in args]
        roots, written = trace.inline(self.graph, nodes), self.graph.writes
        writes = {self.operands.index(name): roots[n] for n, (name, _) in enumerate(written)}
        return Emitted(roots[len(written) :], writes)

    def _emit_on(self, trace: Trace, operands: Sequence[Any], args: Sequence[Arg]) -> list[Node]:
        outputs, writes = self.emit(trace, args)
        if not writes:
            return outputs
        named = zip(self.operands, operands, strict=True)
        traced = {name: value for name, value in named if isinstance(value, Tracer)}
        written = [name for name, _ in self.graph.writes]
        for first, second in (*self.graph.apart, *itertools.combinations(written, 2)):
            roots = [traced[name]._cell.root() for name in (first, second) if name in traced]
            if len(roots) == 2 and roots[0] is roots[1]:
                raise BadValue(
                    f"{self.name} writes {first} and then uses {second}, which may share its "
                    f"memory; pass a copy as {second}"
                )
        for number, value in writes.items():
            assign(operands[number], value)
        for _, name in self.graph.apart:
            node_of(trace, traced.get(name))  # the caller's trace then knows of the later read
        return outputs


class TracedDefinition(Definition):
    """One trace of a definition. It takes the same operands, and runs no Python again."""

    def __init__(self, definition: Definition, graph: Graph) -> None:
        self._definition = definition
        self._graph = GraphDefinition(definition.name, graph)
        self.name, self.operands = definition.name, definition.operands
        self.defaults, self.upstream_count = definition.defaults, definition.upstream_count
        self.takes_statics = definition.takes_statics

    @property
    def origin(self) -> str:
        return self._definition.origin

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        return self._graph.emit(trace, args)


def _fingerprint(graph: Graph) -> str:
    return hashlib.sha256(repr(encode_graph(graph)).encode()).hexdigest()


def unused_names(operands: Sequence[str], word: str, count: int) -> list[str]:
    for stem in (word + "_" * tries for tries in itertools.count()):
        names = [stem] if count == 1 else [f"{stem}{number}" for number in range(count)]
        if set(names).isdisjoint(operands):
            break
    return names
