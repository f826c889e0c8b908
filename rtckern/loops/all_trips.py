"""Rewrite a loop of first-order linear recurrences as one block, which takes all its trips at once.

Each value that changes from trip to trip gets a last axis for the trips. A *state* is what a trip
takes from the one before: a variable, or the element that it stored. Each becomes a scan, which
reads its operands once. Other linear recurrences run in a nest, and read theirs twice.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple, cast

from rtckern.frontend.definition import unused_names
from rtckern.frontend.source import SourceBuilder
from rtckern.ir.node import Node, pass_lines_on
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import OPERAND
from rtckern.ir.script import Block, Free, Loop, Move
from rtckern.ir.structure import STRUCTURE, ShapeOf, unflatten
from rtckern.ir.types import Type
from rtckern.loops.unfit import Unfit
from rtckern.loops.walks import Walk, index_steps, walks_in
from rtckern.ops import core
from rtckern.ops.array import Array, Typing
from rtckern.util.pytree import leaves, map_leaves

_NOT_LINEAR = "a state is not linear in its last value alone"


class Trip:
    """The body of a loop, if it is one block whose outputs then move to other variables."""

    def __init__(self, loop: Loop) -> None:
        block, *moves = [step for step in loop.body if not isinstance(step, Free)]
        if loop.count is None or not isinstance(block, Block) or len(moves) > 1:
            raise Unfit("it is not a counted loop of one block")
        self.loop, self.block, self.count = loop, block, loop.count
        operands = (node for node in block.graph.nodes if node.op is OPERAND)
        self.operands = {block.inputs[node.attrs["index"]]: node for node in operands}
        self.assigned = dict(zip(block.outputs, block.graph.outputs, strict=True))
        for move in moves:
            if not (isinstance(move, Move) and set(move.sources.values()) <= set(block.outputs)):
                raise Unfit("it passes on something that its block has not made")
            self.assigned |= {to: self.assigned[source] for to, source in move.sources.items()}
        if loop.counter not in self.operands or loop.counter in loop.live_after:
            raise Unfit("its counter is unused, or outlives it")
        self.steps = index_steps(block.graph, self.operands[loop.counter])
        self.walks = walks_in(block.graph, self.steps)
        writes = zip(block.written, block.graph.writes, strict=True)
        self.stores = {self.operands[variable]: store for variable, (_, store) in writes}
        if not all(x in self.walks and x.op is core.SETITEM for x in self.stores.values()):
            raise Unfit("it writes an array otherwise than by one moving subscript")

    def lags(self, starts: Mapping[Node, int]) -> dict[Node, float]:
        """Return, for each read of a written array, by how many trips it trails the store."""
        lags = {}
        for node, walk in self.walks.items():
            if node.op is core.GETITEM and walk.operand in self.stores:
                store = self.stores[walk.operand]
                lags[node] = (starts[store] - starts[node]) / walk.step
        return lags


class _Term(NamedTuple):
    """Says how a value depends on a state whose scan is not yet built: as `slope * state` plus
    terms without the state."""

    state: Node
    slope: Array


class AllTrips:
    """Builds the block. Each node of the trip is visited once, in order."""

    def __init__(
        self, trip: Trip, lags: Mapping[Node, float], type_of: Callable[[Node], Type]
    ) -> None:
        self._trip, self._lags, self._type_of = trip, lags, type_of
        graph, self._builder = trip.block.graph, SourceBuilder()
        self._builder.most_nodes += 8 * len(graph.nodes)
        self._operands = list(map(self._builder.operand, graph.operands))
        count_name = unused_names(graph.operands, "trips", 1)[0]
        self._count = self._array(self._builder.operand(count_name))
        self._nexts = self._states()
        self._first: dict[Node, Node] = {}  # each node's value on the first trip
        self._varying: set[Node] = set()
        self._every: dict[Node, Array] = {}  # its values on all trips
        self._terms: dict[Node, _Term] = {}  # for the nodes that depend on an unfinished scan
        self._stored: dict[Node, Array] = {}  # each written array after all trips

    def block(self) -> Block:
        """Return the block, or raise Unfit."""
        trip, old, builder = self._trip, self._trip.block, self._builder
        for node in old.graph.nodes:
            self._visit(node)
        if not self._nexts or not self._varying.isdisjoint(old.graph.assertions):
            raise Unfit("it has no state, or it checks something on each trip")
        for check in map(self._first.__getitem__, old.graph.assertions):
            builder.require(check.op, check.args, **check.attrs)
        outputs = [variable for variable in trip.assigned if variable in trip.loop.live_after]
        results = [self._on_last_trip(trip.assigned[variable]) for variable in outputs]
        writes = {x.attrs["index"]: self._stored[store].node for x, store in trip.stores.items()}
        graph = builder.finish(results, writes)
        pass_lines_on({node: x.node for node, x in (self._every | self._stored).items()})
        # The counter is not set, and is not read either.
        inputs = [trip.count if v == trip.loop.counter else v for v in (*old.inputs, trip.count)]
        return Block(graph, inputs, outputs, old.written, old.lines, (), is_on_device=True)

    def _array(self, node: Node) -> Array:
        return Array(cast(Typing, self._builder), node)

    def _states(self) -> dict[Node, Node]:
        """Return each state's next value."""
        trip = self._trip
        nexts = {x: trip.assigned[v] for v, x in trip.operands.items() if v in trip.assigned}
        for read, lag in self._lags.items():
            store = trip.stores[trip.walks[read].operand]
            is_after_store = read.args[0] is store
            is_settled = lag >= 0 if is_after_store else lag <= 0
            if not trip.walks[read].has_path_of(trip.walks[store]):
                raise Unfit("it reads other parts of an array than it writes")
            if lag == 1 and not is_after_store:
                nexts[read] = _value_of(store)
                if self._type_of(read).dtype != self._type_of(nexts[read]).dtype:
                    raise Unfit("a state is rounded as it is stored")
            elif not is_settled:
                raise Unfit("it reads an element that another trip writes")
        for type in map(self._type_of, nexts.values()):
            if type.is_weak or type.dtype.kind not in "fc" or type.dtype.is_narrow:
                raise Unfit("a state is no array of wide floats")
        return nexts

    def _visit(self, node: Node) -> None:
        trip = self._trip
        self._first[node] = self._on_first_trip(node)
        is_source = node in trip.steps or node in self._nexts or node in trip.stores
        if not is_source and self._varying.isdisjoint(node.args):
            return
        self._varying.add(node)
        if node in trip.steps or node in trip.stores:
            return
        if node in self._nexts:
            self._begin_state(node)
        elif node in trip.walks:
            self._walk(node, trip.walks[node])
        elif node.op.kind is Kind.POINTWISE and not node.op.raises:
            args = [self._on_every_trip(arg, is_linear=True) for arg in node.args]
            every = self._builder.add(node.op, tuple(arg.node for arg in args), node.attrs)
            self._every[node] = self._array(every)
            self._follow_state(node, args)
        else:
            raise Unfit(f"{node.op.name} is not elementwise")

    def _on_first_trip(self, node: Node) -> Node:
        if node is self._trip.operands[self._trip.loop.counter]:
            return self._builder.constant(0)
        if node.op is OPERAND:
            return self._operands[node.attrs["index"]]
        if node is self._trip.block.graph.domain:
            raise Unfit("it counts positions, or draws random numbers")
        return self._builder.add(node.op, tuple(self._first[x] for x in node.args), node.attrs)

    def _on_every_trip(self, node: Node, *, is_linear: bool = False) -> Array:
        """Return a node's values on all trips. If the node depends on a state whose scan is not yet
        built, they lack that state's term. Only a caller that `is_linear` can make up for that."""
        if node not in self._varying:
            first = self._array(self._first[node])
            _, shape, is_weak, _ = self._type_of(node)
            if shape and is_weak:
                raise Unfit("it has an array of Python's numbers")
            return first.op("getitem", (..., None)) if shape else first
        if node not in self._every or (node in self._terms and not is_linear):
            raise Unfit("it reads its counter, a state or a written array in another way")
        return self._every[node]

    def _on_last_trip(self, node: Node) -> Node:
        if node not in self._varying:
            return self._first[node]
        if self._type_of(node).is_weak or node in self._trip.walks:
            raise Unfit("it leaves a Python number or a view behind")
        return self._on_every_trip(node).op("getitem", (..., -1)).node

    def _begin_state(self, state: Node) -> None:
        """A scan starts from 0, so the first trip takes the initial state as one more term."""
        dtype = self._type_of(self._nexts[state]).dtype
        initial = self._array(self._first[state]).astype(dtype)
        is_first = self._count.op("arange") == 0
        self._every[state] = is_first.where(initial.op("getitem", (..., None)), 0)
        self._terms[state] = _Term(state, self._array(self._builder.constant(1)).astype(dtype))

    def _walk(self, node: Node, walk: Walk) -> None:
        if walk.operand in self._nexts:
            raise Unfit("it takes a part of a state")
        array = self._stored.get(node.args[0], self._array(self._first[walk.operand]))
        key, in_order = self._key_of(walk), (..., slice(None, None, 1 if walk.step > 0 else -1))
        elements = array.op("getitem", key).op("moveaxis", walk.result_axis, -1)
        if node.op is core.GETITEM:
            self._every[node] = elements.op("getitem", in_order)
        elif self._trip.stores.get(walk.operand) is node:
            values = _broadcast_like(self._on_every_trip(_value_of(node)), elements)
            values = values.op("getitem", in_order).op("moveaxis", -1, walk.result_axis)
            self._stored[node] = array.op("setitem", key, values)
        else:
            raise Unfit("it assigns to a copy of an array")

    def _key_of(self, walk: Walk) -> tuple[Any, ...]:
        """Return the key that takes the elements of all trips, in the array's own order."""
        others = walk.before, walk.after
        if not self._varying.isdisjoint(leaves(others)):
            raise Unfit("a subscript moves along two axes")
        start = self._array(self._first[walk.moving])
        end = start + (self._count - 1) * walk.step
        low, high = (start, end) if walk.step > 0 else (end, start)
        before, after = map_leaves(lambda part: self._first.get(part, part), others)
        return *before, slice(low.node, (high + 1).node, abs(walk.step)), *after

    def _follow_state(self, node: Node, args: Sequence[Array]) -> None:
        """Find a node's slope in its state. At the state's next value, build the scan."""
        terms = [self._terms.get(arg) for arg in node.args]
        states = {term.state for term in terms if term}
        if not states:
            return
        if len(states) > 1 or node.attrs.get("dtype"):
            raise Unfit(_NOT_LINEAR)
        (state,), slopes = states, [term.slope if term else None for term in terms]
        slope = _slope_of(node.op, args, slopes)
        if node is self._nexts[state]:
            rest = self._every[node]
            scale = _broadcast_like(slope.op("cast_like", rest), rest)
            self._every[node] = scale.op("linear_recurrence", rest, -1)
        else:
            self._terms[node] = _Term(state, slope)


def _slope_of(op: Op, args: Sequence[Array], slopes: Sequence[Array | None]) -> Array:
    """Return an op's slope from its arguments'. One that does not depend on the state has None."""
    are_constant = [slope is None for slope in slopes]
    terms: list[Any] = [0 if slope is None else slope for slope in slopes]
    if op in core.LINEAR_FACTORS:
        return reduce(operator.add, map(operator.mul, core.LINEAR_FACTORS[op], terms))
    if op is core.IN_PLACE and not are_constant[1]:
        return terms[1]
    if op is core.MUL and any(are_constant):
        return args[0] * terms[1] if are_constant[0] else terms[0] * args[1]
    if op is core.DIV and are_constant[1]:
        return terms[0] / args[1]
    if op is core.WHERE and are_constant[0]:
        return args[0].where(*terms[1:])
    raise Unfit(_NOT_LINEAR)


def _value_of(store: Node) -> Node:
    value = unflatten(store.attrs[STRUCTURE], store.args)[2]
    if not isinstance(value, Node):
        raise Unfit("it stores a constant")
    return value


def _broadcast_like(x: Array, model: Array) -> Array:
    return x.op("broadcast_to", ShapeOf(model.node))
