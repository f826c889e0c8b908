"""Plan a call, and keep the plan for the calls that can share it.

The first call of some ranks and dtypes is planned on plain numbers, so that it waits no longer than
it must. The next sizes are planned on traced ones. That gives a *shape-generic plan*, which serves
all sizes and strides for which its guards hold, whichever library the arrays come from.
"""

import enum
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rtckern.config import logger
from rtckern.errors import BadValue
from rtckern.frontend.definition import Definition
from rtckern.fusion.plan import Plan, Traits
from rtckern.ir.cost import Machine
from rtckern.ir.graph import Graph
from rtckern.ir.primitives import HostArray
from rtckern.ir.program import Program, Storage
from rtckern.ir.replay import Replay, compile_replay
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.sizes import SizeTrace
from rtckern.ir.verifier import verify_program
from rtckern.runtime.call import Request
from rtckern.runtime.chunks import InChunks, chunked_programs
from rtckern.runtime.executable import Executable, link
from rtckern.runtime.graphs import Graphs, call_type_of, scalars_of
from rtckern.runtime.overlap import Uses, refuse_self_overlap
from rtckern.schedule.cost import OnChip
from rtckern.schedule.launches import schedule
from rtckern.targets.base import Device
from rtckern.targets.chip import Chip
from rtckern.transforms.call_type import output_name
from rtckern.transforms.scalars import Scalars
from rtckern.util import progress
from rtckern.util.memo import remember, remember_another

_MOST_GENERIC_PLANS = 256  # for the same dtypes and ranks
_FREE_TRACES = 8  # with no plan serving a new size meanwhile; after that they get ever rarer


class Purpose(enum.Enum):
    """Says what a call is planned for, if not to be launched on some chip."""

    DESCRIPTION = enum.auto()  # only its results, and what it reads
    CHUNKS = enum.auto()


@dataclass(eq=False)
class Interface:
    """Says what a plan takes and gives, apart from its sizes."""

    graph: Graph
    results: Sequence[str]  # the buffer of each output
    written: Sequence[str]  # the operands that are assigned to
    exclusive: Sequence[str]  # those and the arrays in out=, if not empty; no two may overlap
    apart: Sequence[tuple[str, str]]  # a written operand, and one that is read afterwards
    reads: frozenset[str]
    uses: Uses
    constants: Mapping[str, HostArray]
    iotas: Sequence[str]  # the value of each is the position that it starts from
    arguments: Sequence[str]
    traits: Traits
    replay: Replay | None = None  # makes the plan for other `size_inputs`, if it is generic


class Planned(NamedTuple):
    """A plan for one set of sizes and strides."""

    interface: Interface
    scalars: Scalars  # gives the values of its `arguments`
    new_arrays: dict[str, ArraySpec]  # the results that the call allocates
    executable: Executable  # unless it was planned for a Purpose
    programs: tuple[Program, ...]  # if it was planned for chunks


