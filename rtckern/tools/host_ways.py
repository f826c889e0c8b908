"""The ways in which the host takes several of a loop's trips at a time."""

from typing import TYPE_CHECKING

from rtckern.ir.script import Block
from rtckern.loops.unfit import Unfit

if TYPE_CHECKING:
    from rtckern.runtime.scripts.batches.batcher import Sample


class InBatches(Unfit):
    """The host runs a few trips at a time, as one fused graph."""

    def __init__(self, sample: "Sample") -> None:
        super().__init__("its stencils can share their passes over memory")
        self.sample = sample


class AsScans(Unfit):
    """One block takes all the trips."""

    def __init__(self, block: Block) -> None:
        super().__init__("its recurrences run as scans")
        self.block = block
