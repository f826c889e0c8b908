"""Lay a tiled stage out as a launch."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from rtckern.ir.body import Body
from rtckern.ir.node import Node
from rtckern.ir.primitives import NEIGHBOUR
from rtckern.ir.shapes import ArraySpec, memory_order
from rtckern.ir.sizes import value_of
from rtckern.ir.stage import Stage
from rtckern.ir.tiling import Cover, Reach, Tiling, reaches_of
from rtckern.schedule.layout import (
    SECTOR_BYTES,
    AccessPattern,
    Layout,
    LayoutBuilder,
    Operand,
)
from rtckern.schedule.operands import operands_of
from rtckern.schedule.pipeline.patches import Work, best_choice
from rtckern.schedule.pipeline.windows import Axes, Offset, Window, windows_of
from rtckern.targets.chip import Chip
from rtckern.util.integers import divide_up

_MOST_INTERLEAVED = 9  # channels
_UNROLL = 1
_PLANES_AHEAD = 4  # that a thread asks the second-level cache for


class Tiles(NamedTuple):
    """This is the part of a tiled stage that is compiled in, besides its body."""

    axes: Axes
    order: tuple[
        int | None, ...
    ]  # the stage's axes, with the planes, the rows and the columns last
    arc_axes: tuple[int, ...]
    reads: tuple[Cover, ...]
    writes: tuple[Cover, ...]

    def windows(self, body: Body) -> dict[Node, Window]:
        steady = [
            number
            for number, cover in enumerate(self.reads)
            if all(self.arc_axes[arc] != self.axes.plane for arc in cover.arcs)
        ]
        return windows_of(body, self.axes, steady)


class PipelinePlan(NamedTuple):
    layout: Layout
    nbytes: int  # its cost
    warps: int  # Each leaves a partial result of every total.


def plan_pipeline(stage: Stage, specs: Mapping[str, ArraySpec], chip: Chip) -> PipelinePlan | None:
    """Return None if no tile can hold the stage."""
    tiling, shape = stage.tiling, stage.shape
    assert tiling is not None
    inputs, outputs = operands_of(stage, specs)
    if not (tiles := _tiles_for(stage, tiling, [*outputs, *inputs])):
        return None
    results = [out.value for out in stage.body.outputs]
    reaches = reaches_of(stage.body.nodes, results, len(shape))
    reach = reduce(Reach.joined, reaches.values())
    before, after = map(tiles.axes.parts_of, reach)
    *batch, planes, rows, columns = (1 if axis is None else shape[axis] for axis in tiles.order)
    windows = tiles.windows(stage.body)
    moving = [window for window in windows.values() if not window.is_steady]
    first_steps = [
        each.lag - tiles.axes.parts_of(reaches[each.value].before).plane for each in moving
    ]
    if any(abs(window.lag) >= planes for window in moving):
        return None  # A plane's number is brought back onto its ring by a single turn.

    reads, writes = stage.traffic(specs)
    work = Work(
        tiles.axes, windows, before, after,
        Offset(*map(value_of, (planes, rows, columns))),
        value_of(math.prod(batch)),
        _with_waste(reads, stage.read_buffers, inputs, tiles.axes),
        _with_waste(writes, stage.written_buffers, outputs, tiles.axes),
        len(inputs) + len(outputs),
    )  # fmt: skip
    if not (choice := best_choice(work, chip)):
        return None
    sizes, patch = Offset(planes, rows, columns), choice.patch
    run = divide_up(planes, choice.runs_of(work, chip, sizes, math.prod(batch)))
    counts = (
        *batch,
        divide_up(planes, run),
        divide_up(rows, choice.rows),
        divide_up(columns, choice.columns),
    )
    operands = [_in_order(operand, tiles.order) for operand in (*inputs, *outputs)]

    builder = LayoutBuilder((*batch, *sizes), operands)
    builder.number(tile_count=math.prod(counts), run=run)
    builder.extents("tiles", counts)
    builder.array("sizes", (*batch, *sizes))
    builder.array("arc_starts", [arc.start for arc in tiling.arcs])
    builder.array("arc_sizes", [arc.size for arc in tiling.arcs])
    builder.strides(operands)
    covers = zip(operands, tiling.reads + tiling.writes, strict=True)
    layout = builder.finish(
        "pipeline",
        divide_up(math.prod(counts), patch.tiles_in_block),
        {x.name: _pattern(x, cover, tiling, tiles.axes, patch.width) for x, cover in covers},
        threads=patch.threads,
        least_blocks=choice.blocks_at_once,
        width=patch.width,
        height=patch.height,
        warps=patch.warps,
        own_columns=choice.columns,
        own_rows=choice.rows,
        halo_left=choice.left,
        halo_up=before.row,
        first_step=min(first_steps, default=0),
        ahead=_PLANES_AHEAD,
        unroll=_UNROLL,
    )
    layout = layout._replace(
        loop=layout.loop._replace(tiles=tiles),
        threads=patch.threads,
        shared_bytes=choice.shared_bytes,
    )
    return PipelinePlan(layout, choice.nbytes, math.prod(counts) * patch.warps)


def _tiles_for(stage: Stage, tiling: Tiling, operands: Sequence[Operand]) -> Tiles | None:
    """Give the fastest axis to the columns, and the others with neighbours to planes and rows."""
    offsets = [node.attrs["offset"] for node in stage.body.nodes if node.op is NEIGHBOUR]
    whole = [x.strides for x in operands if x.is_streamed] or [operands[0].strides]
    *slower, column = memory_order(stage.shape, whole[:1])
    crossed = [axis for axis in slower if any(offset[axis] for offset in offsets)] or slower[-1:]
    if len(crossed) > 2:
        return None
    axes = Axes(*(*crossed, None, None)[:2], column)
    order = *(axis for axis in slower if axis not in crossed), *axes
    return Tiles(axes, order, tuple(arc.axis for arc in tiling.arcs), tiling.reads, tiling.writes)


def _in_order(operand: Operand, order: Sequence[int | None]) -> Operand:
    strides = tuple(0 if axis is None else operand.strides[axis] for axis in order)
    return operand._replace(strides=strides)


def _pattern(
    operand: Operand, cover: Cover, tiling: Tiling, axes: Axes, width: int
) -> AccessPattern:
    starts = [tiling.arcs[arc].start for arc in cover.arcs if tiling.arcs[arc].axis == axes.column]
    if operand.strides[-1] != 1:
        return AccessPattern.STRIDED
    is_aligned = operand.allows_vectors(width) and starts[0] % width == 0
    return AccessPattern.VECTOR if is_aligned else AccessPattern.ADJACENT


def _with_waste(
    traffic: Mapping[str, int], buffers: Sequence[str], operands: Sequence[Operand], axes: Axes
) -> int:
    """Add up some buffers' bytes. One whose columns lie far apart moves a sector for each."""
    factors = dict.fromkeys(traffic, 1)
    for buffer, operand in zip(buffers, operands, strict=True):
        if operand.itemsize and abs(value_of(operand.strides[axes.column])) > _MOST_INTERLEAVED:
            factors[buffer] = SECTOR_BYTES // operand.itemsize
    return sum(value_of(nbytes) * factors[buffer] for buffer, nbytes in traffic.items())
