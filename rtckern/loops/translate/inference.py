"""Type the blocks of a loop, for all its trips at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from rtckern.ir.dtypes import BOOL, INT64, UINT64
from rtckern.ir.faults import INDEX_OUT_OF_BOUNDS, Fault
from rtckern.ir.graph import Graph
from rtckern.ir.linear import Function, Linear, Symbol, applied, counter_to, product
from rtckern.ir.lines import Line
from rtckern.ir.nest.statements import Buffer
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import (
    CHECK,
    CONSTANT,
    CONTENTS,
    CONTRACTION,
    INTEGER,
    NONNEGATIVE,
    OPERAND,
    RESHAPE,
    SIZE_OF,
    UPDATE,
    VIEW,
    Strides,
)
from rtckern.ir.shapes import Shape, broadcast, reduced_axes
from rtckern.ir.types import Type
from rtckern.loops.estimates import most, usual_size
from rtckern.loops.solver import Facts
from rtckern.loops.translate.numbers import LoopTrace
from rtckern.loops.translate.sorts import LONGEST_COUNTED, sorted_by_counting
from rtckern.loops.unfit import Unfit
from rtckern.ops import core
from rtckern.ops.array import Array, expand
from rtckern.ops.indexing.movement import in_box, placed, strided
from rtckern.ops.sorting.primitives import SORTED_POSITIONS
from rtckern.transforms import scalars
from rtckern.transforms.call_type import CallType
from rtckern.transforms.infer import Attrs, Inference

_LARGEST_INTEGER = (1 << 63) - 1
_LEAST_FOR_LIBRARY = 1 << 24  # multiplications of a matrix product
_LEAST_WIDE = 16  # rows and columns of one

_EMPTY = "{} of no elements has no value"


class Needed(NamedTuple):
    """A value that a block has to compute before it goes on: for a symbol, or to check it."""

    node: Node
    purpose: Symbol | Fault
    line: Line | None


class LoopInference(Inference):
    """Each block's operands are nodes that earlier ones have left. So Python's arithmetic on
    counters and sizes stays one expression, and becomes a `Linear` where it is an index."""

    def __init__(self, call: CallType, values: Sequence[Any], trace: LoopTrace) -> None:
        super().__init__(call, values)
        self.trace = trace
        self.needed: list[Needed] = []
        self.store: Callable[[Node], Node]  # It puts an array into memory at once.
        self.line: Line | None = None
        self.has_varying_shapes = self.has_varying_views = False
        self.limits: dict[Buffer, int] = {}  # of the registers that hold Python's integers
        self.counted_sizes: dict[Buffer, Linear] = {}
        self.origins: dict[Node, Node] = {}  # what each array has been filled with
        self._changes: dict[Node, bool] = {}
        self._operands: Mapping[str, Node] = {}
        self._composite: Op | None = None  # the outermost one that is being expanded
        trace.check_index = self._check_index

    def start_block(self, graph: Graph, operands: Sequence[Node]) -> None:
        if graph.needs_strides:
            raise Unfit("a write depends on whether a reshape is a view")
        self._copies, self.checks = {}, []
        self._operands = dict(zip(graph.operands, operands, strict=True))

    def contents(self, buffer: Buffer, type: Type) -> Node:
        """Return a new node for what a buffer holds now."""
        return Node(CONTENTS, (), {"buffer": buffer}, type)

    def integer(self, number: Linear) -> Node:
        """Return the node of a Python integer."""
        return (
            self.number(self.trace.traced(number))
            if number.terms
            else self.constant(number.constant)
        )

    def integer_in_kernel(self, number: Linear) -> Node:
        return self.add(INTEGER, (), {"number": number}, Type(INT64))

    def nonnegative(self, number: Linear) -> Node:
        return self.add(NONNEGATIVE, (), {"number": number}, Type(BOOL))

    def changes(self, root: Node) -> bool:
        """Tell whether a node may differ between trips. If not, the host can compute it."""
        known = self._changes
        for node in toposort([root], lambda node: () if node in known else node.args):
            if node not in known:
                is_varying = node.op is SIZE_OF and self.trace.varies(node.attrs["number"])
                is_leaf = is_varying or node.op is CONTENTS or not node.type.is_host
                known[node] = is_leaf or any(known[arg] for arg in node.args)
        return known[root]

    def as_linear(self, node: Node, *, may_read: bool = False) -> Linear | None:
        """Return an integer as a sum. If it `may_read`, a symbol stands for any part that is more
        than arithmetic on counters and sizes."""
        if node.type.shape or not node.type.dtype.is_integer:
            return None
        number = None
        if node.op is SIZE_OF or node.op is CONSTANT:
            number = self.trace.linear(node.attrs.get("number", node.attrs.get("value")))
        elif node.type.is_weak or (node.type.is_host and node.type.dtype is INT64):
            number = self._arithmetic(node, may_read)
        if number is not None and number.limit <= _LARGEST_INTEGER:
            return number
        return Linear.of(self._symbol_for(node)) if may_read else None

    def as_facts(self, node: Node) -> tuple[Facts, bool] | None:
        """Return a comparison of sums as some facts, and whether it says that not all of them
        hold."""
        if node.op not in core.ORDERINGS or not node.type.is_host:
            number = self.as_linear(node)
            return None if number is None else ((number, -number), True)
        first, second = map(self.as_linear, node.args)
        if first is None or second is None or (first - second).limit >= _LARGEST_INTEGER:
            return None
        signs, margin, is_negated = core.ORDERINGS[node.op]
        return tuple([(first - second) * sign - margin for sign in signs]), is_negated

    def facts_if(self, condition: Node, holds: bool) -> Facts:
        facts, is_negated = self.as_facts(condition) or ((), False)
        if holds != is_negated:
            return facts
        doubtful = [fact for fact in facts if not self.trace.proves(fact)]
        return (-doubtful[0] - 1,) if len(doubtful) == 1 else ()

    def decided(self, condition: Node) -> bool | None:
        """Return the truth of a condition, if it is the same wherever the present facts hold."""
        if condition.op is CONSTANT and condition.type.dtype is BOOL:
            return bool(condition.attrs["value"])
        if comparison := self.as_facts(condition):
            answers = [self.trace.decided(fact) for fact in comparison[0]]
            if False in answers or None not in answers:
                return all(answers) != comparison[1]
        return None

    def is_plain_number(self, node: Node) -> bool:
        """Tell whether a host scalar takes no checks to compute in a kernel."""
        return not self.changes(node) or self.as_linear(node) is not None

    def retyped(self, node: Node, args: Sequence[Node]) -> Node:
        """Type a node for other arguments."""
        return self._infer(node.op, args, node.attrs)

    def origin(self, array: Node) -> Node:
        """Return the expression of which an array is a copy."""
        while True:
            source = array.args[0] if array.op is core.IDENTITY else self.origins.get(array, array)
            if source is array:
                return array
            array = source

    def counted_size(self, node: Node) -> Linear | None:
        """Return the size of a mask, if a node is the number of its true elements."""
        if node.op is CONTENTS:
            return self.counted_sizes.get(node.attrs["buffer"])
        mask = counted_mask(node)
        return product(map(self.trace.linear, mask.type.shape)) if mask else None

    def need(self, holds: Node, fault: Fault) -> None:
        self.needed.append(Needed(holds, fault, self.line))

    def known(self, node: Node) -> Any:
        is_index = self._composite in (core.GETITEM, core.SETITEM) and not node.type.shape
        if not (node.type.is_host or (is_index and node.type.dtype.is_integer)):
            return super().known(node)
        if node.op is not CONSTANT and (number := self.as_linear(node)) is not None:
            return self.trace.traced(number)
        if node.type.dtype is BOOL and (answer := self.decided(node)) is not None:
            return answer
        if node.op is CONSTANT or not (self.changes(node) or node.type.dtype.is_integer):
            return super().known(node)
        if (number := self.as_linear(node, may_read=True)) is None:
            raise Unfit("an op needs the value of a number that changes from trip to trip")
        return self.trace.traced(number)

    def require(self, op: Op, args: Any, **attrs: Any) -> None:
        if not all(arg.type.is_host for arg in args):
            return
        if not any(map(self.changes, args)):
            super().require(op, args, **attrs)
        elif op is CHECK:
            self.need(args[0], Fault(attrs.get("error", "BadValue"), attrs["text"]))
        else:
            raise Unfit("it was traced for one value of a number that changes")

    def copy(self, node: Node, copies: Any) -> Node:
        if node.op is OPERAND:
            return self._operands[node.attrs["name"]]
        self.line = node.line or self.line
        return super().copy(node, copies)

    def move(self, op: Op, args: Sequence[Node], shape: Shape, **attrs: Any) -> Node:
        if op is CONTRACTION:
            self._refuse_large_product(*args)
        self.has_varying_shapes |= any(map(self.trace.varies, shape))
        offsets = attrs["strides"].offsets if op is VIEW else ()
        self.has_varying_views |= any(map(self.trace.varies, offsets))
        return super().move(op, args, shape, **attrs)

    def _infer(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        if op.kind is Kind.SORT:
            return self._counted_sort(op, args[0], *attrs["axis"])
        if op.kind is Kind.REDUCTION and not op.allows_empty:
            shape = args[0].type.shape
            for axis in reduced_axes(attrs["axis"], len(shape)):
                if not self.trace.proves(spare := self.trace.linear(shape[axis]) - 1):
                    self.need(self.nonnegative(spare), Fault("BadValue", _EMPTY.format(op.name)))
        return super()._infer(op, args, attrs)

    def _counted_sort(self, op: Op, x: Node, axis: int) -> Node:
        if most(self.trace.linear(x.type.shape[axis])) > LONGEST_COUNTED:
            raise Unfit(f"it may sort over {LONGEST_COUNTED} elements", self.line)
        arguments = {"x": x, "axis": axis, "gives_positions": op is SORTED_POSITIONS}
        return expand(self, sorted_by_counting, arguments)

    def _expand(self, op: Op, args: Sequence[Node], attrs: Attrs) -> Node:
        if self._composite is None and op not in core.TAKE_EMPTY:
            self._refuse_special_sizes(op, args)
        outer, self._composite = self._composite, self._composite or op
        try:
            result = super()._expand(op, args, attrs)
        finally:
            self._composite = outer
        if op is core.TRUE_POSITIONS:  # One mask often picks from several arrays.
            known, key = self.trace.region.known, (self.origin(args[0]), op)
            return known.get(key) or known.setdefault(key, self.store(result))
        return self._as_one_update(result) if op in (core.SETITEM, core.WITH_VIEW) else result

    def _refuse_special_sizes(self, op: Op, args: Sequence[Node]) -> None:
        """Refuse an op whose general case may be wrong for a size that some trip has."""
        if not (op.kind is Kind.COMPOSITE or op in core.NEED_ELEMENTS):
            return
        least = 2 if op is core.SQUEEZE else 1
        for size in (size for arg in args for size in arg.type.shape if self.trace.varies(size)):
            if not self.trace.proves(self.trace.linear(size) - least):
                raise Unfit(f"{op.noun or op.name} may meet an array that is too short")

    def _as_one_update(self, update: Node) -> Node:
        """Make `x[i][j] = v` the assignment of one element. It is traced as that of a whole row."""
        if update.op is not UPDATE:
            return update
        whole, inner = update.args[0], update.args[1]
        inner = inner.args[0] if inner.op is VIEW else inner
        if inner.op is not UPDATE or (view := inner.args[0]).op is not VIEW:
            return update
        x, value = Array(self, whole), Array(self, inner.args[1])
        strides = view.attrs["strides"]
        if view.args[0] is not whole or placed(x, strides, Array(self, inner)).node is not update:
            return update
        part = in_box(Array(self, view), inner.attrs["box"]).node.attrs["strides"]
        both = strided(x, value.shape, *_composed(strides, part)).node
        return placed(x, both.attrs["strides"], value).node

    def _refuse_large_product(self, first: Node, second: Node) -> None:
        shapes = first.type.shape, second.type.shape
        widths = [
            usual_size(self.trace.linear(a) for a, b in zip(*pair, strict=True) if b == 1)
            for pair in (shapes, shapes[::-1])
        ]
        whole = usual_size(map(self.trace.linear, broadcast(*shapes) or ()))
        if whole >= _LEAST_FOR_LIBRARY and min(widths) >= _LEAST_WIDE:
            raise Unfit("a library is quicker at a matrix product of this size")

    def _arithmetic(self, node: Node, may_read: bool) -> Linear | None:
        if node.op not in core.LINEAR_FACTORS and node.op not in core.INDEX_FUNCTIONS:
            if self.changes(node) or any(part.op is OPERAND for part in toposort([node])):
                return None
            return self.trace.linear(scalars.evaluate(node, ()))
        parts = [self.as_linear(arg, may_read=may_read) for arg in node.args]
        if len(args := [part for part in parts if part]) < len(parts):
            return None
        if factors := core.LINEAR_FACTORS.get(node.op):
            return Linear.sum(arg * factor for arg, factor in zip(args, factors, strict=True))
        function, (first, second) = Function[core.INDEX_FUNCTIONS[node.op]], args
        if function is Function.QUOTIENT and second == Linear.of(-1):
            return -first
        if function is Function.QUOTIENT and self.trace.proves(-second - 1):
            first, second = -first, -second
        if function is not Function.PRODUCT and not self.trace.proves(second - 1):
            return None
        result = applied(function, first, second)
        return result if result.symbols else self.trace.linear(self.trace.traced(result))

    def _symbol_for(self, node: Node) -> Symbol:
        known = self.trace.region.known
        if node not in known:
            value = Array(self, node)
            if node.type.dtype is UINT64:
                fault = Fault("OutOfRange", "an integer does not fit in 64 bits")
                self.need((value <= _LARGEST_INTEGER).node, fault)
            known[node] = self._new_symbol(node)
            self.needed.append(Needed(value.astype(INT64).node, known[node], self.line))
        return known[node]

    def _new_symbol(self, node: Node) -> Symbol:
        if size := self.counted_size(node):
            count = counter_to(size + 1, "count")
            self.trace.region.facts += Linear.of(count), size - Linear.of(count)
            return count
        limit = node.type.dtype.bounds[1] + 1
        if node.op is CONTENTS:
            limit = self.limits.get(node.attrs["buffer"], limit)
        return Symbol("n", min(limit, _LARGEST_INTEGER))

    def _check_index(self, position: Linear, size: Linear) -> None:
        facts = position, size - position - 1
        tests = [Array(self, self.nonnegative(f)) for f in facts if not self.trace.proves(f)]
        self.need(math.prod(tests[1:], start=tests[0]).node, INDEX_OUT_OF_BOUNDS)
        self.trace.region.facts += facts


def counted_mask(node: Node) -> Node | None:
    """Return the mask whose true elements a scalar counts, if it does."""
    total = node.args[0] if node.op is RESHAPE else node
    is_count = total.op is core.SUM and total.args[0].type.dtype is BOOL and not node.type.shape
    return total.args[0] if is_count else None


def _composed(outer: Strides, inner: Strides) -> tuple[list[int], list[list[int]]]:
    """Return the offsets and the steps of a view of a view."""

    def through(row: Shape, values: Sequence[int]) -> int:
        return sum(step * value for step, value in zip(row, values, strict=True) if step)

    offsets = [start + through(row, inner.offsets) for start, row in zip(*outer, strict=True)]
    columns = list(zip(*inner.steps, strict=True))
    return offsets, [[through(row, column) for column in columns] for row in outer.steps]
