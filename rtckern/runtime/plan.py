"""Plans: all that follows from a call's dtypes, shapes and strides, worked out once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rtckern.codegen.render import render
from rtckern.codegen.schedule import Extra, Pass, Window, schedule
from rtckern.dtypes import DType, Type
from rtckern.errors import BadValue
from rtckern.graph.lower import lower
from rtckern.graph.nodes import Graph
from rtckern.graph.program import OperandType, OutputRequest, Program
from rtckern.graph.scalars import HostScalars
from rtckern.runtime.binaries import function_for
from rtckern.runtime.memo import remember
from rtckern.runtime.overlap import find_hazards, overlaps_itself
from rtckern.schedule.launches import Launch, plan_launches
from rtckern.shapes import ArraySpec, Shape, broadcast, dense_spec, memory_order, strides_within
from rtckern.source_text import SourceText
from rtckern.targets.base import Device, Function, Launchers


class Request(NamedTuple):
    """A call without its data."""

    operands: tuple[ArraySpec | Type, ...]  # an array's spec, or a scalar's type
    outs: tuple[ArraySpec | None, ...]
    out_dtypes: tuple[DType | None, ...]
    accumulate: bool = False
    shape: Shape | None = None
    window: Window | None = None
    keeps_memory_order: bool = True


class Ready(NamedTuple):
    launchers: Launchers
    slots: tuple[int, ...]


class Routine(NamedTuple):
    """Passes that are ready to run on a device. `scratch` goes in the slots after the plan's."""

    launches: tuple[Ready, ...]
    scratch: tuple[Extra, ...]

    def run(self, values: Sequence[Any], stream: int) -> None:
        for launchers, slots in self.launches:
            launchers.launch(stream, [values[slot] for slot in slots])


class Plan:
    def __init__(
        self,
        planner: "Planner",
        request: Request,
        program: Program,
        host: HostScalars,
        signature: Any,
    ) -> None:
        self.program = program
        self._host = host
        self._signature = signature
        operands = [it if isinstance(it, ArraySpec) else None for it in request.operands]
        shapes = [it.shape if it else () for it in operands]
        out_shapes = [it.shape if it else None for it in request.outs]
        found = schedule(
            program, [*shapes, *out_shapes], request.shape, request.window, planner.fast_math
        )
        self.passes = found.passes
        self.extras = found.extras
        if any(out and overlaps_itself(out) for out in request.outs):
            raise BadValue("out= overlaps itself, as a broadcast view does; pass a plain array")
        models = [it for it in operands if it and request.keeps_memory_order]
        self.results = [
            out or dense_spec(shape, result.dtype, _order_like(shape, models))
            for out, shape, result in zip(
                request.outs, found.result_shapes, program.results, strict=True
            )
        ]
        arguments = [None] * len(program.arguments)
        self.specs = [*operands, *self.results, *arguments, *(it.spec for it in self.extras)]
        self.hazards = find_hazards(operands, request.outs, self.passes)
        self.routines: dict[Device, Routine] = {}

    @property
    def has_scalars(self) -> bool:
        return self._host.is_needed

    def arguments(self, operands: Sequence[Any]) -> list[Any] | None:
        """The launch arguments, or None if these scalars need another plan."""
        values = self._host.evaluate(operands)
        if self._signature and self._host.signature(values) != self._signature:
            return None
        return self.program.pack_arguments(values)


class Planner:
    """Makes and keeps one graph's programs, plans and functions."""

    def __init__(self, graph: Graph, fast_math: bool) -> None:
        self.graph = graph
        self.fast_math = fast_math
        self._hosts: dict[Any, HostScalars] = {}
        self._programs: dict[Any, Program] = {}
        self._plans: dict[Any, Plan] = {}
        self._functions: dict[Any, Function] = {}

    def plan(self, request: Request, operands: Sequence[Any]) -> tuple[Plan, list[Any]]:
        """The plan and its launch arguments. Of `operands`, only the scalars are read."""
        scalar_types = tuple(None if isinstance(it, ArraySpec) else it for it in request.operands)
        host = self._hosts.get(scalar_types)
        host = host or remember(self._hosts, scalar_types, HostScalars(self.graph, scalar_types))
        values = host.evaluate(operands)
        signature = host.signature(values)
        plan = self._plans.get((request, signature))
        if plan is None:
            types, outputs = _operand_types(request), _output_requests(request)
            program = self._programs.get((types, outputs, signature))
            if program is None:
                program = lower(self.graph, types, host, values, outputs)
                remember(self._programs, (types, outputs, signature), program)
            plan = Plan(self, request, program, host, signature)
            remember(self._plans, (request, signature), plan)
        return plan, plan.program.pack_arguments(values)

    def routine(self, plan: Plan, device: Device) -> Routine:
        if device not in plan.routines:
            plan.routines[device] = self.prepare(plan.passes, plan.specs, device)
        return plan.routines[device]

    def prepare(
        self, passes: Sequence[Pass], specs: Sequence[ArraySpec | None], device: Device
    ) -> Routine:
        launches, scratch = plan_launches(passes, specs)
        ready = (Ready(Launchers(self._function(it, device), it.grid), it.slots) for it in launches)
        return Routine(tuple(ready), tuple(scratch))

    def _function(self, launch: Launch, device: Device) -> Function:
        key = launch.body, launch.loop, device
        if (function := self._functions.get(key)) is None:
            source = render(launch.body, launch.loop, "cpu" if device.ordinal is None else "cuda")
            function = remember(self._functions, key, function_for(source, device))
        return function


def cuda_sources(plan: Plan) -> list[SourceText]:
    launches, _ = plan_launches(plan.passes, plan.specs, even_if_empty=True)
    return list(dict.fromkeys(render(launch.body, launch.loop, "cuda") for launch in launches))


def _operand_types(request: Request) -> tuple[OperandType, ...]:
    return tuple(
        OperandType(it.dtype, True) if isinstance(it, ArraySpec) else OperandType(it, False)
        for it in request.operands
    )


def _output_requests(request: Request) -> tuple[OutputRequest, ...]:
    requests = []
    for out, dtype in zip(request.outs, request.out_dtypes, strict=True):
        if out and dtype and dtype is not out.dtype:
            raise BadValue(f"out_dtype is {dtype}, but out= is {out.dtype}; they must agree")
        if request.accumulate and not out:
            raise BadValue("accumulate=True adds to out=, so it needs an array for each output")
        requests.append(OutputRequest(out.dtype if out else dtype, bool(dtype), request.accumulate))
    return tuple(requests)


def _order_like(shape: Shape, operands: Sequence[ArraySpec]) -> list[int]:
    fitting = (spec for spec in operands if broadcast(shape, spec.shape) == shape)
    return memory_order(shape, [strides_within(it, it.shape, len(shape)) for it in fitting])
