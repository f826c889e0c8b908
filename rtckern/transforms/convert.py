"""Values while a graph is lowered, and the nodes that convert them between dtypes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rtckern.ir.dtypes import DType
from rtckern.ir.graph import Builder
from rtckern.ir.node import Node
from rtckern.ir.op import Op
from rtckern.ir.primitives import ARGUMENT, BROADCAST, CONSTANT, CONVERT, ROUND
from rtckern.ir.shapes import Shape, broadcast
from rtckern.ir.types import Type
from rtckern.ops.core import REAL, WHERE
from rtckern.transforms.fitting import Fit, HostArgument, exactly, fitted, round_to_odd


class Value(NamedTuple):
    """The result of lowering a typed node: a lowered `node`, a `host` scalar, or a weak
    `choice`."""

    dtype: DType  # the storage dtype: a float16 value lives in a float
    node: Node | None = None
    host: Node | None = None
    choice: "Choice | None" = None
    is_weak: bool = False
    is_rounded: bool = True  # whether a narrow float holds a value of its storage dtype


class Choice:
    """`where` between weak values. It is built in whichever dtype its user needs."""

    def __init__(self, condition: Node, *branches: Value) -> None:
        self.condition = condition
        self.branches = branches
        self.built: dict[DType, Node] = {}


class Converter(Builder):
    """Builds lowered nodes. Each has the least shape that its arguments allow."""

    def __init__(self) -> None:
        super().__init__()
        self.arguments: dict[HostArgument, int] = {}

    def compute(self, op: Op, dtype: DType, *args: Node, **attrs: Any) -> Node:
        shape: Shape = ()
        for arg in args:
            shape = broadcast(arg.type.shape, shape) or ()
        return self.add(op, args, attrs, Type(dtype, shape))

    def _emit(self, op: Op, operand: DType, result: DType, operands: Sequence[Node]) -> Node:
        if not op.custom:
            reads, is_identity = op.reads(operand.kind)
            if is_identity:
                return operands[reads[0]]
            operands = [operands[number] for number in reads]
        return self.compute(op, result, *operands, operand=operand)

    def _in_shape(self, node: Node, shape: Shape) -> Node:
        if node.type.shape == shape:
            return node
        return self.add(BROADCAST, (node,), {}, Type(node.type.dtype, shape))

    def select(self, dtype: DType, condition: Node, if_true: Node, if_false: Node) -> Node:
        return self.compute(WHERE, dtype, condition, if_true, if_false, operand=dtype)

    def literal(self, value: Any, dtype: DType) -> Node:
        return self.add(CONSTANT, (), {"value": value}, Type(dtype))

    def from_host(self, host: Node, dtype: DType, fit: Fit, fit_to: DType | None = None) -> Node:
        argument = HostArgument(host, dtype.widened, fit, fit_to or dtype.widened)
        if host.op is CONSTANT:
            return self.literal(fitted(argument, host.attrs["value"]), dtype)
        index = self.arguments.setdefault(argument, len(self.arguments))
        return self.add(ARGUMENT, (), {"index": index}, Type(argument.dtype))

    def promoted(self, value: Value, dtype: DType, fit: Fit = exactly) -> Node:
        """Return `value` in the compute type of `dtype`. Only weak integers are range-checked."""
        if value.choice is not None:
            return self._choose(value.choice, dtype)
        if value.host is not None and value.is_weak:
            return self.from_host(value.host, dtype, fit)
        node = value.node if value.host is None else self.from_host(value.host, value.dtype, fit)
        assert node is not None
        return self._cast(node, value.dtype, dtype)

    def converted(self, value: Value, dtype: DType) -> Node:
        """Convert `value` as astype does, short of the last rounding to a narrow float."""
        loses_kind = value.dtype.kind in "fc" and dtype.kind not in ("c", value.dtype.kind)
        if value.is_weak and (loses_kind or (value.dtype.kind == "f" and dtype.is_narrow)):
            if value.host and value.host.op is CONSTANT and dtype.is_narrow and not loses_kind:
                return self.literal(round_to_odd(value.host.attrs["value"]), dtype)
            if value.choice is None or loses_kind:
                value = Value(value.dtype, self.promoted(value, value.dtype))
        return self.promoted(value, dtype)

    def rounded(self, node: Node, dtype: DType) -> Node:
        return self.compute(ROUND, dtype, node, operand=dtype) if dtype.is_narrow else node

    def _cast(self, node: Node, source: DType, target: DType) -> Node:
        if source.compute == target.compute:
            return node
        if source.kind == "c" and target.kind not in "bc":
            real = self.compute(REAL, source.real, node, operand=source)
            return self._cast(real, source.real, target)
        return self.compute(CONVERT, target, node, operand=source)

    def _choose(self, first: Choice, dtype: DType) -> Node:
        waiting = [first]  # choices can nest deeper than Python recurses
        while dtype not in first.built:
            choice = waiting[-1]
            inner = [branch.choice for branch in choice.branches if branch.choice]
            if missing := [option for option in inner if dtype not in option.built]:
                waiting += missing
                continue
            branches = [self.promoted(branch, dtype) for branch in choice.branches]
            waiting.pop().built[dtype] = self.select(dtype, choice.condition, *branches)
        return first.built[dtype]