class Planner:
    def __init__(
        self, definition: Definition, fast_math: bool, primal: "Planner | None" = None
    ) -> None:
        self.definition = definition
        self.fast_math = fast_math
        self.graphs: Graphs = Graphs(definition, primal.graphs if primal else None)
        # Each key has several candidates, whose guards tell them apart.
        self._exact: dict[Hashable, tuple[Planned, ...]] = {}
        self._generic: dict[Hashable, tuple[Replay, ...]] = {}
        self._unserved = 0  # new sizes since a generic plan last served one

    def plan(
        self, request: Request, values: Sequence[Any], goal: Chip | Purpose
    ) -> tuple[Planned, dict[str, Any]]:
        """Return the plan for a call, and the values of its scalar arguments and its iotas.

        Of `values`, only the scalars are read."""
        for planned in self._exact.get((request, goal), ()):
            if (arguments := planned.scalars.arguments(values)) is not None:
                break
        else:
            planned, arguments = self._plan_new_sizes(request, values, goal)
            remember_another(self._exact, (request, goal), planned)
        interface = planned.interface
        named = dict(zip(interface.arguments, arguments, strict=True))
        return planned, named | dict.fromkeys(interface.iotas, 0)

    def plan_for(
        self, request: Request, values: Sequence[Any], device: Device, stream: int
    ) -> tuple[Planned, dict[str, Any]]:
        """Plan for a device, with no larger clusters and no more libraries than it has."""
        chip: Chip | None = device.chip
        while chip:
            planned, arguments = self.plan(request, values, chip)
            chip = planned.executable.smaller_chip(chip, device, stream)
        return planned, arguments

    def note_generic_hit(self) -> None:
        """Record that a generic plan served new sizes, which shows that tracing them pays."""
        self._unserved = 0

    def lower(
        self, graph: Graph, request: Request, values: Sequence[Any], goal: Chip | Purpose
    ) -> Plan:
        """Run the passes on a call. Nothing is kept."""
        names = self.definition.operands
        pairs = zip(names, request.operands, strict=True)
        given = {name: operand for name, operand in pairs if isinstance(operand, ArraySpec)}
        models = list(given.values()) if request.keeps_memory_order else []
        given |= {output_name(n): out for n, out in enumerate(request.outs or ()) if out}
        call, scalars = call_type_of(names, request, graph), scalars_of(request, values)
        call = call._replace(
            fast_math=self.fast_math, has_blas=isinstance(goal, Purpose) or goal.has_blas
        )
        name, is_for_chunks = self.definition.name, goal is Purpose.CHUNKS
        return Plan(graph, call, scalars, given, models, name, is_for_chunks=is_for_chunks)

    def _plan_new_sizes(
        self, request: Request, values: Sequence[Any], goal: Chip | Purpose
    ) -> tuple[Planned, list[Any]]:
        kind, inputs = (_without_sizes(request), goal), size_inputs(request, values)
        replays = self._generic.get(kind)
        for number, replay in enumerate(replays or ()):
            planned = replay(inputs)
            if planned and (arguments := planned.scalars.arguments(values)) is not None:
                if replays and number:  # the next size is most likely near this one
                    self._generic[kind] = replay, *replays[:number], *replays[number + 1 :]
                self.note_generic_hit()
                return planned, arguments
        graph, planned = self.graphs.for_request(request, values), None
        with progress.showing(f"planning {self.definition.name}"):
            if replays is not None and self._is_trace_due():
                planned = self._plan_generic(graph, request, values, goal)
            if planned:
                remember_another(self._generic, kind, planned.interface.replay, _MOST_GENERIC_PLANS)
            else:
                planned = self._build(graph, request, values, goal, verifies=True)
                remember(self._generic, kind, self._generic.get(kind, ()))
        if (arguments := planned.scalars.arguments(values)) is None:
            # The graph was traced elsewhere, such as in an exported program.
            raise BadValue(f"{self.definition.name} was traced for other sizes or scalars")
        return planned, arguments

    def _is_trace_due(self) -> bool:
        """Tell whether to trace. That costs a few plans, and is wasted on a function tied to its
        sizes."""
        self._unserved += 1
        return self._unserved <= _FREE_TRACES or self._unserved.bit_count() == 1

    def _plan_generic(
        self, graph: Graph, request: Request, values: Sequence[Any], goal: Chip | Purpose
    ) -> Planned | None:
        """Return None if that fails. Plain numbers then give either a plan or a clean error."""
        inputs = size_inputs(request, values)
        trace = SizeTrace(inputs)
        try:
            traced = self._build(graph, *_with_inputs(request, values, trace.inputs), goal)
            traced.interface.replay = compile_replay(trace, traced)
            return traced.interface.replay(inputs)
        except Exception:
            logger.debug("%s is planned for each size", self.definition.name, exc_info=True)
            return None
        finally:
            trace.close()

    def _build(
        self,
        graph: Graph,
        request: Request,
        values: Sequence[Any],
        goal: Chip | Purpose,
        *,
        verifies: bool = False,
    ) -> Planned:
        plan = self.lower(graph, request, values, goal)
        specs, given = plan.buffers.specs, plan.buffers.buffers_in(Storage.GIVEN)
        outs = [name for name in given if name in plan.written or name in plan.results]
        for name in outs:
            refuse_self_overlap(specs[name], name if name in plan.written else "out=")

        def program_for(machine: Machine) -> Program:
            program = plan.program(machine)
            if verifies:
                verify_program(program)
            return program

        executable, chunked = _NO_LAUNCHES, tuple[Program, ...]()
        if isinstance(goal, Chip):
            programs: Sequence[Program] = [schedule(program_for(OnChip(goal)), goal)]
            executable = link(programs[0])
        else:
            chunked = chunked_programs(program_for) if goal is Purpose.CHUNKS else ()
            programs = chunked or [program_for(InChunks(has_whole_rows=True, needs_slices=False))]
        is_array = set(given).__contains__
        interface = Interface(
            graph,
            plan.results,
            plan.written,
            exclusive=[name for name in outs if specs[name].size],
            apart=[pair for pair in graph.apart if all(map(is_array, pair))],
            reads=programs[0].read_buffers,
            uses=Uses(programs, outs),
            constants=plan.constants,
            iotas=plan.buffers.buffers_in(Storage.IOTA),
            arguments=plan.arguments,
            traits=plan.traits,
        )
        new_arrays = {name: specs[name] for name in plan.buffers.buffers_in(Storage.RESULT)}
        return Planned(interface, plan.scalars, new_arrays, executable, chunked)


