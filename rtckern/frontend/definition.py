"""What a kernel computes: a graph, a function that makes one, or the gradient of either."""

import hashlib
import inspect
import itertools
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import nullcontext
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadType, BadValue, Error, NoAttribute
from rtckern.frontend.aliasing import ArgumentCell, Cell, ConstantCell
from rtckern.frontend.derivatives import active_path, user_ops_on
from rtckern.frontend.foreign import refusing_foreign
from rtckern.frontend.reader import missing_operand
from rtckern.frontend.text import checked_names
from rtckern.frontend.trace import Call, Static, Trace
from rtckern.frontend.tracer import Tracer, assign, node_of
from rtckern.ir.encoding import encode_graph
from rtckern.ir.graph import Graph
from rtckern.ir.node import NO_ATTRS, Node
from rtckern.ir.primitives import CONSTANT, RESULT, VARIABLE, VJP
from rtckern.ops.core import DETACH
from rtckern.util.forking import cached_property

Arg = Node | Static

_NO_RESULTS = "a fused function must return its results, or write to an argument"


class Emitted(NamedTuple):
    outputs: list[Node]
    writes: Mapping[int, Node] = MappingProxyType({})  # what arguments hold afterwards, by position


class Definition(ABC):
    name: str
    operands: tuple[str, ...]
    defaults: Mapping[str, Any]
    upstream_count = 0  # how many of the last operands are upstream gradients
    graph: Graph | None  # the one that serves every call without a Static, if there is one
    takes_statics = False
    makes_arrays = False  # from numbers alone, as a fill does
    has_own_frame = True  # false for an op, which counts positions as its caller does
    follows_autocast = True  # false once a framework has recorded its results' dtypes

    @property
    @abstractmethod
    def origin(self) -> Hashable:
        """What it has in common with its gradients, and with nothing else."""

    @property
    def key(self) -> Hashable:
        """It is equal only for definitions that do the same."""
        if self.graph is None or self.takes_statics or self.defaults:
            return id(self)
        return self.name, self.graph.key

    @property
    def output_count(self) -> int:
        """A guess of 1, if only a call can tell."""
        return len(self.graph.outputs) if self.graph else 1

    @cached_property
    def detached_outputs(self) -> tuple[int, ...]:
        """The positions of those that are known to end in `detach`."""
        outputs = self.graph.outputs if self.graph else ()
        return tuple(n for n, node in enumerate(outputs) if node.op is DETACH)

    @abstractmethod
    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        """Add its nodes to a trace, in the current frame."""

    def trace(self, call: Call | None = None, statics: Mapping[str, Static] = NO_ATTRS) -> Graph:
        return self._trace_into(Trace(call), statics)

    def trace_without_call(self, statics: Mapping[str, Static] = NO_ATTRS) -> Graph | None:
        """Return None if only a call can tell what it does."""
        trace = Trace()
        try:
            graph = self._trace_into(trace, statics)
        except Exception as error:
            # Python's own complaint may be about an operand that is to be a Python object.
            is_pythons = isinstance(error, TypeError | AttributeError)
            is_ours = isinstance(error, Error) and not isinstance(error, NoAttribute)
            if trace.needs_call or (is_pythons and not is_ours):
                return None
            raise
        return None if trace.needs_call else graph

    def _trace_into(self, trace: Trace, statics: Mapping[str, Static]) -> Graph:
        args = []
        first_upstream = len(self.operands) - self.upstream_count
        if self.upstream_count:  # what it is the gradient of may be at the limit already
            trace.most_nodes = sys.maxsize
        for number, name in enumerate(self.operands):
            node = trace.operand(name, is_upstream=number >= first_upstream)
            args.append(statics.get(name, node))
        trace.frame.args = tuple(node for node in trace.frame.args if node in args)
        with trace.active():
            return trace.finish(*self.emit(trace, args))

    def inline(self, trace: Trace, operands: Sequence[Any]) -> list[Tracer]:
        """Make a call from within the function that is being traced, and return its results.

        As in any other call, they are new arrays, except for a written operand itself."""
        args = [it if isinstance(it, Static) else node_of(trace, it) for it in operands]
        primals = args[: len(args) - self.upstream_count]
        nodes = [arg for arg in primals if isinstance(arg, Node)]
        with (
            trace.framed(nodes) if self.has_own_frame else nullcontext(),
            trace.drawing_for((self.origin, *primals), is_gradient=self.upstream_count > 0),
        ):
            outputs = self._emit_on(trace, operands, args)
        tracers = ((it, arg) for it, arg in zip(operands, args, strict=True) if type(it) is Tracer)
        written = {it._node: it for it, arg in tracers if it._node is not arg}
        return [written[it] if it in written else Tracer(trace, Cell(trace, it)) for it in outputs]

    def _emit_on(self, trace: Trace, operands: Sequence[Any], args: Sequence[Arg]) -> list[Node]:
        """Emit its nodes, and make its writes to the caller's own arrays."""
        return self.emit(trace, args).outputs


