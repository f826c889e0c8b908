"""Scalars on the host: arithmetic among them, and the checks and guards on them.

Weak scalars are computed here in double precision, once a call, so that they neither widen a kernel
nor cost it time. Typed scalars are computed here only for the sake of checks and guards.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rtckern.config import MAX_INTEGER_BITS
from rtckern.errors import BadValue, Error, class_named, our_class, shown
from rtckern.ir.graph import bits_of
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Op
from rtckern.ir.operators import too_many_bits
from rtckern.ir.primitives import CHECK, CONSTANT, GUARD, OPERAND, SIZE_OF, VARIABLE
from rtckern.ir.printer import print_expression
from rtckern.ir.sizes import untraced
from rtckern.ops.core import OPERATOR_OF
from rtckern.ops.rules import Like
from rtckern.transforms.fitting import HostArgument, fitted
from rtckern.util.picking import picker

HostFunction = Callable[..., Any]


class _GuardFailed(Exception):
    pass


class ScalarProgram:
    """Computes a call's launch arguments from its scalar operands and from some `numbers`.

    The numbers are all that follows from sizes: their products, and the values that guards expect.
    """

    def __init__(self, assertions: Sequence[Node], arguments: Sequence[HostArgument]) -> None:
        nodes = toposort([*assertions, *(argument.node for argument in arguments)])
        slots = {node: slot for slot, node in enumerate(nodes)}
        self._initial = [_initial(node, node.attrs.get("value")) for node in nodes]
        self._operands = [
            (slots[node], node.attrs["index"]) for node in nodes if node.op is OPERAND
        ]
        self._sized = [(slots[node], node) for node in nodes if _may_follow_sizes(node)]
        self._has_guards = any(node.op is GUARD for node in nodes)
        self._steps = [
            (slots[node], node, _function_of(node), [slots[arg] for arg in _args_of(node)])
            for node in nodes
            if node.args
        ]
        self._arguments = [(slots[argument.node], argument) for argument in arguments]
        self.pick_operands = picker([position for _, position in self._operands])
        self.formats = tuple(argument.dtype.packing for argument in arguments)

    @property
    def reads_operands(self) -> bool:
        return bool(self._operands)

    @property
    def numbers(self) -> tuple[int, ...]:
        """Return its numbers in the call that it was made for."""
        return tuple(
            [node.attrs["number" if node.op is SIZE_OF else "value"] for _, node in self._sized]
        )

    def copies_of(self, position: int) -> list[int]:
        """Return the arguments that are just the operand at a position."""
        slots = [slot for slot, source in self._operands if source == position]
        return [number for number, (slot, _) in enumerate(self._arguments) if slot in slots]

    def guards_hold(self, operands: Sequence[Any], numbers: Sequence[int]) -> bool:
        return not self._has_guards or self._run(operands, numbers) is not None

    def arguments(self, operands: Sequence[Any], numbers: Sequence[int]) -> list[Any] | None:
        """Return the arguments as `struct` takes them, or None if these scalars fail a guard."""
        if (values := self._run(operands, numbers)) is None:
            return None
        packed = []
        for slot, argument in self._arguments:
            value = fitted(argument, values[slot])
            packed.append(value.tobytes() if argument.dtype.packing[-1] == "s" else value)
        return packed

    def _run(self, operands: Sequence[Any], numbers: Sequence[int]) -> list[Any] | None:
        values = self._initial.copy()
        for (slot, node), number in zip(self._sized, numbers, strict=True) if numbers else ():
            values[slot] = _initial(node, number)
        for slot, position in self._operands:
            values[slot] = operands[position]
        try:
            for slot, node, function, args in self._steps:
                values[slot] = compute(node, function, [values[arg] for arg in args])
        except _GuardFailed:
            return None
        return values


class Scalars(NamedTuple):
    """A scalar program, with its numbers for one set of sizes."""

    program: ScalarProgram
    numbers: tuple[int, ...] = ()

    def guards_hold(self, operands: Sequence[Any]) -> bool:
        return self.program.guards_hold(operands, self.numbers)

    def arguments(self, operands: Sequence[Any]) -> list[Any] | None:
        return self.program.arguments(operands, self.numbers)


def evaluate(root: Node, operands: Sequence[Any]) -> Any:
    """Return a host scalar's value in the call that is being planned."""
    values: dict[Node, Any] = {}
    for node in toposort([root]):
        if node.op is CONSTANT:
            values[node] = node.attrs["value"]
        elif node.op is OPERAND:
            values[node] = operands[node.attrs["index"]]
        elif node.op is SIZE_OF:
            values[node] = node.attrs["number"]
        else:
            values[node] = compute(node, _function_of(node), [values[arg] for arg in node.args])
    return values[root] if isinstance(values[root], int) else untraced(values[root])


def host_function(op: Op, attrs: Mapping[str, Any]) -> HostFunction | None:
    """Return the function that computes an op on Python scalars, if there is one."""
    if attrs.get("as_operator") and op in OPERATOR_OF:
        return OPERATOR_OF[op].function
    rule = op.rule
    return partial(_call_ufunc, rule.ufunc) if isinstance(rule, Like) and rule.same_values else None


def compute(node: Node, function: HostFunction, args: Sequence[Any]) -> Any:
    try:
        value = function(*args)
        if type(value) is int and value.bit_length() > MAX_INTEGER_BITS:
            raise too_many_bits()
        return value
    except Error:
        raise
    except (ArithmeticError, TypeError, ValueError) as error:
        hint = "; write ** for a power" if "for ^" in str(error) else ""
        where = "; ".join(print_expression([node])[-3:])
        raise our_class(error)(f"in {where}, among Python scalars: {error}{hint}") from None


def _may_follow_sizes(node: Node) -> bool:
    return node.op is SIZE_OF or (node.op is GUARD and node.attrs["value"].__class__ is int)


def _initial(node: Node, value: Any) -> Any:
    return bits_of(value) if node.op is GUARD else value


def _args_of(node: Node) -> Sequence[Node]:
    """Return a node's inputs. A guard is one of its own, since its slot starts with the bits that
    it expects."""
    return (node, *node.args) if node.op is GUARD else node.args


def _function_of(node: Node) -> HostFunction:
    if node.op is CHECK:
        return partial(_check, node.attrs)
    if node.op is GUARD:
        return _guard
    if node.op is VARIABLE:
        return lambda value: value
    function = host_function(node.op, node.attrs)
    assert function is not None
    return function if node.type.is_weak else partial(_on_items, function)


def _check(attrs: Mapping[str, Any], holds: Any, *named: Any) -> None:
    if not holds and "error" in attrs:
        raise class_named(attrs["error"])(attrs["text"])
    if not holds:
        pairs = zip(attrs["names"], named, strict=True)
        given = " and ".join(f"{name} is {shown(value)}" for name, value in pairs)
        raise BadValue(f"{attrs['text']}, but {given}")


def _guard(expected: Any, value: Any) -> None:
    if bits_of(value) != expected:
        raise _GuardFailed


def _call_ufunc(ufunc: np.ufunc, *args: Any) -> Any:
    with np.errstate(all="ignore"):
        result = ufunc(*map(untraced, args))
    return result.item() if isinstance(result, np.generic) else result


def _on_items(function: HostFunction, *args: Any) -> Any:
    return function(*(arg.item() if isinstance(arg, np.generic) else arg for arg in args))
