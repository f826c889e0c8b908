"""Differentiate a loop by carrying tangents along it. There is no tape.

A *direction* is one thing to differentiate by. Each has a tangent for every value that it reaches.
"""

import math
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import reduce
from operator import and_
from typing import Any

from rtckern.errors import BadValue
from rtckern.frontend.derivatives import differentiable_args
from rtckern.ir.affine import ZERO, loop_index
from rtckern.ir.loops import LoopParts, is_inside
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import CARRY, EXAMPLE, FINAL, GATHER, LOOP, RESHAPE, Combine
from rtckern.ir.shapes import Shape
from rtckern.ops.array import Array
from rtckern.ops.core import ADD, CAST
from rtckern.ops.indexing.movement import gathered, scattered
from rtckern.transforms.batching import Batcher
from rtckern.transforms.loop_types import indices_in, settled, typed_loop

Tangents = dict[Hashable, Node]

# Turns the tangent of a node's argument at some position into its share of the node's tangent.
Chain = Callable[[Node, Node, int], Node]


def _needed_for(loop: Node, wanted: Collection[int]) -> list[Node]:
    """Return the nodes that the `wanted` carries have derivatives by.

    Those are nodes inside the loop, and the first ones outside it."""
    carries = LoopParts.of(loop).carries
    order = toposort(
        [loop], lambda node: node.args if node is loop or is_inside(node, loop) else ()
    )
    nexts: dict[Node, Node] = {}
    for parts in (LoopParts.of(node) for node in order if node.op is LOOP):
        nexts |= zip(parts.carries, parts.nexts, strict=True)

    def sources(node: Node) -> list[Node]:
        if not is_inside(node, loop):
            return []
        if node.op is FINAL:
            return [LoopParts.of(node.args[0]).carries[node.attrs["index"]]]
        args = [node.args[number] for number in differentiable_args(node)]
        return [*args, nexts[node]] if node.op is CARRY else args

    # The sources form cycles through the carries, so `toposort` cannot walk them.
    needed = dict.fromkeys(carries[number] for number in wanted)
    waiting = list(needed)
    while waiting:
        new = [node for node in dict.fromkeys(sources(waiting.pop())) if node not in needed]
        needed |= dict.fromkeys(new)
        waiting += new
    return list(needed)


