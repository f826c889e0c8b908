"""Choose among the ways to cut a graph into stages, now that sizes and the chip are known."""

from collections.abc import Callable

from rtckern.ir.program import Program
from rtckern.ir.stage import Fusion, stages_of
from rtckern.schedule.launches import Scheduler
from rtckern.schedule.records import Schedule
from rtckern.schedule.tuning import LEAST_SAVING
from rtckern.targets.chip import Chip


def schedule(
    program_for: Callable[[Fusion], Program], chip: Chip, *, skips: bool = True
) -> Schedule:
    """Schedule the most fused way whose rows stay on the chip, if that saves reads or is usual.

    It `skips` the stages that have no results."""
    is_too_long = False
    for fusion in (Fusion.COLUMNS, Fusion.ROWS):
        fused = program_for(fusion)
        if any(0 in stage.shape for stage in stages_of(fused)):
            plain = program_for(Fusion.SPLIT)
            needed = [stage for stage in stages_of(plain) if stage.has_results or not skips]
            return Schedule(Scheduler(plain._replace(steps=needed), chip).schedule())
        scheduler = Scheduler(fused, chip)
        scheduled = scheduler.schedule()
        is_too_long = not scheduler.is_on_chip
        if is_too_long:
            continue
        if scheduler.is_simple:
            return Schedule(scheduled)
        if _traffic(fused) * LEAST_SAVING < _traffic(program_for(Fusion.ONLINE)):
            return Schedule(scheduled)
    scheduler = Scheduler(program_for(Fusion.ONLINE), chip)
    scheduled = scheduler.schedule()
    assert scheduler.is_complete
    return Schedule(scheduled, is_too_long)


def _traffic(program: Program) -> int:
    traffic = (side for stage in stages_of(program) for side in stage.traffic(program.specs))
    return sum(sum(nbytes.values()) for nbytes in traffic)
