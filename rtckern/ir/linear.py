"""The integers of a loop nest: its counts, its indices and its sizes, as sums of terms."""

import enum
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Union

from rtckern.ir.sizes import value_of

_serials = itertools.count()  # They order a sum's terms, so that equal nests get equal sources.


@dataclass(frozen=True, eq=False)
class Parameter:
    """A number that the host computes for each call. It is traced, or else the plan's own."""

    number: Any
    limit: int  # its magnitude is at most this in every call that the plan serves
    serial: int = field(default_factory=_serials.__next__)


@dataclass(frozen=True, eq=False)
class Symbol:
    """A number that changes as the nest runs: a loop's counter, or a value from data."""

    name: str
    limit: int  # its magnitude is at most this
    is_counter: bool = False  # true too for a number of elements, since neither is negative
    count: "Linear | None" = None  # A counter stays below this.
    serial: int = field(default_factory=_serials.__next__)


class Function(enum.StrEnum):
    """The functions that are not linear. Their values are their names in C."""

    LEAST = "least"
    GREATEST = "greatest"
    PRODUCT = "product"
    QUOTIENT = "floor_quotient"  # by a positive number
    REMAINDER = "floor_remainder"  # likewise
    FROM_END = "from_end"  # an index, with a size added if it is negative


PYTHON_FUNCTIONS: dict[Function, Callable[[Any, Any], Any]] = {
    Function.LEAST: min,
    Function.GREATEST: max,
    Function.PRODUCT: operator.mul,
    Function.QUOTIENT: operator.floordiv,
    Function.REMAINDER: operator.mod,
    Function.FROM_END: lambda index, size: index + size if index < 0 else index,
}


class Applied(NamedTuple):
    function: Function
    first: "Linear"
    second: "Linear"


Term = Parameter | Symbol | Applied
Number = Union["Linear", int]


@dataclass(frozen=True)
class Linear:
    """A constant plus multiples of terms. Two compare equal only if they are written alike."""

    terms: tuple[tuple[Term, int], ...] = ()
    constant: int = 0

    @classmethod
    def of(cls, value: "Number | Term") -> "Linear":
        if isinstance(value, Linear):
            return value
        return cls((), value) if isinstance(value, int) else cls(((value, 1),))

    @classmethod
    def sum(cls, parts: Iterable[Number]) -> "Linear":
        factors: dict[Term, int] = {}
        constant = 0
        for part in map(cls.of, parts):
            constant += part.constant
            for term, factor in part.terms:
                factors[term] = factors.get(term, 0) + factor
        terms = sorted((pair for pair in factors.items() if pair[1]), key=lambda p: _order(p[0]))
        return cls(tuple(terms), constant)

    def __add__(self, other: Number) -> "Linear":
        return Linear.sum((self, other))

    def __sub__(self, other: Number) -> "Linear":
        return self + other * -1

    def __neg__(self) -> "Linear":
        return self * -1

    def __mul__(self, scale: int) -> "Linear":
        terms = tuple([(term, factor * scale) for term, factor in self.terms if scale])
        return Linear(terms, self.constant * scale)

    def all_terms(self) -> Iterator[Term]:
        """Yield its terms, and those within them."""
        for term, _ in self.terms:
            yield term
            if isinstance(term, Applied):
                yield from term.first.all_terms()
                yield from term.second.all_terms()

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset(term for term in self.all_terms() if isinstance(term, Symbol))

    @property
    def is_affine(self) -> bool:
        """Tell whether no symbol lies within a function."""
        return not any(
            isinstance(term, Applied) and Linear.of(term).symbols for term, _ in self.terms
        )

    def factor_of(self, term: Term) -> int:
        return dict(self.terms).get(term, 0)

    def substituted(self, values: Mapping[Symbol, "Linear"]) -> "Linear":
        def new(term: Term) -> Linear:
            if isinstance(term, Applied):
                function, first, second = term
                return applied(function, first.substituted(values), second.substituted(values))
            return values[term] if isinstance(term, Symbol) and term in values else Linear.of(term)

        return Linear.sum([self.constant, *(new(term) * factor for term, factor in self.terms)])

    @property
    def limit(self) -> int:
        """Return a number that neither its magnitude nor that of a partial sum exceeds."""
        return abs(self.constant) + sum(abs(factor) * _limit(term) for term, factor in self.terms)

    def example(self, symbol_value: Callable[[Symbol], float]) -> float:
        """Return its value in the call that is being planned, for some values of the symbols."""

        def value(term: Term) -> float:
            if isinstance(term, Applied):
                first, second = (part.example(symbol_value) for part in term[1:])
                divides = term.function in (Function.QUOTIENT, Function.REMAINDER)
                return PYTHON_FUNCTIONS[term.function](first, max(second, 1) if divides else second)
            return symbol_value(term) if isinstance(term, Symbol) else value_of(term.number)

        return self.constant + sum(factor * value(term) for term, factor in self.terms)


