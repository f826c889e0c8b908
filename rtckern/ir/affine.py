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
        """Whether an array's strides can stand for it."""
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
        """Its least and greatest value, or wider, in a loop over `shape`."""
        low = high = self.constant
        for it, factor in self.terms:
            ends = (0, shape[it] - 1) if isinstance(it, int) else (it.low, it.high)
            low, high = low + factor * ends[factor < 0], high + factor * ends[factor > 0]
        return low, high


ZERO = Affine()

IndexMap = tuple[Affine, ...]  # an index for each axis of a value


def combined(parts: Iterable[tuple[Affine, int]], constant: int = 0) -> Affine:
    """The sum of each index times its factor."""
    factors: dict[Variable, int] = {}
    for index, factor in parts:
        constant += index.constant * factor
        for variable, own in index.terms:
            factors[variable] = factors.get(variable, 0) + own * factor
    order = sorted(factors, key=lambda it: it if isinstance(it, int) else it.rank)
    return Affine(constant, tuple((it, factors[it]) for it in order if factors[it]))


def loop_index(shape: Shape) -> IndexMap:
    return tuple([ZERO if size == 1 else Affine.of(axis) for axis, size in enumerate(shape)])


def substituted(index: IndexMap, axes: Sequence[Affine]) -> IndexMap:
    """A strided index, with `axes` for the axes of its loop."""
    return tuple(
        combined([(axes[axis], factor) for axis, factor in it.terms], it.constant)  # type: ignore[index]
        for it in index
    )


def broadcast_index(index: IndexMap, shape: Shape) -> IndexMap:
    """Where to read a value of `shape` that is broadcast."""
    pairs = zip(shape, index[len(index) - len(shape) :], strict=True)
    return tuple([ZERO if size == 1 else it for size, it in pairs])


def variables_of(index: IndexMap) -> set[Variable]:
    return {variable for it in index for variable, _ in it.terms}