_NO_LAUNCHES = Executable((), (), (), 0, can_fail=False, has_loops=False)


def size_inputs(request: Request, values: Sequence[Any]) -> list[int]:
    """Return the numbers that a generic plan leaves open.

    They are each array's sizes and strides in bytes, each Python integer, and then shape=."""
    inputs: list[int] = []
    for spec in (*request.operands, *(request.outs or ())):
        if type(spec) is ArraySpec:
            inputs += spec.shape + spec.strides
    return [*inputs, *[value for value in values if type(value) is int], *(request.shape or ())]


def _with_inputs(
    request: Request, values: Sequence[Any], inputs: Sequence[Any]
) -> tuple[Request, list[Any]]:
    """Put other numbers in the places that `size_inputs` takes them from."""
    take = iter(inputs).__next__

    def resized(spec: Any) -> Any:
        if type(spec) is not ArraySpec:
            return spec
        shape, strides = (tuple([take() for _ in spec.shape]) for _ in range(2))
        # In this form, the trace knows that a stride divides into whole elements.
        unit = spec.dtype.itemsize
        strides = tuple([stride if stride % unit else stride // unit * unit for stride in strides])
        traced = spec._replace(shape=shape, strides=strides)
        if not traced.has_aligned_elements:  # this leaves the guard that the fast path relies on
            raise BadValue("an array with misaligned elements must be copied first")
        return traced

    operands = tuple(map(resized, request.operands))
    outs = request.outs and tuple(map(resized, request.outs))
    values = [take() if type(value) is int else value for value in values]
    shape = request.shape and tuple([take() for _ in request.shape])
    return request._replace(operands=operands, outs=outs, shape=shape), values


def _without_sizes(request: Request) -> Hashable:
    def kind_of(spec: Any) -> Any:
        return (len(spec.shape), spec.dtype, spec.misalignment) if type(spec) is ArraySpec else spec

    arrays = tuple(map(kind_of, request.operands))
    outs = request.outs and tuple(map(kind_of, request.outs))
    return request._replace(
        operands=arrays, outs=outs, shape=request.shape and (0,) * len(request.shape)
    )
