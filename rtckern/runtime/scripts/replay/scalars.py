"""Split a block whose kernels take numbers that change from trip to trip, such as the counter.

A graph's launches have fixed parameters. So the host computes those numbers ahead, just as it would
have on each trip, and the kernels read them from 0-d arrays.
"""

from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from rtckern.frontend.definition import unused_names
from rtckern.ir.dtypes import INT64
from rtckern.ir.graph import Builder, Graph
from rtckern.ir.node import Node, pass_lines_on, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import OPERAND
from rtckern.ir.script import Block, Variable
from rtckern.ir.structure import STRUCTURE, unflatten
from rtckern.ir.types import Type
from rtckern.ops.core import CAST_LIKE, GETITEM, SETITEM
from rtckern.runtime.scripts.blocks import BlockRunner
from rtckern.runtime.scripts.host_values import Evaluate, evaluator, inference_for, is_array
from rtckern.util.memo import remember

TypeOf = Callable[[Node], Type]


class Split(NamedTuple):
    compute: Evaluate  # the numbers that go to the device, from the block's inputs
    types: Sequence[Type]  # of those
    runner: BlockRunner  # of the kernels, which take those as further inputs


class Splitter:
    """Remembers what has been found out about one block, for inputs of some classes."""

    def __init__(self, runner: BlockRunner, inputs: Sequence[Any]) -> None:
        self.launch_inputs = _launch_inputs(runner.block, inputs)
        self._splits: dict[frozenset[Variable], Split | None] = {}

    def split(
        self, runner: BlockRunner, inputs: Sequence[Any], changing: frozenset[Variable]
    ) -> Split | None:
        if changing not in self._splits:
            self._splits[changing] = _split(runner, inputs, changing)
        return self._splits[changing]


_splitters = WeakKeyDictionary[BlockRunner, dict[Hashable, Splitter]]()


def splitter_for(runner: BlockRunner, inputs: Sequence[Any]) -> Splitter:
    known = _splitters.setdefault(runner, {})
    key: Any = tuple((type(value), getattr(value, "dtype", None)) for value in inputs)
    return known.get(key) or remember(known, key, Splitter(runner, inputs))


def _launch_inputs(block: Block, inputs: Sequence[Any]) -> list[Variable]:
    """Return the inputs that are numbers on the host, and that a launch or a check depends on."""
    graph, type_of = block.graph, inference_for(block.graph, inputs).type_of
    arrays = (node for node in graph.roots if not type_of(node).is_host)
    leaves = (node for node in toposort([*graph.assertions, *arrays]) if node.op is OPERAND)
    positions = (leaf.attrs["index"] for leaf in leaves)
    return [block.inputs[position] for position in positions if not is_array(inputs[position])]


def _split(
    runner: BlockRunner, inputs: Sequence[Any], changing: Collection[Variable]
) -> Split | None:
    """Return None if an op needs a changing number on the host, or treats one there differently."""
    block = runner.block
    graph, type_of = block.graph, inference_for(block.graph, inputs).type_of
    numbers: set[Node] = set()
    passed: dict[Node, None] = {}
    for node in graph.nodes:
        given = [arg for arg in node.args if arg in numbers]
        if given and node in graph.assertions:
            return None
        if (node.op is OPERAND and block.inputs[node.attrs["index"]] in changing) or (
            given and type_of(node).is_host
        ):
            numbers.add(node)
        elif given and not _takes_arrays_alike(node, numbers, type_of):
            return None
        else:
            passed |= dict.fromkeys(given)
    on_device = [n for n, node in enumerate(graph.outputs) if not type_of(node).is_host]
    kernels = replace(
        block,
        graph=_with_operands(graph, [*passed], [graph.outputs[n] for n in on_device]),
        outputs=[block.outputs[n] for n in on_device],
    )
    return Split(evaluator(graph, [*passed]), list(map(type_of, passed)), runner.for_block(kernels))


def _takes_arrays_alike(node: Node, numbers: Collection[Node], type_of: TypeOf) -> bool:
    """Tell whether an op gives the same for a 0-d array as for a number. One on narrow integers
    would not check the number's range."""
    dtype = type_of(node).dtype
    if node.op in (GETITEM, SETITEM):
        _, key, *value = unflatten(node.attrs[STRUCTURE], node.args)
        parts = key if type(key) is tuple else [key]
        indices = [part for part in parts if isinstance(part, Node) and part in numbers]
        is_value = any(isinstance(each, Node) and each in numbers for each in value)
        if len(indices) + is_value < sum(arg in numbers for arg in node.args):
            return False
        are_positions = all(type_of(index).dtype.is_integer for index in indices)
        return are_positions and (not is_value or (dtype.kind in "fc" and not dtype.is_narrow))
    is_pointwise = node.op.kind is Kind.POINTWISE or node.op is CAST_LIKE
    if not is_pointwise or node.op.checks or "exponent" in node.op.roles.values():
        return False
    dtypes = dtype, *(type_of(arg).dtype for arg in node.args)
    return not any(each.is_narrow or (each.is_integer and each is not INT64) for each in dtypes)


def _with_operands(graph: Graph, replaced: Sequence[Node], outputs: Sequence[Node]) -> Graph:
    """Return a graph with some of its outputs, and a new operand in the place of some nodes."""
    builder, names = Builder(), unused_names(graph.operands, "number", len(replaced))
    copies = {
        node: builder.add(OPERAND, (), {"name": name, "index": len(graph.operands) + number})
        for number, (node, name) in enumerate(zip(replaced, names, strict=True))
    }
    roots = *graph.assertions, *(value for _, value in graph.writes), *outputs
    for node in toposort(roots, lambda node: () if node in copies else node.args):
        if node not in copies:
            copies[node] = builder.add(
                node.op, tuple([copies[arg] for arg in node.args]), node.attrs
            )
    pass_lines_on(copies)
    return Graph(
        (*graph.operands, *names),
        tuple([copies[node] for node in outputs]),
        tuple([copies[node] for node in graph.assertions]),
        builder.domain,
        tuple([(name, copies[value]) for name, value in graph.writes]),
    )
