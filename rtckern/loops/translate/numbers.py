"""The trace of a loop's sizes, in which counters and values from data take part.

Ops expand on traced numbers as they do for any call, and a comparison of the call's own sizes
leaves a guard. But no guard can hold for a number that changes from trip to trip. A comparison of
such a number has to follow from the loops and the branches around it.
"""

import operator
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from rtckern.errors import BadIndex
from rtckern.ir.geometry import Span
from rtckern.ir.linear import ZERO, Function, Linear, Parameter, Term, applied
from rtckern.ir.nest.statements import Buffer
from rtckern.ir.sizes import Atom, Operation, SizeTrace, TracedNumber, simplest
from rtckern.loops.solver import host_number, proves
from rtckern.loops.translate.regions import Region
from rtckern.loops.unfit import Unfit

# A parameter is guarded to the first of these that holds it. Sums and products of small ones then
# need no test for overflow, and no 64-bit arithmetic.
_LIMITS = 1 << 20, 1 << 29, 1 << 61

_FUNCTIONS: dict[Operation, Function] = {
    operator.mul: Function.PRODUCT,
    operator.floordiv: Function.QUOTIENT,
    operator.mod: Function.REMAINDER,
    max: Function.GREATEST,
}


class LoopTrace(SizeTrace):
    def __init__(self, values: Sequence[int], *, is_for_gpu: bool, is_differentiated: bool) -> None:
        super().__init__(values)
        self.is_for_gpu, self.is_differentiated = is_for_gpu, is_differentiated
        self.region = Region()
        self.bounded: set[Buffer] = set()  # those whose shape is only a bound on what they hold
        # It is told of each index that only the kernel can check, and of the size of its axis.
        self.check_index: Callable[[Linear, Linear], None]
        self._terms: dict[Atom, Term] = {}
        self._atoms: dict[Term, Atom] = {}
        self._varying: dict[Atom, bool] = {}

    def linear(self, number: Any) -> Linear:
        if type(number := simplest(number)) is not TracedNumber:
            return Linear.of(operator.index(number))
        return self._of_atom(number.atom) * number.factor + number.offset

    def traced(self, number: Linear) -> Any:
        terms = (self._traced_term(term) * factor for term, factor in number.terms)
        return sum(terms, number.constant)

    def proves(self, claim: Linear) -> bool:
        return proves(self.region.facts, claim)

    def decided(self, claim: Linear) -> bool | None:
        """Tell whether a number is at least 0, if the answer is the same on all trips."""
        return True if self.proves(claim) else False if self.proves(-claim - 1) else None

    def least(self, first: Linear, second: Linear) -> Linear:
        if self.proves(second - first):
            return first
        return second if self.proves(first - second) else applied(Function.LEAST, first, second)

    def greatest(self, first: Linear, second: Linear) -> Linear:
        if self.proves(first - second):
            return first
        return second if self.proves(second - first) else applied(Function.GREATEST, first, second)

    def position(self, index: Any, size: Any) -> Any:
        """Return the position that an integer index has along an axis."""
        length = self.linear(size)
        position = self._from_end(self.linear(index), length)
        answers = self.decided(position), self.decided(length - position - 1)
        if False in answers:
            raise BadIndex("an index is out of bounds")
        if None in answers:
            self.check_index(position, length)
        return self.traced(position)

    def span(self, start: Any, stop: Any, step: int, size: Any) -> Span:
        """Return the indices that a slice takes of an axis."""
        length = self.linear(size)
        low, high = (ZERO, length) if step > 0 else (Linear.of(-1), length - 1)

        def bound(given: Any, default: Linear) -> Linear:
            if given is None:
                return default
            return self.least(self.greatest(self._from_end(self.linear(given), length), low), high)

        first, end = (low, high) if step > 0 else (high, low)
        first, end = bound(start, first), bound(stop, end)
        distance = self.greatest(end - first if step > 0 else first - end, ZERO)
        count = applied(Function.QUOTIENT, distance + (abs(step) - 1), abs(step))
        return Span(self.traced(first), self.traced(count), step)

    def varies(self, number: Any) -> bool:
        return type(number := simplest(number)) is TracedNumber and self._is_varying(number.atom)

    def is_less(self, first: Any, second: Any) -> bool:
        if not (isinstance(first, int) and isinstance(second, int) and self.varies(second - first)):
            return super().is_less(first, second)
        if (answer := self.decided(self.linear(second - first) - 1)) is None:
            raise Unfit("an op has to compare a size that changes from trip to trip")
        return answer

    def is_equal(self, first: Any, second: Any) -> bool:
        """Numbers that are not always equal count as different. So an op takes its general case,
        and not a short cut for one element, or for none."""
        if not (isinstance(first, int) and isinstance(second, int) and self.varies(second - first)):
            return super().is_equal(first, second)
        if not (self.varies(first) and self.varies(second)):
            return False
        difference = self.linear(second - first)
        return self.proves(difference) and self.proves(-difference)

    def _fix(self, atom: Atom) -> None:
        if self._is_varying(atom):
            raise Unfit("an op needs the value of a number that changes from trip to trip")
        super()._fix(atom)

    def _from_end(self, index: Linear, size: Linear) -> Linear:
        if (is_natural := self.decided(index)) is None:
            return applied(Function.FROM_END, index, size)
        return index if is_natural else index + size

    def _is_varying(self, atom: Atom) -> bool:
        if atom not in self._varying:
            self._varying[atom] = any(map(self._is_varying, atom.operands))
        return self._varying[atom]

    def _of_atom(self, atom: Atom) -> Linear:
        if atom in self._terms:
            return Linear.of(self._terms[atom])
        if atom.terms:
            return Linear.sum(self.linear(TracedNumber(*term)) for term in atom.terms)
        if not self._is_varying(atom):
            number = TracedNumber(atom)
            limit = next((limit for limit in _LIMITS if -limit <= number <= limit), None)
            if limit is None:
                raise Unfit("an integer has over 61 bits")
            return Linear.of(self._terms.setdefault(atom, Parameter(number, limit)))
        function = atom.function and _FUNCTIONS.get(atom.function)
        if function and type(atom.value) is int:
            first, second = map(self.linear, atom.args)
            if function in (Function.PRODUCT, Function.GREATEST) or self.proves(second - 1):
                return applied(function, first, second)
            if function is Function.QUOTIENT and self.proves(-second - 1):
                return applied(function, -first, -second)
        raise Unfit("an op computes with a size that changes from trip to trip")

    def _traced_term(self, term: Term) -> Any:
        if not Linear.of(term).symbols:
            return host_number(Linear.of(term))
        if term not in self._atoms:
            # The value is only a hash, which had best differ from the others and from the sizes.
            atom = self._atoms[term] = Atom(self, zlib.crc32(b"%d" % len(self._atoms)) % 99_991 + 9)
            self._terms[atom], self._varying[atom] = term, True
        return TracedNumber(self._atoms[term])
