"""Compile a script's blocks and host calls: type them, lower them, and write their statements."""

import math
import operator
from collections.abc import Sequence
from typing import Any

from rtckern.frontend.python.numbers import GROWING, MATH_OPS
from rtckern.frontend.tracer import as_it_is
from rtckern.ir.dtypes import BOOL, FLOAT64, INT64, WEAK_DEFAULTS, as_dtype
from rtckern.ir.faults import Fault
from rtckern.ir.linear import Linear
from rtckern.ir.nest.statements import Buffer
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import ARRAY, CONTENTS, RESHAPE, VIEW, HostArray
from rtckern.ir.script import Block, HostCall
from rtckern.ir.types import Type
from rtckern.loops.translate.inference import LoopInference, counted_mask
from rtckern.loops.translate.python_numbers import LoopLowering
from rtckern.loops.translate.statements import Root, new_buffer, statements_for
from rtckern.loops.translate.values import Value, mixed_values
from rtckern.loops.unfit import Unfit
from rtckern.ops.array import Array
from rtckern.transforms.linalg.choose import with_chosen_routines

_MOST_DEFERRED = 12  # nodes of a scalar that is computed wherever it is used

_TO_INTEGER: dict[Any, str] = {
    int: "trunc", operator.index: "", math.trunc: "trunc", math.floor: "floor", math.ceil: "ceil",
    round: "rint",
}  # fmt: skip
_MATH = {getattr(math, name): op for name, op in MATH_OPS.items()}
_OTHER_CALLS = bool, operator.not_, float, complex, min, max, as_it_is


def can_compile(call: HostCall) -> bool:
    is_pure = not (call.has_effect or call.takes_arrays)
    return is_pure and call.function in (*_TO_INTEGER, *_MATH, *_OTHER_CALLS)