class Forward:
    """Forward-mode differentiation of all that the `wanted` carries of a loop depend on."""

    def __init__(self, builder: Any, loop: Node, wanted: Collection[int], chain: Chain) -> None:
        self._builder, self._chain = builder, chain
        self._needed = dict.fromkeys(_needed_for(loop, wanted))
        inside = {node for node in self._needed if is_inside(node, loop)}
        self.inputs = [node for node in self._needed if node not in inside]
        self.gathers = [node for node in self._needed if node in inside and node.op is GATHER]
        self._loop, self._indices = loop, indices_in(loop)

    def shape_in_loop(self, node: Node, axes: Collection[int | None] | None = None) -> Shape:
        """Return the loop's shape where a node's `axes` lie, with 1 elsewhere. A reshape in the
        body moves them."""
        shape, (index, *others) = self._loop.type.shape, self._indices[node]
        used = [
            part for n, part in enumerate(index) if part != ZERO and (axes is None or n in axes)
        ]
        along = [axis for axis in loop_index(shape) if axis in used]
        if others or along != used:
            raise BadValue("a gradient cannot follow a reshape in a loop's body; reshape before it")
        return tuple(
            n if axis in used else 1 for n, axis in zip(shape, loop_index(shape), strict=True)
        )

    def finals(self, loop: Node, known: Mapping[Node, Tangents]) -> list[Tangents]:
        """Return each carry's tangents once the loop has ended, given those of what it reads."""
        builder, parts = self._builder, LoopParts.of(loop)
        open_carries = loop.carries.union(parts.carries)
        # An inner loop sees to its own nodes.
        inside = [
            node
            for node in parts.inside()
            if node in self._needed and node.carries <= open_carries and node.op is not CARRY
        ]
        starts = [
            known.get(carry.args[0], {}) if carry in self._needed else {} for carry in parts.carries
        ]
        places = {
            (number, tangents): None
            for number, direction in enumerate(starts)
            for tangents in direction
        }

        def nexts_of(carries: Sequence[Node]) -> list[Tangents]:
            given = {**known, **{carry: Tangents() for carry in parts.carries}}
            for (number, direction), carry in zip(places, carries, strict=True):
                given[parts.carries[number]][direction] = carry
            tangents = self._through(inside, given)
            pairs = zip(parts.carries, loop.args[2::2], strict=True)
            return [
                tangents.get(following, {}) if carry in self._needed else {}
                for carry, following in pairs
            ]

        def inits() -> list[Node]:
            zero = builder.constant(0.0)
            return [
                self._like(starts[n].get(direction, zero), parts.carries[n])
                for n, direction in places
            ]

        def body(carries: list[Node]) -> LoopParts:
            tangents, zero = nexts_of(carries), builder.constant(0.0)
            return LoopParts(
                parts.condition,
                carries,
                [tangents[n].get(direction, zero) for n, direction in places],
            )

        count = -1
        while count != len(places):  # until no direction reaches another carry
            count = len(places)
            reached = nexts_of([builder.call(CARRY, [init]) for init in inits()])
            places |= {
                (number, tangents): None
                for number, direction in enumerate(reached)
                for tangents in direction
            }
        results = [Tangents() for _ in parts.carries]
        if places:
            added = settled(builder, inits(), body)
            carries, nexts = [*loop.args[1::2], *added.carries], [*parts.nexts, *added.nexts]
            longer = typed_loop(builder, LoopParts(parts.condition, carries, nexts))
            for index, (number, direction) in enumerate(places, start=len(parts.carries)):
                results[number][direction] = builder.call(FINAL, [longer], index=index)
        return results

    def _through(self, order: Sequence[Node], given: dict[Node, Tangents]) -> dict[Node, Tangents]:
        finals: dict[Node, list[Tangents]] = {}
        for node in order:
            if node.op is FINAL:
                (inner,) = node.args
                finals[inner] = finals.get(inner) or self.finals(inner, given)
                given[node] = finals[inner][node.attrs["index"]]
            else:
                given[node] = self._of(node, given)
        return given

    def _of(self, node: Node, given: Mapping[Node, Tangents]) -> Tangents:
        """Return a node's tangents. A gather has only those that it was given."""
        builder, tangents = self._builder, dict(given.get(node, {}))
        for number in () if node.op is GATHER else differentiable_args(node):
            for direction, tangent in given.get(node.args[number], {}).items():
                if node.op is RESHAPE:
                    whole = builder.broadcast(tangent, node.args[0].type.shape)
                    term = builder.reshape(whole, node.type.shape)
                else:
                    term = self._chain(tangent, node, number)
                if direction in tangents:
                    term = builder.call(ADD, [tangents[direction], term])
                tangents[direction] = term
        return tangents

    def _like(self, tangent: Node, carry: Node) -> Node:
        if carry.type.is_weak or carry.type.dtype.kind != "f":
            return tangent
        return self._builder.call(CAST, [tangent], dtype=carry.type.dtype.widened)


class TableEntry:
    """Any one entry of a table that a loop gathers from. Each may be read at any step, so the
    loop's derivative is taken for one, and then batched over them all."""

    def __init__(self, builder: Any, gather: Node) -> None:
        table, *indices = (Array(builder, arg) for arg in gather.args)
        axes, shape = gather.attrs["axes"], Array(builder, gather).shape
        sizes = [size for size, axis in zip(table.shape, axes, strict=True) if axis is None]
        entry = table.wrap(builder.call(EXAMPLE, [builder.iota((math.prod(sizes),), None)]))
        chosen = [entry // math.prod(sizes[n + 1 :]) % size for n, size in enumerate(sizes)]
        is_read = reduce(
            and_, (index == wanted for index, wanted in zip(indices, chosen, strict=True))
        )
        self.tangent = is_read.where(1.0, 0.0).node

        used, given = tuple(size if n in axes else 1 for n, size in enumerate(shape)), iter(chosen)
        place = [next(given) if axis is None else axis for axis in axes]
        self._positions = gathered(table.positions(), used, place).node
        self._table, self._batcher = table, Batcher(builder, [entry.node])

    def gradient_of_table(self, gradient: Node) -> Node:
        """Return the table's gradient from the entry's, which has the axes that the gather does not
        index."""
        table, gradient = (
            self._table,
            self._table.builder.reshape(gradient, self._positions.type.shape),
        )
        positions, values = (
            table.wrap(self._batcher.stacked(node)) for node in (self._positions, gradient)
        )
        return scattered(table.full(table.shape), positions, values, Combine.ADD).node
