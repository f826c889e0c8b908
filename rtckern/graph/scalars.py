"""Scalars on the host: arithmetic among them, checks on them, and fitting them to a dtype."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from rtckern.dtypes import DType, Type
from rtckern.errors import BadType, BadValue, DivisionByZero, OutOfRange
from rtckern.graph.nodes import CONSTANT, OPERAND, Graph, Node, ancestors
from rtckern.graph.printer import print_graph
from rtckern.limits import MAX_INTEGER_BITS
from rtckern.ops.operators import OPERATORS
from rtckern.ops.rules import Like

_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least double that rounds to infinity
_PHILOX_KEY_STEPS = np.outer(np.arange(10), [0x9E3779B9, 0xBB67AE85]).astype(np.uint32)

Values = dict[int, Any]  # by node


class HostScalars:
    """The part of a graph that depends on scalars alone, given which operands are scalars.

    Weak scalars are computed here in double precision, once a call, so that they neither widen
    a kernel nor cost it time. Typed scalars are computed here only for the sake of checks.
    """

    def __init__(self, graph: Graph, scalar_types: Sequence[Type | None]) -> None:
        self._graph = graph
        self.constants: Values = {}
        self.weak: set[int] = set()
        self._operands: list[tuple[int, int]] = []
        self._steps: list[tuple[int, Callable[..., Any], tuple[int, ...]]] = []

        checked = set(ancestors(graph.nodes, [check.condition for check in graph.checks]))
        known: set[int] = set()
        for place, node in enumerate(graph.nodes):
            if node.op is CONSTANT:
                self.constants[place] = node.value
                is_weak = not isinstance(node.value, np.generic)
            elif node.op is OPERAND and scalar_types[node.value] is not None:
                self._operands.append((place, node.value))
                is_weak = not isinstance(scalar_types[node.value], DType)
            elif known.issuperset(node.args) and (function := _host_function(node)):
                is_weak = self.weak.issuperset(node.args)
                if not is_weak and place not in checked:
                    continue
                self._add_step(place, function if is_weak else partial(_on_items, function))
            else:
                continue
            known.add(place)
            if is_weak:
                self.weak.add(place)
        self._checks = [check for check in graph.checks if check.condition in known]
        self.is_needed = bool(self._operands or self._checks)

    def evaluate(self, operands: Sequence[Any]) -> Values:
        values = self.constants.copy()
        for place, position in self._operands:
            values[place] = operands[position]
        for place, function, args in self._steps:
            values[place] = self._compute(place, function, [values[arg] for arg in args])
        for check in self._checks:
            if not values[check.condition]:
                given = " and ".join(f"{name} is {values[node]!r}" for name, node in check.named)
                raise BadValue(f"{check.text}, but {given}")
        return values

    def signature(self, values: Values) -> tuple[type, ...]:
        """The computed scalars' types, which can depend on their values: 2 ** -1 is a float."""
        return tuple([type(values[place]) for place, _, _ in self._steps])

    def _add_step(self, place: int, function: Callable[..., Any]) -> None:
        args = self._graph.nodes[place].args
        if all(arg in self.constants for arg in args):
            self.constants[place] = self._compute(place, function, map(self.constants.get, args))
        else:
            self._steps.append((place, function, args))

    def _compute(self, place: int, function: Callable[..., Any], args: Any) -> Any:
        try:
            value = function(*args)
            if type(value) is int and value.bit_length() > MAX_INTEGER_BITS:
                raise _too_many_bits()
            return value
        except (ArithmeticError, TypeError, ValueError) as error:
            kind = next(ours for builtin, ours in _OUR_ERRORS if isinstance(error, builtin))
            hint = "; write ** for a power" if "for ^" in str(error) else ""
            where = "; ".join(print_graph(self._graph, [place])[-3:])
            raise kind(f"in {where}, among Python scalars: {error}{hint}") from None


_OUR_ERRORS = (
    (ZeroDivisionError, DivisionByZero),
    (ArithmeticError, OutOfRange),
    (TypeError, BadType),
    (ValueError, BadValue),
)


def _host_function(node: Node) -> Callable[..., Any] | None:
    if node.as_operator and node.op.name in OPERATORS:
        return _GUARDED.get(node.op.name, OPERATORS[node.op.name].function)
    rule = node.op.rule
    return partial(_call_ufunc, rule.ufunc) if isinstance(rule, Like) and rule.same_values else None


def _call_ufunc(ufunc: np.ufunc, *args: Any) -> Any:
    with np.errstate(all="ignore"):
        result = ufunc(*args)
    return result.item() if isinstance(result, np.generic) else result


def _on_items(function: Callable[..., Any], *args: Any) -> Any:
    return function(*(arg.item() if isinstance(arg, np.generic) else arg for arg in args))


def _too_many_bits() -> OverflowError:
    return OverflowError(f"the result has over {MAX_INTEGER_BITS} bits")


def _power(base: Any, exponent: Any) -> Any:
    are_integers = isinstance(base, int) and isinstance(exponent, int)
    if are_integers and abs(base) > 1 and exponent > MAX_INTEGER_BITS:
        raise _too_many_bits()
    result = base**exponent
    if type(result) is complex and complex not in (type(base), type(exponent)):
        raise ValueError("the result is complex")
    return result


def _shift_left(value: Any, count: Any) -> Any:
    if value and isinstance(count, int) and count > MAX_INTEGER_BITS:
        raise _too_many_bits()
    return value << count


_GUARDED: dict[str, Callable[..., Any]] = {
    "power": _power,
    "bitwise_left_shift": _shift_left,
    "bitwise_not": lambda value: ~(value + 0),  # Python warns about ~ on a bool
}

# Ways to fit a scalar to a dtype. They raise OverflowError or ValueError; the caller names the
# operand.
Fit = Callable[[Any, DType], Any]


def exactly(value: Any, dtype: DType) -> Any:
    if dtype.kind == "f":
        value = float(value)
        overflows = dtype.itemsize < 8 and abs(value) >= _FLOAT32_OVERFLOW
        return math.copysign(math.inf, value) if overflows else value
    if dtype.kind == "c":
        with np.errstate(all="ignore"):
            return dtype.numpy.type(value)
    if dtype.kind == "b":
        return bool(value)
    if side(value, dtype):
        raise OverflowError(f"it lies outside {dtype}; convert the array to a wider dtype")
    return int(value)


def as_exponent(value: Any, dtype: DType) -> Any:
    if value < 0:
        raise ValueError("integers cannot be raised to a negative power; make one of them a float")
    return exactly(value, dtype)


def as_philox_keys(value: Any, dtype: DType) -> Any:
    """What `keys_of` in the templates makes of a seed."""
    return np.frombuffer(exactly(value, dtype).to_bytes(8, "little"), "<u4") + _PHILOX_KEY_STEPS


def just_below(value: Any, dtype: DType) -> float:
    with np.errstate(all="ignore"):
        rounded, lower = np.array([float(value), dtype.bounds[0]], dtype.numpy)
        return float(np.nextafter(rounded, lower))


def as_lower_bound(value: Any, dtype: DType) -> Any:
    return exactly(max(value, dtype.bounds[0]), dtype)


def as_upper_bound(value: Any, dtype: DType) -> Any:
    return exactly(min(value, dtype.bounds[1]), dtype)


def clamped(value: Any, dtype: DType) -> Any:
    return as_upper_bound(max(value, dtype.bounds[0]), dtype)


def side(value: Any, dtype: DType) -> int:
    """-1 or 1 if an integer lies below or above the dtype's range, else 0."""
    least, greatest = dtype.bounds
    return -1 if value < least else 1 if value > greatest else 0