class BlockCompiler:
    """Adds statements to the region that the trace is in."""

    def __init__(self, inference: LoopInference) -> None:
        self.inference, self.lowering = inference, LoopLowering(inference)
        self.constants: dict[HostArray, Buffer] = {}
        self.changing: set[Buffer] = set()  # those that a block may write in place
        self.made_once: set[Buffer] = set()  # the arrays of blocks that are outside every loop
        self._present: dict[Buffer, dict[Node, Node]] = {}
        inference.store = self._stored

    def block(
        self,
        block: Block,
        inputs: Sequence[Value],
        are_writable: Sequence[bool],
        names: Sequence[str],
    ) -> list[Value]:
        """Return its outputs. `are_writable` and `names` have an entry for each."""
        graph, inference = block.graph, self.inference
        operands = dict(zip(graph.operands, inputs, strict=True))
        inference.start_block(graph, list(map(self.present, inputs)))
        for assertion in graph.assertions:
            inference.copy_assertion(assertion)
        roots = [
            Root(inference.typed(value), operands[name].buffer, operands[name].node.type.shape)
            for name, value in graph.writes
        ]
        if any(root.purpose not in self.changing for root in roots):
            raise Unfit("it writes to a scalar in place")
        outputs = []
        for number, output in enumerate(graph.outputs):
            if number in graph.returned_operands:
                outputs.append(operands[graph.returned_operands[number]])
            else:
                node = inference.typed(output)
                outputs.append(self._held(node, names[number], roots, are_writable[number]))
        if any(value.python_type for value in inputs):
            mixed = mixed_values(graph, operands, inference)
            for number, output in enumerate(graph.outputs):
                if output in mixed:
                    outputs[number] = mixed[output]._replace(node=outputs[number].node)
        self.write(roots)
        for value, output in zip(outputs, graph.outputs, strict=True):
            if value.buffer:
                inference.origins.setdefault(self.present(value), inference.typed(output))
        return outputs

    def host_call(self, call: HostCall, inputs: Sequence[Value]) -> Value:
        inference, function = self.inference, call.function
        inference.line = call.line
        args = [Array(inference, self.present(value)) for value in inputs]
        if any(arg.size != 1 or arg.dtype.kind == "c" for arg in args):
            raise Unfit(f"it needs {call.what} on the host", call.line)
        first, *others = (arg.reshape(()) for arg in args)
        if function in (min, max):
            if any(value.python_type or value.node.type != first.node.type for value in inputs):
                raise Unfit("a variable's type depends on the data", call.line)
            return self._extreme(function, first, *others)
        if function is as_it_is:
            return inputs[0]
        if function in _TO_INTEGER and not others:
            return Value(inference.integer(self.as_linear(self._whole(function, first).node)))
        if function in (bool, operator.not_):
            truth = first.astype(BOOL)
            return self._on_host(truth if function is bool else ~truth, bool)
        if function in (float, complex):
            return self._on_host(first, function)
        if function not in _MATH or (function is math.log and others):
            raise Unfit(f"it calls {call.what} on the host", call.line)
        return self._on_host(self._by_math(function, [first, *others]), float)

    def as_linear(self, node: Node) -> Linear:
        number = self.inference.as_linear(node, may_read=True)
        if number is None:
            raise Unfit("a count is not an integer")
        self.write([])
        return number

    def present(self, value: Value) -> Node:
        """Return a value's node. What may have been written gets a new one, so that nothing that
        has been read of it is taken for still valid."""
        if value.buffer not in self.changing:
            return value.node
        new = self.inference.contents(value.buffer, value.node.type)
        return self._present.setdefault(value.buffer, {}).setdefault(value.node, new)

    def start_trips(self) -> None:
        """Forget what has been read from writable arrays, since an earlier trip may change them."""
        self._present.clear()

    def write(self, roots: Sequence[Root]) -> None:
        """Write the statements for some typed roots, and for all that typing them has needed."""
        inference, lowering = self.inference, self.lowering
        first = [Root(node, purpose, (), line) for node, purpose, line in inference.needed]
        used = set(toposort(root.node for root in (*first, *roots)))
        unused = (check for check in dict.fromkeys(inference.checks) if check not in used)
        first += [Root(check, None, check.type.shape) for check in unused]
        typed = [root.node for root in (*first, *roots)]
        if inference.has_routines:
            typed = with_chosen_routines(inference, typed)
        lowered = [
            root._replace(node=node, line=root.line or root.node.line or inference.line)
            for root, node in zip((*first, *roots), lowering.nodes_for(typed), strict=True)
        ]
        nodes = toposort(root.node for root in lowered)
        arrays = {node: self._buffer_of(node) for node in nodes if node.op in (CONTENTS, ARRAY)}
        inference.trace.region.statements += statements_for(
            lowered[: len(first)],
            lowered[len(first) :],
            arrays,
            inference.trace,
        )
        inference.needed, inference.checks = [], []
        lowering.forget()
        for root in roots:
            self._present.pop(root.purpose, None)  # type: ignore[arg-type]

    def _stored(self, array: Node) -> Node:
        roots: list[Root] = []
        value = self._held(array, "positions", roots)
        self.write(roots)
        return value.node

    def _buffer_of(self, leaf: Node) -> Buffer:
        if leaf.op is CONTENTS:
            return leaf.attrs["buffer"]
        if (array := leaf.attrs["array"]) not in self.constants:
            shape, dtype = tuple(map(Linear.of, array.values.shape)), as_dtype(array.values.dtype)
            self.constants[array] = Buffer("table", dtype, shape, is_given=True)
        return self.constants[array]

    def _held(self, node: Node, name: str, roots: list[Root], is_writable: bool = False) -> Value:
        """Return a value for later steps. If it needs a buffer, a root is added to fill that."""
        inference, type = self.inference, node.type
        if type.is_host and type.is_weak and (number := inference.as_linear(node)) is not None:
            return Value(inference.integer(number))
        if type.is_host and (not inference.changes(node) or inference.as_facts(node)):
            return Value(node)
        if not (type.shape or is_writable) and self._can_wait(node):
            return Value(node)
        known, is_shared = inference.trace.region.known, not (type.shape or is_writable)
        mask = counted_mask(node)
        key = (inference.origin(mask), "count") if mask else (node, "value")
        if is_shared and (earlier := known.get(key)):
            return earlier
        buffer = new_buffer(name, type.dtype, type.shape, inference.trace)
        if type.is_host and type.is_weak and type.dtype.is_integer:
            inference.limits[buffer] = self.lowering.limit_of(node)
        if is_writable and not type.is_host:
            self.changing.add(buffer)
        roots.append(Root(node, buffer, type.shape))
        value = Value(inference.contents(buffer, type))
        if is_shared:
            known[key] = value
            if size := inference.counted_size(node):
                inference.counted_sizes[buffer] = size
        return value

    def _can_wait(self, scalar: Node) -> bool:
        """Tell whether a scalar is cheap, and will still be the same wherever it is used."""

        def is_steady(node: Node) -> bool:
            if node.op is CONTENTS:
                buffer = node.attrs["buffer"]
                return buffer not in self.changing and (buffer.is_given or buffer.is_register)
            if node.type.is_host:
                return self.inference.is_plain_number(node)
            is_cheap = node.op.kind is Kind.POINTWISE and node.op.is_cheap
            return node.op in (VIEW, RESHAPE) or (is_cheap and not node.type.dtype.is_narrow)

        nodes = toposort([scalar], lambda node: () if node.type.is_host else node.args)
        return len(nodes) <= _MOST_DEFERRED and all(map(is_steady, nodes))

    def _on_host(self, value: Array, kind: type) -> Value:
        """Return a register that stands for a Python number."""
        buffer = Buffer("number", WEAK_DEFAULTS[kind])
        self.write([Root(value.as_dtype(buffer.dtype).node, buffer)])
        return Value(self.inference.contents(buffer, Type.of_scalar(kind)))

    def _extreme(self, function: Any, first: Array, second: Array) -> Value:
        inference = self.inference
        if first.dtype.is_integer and first.node.type.is_weak:
            choose = inference.trace.least if function is min else inference.trace.greatest
            number = choose(self.as_linear(first.node), self.as_linear(second.node))
            return Value(inference.integer(inference.trace.linear(inference.trace.traced(number))))
        a, b = first.astype(first.dtype), second.astype(first.dtype)
        buffer = Buffer(function.__name__, first.dtype)
        self.write([Root((b < a if function is min else b > a).where(b, a).node, buffer)])
        return Value(inference.contents(buffer, first.node.type))

    def _whole(self, function: Any, number: Array) -> Array:
        if number.dtype.kind != "f":
            return number.astype(INT64) if number.dtype is BOOL else number
        if not _TO_INTEGER[function]:
            raise Unfit("a float is used as an index")
        wide = number.astype(FLOAT64)
        self.inference.need((wide == wide).node, Fault("BadValue", "NaN is not an integer"))
        fault = Fault("OutOfRange", "a float does not fit in an integer of 64 bits")
        self.inference.need((abs(wide) < 2.0**63).node, fault)
        return wide.op(_TO_INTEGER[function]).astype(INT64)

    def _by_math(self, function: Any, args: Sequence[Array]) -> Array:
        first, *others = reals = [arg.astype(FLOAT64) for arg in args]
        result = first.op(_MATH[function], *others)
        is_fine = abs(result) < math.inf
        for real in reals:
            is_fine |= (real != real) | ((abs(real) == math.inf) & (result == result))
        error = "OutOfRange" if function.__name__ in GROWING else "BadValue"
        self.inference.need(
            is_fine.node, Fault(error, f"math.{function.__name__} has no value here")
        )
        return result
