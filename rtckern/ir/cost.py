"""The fuser knows no card. It asks a Machine what a stage would cost there."""

from typing import NamedTuple, Protocol

from rtckern.ir.program import Program
from rtckern.ir.stage import Stage


class Cost(NamedTuple):
    nbytes: int  # that memory could move in the time that the stage takes
    is_least: bool = True  # whether that is just what it moves, so that no other way is cheaper
    objection: str = ""  # why the machine cannot run it, if it cannot


class Machine(Protocol):
    @property
    def needs_slices(self) -> bool:
        """Tell whether each access must be a slice, so that a stencil's edges need stages."""

    @property
    def runs_tiles(self) -> bool:
        """Tell whether it can run tiled stages."""

    def has_room_for(self, nbytes: int) -> bool:
        """Tell whether a call may take so much memory, when a slower plan would take less."""

    def duration(self, stage: Stage, buffers: Program) -> Cost:
        """Return a stencil's cost with its arithmetic and its launch, which `cost` leaves out."""

    def cost(self, stage: Stage, buffers: Program) -> Cost: ...
