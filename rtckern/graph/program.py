"""A program: a graph with dtypes, as straight-line steps of C."""

import enum
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from rtckern.dtypes import DType, Type
from rtckern.errors import BadValue, OutOfRange
from rtckern.graph.nodes import Graph
from rtckern.graph.printer import print_graph
from rtckern.graph.scalars import Fit, Values

PLACEHOLDER = re.compile(r"\$(\d+)")


class Kind(enum.Enum):
    LOAD = enum.auto()  # an array's element; `slot` counts the operands, then the outputs
    ARGUMENT = enum.auto()  # a launch argument; `slot` counts the program's arguments
    LITERAL = enum.auto()
    COMPUTE = enum.auto()
    DRAW = enum.auto()  # computed through a random stream, whose C type begins as `helper`
    POSITION = enum.auto()  # the element's place in C order, or along `axis`
    COUNT = enum.auto()  # the number of elements along `axis`
    REDUCE = enum.auto()
    SUM_TO = enum.auto()  # a reduction over whichever axes were broadcast, so maybe over none
    SPREAD = enum.auto()  # the first argument, broadcast to the second across `axis`


class Reducer(NamedTuple):
    dtype: DType  # of partial results
    combine: str  # C over $0 and $1
    identity: str
    averages: bool = False
    allows_empty: bool = True


class Step(NamedTuple):
    kind: Kind
    dtype: DType
    args: tuple[int, ...] = ()  # all of them give the shape; `code` may read fewer
    code: str = ""  # C, with $n for the value of args[n]
    name: str = ""  # the op's
    slot: int = 0
    axis: tuple[int, ...] | None = None
    keepdims: bool = False
    reducer: Reducer | None = None
    helper: str = ""  # the C that a user's op brings along
    quick: str = ""
    carries_error: bool = False
    rounds: bool = False  # whether all that it does is round to its narrow dtype

    @property
    def reads(self) -> list[int]:
        return [self.args[int(number)] for number in PLACEHOLDER.findall(self.code)]


class OperandType(NamedTuple):
    type: Type
    is_array: bool


class OutputRequest(NamedTuple):
    """What the call asks of one output."""

    dtype: DType | None = None
    any_cast: bool = False
    accumulate: bool = False


class Argument(NamedTuple):
    """A host scalar that becomes a launch argument."""

    node: int
    dtype: DType
    fit: Fit
    fit_to: DType


class Result(NamedTuple):
    step: int
    dtype: DType


@dataclass(frozen=True, eq=False)
class Program:
    graph: Graph
    operand_types: tuple[OperandType, ...]
    steps: tuple[Step, ...]
    arguments: tuple[Argument, ...]
    results: tuple[Result, ...]

    def pack_arguments(self, values: Values) -> list[Any]:
        """The launch arguments, in the form that `struct` takes."""
        packed = []
        for argument in self.arguments:
            value = fitted(self.graph, argument, values[argument.node])
            packed.append(value.tobytes() if argument.dtype.packing[-1] == "s" else value)
        return packed


def fitted(graph: Graph, argument: Argument, value: Any) -> Any:
    try:
        return argument.fit(value, argument.fit_to)
    except (OverflowError, ValueError) as error:
        name = print_graph(graph, [argument.node])[-1]
        shown = f"{value}" if abs(value) < 1e30 else "too large"
        subject = name if name == shown else f"{name} is {shown}"
        kind = OutOfRange if isinstance(error, OverflowError) else BadValue
        raise kind(f"the scalar {subject}: {error}") from None
