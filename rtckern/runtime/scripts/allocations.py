"""Allocate the arrays of `np.empty` that a later step will fill, and leave them as they come.

As the result of a kernel, such an array would cost a pass over the memory to clear it.
"""

from collections.abc import Collection, Hashable, Sequence
from typing import Any

from rtckern.frontend.source import SourceBuilder
from rtckern.ir.graph import Graph, bits_of
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import OPERAND
from rtckern.ir.script import Block, Variable
from rtckern.ir.shapes import ArraySpec, dense_spec, memory_order
from rtckern.ops.core import SETITEM, UNSET, WITH_VIEW, ZEROS_LIKE
from rtckern.runtime.libraries import view_of
from rtckern.runtime.scripts.host_values import Weak, inference_for, is_array
from rtckern.util.memo import remember


class Allocation:
    """One output of a block, which is an empty array with at most a few parts assigned."""

    def __init__(self, graph: Graph, number: int, empty: Node) -> None:
        self.number, self.is_assigned = number, graph.outputs[number] is not empty
        self._graph, self._empty = graph, empty
        self._sources = [node.attrs["index"] for node in toposort([empty]) if node.op is OPERAND]
        self._specs: dict[Hashable, ArraySpec] = {}

    def spec_for(self, inputs: Sequence[Any]) -> ArraySpec:
        sources = [inputs[position] for position in self._sources]
        models = [view_of(x).spec for x in sources if is_array(x) and type(x) is not Weak]
        key = *models, *(bits_of(value) for value in sources if not is_array(value))
        if key not in self._specs:
            dtype, shape, *_ = inference_for(self._graph, inputs).type_of(self._empty)
            is_like = self._empty.args[0].op is ZEROS_LIKE
            strides = [model.strides for model in models if is_like and model.shape == shape]
            remember(self._specs, key, dense_spec(shape, dtype, memory_order(shape, strides)))
        return self._specs[key]


def allocations_in(block: Block, written: Collection[Variable]) -> list[Allocation]:
    """`written` are the variables that the script's blocks write in place."""
    return [
        Allocation(block.graph, number, empty)
        for number, output in enumerate(block.graph.outputs)
        if block.outputs[number] in written and (empty := _first_version(output)).op is UNSET
    ]


def starting_from(operand: Node, array: Node, builder: SourceBuilder) -> Node:
    """Return an array whose assignments start from an operand, in the place of an empty one."""
    copies = {_first_version(array): operand}
    for node in toposort([array], lambda node: () if node in copies else node.args):
        if node not in copies:
            args = tuple([copies[arg] for arg in node.args])
            copies[node] = node if args == node.args else builder.add(node.op, args, node.attrs)
    return copies[array]


def _first_version(array: Node) -> Node:
    while array.op in (SETITEM, WITH_VIEW):
        array = array.args[0]
    return array
