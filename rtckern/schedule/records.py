"""Scheduling gives a Program whose steps are launches."""

from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, cast

from rtckern.ir.program import Program
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import Stage
from rtckern.schedule.layout import Layout


class Launch(NamedTuple):
    """A step that runs one kernel: a stage, in the loop that has been chosen for it."""

    stage: Stage
    layout: Layout

    @property
    def read_buffers(self) -> Sequence[str]:
        return self.stage.read_buffers

    @property
    def written_buffers(self) -> Sequence[str]:
        return self.stage.written_buffers

    def places(self, specs: Mapping[str, ArraySpec]) -> Mapping[str, Hashable]:
        return self.stage.places(specs)

    def describe(self) -> list[str]:
        heading, *accesses = self.stage.describe()
        return [f"{heading}: the {self.layout.loop.template} loop", *accesses]

    def find_fault(self, specs: Mapping[str, ArraySpec]) -> str | None:
        """Check only the grid. The stage was checked before scheduling, and may now be an
        interior's."""
        return None if self.layout.blocks >= 0 else "has a negative number of blocks"


def launches_of(program: Program) -> Sequence[Launch]:
    """Return the steps of a program that has been scheduled."""
    return cast(Sequence[Launch], program.steps)
