"""Describe a row program's rows, and what else it reduces, as its loop sees them."""

import itertools
import math
from collections.abc import Sequence

from rtckern.ir.shapes import Shape, dense_strides, reduced_shape
from rtckern.ir.stage import Stage
from rtckern.schedule.layout import Operand
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.resident.vectors import Extras

_LEAST_SUMMED = 32  # neighbouring elements; partial results of fewer would be too many


def describe_rows(
    stage: Stage, inputs: Sequence[Operand], outputs: Sequence[Operand], outermost: Shape = ()
) -> tuple[Reduction, Extras] | None:
    """Return None if the memory's order does not suit its scans, its segments or its batches. The
    rows are numbered by the `outermost` axes first."""
    shape, body = stage.shape, stage.body
    pairs = list(zip(outputs, body.outputs, strict=True))
    stores = [operand for operand, out in pairs if not (out.per_row or out.reducer)]
    totals = [operand for operand, out in pairs if out.per_row]
    is_ordered = bool(body.scans or body.sorts or stage.segment_axes)
    operands = inputs, stores, totals
    rows = Reduction.of(shape, stage.axes, *operands, outermost, in_order=is_ordered)
    if body.sorts:  # A sort has no other loop, so its vectors run along the row in any layout.
        order = [*(axis for axis in rows.order if axis not in stage.axes), *stage.axes]
        rows = Reduction.of(shape, stage.axes, *operands, outermost, in_order=True, order=order)
    if is_ordered and rows.fastest not in (None, stage.axes[-1]):
        return None
    extras = Extras(
        columns=[operand.name for operand, out in pairs if out.reducer],
        per_segment=[operand.name for operand, out in pairs if out.per_segment],
        segment=math.prod(shape[axis] for axis in stage.segment_axes),
        sorts=bool(body.sorts),
    )
    if not extras.columns:
        return rows, extras

    order, run = rows.order, math.prod(shape[axis] for axis in _summed_run(stage, rows.order))
    batched: Shape = ()
    if run % _LEAST_SUMMED == 0 and not is_ordered:
        extras, strides = extras._replace(summed_run=run), dense_strides(shape, 1, order)
    else:
        summed = tuple(axis for axis in stage.column_axes if axis not in stage.axes)
        batched = tuple(n for n in range(len(shape)) if n not in (*summed, *stage.axes))
        if not rows.is_inner and rows.fastest in batched:
            return None
        part_shape = reduced_shape(shape, summed, keepdims=True)
        sizes = zip(part_shape, dense_strides(part_shape, 1), strict=True)
        strides = tuple(0 if size == 1 else stride for size, stride in sizes)
        extras = extras._replace(batches=math.prod(shape[axis] for axis in batched))
    partials = [
        Operand(operand.name, strides, out.reducer.dtype.itemsize, 0)
        for operand, out in pairs
        if out.reducer
    ]
    every = [*stores, *partials]
    return Reduction.of(
        shape, stage.axes, inputs, every, totals, batched, in_order=is_ordered, order=order
    ), extras


def lane_sums_shape(stage: Stage, order: Sequence[int], lanes: int) -> Shape:
    """Return the shape of the partial results, each of which sums so many neighbouring elements."""
    fastest, *others = run = _summed_run(stage, order)
    count = math.prod(stage.shape[axis] for axis in run) // lanes
    return tuple(
        count if n == fastest else 1 if n in others else size for n, size in enumerate(stage.shape)
    )


def _summed_run(stage: Stage, order: Sequence[int]) -> list[int]:
    """Return the fastest axes, as far as they are summed and are all within a row or all across."""
    axes = [axis for axis in reversed(order) if stage.shape[axis] != 1]

    def is_in_run(axis: int) -> bool:
        return axis in stage.column_axes and (axis in stage.axes) == (axes[0] in stage.axes)

    return list(itertools.takewhile(is_in_run, axes))