ZERO, ONE = Linear.of(0), Linear.of(1)


def applied(function: Function, first: Number, second: Number) -> Linear:
    first, second = Linear.of(first), Linear.of(second)
    if not (first.terms or second.terms):
        return Linear.of(PYTHON_FUNCTIONS[function](first.constant, second.constant))
    if function is Function.PRODUCT and not (first.terms and second.terms):
        return first * second.constant if first.terms else second * first.constant
    if function in (Function.QUOTIENT, Function.REMAINDER) and second == ONE:
        return first if function is Function.QUOTIENT else ZERO
    if function in (Function.LEAST, Function.GREATEST) and not (first - second).terms:
        return second + PYTHON_FUNCTIONS[function]((first - second).constant, 0)
    return Linear.of(Applied(function, first, second))


def product(factors: Iterable[Linear]) -> Linear:
    result = ONE
    for factor in factors:
        result = applied(Function.PRODUCT, result, factor)
    return result


def counter_to(count: Linear | None, name: str = "i") -> Symbol:
    """Return a new counter. No loop without a count lives to take 2 ** 48 trips."""
    return Symbol(name, 1 << 48 if count is None else count.limit, True, count)


_CHOICES = Function.LEAST, Function.GREATEST
_MOST_SPLIT = 4  # terms of a sum that is bounded by cases, since each may double the work


def upper_bound(number: Linear, over: frozenset[Symbol] | None = None) -> Linear | None:
    """Return a number that is never smaller, and is free of some symbols; by default of all."""
    while True:
        varying = [
            (term, factor)
            for term, factor in number.terms
            if (symbols := Linear.of(term).symbols) and (over is None or symbols & over)
        ]
        if not varying:
            return number
        # Inner counters, minima and maxima go first, since their bounds may cancel outer counters.
        term, factor = max(varying, key=lambda pair: (_newest(pair[0]), type(pair[0]) is Applied))
        if (
            isinstance(term, Applied)
            and term.function in _CHOICES
            and 1 < len(varying) <= _MOST_SPLIT
        ):
            return _bound_by_cases(number - Linear.of(term) * factor, term, factor, over)
        if (bound := _highest(term, over) if factor > 0 else _lowest(term, over)) is None:
            return None
        number = number + (bound - Linear.of(term)) * factor


def _bound_by_cases(
    rest: Linear, choice: Applied, factor: int, over: frozenset[Symbol] | None
) -> Linear | None:
    """Bound a sum for each side of a minimum or a maximum, so that `min(i + 3, n) - i` gives 3."""
    first, second = (upper_bound(rest + side * factor, over) for side in choice[1:])
    is_least = (choice.function is Function.LEAST) == (factor > 0)
    if first and second:
        return applied(Function.LEAST if is_least else Function.GREATEST, first, second)
    return first or second if is_least else None


def _highest(term: Term, over: frozenset[Symbol] | None) -> Linear | None:
    match term:
        case Symbol(count=Linear() as count):
            return count - 1
        case Applied(Function.REMAINDER | Function.FROM_END, _, size):
            return size - 1
        case Applied(function, first, second):
            high, other = upper_bound(first, over), upper_bound(second, over)
            if function is Function.LEAST and not (high and other):
                return high or other
            if high and other and function in (Function.LEAST, Function.GREATEST):
                return applied(function, high, other)
            if high and function is Function.QUOTIENT and not second.symbols:
                return applied(function, high, second)
    return None


def _lowest(term: Term, over: frozenset[Symbol] | None) -> Linear | None:
    match term:
        case Symbol(is_counter=True) | Applied(Function.REMAINDER, _, _):
            return ZERO
        case Applied(Function.LEAST | Function.GREATEST as function, first, second):
            low, other = upper_bound(-first, over), upper_bound(-second, over)
            if low and other:
                return applied(function, -low, -other)
            if function is Function.GREATEST and (either := low or other):
                return -either
    return None


def _newest(term: Term) -> int:
    return max(symbol.serial for symbol in Linear.of(term).symbols)


def _limit(term: Term) -> int:
    match term:
        case Applied(Function.PRODUCT, first, second):
            return first.limit * second.limit
        case Applied(Function.QUOTIENT, first, _):
            return first.limit
        case Applied(Function.REMAINDER, _, second):
            return second.limit
        case Applied(_, first, second):
            return max(first.limit, second.limit)
    return term.limit


def _order(term: Term) -> tuple[Any, ...]:
    if isinstance(term, Applied):
        parts = ((*((_order(t), n) for t, n in part.terms),) for part in term[1:])
        return 2, term.function, *parts, term.first.constant, term.second.constant
    return int(isinstance(term, Parameter)), term.serial
