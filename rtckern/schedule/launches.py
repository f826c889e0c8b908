"""Choose a loop for each pass. A reduction may take several launches."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.codegen.body import Body, accumulator
from rtckern.codegen.parameters import grid_for
from rtckern.codegen.schedule import Access, Extra, Pass
from rtckern.codegen.step_shapes import without_axes
from rtckern.schedule.flat import plan_flat
from rtckern.schedule.layout import Layout, Loop, Operand, merged
from rtckern.schedule.reduce import plan_reduce
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.rows import plan_rows
from rtckern.schedule.slabs import plan_slabs
from rtckern.schedule.tiles import plan_tiles
from rtckern.schedule.tuning import Tuning, tune
from rtckern.shapes import ArraySpec, Shape, dense_spec, memory_order, strides_within
from rtckern.source_text import Grid


class Launch(NamedTuple):
    body: Body
    loop: Loop
    grid: Grid
    slots: tuple[int, ...]  # of the values that the grid packs


def plan_launches(
    passes: Sequence[Pass], specs: Sequence[ArraySpec | None], *, even_if_empty: bool = False
) -> tuple[list[Launch], list[Extra]]:
    """The launches, and the temporaries that they need in the slots after those of `specs`."""
    all_specs = list(specs)
    launches = []
    for whole in passes:
        if even_if_empty or whole.has_results:
            launches += _plan_pass(whole, all_specs)
    return launches, [Extra(spec) for spec in all_specs[len(specs) :] if spec]


def _plan_pass(work: Pass, specs: list[ArraySpec | None]) -> list[Launch]:
    def operand(name: str, access: Access, is_iota: bool = False) -> Operand:
        spec = specs[access.slot]
        assert spec is not None
        size = spec.dtype.itemsize
        strides = strides_within(spec, access.shape, len(work.shape))
        return Operand(
            name, tuple(n // size for n in strides), size * (not is_iota), spec.misalignment
        )

    body = work.body
    inputs = [operand(f"in{n}", it, body.inputs[n].is_iota) for n, it in enumerate(work.reads)]
    outputs = [operand(f"out{n}", access) for n, access in enumerate(work.writes)]
    if work.axes is not None:
        return _plan_reduction(work, work.axes, inputs, outputs, specs)
    order = memory_order(work.shape, [outputs[0].strides])
    shape, operands = merged(work.shape, [*inputs, *outputs], order)
    given = (
        shape,
        operands[: len(inputs)],
        operands[len(inputs) :],
        tune(operands, len(body.statements)),
    )
    return [_launch(work, plan_tiles(*given) or plan_flat(*given) or plan_rows(*given))]


def _plan_reduction(
    work: Pass,
    axes: Shape,
    inputs: list[Operand],
    outputs: list[Operand],
    specs: list[ArraySpec | None],
) -> list[Launch]:
    pairs = zip(outputs, work.body.outputs, strict=True)
    totals = {operand: out.reducer.dtype for operand, out in pairs if out.reducer}
    stores = [operand for operand in outputs if operand not in totals]
    inputs, stores = (_without_unit_axes(work, operands) for operands in (inputs, stores))
    tuning = tune([*inputs, *stores], len(work.body.statements))
    accumulator_bytes = sum(accumulator(dtype).itemsize for dtype in totals.values())
    reduction = Reduction.of(work.shape, axes, inputs, stores, list(totals), accumulator_bytes)

    if outer := _outer_axes_first(work.shape, axes, reduction, tuning):
        shape = without_axes(work.shape, outer, keepdims=True)
        inner = tuple(axis for axis in axes if axis not in outer)
        first, second = work._replace(axes=outer).split(shape, inner, len(specs))
        specs += [dense_spec(shape, dtype, reduction.order) for dtype in totals.values()]
        return [*_plan_pass(first, specs), *_plan_pass(second, specs)]
    if layout := plan_slabs(reduction, tuning):
        return [_launch(work, layout)]
    layout, parts, is_part_fastest = plan_reduce(reduction, tuning)
    if parts == 1:
        return [_launch(work, layout)]
    shape = (parts, *without_axes(work.shape, axes, keepdims=True))
    order = [axis + 1 for axis in reduction.order]
    order.insert(len(order) if is_part_fastest else 0, 0)
    first, second = work.split(shape, (0,), len(specs))
    specs += [dense_spec(shape, dtype, order) for dtype in totals.values()]
    return [_launch(first, layout), *_plan_pass(second, specs)]


def _outer_axes_first(shape: Shape, axes: Shape, reduction: Reduction, tuning: Tuning) -> Shape:
    """The axes to reduce in a pass of their own, if any. Where short runs alternate with kept axes,
    as in a batch norm, vectors do better across the runs, which are reduced in what is left."""
    order = [axis for axis in reduction.order if shape[axis] != 1]
    outer = tuple(sorted(itertools.takewhile(axes.__contains__, order)))
    has_short_runs = reduction.is_inner and reduction.reduced[-1] <= tuning.most_short_run
    is_long = math.prod(shape[axis] for axis in outer) >= tuning.least_outer_run
    return outer if has_short_runs and is_long and len(outer) < len(order) else ()


def _without_unit_axes(work: Pass, operands: Sequence[Operand]) -> list[Operand]:
    """A stride along an axis of size 1 is never used, so it must not look like a broadcast."""
    return [
        operand._replace(
            strides=tuple(
                s if n != 1 else 1 for n, s in zip(work.shape, operand.strides, strict=True)
            )
        )
        for operand in operands
    ]


def _launch(work: Pass, layout: Layout) -> Launch:
    slots = (*(access.slot for access in (*work.reads, *work.writes)), *work.arguments)
    return Launch(work.body, layout.loop, grid_for(work.body, layout, work.divisor), slots)
