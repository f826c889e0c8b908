"""A graph's output shapes in a framework's own symbols, such as torch's SymInts.

Inference on example sizes has checked the call, and gives the ranks. This pass compares symbols
only where the graph needs them equal, so sizes that are equal by chance stay apart.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from rtckern.ir.forms import unflatten
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import (
    BATCH,
    CHECK,
    EXAMPLE,
    FRAME,
    GUARD,
    IS_VIEW,
    LOOP,
    OPERAND,
    RESULT,
    VARIABLE,
    VJP,
)
from rtckern.ir.shapes import padded, reduced_axes, reduced_shape, resolve_axes
from rtckern.ops.core import NDIM, OPERATOR_OF, SIZE
from rtckern.ops.indexing.shape_rules import SHAPE_RULES, Shaped, Sizes, common_shape, is_one
from rtckern.transforms.infer import Inference


class Symbols(Protocol):
    def example(self, value: Any) -> Any:
        """Its value in this call. That leaves no guard."""

    def pinned(self, value: Any) -> Any:
        """The same, but the framework's graph then holds only for that value."""

    def require_equal(self, first: Any, second: Any) -> None: ...


def symbolic_shapes(
    graph: Graph, example: Inference, operands: Mapping[str, Any], symbols: Symbols
) -> list[Sizes]:
    """`operands` has a Shaped for each array, and each scalar's value."""
    example.frame = example.typed(graph.frame)
    shapes = _Shapes(example, operands, symbols)
    for node in graph.nodes:
        shapes.visit(node)
    return [shapes.of_output(it) for it in graph.outputs]


class _Shapes:
    def __init__(self, example: Inference, operands: Mapping[str, Any], symbols: Symbols) -> None:
        self._example, self._operands, self._symbols = example, operands, symbols
        self._shapes: dict[Node, Sizes] = {}
        self._values: dict[Node, Any] = {}

    def visit(self, node: Node) -> None:
        if node.op is GUARD:
            self._pin(node.args[0])
        elif node.op not in (FRAME, VJP, CHECK):
            self._shapes[node] = self._checked(node, self._shape(node))

    def of_output(self, node: Node) -> Sizes:
        filled = self._example.filled(typed := self._example.typed(node))
        return self._shapes[node] if filled is typed else filled.type.shape

    def _shape(self, node: Node) -> Sizes | None:
        op, attrs = node.op, node.attrs
        if self._example.type_of(node).is_host:
            return ()
        if op is OPERAND:
            return self._operands[attrs["name"]].shape
        if op is RESULT:
            (vjp,) = node.args
            return self._shapes[vjp.args[2 * vjp.attrs["outputs"] + attrs["index"]]]
        if op.kind is Kind.NESTED:
            return self._nested(node)
        if op.kind is Kind.POSITIONAL:
            return self._positional(node)
        shapes = [self._shapes[it] for it in node.args]
        if op is EXAMPLE:
            return shapes[0][1:]
        if op is BATCH:
            return self._shapes[node.args[1].args[0]][0], *shapes[0]
        if "keepdims" in attrs:
            axes = reduced_axes(attrs["axis"], len(shapes[0]))
            shapes[0] = reduced_shape(shapes[0], axes, attrs["keepdims"])
        return self._common(shapes[:1] if op.kind is Kind.STRUCTURAL and op is not LOOP else shapes)

    def _nested(self, node: Node) -> Sizes | None:
        def given(arg: Node) -> Any:
            own = self._example.type_of(arg)
            is_mask = own.dtype.kind == "b"
            return self._value(arg) if own.is_host else Shaped(self._shapes[arg], is_mask)

        args = unflatten(node.attrs["form"], list(map(given, node.args)))
        part = [node.attrs["part"]] if "part" in node.attrs else []
        try:
            return SHAPE_RULES[node.op.name](*args, *part)
        except (KeyError, TypeError):  # no rule, or a constant array where it expects numbers
            return None

    def _positional(self, node: Node) -> Sizes:
        *args, frame = node.args
        shapes = [self._shapes[it] for it in args]
        if self._example.has_own_positions([self._example.typed(it) for it in args[:-2]]):
            return self._common(shapes)
        while True:
            own = [self._shapes[it] for it in frame.args if it.op is not FRAME]
            if any(own) or len(own) == len(frame.args):
                return self._common(shapes[-2:] + own)
            frame = frame.args[-1]

    def _common(self, shapes: Sequence[Sizes]) -> Sizes:
        common = common_shape(shapes)
        for shape in shapes:
            for size, other in zip(padded(shape, len(common)), common, strict=True):
                if size is not other and not is_one(size):
                    self._symbols.require_equal(size, other)
        return common

    def _checked(self, node: Node, shape: Sizes | None) -> Sizes:
        """Without a rule that agrees with the example, the arguments are tied to the example."""
        expected = self._example.type_of(node).shape
        if shape is None or tuple(map(self._symbols.example, shape)) != expected:
            for arg in node.args:
                self._pin(arg)
            return expected
        return tuple(
            self._symbols.pinned(it) if n in (0, 1) else it
            for it, n in zip(shape, expected, strict=True)
        )

    def _pin(self, node: Node) -> None:
        if node in self._shapes:
            is_host = self._example.type_of(node).is_host
            for value in [self._value(node)] if is_host else self._shapes[node]:
                self._symbols.pinned(value)

    def _value(self, root: Node) -> Any:
        """Of a host scalar. It is found only when a shape needs it, since that may pin sizes."""
        values = self._values

        def missing(node: Node) -> list[Node]:
            is_of_array = node.op in (SIZE, NDIM, IS_VIEW)
            return [] if is_of_array else [it for it in node.args if it not in values]

        for node in toposort([root], missing):
            values[node] = self._compute(node)
        return values[root]

    def _compute(self, node: Node) -> Any:
        if node.op is OPERAND:
            return self._operands[node.attrs["name"]]
        if node.op is SIZE:
            shape = self._shapes[node.args[0]]
            return math.prod(shape[it] for it in resolve_axes(node.attrs["axis"], len(shape)))
        args = [self._values[it] for it in node.args if it in self._values]
        if node.op is VARIABLE:
            return args[0]
        are_integers = all(type(self._symbols.example(it)) is int for it in args)
        operator = OPERATOR_OF.get(node.op) if node.attrs.get("as_operator") else None
        if are_integers and operator and operator.takes_symbols:
            return operator.function(*args)
        for value in args:
            self._symbols.pinned(value)
        return self._example.value_of(node)
