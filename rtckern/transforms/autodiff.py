"""Reverse-mode differentiation of a typed graph."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

from rtckern.errors import BadType, BadValue
from rtckern.frontend.calls import OpBuilder
from rtckern.frontend.derivatives import active_path, derivative_text
from rtckern.frontend.text.reader import formula
from rtckern.ir.dtypes import FLOAT64, DType, type_name
from rtckern.ir.geometry import are_tiles_of
from rtckern.ir.node import Node, give_line, is_constant
from rtckern.ir.op import Kind, Op
from rtckern.ir.primitives import (
    BROADCAST,
    CONSTANT,
    CONTRACTION,
    EXTEND,
    FINAL,
    GATHER,
    LOOP,
    RESHAPE,
    ROUTINE,
    SCATTER,
    UPDATE,
    VIEW,
    Combine,
)
from rtckern.ir.printer import describe
from rtckern.ir.shapes import Shape, broadcast, padded
from rtckern.ir.sizes import shape_neutral
from rtckern.ops import BUILTIN, PUBLIC
from rtckern.ops.array import Array
from rtckern.ops.complex_gradients import ANALYTIC, NOT_ANALYTIC
from rtckern.ops.core import (
    ADD,
    ANY,
    CAST,
    CONJUGATE,
    EQUAL,
    GRADIENT_SUM,
    LOGICAL_AND,
    LOGICAL_NOT,
    LOGICAL_OR,
    MUL,
    PAIRWISE,
    REAL,
    SCALED_TANGENT,
    WHERE,
    ZEROS_LIKE,
)
from rtckern.ops.custom import whole_op
from rtckern.ops.indexing import adjoints as movement_adjoints
from rtckern.ops.indexing.movement import is_zeros, sliced, updated
from rtckern.ops.linalg import adjoints as linalg_adjoints
from rtckern.ops.rules import promote
from rtckern.ops.scans import RECURRENCE, RUNNING_PRODUCT, RUNNING_SUM
from rtckern.transforms.factoring import factored_sum, is_constant_along
from rtckern.transforms.loop_types import check_loops
from rtckern.transforms.shifts import harmless_shifts
from rtckern.transforms.tangents import Forward, TableEntry, Tangents

ADJOINTS = movement_adjoints.ADJOINTS | linalg_adjoints.ADJOINTS

_MOST_PIECES = 16


class _Flow(NamedTuple):
    """Gradient on its way back. Where `mask` is false it is zero, even if `value` is NaN there:
    that is how a branch that `where` did not take adds nothing.

    A mask does not follow elements that move. The value then has zeros for the elements that no
    result reads, and says that it `has_gaps`, so that an infinite derivative leaves them zero."""

    value: Node
    mask: Node | None = None
    has_gaps: bool = False
    pieces: tuple["_Piece", ...] = ()  # if it is zero but for some boxes


class _Piece(NamedTuple):
    update: Node  # puts a gradient into a box of zeros
    has_gaps: bool


@shape_neutral()
def differentiate(
    builder: OpBuilder,
    outputs: Sequence[Node],
    upstream: Sequence[Node],
    targets: Sequence[Node],
    user_ops: Sequence[Op],
    reduced: Collection[Node],
) -> list[Node]:
    """Return the gradient for each target, in its shape and dtype. `builder` must infer types, and
    keep in `reduced` the nodes that depend on a reduction."""
    sweep = _Sweep(builder, user_ops, reduced)
    for output, gradient in zip(outputs, upstream, strict=True):
        sweep.seed(output, gradient)
    path = active_path(outputs, {target for target in targets if _has_gradient(target)})
    shifts = harmless_shifts(path, outputs)
    for node, numbers in reversed(path.items()):
        if node.op is LOOP:
            sweep.visit_loop(node, path)
        elif node.op is not FINAL and node not in shifts:
            sweep.visit(node, numbers)
        sweep.pass_line_on(node)
    return [sweep.gradient(target) for target in targets]


def checked_upstream(builder: OpBuilder, gradient: Node, output: Node, shape: Shape) -> Node:
    """Return an upstream gradient that broadcasts to `shape`. A weak one takes the dtype of
    `output`."""
    given = gradient.type.shape
    if broadcast(shape, given) != shape:
        raise BadValue(f"an upstream gradient has shape {given}, but its output {shape}")
    if _is_complex(gradient) and not _is_complex(output):
        raise BadType("an upstream gradient is complex, but its output is real")
    if gradient.type.is_weak:
        return _sum(builder, gradient, (), _gradient_dtype(output))
    return gradient


def sum_to(builder: OpBuilder, value: Node, like: Node) -> Node:
    """Undo the broadcast of `like` to the shape of `value`."""
    total = _sum(builder, value, _broadcast_axes(value.type.shape, like), _gradient_dtype(like))
    return builder.call(RESHAPE, [total], shape=like.type.shape)


def check_target(target: Node) -> None:
    if not _has_gradient(target):
        raise BadType(
            f"{describe(target)} is {type_name(target.type.element)}, so it has no gradient; "
            "make it a float, or leave it out of wrt="
        )


class _Sweep:
    """The backward pass. A node has a flow for each shape in which gradient reaches it. They are
    summed to the node's own shape as late as possible, so that no launch ends before it must."""

    def __init__(
        self, builder: OpBuilder, user_ops: Sequence[Op], reduced: Collection[Node]
    ) -> None:
        self._reduced = reduced
        self._builder = builder
        self._user_ops = {op.name: op for op in user_ops}
        self._additions: set[Node] = set()
        self._sums = defaultdict[Shape, dict[Node, Node]](dict)  # that are known, by their axes
        self._flows: dict[Node, dict[Shape, _Flow]] = {}

    def seed(self, output: Node, gradient: Node) -> None:
        shape = output.type.shape
        gradient = checked_upstream(self._builder, gradient, output, shape)
        self._send(output, _Flow(self._builder.call(BROADCAST, [gradient], shape=shape)))

    def visit(self, node: Node, numbers: Sequence[int]) -> None:
        flows = list(self._flows.get(node, {}).values())
        if flows and (node.op.custom or node.op is RUNNING_PRODUCT):
            _refuse_complex(node, node.op.noun or node.op.name)
        if flows and (node.op in ADJOINTS or node.op.kind is Kind.SCAN):
            flow = reduce(self._added, (self._in_shape_of(node, flow) for flow in flows))
            back = self._moved_back if node.op in ADJOINTS else self._scanned_back
            for number in numbers:
                self._send(node.args[number], back(node, number, flow))
            return
        if flows and (node.op is RESHAPE or node.op.kind is Kind.REDUCTION):
            flows = [self._undo_movement(node, flows)]
        for number in numbers if flows else ():
            for flow in flows:
                self._send(node.args[number], self._passed_back(flow, node, number))

    def pass_line_on(self, node: Node) -> None:
        """Count the work for a node's gradient as that of the node's line."""
        for arg in node.args if node.line else ():
            for flow in self._flows.get(arg, {}).values():
                give_line(node.line, flow.value)

    def _passed_back(self, flow: _Flow, node: Node, number: int) -> _Flow:
        is_complex = any(map(_is_complex, (node, *node.args)))
        if is_complex and node.op.name in NOT_ANALYTIC:
            text = NOT_ANALYTIC[node.op.name][number]
            value = self._formula(node, text, grad=flow.value)
            if flow.has_gaps:
                is_gap = self._op(EQUAL, flow.value, self._builder.constant(0))
                value = self._op(WHERE, is_gap, self._builder.constant(0), value)
            return _Flow(value, flow.mask, flow.has_gaps)
        if is_complex and node.op.name in ANALYTIC:
            return self._through(flow, self._formula(node, ANALYTIC[node.op.name][number]))
        return self._through(flow, self._derivative(node, number))

    def visit_loop(self, loop: Node, active: Collection[Node]) -> None:
        """Send what has reached a loop's results straight to what it reads, times their
        tangents."""
        check_loops([loop])
        results = (node for node in self._flows if node.op is FINAL and node.args[0] is loop)
        flows = {result.attrs["index"]: list(self._flows[result].values()) for result in results}
        builder: Any = self._builder
        forward = Forward(builder, loop, flows, self._chained)

        def times(finals: Sequence[Tangents], direction: Node) -> list[_Flow]:
            pairs = (
                (flow, finals[n].get(direction)) for n, arrived in flows.items() for flow in arrived
            )
            # A tangent is zero where the loop did not take a branch, or took no step.
            products = (self._through(flow, tangent) for flow, tangent in pairs if tangent)
            return [flow._replace(has_gaps=True) for flow in products]

        def summed(products: Sequence[_Flow], node: Node, shape: Shape) -> Node:
            like = builder.broadcast(Array(builder, node).full(()).node, shape)
            terms = (sum_to(builder, self._masked(flow), like) for flow in products)
            return reduce(partial(self._op, ADD), terms)

        inputs, one = [input for input in forward.inputs if input in active], builder.constant(1.0)
        finals = forward.finals(loop, {input: {input: one} for input in inputs})
        for node in inputs:
            for flow in times(finals, node):
                shape = forward.shape_in_loop(node)
                if shape == padded(node.type.shape, len(shape)):
                    self._send(node, flow)
                else:
                    total = summed([flow], node, shape)
                    self._send(node, _Flow(builder.reshape(total, node.type.shape), has_gaps=True))
        for gather in (node for node in forward.gathers if node.args[0] in active):
            entry = TableEntry(builder, gather)
            if products := times(forward.finals(loop, {gather: {gather: entry.tangent}}), gather):
                total = summed(
                    products, gather, forward.shape_in_loop(gather, gather.attrs["axes"])
                )
                self._send(gather.args[0], _Flow(entry.gradient_of_table(total), has_gaps=True))

    def _chained(self, tangent: Node, node: Node, number: int) -> Node:
        _refuse_complex(node, "a loop")
        derivative = self._derivative(node, number)
        return self._masked(self._through(_Flow(tangent, has_gaps=True), derivative))

    def gradient(self, target: Node) -> Node:
        flows = self._flows.get(target, {}).values() or [_Flow(self._op(ZEROS_LIKE, target))]
        terms = [sum_to(self._builder, self._masked(flow), target) for flow in flows]
        return reduce(lambda a, b: self._op(ADD, a, b), terms)

    def _undo_movement(self, node: Node, flows: Sequence[_Flow]) -> _Flow:
        """Add up all that has reached a reduction or a reshape, in the shape of its argument."""
        value, mask, has_gaps, _ = reduce(
            self._added, (self._in_shape_of(node, flow) for flow in flows)
        )
        move, shape = RESHAPE if node.op is RESHAPE else BROADCAST, node.args[0].type.shape
        if mask is not None and move is RESHAPE:
            mask = self._builder.call(BROADCAST, [mask], shape=node.type.shape)
            mask = self._builder.call(RESHAPE, [mask], shape=shape)
        return _Flow(self._builder.call(move, [value], shape=shape), mask, has_gaps)

    def _moved_back(self, node: Node, number: int, flow: _Flow) -> _Flow:
        builder: Any = self._builder
        args, result = [Array(builder, arg) for arg in node.args], Array(builder, node)
        given = Array(builder, self._masked(flow)).as_dtype(flow.value.type.dtype)
        value = ADJOINTS[node.op](given.broadcast_to(result.shape), args, node.attrs, number)
        if node.op is GATHER and value.node.op is WHERE:
            self._note_sum_of_one_hot(value, node.attrs["axes"])
        had_gaps = flow.has_gaps or flow.mask is not None
        is_piece = node.op is VIEW and value.node.op is UPDATE and is_zeros(value.node.args[0])
        pieces = (_Piece(value.node, had_gaps),) if is_piece else ()
        return _Flow(value.node, None, had_gaps or not _reads_all_of(node, number), pieces)

    def _note_sum_of_one_hot(self, one_hot: Array, gathered: Sequence[int | None]) -> None:
        """A row with one element that is not zero, such as a loss's target, sums to that
        element."""
        axes = tuple(n for n, axis in enumerate(gathered) if axis is None and one_hot.shape[n] != 1)
        key = (slice(0, 1) if n in axes else slice(None) for n in range(one_hot.ndim))
        elements = one_hot.wrap(one_hot.node.args[1]).broadcast_to(one_hot.shape)
        self._sums[axes][one_hot.node] = sliced(elements, *key).node

    def _scanned_back(self, node: Node, number: int, flow: _Flow) -> _Flow:
        """Send gradient back through a scan, by a linear recurrence that runs the other way.
        Nothing is divided, so a product may have zeros."""
        op, given, is_exclusive = node.op, self._masked(flow), node.attrs.get("exclusive")
        has_gaps = flow.has_gaps or flow.mask is not None
        back = {"axis": node.attrs["axis"], "reversed": not node.attrs.get("reversed")}
        if op is RUNNING_SUM:
            exclusive = {"exclusive": True} if is_exclusive else {}
            return _Flow(self._op(op, given, **back, **exclusive), has_gaps=has_gaps)
        # Each step makes the next total from the one before, and from one element of each operand.
        before = node if is_exclusive else self._op(op, *node.args, **node.attrs, exclusive=True)
        if op is RECURRENCE:
            by_total, by_operand = node.args[0], self._builder.constant(1) if number else before
        else:
            step = self._op(PAIRWISE[op], before, node.args[0])
            by_total, by_operand = self._derivative(step, 0), self._derivative(step, 1)
        if _is_complex(node):
            by_total = self._op(CONJUGATE, by_total)
        times = partial(self._op, SCALED_TANGENT if has_gaps else MUL)
        if is_exclusive:
            of_step = self._op(RECURRENCE, by_total, given, **back, exclusive=True)
        else:
            later = self._op(RECURRENCE, by_total, times(given, by_total), **back, exclusive=True)
            of_step = self._op(ADD, given, later)
        return self._through(_Flow(of_step, has_gaps=has_gaps), by_operand)

    def _in_shape_of(self, node: Node, flow: _Flow) -> _Flow:
        shape = flow.value.type.shape
        if shape == node.type.shape:
            return flow
        builder, axes, total = self._builder, _broadcast_axes(shape, node), None
        if flow.mask is None or is_constant_along(flow.mask, axes, len(shape)):
            sets = {"additions": self._additions, "reduced": self._reduced}
            total = factored_sum(builder, flow.value, axes, **sets, known=self._sums[axes])
        if total is not None:
            summed_mask = flow.mask and builder.call(BROADCAST, [flow.mask], shape=total.type.shape)
            reshaped = partial(builder.call, RESHAPE, shape=node.type.shape)
            return _Flow(reshaped([total]), summed_mask and reshaped([summed_mask]), flow.has_gaps)
        total = sum_to(builder, self._masked(flow), node)
        if flow.mask is None:
            return _Flow(total, has_gaps=flow.has_gaps)
        mask = builder.call(BROADCAST, [flow.mask], shape=shape)
        mask = self._op(ANY, mask, axis=axes, keepdims=True)
        return _Flow(total, builder.call(RESHAPE, [mask], shape=node.type.shape), flow.has_gaps)

    def _derivative(self, node: Node, number: int) -> Node:
        return self._formula(node, derivative_text(node.op, number))

    def _formula(self, node: Node, text: str, **more: Node) -> Node:
        """Build a text over a node's operands and its result."""
        op = node.op
        scope = {"result": node, "axis": node.attrs.get("axis"), **more}
        scope |= zip(op.operands, node.args, strict=False)
        ops = BUILTIN
        if op.custom:
            whole = whole_op(op)
            ops = {**PUBLIC, **self._user_ops, op.name: whole}
            outputs = zip(op.custom.outputs, whole.parts, strict=True)
            scope |= {name: self._builder.call(part, node.args) for (name, _), part in outputs}
        return formula(self._builder, text, scope, as_operator=False, ops=ops)

    def _through(self, flow: _Flow, derivative: Node) -> _Flow:
        value, mask, has_gaps, _ = flow
        if derivative.op is WHERE and derivative.args[0].op is CONSTANT:
            # The derivative of `x ** 2` has a constant test, whose mask would prevent factoring.
            derivative = derivative.args[1 if derivative.args[0].attrs["value"] else 2]
        if derivative.op is WHERE and any(is_constant(arg, 0) for arg in derivative.args[1:]):
            condition, derivative, otherwise = derivative.args
            if not is_constant(otherwise, 0):
                condition, derivative = self._op(LOGICAL_NOT, condition), otherwise
            mask = condition if mask is None else self._op(LOGICAL_AND, mask, condition)
        if _is_complex(derivative):
            derivative = self._op(CONJUGATE, derivative)
        if not is_constant(derivative, 1):
            may_be_infinite = has_gaps and derivative.op is not CONSTANT
            value = self._op(SCALED_TANGENT if may_be_infinite else MUL, value, derivative)
        return _Flow(value, mask, has_gaps)

    def _send(self, node: Node, flow: _Flow) -> None:
        if _is_complex(flow.value) and not _is_complex(node):
            flow = _Flow(self._op(REAL, flow.value), flow.mask, flow.has_gaps)
        wanted, given = node.type.dtype.widened, flow.value.type.dtype
        if wanted.kind == given.kind and wanted.itemsize < given.itemsize and not node.type.is_weak:
            flow = _Flow(self._op(CAST, flow.value, dtype=wanted), flow.mask, flow.has_gaps)
        flows, shape = self._flows.setdefault(node, {}), flow.value.type.shape
        flows[shape] = self._added(flows[shape], flow) if shape in flows else flow

    def _added(self, first: _Flow, second: _Flow) -> _Flow:
        pieces = (*first.pieces, *second.pieces) if first.pieces and second.pieces else ()
        pieces = pieces if len(pieces) <= _MOST_PIECES else ()
        if pieces and are_tiles_of(
            [piece.update.attrs["box"] for piece in pieces], first.value.type.shape
        ):
            return self._joined(pieces)
        both_masked = first.mask is not None and second.mask is not None
        mask = self._op(LOGICAL_OR, first.mask, second.mask) if both_masked else None
        total = self._op(ADD, self._masked(first), self._masked(second))
        self._additions.add(total)
        # An element is left out of the sum only if both flows leave it out.
        may_skip = [flow.has_gaps or flow.mask is not None for flow in (first, second)]
        return _Flow(total, mask, all(may_skip) and (first.has_gaps or second.has_gaps), pieces)

    def _joined(self, pieces: Sequence[_Piece]) -> _Flow:
        """Lay gradients side by side, as those of an array's halves or columns, with no zeros."""
        builder: Any = self._builder
        dtype = promote(*(piece.update.type.dtype for piece in pieces))
        whole = Array(builder, pieces[0].update.args[0]).as_dtype(dtype)
        for update, _ in pieces:
            value = Array(builder, update.args[1])
            whole = updated(whole, update.attrs["box"], value, is_filling=True)
        return _Flow(whole.node, has_gaps=any(piece.has_gaps for piece in pieces))

    def _masked(self, flow: _Flow) -> Node:
        if flow.mask is None:
            return flow.value
        return self._op(WHERE, flow.mask, flow.value, self._builder.constant(0))

    def _op(self, op: Op, *args: Any, **attrs: Any) -> Node:
        return self._builder.call(op, args, **attrs)


