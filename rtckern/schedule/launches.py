"""Choose a loop for each stage. A reduction or a scan may take several launches."""

import itertools
import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from rtckern.ir.access import Access
from rtckern.ir.body import statement_count
from rtckern.ir.dtypes import UINT64
from rtckern.ir.library_call import LibraryCall
from rtckern.ir.primitives import LOAD
from rtckern.ir.program import Program, Storage
from rtckern.ir.scans import in_parts, looking_back
from rtckern.ir.shapes import (
    ArraySpec,
    Shape,
    dense_spec,
    memory_order,
    reduced_shape,
)
from rtckern.ir.stage import Stage, Work, work_in
from rtckern.schedule.block_order import banded, retraced
from rtckern.schedule.broadcast import plan_broadcast
from rtckern.schedule.bundles import bundled
from rtckern.schedule.flat import plan_flat
from rtckern.schedule.layout import SECTOR_BYTES, Operand, merged
from rtckern.schedule.operands import operands_of
from rtckern.schedule.records import Chain, Launch
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.rows import plan_rows
from rtckern.schedule.tiles import plan_tiles
from rtckern.schedule.tuning import Tuning, tune
from rtckern.targets.chip import Chip
from rtckern.util.imports import LazyModule
from rtckern.util.integers import power_of_two_below

if TYPE_CHECKING:
    from rtckern.schedule import reduce, scan, scan_slabs, scatter, stencil
    from rtckern.schedule.chains import plan as chains
    from rtckern.schedule.chains import row_form
    from rtckern.schedule.pipeline import borders
    from rtckern.schedule.pipeline import plan as pipeline
    from rtckern.schedule.resident import plan as resident
    from rtckern.schedule.resident import rows as resident_rows
else:
    chains = LazyModule("rtckern.schedule.chains.plan")
    borders = LazyModule("rtckern.schedule.pipeline.borders")
    pipeline = LazyModule("rtckern.schedule.pipeline.plan")
    row_form = LazyModule("rtckern.schedule.chains.row_form")
    resident_rows = LazyModule("rtckern.schedule.resident.rows")
    reduce = LazyModule("rtckern.schedule.reduce")
    resident = LazyModule("rtckern.schedule.resident.plan")
    scan = LazyModule("rtckern.schedule.scan")
    scan_slabs = LazyModule("rtckern.schedule.scan_slabs")
    scatter = LazyModule("rtckern.schedule.scatter")
    stencil = LazyModule("rtckern.schedule.stencil")


class RowLaunches(NamedTuple):
    launches: list[Launch]
    is_simple: bool = False  # whether it is the usual case, which no other loop does better
    objection: str = ""  # why the rows do not stay on the chip; there may be no launches then
    sums_lanes: bool = False  # whether it also sums across rows that lie side by side in memory


def schedule(program: Program, chip: Chip, *, skips: bool = True) -> Program:
    """Turn stages into launches. It `skips` the stages that have no results."""
    scheduler = Scheduler(program, chip)
    steps = [
        step
        for step in work_in(program)
        if isinstance(step, LibraryCall) or step.has_results or not skips
    ]
    launches = list(scheduler.all_launches(steps))
    return program.with_temporaries(scheduler.temporaries, launches)