class GraphDefinition(Definition):
    graph: Graph

    def __init__(
        self,
        name: str,
        graph: Graph,
        defaults: Mapping[str, Any] | None = None,
        *,
        has_own_frame: bool = True,
        origin: str | None = None,
        upstream_count: int | None = None,
    ) -> None:
        self.name = name
        self.operands = graph.operands
        self.defaults = defaults or {}
        self.graph = graph
        self.has_own_frame = has_own_frame
        self._origin = origin  # a gradient's, out of a pickle
        outside_frame = len(graph.operands) - len(graph.frame.args)
        self.upstream_count = outside_frame if upstream_count is None else upstream_count

    @cached_property
    def origin(self) -> str:
        return self._origin or _fingerprint(self.graph)

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        """An operand that the outputs do not read may be None."""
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
        named = dict(zip(self.operands, operands, strict=True))
        traced = {name: it for name, it in named.items() if isinstance(it, Tracer)}
        written = [name for name, _ in self.graph.writes]
        for first, second in (*self.graph.apart, *itertools.combinations(written, 2)):
            roots = [traced[name]._cell.root() for name in (first, second) if name in traced]
            if len(roots) == 2 and roots[0] is roots[1]:
                raise BadValue(
                    f"{self.name} writes {first} and then uses {second}, which may share its "
                    f"memory; pass a copy as {second}"
                )
        for number, value in writes.items():
            name, operand = self.operands[number], operands[number]
            rebinds = operand._cell.is_immutable if name in traced else np.isscalar(operand)
            if not (rebinds and name in self.graph.only_updated):
                assign(operand, value)
        for _, name in self.graph.apart:
            node_of(trace, traced.get(name))  # the caller's trace then knows of the later read
        return outputs


class TracedDefinition(Definition):
    """One trace of a definition. It takes the same operands, and runs no Python again."""

    def __init__(self, definition: Definition, graph: Graph) -> None:
        self._definition = definition
        self._traced = GraphDefinition(definition.name, graph)
        self.name, self.operands = definition.name, definition.operands
        self.defaults, self.upstream_count = definition.defaults, definition.upstream_count
        self.takes_statics, self.graph = definition.takes_statics, None

    @property
    def origin(self) -> Hashable:
        return self._definition.origin

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        return self._traced.emit(trace, args)


class FunctionDefinition(Definition):
    takes_statics = True

    def __init__(self, function: Callable[..., Any]) -> None:
        parameters = _parameters(function)
        self.function = function
        self.name = getattr(function, "__name__", "the function")
        self.operands = checked_names([it.name for it in parameters], "the parameters")
        self.defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
        self._positional = sum(it.kind is not it.KEYWORD_ONLY for it in parameters)
        self.graph = None
        self.graph = self.trace_without_call()

    @cached_property
    def origin(self) -> Hashable:
        return _fingerprint(self.graph) if self.graph else id(self.function)

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        if self._has_graph_for(args):
            return Emitted(trace.inline(self.graph, args))  # type: ignore[arg-type]
        values = [_as_python(trace, arg) for arg in args]
        outputs = self._run(trace, values)
        after = {n: it._node for n, it in enumerate(values) if isinstance(it, Tracer)}
        writes = {number: node for number, node in after.items() if node is not args[number]}
        if not (outputs or writes):
            raise BadType(_NO_RESULTS)
        return Emitted(outputs, writes)

    def _emit_on(self, trace: Trace, operands: Sequence[Any], args: Sequence[Arg]) -> list[Node]:
        """The function gets the caller's own values, so it sees which of them share memory."""
        if self._has_graph_for(args):
            return self.emit(trace, args).outputs

        def passed(operand: Any, arg: Arg) -> Any:
            if isinstance(operand, Tracer):
                return operand
            if isinstance(arg, Static) or np.isscalar(operand):
                return _as_python(trace, arg)
            return Tracer(trace, ConstantCell(trace, arg, operand))

        return self._run(trace, list(map(passed, operands, args)))

    def _has_graph_for(self, args: Sequence[Arg]) -> bool:
        return self.graph is not None and not any(isinstance(arg, Static) for arg in args)

    def _run(self, trace: Trace, values: Sequence[Any]) -> list[Node]:
        named = zip(self.operands[self._positional :], values[self._positional :], strict=True)
        with refusing_foreign(trace):
            result = self.function(*values[: self._positional], **dict(named))
            results = result if isinstance(result, list | tuple) else [result]
            outputs = [] if result is None else [node_of(trace, value) for value in results]
        if None in outputs:
            raise BadType(_NO_RESULTS)
        return outputs


