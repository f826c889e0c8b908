"""`vmap` on a typed graph: what was inferred for one example gets a first axis for all of them."""

from collections.abc import Callable, Sequence
from typing import Any

from rtckern.ir.geometry import Span
from rtckern.ir.loops import LoopParts
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import ALONG_ROWS, Op
from rtckern.ir.primitives import (
    BROADCAST,
    CONTRACTION,
    EXTEND,
    GATHER,
    LOOP,
    RESHAPE,
    ROUTINE,
    SCATTER,
    UPDATE,
    VARIABLE,
    VIEW,
)
from rtckern.ir.shapes import padded
from rtckern.ops.array import Array
from rtckern.ops.indexing.movement import extended, gathered, scattered, strided, updated
from rtckern.ops.linalg.primitives import call_routine, contract


class Batcher:
    """Rewrites typed nodes for a batch. What does not depend on the `examples` stays as it is, so
    they share positions, and random numbers if they share a seed."""

    def __init__(self, builder: Any, examples: Sequence[Node]) -> None:
        self._builder = builder
        self._size: Any = examples[0].args[0].type.shape[0]
        self._batched = {example: example.args[0] for example in examples}
        self._seen = set(examples)

    def rewritten(self, root: Node) -> Node:
        order = toposort([root], lambda user: [a for a in user.args if a not in self._seen])
        order = [node for node in order if node not in self._seen]
        dependent = self._dependent(order)
        for node in order:
            if node in dependent:
                self._batched[node] = self._rewrite(node)
        self._seen.update(order)
        return self._batched.get(root, root)

    def _dependent(self, order: Sequence[Node]) -> set[Node]:
        """Return the nodes that depend on the examples. A carry does if a later step makes it."""
        inputs = {node: [*node.args] for node in order}
        for parts in (LoopParts.of(node) for node in order if node.op is LOOP):
            for carry, following in zip(parts.carries, parts.nexts, strict=True):
                inputs.get(carry, []).extend((following, parts.condition))
        dependent: set[Node] = set()
        while True:
            count = len(dependent)
            for node, sources in inputs.items():
                if any(source in dependent or source in self._batched for source in sources):
                    dependent.add(node)
            if len(dependent) == count:
                return dependent

    def stacked(self, node: Node) -> Node:
        """Return a node with the batch axis, whether or not it depends on the examples."""
        return self._builder.broadcast(self.rewritten(node), (self._size, *node.type.shape))

    def _rewrite(self, node: Node) -> Node:
        builder, op, shape = self._builder, node.op, (self._size, *node.type.shape)
        first = self._batched.get(node.args[0])
        if op is VARIABLE:  # its gradient has been taken
            return self._batched[node.args[0]]
        if op is RESHAPE:
            return builder.reshape(first, shape)
        if op.kind in ALONG_ROWS:
            axes = tuple(axis + 1 for axis in node.attrs["axis"])
            return builder.call(
                op, list(map(self.stacked, node.args)), **{**node.attrs, "axis": axes}
            )
        if op in _RULES:
            return _RULES[op](self, node).node
        args = [self._aligned(arg, node) for arg in node.args]
        return (
            builder.broadcast(*args, shape)
            if op is BROADCAST
            else builder.remade(node, args, shape)
        )

    def _aligned(self, arg: Node, user: Node) -> Node:
        """Return an argument in a shape that broadcasts with its user's batched shape."""
        if arg not in self._batched:
            return arg
        shape = self._size, *padded(arg.type.shape, len(user.type.shape))
        return self._builder.reshape(self._batched[arg], shape)

    def _whole(self, node: Node) -> Array:
        return Array(self._builder, self.stacked(node))

    def _view(self, node: Node) -> Array:
        x, (offsets, steps) = self._whole(node.args[0]), node.attrs["strides"]
        shape: Any = self._size, *node.type.shape
        rows = [[1] + [0] * len(shape[1:]), *([0, *row] for row in steps)]
        return strided(x, shape, (0, *offsets), rows) if self._size else x.full(shape)

    def _extend(self, node: Node) -> Array:
        axis, start, mode = (node.attrs[name] for name in ("axis", "start", "mode"))
        size: Any = node.type.shape[axis]
        return extended(self._whole(node.args[0]), axis + 1, start, size, mode)

    def _update(self, node: Node) -> Array:
        x, value = map(self._whole, node.args)
        return updated(x, (Span(0, self._size), *node.attrs["box"]), value)

    def _contraction(self, node: Node) -> Array:
        a, b = (Array(self._builder, self._aligned(arg, node)) for arg in node.args)
        return contract(a, b, [axis + 1 for axis in node.attrs["axis"]])

    def _routine(self, node: Node) -> Array:
        return call_routine(node.attrs["routine"], *map(self._whole, node.args))[node.attrs["part"]]

    def _gather(self, node: Node) -> Array:
        x, *given = node.args
        arrays = (Array(self._builder, self._aligned(index, node)) for index in given)
        indices = [next(arrays) if axis is None else axis + 1 for axis in node.attrs["axes"]]
        shape: Any = self._size, *node.type.shape
        table = Array(self._builder, self._batched.get(x, x))
        return gathered(table, shape, [0, *indices] if x in self._batched else indices)

    def _scatter(self, node: Node) -> Array:
        x, values, positions = map(self._whole, node.args)
        starts = positions.positions(0) * x.number(x.size // (self._size or 1))
        positions = (positions < 0).where(positions, positions + starts)
        return scattered(x, positions, values, node.attrs["combine"])


_RULES: dict[Op, Callable[[Batcher, Node], Array]] = {
    VIEW: Batcher._view,
    EXTEND: Batcher._extend,
    UPDATE: Batcher._update,
    GATHER: Batcher._gather,
    SCATTER: Batcher._scatter,
    CONTRACTION: Batcher._contraction,
    ROUTINE: Batcher._routine,
}
