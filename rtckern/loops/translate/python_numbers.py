"""Compute Python's numbers in a kernel, where they change from trip to trip.

They become 64-bit integers and doubles. Where Python would raise, or would need more bits, the
kernel reports a fault.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_

from rtckern.ir.dtypes import BOOL, FLOAT64, INT32, INT64, DType
from rtckern.ir.faults import Fault
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Op
from rtckern.ir.primitives import CONTENTS
from rtckern.loops.translate.inference import LoopInference
from rtckern.loops.unfit import Unfit
from rtckern.ops import core
from rtckern.ops.array import Array
from rtckern.transforms import fitting
from rtckern.transforms.lower import Lowering

ANY_INTEGER = 1 << 63

DIVISION_BY_ZERO = Fault("DivisionByZero", "a Python number is divided by zero")
TOO_WIDE = Fault("OutOfRange", "a Python integer does not fit in 64 bits")
_TOO_LARGE = Fault("OutOfRange", "a power of Python numbers is too large")
_COMPLEX = Fault("BadValue", "a power of Python numbers is complex")
_NEGATIVE_SHIFT = Fault("BadValue", "negative shift count")
_NEGATIVE_POWER = Fault("BadValue", "integers cannot be raised to a negative power")


class LoopLowering(Lowering):
    """Leaves to the host only the numbers that are the same on all trips."""

    def __init__(self, inference: LoopInference) -> None:
        super().__init__(unrolls=False, has_counters=True)
        self._inference = inference
        self._in_kernel: dict[Node, Array] = {}
        self._limits: dict[Node, int] = {}

    def forget(self) -> None:
        """Start afresh. What has been lowered may rest on facts that hold only in one region."""
        self._values.clear()
        self._in_kernel.clear()

    def from_host(
        self, host: Node, dtype: DType, fit: fitting.Fit, fit_to: DType | None = None
    ) -> Node:
        if not self._inference.changes(host):
            return super().from_host(host, dtype, fit, fit_to)
        fitted = self._fitted(host, fit, fit_to or dtype.widened)
        return self.nodes_for([fitted.as_dtype(dtype.widened).node])[0]

    def _emit(self, op: Op, operand: DType, result: DType, operands: Sequence[Node]) -> Node:
        if op.is_detach and self._inference.is_differentiating:  # It would be dropped.
            return self.compute(op, result, *operands, operand=operand)
        return super()._emit(op, operand, result, operands)

    def limit_of(self, root: Node) -> int:
        """Return a number that an integer's magnitude does not exceed."""
        limits = self._limits
        for node in toposort([root], lambda node: () if node in limits else node.args):
            if node not in limits:
                limits[node] = min(self._unchecked_limit(node), ANY_INTEGER)
        return limits[root]

    def _unchecked_limit(self, node: Node) -> int:
        if node.type.dtype is BOOL:
            return 1
        if (number := self._inference.as_linear(node)) is not None:
            return number.limit
        if node.op is CONTENTS:
            return self._inference.limits.get(node.attrs["buffer"], ANY_INTEGER)
        args = [self._limits[arg] for arg in node.args]
        if node.op in core.LINEAR_FACTORS:
            return sum(args)
        if node.op is core.MUL:
            return math.prod(args)
        if node.op in core.BITWISE and node.op is not core.LEFT_SHIFT:
            mask = min(map(self._as_mask, node.args)) if node.op is core.BITWISE_AND else math.inf
            return int(min(1 << (max(args) - 1).bit_length(), mask))
        return args[1] if node.op is core.MOD else ANY_INTEGER

    def _as_mask(self, node: Node) -> float:
        number = self._inference.as_linear(node)
        return number.constant if number and not number.terms and number.constant >= 0 else math.inf

    def _computed(self, root: Node) -> Array:
        """Return a host scalar as a value that the kernel computes."""
        inference, known = self._inference, self._in_kernel

        def leaf(node: Node) -> Array | None:
            if not inference.changes(node):
                return Array(inference, node).astype(node.type.dtype)
            if node.op is CONTENTS:
                plain = node.type._replace(is_weak=False, is_host=False)
                return Array(inference, Node(CONTENTS, (), node.attrs, plain))
            if (number := inference.as_linear(node)) is not None:
                return Array(inference, inference.integer_in_kernel(number))
            if comparison := inference.as_facts(node):
                tests = (Array(inference, inference.nonnegative(fact)) for fact in comparison[0])
                return ~reduce(and_, tests) if comparison[1] else reduce(and_, tests)
            return None

        def args_of(node: Node) -> tuple[Node, ...]:
            if node not in known and (value := leaf(node)) is not None:
                known[node] = value
            return () if node in known else node.args

        for node in toposort([root], args_of):
            if node not in known:
                known[node] = self._applied(node, [known[arg] for arg in node.args])
        return known[root]

    def _applied(self, node: Node, args: list[Array]) -> Array:
        op, dtype = node.op, node.type.dtype
        is_operator = node.attrs.get("as_operator")
        if is_operator and dtype is not BOOL:
            args = [arg.astype(INT64) if arg.dtype is BOOL else arg for arg in args]
        settings = {name: node.attrs[name] for name in op.attributes}
        result = args[0].op(op.name, *args[1:], **settings).as_dtype(dtype)
        if not (is_operator and node.type.is_weak):
            return result
        if op in core.DIVISIONS and not self._is_nonzero(node.args[1]):
            result = _checked(result, args[1] != 0, DIVISION_BY_ZERO)
        if op in (core.LEFT_SHIFT, core.RIGHT_SHIFT) and self._as_mask(node.args[1]) == math.inf:
            result = _checked(result, args[1] >= 0, _NEGATIVE_SHIFT)
        if op is core.POWER and dtype.kind == "c":
            raise Unfit("it takes a power of Python's complex numbers")
        if op is core.POWER and dtype.kind == "f":
            return _checked_power(result, *args)
        self.limit_of(node)
        may_grow = op in core.LINEAR_FACTORS or op in (core.MUL, core.POWER, core.LEFT_SHIFT)
        if dtype.is_integer and may_grow and self._unchecked_limit(node) >= ANY_INTEGER:
            return _checked(result, _has_fitted(node, args, result), TOO_WIDE)
        return result

    def _is_nonzero(self, node: Node) -> bool:
        inference = self._inference
        if (number := inference.as_linear(node)) is not None:
            return inference.trace.proves(number - 1)
        return not node.args and bool(node.attrs.get("value"))

    def _fitted(self, host: Node, fit: fitting.Fit, dtype: DType) -> Array:
        """Do in the kernel what one of `fitting`'s functions does on the host."""
        value = self._computed(host)
        if fit is fitting.exactly and not (dtype.is_integer and host.type.is_weak):
            return value
        if fit not in _INTEGER_FITS or value.dtype.kind not in "biu":
            raise Unfit("an op takes a number that only the host can prepare")
        value, limit = value.astype(INT64), self.limit_of(host)
        low, high = max(dtype.bounds[0], -ANY_INTEGER), min(dtype.bounds[1], ANY_INTEGER - 1)
        if fit is fitting.side:
            return (value > high).astype(INT32) - (value < low).astype(INT32)
        if fit is fitting.as_exponent:
            value = _checked(value, value >= 0, _NEGATIVE_POWER)
        if low <= -limit and (limit <= high or dtype is INT64):
            return value
        value = _INTEGER_FITS[fit](value, low, high)
        if fit is fitting.clamped:
            return value
        fault = Fault("OutOfRange", f"a Python integer lies outside {dtype}")
        return _checked(value, (value >= low) & (value <= high), fault)


