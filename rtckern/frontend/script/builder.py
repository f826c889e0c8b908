"""Cut a trace into blocks, and collect the steps between them.

All nodes belong to one graph, which gives them their types. A value that a later block needs
becomes an output of the block that made it, and a `held` node stands for it from then on.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from rtckern.ir.node import Node
from rtckern.ir.script import UNBOUND, Variable


class Region(NamedTuple):
    """A list of steps, and the region that every run of it has come through."""

    steps: list[Any]
    outer: "Region | None" = None
    is_edge: bool = False  # whether it only holds the moves on the way to where paths meet

    def is_within(self, other: "Region") -> bool:
        region: Region | None = self
        while region is not None and region is not other:
            region = region.outer
        return region is other


@dataclass(eq=False)
class DraftBlock:
    """A block that may still gain outputs."""

    region: Region
    outputs: dict[Variable, Node] = field(default_factory=dict)
    writes: dict[Variable, Node] = field(default_factory=dict)
    checks: list[Node] = field(default_factory=list)


class Sharing(NamedTuple):
    """Says that in NumPy a variable would share memory with the array in a cell."""

    variable: Variable
    base: Any
    is_copy: bool  # if so, a write to either would not reach the other
    line: Any


class ScriptBuilder:
    def __init__(self) -> None:
        self.top = self.region = Region([])
        self.block = DraftBlock(self.region)
        self.cuts = 0
        self.names: list[str] = []
        self.constants: dict[Variable, Any] = {}
        self.owners: dict[Variable, int] = {}
        self.references: set[Variable] = set()  # those that may hold another variable's array
        self.sharings: list[Sharing] = []

    def variable(self, name: str = "") -> Variable:
        self.names.append(name)
        return len(self.names) - 1

    def constant(self, value: Any = UNBOUND) -> Variable:
        variable = self.variable()
        self.constants[variable] = value
        return variable

    def output(self, block: DraftBlock, node: Node) -> Variable:
        variable = self.variable()
        block.outputs[variable] = node
        return variable

    def cut(self) -> None:
        self.region.steps.append(self.block)
        self.block = DraftBlock(self.region)
        self.cuts += 1

    def add(self, step: Any) -> None:
        self.cut()
        self.region.steps.append(step)

    def move_to(self, region: Region) -> None:
        self.cut()
        self.region, self.block = region, DraftBlock(region)

    @contextmanager
    def back_in(self, region: Region) -> Iterator[None]:
        """Add to the end of an earlier region, within a `with` block."""
        present = self.region
        self.move_to(region)
        try:
            yield
        finally:
            self.move_to(present)

    def may_be_outdated(self, variable: Variable) -> bool:
        """Tell whether this block has written what may be the same array, by another variable. A
        block reads its inputs as they were before it, so it must then end."""
        others = self.block.writes.keys() - {variable}
        return bool(others) and (
            variable in self.references or not self.references.isdisjoint(others)
        )
