"""From a request to an executable, with each step's result kept for the calls that can share it.

A graph serves all calls with the same ranks and dtypes. A plan serves those whose sizes are also
equal in the same places or, if the graph has views, the same. An executable serves one set of sizes
and strides. The fast path does without a new plan or executable, by tracing `resize`.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from rtckern.config import warn_once
from rtckern.errors import BadType, BadValue, Error
from rtckern.frontend.definition import Definition, GradientDefinition
from rtckern.frontend.trace import Static
from rtckern.fusion.plan import Plan, make_plan
from rtckern.ir.dtypes import DType
from rtckern.ir.graph import Graph, bits_of
from rtckern.ir.node import Node
from rtckern.ir.primitives import GUARD
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.ir.types import Dims, Size, Type
from rtckern.runtime.binding import bind
from rtckern.runtime.call import Call, Request, is_host_scalar
from rtckern.runtime.executable import Executable
from rtckern.runtime.overlap import overlaps
from rtckern.runtime.view import View
from rtckern.transforms.call_type import CallType, OutputType
from rtckern.transforms.infer import Inference
from rtckern.transforms.scalars import ScalarProgram
from rtckern.util.memo import remember_another

_MANY_TRACES = 16


class Planned(NamedTuple):
    executable: Executable
    scalars: ScalarProgram  # gives the values of its `arguments`
    graph: Graph


class Planner:
    """If `definition` is a gradient, `primal` plans the kernel that it is the gradient of."""

    def __init__(
        self, definition: Definition, fast_math: bool, primal: "Planner | None" = None
    ) -> None:
        self.definition = definition
        self.fast_math = fast_math
        self._primal = primal
        # Each key has several candidates, whose guards tell them apart.
        self._graphs: dict[Hashable, tuple[Graph, ...]] = {}
        self._plans: dict[Hashable, tuple[Plan, ...]] = {}
        self._planned: dict[Request, tuple[Planned, ...]] = {}

    def plan(self, request: Request, values: Sequence[Any]) -> tuple[Planned, dict[str, Any]]:
        """And the values of its arguments and iotas. Of `values`, only the scalars are read."""
        for planned in self._planned.get(request, ()):
            if (arguments := planned.scalars.arguments(values)) is not None:
                break
        else:
            planned, arguments = self._plan_anew(request, values)
            remember_another(self._planned, request, planned)
        executable = planned.executable
        named = dict(zip(executable.arguments, arguments, strict=True))
        return planned, named | dict.fromkeys(executable.iotas, 0)

    def resize(
        self, request: Request, values: Sequence[Any], resized: Request, traced: Sequence[Any]
    ) -> tuple[Executable, list[int]]:
        """`resized` and `traced` are the request and its values, with traced integers. This gives
        their executable and the numbers of its scalar program, and remembers neither."""
        graph, plan, _, _ = self._find_plan(request, values)
        call, sizes = self._plan_type(graph, resized)
        if graph.needs_sizes:
            plan = self._make_plan(graph, call, _scalars_of(request, traced))
        return bind(plan, self.definition.operands, resized, sizes), plan.scalars.numbers(sizes)

    def _plan_anew(self, request: Request, values: Sequence[Any]) -> tuple[Planned, list[Any]]:
        graph, plan, sizes, arguments = self._find_plan(request, values)
        executable = bind(plan, self.definition.operands, request, sizes)
        return Planned(executable, plan.scalars.for_sizes(sizes), graph), arguments

    def _find_plan(
        self, request: Request, values: Sequence[Any]
    ) -> tuple[Graph, Plan, list[int], list[Any]]:
        """With the sizes of its symbols, and the values of its arguments."""
        graph, values = self.graph(request, values), _scalars_of(request, values)
        call, sizes = self._plan_type(graph, request)
        strides = call.strides.values() if graph.needs_strides else ()
        key = graph, _outline(call, lambda dims: tuple(map(_size_key, dims))), call.modes, *strides
        for plan in self._plans.get(key, ()):
            if (arguments := plan.scalars.for_sizes(sizes).arguments(values)) is not None:
                break
        else:
            plan = self._make_plan(graph, call, values)
            remember_another(self._plans, key, plan)
            arguments = plan.scalars.for_sizes(sizes).arguments(values)
        if arguments is None:  # a graph that was traced elsewhere, such as in an exported program
            raise BadValue(f"{self.definition.name} was traced for other sizes or scalars")
        return graph, plan, sizes, arguments

    def _plan_type(self, graph: Graph, request: Request) -> tuple[CallType, list[int]]:
        """And the sizes of its symbols."""
        if graph.needs_sizes:
            call = self._call_type(request, tuple, len(graph.outputs))
            return call._replace(has_sizes=True), []
        symbols = _Symbols(graph.fixed_sizes)
        return self._call_type(request, symbols.of, len(graph.outputs)), symbols.sizes

    def _make_plan(self, graph: Graph, call: CallType, values: Sequence[Any]) -> Plan:
        return make_plan(graph, call, values, self.definition.name, self.fast_math)

    def graph(self, request: Request, values: Sequence[Any]) -> Graph:
        definition = self.definition
        pairs = zip(definition.operands, request.operands, strict=True)
        statics = {name: it for name, it in pairs if isinstance(it, Static)}
        if request.graph:
            return request.graph
        if definition.graph and not statics:
            return self._without_rebinding(definition.graph, request)
        call = self.inference(request, values)
        key = _outline(call.call_type, len), request.immutable, *statics.items()
        known = self._graphs.get(key, ())
        for graph in known:
            if all(_holds(it, call) for it in graph.assertions if it.op is GUARD):
                return graph
        if len(known) == _MANY_TRACES:
            warn_once(
                f"{definition.name} has been traced {_MANY_TRACES} times for the same ranks and "
                "dtypes, because Python needs the value of a size or a scalar that keeps changing"
            )
        try:
            graph = self._to_trace(request, values).trace(call, statics)
        except (TypeError, AttributeError) as error:
            if isinstance(error, Error):
                raise
            raise BadType(
                f"{definition.name} cannot be traced on these operands: {error}"
            ) from error
        return remember_another(self._graphs, key, graph)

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
        return self.definition.of_trace(self._primal.graph(forward, values[:count]))

    def _without_rebinding(self, graph: Graph, request: Request) -> Graph:
        """Drop the writes that `+=` would make to immutable operands, such as numbers.

        Text is parsed before any call, so its graph has a write for every `+=`."""
        if not graph.writes:
            return graph
        rebound = graph.only_updated & self._immutable(request)
        if rebound and rebound not in self._graphs:
            self._graphs[rebound] = (graph.without_writes(rebound),)
        return self._graphs[rebound][0] if rebound else graph

    def _immutable(self, request: Request) -> frozenset[str]:
        return frozenset(self.definition.operands[number] for number in request.immutable)

    def with_written_scalars(self, call: Call) -> Call:
        """A 0-d host array is passed by value, unless the kernel writes its memory."""
        scalars = {name: it for name, it in call.operands.items() if is_host_scalar(it)}
        if not scalars:
            return call
        writes = self.graph(call.request(values := call.values), values).writes
        targets = [it for name, _ in writes if isinstance(it := call.operands[name], View)]
        written = {
            name: replace(own, is_written=True)
            for name, own in scalars.items()
            if any(overlaps(it.spec, own.spec, own.pointer - it.pointer) for it in targets)
        }
        return call._replace(operands=call.operands | written)

    def inference(self, request: Request, values: Sequence[Any]) -> Inference:
        """One that has the call's sizes as numbers."""
        call = self._call_type(request, tuple)._replace(has_sizes=True)
        return Inference(call, _scalars_of(request, values))

    def _call_type(
        self, request: Request, dims_of: Callable[[Shape], Dims], outputs: int | None = None
    ) -> CallType:
        """The number of `outputs` is None while there is no graph yet."""
        operands = {
            name: Type(it.dtype, dims_of(it.shape))
            if isinstance(it, ArraySpec)
            else Type.of_scalar(it)
            for name, it in zip(self.definition.operands, request.operands, strict=True)
            if not isinstance(it, Static)
        }
        if outputs is None:
            wanted = [OutputType(shape=dims_of(out.shape)) for out in request.outs or () if out]
        else:
            wanted = _output_types(request, dims_of, outputs)
        named = zip(self.definition.operands, request.operands, strict=True)
        return CallType(
            operands,
            wanted,
            None if request.shape is None else dims_of(request.shape),
            modes=request.modes,
            immutable=self._immutable(request),
            strides={name: it.strides for name, it in named if isinstance(it, ArraySpec)},
        )


