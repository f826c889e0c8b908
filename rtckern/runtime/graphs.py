"""Choose the graph for a call, and trace the definition if none of the earlier ones will do."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from rtckern.config import warn_once
from rtckern.errors import BadType, BadValue, Error
from rtckern.frontend.definition import Definition
from rtckern.frontend.frames import line_of_error
from rtckern.frontend.gradient import GradientDefinition
from rtckern.frontend.trace import Static
from rtckern.ir.dtypes import DType
from rtckern.ir.graph import Graph, bits_of
from rtckern.ir.lines import located
from rtckern.ir.node import Node
from rtckern.ir.primitives import GUARD
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.types import Type
from rtckern.runtime.call import Call, Request, is_host_scalar
from rtckern.runtime.overlap import overlaps
from rtckern.runtime.view import View
from rtckern.transforms.call_type import CallType, OutputType
from rtckern.transforms.examples import ExampleInference
from rtckern.util.memo import remember_another

_MANY_TRACES = 16


class IsScript(Exception):
    """A call's trace is a script, and no single graph. Whoever made the call has to run that."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph


class Graphs:
    """The graphs of a definition. Each serves the ranks and dtypes that it was traced for, as long
    as its guards hold. If the definition is a gradient, `primal` has those of the forward pass."""

    def __init__(self, definition: Definition, primal: "Graphs | None" = None) -> None:
        self.definition = definition
        self._primal = primal
        self._graphs: dict[Hashable, tuple[Graph, ...]] = {}

    def for_call(self, call: Call) -> Graph:
        return self.for_request(call.request(values := call.values), values)

    def for_request(self, request: Request, values: Sequence[Any]) -> Graph:
        graph = self._chosen(request, values)
        if graph.script:
            raise IsScript(graph)
        return graph

    def _chosen(self, request: Request, values: Sequence[Any]) -> Graph:
        definition = self.definition
        if request.graph:
            return request.graph
        pairs = zip(definition.operands, request.operands, strict=True)
        statics = {name: operand for name, operand in pairs if isinstance(operand, Static)}
        if definition.graph and not statics:
            return definition.graph
        call_type = call_type_of(definition.operands, request)
        inference = ExampleInference(call_type, scalars_of(request, values))
        key = _ranks_and_dtypes(call_type), request.immutable, *statics.items()
        known = self._graphs.get(key, ())
        for graph in known:
            if all(_holds(node, inference) for node in graph.assertions if node.op is GUARD):
                return graph
        if len(known) == _MANY_TRACES:
            warn_once(
                f"{definition.name} has been traced {_MANY_TRACES} times for the same ranks and "
                "dtypes, because Python needs the value of a size or a scalar that keeps changing"
            )
        try:
            graph = self._to_trace(request, values).trace(inference, statics)
        except (TypeError, AttributeError) as error:
            if isinstance(error, Error):
                raise
            refusal = BadType(f"{definition.name} cannot be traced on these operands: {error}")
            raise located(refusal, line_of_error(error)) from error
        return remember_another(self._graphs, key, graph)

    def with_written_scalars(self, call: Call) -> Call:
        """Mark the 0-d host arrays whose memory the kernel writes. All others are passed by
        value."""
        scalars = {
            name: operand for name, operand in call.operands.items() if is_host_scalar(operand)
        }
        if not scalars:
            return call
        writes = self.for_call(call).writes
        targets = [target for name, _ in writes if isinstance(target := call.operands[name], View)]
        written = {
            name: replace(scalar, is_written=True)
            for name, scalar in scalars.items()
            if any(
                overlaps(target.spec, scalar.spec, scalar.pointer - target.pointer)
                for target in targets
            )
        }
        return call._replace(operands=call.operands | written)

    def _to_trace(self, request: Request, values: Sequence[Any]) -> Definition:
        """Return the definition to trace for a call.

        A gradient reuses the forward pass's graph. Running the function again could give a
        different graph, if it reads state that has changed since."""
        if not (self._primal and isinstance(self.definition, GradientDefinition)):
            return self.definition
        count = len(self._primal.definition.operands)
        forward = request._replace(
            operands=request.operands[:count],
            immutable=tuple(number for number in request.immutable if number < count),
            outs=None,
            out_dtype=None,
            accumulate=False,
        )
        return self.definition.of_trace(self._primal.for_request(forward, values[:count]))


def call_type_of(names: Sequence[str], request: Request, graph: Graph | None = None) -> CallType:
    """Return what the passes know of a call. Without a graph, the outputs are not yet counted."""
    operands, strides = {}, {}
    for name, operand in zip(names, request.operands, strict=True):
        if isinstance(operand, ArraySpec):
            operands[name], strides[name] = Type(operand.dtype, operand.shape), operand.strides
        elif not isinstance(operand, Static):
            operands[name] = Type.of_scalar(operand)
    if graph is None:
        outputs = [OutputType(shape=out.shape) for out in request.outs or () if out]
    else:
        outputs = _output_types(request, len(graph.outputs))
    return CallType(
        operands,
        outputs,
        request.shape,
        moves_elements=graph is None or graph.moves_elements,
        modes=request.modes,
        immutable=frozenset(names[number] for number in request.immutable),
        strides=strides,
    )


def scalars_of(request: Request, values: Sequence[Any]) -> list[Any]:
    """Return the values without the arrays. Passes have reference cycles, which would keep those
    alive."""
    pairs = zip(request.operands, values, strict=True)
    return [None if isinstance(kind, ArraySpec) else value for kind, value in pairs]


def _ranks_and_dtypes(call: CallType) -> Hashable:
    operands = [type._replace(shape=(len(type.shape),)) for type in call.operands.values()]
    shapes = call.shape, *(output.shape for output in call.outputs)
    return *operands, *[shape if shape is None else len(shape) for shape in shapes]


def _holds(guard: Node, call: ExampleInference) -> bool:
    try:
        return bits_of(call.value_of(guard.args[0])) == bits_of(guard.attrs["value"])
    except Error:  # a new trace tells whether the function would get this far
        return False


def _output_types(request: Request, count: int) -> list[OutputType]:
    outs = (None,) * count if request.outs is None else request.outs
    given = request.out_dtype
    dtypes: Sequence[DType | None] = given if isinstance(given, tuple) else (given,) * count
    for name, entries in (("out", outs), ("out_dtype", dtypes)):
        if len(entries) != count:
            raise BadValue(f"{name}= has {len(entries)} entries, but there are {count} outputs")
    types = []
    for out, dtype in zip(outs, dtypes, strict=True):
        if out and dtype and dtype is not out.dtype:
            raise BadValue(f"out_dtype is {dtype}, but out= is {out.dtype}; they must agree")
        if request.accumulate and not out:
            raise BadValue("accumulate=True adds to out=, so it needs an array for each output")
        shape = out.shape if out else None
        types.append(
            OutputType(out.dtype if out else dtype, shape, bool(dtype), request.accumulate)
        )
    return types
