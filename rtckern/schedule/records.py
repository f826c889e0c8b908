"""Scheduling gives a Program whose steps are launches."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import NamedTuple, cast

from rtckern.ir.library_call import LibraryCall
from rtckern.ir.program import Program
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import Stage
from rtckern.schedule.layout import Layout


class Launch(NamedTuple):
    """A step that runs one kernel: a stage, in the loop that has been chosen for it."""

    stage: Stage
    layout: Layout

    @property
    def parts(self) -> tuple["Launch", ...]:
        return (self,)

    @property
    def on_chip(self) -> Mapping[str, int]:
        return {}

    @property
    def read_buffers(self) -> Sequence[str]:
        return self.stage.read_buffers

    @property
    def written_buffers(self) -> Sequence[str]:
        return self.stage.written_buffers

    def places(self, specs: Mapping[str, ArraySpec]) -> Mapping[str, Hashable]:
        return self.stage.places(specs)

    def traffic(self, specs: Mapping[str, ArraySpec]) -> tuple[dict[str, int], dict[str, int]]:
        return self.stage.traffic(specs)

    def describe(self) -> list[str]:
        heading, *accesses = self.stage.describe()
        return [f"{heading}: the {self.layout.loop.template} loop", *accesses]

    def find_fault(self, specs: Mapping[str, ArraySpec]) -> str | None:
        """Check only the grid. The stage was checked before scheduling, and may now be an
        interior's."""
        return None if self.layout.blocks >= 0 else "has a negative number of blocks"


class Chain(NamedTuple):
    """A step whose one kernel runs several stages. A block runs them in turn on its rows."""

    parts: tuple[Launch, ...]
    layout: Layout
    on_chip: Mapping[str, int]  # the temporaries that stay in shared memory, and where they start

    @property
    def read_buffers(self) -> Sequence[str]:
        return [
            name for part in self.parts for name in part.read_buffers if name not in self.on_chip
        ]

    @property
    def written_buffers(self) -> Sequence[str]:
        return [
            name for part in self.parts for name in part.written_buffers if name not in self.on_chip
        ]

    def places(self, specs: Mapping[str, ArraySpec]) -> Mapping[str, Hashable]:
        return {}

    def traffic(self, specs: Mapping[str, ArraySpec]) -> tuple[dict[str, int], dict[str, int]]:
        return traffic_of([part.stage for part in self.parts], self.on_chip, specs)

    def describe(self) -> list[str]:
        lines = [line for part in self.parts for line in part.stage.describe()]
        return [f"a chain that keeps {', '.join(self.on_chip) or 'nothing'} on the chip", *lines]

    def find_fault(self, specs: Mapping[str, ArraySpec]) -> str | None:
        is_even = all(part.layout.blocks == self.layout.blocks for part in self.parts)
        return None if is_even else "has parts with different numbers of blocks"


def traffic_of(
    stages: Sequence[Stage], on_chip: Collection[str], specs: Mapping[str, ArraySpec]
) -> tuple[dict[str, int], dict[str, int]]:
    """Return the bytes that the stages of one launch read and write. No byte counts twice."""
    reads, writes = dict[str, int](), dict[str, int]()
    for stage in stages:
        for totals, sizes in zip((reads, writes), stage.traffic(specs), strict=True):
            for name in (name for name in sizes if name not in on_chip):
                totals[name] = min(totals.get(name, 0) + sizes[name], specs[name].distinct_bytes)
    return reads, writes


def launches_of(program: Program) -> Sequence[Launch | Chain | LibraryCall]:
    """Return the steps of a program that has been scheduled."""
    return cast(Sequence[Launch | Chain | LibraryCall], program.steps)