def _reads_all_of(node: Node, number: int) -> bool:
    """Tell whether a primitive is sure to read each element of an argument."""
    if node.op is VIEW:  # only windows repeat an element, and they leave none out
        return math.prod(node.type.shape) >= math.prod(node.args[0].type.shape)
    if node.op is SCATTER:
        return number == 0 and node.attrs["combine"] is Combine.ADD
    return node.op in (EXTEND, CONTRACTION, ROUTINE) or (node.op is UPDATE and number == 1)


def _sum(builder: OpBuilder, value: Node, axes: tuple[int, ...], dtype: DType) -> Node:
    return builder.call(GRADIENT_SUM, [value], axis=axes, keepdims=True, dtype=dtype)


def _has_gradient(target: Node) -> bool:
    return target.type.is_weak or target.type.dtype.kind in "fc"


def _gradient_dtype(node: Node) -> DType:
    return node.type.dtype if node.type.dtype.kind in "fc" else FLOAT64


def _broadcast_axes(shape: Shape, like: Node) -> tuple[int, ...]:
    pairs = enumerate(zip(shape, padded(like.type.shape, len(shape)), strict=True))
    return tuple(axis for axis, (have, want) in pairs if have != want)


def _is_complex(node: Node) -> bool:
    return node.type.dtype.kind == "c"


def _refuse_complex(node: Node, what: str) -> None:
    if any(map(_is_complex, (node, *node.args))):
        raise BadType(
            f"{what} has no gradient through complex values, such as {describe(node)}; use real "
            "and imaginary parts"
        )
