"""Plan each region of a stretch, and leave to torch whatever rtckern refuses."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import torch
from torch.fx import Graph, Node

from rtckern.interop.torch.backend.backward import RegionCall, Roles
from rtckern.interop.torch.backend.formula import formula_of
from rtckern.interop.torch.backend.nodes import (
    ORIGIN,
    is_item,
    memory_of,
    name_of,
    passes_gradient,
    rule_for,
    tensors_in,
    value_of,
)
from rtckern.interop.torch.backend.partition import Partition
from rtckern.interop.torch.backend.region import Region
from rtckern.interop.torch.backend.simplify import exposed_memory, simplify
from rtckern.interop.torch.backend.support import objection_to
from rtckern.interop.torch.backend.tracing import PART_OF_INPUT, Objections, Traced
from rtckern.interop.torch.symbols import SYMBOLS

aten = torch.ops.aten

_PARTIAL_WRITE = re.compile("scatter|index_")  # Such an op makes a copy of all that it writes to.


class Placed(NamedTuple):
    """A region, with the nodes around it."""

    call: RegionCall
    nodes: Sequence[Node]
    operands: Sequence[Node]
    outputs: Sequence[Node]  # those that get new tensors
    writes: Sequence[Node]  # the copies to inputs that it makes itself
    needs: tuple[bool, ...]  # whether each operand may need a gradient


class Placing:
    def __init__(self, traced: Traced) -> None:
        self.graph: Graph = traced.module.graph
        simplify(self.graph, traced.written)
        ops = [x for x in self.graph.nodes if x.op == "call_function" and not is_size(x)]
        self.writes = _add_writes(self.graph, traced.written)
        inputs = self.graph.find_nodes(op="placeholder")
        self._weights = {inputs[number] for number in traced.weights}
        self._exposed = exposed_memory(self.graph, range(len(inputs)))
        tensors = (x for node in self.graph.nodes for x in tensors_in(value_of(node)))
        device = next((tensor.device for tensor in tensors if tensor.is_cuda), torch.device("cpu"))
        self.left = {node: why for node in ops if (why := objection_to(node, device))}
        self._followed = _followed_by_autograd(self.graph, traced.followed)
        regions = None
        while regions is None:
            _check_writers(traced, ops, self.left)
            self._partition = Partition(self.graph, {x for x in ops if x not in self.left})
            regions = self._regions()
        self.regions: list[Placed] = regions

    def _regions(self) -> list[Placed] | None:
        """Return the regions; or, if one is refused, leave more to torch and return None."""
        regions, refused = [], dict[Node, str]()
        for nodes in self._partition.regions:
            try:
                regions.append(self._placed(nodes))
            except Exception as error:  # Whatever it is, torch can still run the ops.
                refused |= self._culprits(nodes) or dict.fromkeys(nodes, str(error))
        for node, why in refused.items():
            self.left |= dict.fromkeys(_with_items(node), why)
        return None if refused else regions

    def _culprits(self, nodes: Sequence[Node]) -> dict[Node, str]:
        """Return the first of a refused region's ops that are refused by themselves too."""
        culprits: dict[Node, str] = {}
        for node in self._partition.with_views(nodes):
            if is_item(node) or not culprits.keys().isdisjoint(self._partition.with_views([node])):
                continue
            try:
                self._placed(_with_items(node), is_alone=True)
            except Exception as error:
                culprits[node] = str(error)
        return culprits

    def _placed(self, nodes: Sequence[Node], *, is_alone: bool = False) -> Placed:
        """Plan a region, and raise if it is refused. `is_alone` tries one op by itself, to see
        whether that op is the cause of a refusal; all of its results are then outputs."""
        steps, readers = self._partition.with_views(nodes), self._partition.readers
        members = set(nodes)
        writes = [] if is_alone else [x for x in self.writes if self._can_write(x, members)]
        inside = {*steps, *writes}
        has_backward = not self._followed.isdisjoint(nodes)
        outputs = [
            node
            for node in nodes
            if isinstance(value_of(node), torch.Tensor)
            and (
                is_alone
                or not inside.issuperset(readers[node])
                or (has_backward and _holds_sort_positions(node))
            )
        ]
        targets, values = ([write.args[side] for write in writes] for side in (0, 1))
        read = (arg for step in steps for arg in step.all_input_nodes if arg not in inside)
        operands = list(dict.fromkeys([*read, *targets]))
        region = Region(
            formula_of(steps, operands, [*outputs, *values]),
            list(map(value_of, operands)),
            list(map(value_of, [*outputs, *targets])),
            range(len(outputs), len(outputs) + len(writes)),
        )
        call = RegionCall(region, self._roles(operands))
        needs = tuple(operand in self._followed for operand in operands)
        # Both passes are planned now, while a refusal can still hand the ops back to torch.
        region.example.interface()
        call.backward_for(needs)
        return Placed(call, nodes, operands, outputs, writes, needs)

    def _roles(self, operands: Sequence[Node]) -> Roles:
        written, numbered = {write.args[0] for write in self.writes}, list(enumerate(operands))
        return Roles(
            overwritten=[n for n, x in numbered if x in written],
            private=[n for n, x in numbered if self._exposed.isdisjoint(memory_of(x))],
            weights=[n for n, x in numbered if x in self._weights],
        )

    def _can_write(self, write: Node, nodes: Collection[Node]) -> bool:
        """A region may overwrite an input if nothing else needs its old value."""
        target, value = write.args
        others = (reader for reader in self._partition.readers[target] if reader is not write)
        return value in nodes and all(x in nodes or x.op == "output" for x in others)


def is_size(node: Node) -> bool:
    return isinstance(value_of(node), (int, float, *SYMBOLS))


def _holds_sort_positions(node: Node) -> bool:
    """A region stores these for its backward pass, which would otherwise have to sort again."""
    return is_item(node) and node.args[1] == 1 and rule_for(node).sorts  # type: ignore[union-attr]


def _with_items(node: Node) -> list[Node]:
    return [node, *filter(is_item, node.users)]


def _add_writes(graph: Graph, written: Sequence[int]) -> list[Node]:
    """Turn the graph's last results into copies to the inputs whose new values they are."""
    inputs, output = graph.find_nodes(op="placeholder"), graph.output_node()
    results = output.args[0]
    count = len(results) - len(written)
    output.args = (results[:count],)
    with graph.inserting_before(output):
        return [
            graph.call_function(aten.copy_.default, (inputs[number], value))
            for number, value in zip(written, results[count:], strict=True)
        ]


def _followed_by_autograd(graph: Graph, numbers: Sequence[int]) -> set[Node]:
    """Return the nodes that may need a gradient, given those of the inputs that do."""
    inputs = graph.find_nodes(op="placeholder")
    followed = {inputs[number] for number in numbers}
    for node in graph.nodes:
        if passes_gradient(node) and not followed.isdisjoint(node.all_input_nodes):
            followed.add(node)
    return followed


def _check_writers(traced: Traced, ops: Sequence[Node], left: dict[Node, str]) -> None:
    """A write that rtckern cannot fuse runs as the user wrote it. Its functional form would copy,
    and may have no gradient."""
    reasons = {}
    for node in ops:
        origin = node.meta[ORIGIN]
        if origin in traced.writers and node in left:
            reasons[origin] = left[node]
        elif traced.writers.get(origin) and _PARTIAL_WRITE.search(name_of(node)):
            reasons[origin] = PART_OF_INPUT
    if reasons:
        raise Objections(reasons)
