"""Sizes as data: what planning does with them is traced once, and replayed for other sizes.

The traced code is ordinary Python, which gets `TracedNumber`s in the place of integers. Its
arithmetic becomes steps, and each comparison a guard. A number that leaves the trace, as an index
or as text, is guarded to its value. So where all the guards hold, the code would take the same
way, and the steps give what it would return.

A hash leaves no guard. A look-up that hits has compared its key, but one that misses is taken to
miss at all sizes. So traced code may use a dict or a set to share work, but a miss must be safe.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from rtckern.config import logger
from rtckern.util.picking import picker

Operation = Callable[[Any, Any], Any]


class SizeTrace:
    def __init__(self, inputs: Sequence[int]) -> None:
        self.inputs = [TracedNumber(self, value) for value in inputs]
        self._steps: dict[tuple[Any, ...], TracedNumber] = {}
        self._guards: dict[tuple[Any, ...], TracedNumber] = {}

    def compute(self, function: Operation, first: Any, second: Any) -> Any:
        first, second = _simplest(first), _simplest(second)
        if TracedNumber not in (type(first), type(second)):
            return function(first, second)
        if function in _COMMUTATIVE and type(first) is not TracedNumber:
            first, second = second, first
        if type(second) is int and type(value_of(first)) is int:
            if _IDENTITIES.get(function) == second:
                return first
            if (function, second) in _GIVING_ZERO:
                return 0
        return self._step(self._steps, function, first, second)

    def guard(self, function: Operation, first: Any, second: Any) -> bool:
        first, second = _simplest(first), _simplest(second)
        if first is second or TracedNumber not in (type(first), type(second)):
            return function(value_of(first), value_of(second))
        holds = self._step(self._guards, function, first, second).value
        if holds and function is operator.eq and type(value_of(second)) is type(value_of(first)):
            own, other = (first, second) if type(first) is TracedNumber else (second, first)
            own.equal = other
        return holds

    def program(self, results: Sequence[Sequence[Any]]) -> "SizeProgram":
        """That which gives these lists of numbers. Steps come as late as can be, so that a guard
        that fails does so early."""
        results = [[_simplest(it) for it in numbers] for numbers in results]
        order: dict[int, TracedNumber] = {}
        constants: dict[Any, Any] = {}
        stack = [*self._guards.values(), *(it for numbers in results for it in numbers)][::-1]
        while stack:
            number = stack[-1]
            if type(number) is not TracedNumber:
                constants[_key(number)] = stack.pop()
            elif waiting := [it for it in number.args if _is_step(it) and id(it) not in order]:
                stack += waiting
            elif stack.pop().args:
                order[id(number)] = number
                stack += [it for it in number.args if type(it) is not TracedNumber]

        guards = {id(it) for it in self._guards.values()}
        computed = [it for it in order if it not in guards]
        slots = {key: n for n, key in enumerate((*constants, *map(id, self.inputs), *computed))}
        steps = []
        for key, number in order.items():
            first, second = (slots[_key(it)] for it in number.args)
            steps.append((number.function, first, second, number.value if key in guards else None))
        pickers = [picker([slots[_key(it)] for it in numbers]) for numbers in results]
        return SizeProgram(tuple(constants.values()), steps, pickers)

    def _step(self, known: dict[Any, Any], function: Operation, *args: Any) -> "TracedNumber":
        key = function, *map(_key, args)
        if key not in known:
            known[key] = TracedNumber(self, function(*map(value_of, args)), function, args)
        return known[key]


class SizeProgram(NamedTuple):
    constants: tuple[Any, ...]
    # A function, the slots of its arguments, and what it must give if it is a guard. Otherwise its
    # result takes the next slot, after those of the constants and the inputs.
    steps: Sequence[tuple[Any, ...]]
    pickers: Sequence[Callable[[Sequence[Any]], tuple[Any, ...]]]

    def run(self, inputs: Sequence[int]) -> list[tuple[Any, ...]] | None:
        """None if a guard fails."""
        slots = [*self.constants, *inputs]
        try:
            for function, first, second, expected in self.steps:
                if expected is None:
                    slots.append(function(slots[first], slots[second]))
                elif function(slots[first], slots[second]) is not expected:
                    return None
        except (ArithmeticError, ValueError):  # the traced code would have raised it
            return None
        found = tuple(slots)
        return [pick(found) for pick in self.pickers]


def _arithmetic(function: Operation) -> tuple[Any, Any]:
    def forward(self: "TracedNumber", other: Any) -> Any:
        is_number = isinstance(other, _NUMBERS)
        return self.trace.compute(function, self, other) if is_number else NotImplemented

    def reflected(self: "TracedNumber", other: Any) -> Any:
        is_number = isinstance(other, _NUMBERS)
        return self.trace.compute(function, other, self) if is_number else NotImplemented

    return forward, reflected


def _comparison(function: Operation, *, is_negated: bool = False) -> Any:
    def compare(self: "TracedNumber", other: Any) -> Any:
        is_number = isinstance(other, _NUMBERS)
        return (
            self.trace.guard(function, self, other) != is_negated if is_number else NotImplemented
        )

    return compare


def _unary(function: Callable[[Any], Any]) -> Any:
    def step(first: Any, _: Any) -> Any:
        return function(first)

    return lambda self: self.trace.compute(step, self, 0)


class TracedNumber:
    """It is no subclass of int, whose value C code could read without a trace."""

    __slots__ = ("args", "equal", "function", "trace", "value")

    def __init__(
        self, trace: SizeTrace, value: Any, function: Any = None, args: tuple[Any, ...] = ()
    ) -> None:
        self.trace, self.value, self.function, self.args = trace, value, function, args
        self.equal: Any = None  # what a guard has shown that it equals

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """For `isinstance`."""
        return type(self.value)

    __add__, __radd__ = _arithmetic(operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv)
    __mod__, __rmod__ = _arithmetic(operator.mod)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __lshift__, __rlshift__ = _arithmetic(operator.lshift)
    __rshift__, __rrshift__ = _arithmetic(operator.rshift)
    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.eq, is_negated=True)
    __lt__, __ge__ = _comparison(operator.lt), _comparison(operator.lt, is_negated=True)
    __gt__, __le__ = _comparison(operator.gt), _comparison(operator.gt, is_negated=True)
    __floor__, __ceil__ = _unary(math.floor), _unary(math.ceil)
    bit_length = _unary(int.bit_length)

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __index__(self) -> int:
        return operator.index(self._guarded_value())

    def __int__(self) -> int:
        return int(self._guarded_value())

    def __hash__(self) -> int:
        return hash(self.value)

    def __float__(self) -> float:
        return float(self._guarded_value())

    def __repr__(self) -> str:
        return repr(self._guarded_value())

    def _guarded_value(self) -> Any:
        self.trace.guard(operator.eq, self, self.value)
        return self.value


_NUMBERS = TracedNumber, int, float
_COMMUTATIVE = operator.add, operator.mul
_IDENTITIES: dict[Operation, int] = {
    operator.add: 0,
    operator.sub: 0,
    operator.mul: 1,
    operator.floordiv: 1,
}
_GIVING_ZERO = (operator.mul, 0), (operator.mod, 1)


@contextmanager
def if_traceable(name: str) -> Iterator[None]:
    """Around code that has just run on plain numbers, so that only the trace can be at fault."""
    try:
        yield
    except Exception:
        logger.debug("%s is planned for each size", name, exc_info=True)


def as_integer(value: Any) -> int:
    """As `operator.index`, but a traced integer stays traced."""
    return value if value.__class__ is int else operator.index(value)


def untraced(number: Any) -> Any:
    """Its value, to which the trace is then tied."""
    return number._guarded_value() if type(number) is TracedNumber else number


def value_of(number: Any) -> Any:
    return number.value if type(number) is TracedNumber else number


def _simplest(number: Any) -> Any:
    while type(number) is TracedNumber and number.equal is not None:
        number = number.equal
    return int(number) if type(number) is bool else number


def _is_step(number: Any) -> bool:
    return type(number) is TracedNumber and bool(number.args)


def _key(number: Any) -> Any:
    return id(number) if type(number) is TracedNumber else (type(number), number)
