"""Choose a loop for each stage. A reduction may take several launches."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.stage import Access, Stage
from rtckern.schedule.flat import plan_flat
from rtckern.schedule.layout import Layout, Operand, merged
from rtckern.schedule.reduce import plan_reduce
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.rows import plan_rows
from rtckern.schedule.slabs import plan_slabs
from rtckern.schedule.tiles import plan_tiles
from rtckern.schedule.tuning import Tuning, tune
from rtckern.shapes import ArraySpec, Shape, dense_spec, memory_order, reduced_shape


class Launch(NamedTuple):
    stage: Stage
    layout: Layout

    @property
    def parameters(self) -> tuple[str, ...]:
        """The buffers and the scalars that it is given, in order."""
        stage = self.stage
        return *(access.buffer for access in (*stage.reads, *stage.writes)), *stage.arguments


class Schedule(NamedTuple):
    launches: list[Launch]
    partials: dict[str, ArraySpec]  # the temporaries that split reductions need


def schedule(stages: Sequence[Stage], specs: Mapping[str, ArraySpec]) -> Schedule:
    scheduler = _Scheduler(specs)
    launches = [launch for stage in stages for launch in scheduler.launches(stage)]
    return Schedule(launches, scheduler.partials)


class _Scheduler:
    def __init__(self, specs: Mapping[str, ArraySpec]) -> None:
        self.partials: dict[str, ArraySpec] = {}
        self._specs = specs

    def launches(self, stage: Stage) -> list[Launch]:
        body, rank = stage.body, len(stage.shape)
        inputs = [
            self._operand(it.name, access, rank, it.is_iota)
            for it, access in zip(body.inputs, stage.reads, strict=True)
        ]
        outputs = [self._operand(f"out{n}", access, rank) for n, access in enumerate(stage.writes)]
        if any(out.reducer for out in body.outputs):
            return self._reduction(stage, inputs, outputs)
        order = memory_order(stage.shape, [outputs[0].strides])
        shape, operands = merged(stage.shape, [*inputs, *outputs], order)
        tuning = tune(operands, body.statement_count)
        given = shape, operands[: len(inputs)], operands[len(inputs) :], tuning
        return [Launch(stage, plan_tiles(*given) or plan_flat(*given) or plan_rows(*given))]

    def _operand(self, name: str, access: Access, rank: int, is_iota: bool = False) -> Operand:
        spec = self._specs.get(access.buffer) or self.partials[access.buffer]
        size = spec.dtype.itemsize
        strides = tuple([stride // size for stride in access.strides(spec, rank)])
        return Operand(name, strides, size * (not is_iota), spec.misalignment)

    def _reduction(
        self, stage: Stage, inputs: list[Operand], outputs: list[Operand]
    ) -> list[Launch]:
        shape, axes = stage.shape, stage.axes
        pairs = zip(outputs, stage.body.outputs, strict=True)
        totals = {operand: out.reducer for operand, out in pairs if out.reducer}
        stores = [operand for operand in outputs if operand not in totals]
        inputs, stores = (_without_unit_axes(shape, operands) for operands in (inputs, stores))
        tuning = tune([*inputs, *stores], stage.body.statement_count)
        accumulator_bytes = sum(reducer.accumulator.itemsize for reducer in totals.values())
        reduction = Reduction.of(shape, axes, inputs, stores, list(totals), accumulator_bytes)

        if outer := _outer_axes_first(shape, axes, reduction, tuning):
            inner = tuple(axis for axis in axes if axis not in outer)
            between = reduced_shape(shape, outer, keepdims=True)
            first, second = self._split(stage._replace(axes=outer), between, inner, reduction.order)
            return [*self.launches(first), *self.launches(second)]
        if layout := plan_slabs(reduction, tuning):
            return [Launch(stage, layout)]
        layout, parts, is_part_fastest = plan_reduce(reduction, tuning)
        if parts == 1:
            return [Launch(stage, layout)]
        order = [axis + 1 for axis in reduction.order]
        order.insert(len(order) if is_part_fastest else 0, 0)
        between = (parts, *reduced_shape(shape, axes, keepdims=True))
        first, second = self._split(stage, between, (0,), order)
        return [Launch(first, layout), *self.launches(second)]

    def _split(
        self, stage: Stage, shape: Shape, axes: Shape, order: Sequence[int]
    ) -> tuple[Stage, Stage]:
        names = []
        for reducer in filter(None, (out.reducer for out in stage.body.outputs)):
            names.append(f"partial[{len(self.partials)}]")
            self.partials[names[-1]] = dense_spec(shape, reducer.dtype, order)
        return stage.split(shape, axes, names)


def _outer_axes_first(shape: Shape, axes: Shape, reduction: Reduction, tuning: Tuning) -> Shape:
    """The axes to reduce in a launch of their own, if any. Where short runs alternate with kept
    axes, as in a batch norm, vectors do better across the runs, which are reduced afterwards."""
    order = [axis for axis in reduction.order if shape[axis] != 1]
    outer = tuple(sorted(itertools.takewhile(axes.__contains__, order)))
    has_short_runs = reduction.is_inner and reduction.reduced[-1] <= tuning.most_short_run
    is_long = math.prod(shape[axis] for axis in outer) >= tuning.least_outer_run
    return outer if has_short_runs and is_long and len(outer) < len(order) else ()


def _without_unit_axes(shape: Shape, operands: Sequence[Operand]) -> list[Operand]:
    """A stride along an axis of size 1 is never used, so it must not look like a broadcast."""
    return [
        it._replace(
            strides=tuple(s if n != 1 else 1 for n, s in zip(shape, it.strides, strict=True))
        )
        for it in operands
    ]