class _Symbols:
    """Gives equal sizes the same symbol. The `fixed` ones stay numbers."""

    def __init__(self, fixed: frozenset[int]) -> None:
        self.sizes: list[int] = []
        # Lists, since a trace must also hold that sizes differ, and a dict never compares those.
        self._values: list[int] = list(fixed)
        self._dims: list[int | Size] = list(fixed)

    def of(self, shape: Shape) -> Dims:
        for size in shape:
            if size not in self._values:
                self._dims.append(Size(len(self.sizes), size))
                self._values.append(size)
                self.sizes.append(size)
        return tuple([self._dims[self._values.index(size)] for size in shape])


def _scalars_of(request: Request, values: Sequence[Any]) -> list[Any]:
    """Passes have reference cycles, which must not keep arrays alive until they are collected."""
    pairs = zip(request.operands, values, strict=True)
    return [None if isinstance(kind, ArraySpec) else it for kind, it in pairs]


def _size_key(dim: int | Size) -> int:
    return ~dim.index if isinstance(dim, Size) else dim


def _outline(call: CallType, summary: Callable[[Dims], Hashable]) -> Hashable:
    """A call's types, with each shape summed up."""

    def of(dims: Dims | None) -> Hashable:
        return None if dims is None else summary(dims)

    operands = [(it.dtype, of(it.shape), it.is_weak, it.is_host) for it in call.operands.values()]
    outputs = [(it.dtype, of(it.shape), it.any_cast, it.accumulate) for it in call.outputs]
    return *operands, *outputs, of(call.shape)


def _holds(guard: Node, call: Inference) -> bool:
    return bits_of(call.value_of(guard.args[0])) == bits_of(guard.attrs["value"])


def _output_types(
    request: Request, dims_of: Callable[[Shape], Dims], count: int
) -> list[OutputType]:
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
        shape = dims_of(out.shape) if out else None
        types.append(
            OutputType(out.dtype if out else dtype, shape, bool(dtype), request.accumulate)
        )
    return types