_INTEGER_FITS: dict[fitting.Fit, Callable[[Array, int, int], Array]] = {
    **dict.fromkeys((fitting.exactly, fitting.as_exponent, fitting.side), lambda x, low, high: x),
    fitting.as_lower_bound: lambda x, low, high: (x < low).where(low, x),
    fitting.as_upper_bound: lambda x, low, high: (x > high).where(high, x),
    fitting.clamped: lambda x, low, high: x.clip(low, high),
}


def _checked(value: Array, holds: Array, fault: Fault) -> Array:
    return holds.checked(fault).where(value, value)


def _checked_power(result: Array, base: Array, exponent: Array) -> Array:
    def is_finite(x: Array) -> Array:
        return abs(x) < math.inf

    is_special = ~(is_finite(base) & is_finite(exponent))
    result = _checked(result, (base != 0) | (exponent >= 0) | is_special, DIVISION_BY_ZERO)
    result = _checked(result, (result == result) | is_special, _COMPLEX)
    return _checked(result, is_finite(result) | is_special, _TOO_LARGE)


def _has_fitted(node: Node, args: list[Array], result: Array) -> Array:
    """Test that an op on integers has not wrapped around. If it has, it is far from the same op on
    doubles."""
    first, *rest = (arg.astype(FLOAT64) for arg in args)
    if node.op is core.LEFT_SHIFT:
        return (args[0] == 0) | ((args[1] < 64) & ((result >> args[1]) == args[0]))
    return abs(first.op(node.op.name, *rest) - result.astype(FLOAT64)) < 2.0**62
