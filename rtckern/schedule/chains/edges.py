"""Cut a stage whose rows have edges, as those of a pad do, so that most of it keeps its vectors."""

import dataclasses
from weakref import WeakKeyDictionary

from rtckern.ir.access import Access
from rtckern.ir.affine import Affine, substituted
from rtckern.ir.body import Body
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Stage
from rtckern.util.integers import round_up

_STEP = 8  # elements; the cuts lie at multiples of this, so that the stores stay aligned

_interiors: WeakKeyDictionary[Body, Body] = WeakKeyDictionary()


def cut_at_edges(stage: Stage, unit_axes: Shape) -> list[Stage]:
    """Return its interior and its edges, if those lie along one axis within a unit."""
    if not stage.interior:
        return [stage]
    box, body, reads, arguments = stage.interior
    axes = [axis for axis, span in enumerate(box) if span.size != stage.shape[axis]]
    if len(axes) != 1 or axes[0] in unit_axes:
        return [stage]
    axis, size = axes[0], stage.shape[axes[0]]
    start, stop = round_up(box[axis].start, _STEP), box[axis].last + 1
    if stop < size:  # a row program's rows have at least two elements
        stop = min(stop, size - 2) // _STEP * _STEP
    if stop - start < _STEP:
        return [stage]
    inside = stage._replace(body=_interior_of(body), reads=reads, arguments=arguments)
    parts = (stage, 0, start), (inside, start, stop), (stage, stop, size)
    return [_part(whole, axis, first, end) for whole, first, end in parts if first < end]


def _interior_of(body: Body) -> Body:
    if body not in _interiors:
        pairs = zip(body.outputs, body.interior, strict=True)
        outputs = tuple(out._replace(value=value) for out, value in pairs)
        _interiors[body] = dataclasses.replace(body, outputs=outputs, interior=())
    return _interiors[body]


def _part(stage: Stage, axis: int, start: int, stop: int) -> Stage:
    loop = [Affine.of(n).plus(start if n == axis else 0) for n in range(len(stage.shape))]

    def moved(accesses: tuple[Access, ...]) -> tuple[Access, ...]:
        return tuple(access._replace(at=substituted(access.at, loop)) for access in accesses)

    shape = *stage.shape[:axis], stop - start, *stage.shape[axis + 1 :]
    reads, writes = moved(stage.reads), moved(stage.writes)
    return stage._replace(shape=shape, reads=reads, writes=writes, interior=None)
