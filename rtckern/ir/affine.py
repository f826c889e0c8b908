"""An index as a constant plus multiples of variables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rtckern.ir.op import Op
from rtckern.ir.shapes import Shape


@dataclass(frozen=True, eq=False)
class Computed:
    """A variable that a kernel has to compute: `op` on indices, or else a value of the graph."""

    op: Op | None
    args: tuple[Any, ...]
    low: int
    high: int
    rank: int  # orders the terms of a sum; it is above every axis


Variable = int | Computed  # an integer is an axis of the loop


class Affine(NamedTuple):
    constant: int = 0
    terms: tuple[tuple[Variable, int], ...] = ()

    @classmethod
    def of(cls, variable: Variable) -> "Affine":
        return cls(0, ((variable, 1),))

    @property
    def is_strided(self) -> bool:
        """Tell whether an array's strides can stand for it."""
        return not self.terms or isinstance(self.terms[-1][0], int)

    def __str__(self) -> str:
        terms = [f"i{axis}" if n == 1 else f"{n} * i{axis}" for axis, n in self.terms]
        if self.constant or not terms:
            terms.append(str(self.constant))
        return " + ".join(terms).replace("+ -", "- ")

    def plus(self, constant: int) -> "Affine":
        return Affine(self.constant + constant, self.terms)

    def minus(self, other: "Affine") -> "Affine":
        return combined([(self, 1), (other, -1)])

    def bounds(self, shape: Sequence[Any]) -> tuple[int, int]:
        """Return bounds on its value in a loop over `shape`. They need not be tight."""
        low = high = self.constant
        for variable, factor in self.terms:
            ends = (
                (0, shape[variable] - 1)
                if isinstance(variable, int)
                else (variable.low, variable.high)
            )
            low, high = low + factor * ends[factor < 0], high + factor * ends[factor > 0]
        return low, high


ZERO = Affine()

IndexMap = tuple[Affine, ...]  # an index for each axis of a value


def combined(parts: Iterable[tuple[Affine, int]], constant: int = 0) -> Affine:
    """Return the sum of each index times its factor."""
    factors: dict[Variable, int] = {}
    for index, factor in parts:
        constant += index.constant * factor
        for variable, coefficient in index.terms:
            factors[variable] = factors.get(variable, 0) + coefficient * factor
    order = sorted(factors, key=lambda term: term if isinstance(term, int) else term.rank)
    return Affine(constant, tuple((term, factors[term]) for term in order if factors[term]))


def loop_index(shape: Shape) -> IndexMap:
    return tuple([ZERO if size == 1 else Affine.of(axis) for axis, size in enumerate(shape)])


def substituted(index: IndexMap, axes: Sequence[Affine]) -> IndexMap:
    """Replace the loop's axes in a strided index by the given expressions."""
    return tuple(
        combined([(axes[axis], factor) for axis, factor in part.terms], part.constant)  # type: ignore[index]
        for part in index
    )


def broadcast_index(index: IndexMap, shape: Shape) -> IndexMap:
    """Return the index at which to read a value of `shape` that is broadcast."""
    pairs = zip(shape, index[len(index) - len(shape) :], strict=True)
    return tuple([ZERO if size == 1 else part for size, part in pairs])


def variables_of(index: IndexMap) -> set[Variable]:
    return {variable for part in index for variable, _ in part.terms}
