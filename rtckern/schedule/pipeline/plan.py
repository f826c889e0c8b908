"""Lay a tiled stage out as a launch."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from rtckern.ir.primitives import LOAD, NEIGHBOUR
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.sizes import value_of
from rtckern.ir.stage import Stage
from rtckern.ir.tiling import Cover, Reach, Tiling, reaches_of
from rtckern.schedule.layout import SECTOR_BYTES, AccessPattern, Layout, LayoutBuilder, Operand
from rtckern.schedule.operands import operands_of
from rtckern.schedule.pipeline.choose import best_choice, whole_row_widths
from rtckern.schedule.pipeline.patches import Choice, Work
from rtckern.schedule.planes.channels import Bundles, bundles_of
from rtckern.schedule.planes.tiles import Border, Tiles
from rtckern.schedule.planes.windows import Axes, Offset
from rtckern.targets.chip import Chip
from rtckern.util.integers import divide_up

_QUEUED_ITEMSIZES = 4, 8  # which a copy to shared memory can move one at a time


class StartedLayout(NamedTuple):
    builder: LayoutBuilder
    patterns: dict[str, AccessPattern]
    tiles: Tiles
    shared_strides: tuple[tuple[str, str], ...]


class PipelinePlan(NamedTuple):
    tiles: Tiles
    choice: Choice
    work: Work
    sizes: tuple[int, ...]  # of the torus, in the tiles' order
    run: int  # the planes that a tile owns
    first_step: int

    @property
    def counts(self) -> tuple[int, ...]:
        """Return the number of tiles along each axis."""
        owned = self.run, self.choice.rows, self.choice.columns
        return *self.sizes[:-3], *map(divide_up, self.sizes[-3:], owned)

    @property
    def warps(self) -> int:
        """Count the warps, each of which leaves a partial result of every total."""
        return math.prod(self.counts) * self.choice.patch.warps

    def layout(self, stage: Stage, specs: Mapping[str, ArraySpec]) -> Layout:
        choice, patch, count = self.choice, self.choice.patch, math.prod(self.counts)
        builder, patterns, tiles, shared_strides = self.start_layout(stage, specs)
        builder.number(tile_count=count)
        builder.extents("tiles", self.counts)
        has_aligned_loads = all(
            patterns[input.name] is not AccessPattern.ADJACENT for input in stage.body.inputs
        )
        layout = builder.finish(
            "pipeline",
            divide_up(count, patch.tiles_in_block),
            patterns,
            threads=patch.threads,
            least_blocks=choice.blocks_at_once,
            width=patch.width,
            height=patch.height,
            warps=patch.warps,
            own_columns=choice.columns,
            own_rows=choice.rows,
            has_whole_rows=int(choice.has_whole_rows),
            halo_left=choice.left,
            halo_up=self.work.before.row,
            first_step=self.first_step,
            ahead=choice.ahead,
            unroll=choice.unrolling if has_aligned_loads else 1,
        )
        loop = layout.loop._replace(tiles=tiles, shared_strides=shared_strides)
        return layout._replace(loop=loop, threads=patch.threads, shared_bytes=choice.shared_bytes)

    def start_layout(self, stage: Stage, specs: Mapping[str, ArraySpec]) -> StartedLayout:
        """Give a builder what a pass and the copy of its borders both need."""
        tiling = stage.tiling
        assert tiling is not None
        inputs, outputs = operands_of(stage, specs)
        operands = [_in_order(operand, self.tiles.order) for operand in (*inputs, *outputs)]
        owners: dict[tuple[int, ...], Operand] = {}
        for operand in operands:
            owners.setdefault(operand.strides, operand)
        builder = LayoutBuilder(self.sizes, operands)
        builder.number(run=self.run)
        builder.array("sizes", self.sizes)
        builder.array("arc_starts", [arc.start for arc in tiling.arcs])
        builder.array("arc_sizes", [arc.size for arc in tiling.arcs])
        builder.strides(list(owners.values()))
        tiles = _with_accesses(self.tiles, stage, specs)
        patterns: dict[str, AccessPattern] = {}
        for bundles, covers, first in (
            (tiles.loads, tiling.reads, 0),
            (tiles.stores, tiling.writes, len(inputs)),
        ):
            for bundle in bundles:
                pattern = self._pattern(
                    operands[first + bundle[0]], len(bundle), covers[bundle[0]], tiling
                )
                patterns |= {operands[first + number].name: pattern for number in bundle}
        shared_strides = tuple((x.name, owners[x.strides].name) for x in operands)
        return StartedLayout(builder, patterns, tiles, shared_strides)

    def _pattern(
        self, operand: Operand, channels: int, cover: Cover, tiling: Tiling
    ) -> AccessPattern:
        """Return the pattern of a bundle, from its first channel."""
        if operand.strides[-1] != channels:
            return AccessPattern.STRIDED
        operand = operand._replace(strides=(*operand.strides[:-1], 1))
        arcs, width = map(tiling.arcs.__getitem__, cover.arcs), self.choice.patch.width
        (arc,) = (arc for arc in arcs if arc.axis == self.tiles.axes.column)
        if not operand.allows_vectors(width) or arc.start % width:
            return AccessPattern.ADJACENT
        is_ragged = arc.size % width or self.sizes[-1] % width
        return AccessPattern.RAGGED if is_ragged else AccessPattern.VECTOR


def plan_pipeline(stage: Stage, specs: Mapping[str, ArraySpec], chip: Chip) -> PipelinePlan | None:
    """Return None if no tile can hold the stage."""
    inputs, outputs = operands_of(stage, specs)
    if not (tiles := _tiles_for(stage, specs)):
        return None
    if chip.has_async_copies:
        tiles = tiles._replace(queued=_queued(tiles, inputs))
    body, parts_of = stage.body, tiles.axes.parts_of
    reaches = reaches_of(body.nodes, [out.value for out in body.outputs], len(stage.shape))
    sizes = tuple(1 if axis is None else stage.shape[axis] for axis in tiles.order)
    batch, last_three = math.prod(sizes[:-3]), Offset(*sizes[-3:])
    windows = tiles.windows(body)
    moving = [window for window in windows.values() if not window.is_steady]
    store_lags = [lag for window in windows.values() for lag in window.store_lags.values()]
    if max(map(abs, [*store_lags, *(window.lag for window in moving)])) >= last_three.plane:
        return None  # A plane's number is brought back onto its ring by a single turn.

    loads = {node.attrs["index"]: reach for node, reach in reaches.items() if node.op is LOAD}
    reads, writes = stage.traffic(specs)
    borders = []
    for bundle in tiles.stores:
        if replaced := [loads[n] for n, output in tiles.overwritten if output in bundle]:
            before, after = reduce(Reach.joined, replaced, Reach.of_one_point(len(stage.shape)))
            sides = parts_of(after), parts_of(before), outputs[bundle[0]].itemsize
            borders += [Border(output, *sides) for output in bundle]
    halo = reduce(Reach.joined, reaches.values())
    work = Work(
        tiles.axes,
        windows,
        parts_of(halo.before),
        parts_of(halo.after),
        sizes=Offset(*map(value_of, last_three)),
        whole_row_widths=whole_row_widths(last_three.column),
        batch=value_of(batch),
        read_bytes=_with_waste(reads, stage.read_buffers, inputs, tiles.loads, tiles.axes),
        written_bytes=_with_waste(writes, stage.written_buffers, outputs, tiles.stores, tiles.axes),
        staged_bytes=sum(
            dtype.itemsize * count
            for dtype, count in {(body.outputs[each[0]].dtype, len(each)) for each in tiles.stores}
        ),
        queued_bytes=sum(inputs[number].itemsize for number in tiles.queued),
        accesses=len(inputs) + len(outputs) + len(borders),
        borders=borders,
    )
    if not (choice := best_choice(work, chip)):
        return None
    run = divide_up(last_three.plane, choice.runs_of(work, chip, last_three, batch))
    first_steps = [each.lag - parts_of(reaches[each.value].before).plane for each in moving]
    first_steps += store_lags
    tiles = tiles._replace(borders=choice.borders_of(work))
    return PipelinePlan(tiles, choice, work, sizes, run, min(first_steps))


def _tiles_for(stage: Stage, specs: Mapping[str, ArraySpec]) -> Tiles | None:
    """Give the fastest axis to the columns, and the others with neighbours to planes and rows."""
    tiling = stage.tiling
    assert tiling is not None
    offsets = [node.attrs["offset"] for node in stage.body.nodes if node.op is NEIGHBOUR]
    *slower, column = tiling.order
    crossed = [axis for axis in slower if any(offset[axis] for offset in offsets)] or slower[-1:]
    if len(crossed) > 2:
        return None
    plane, row, *_ = *crossed, None, None
    order = *(axis for axis in slower if axis not in crossed), plane, row, column
    overwritten = tuple(
        (number, position)
        for position, write in enumerate(stage.writes)
        for number, read in enumerate(stage.reads)
        if read.buffer == write.buffer and stage.reads_before_writing(number, position)
    )
    arc_axes = tuple(arc.axis for arc in tiling.arcs)
    tiles = Tiles(Axes(plane, row, column), order, arc_axes, overwritten)
    return _with_accesses(tiles, stage, specs)


def _queued(tiles: Tiles, inputs: Sequence[Operand]) -> tuple[int, ...]:
    """Return the inputs that bring a tile enough new bytes on each step to be worth a queue."""
    axes = tiles.axes.plane, tiles.axes.column
    return tuple(
        number
        for number, operand in enumerate(inputs)
        if operand.itemsize in _QUEUED_ITEMSIZES
        and all(tiles.varies_along(number, axis) for axis in axes)
    )


def _with_accesses(tiles: Tiles, stage: Stage, specs: Mapping[str, ArraySpec]) -> Tiles:
    assert stage.tiling is not None
    (_, reads, writes, _), rank, column = stage.tiling, len(stage.shape), tiles.axes.column
    return tiles._replace(
        reads=reads,
        writes=writes,
        loads=bundles_of(stage.reads, reads, specs, rank, column),
        stores=bundles_of(stage.writes, writes, specs, rank, column),
    )


def _in_order(operand: Operand, order: Sequence[int | None]) -> Operand:
    strides = tuple(0 if axis is None else operand.strides[axis] for axis in order)
    return operand._replace(strides=strides)


def _with_waste(
    traffic: Mapping[str, int],
    buffers: Sequence[str],
    operands: Sequence[Operand],
    bundles: Bundles,
    axes: Axes,
) -> int:
    """Add up some buffers' bytes. One whose columns lie apart moves more than its elements."""
    factors = dict.fromkeys(traffic, 1.0)
    for first, *others in bundles:
        _, strides, itemsize, *_ = operands[first]
        step = abs(value_of(strides[axes.column]))
        if itemsize and step > 1 and not others:
            factors[buffers[first]] = min(step, SECTOR_BYTES / itemsize)
    return int(sum(value_of(nbytes) * factors[buffer] for buffer, nbytes in traffic.items()))
