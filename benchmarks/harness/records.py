"""The records that describe a benchmark, and the rows of figures that it gives."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.harness import checks, floors
from benchmarks.harness.optional import is_installed

FLOOR = "floor, µs"  # The heading of a table's first column.


class Run(NamedTuple):
    peers: Sequence[str]  # The libraries to compare with, of torch, JAX and CuPy.
    rate: float  # The bytes that the memory moves in a microsecond.
    seed: int

    def has(self, module):
        return module in self.peers and is_installed(module)


@dataclass
class Row:
    name: str
    figures: dict[str, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # Why a figure is missing.
    has_failed: bool = False  # Whether rtckern raised an error, or gave a wrong result.


def row_over_floor(name, times, floor):
    """Return a row with the floor, and each contender's time as a multiple of it."""
    return Row(name, {FLOOR: floor} | {who: time / floor for who, time in times.items()})


def _unchanged(*operands):
    return operands


class Case(NamedTuple):
    """A function, with all that it takes to call it, check it and find its floor."""

    name: str
    function: Callable
    operands: Sequence  # Each is a `Data` or a number.
    prepare: Callable = _unchanged  # It turns the random arrays into the real operands.
    views: Callable = _unchanged  # It takes views of the operands, in each library's own arrays.
    gradients: Sequence[int] = ()  # The operands that a backward pass is for.
    in_torch: Callable | None = None  # The same in torch's own ops.
    fast_math: bool = False
    setting: Callable = nullcontext  # The context in which all calls run.
    check: checks.Check | None = checks.Check()
    floor: Callable | None = floors.each_once
    names_all: bool = False  # Whether its row gives every operand's shape, or only the largest.
    column: str = ""  # In a sweep, the cases of one name share a row.


class Table(NamedTuple):
    """Cases that each contender runs. Figures are times over the floor, or else in µs."""

    title: str
    cases: Callable[[int], Sequence[Case]]  # It takes the seed.
    contenders: Sequence = ()  # Those besides rtckern itself.
    shows_first_call: bool = False
    shows_scratch: bool = False
    shows_mean: bool = False


class SpecialTable(NamedTuple):
    """A table with a method of its own, which needs the machine to itself."""

    title: str
    measure: Callable[[Run], Iterable[Row]]
    needs_gpu: bool = True


def always(*cases):
    """Return a function that gives the same cases for any seed."""
    return lambda seed: cases
