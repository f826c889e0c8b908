"""A Script is a function with control flow: blocks of array code, and the steps that order them.

Each block is a graph, which is planned into a Program like any other. Values pass between steps in
numbered *variables*. A variable holds a number on the host, or a reference to an array, so two of
them may hold one array. A block writes to the arrays in its variables as a function does to its
arguments.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rtckern.ir.graph import Graph
from rtckern.ir.lines import Line
from rtckern.ir.types import Type

Variable = int
Live = frozenset[Variable]  # those that a later step may read

# What a variable holds if Python's name for it is unbound.
UNBOUND: Any = type("Unbound", (), {"__repr__": lambda self: "<unbound>"})()


class Example(NamedTuple):
    """A variable as the trace saw it. In a loop, that is on the first trip."""

    type: Type
    value: Any = None  # if it is a number on the host


@dataclass(eq=False)
class Block:
    graph: Graph
    inputs: Sequence[Variable]  # one for each of the graph's operands
    outputs: Sequence[Variable]
    written: Sequence[Variable]  # one for each of its writes
    lines: Sequence[Line]
    examples: Sequence[Example]  # of the inputs
    is_on_device: bool  # whether the trace saw it make or write an array


@dataclass(eq=False)
class HostCall:
    """Calls a Python function on some variables."""

    function: Callable[..., Any]
    inputs: Sequence[Variable]
    target: Variable
    what: str  # for messages, as in "a print"
    line: Line | None
    waits: bool = False  # whether an input is on the device, and has to be read from there
    takes_arrays: bool = False  # whether it gets arrays as they are, and not their values
    has_effect: bool = False  # if not, it is dropped unless its result is used
    raises: bool = False  # whether it always does


@dataclass(eq=False)
class Move:
    """Assigns all its targets at once."""

    sources: dict[Variable, Variable] = field(default_factory=dict)  # by target


@dataclass(eq=False)
class Free:
    """Lets go of variables that nothing will read again."""

    variables: Sequence[Variable]


@dataclass(eq=False)
class Branch:
    condition: Variable
    line: Line | None
    waits: bool
    if_true: list["Step"] = field(default_factory=list)
    if_false: list["Step"] = field(default_factory=list)
    live: Live = frozenset()  # after it


@dataclass(eq=False)
class Loop:
    """Runs its body with the counter at 0, 1, 2 and so on. Without a count, only a jump ends it."""

    counter: Variable
    count: Variable | None
    line: Line | None
    trips: Variable  # a spare one, in which a gradient counts the complete trips
    body: list["Step"] = field(default_factory=list)
    live: Live = frozenset()  # as a trip begins
    live_after: Live = frozenset()


@dataclass(eq=False)
class Section:
    """Loops and the steps around them, which are run as one kernel if that is quicker."""

    line: Line | None  # of its first loop
    body: list["Step"]
    live: Live  # before it
    live_after: Live


@dataclass(eq=False)
class Scope:
    """Some steps that a jump can leave. `break` leaves one around a loop, `continue` one around a
    trip, and `return` one around a helper."""

    body: list["Step"] = field(default_factory=list)
    live: Live = frozenset()  # after it


@dataclass(eq=False)
class Jump:
    out_of: Scope
    word: str
    line: Line | None


@dataclass(eq=False)
class Return:
    """Ends the call. `finish` takes the inputs, makes the function's assignments to attributes and
    items, and builds its result."""

    finish: Callable[..., Any]
    inputs: Sequence[Variable]
    line: Line | None
    is_plain: bool  # whether the result is just arrays, as a graph's is
    assigns: bool


Step = Block | HostCall | Move | Free | Branch | Loop | Section | Scope | Jump | Return
Looping = Loop | Section  # what may become one kernel


@dataclass(eq=False)
class Script:
    """Its first variables are the operands."""

    steps: Sequence[Step]
    names: Sequence[str]  # of all the variables
    constants: Mapping[Variable, Any]
    owners: Mapping[Variable, int]  # those that hold the caller's own containers, and which
    written: frozenset[Variable]  # the operands that it may write
    surely_written: frozenset[Variable]  # those that it writes by their own variables
    writes_to_views: bool  # whether a variable may be a view of an array that is written

    def all_steps(self) -> Iterator[Step]:
        return each_step(self.steps)

    def written_in_blocks(self) -> set[Variable]:
        return {v for step in self.all_steps() if isinstance(step, Block) for v in step.written}


def bodies_of(step: Any) -> Sequence[list[Any]]:
    if isinstance(step, Branch):
        return step.if_true, step.if_false
    return (step.body,) if isinstance(step, Loop | Section | Scope) else ()


def each_step(steps: Sequence[Any]) -> Iterator[Any]:
    for step in steps:
        yield step
        for body in bodies_of(step):
            yield from each_step(body)


def takes_a_view(step: Step) -> bool:
    return isinstance(step, HostCall) and step.what == "a view"


def is_endless(looping: Looping) -> bool:
    """Tell whether only a jump can end it."""
    return isinstance(looping, Loop) and looping.count is None
