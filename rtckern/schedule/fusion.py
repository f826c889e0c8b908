"""Choose among the ways to cut a graph into stages, now that sizes and the chip are known."""

from collections.abc import Callable, Mapping

from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import Fusion, Staged
from rtckern.schedule.launches import Scheduler
from rtckern.schedule.records import Schedule
from rtckern.schedule.resident.tuning import LEAST_SAVING
from rtckern.targets.chip import Chip


def schedule(
    staged: Callable[[Fusion], Staged],
    specs: Mapping[str, ArraySpec],
    chip: Chip,
    *,
    skips: bool = True,
) -> Schedule:
    """The most fused way whose rows stay on the chip, if that saves reads or is the usual case.

    It `skips` the stages that have no results."""
    is_too_long = False
    for fusion in (Fusion.COLUMNS, Fusion.ROWS):
        fused = staged(fusion)
        if any(0 in stage.shape for stage in fused.stages):
            stages, temporaries = staged(Fusion.NONE)
            needed = Staged([it for it in stages if it.has_results or not skips], temporaries)
            return Scheduler(needed, specs, chip).schedule()
        scheduler = Scheduler(fused, specs, chip)
        found = scheduler.schedule()
        is_too_long = not scheduler.is_on_chip
        if is_too_long:
            continue
        if scheduler.is_simple:
            return found
        if _traffic(fused, specs) * LEAST_SAVING < _traffic(staged(Fusion.TUPLES), specs):
            return found
    scheduler = Scheduler(staged(Fusion.TUPLES), specs, chip)
    found = scheduler.schedule()
    assert scheduler.is_complete
    return found._replace(is_too_long=is_too_long)


def _traffic(staged: Staged, specs: Mapping[str, ArraySpec]) -> int:
    specs = {**specs, **staged.temporaries}
    return sum(sum(it.values()) for stage in staged.stages for it in stage.traffic(specs))
