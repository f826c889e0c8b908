"""Run one block of a script: its numbers on the host, and its arrays by a kernel.

A variable may hold a Python number on one trip and an array on the next, as a sum that starts at 0
does. So the work is divided anew for each combination of its inputs' classes.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

from rtckern.frontend.definition import Definition, GraphDefinition, unused_names
from rtckern.frontend.source import SourceBuilder
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import OPERAND, WEAKEN
from rtckern.ir.script import UNBOUND, Block, Variable
from rtckern.ir.types import Type
from rtckern.ops.core import CAST_LIKE, DETACH, SIZE
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.scripts import host_values
from rtckern.runtime.scripts.allocations import Allocation, allocations_in, starting_from
from rtckern.runtime.scripts.arrays import Arrays
from rtckern.runtime.scripts.host_values import Evaluate, Weak, is_array
from rtckern.runtime.view import Library
from rtckern.util.memo import remember


class Settings(NamedTuple):
    """What all kernels of one function share."""

    name: str
    default_library: Library
    fast_math: bool


class Division(NamedTuple):
    """How a block's work is divided."""

    on_host: Sequence[Variable]
    evaluate: Evaluate
    dispatcher: Dispatcher | None
    outputs: Sequence[tuple[Variable, bool]]  # those of the kernel, and whether each is weak
    replaced: Sequence[Variable]  # the further outputs: new values for arrays that are not written
    needs_anchor: bool  # whether no input tells the kernel its device and its library
    has_weak: bool
    allocations: Sequence[Allocation]  # Those that are assigned are the kernel's next operands.


class BlockRunner:
    def __init__(
        self, block: Block, settings: Settings, written: Collection[Variable] = ()
    ) -> None:
        self.block, self._settings, self._written = block, settings, written
        self._allocations = allocations_in(block, written)
        self._divisions: dict[Any, Division] = {}

    def for_block(self, block: Block) -> "BlockRunner":
        """Return the runner of another block of the same script."""
        return BlockRunner(block, self._settings, self._written)

    def division(
        self, values: Sequence[Any], kept: frozenset[Variable], arrays: Arrays
    ) -> Division:
        """`kept` are the variables whose arrays must stay as they are, and get new ones instead."""
        allocations = self._allocations if self._allocations and arrays.context else []
        if not arrays.is_in_place:
            allocations = [each for each in allocations if not each.is_assigned]
        key = kept, arrays.is_in_place, len(allocations), *map(type, values)
        if (division := self._divisions.get(key)) is None:
            examples = list(map(arrays.as_example, values))
            division = self.divide(examples, kept, allocations, not arrays.is_in_place)
            remember(self._divisions, key, division)
        return division

    def divide(
        self,
        values: Sequence[Any],
        kept: frozenset[Variable] = frozenset(),
        allocations: Sequence[Allocation] = (),
        is_recorded: bool = False,
    ) -> Division:
        block, graph = self.block, self.block.graph
        for name, value in zip(graph.operands, values, strict=True):
            if value is UNBOUND:
                raise host_values.unbound(name)
        inference = host_values.inference_for(graph, values)
        types = list(map(inference.type_of, graph.outputs))
        on_host = [n for n, type in enumerate(types) if type.is_host]
        elsewhere = {*on_host, *(allocation.number for allocation in allocations)}
        on_device = [n for n in range(len(types)) if n not in elsewhere]
        assigned = [allocation.number for allocation in allocations if allocation.is_assigned]
        needs_anchor = not (assigned or any(map(is_array, values)))
        replaced = [variable for variable in block.written if variable in kept]
        # Autograd would otherwise add an array of zeros to the gradient of each one's model.
        constants = _constant_outputs(graph, inference.type_of) if is_recorded else set()
        definition = self._definition(
            values, on_device, constants, replaced, assigned, needs_anchor
        )
        return Division(
            [block.outputs[n] for n in on_host],
            host_values.evaluator(graph, [graph.outputs[n] for n in on_host]),
            Dispatcher(definition, *self._settings[1:]) if definition else None,
            [(block.outputs[n], _is_python_float(types[n])) for n in on_device],
            replaced,
            needs_anchor,
            Weak in map(type, values),
            allocations,
        )

    def _definition(
        self,
        values: Sequence[Any],
        outputs: Sequence[int],
        constants: Collection[int],
        replaced: Sequence[Variable],
        assigned: Sequence[int],
        needs_anchor: bool,
    ) -> Definition | None:
        block, graph, builder = self.block, self.block.graph, SourceBuilder()
        builder.most_nodes += len(graph.nodes)
        operands = list(map(builder.operand, graph.operands))
        if needs_anchor:
            builder.operand(*unused_names(graph.operands, "anchor", 1))
        pairs = zip(operands, values, strict=True)
        nodes = [
            builder.add(WEAKEN, (node,)) if type(value) is Weak else node for node, value in pairs
        ]
        roots = builder.inline(graph, nodes)
        new_values = dict(zip(block.written, roots, strict=False))
        computed = roots[len(new_values) :]
        results = [
            builder.add(DETACH, (computed[n],)) if n in constants else computed[n] for n in outputs
        ]
        results += [new_values.pop(variable) for variable in replaced]
        writes = {block.inputs.index(variable): value for variable, value in new_values.items()}
        for number, name in zip(
            assigned, unused_names(graph.operands, "empty", len(assigned)), strict=True
        ):
            value = starting_from(builder.operand(name), computed[number], builder)
            writes[len(operands) + assigned.index(number)] = value
        if not (results or writes):
            results = _for_checks(builder)
        if not (results or writes):
            return None
        return GraphDefinition(self._settings.name, builder.finish(results, writes))


def _constant_outputs(graph: Graph, type_of: Callable[[Node], Type]) -> set[int]:
    """Return the positions of the arrays that no gradient passes through, as `zeros_like(x)`."""
    varying: set[Node] = set()
    for node in toposort(graph.outputs):
        is_flat = set(node.op.derivatives) == {"0"} or node.op is SIZE
        if node.op is OPERAND or not (is_flat or varying.isdisjoint(node.args)):
            varying.add(node)
    outputs = enumerate(graph.outputs)
    return {number for number, node in outputs if node not in varying and type_of(node).shape}


def _for_checks(builder: SourceBuilder) -> list[Node]:
    """Return an output for a block that only checks, since a kernel needs one."""
    conditions = [node.args[0] for node in builder.assertions if "error" in node.attrs]
    return [builder.add(CAST_LIKE, (condition, condition)) for condition in conditions[:1]]


def _is_python_float(type: Any) -> bool:
    return type.is_weak and not type.shape and type.dtype.kind in "fc"
