"""The size system: what planning does with sizes is traced once, and replayed for other sizes.

The traced code is ordinary Python that gets `TracedNumber`s in the place of integers. Its
arithmetic is recorded, and each comparison leaves a *guard*. A number that leaves the trace, as an
index or as text, is *pinned* to its value. Wherever all guards hold the code would take the same
path, so the recorded arithmetic gives what it would return.

A number is kept as `factor * atom + offset`. So all comparisons of one atom with constants, however
many there are, come to one range of values.

A hash leaves no guard. A look-up that hits has compared its key, but one that misses is taken to
miss at all sizes. So traced code may use a dict or a set to share work, but a miss must be safe.
"""

import math
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Operation = Callable[[Any, Any], Any]

_MOST_TERMS = 8  # a longer sum counts as one atom in further sums, which keeps tracing linear
_is_shape_neutral = ContextVar("rtckern_is_shape_neutral", default=False)


class Atom:
    """An input, a `function` of two `args`, or a sum of `terms`, with what guards ask of it."""

    __slots__ = (
        "args", "equal", "excluded", "function", "high", "index", "is_pinned", "low", "terms",
        "trace", "value",
    )  # fmt: skip

    def __init__(self, trace: "SizeTrace", value: Any) -> None:
        self.trace, self.value, self.index = trace, value, len(trace.atoms)
        self.function: Operation | None = None
        self.args: tuple[Any, ...] = ()
        self.terms: tuple[tuple[Atom, int], ...] = ()  # atoms, each with its factor
        self.low: Any = -math.inf
        self.high: Any = math.inf
        self.excluded: set[int] = set()
        self.is_pinned = False
        self.equal: Any = None  # a simpler number that a guard has shown it to equal
        trace.atoms.append(self)

    @property
    def operands(self) -> list["Atom"]:
        traced = [arg.atom for arg in self.args if type(arg) is TracedNumber]
        return traced + [atom for atom, _ in self.terms]


