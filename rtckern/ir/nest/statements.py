"""The statements of a nest, and the buffers that they read and write."""

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rtckern.ir.dtypes import DType
from rtckern.ir.faults import Fault
from rtckern.ir.linear import Linear, Symbol, product
from rtckern.ir.lines import Line
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Op
from rtckern.ir.primitives import ELEMENT
from rtckern.util.forking import cached_property


class Memory(enum.Enum):
    """Says where an array lies, unless it is small enough for a thread's registers."""

    GLOBAL = enum.auto()
    SHARED = enum.auto()  # in the shared memory of the launch's only block
    TILE = enum.auto()  # in one thread's row of its block's shared memory


@dataclass(eq=False)
class Buffer:
    """An array or, without axes, a scalar variable. Its shape has no symbols.

    One that is not `is_given` is local to the innermost body that holds all its uses, so each trip
    of a loop around that body has its own."""

    name: str
    dtype: DType
    shape: tuple[Linear, ...] = ()
    strides: tuple[Linear, ...] | None = None  # in elements; by default those of C order
    is_given: bool = False  # whether it is an input or a result
    memory: Memory = Memory.GLOBAL

    @property
    def steps(self) -> tuple[Linear, ...]:
        """Return its strides."""
        return self.strides or tuple(product(self.shape[n + 1 :]) for n in range(len(self.shape)))

    @property
    def is_register(self) -> bool:
        return not (self.shape or self.is_given)


class Place(NamedTuple):
    buffer: Buffer
    indices: tuple[Linear, ...] = ()

    @property
    def symbols(self) -> frozenset[Symbol]:
        return frozenset().union(*(part.symbols for part in self.indices))

    def direction(self, counter: Symbol) -> int:
        """Return 1 or -1 if a loop's trips take neighbouring elements, and else 0."""
        axes = zip(self.indices, self.buffer.steps, strict=True)
        moving = [(index, stride) for index, stride in axes if counter in index.symbols]
        if len(moving) != 1:
            return 0
        ((index, stride),) = moving
        factor = index.factor_of(counter) if stride == Linear.of(1) and index.is_affine else 0
        return factor if abs(factor) == 1 else 0

    def substituted(self, values: Mapping[Symbol, Linear]) -> "Place":
        return Place(self.buffer, tuple([part.substituted(values) for part in self.indices]))


class Accumulator(NamedTuple):
    """A register that a loop's trips only add into, or combine into by another reduction."""

    buffer: Buffer
    reduction: Op


class Valued:
    """A statement that computes a value."""

    value: Node

    @cached_property
    def reads(self) -> list[Place]:
        places = (node.attrs["place"] for node in toposort([self.value]) if node.op is ELEMENT)
        return list(dict.fromkeys(places))


@dataclass(frozen=True, eq=False)
class Store(Valued):
    place: Place
    value: Node
    line: Line | None = None
    atomic: Op | None = None  # the reduction by which it combines the value into the element

    @property
    def is_atomic(self) -> bool:
        return self.atomic is not None


@dataclass(frozen=True, eq=False)
class Let(Valued):
    """Gives a symbol its value, for the rest of the body that this is in."""

    symbol: Symbol
    value: Node
    line: Line | None = None


@dataclass(frozen=True, eq=False)
class Check(Valued):
    """Unless its value holds, it reports a fault, and what follows it does not run."""

    value: Node
    fault: Fault
    line: Line | None = None


@dataclass(frozen=True, eq=False)
class If(Valued):
    value: Node
    body: "Body"
    otherwise: "Body" = ()
    line: Line | None = None


class Origin(NamedTuple):
    """The user's loop that a `For` runs, and what has been found out about it."""

    line: Line | None
    how: str = ""  # how it was rearranged
    obstacle: str = ""  # the dependence that keeps its trips in order
    has_free_count: bool = False  # whether it runs in order, and its count is no array's size


@dataclass(frozen=True, eq=False)
class For:
    """Runs its body with the counter at 0, 1, 2 and so on. Without a count, only a jump ends it.

    The trips of a parallel one may run in any order, or at once. It has no `origin` if it runs
    along an axis of an array statement."""

    counter: Symbol
    count: Linear | None
    body: "Body"
    is_parallel: bool = False
    accumulators: tuple[Accumulator, ...] = ()
    origin: Origin | None = None
    # If it only copies neighbouring elements to or from a thread's tile, their step: 1 or -1. The
    # threads of a warp can then copy for each other.
    run_step: int = 0


class Label:
    """The end of a scope."""


class Recovery(Label):
    """The end of a scope, where a team also goes on after a fault or an interrupt within it."""


@dataclass(frozen=True, eq=False)
class Scope:
    label: Label
    body: "Body"


@dataclass(frozen=True, eq=False)
class Jump:
    label: Label
    line: Line | None = None


@dataclass(frozen=True, eq=False)
class Spread:
    """Parallel loops, one within the other, whose trips a team shares out among smaller teams.

    The last loop is the one along which neighbouring teams lie. A loop whose count depends on
    another's counter runs to its `extents`, and skips the trips that it does not have."""

    loops: tuple[For, ...]  # without their bodies
    extents: tuple[Linear, ...]
    body: "Body"
    team: int  # the threads that run each trip
    accumulators: tuple[Accumulator, ...] = ()
    is_sparse: bool = False  # whether the trips are so few that each block should get some first
    turn: int = 0  # how many loops have come before it since the last barrier


@dataclass(frozen=True, eq=False)
class Alone:
    """Statements that only the first thread of a team runs."""

    body: "Body"


@dataclass(frozen=True, eq=False)
class Barrier:
    """The team's threads wait for each other, and then see what the others have written."""


@dataclass(frozen=True, eq=False)
class Poll:
    """Once in so many trips, a power of two, it ends the loops if they are to stop."""

    counter: Symbol | None  # None within a spread loop, which counts each team's own trips
    period: Linear


Statement = Store | Let | Check | If | For | Scope | Jump | Spread | Alone | Barrier | Poll


Body = tuple[Statement, ...]


class Crew(enum.Enum):
    """Says how the blocks of a launch work together."""

    BLOCK = "one block"
    CLUSTER = "a cluster of blocks"
    GRID = "all processors"
    INDEPENDENT = "independent blocks"


class Nest(NamedTuple):
    """A nest whose work has been shared among threads."""

    name: str
    body: Body
    crew: Crew
    threads: int  # of a block
    arguments: Sequence[DType]  # those that the host computes from Python's numbers
    fast_math: bool
    has_small_arrays: bool  # whether every offset fits in 32 bits
    # For each temporary in the scratch: its offset, and the bytes for each team that has its own.
    scratch: Mapping[Buffer, tuple[Linear, Linear]]
    on_chip: Mapping[Buffer, Linear]  # the offset of each in shared memory, or in a thread's row
    row_bytes: int
