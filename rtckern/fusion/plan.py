"""Run all the passes in turn: from a graph and a call's types to a Program of stages."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from rtckern.fusion.index import Heading, argument_name
from rtckern.fusion.memory import plan_memory
from rtckern.fusion.parameters import c_word
from rtckern.fusion.partition import name_leaves, partition
from rtckern.fusion.sharing import with_shared_bodies
from rtckern.fusion.staging import Fusion, Staging
from rtckern.ir.cost import Machine
from rtckern.ir.dtypes import BOOL, INT64, type_name
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node, lines_of
from rtckern.ir.primitives import (
    ARRAY,
    CHECKED,
    EXTEND,
    IOTA,
    LOOP,
    RESULT,
    ROUTINE,
    VARIABLE,
    VIEW,
    VJP,
    Combine,
    HostArray,
)
from rtckern.ir.printer import describe, print_expression
from rtckern.ir.program import Program, Storage
from rtckern.ir.shapes import ArraySpec, Shape, dense_spec, iota_strides, order_like
from rtckern.ir.sizes import value_of
from rtckern.ir.stage import POSITIONS, Stage, Work, stages_of
from rtckern.ir.types import Type
from rtckern.ir.verifier import verify_graph
from rtckern.ops.core import TOTALS
from rtckern.transforms.call_type import CHECKS, CallType
from rtckern.transforms.lower import lower
from rtckern.transforms.precision import with_cheaper_math
from rtckern.transforms.scalars import ScalarProgram, Scalars
from rtckern.transforms.stores import result_names, typed_graph
from rtckern.util.forking import cached_property
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.fusion import hazards, library_calls
    from rtckern.fusion.pipelines import calls as pipeline_calls
    from rtckern.fusion.pipelines import find as find_pipelines
    from rtckern.transforms import one_read
else:
    pipeline_calls = LazyModule("rtckern.fusion.pipelines.calls")
    find_pipelines = LazyModule("rtckern.fusion.pipelines.find")
    one_read = LazyModule("rtckern.transforms.one_read")
    library_calls = LazyModule("rtckern.fusion.library_calls")
    hazards = LazyModule("rtckern.fusion.hazards")

LEAST_TILED = 1 << 19  # elements; smaller stencils have too few tiles to fill a card
_TILED_OVERHEAD = 1.15  # A pass streams memory less well than a plain loop does.
_MOST_TILED_BYTES = 1.1  # times the bytes that the plain loops would move
_MOST_COMMENT_LINES = 40


class Traits(NamedTuple):
    """The things that a plan's kernels do and that the runtime must know of."""

    can_fail: bool = False  # whether they check values, such as indices
    has_loops: bool = False
    calls_libraries: bool = False
    adds_atomically: bool = False
    has_narrow_totals: bool = False  # whether autocast could change their results' dtypes