class GradientDefinition(Definition):
    """Takes the operands of `primal` and an upstream gradient for each of its `outputs`.

    The `unused` outputs are left out, so that an infinite derivative in them cannot add NaN.
    """

    def __init__(
        self, primal: Definition, wrt: Sequence[str], outputs: int, unused: Sequence[int] = ()
    ) -> None:
        self.primal, self.wrt, self.outputs, self._unused = primal, tuple(wrt), outputs, unused
        self.name = f"{primal.name}.grad"
        self.operands = (*primal.operands, *unused_names(primal.operands, "grad", outputs))
        self.defaults = primal.defaults
        self.upstream_count = primal.upstream_count + outputs
        self.takes_statics = primal.takes_statics
        self.graph = self.trace() if primal.graph else None

    @property
    def origin(self) -> Hashable:
        return self.primal.origin

    @property
    def output_count(self) -> int:
        return len(self.wrt)

    def of_trace(self, graph: Graph) -> "GradientDefinition":
        """Return the same gradient, of one of the graphs that the primal has been traced to."""
        traced = TracedDefinition(self.primal, graph)
        return GradientDefinition(traced, self.wrt, self.outputs, self._unused)

    def with_more_outputs(self, more: int) -> "GradientDefinition":
        """The same gradient, of a function that turns out to have more outputs than was guessed."""
        if not isinstance(self.primal, GradientDefinition):
            return GradientDefinition(self.primal, self.wrt, self.outputs + more)
        primal = self.primal.with_more_outputs(more)
        wrt = primal.operands if self.wrt == self.primal.operands else self.wrt
        if missing := set(wrt).difference(primal.operands):
            raise BadType(f"{min(missing)!r} in wrt is none of {', '.join(primal.operands)}")
        return GradientDefinition(primal, wrt, primal.output_count)

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        primals = dict(zip(self.primal.operands, args, strict=False))
        upstream = args[len(primals) :]
        variables = {name: self._variable(trace, name, primals[name]) for name in self.wrt}
        # A gradient writes nothing.
        outputs, _ = self.primal.emit(trace, list((primals | variables).values()))
        if not outputs:
            raise BadType(f"{self.primal.name} returns nothing, so it has no gradient")
        if len(outputs) != len(upstream):
            raise BadType(
                f"{self.primal.name} has {len(outputs)} outputs, so its gradient takes as many "
                f"upstream gradients, not {len(upstream)}"
            )
        _refuse_pinned(trace, variables)
        used = [number for number in range(len(outputs)) if number not in self._unused]
        outputs = [outputs[number] for number in used]
        seeds = [self._node(f"upstream gradient {number}", upstream[number]) for number in used]
        user_ops = user_ops_on(active_path(outputs, set(variables.values())))
        attrs = {"outputs": len(outputs), "user_ops": user_ops}
        vjp = trace.add(VJP, (*outputs, *seeds, *variables.values()), attrs)
        return Emitted([trace.add(RESULT, (vjp,), {"index": n}) for n in range(len(variables))])

    def _variable(self, trace: Trace, name: str, arg: Arg) -> Node:
        if isinstance(arg, Static) and self.takes_statics:
            raise BadType(f"{name} is {arg.value!r}, so it has no gradient; leave it out of wrt=")
        return trace.add(VARIABLE, (self._node(name, arg),))

    def _node(self, name: str, arg: Arg) -> Node:
        if isinstance(arg, Static):
            raise missing_operand(self.name, name)
        return arg


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise BadType(f"{function!r} has no signature; wrap it in a lambda") from None
    if any(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters):
        raise BadType("a fused function must name each operand; it cannot take *args or **kwargs")
    return parameters


def _as_python(trace: Trace, arg: Arg) -> Any:
    if isinstance(arg, Static):
        return arg.value
    return arg.attrs["value"] if arg.op is CONSTANT else Tracer(trace, ArgumentCell(trace, arg))


def _fingerprint(graph: Graph) -> str:
    return hashlib.sha256(repr(encode_graph(graph)).encode()).hexdigest()


def unused_names(operands: Sequence[str], word: str, count: int) -> list[str]:
    for stem in (word + "_" * tries for tries in itertools.count()):
        names = [stem] if count == 1 else [f"{stem}{number}" for number in range(count)]
        if set(names).isdisjoint(operands):
            break
    return names


def _refuse_pinned(trace: Trace, variables: Mapping[str, Node]) -> None:
    """What Python has computed from a number is out of the gradient's sight."""
    pinned = active_path(trace.computed_with, set(variables.values()))
    for name, variable in variables.items():
        if variable in pinned:
            raise BadType(
                f"the function turns {name} into a Python number, so its gradient is unknown; "
                "use NumPy's functions on it in place of math's, or leave it out of wrt="
            )
