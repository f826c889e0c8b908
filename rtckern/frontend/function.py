"""The definition of a fused function, and of one capture of it."""

import inspect
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import FunctionType
from typing import Any

from rtckern.config import RESERVED_NAMES
from rtckern.errors import BadType
from rtckern.frontend import library
from rtckern.frontend.aliasing import Cell
from rtckern.frontend.definition import Arg
from rtckern.frontend.foreign import refusing_foreign
from rtckern.frontend.python import hooks
from rtckern.frontend.python.flow import is_plain
from rtckern.frontend.python.merging import is_leaf
from rtckern.frontend.python.places import Capture, code_of
from rtckern.frontend.python.running import FunctionFlow
from rtckern.frontend.python_definition import (
    PythonDefinition,
    as_python,
    emitted,
    origin_of,
)
from rtckern.frontend.script.finish import finished
from rtckern.frontend.text.syntax import checked_names
from rtckern.frontend.trace import Trace
from rtckern.frontend.tracer import LIBRARY, Tracer, node_of, nodes_of_values
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node
from rtckern.ir.primitives import GUARD
from rtckern.ir.script import Example
from rtckern.util.parts import parts_of

_Parameter = inspect.Parameter

LIBRARY.update(library.FUNCTIONS)


class FunctionDefinition(PythonDefinition):
    """A function by its own parameters. It is traced only as part of another, which has captured
    it. A call of its own goes to a CapturedDefinition."""

    takes_statics = True

    def __init__(self, function: Callable[..., Any], origin: str | None = None) -> None:
        try:
            self.signature = inspect.signature(function)
        except ValueError:
            raise BadType(f"{function!r} has no signature; wrap it in a lambda") from None
        parameters = self.signature.parameters.values()
        super().__init__(
            getattr(function, "__name__", "the function"),
            checked_names(list(self.signature.parameters), "the parameters"),
            {p.name: p.default for p in parameters if p.default is not p.empty},
            origin or origin_of(function),
        )
        self.function = function
        self.is_variadic = any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters)

    @property
    def key(self) -> Hashable:
        """Return a key that is equal for functions that run the same code on the same variables."""
        function = self.function
        if type(function) is not FunctionType:
            return id(self)
        held = *self.defaults.values(), *(function.__closure__ or ())
        return function.__code__, id(function.__globals__), *map(id, held)

    def call(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Call a stand-in for the function, with a value for each parameter."""
        args, keywords = list[Any](), dict[str, Any]()
        for parameter, value in zip(self.signature.parameters.values(), values, strict=True):
            match parameter.kind:
                case _Parameter.VAR_POSITIONAL:
                    args += value
                case _Parameter.VAR_KEYWORD:
                    keywords |= value
                case _Parameter.KEYWORD_ONLY:
                    keywords[parameter.name] = value
                case _:
                    args.append(value)
        return function(*args, **keywords)

    def run(self, trace: Trace, values: Sequence[Any]) -> Any:
        with _as_one_graph(trace):
            return self.call(hooks.callee(self.function), values)

    def call_within(self, trace: Trace, values: Sequence[Any]) -> Any:
        """Make a call from the function that is being traced. It is a helper like any other, but
        counts positions by its own operands, and returns one only if it has written it."""
        tracers = [value for value in values if isinstance(value, Tracer)]
        nodes, writes = nodes_of_values(trace, list(filter(is_leaf, values))), trace.write_count
        with trace.in_domain(nodes), trace.drawing_for((self.origin, *nodes), is_gradient=False):
            result = self.call(hooks.callee(self.function), values)

        def returned(value: Any) -> Any:
            is_written = trace.write_count != writes and any(value is each for each in tracers)
            return value if is_written else Tracer(trace, Cell(trace, node_of(trace, value)))

        if result is None or not is_plain(result):
            return result
        return tuple(map(returned, result)) if type(result) is tuple else returned(result)

    def mentions(self, names: set[str]) -> bool:
        """Tell whether the function, or a helper that it names, has any of these names."""
        waiting, seen = list[Any]([self.function]), set()
        while waiting:
            function = waiting.pop()
            if type(function) is FunctionType and function not in seen:
                code = code_of(function.__code__)
                if not names.isdisjoint(code.names):
                    return True
                seen.add(function)
                waiting += map(function.__globals__.get, code.globals)
                waiting += [
                    part for cell in function.__closure__ or () for part in parts_of(cell).values()
                ]
        return False


class CapturedDefinition(PythonDefinition):
    """A function on one capture. Its operands are the arrays and the numbers that the capture has.

    If it `is_flat`, each trace is one graph, whose outputs are the result's arrays. Otherwise a
    trace may be a script."""

    takes_statics = True

    def __init__(self, source: FunctionDefinition, capture: Capture, *, is_flat: bool) -> None:
        names = capture.operand_names(RESERVED_NAMES)
        defaults = source.defaults if capture.is_flat and names == source.operands else {}
        super().__init__(source.name, names, defaults, source.origin)
        self._source, self._capture, self._is_flat = source, capture, is_flat

    def run(self, trace: Trace, values: Sequence[Any]) -> Any:
        results: list[Any] = []
        flow = trace.flow = FunctionFlow(trace, self._capture, values)
        flow.run(self._source.call, results.append)
        (result,) = results
        is_sequence = type(result) in (tuple, list) and all(map(is_leaf, result))
        if flow.shadows.assignments() or not (is_sequence or is_plain(result)):
            raise BadType(
                f"{self.name} assigns to an attribute or an item, or has a nested result; so it "
                "takes no out=, and has no foreach or grad. Wrap it in one that returns arrays"
            )
        return result

    def _traced(self, trace: Trace, args: Sequence[Arg]) -> Graph:
        if self._is_flat:
            return super()._traced(trace, args)
        values, outputs = [as_python(trace, arg) for arg in args], list[list[Node]]()
        trace.is_flat = False
        flow = trace.flow = FunctionFlow(trace, self._capture, values)

        def finish(result: Any) -> None:
            if is_plain(result) and not flow.shadows.assignments():
                leaves = () if result is None else result if type(result) is tuple else [result]
                nodes = [] if trace.script.top.steps else nodes_of_values(trace, leaves)
                if not trace.script.top.steps:
                    outputs.append(nodes)
                    return
            flow.finish(result)

        with refusing_foreign(trace):
            flow.run(self._source.call, finish)
        if outputs:
            return trace.finish(*emitted(outputs[0], values, args))

        def example_of(node: Node) -> Example:
            type = trace.type_of(node)
            return Example(type, _example_value(trace, node) if type.is_host else None)

        script = finished(trace.script, len(args), example_of)
        graph = trace.finish([])
        guards = tuple(node for node in graph.assertions if node.op is GUARD)
        return replace(graph, assertions=guards, script=script)


def _example_value(trace: Trace, node: Node) -> Any:
    try:
        return trace.call_info.value_of(node)
    except (ArithmeticError, ValueError):  # in a branch that the example does not take
        return 1


@contextmanager
def _as_one_graph(trace: Trace) -> Iterator[None]:
    was_flat, trace.is_flat = trace.is_flat, True
    try:
        yield
    finally:
        trace.is_flat = was_flat
