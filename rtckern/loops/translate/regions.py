"""A region is a body that is still being written, with what is known at its end."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from rtckern.loops.solver import Facts


@dataclass(eq=False)
class Region:
    facts: Facts = ()
    known: dict[Hashable, Any] = field(default_factory=dict)  # symbols and arrays, by their values
    statements: list[Any] = field(default_factory=list)  # or drafts of them

    def inner(self, facts: Facts = ()) -> "Region":
        return Region((*self.facts, *facts), self.known.copy())
