"""The ways in which a script's loop may run, as `explain` finds them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from rtckern.ir.script import Block, Looping
from rtckern.loops.unfit import Unfit

if TYPE_CHECKING:
    from rtckern.loops.plan import NestPlan
    from rtckern.runtime.scripts.batches.batcher import Sample


class InOneKernel(NamedTuple):
    plan: "NestPlan"


class InBatches(NamedTuple):
    """The host runs a few trips at a time, as one fused graph."""

    sample: "Sample"


class AsScans(NamedTuple):
    """One block takes all the trips."""

    block: Block


class OnHost(NamedTuple):
    """The host runs one trip at a time."""

    why: Unfit


LoopWay: TypeAlias = InOneKernel | InBatches | AsScans | OnHost


def nests_among(ways: Mapping[Looping, LoopWay]) -> dict[Looping, "NestPlan"]:
    return {loop: way.plan for loop, way in ways.items() if isinstance(way, InOneKernel)}
