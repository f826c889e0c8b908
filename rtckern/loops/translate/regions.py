"""A region is a body that is still being written, with what is known at its end."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from rtckern.ir.linear import Symbol
from rtckern.loops.solver import Facts


@dataclass(eq=False)
class Region:
    facts: Facts = ()
    symbols: dict[Hashable, Symbol] = field(default_factory=dict)  # by the value that each has
    statements: list[Any] = field(default_factory=list)  # or drafts of them

    def inner(self, facts: Facts = ()) -> "Region":
        return Region((*self.facts, *facts), self.symbols.copy())
