"""Cut a stage whose rows have edges, as those of a pad do, so that most of it keeps its vectors."""

from rtckern.ir.access import Access
from rtckern.ir.affine import Affine, substituted
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Stage
from rtckern.util.integers import round_up

_CUT_ALIGNMENT = 8  # elements; cuts at multiples of this keep the stores aligned


def cut_at_edges(stage: Stage, outer_axes: Shape) -> list[Stage]:
    """Return a stage for the interior and one for each edge, if the edges lie along one axis that
    is not among the `outer_axes`. Otherwise return the stage whole."""
    if not stage.interior:
        return [stage]
    box, body, reads, arguments = stage.interior
    axes = [axis for axis, span in enumerate(box) if span.size != stage.shape[axis]]
    if len(axes) != 1 or axes[0] in outer_axes:
        return [stage]
    axis, size = axes[0], stage.shape[axes[0]]
    start, stop = round_up(box[axis].start, _CUT_ALIGNMENT), box[axis].last + 1
    if stop < size:  # a row program's rows have at least two elements
        stop = min(stop, size - 2) // _CUT_ALIGNMENT * _CUT_ALIGNMENT
    if stop - start < _CUT_ALIGNMENT:
        return [stage]
    inside = stage._replace(body=body.without_edges, reads=reads, arguments=arguments)
    parts = (stage, 0, start), (inside, start, stop), (stage, stop, size)
    return [_restricted(whole, axis, first, end) for whole, first, end in parts if first < end]


def _restricted(stage: Stage, axis: int, start: int, stop: int) -> Stage:
    """Return the stage over a range of one of its axes."""
    loop = [Affine.of(n).plus(start if n == axis else 0) for n in range(len(stage.shape))]

    def moved(accesses: tuple[Access, ...]) -> tuple[Access, ...]:
        return tuple(access._replace(at=substituted(access.at, loop)) for access in accesses)

    shape = *stage.shape[:axis], stop - start, *stage.shape[axis + 1 :]
    reads, writes = moved(stage.reads), moved(stage.writes)
    return stage._replace(shape=shape, reads=reads, writes=writes, interior=None)