class Plan:
    """A graph that is lowered for one call. It gives a Program for each machine.

    Buffers have names: an operand's own, "out[0]", "tmp[0]", "array[0]" or "iota[0]". `given` has
    the spec of each operand and of each array in out=, and new arrays follow the memory order of
    the `models`.
    """

    def __init__(
        self,
        graph: Graph,
        call: CallType,
        values: Sequence[Any],
        given: Mapping[str, ArraySpec],
        models: Sequence[ArraySpec],
        name: str,
        *,
        is_for_chunks: bool = False,
    ) -> None:
        fast_math = call.fast_math
        typed = typed_graph(graph, call, values)
        has_counters = any(x.is_weak and x.dtype.is_integer for x in call.operands.values())
        nodes, arguments = lower(typed, unrolls=call.moves_elements, has_counters=has_counters)
        verify_graph(nodes)
        program = ScalarProgram(typed.assertions, arguments)
        self.scalars = Scalars(program, program.numbers)
        self.arguments = tuple(map(argument_name, range(len(arguments))))
        self.results = tuple(result_names(graph, call))  # the buffer of each of the graph's outputs
        self.written = tuple(name for name, _ in graph.writes)
        self.traits = _traits(graph, call, nodes)
        self._models, self._is_for_chunks = models, is_for_chunks
        self._labels = [describe(argument.node) for argument in arguments]
        comment = _comment(graph, call, typed, fast_math)
        self._heading = Heading(_entry_stem(name, graph), comment, fast_math, name)
        self._is_gradient = all(root.op is RESULT for root in graph.roots)
        self._nodes, self._last_lines = nodes, lines_of(graph.roots)
        self._leaves = name_leaves(self._nodes)
        self.constants: dict[str, HostArray] = {
            leaf.buffer: node.attrs["array"]
            for node, leaf in self._leaves.items()
            if node.op is ARRAY
        }
        self._stores = {store.attrs["name"]: store.type for store in typed.outputs}
        self._in_c_order = {
            store.attrs["name"] for store in typed.outputs if store.attrs.get("is_in_c_order")
        }
        self.buffers = self._outer_buffers(given)
        self._for_libraries: Mapping[str, ArraySpec] = {}  # the temporaries that they use
        if self.traits.calls_libraries:
            self._nodes, self._for_libraries = library_calls.with_library_calls(
                nodes, self._leaves, self.buffers.specs, copies_all=is_for_chunks
            )

    def program(self, machine: Machine) -> Program:
        """Return the stages that suit a machine, with stencils in tiles if that is quicker."""
        tiled = self._with_passes(machine) if machine.runs_tiles and self._pipelines else None
        if tiled is None:
            return self._program(self._plain, machine)
        program = self._program(self._staging(tiled.nodes, tiled.temporaries), machine)
        if not _has_room(program, machine):
            return self._program(self._plain, machine)
        if tiled.is_clearly_quicker:  # Long time loops are slow to plan without tiles.
            return program
        plain = self._program(self._plain, machine)
        return program if _is_better(program, plain, machine) else plain

    def _program(self, staging: Staging, machine: Machine) -> Program:
        """Fuse a partition's groups into a program.

        Online reductions take more arithmetic, so they are tried only where rows do not fuse
        well."""
        fusions = [Fusion(staging, machine)]
        if not fusions[0].is_ideal and staging is self._plain and self._online is not staging:
            fusions = sorted([*fusions, Fusion(self._online, machine)], key=Fusion.cost)
        return self._finished(fusions[0].steps(), fusions[0].staging)

    def _with_passes(self, machine: Machine) -> "pipeline_calls.WithPasses | None":
        buffers = self.buffers.with_temporaries(self._for_libraries, ())
        setting = pipeline_calls.Setting(
            self._leaves, buffers, self._spec_of, self._labels, self._heading
        )
        return pipeline_calls.with_passes(self._cheaper, self._pipelines, setting, machine)

    @cached_property
    def _cheaper(self) -> Sequence[Node]:
        return with_cheaper_math(self._nodes, is_gradient=self._is_gradient)

    @cached_property
    def _pipelines(self) -> "list[find_pipelines.Pipeline]":
        moves = (node for node in self._nodes if node.op in (VIEW, EXTEND))
        of_results = (node for node in moves if node.args[0].args or self.written)
        if any(math.prod(node.type.shape) >= LEAST_TILED for node in of_results):
            return find_pipelines.find_pipelines(self._cheaper, LEAST_TILED)
        return []

    @cached_property
    def _plain(self) -> Staging:
        return self._staging(self._cheaper, {})

    @cached_property
    def _online(self) -> Staging:
        nodes = one_read.with_online_reductions(self._nodes)
        if nodes is self._nodes:
            return self._plain
        return self._staging(with_cheaper_math(nodes, is_gradient=self._is_gradient), {})

    def _outer_buffers(self, given: Mapping[str, ArraySpec]) -> Program:
        """Return a program without steps, which has every buffer but the temporaries."""
        buffers = {name: (spec, Storage.GIVEN) for name, spec in given.items()}
        for name, type in self._stores.items():
            if name not in given and name != CHECKS:
                is_fixed = name in self._in_c_order
                spec = dense_spec(type.shape, type.dtype) if is_fixed else self._spec_of(type)
                buffers[name] = spec, Storage.RESULT
        for node, leaf in self._leaves.items():
            if node.op is ARRAY:
                buffers[leaf.buffer] = (
                    dense_spec(node.type.shape, node.type.dtype),
                    Storage.CONSTANT,
                )
            elif node.op is IOTA:
                buffers[leaf.buffer] = _iota_spec(node.type.shape, node.attrs["axis"]), Storage.IOTA
        buffers[POSITIONS] = _iota_spec((2,), None), Storage.IOTA  # it has no end
        specs = {name: spec for name, (spec, _) in buffers.items()}
        return Program(specs, {name: storage for name, (_, storage) in buffers.items()}, ())

    def _spec_of(self, type: Type) -> ArraySpec:
        return dense_spec(type.shape, type.dtype, order_like(type.shape, self._models))

    def _staging(self, nodes: Sequence[Node], for_pipelines: Mapping[str, ArraySpec]) -> Staging:
        parts, for_calls = partition(nodes, self._leaves), {**self._for_libraries, **for_pipelines}

        def buffers() -> Program:
            types = {**parts.temporaries, CHECKS: Type(BOOL)}
            specs = {name: self._spec_of(type) for name, type in types.items()}
            for version, home in parts.homes.items():
                specs[version] = specs.get(home) or self.buffers.specs[home]
            return self.buffers.with_temporaries({**specs, **for_calls}, ())

        return Staging(parts, self._labels, self._heading, buffers, for_calls)

    def _finished(self, stages: Sequence[Work], staging: Staging) -> Program:
        parts = staging.parts
        temporaries = {**parts.temporaries, CHECKS: Type(BOOL)}
        if self.written or parts.homes:
            types = temporaries | self._stores
            overwritten = {name: types[name] for name in (*self.written, *parts.homes.values())}
            stages, copies = hazards.without_hazards(
                stages, parts.homes, overwritten, self._heading.name
            )
            temporaries |= copies
        used = {name for stage in stages for name in stage.written_buffers}
        specs = {name: self._spec_of(type) for name, type in temporaries.items() if name in used}
        specs |= {name: spec for name, spec in staging.for_calls.items() if name in used}
        if not self._is_for_chunks:  # A chunk has strides of its own.
            every = {**self.buffers.specs, **specs}
            stages = [x.with_known_strides(every) if isinstance(x, Stage) else x for x in stages]
        # A fill or a copy computes nothing, so it counts as part of the results' own lines.
        stages = [x if x.lines else x._replace(lines=self._last_lines) for x in stages]
        return self.buffers.with_temporaries(specs, with_shared_bodies(stages))