class Scheduler:
    def __init__(self, program: Program, chip: Chip) -> None:
        self.temporaries: dict[str, ArraySpec] = {}  # for partial results
        self._program = program
        self._specs = ChainMap(self.temporaries, cast(dict[str, ArraySpec], program.specs))
        self._partials = itertools.count()
        self._chip = chip

    def all_launches(self, steps: Sequence[Work]) -> Iterator[Launch | Chain | LibraryCall]:
        """Yield the launches of all the steps in turn, as chains where those save bytes."""
        chainer, number = None, 0
        if len(steps) > 1 and any(isinstance(step, Stage) and step.axes for step in steps):
            program = self._program._replace(specs=self._specs, steps=steps)
            chainer = chains.Chainer(program, self._chip, self._split_by_rows)
        while number < len(steps):
            if chainer and (chosen := chainer.longest_from(number)):
                yield chosen.chain
                if chosen.combining:
                    yield from self.launches(chosen.combining)
                number += chosen.stage_count
            else:
                step = steps[number]
                yield from self.launches(step) if isinstance(step, Stage) else [step]
                number += 1

    def _split_by_rows(self, stage: Stage) -> tuple[Stage, Stage]:
        """Split a reduction into one along its last axis, and one that combines those results."""
        *outer, last = stage.axes
        between = reduced_shape(stage.shape, (last,), keepdims=True)
        return self._split(stage._replace(axes=(last,)), between, tuple(outer), range(len(between)))

    def launches(self, stage: Stage, *, may_split: bool = True) -> list[Launch]:
        body = stage.body
        if stage.tiling:
            return self._pipeline(stage)
        if body.is_row_program:
            launches = self.row_program(stage).launches
            assert launches, "the fuser makes only row programs that the chip can run"
            return launches
        inputs, outputs = operands_of(stage, self._specs)
        if body.outputs[0].position:
            target = self._specs[stage.writes[0].buffer]
            layout = scatter.plan_row_scatter(stage, inputs, target) if stage.rows else None
            layout = layout or scatter.plan_scatter(stage.shape, inputs, body, target, self._chip)
            return [Launch(stage, layout)]
        if body.scan:
            return self._scan(stage, inputs, outputs, may_split)
        if any(out.reducer for out in body.outputs):
            return self._reduction(stage, inputs, outputs, may_split)
        launch = self._stencil(stage)
        has_channels = launch and ("HAS_CHANNELS", 1) in launch.layout.loop.constants
        if not has_channels and (joined := self._with_bundled_outputs(stage)):
            # The stencil loop is not tried again, since its windows hold elements of one size.
            stage, body = joined, joined.body
            inputs, outputs = operands_of(stage, self._specs)
        elif launch:
            return [launch]
        order = memory_order(stage.shape, [outputs[0].strides])
        shape, operands = merged(stage.shape, [*inputs, *outputs], order)
        tuning = tune(operands, body.statement_count)
        given = shape, operands[: len(inputs)], operands[len(inputs) :], tuning
        if layout := plan_tiles(*given):
            return [Launch(stage, layout)]
        reads_again = Storage.TEMPORARY in map(self._program.storage.get, stage.read_buffers)
        if not reads_again and (layout := plan_broadcast(*given, body, self._chip)):
            return [Launch(stage, layout)]
        layout = plan_flat(*given, body.indices) or plan_rows(*given)
        if reads_again:
            return [Launch(stage, retraced(layout, shape, tuning))]
        return [Launch(stage, banded(layout, shape, operands[: len(inputs)], tuning))]

    def _with_bundled_outputs(self, stage: Stage) -> Stage | None:
        """Join the outputs that take turns in memory, which would each write parts of sectors."""
        if stage.interior or len(set(stage.written_buffers)) == len(stage.writes):
            return None
        joined = bundled(stage, self._specs)
        return joined if len(joined.writes) < len(stage.writes) else None

    def tiles_for(self, stage: Stage) -> "pipeline.PipelinePlan | None":
        return pipeline.plan_pipeline(stage, self._specs, self._chip)

    def _pipeline(self, stage: Stage) -> list[Launch]:
        plan = self.tiles_for(stage)
        assert plan, "the fuser makes only passes that the chip can run"
        later = []
        if plan.tiles.borders:
            overwritten = (stage.writes[border.output].buffer for border in plan.tiles.borders)
            names = {name: f"border[{next(self._partials)}]" for name in dict.fromkeys(overwritten)}
            self.temporaries |= {new: self._specs[old].compacted() for old, new in names.items()}
            stage, copying = borders.with_borders(stage, plan.tiles.borders, names)
            later.append(Launch(copying, borders.copy_layout(plan, copying, self._specs)))
        layout = plan.layout(stage, self._specs)
        if stage.axes:
            between = (plan.warps, *(1 for _ in stage.shape))
            stage, combining = self._split(stage, between, (0,), range(len(between)))
            later += self.launches(combining)
        return [Launch(stage, layout), *later]

    def _stencil(self, stage: Stage) -> Launch | None:
        box = None
        if stage.interior:
            box, body, reads, arguments = stage.interior
            stage = stage._replace(body=body, reads=reads, arguments=arguments)
        elif len({access.buffer for access in (*stage.reads, *stage.writes)}) == len(
            stage.reads + stage.writes
        ):
            return None
        (inputs, outputs), nodes = operands_of(stage, self._specs), stage.body.interior_nodes

        def tap(operand: Operand, access: Access) -> "stencil.Tap":
            spec = self._specs[access.buffer]
            return stencil.Tap(operand, access.buffer, access.offset(spec) // spec.dtype.itemsize)

        taps, stores = list(map(tap, inputs, stage.reads)), list(map(tap, outputs, stage.writes))
        used = {node.attrs["index"] for node in nodes if node.op is LOAD}
        others = [input for number, input in enumerate(inputs) if number not in used]
        count = max(len(nodes), statement_count(nodes))
        layout = stencil.plan_stencil(
            stage.shape, box, [taps[n] for n in sorted(used)], stores, others, count
        )
        return layout and Launch(stage, layout)

    def row_program(self, stage: Stage) -> RowLaunches:
        """Schedule a row program. Its column sums leave partial results, which a second launch
        combines."""
        stage = bundled(stage, self._program.specs)
        inputs, outputs = operands_of(stage, self._specs)
        if not (described := resident_rows.describe_rows(stage, inputs, outputs)):
            return RowLaunches([], objection="the rows lie across the memory")
        rows, extras = described
        plan = resident.plan_resident(stage.body, rows, extras, self._chip)
        objection = "" if plan and plan.is_on_chip else "the rows are too long to stay on the chip"
        if plan is None:
            return RowLaunches([], objection=objection)
        if not extras.columns:
            return RowLaunches([Launch(stage, plan.layout)], plan.is_simple, objection)
        if extras.summed_run:
            between = resident_rows.lane_sums_shape(stage, rows.order, plan.summed_lanes)
            first, second = self._split(stage, between, stage.column_axes, rows.order)
        else:
            summed = tuple(axis for axis in stage.column_axes if axis not in stage.axes)
            axes = (0, *(axis + 1 for axis in stage.column_axes if axis in stage.axes))
            between = (plan.parts, *reduced_shape(stage.shape, summed, keepdims=True))
            first, second = self._split(
                stage._replace(axes=summed), between, axes, range(len(between))
            )
        combining = self.launches(second, may_split=bool(extras.summed_run))
        launches = [Launch(first._replace(axes=stage.axes), plan.layout), *combining]
        sums_lanes = bool(extras.summed_run) and not rows.is_inner
        return RowLaunches(launches, plan.is_simple, objection, sums_lanes)

    def _reduction(
        self, stage: Stage, inputs: list[Operand], outputs: list[Operand], may_split: bool
    ) -> list[Launch]:
        shape, axes = stage.shape, stage.axes
        pairs = zip(outputs, stage.body.outputs, strict=True)
        totals = {operand: out.reducer for operand, out in pairs if out.reducer}
        stores = [operand for operand in outputs if operand not in totals]
        inputs, stores = (_without_unit_axes(shape, operands) for operands in (inputs, stores))
        tuning = tune([*inputs, *stores], stage.body.statement_count)
        reduction = Reduction.of(shape, axes, inputs, stores, list(totals))
        if reduction.has_weights:
            tuning = tuning.for_weights()
            if _has_long_odd_rows(reduction, tuning) and (launch := self._piped(stage)):
                return [launch]
        if _is_over_all_pairs(reduction, tuning):
            # Vectors run across the results, so that their lanes share each load.
            order = sorted(range(len(shape)), key=lambda axis: axis not in axes)
            reduction = Reduction.of(shape, axes, inputs, stores, list(totals), order=order)
            tuning = tuning.for_all_pairs()
        if any(reducer.dtype.kind == "V" for reducer in totals.values()):
            tuning = tuning.for_tuples(is_inner=reduction.is_inner)
        accumulator_bytes = sum(reducer.accumulator.itemsize for reducer in totals.values())
        most_results = power_of_two_below(tuning.accumulator_bytes // accumulator_bytes)
        reduction = reduction._replace(most_results=most_results)

        if may_split and (outer := _outer_axes_first(shape, axes, reduction, tuning)):
            inner = tuple(axis for axis in axes if axis not in outer)
            between = reduced_shape(shape, outer, keepdims=True)
            first, second = self._split(stage._replace(axes=outer), between, inner, reduction.order)
            return [*self.launches(first), *self.launches(second)]
        if _has_short_odd_rows(reduction, tuning) and (launch := self._on_chip(stage, reduction)):
            return [launch]
        layout, parts, is_part_fastest = reduce.plan_reduce(reduction, tuning, may_split=may_split)
        if parts == 1:
            return [Launch(stage, layout)]
        order = [axis + 1 for axis in reduction.order]
        order.insert(len(order) if is_part_fastest else 0, 0)
        between = (parts, *reduced_shape(shape, axes, keepdims=True))
        first, second = self._split(stage, between, (0,), order)
        return [Launch(first, layout), *self.launches(second)]

    def _on_chip(self, stage: Stage, reduction: Reduction) -> Launch | None:
        """Run a reduction as a row program, whose blocks copy short rows in whole vectors."""
        rows = self.row_program(row_form.as_row_program(stage, ()))
        if rows.objection:
            return None
        (launch,) = rows.launches
        return launch if reduction.is_inner or launch.layout.loop.staged else None

    def _piped(self, stage: Stage) -> Launch | None:
        """Run a reduction as a row program, whose threads keep their weights in registers."""
        stage = row_form.as_row_program(stage, ())
        described = resident_rows.describe_rows(stage, *operands_of(stage, self._specs))
        layout = described and resident.plan_piped(stage.body, described[0], self._chip)
        return Launch(stage, layout) if layout else None

    def _scan(
        self, stage: Stage, inputs: list[Operand], outputs: list[Operand], may_split: bool
    ) -> list[Launch]:
        shape, axes, node = stage.shape, stage.axes, stage.body.scan
        assert node is not None
        inputs, outputs = (_without_unit_axes(shape, operands) for operands in (inputs, outputs))
        rows = Reduction.of(shape, axes, inputs, outputs, (), in_order=True)
        tuning = tune([*inputs, *outputs], stage.body.statement_count)
        size = node.type.dtype.itemsize
        if layout := scan_slabs.plan_scan_slabs(rows, size, tuning):
            return [Launch(stage, layout)]
        if node.type.dtype.kind == "V":
            tuning = tuning.for_scanned_tuples(size)
        loads = (later for later in stage.body.after_scan if later.op is LOAD)
        kept_bytes = sum(inputs[load.attrs["index"]].itemsize for load in loads)
        plan = scan.plan_scan(rows, size, kept_bytes, tuning, self._chip)
        if plan.parts == 1 or not may_split:
            return [Launch(stage, scan.scan_layout(plan._replace(parts=1, looks_back=False), size))]
        name = f"partial[{next(self._partials)}]"
        if plan.looks_back:
            self.temporaries[name] = dense_spec((plan.board_words,), UINT64)
            clearing, stage = looking_back(stage, plan.board_words, name)
            return [*self.launches(clearing), Launch(stage, scan.scan_layout(plan, size))]
        between = (plan.parts, *reduced_shape(shape, axes, keepdims=True))
        order = [0, *(axis + 1 for axis in rows.order)]
        self.temporaries[name] = dense_spec(between, node.type.dtype, order)
        totals, starts, last = in_parts(stage, between, name)
        return [
            Launch(totals, scan.scan_layout(plan, size, stores=False)),
            *self.launches(starts, may_split=False),
            Launch(last, scan.scan_layout(plan, size)),
        ]

    def _split(
        self, stage: Stage, shape: Shape, axes: Shape, order: Sequence[int]
    ) -> tuple[Stage, Stage]:
        names = []
        for reducer in filter(None, (out.reducer for out in stage.body.outputs)):
            names.append(f"partial[{next(self._partials)}]")
            self.temporaries[names[-1]] = dense_spec(shape, reducer.dtype, order)
        return stage.split(shape, axes, names)


def _has_short_odd_rows(reduction: Reduction, tuning: Tuning) -> bool:
    """Tell whether there are many short rows, in which the usual loop's vectors would not fit."""
    leads = [x for x in reduction.inputs if x.itemsize and min(x.strides) > 0]
    is_plain = len(reduction.reduced) == 1 and not (reduction.stores or tuning.has_long_body)
    if not (leads and is_plain) or math.prod(reduction.shape) < tuning.least_short_rows:
        return False
    lead = max(leads, key=lambda operand: operand.itemsize)
    pitch, size = lead.strides[0], math.prod(reduction.shape[1:])
    if (pitch - 2 * size) * lead.itemsize >= SECTOR_BYTES:  # Most of what lies between is skipped.
        return False
    if reduction.is_inner:
        return pitch * lead.itemsize <= tuning.most_short_row and pitch % tuning.even_row > 0
    kept_bytes = reduction.kept[-1] * lead.itemsize
    is_awkward = kept_bytes < tuning.most_short_kept_row and kept_bytes % SECTOR_BYTES > 0
    return is_awkward and len(reduction.kept) > 1


def _has_long_odd_rows(reduction: Reduction, tuning: Tuning) -> bool:
    """Tell whether there are many long rows, which the usual loop would load unaligned."""
    run, width = reduction.reduced[-1], tuning.width
    adjacent = [x for x in reduction.inputs if x.itemsize and x.strides[-1] == 1]
    return (
        reduction.is_inner
        and width > 2
        and run >= tuning.least_piped_run
        and math.prod(reduction.kept) >= tuning.least_piped_rows
        and (run % width > 0 or not all(x.allows_vectors(width) for x in adjacent))
    )


def _is_over_all_pairs(reduction: Reduction, tuning: Tuning) -> bool:
    """Tell whether each input belongs either to the results or to the terms, and both are many."""
    rank = len(reduction.kept)
    strides = [operand.strides for operand in (*reduction.inputs, *reduction.stores)]
    is_apart = not any(any(steps[:rank]) and any(steps[rank:]) for steps in strides)
    return is_apart and min(reduction.kept[-1], reduction.reduced[-1]) >= tuning.least_paired


def _outer_axes_first(shape: Shape, axes: Shape, reduction: Reduction, tuning: Tuning) -> Shape:
    """Return the axes to reduce in a launch of their own, if any. Where short runs alternate with
    kept axes, as in a batch norm, vectors do better across the runs, which are reduced
    afterwards."""
    order = [axis for axis in reduction.order if shape[axis] != 1]
    outer = tuple(sorted(itertools.takewhile(axes.__contains__, order)))
    has_short_runs = reduction.is_inner and reduction.reduced[-1] <= tuning.most_short_run
    is_long = math.prod(shape[axis] for axis in outer) >= tuning.least_outer_run
    return outer if has_short_runs and is_long and len(outer) < len(order) else ()


def _without_unit_axes(shape: Shape, operands: Sequence[Operand]) -> list[Operand]:
    """Give each axis of size 1 a stride of 1. It is never used, but must not look like a
    broadcast."""
    return [
        operand._replace(
            strides=tuple(s if n != 1 else 1 for n, s in zip(shape, operand.strides, strict=True))
        )
        for operand in operands
    ]
