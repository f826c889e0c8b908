"""Turn a trace of sizes into a Python function, which makes the traced result for other sizes.

The function tests the guards that others do not imply, and then builds the result in straight-line
code. Its source holds nothing but integers and names of its own.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from rtckern.ir.node import toposort
from rtckern.ir.sizes import Atom, SizeTrace, TracedNumber, simplest

# It takes the trace's inputs, and returns None if a guard fails.
Replay = Callable[[Sequence[int]], Any]

_SYMBOLS = {
    operator.add: "+",
    operator.sub: "-",
    operator.mul: "*",
    operator.truediv: "/",
    operator.floordiv: "//",
    operator.mod: "%",
    operator.lshift: "<<",
    operator.rshift: ">>",
    operator.and_: "&",
}


class Range(NamedTuple):
    low: Any = -math.inf
    high: Any = math.inf


class Guard(NamedTuple):
    """An atom must lie within the bounds, and have none of the `excluded` values."""

    atom: Atom
    bounds: Range
    excluded: frozenset[int]


def compile_replay(trace: SizeTrace, result: Any) -> Replay:
    """Compile the trace into a function that computes `result` for new sizes.

    The result may nest traced numbers in tuples, named tuples, lists and dicts."""
    writer = _Writer(trace)
    for guard in guards_of(trace):
        writer.test(guard)
    source = writer.function_for(result)
    exec(compile(source, "<sizes>", "exec"), writer.scope)
    return writer.scope.pop("replay")


def guards_of(trace: SizeTrace) -> Iterator[Guard]:
    """Yield the guards in order, and skip any that the earlier ones imply."""
    ranges: dict[Atom, Range] = {}
    for atom in trace.atoms:
        implied = _implied_range(atom, ranges)
        low, high = max(implied.low, atom.low), min(implied.high, atom.high)
        while low in atom.excluded:
            low += 1
        while high in atom.excluded:
            high -= 1
        ranges[atom] = Range(low, high)
        excluded = frozenset(value for value in atom.excluded if low < value < high)
        if low == high and implied != ranges[atom]:
            yield Guard(atom, ranges[atom], excluded)
        elif excluded or implied != ranges[atom]:
            low = low if low > implied.low else -math.inf
            yield Guard(atom, Range(low, high if high < implied.high else math.inf), excluded)


def _implied_range(atom: Atom, ranges: dict[Atom, Range]) -> Range:
    """Bound an atom by the ranges of its operands."""
    if type(atom.value) is not int:
        return Range()
    if atom.terms:
        parts = [_scaled(ranges[term], factor, 0) for term, factor in atom.terms]
        return Range(sum(part.low for part in parts), sum(part.high for part in parts))
    if not atom.args or not all(isinstance(arg, int) for arg in atom.args):
        return Range()
    first, second = (
        _scaled(ranges[arg.atom], arg.factor, arg.offset)
        if type(arg) is TracedNumber
        else Range(arg, arg)
        for arg in atom.args
    )
    if atom.function is operator.mod and second.low > 0:
        return Range(0, second.high - 1)
    if first.low < 0 or second.low <= 0:
        return Range()
    if atom.function is operator.mul:
        is_bounded = math.inf not in (first.high, second.high)
        return Range(first.low * second.low, first.high * second.high if is_bounded else math.inf)
    if atom.function is operator.floordiv:
        low = 0 if second.high == math.inf else first.low // second.high
        return Range(low, first.high if first.high == math.inf else first.high // second.low)
    return Range()


def _scaled(bounds: Range, factor: int, offset: int) -> Range:
    return Range(*sorted(factor * end + offset for end in bounds))


class _Writer:
    def __init__(self, trace: SizeTrace) -> None:
        self.scope: dict[str, Any] = {"new": tuple.__new__}
        self._inputs = [number.atom for number in trace.inputs]
        self._written = set(self._inputs)
        self._lines: list[str] = []
        self._variables: dict[str, str] = {}  # by expression, so that equal parts are built once
        self._constants: dict[int, str] = {}

    def test(self, guard: Guard) -> None:
        name, (low, high) = self._atom(guard.atom), guard.bounds
        failures = [f"{name} in {self._constant(guard.excluded)}"] if guard.excluded else []
        if low == high:
            failures.append(f"{name} != {self._literal(low)}")
        else:
            if low != -math.inf:
                failures.append(f"{name} < {low}")
            if high != math.inf:
                failures.append(f"{name} > {high}")
        self._lines.append(f"if {' or '.join(failures)}: return None")

    def function_for(self, result: Any) -> str:
        returned = self._expression(result) or self._constant(result)
        unpacking = f"[{', '.join(f'v{atom.index}' for atom in self._inputs)}] = inputs"
        body = "\n        ".join([unpacking, *self._lines, f"return {returned}"])
        # Where this arithmetic fails, the traced code would have taken another path.
        handler = "    except (ArithmeticError, ValueError):\n        return None"
        return f"def replay(inputs):\n    try:\n        {body}\n{handler}"

    def _expression(self, value: Any) -> str | None:
        """Return the code for a value, or None if it holds no traced number."""
        kind: Any = type(value)
        if kind is TracedNumber:
            number = simplest(value)
            if type(number) is TracedNumber:
                self._atom(number.atom)
            return self._number(number)
        if kind is not dict and kind is not list and not issubclass(kind, tuple):
            return None
        items = list(value.values()) if kind is dict else value
        codes = list(map(self._expression, items))
        if not any(codes):
            return None
        parts = [code or self._literal(item) for code, item in zip(codes, items, strict=True)]
        if kind is dict:
            pairs = zip(map(self._constant, value), parts, strict=True)
            code = f"{{{', '.join(f'{key}: {part}' for key, part in pairs)}}}"
        elif kind is list:
            code = f"[{', '.join(parts)}]"
        else:
            code = f"({', '.join(parts)},)"
            code = code if kind is tuple else f"new({self._constant(kind)}, {code})"
        if code not in self._variables:
            self._variables[code] = f"t{len(self._variables)}"
            self._lines.append(f"{self._variables[code]} = {code}")
        return self._variables[code]

    def _atom(self, wanted: Atom) -> str:
        """Write the lines that compute an atom, and return its variable."""
        written = self._written
        for atom in toposort([wanted], lambda atom: () if atom in written else atom.operands):
            if atom not in written:
                written.add(atom)
                self._lines.append(f"v{atom.index} = {self._definition(atom)}")
        return f"v{wanted.index}"

    def _definition(self, atom: Atom) -> str:
        if atom.terms:
            return " + ".join(self._number(TracedNumber(*term)) for term in atom.terms)
        first, second = map(self._number, atom.args)
        if atom.function in _SYMBOLS:
            return f"{first} {_SYMBOLS[atom.function]} {second}"
        return f"{self._constant(atom.function)}({first}, {second})"

    def _number(self, number: Any) -> str:
        if type(number) is not TracedNumber:
            return self._literal(number)
        code = f"v{number.atom.index}"
        code = code if number.factor == 1 else f"{number.factor} * {code}"
        code = f"{code} + {number.offset}" if number.offset else code
        return code if code.isidentifier() else f"({code})"

    def _literal(self, value: Any) -> str:
        return f"({value})" if type(value) is int else self._constant(value)

    def _constant(self, value: Any) -> str:
        if id(value) not in self._constants:
            self._constants[id(value)] = name = f"c{len(self._constants)}"
            self.scope[name] = value
        return self._constants[id(value)]