class SizeTrace:
    """Records arithmetic and guards. With `shapes_only`, it keeps just the guards on which the
    shapes of results may depend."""

    def __init__(self, values: Sequence[int], *, shapes_only: bool = False) -> None:
        self.atoms: list[Atom] = []  # each comes after its operands
        self.inputs: list[Any] = [TracedNumber(Atom(self, value)) for value in values]
        self._shapes_only = shapes_only
        self._known: dict[Hashable, Atom] = {}

    def close(self) -> None:
        """Let go of the atoms. A few numbers live on in plans, and must not keep them all."""
        self.atoms, self.inputs, self._known = [], [], {}

    def compute(self, function: Operation, first: Any, second: Any) -> Any:
        first, second = simplest(first), simplest(second)
        if TracedNumber not in (type(first), type(second)):
            return function(first, second)
        if type(value_of(first)) is int and type(value_of(second)) is int:
            linear = self._linear(function, first, second)
            if linear is not None:
                return linear
        return TracedNumber(self._atom(function, first, second))

    def is_less(self, first: Any, second: Any) -> bool:
        if not (isinstance(first, int) and isinstance(second, int)):
            return self._compare_floats(operator.lt, first, second)
        difference = self._sum(simplest(first), simplest(second), -1)
        if type(difference) is not TracedNumber:
            return difference < 0
        holds = difference.value < 0
        if self._is_guarding():
            # Either way the guard is `factor * atom + offset <= 0`.
            atom, factor, offset = difference.atom, difference.factor, difference.offset
            factor, offset = (factor, offset + 1) if holds else (-factor, -offset)
            if factor > 0:
                atom.high = min(atom.high, -offset // factor)
            else:
                atom.low = max(atom.low, -(-offset // -factor))
        return holds

    def is_equal(self, first: Any, second: Any) -> bool:
        if not (isinstance(first, int) and isinstance(second, int)):
            return self._compare_floats(operator.eq, first, second)
        difference = self._sum(simplest(first), simplest(second), -1)
        if type(difference) is not TracedNumber:
            return difference == 0
        if self._is_guarding():
            root, rest = divmod(-difference.offset, difference.factor)
            if not difference.value:
                self._fix(difference.atom)
            elif not (rest or self._shapes_only):  # that two sizes differ decides no shape
                difference.atom.excluded.add(root)
        return not difference.value

    def pin(self, number: Any) -> None:
        """Tie the trace to a number's present value."""
        if type(number := simplest(number)) is TracedNumber and self._is_guarding():
            number.atom.is_pinned = True
            self._fix(number.atom)

    def varies(self, number: Any) -> bool:
        """Tell whether a number changes within one call, as a compiled loop's counter does."""
        return False

    def _is_guarding(self) -> bool:
        return not (self._shapes_only and _is_shape_neutral.get())

    def _fix(self, atom: Atom) -> None:
        """Guard an atom's value. If it is a sum, that tells its last term from the others."""
        atom.low = atom.high = atom.equal = atom.value
        if atom.terms and abs(atom.terms[-1][1]) == 1:
            *others, (last, sign) = atom.terms
            terms = {other: -factor * sign for other, factor in others}
            last.equal = self._of_terms(terms, atom.value * sign)

    def _compare_floats(self, function: Operation, first: Any, second: Any) -> bool:
        outcome = self.compute(function, first, second)
        if type(outcome) is TracedNumber and self._is_guarding():
            self._fix(outcome.atom)
        return value_of(outcome)

    def _linear(self, function: Operation, first: Any, second: Any) -> Any:
        """Return the result of integer arithmetic if it needs no opaque atom, and else None."""
        if function is operator.add or function is operator.sub:
            return self._sum(first, second, 1 if function is operator.add else -1)
        if function is operator.mul:
            return self._product(first, second)
        if type(second) is not int or second <= 0:
            return None
        if function is operator.lshift:
            return first.scaled(1 << second)
        if first.factor % second == 0 and function is operator.floordiv:
            return TracedNumber(first.atom, first.factor // second, first.offset // second)
        if first.factor % second == 0 and function is operator.mod:
            return first.offset % second
        return None

    def _sum(self, first: Any, second: Any, sign: int) -> Any:
        if type(second) is not TracedNumber:
            if type(first) is not TracedNumber:
                return first + sign * second
            return TracedNumber(first.atom, first.factor, first.offset + sign * second)
        if type(first) is not TracedNumber:
            return TracedNumber(second.atom, sign * second.factor, first + sign * second.offset)
        terms: dict[Atom, int] = {}
        offset = _collect(terms, first, 1) + _collect(terms, second, sign)
        return self._of_terms(terms, offset)

    def _of_terms(self, factors: dict[Atom, int], offset: int) -> Any:
        terms = sorted(
            (term for term in factors.items() if term[1]), key=lambda term: term[0].index
        )
        if len(terms) < 2:
            return TracedNumber(*terms[0], offset) if terms else offset
        common = math.gcd(*[factor for _, factor in terms]) * (1 if terms[0][1] > 0 else -1)
        key = tuple([(atom, factor // common) for atom, factor in terms])
        if key not in self._known:
            self._known[key] = Atom(self, sum([atom.value * factor for atom, factor in key]))
            self._known[key].terms = key
        return simplest(TracedNumber(self._known[key], common, offset))

    def _product(self, first: Any, second: Any) -> Any:
        if type(first) is not TracedNumber:
            return second.scaled(first)
        if type(second) is not TracedNumber:
            return first.scaled(second)
        # Constant factors stay outside, where a division by an item's size finds them.
        common, parts = 1, []
        for number in sorted((first, second), key=identity_of):
            content = math.gcd(number.factor, number.offset)
            common *= content
            parts.append(
                TracedNumber(number.atom, number.factor // content, number.offset // content)
            )
        return simplest(TracedNumber(self._atom(operator.mul, *parts), common))

    def _atom(self, function: Operation, first: Any, second: Any) -> Atom:
        key = function, identity_of(first), identity_of(second)
        if key not in self._known:
            atom = self._known[key] = Atom(self, function(value_of(first), value_of(second)))
            atom.function, atom.args = function, (first, second)
        return self._known[key]


def _arithmetic(function: Operation) -> tuple[Any, Any]:
    def forward(self: "TracedNumber", other: Any) -> Any:
        is_number = isinstance(other, _NUMBERS)
        return self.atom.trace.compute(function, self, other) if is_number else NotImplemented

    def reflected(self: "TracedNumber", other: Any) -> Any:
        is_number = isinstance(other, _NUMBERS)
        return self.atom.trace.compute(function, other, self) if is_number else NotImplemented

    return forward, reflected


def _comparison(compare: Callable[[SizeTrace, Any, Any], bool]) -> Any:
    def method(self: "TracedNumber", other: Any) -> Any:
        if isinstance(other, _NUMBERS):
            return compare(self.atom.trace, self, other)
        return NotImplemented

    return method


def _unary(function: Callable[[Any], Any]) -> Any:
    def step(first: Any, _: Any) -> Any:
        return function(first)

    return lambda self: self.atom.trace.compute(step, self, 0)


class TracedNumber:
    """Stands for `factor * atom + offset`. It is no subclass of int, whose value C code could read
    unseen."""

    __slots__ = ("atom", "factor", "offset", "value")

    def __init__(self, atom: Atom, factor: int = 1, offset: int = 0) -> None:
        self.atom, self.factor, self.offset = atom, factor, offset
        self.value = atom.value if factor == 1 and not offset else factor * atom.value + offset

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for a plain number with `isinstance`."""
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
    __xor__, __rxor__ = _arithmetic(operator.xor)
    __eq__ = _comparison(lambda trace, a, b: a is b or trace.is_equal(a, b))
    __ne__ = _comparison(lambda trace, a, b: a is not b and not trace.is_equal(a, b))
    __lt__ = _comparison(lambda trace, a, b: trace.is_less(a, b))
    __gt__ = _comparison(lambda trace, a, b: trace.is_less(b, a))
    __le__ = _comparison(lambda trace, a, b: not trace.is_less(b, a))
    __ge__ = _comparison(lambda trace, a, b: not trace.is_less(a, b))
    __floor__, __ceil__ = _unary(math.floor), _unary(math.ceil)
    bit_length = _unary(int.bit_length)

    def scaled(self, factor: int) -> Any:
        return TracedNumber(self.atom, self.factor * factor, self.offset * factor) if factor else 0

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __pos__(self) -> Any:
        return self

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return -self if self < 0 else self

    def __bool__(self) -> bool:
        return self != 0

    def __hash__(self) -> int:
        return hash(self.value)

    def __index__(self) -> int:
        return operator.index(untraced(self))

    def __int__(self) -> int:
        return int(untraced(self))

    def __float__(self) -> float:
        return float(untraced(self))

    def __repr__(self) -> str:
        return repr(untraced(self))

    def __format__(self, spec: str) -> str:
        return format(untraced(self), spec)


_NUMBERS = TracedNumber, int, float
_LEAVES = frozenset((int, str, bool))


def as_integer(value: Any) -> int:
    """Do what `operator.index` does, but leave a traced integer traced."""
    return value if value.__class__ is int else operator.index(value)


def untraced(number: Any) -> Any:
    """Return a number's plain value, and pin the trace to it."""
    if type(number) is not TracedNumber:
        return number
    number.atom.trace.pin(number)
    return number.value


def value_of(number: Any) -> Any:
    """Return a number's plain value with no guard. No result may depend on it."""
    return number.value if type(number) is TracedNumber else number


def varying_trace(*numbers: Any) -> Any:
    """Return the trace of the first of some numbers that changes within one call, if one does. No
    guard can decide a comparison of such a number, so that trace takes over."""
    traces = ((number.atom.trace, number) for number in numbers if type(number) is TracedNumber)
    return next((trace for trace, number in traces if trace.varies(number)), None)


def larger(first: Any, second: Any) -> Any:
    """Return the maximum without a guard on which of the two it is."""
    traced = first if type(first) is TracedNumber else second
    if type(traced) is not TracedNumber or first is second:
        return max(first, second)
    return traced.atom.trace.compute(max, first, second)


def map_numbers(function: Callable[[Any], Any], record: Any) -> Any:
    """Apply a function to each traced number in nested tuples, named tuples, lists and dicts."""
    kind = type(record)
    if kind is TracedNumber:
        return function(record)
    if kind is dict:
        return {key: map_numbers(function, value) for key, value in record.items()}
    if kind is not list and not issubclass(kind, tuple):
        return record
    items = [item if type(item) in _LEAVES else map_numbers(function, item) for item in record]
    return getattr(kind, "_make", kind)(items)


@contextmanager
def shape_neutral() -> Iterator[None]:
    """Mark code whose use of sizes decides how a result is computed, but not its shape.

    A framework with symbolic sizes then gets no guards from it."""
    token = _is_shape_neutral.set(True)
    try:
        yield
    finally:
        _is_shape_neutral.reset(token)


def simplest(number: Any) -> Any:
    """Return the same number in terms of what guards have shown its atom to equal."""
    while type(number) is TracedNumber and (equal := number.atom.equal) is not None:
        factor, offset = number.factor, number.offset
        if type(equal) is TracedNumber:
            number = TracedNumber(equal.atom, factor * equal.factor, factor * equal.offset + offset)
        else:
            number = number.value
    return int(number) if type(number) is bool else number


def _collect(terms: dict[Atom, int], number: Any, factor: int) -> int:
    """Add a multiple of a number to `terms`, and return the constant that is left over."""
    if type(number := simplest(number)) is not TracedNumber:
        return factor * number
    atom, offset, factor = number.atom, factor * number.offset, factor * number.factor
    if not 0 < len(atom.terms) <= _MOST_TERMS:
        terms[atom] = terms.get(atom, 0) + factor
        return offset
    return offset + sum([_collect(terms, TracedNumber(term), factor * n) for term, n in atom.terms])


def identity_of(number: Any) -> tuple[Any, ...]:
    """Return a key that is equal only for numbers that are equal at all sizes."""
    if type(number) is TracedNumber:
        return number.atom.index, number.factor, number.offset
    return type(number), number
