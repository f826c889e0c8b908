"""Give each pipeline its buffers and its passes, and put it into the graph as one call."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from rtckern.fusion.groups import Source
from rtckern.fusion.index import Heading
from rtckern.fusion.pipelines.find import Pipeline
from rtckern.fusion.pipelines.passes import Cutter, Memory
from rtckern.ir.access import Access
from rtckern.ir.cost import Cost, Machine
from rtckern.ir.dtypes import DType
from rtckern.ir.library_call import BufferView
from rtckern.ir.node import Node, lines_of, pass_lines_on, toposort
from rtckern.ir.primitives import ROUTINE, STORE
from rtckern.ir.program import Program
from rtckern.ir.shapes import ArraySpec, Shape, dense_spec, memory_order
from rtckern.ir.stage import Stage
from rtckern.ir.types import Type
from rtckern.util.integers import round_up

_CLEAR_GAIN = 1.4
_ROW_UNIT = 16  # elements; so the rows of a temporary are aligned on any torus


class Passes(NamedTuple):
    steps: tuple[Stage, ...]
    results: tuple[BufferView, ...]


class WithPasses(NamedTuple):
    nodes: list[Node]
    temporaries: dict[str, ArraySpec]
    is_clearly_quicker: bool  # than a launch for each time step would be


class Setting(NamedTuple):
    """This is what a plan knows, and its pipelines need."""

    leaves: Mapping[Node, Source]
    buffers: Program  # all but the partition's temporaries
    spec_of: Callable[[Type], ArraySpec]  # of a new temporary
    labels: Sequence[str]
    heading: Heading


def with_passes(
    order: Sequence[Node], pipelines: Sequence[Pipeline], setting: Setting, machine: Machine
) -> WithPasses | None:
    """Return the graph with a call for each pipeline, or None if the machine cannot run one."""
    binder = _Binder(setting, machine)
    makers = {write.target: pipeline for pipeline in pipelines for write in pipeline.writes}

    def args_of(node: Node) -> Sequence[Node]:
        return [read.node for read in makers[node].reads] if node in makers else node.args

    stores = [node for node in order if node.op is STORE]
    copies: dict[Node, Node] = {}
    for node in toposort(stores, args_of):
        if node not in makers:
            args = tuple(copies[arg] for arg in node.args)
            copies[node] = node if args == node.args else Node(node.op, args, node.attrs, node.type)
        elif node not in copies:
            if not (results := binder.results_of(makers[node], copies)):
                return None
            copies |= results
    pass_lines_on(copies)
    nodes = toposort(copies[store] for store in stores)
    return WithPasses(nodes, binder.temporaries, min(binder.gains) >= _CLEAR_GAIN)


class _Binder:
    def __init__(self, setting: Setting, machine: Machine) -> None:
        self.temporaries: dict[str, ArraySpec] = {}
        self.gains: list[float] = []
        self._setting, self._machine = setting, machine
        self._specs = dict(setting.buffers.specs)
        self._stores: dict[Node, Node] = {}  # that put a pipeline's inputs in memory

    def results_of(self, pipeline: Pipeline, copies: Mapping[Node, Node]) -> dict[Node, Node]:
        """Return the node that takes the place of each of a pipeline's targets."""
        awaited = {read.node: self._in_memory(copies[read.node]) for read in pipeline.reads}
        buffers = {node: self._buffer_of(each) for node, each in awaited.items()}
        targets = list(dict.fromkeys(write.target for write in pipeline.writes))
        for target in targets:
            is_store = target.op is STORE
            buffers[target] = target.attrs["name"] if is_store else self._temporary_like(target)
        order = self._memory_order(pipeline, buffers)

        def field(dtype: DType, extent: Shape) -> str:
            shape = list(extent)
            if not self._machine.needs_slices:
                shape[order[-1]] = round_up(shape[order[-1]], _ROW_UNIT)
            return self._temporary(dense_spec(tuple(shape), dtype, order))

        memory = Memory(buffers, lambda buffer: self._specs[buffer].dtype, field, order)
        cutter = Cutter(pipeline, memory, self._setting.labels, self._setting.heading)
        if not (cut := cutter.best_passes(self._duration)):
            return {}
        stages, gain = cut
        self.gains.append(gain)
        views = (BufferView(buffers[target], self._specs[buffers[target]]) for target in targets)
        work = toposort(targets, lambda node: [arg for arg in node.args if arg not in awaited])
        lines = lines_of(work)
        passes = tuple(stage._replace(lines=lines) for stage in stages)
        call, results = Passes(passes, tuple(views)), {}
        for part, target in enumerate(targets):
            type = Type(call.results[part].spec.dtype, target.type.shape)
            result = Node(ROUTINE, tuple(awaited.values()), {"call": call, "part": part}, type)
            is_store = target.op is STORE
            results[target] = Node(STORE, (result,), target.attrs, type) if is_store else result
        return results

    def _duration(self, stage: Stage) -> Cost:
        return self._machine.duration(stage, self._setting.buffers._replace(specs=self._specs))

    def _in_memory(self, value: Node) -> Node:
        """Return the node that a pipeline waits for, in order to read a value."""
        if value in self._setting.leaves or value.op is ROUTINE:
            return value
        if value not in self._stores:
            attrs = {"name": (name := self._temporary_like(value)), "is_awaited": True}
            type = Type(self._specs[name].dtype, value.type.shape)
            self._stores[value] = Node(STORE, (value,), attrs, type)
        return self._stores[value]

    def _buffer_of(self, node: Node) -> str:
        if node.op is ROUTINE:
            return node.attrs["call"].results[node.attrs["part"]].buffer
        return node.attrs["name"] if node.op is STORE else self._setting.leaves[node].buffer

    def _memory_order(self, pipeline: Pipeline, buffers: Mapping[Node, str]) -> Shape:
        """Return the order of the torus's axes in the first array that runs along them all."""
        shape = pipeline.torus.shape
        places = [(write.target, write.at) for write in pipeline.writes]
        places += [(read.node, read.at) for read in pipeline.reads]
        strides = (
            Access("", at).strides(self._specs[buffers[node]], len(shape)) for node, at in places
        )
        return tuple(memory_order(shape, [each for each in strides if all(each)][:1]))

    def _temporary_like(self, value: Node) -> str:
        return self._temporary(
            self._setting.spec_of(Type(value.type.dtype.widened, value.type.shape))
        )

    def _temporary(self, spec: ArraySpec) -> str:
        name = f"field[{len(self.temporaries)}]"
        self._specs[name] = self.temporaries[name] = spec
        return name
