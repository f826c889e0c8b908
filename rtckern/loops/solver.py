"""Decide whether some inequalities among a nest's integers can hold together.

isl does that for all values of the parameters at once. Where the answer is no only for some values,
such as those of the call that is being planned, it leaves guards on the traced sizes.
"""

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rtckern.ir.linear import PYTHON_FUNCTIONS, Applied, Function, Linear, Parameter, Symbol, Term
from rtckern.ir.sizes import larger, untraced, value_of
from rtckern.util.imports import imported

Facts = tuple[Linear, ...]  # Each is at least 0.

_MOST_CHOICES = 8  # Each minimum or maximum may double the work of a question.


class _Constraint(NamedTuple):
    factors: Mapping[Any, int]  # by the parameter's name; the key 1 has the constant
    is_equality: bool


def is_possible(facts: Iterable[Linear]) -> bool:
    """Tell whether the facts may all hold. If in doubt, the answer is yes."""
    facts = list(dict.fromkeys(facts))
    if any(not fact.terms and fact.constant < 0 for fact in facts):
        return False
    question = _Question(facts, fixes_factors=False)
    if question.is_ruled_out():
        return False
    return not (question.has_factors and _Question(facts, fixes_factors=True).is_ruled_out())


def proves(facts: Facts, claim: Linear) -> bool:
    """Tell whether a number is at least 0 wherever the facts hold."""
    if not claim.symbols and host_number(claim) >= 0:
        return True
    return not is_possible([*facts, -claim - 1])


def are_equal(first: Linear, second: Linear) -> bool:
    difference = first - second
    return not difference.symbols and host_number(difference) == 0


def equality(first: Linear, second: Linear) -> Facts:
    return first - second, second - first


def host_number(number: Linear) -> Any:
    """Return a number that has no symbols as an integer, which may be traced."""

    def value(term: Term) -> Any:
        if isinstance(term, Parameter):
            return term.number
        assert isinstance(term, Applied)
        first, second = host_number(term.first), host_number(term.second)
        if term.function is Function.GREATEST:
            return larger(first, second)
        if term.function is Function.LEAST:
            return -larger(-first, -second)
        return PYTHON_FUNCTIONS[term.function](first, second)

    parts = (value(term) * factor for term, factor in number.terms)
    return functools.reduce(operator.add, parts, number.constant)


class _Question:
    """Some facts in isl's words. isl has no product of two unknowns. With `fixes_factors`, a factor
    that the host knows gets its present value, and the answer holds only for that."""

    def __init__(self, facts: Iterable[Linear], fixes_factors: bool) -> None:
        self._fixes_factors, self.has_factors = fixes_factors, False
        self._names: dict[Term, str] = {}
        self._parameters: dict[str, Any] = {}
        self._variables: list[str] = []
        self._fixed: list[Any] = []
        self._choices = 0
        self._clauses: list[str] = []
        for fact in facts:
            self._clauses.append(f"{self._text(fact)} >= 0")

    def is_ruled_out(self) -> bool:
        text = (
            f"[{', '.join(self._parameters)}] -> "
            f"{{ [{', '.join(self._variables)}] : {' and '.join(self._clauses)} }}"
        )
        present = {name: value_of(number) for name, number in self._parameters.items()}
        failing = [
            next((constraint for constraint in case if not _holds(constraint, present)), None)
            for case in _cases_with_solutions(text)
        ]
        if None in failing:
            return False
        for constraint in filter(None, failing):
            _holds(constraint, self._parameters)  # On traced numbers, this leaves the guard.
        for number in self._fixed:
            untraced(number)
        return True

    def _text(self, number: Linear) -> str:
        terms = (f"{factor}*{self._name(term)}" for term, factor in number.terms)
        return f"({' + '.join([*terms, str(number.constant)])})"

    def _name(self, term: Term) -> str:
        if term in self._names:
            return self._names[term]
        name = self._names[term] = f"x{len(self._names)}"
        if not Linear.of(term).symbols:
            self._parameters[name] = host_number(Linear.of(term))
            return name
        self._variables.append(name)
        if not isinstance(term, Symbol):
            assert isinstance(term, Applied)
            self._clauses += self._definition(name, term)
        return name

    def _definition(self, name: str, term: Applied) -> list[str]:
        function, first, second = term
        if function is Function.PRODUCT:
            known, other = (second, first) if first.symbols else (first, second)
            factor = self._factor(known)
            return [] if factor is None else [f"{name} = {self._text(other * factor)}"]
        a, b = self._text(first), self._text(second)
        if function in (Function.QUOTIENT, Function.REMAINDER):
            if (divisor := self._factor(second)) is None or divisor < 1:
                return [f"0 <= {name} < {b}"] if function is Function.REMAINDER else []
            exact = "floor({}/{})" if function is Function.QUOTIENT else "{} mod {}"
            return [f"{name} = {exact.format(a, divisor)}"]
        self._choices += 1
        if self._choices > _MOST_CHOICES:
            return []
        if function is Function.FROM_END:
            return [f"(({a} < 0 and {name} = {a} + {b}) or ({a} >= 0 and {name} = {a}))"]
        return [f"{name} = {'min' if function is Function.LEAST else 'max'}({a}, {b})"]

    def _factor(self, number: Linear) -> int | None:
        if not number.terms:
            return number.constant
        self.has_factors |= not number.symbols
        if number.symbols or not self._fixes_factors:
            return None
        self._fixed.append(host_number(number))
        return value_of(self._fixed[-1])


def _holds(constraint: _Constraint, values: Mapping[str, Any]) -> bool:
    total = sum(factor * values.get(name, 1) for name, factor in constraint.factors.items())
    return total == 0 if constraint.is_equality else total >= 0


@functools.lru_cache(maxsize=4096)
def _cases_with_solutions(text: str) -> list[list[_Constraint]]:
    """Return the cases in which an isl set may have elements, as constraints on its parameters."""
    parameters = imported("islpy").Set(text).params().remove_divs()
    return [
        [
            _Constraint(
                {name: n.to_python() for name, n in rule.get_coefficients_by_name().items()},
                rule.is_equality(),
            )
            for rule in case.get_constraints()
        ]
        for case in parameters.get_basic_sets()
    ]