def _has_room(tiled: Program, machine: Machine) -> bool:
    """Tell whether the card has room for the scratch memory that tiles would add to a call."""
    passes = (stage for stage in stages_of(tiled) if stage.tiling)
    # The borders of an array that a pass overwrites take a temporary of its size.
    overwritten = {x for each in passes for x in each.written_buffers if x in each.read_buffers}
    scratch = plan_memory(tiled).scratch_bytes + sum(tiled.specs[x].nbytes for x in overwritten)
    others = (*tiled.buffers_in(Storage.GIVEN), *tiled.buffers_in(Storage.RESULT))
    return not scratch or machine.has_room_for(scratch + sum(tiled.specs[x].nbytes for x in others))


def _is_better(tiled: Program, plain: Program, machine: Machine) -> bool:
    """Tell whether tiles are clearly quicker than plain loops.

    Arithmetic is estimated only roughly, so tiles must also move hardly more bytes."""

    def duration(program: Program) -> int:
        return sum(machine.duration(stage, program).nbytes for stage in stages_of(program))

    def moved(program: Program) -> int:
        return sum(value_of(stage.bytes_moved(program.specs)) for stage in stages_of(program))

    is_quicker = _TILED_OVERHEAD * duration(tiled) < duration(plain)
    return is_quicker and moved(tiled) <= _MOST_TILED_BYTES * moved(plain)


def _iota_spec(shape: Shape, axes: Shape | None) -> ArraySpec:
    strides = tuple(INT64.itemsize * stride for stride in iota_strides(shape, axes))
    return ArraySpec(shape, strides, INT64)


def _traits(graph: Graph, call: CallType, lowered: Sequence[Node]) -> Traits:
    ops = {node.op for node in lowered}
    is_narrow = any(operand.dtype.is_narrow for operand in call.operands.values())
    return Traits(
        can_fail=CHECKED in ops,
        has_loops=LOOP in ops,
        calls_libraries=ROUTINE in ops,
        adds_atomically=any(node.attrs.get("combine") is Combine.ADD for node in lowered),
        has_narrow_totals=is_narrow and any(node.op in TOTALS for node in graph.nodes),
    )


def _entry_stem(name: str, graph: Graph) -> str:
    """Return the name that a profiler shows: the function's or, for text and lambdas, its last
    op's."""
    base, *gradients = name.split(".")
    word = c_word(base) if base.isidentifier() else ""
    if not word:
        last = graph.roots[-1]
        while last.op in (RESULT, VJP, VARIABLE):
            last = last.args[0]
        word = c_word(last.op.name) if last.args else "copy"
    return word + "_grad" * len(gradients)


def _comment(graph: Graph, call: CallType, typed: Graph, fast_math: bool) -> tuple[str, ...]:
    lines = print_expression(graph.roots)
    if len(lines) > _MOST_COMMENT_LINES:
        lines[_MOST_COMMENT_LINES - 2 : -1] = ["..."]
    operands = ", ".join(
        f"{name}: {type_name(operand.element)}" for name, operand in call.operands.items()
    )
    dtypes = {name: operand.dtype.name for name, operand in call.operands.items()}
    dtypes |= {store.attrs["name"]: store.type.dtype.name for store in typed.outputs}
    results = ", ".join(dtypes[name] for name in result_names(graph, call)) or "None"
    return *lines, f"({operands}) -> {results}" + (", with fast_math" if fast_math else "")
