"""What a stage costs on a chip, counted in the bytes that memory could move in the same time."""

import math
from typing import NamedTuple

from rtckern.ir.cost import Cost
from rtckern.ir.program import Program
from rtckern.ir.shapes import memory_order
from rtckern.ir.sizes import value_of
from rtckern.ir.stage import Stage
from rtckern.schedule.arithmetic import LAUNCH_BYTES, instructions, overlapped
from rtckern.schedule.launches import Scheduler
from rtckern.schedule.layout import SECTOR_BYTES
from rtckern.targets.chip import Chip

# A row program that needs a cluster, or whose vectors run across rows, takes a tenth more.
_UNUSUAL_SHARE = 10
_UNTILED_OVERHEAD = 1.1  # A stencil takes about this much longer than its bytes would.
_MOST_IN_BLOCK = 1 << 20  # bytes; a plain reduction would share a longer row among blocks


class OnChip(NamedTuple):
    chip: Chip
    needs_slices: bool = False
    runs_tiles: bool = True

    def has_room_for(self, nbytes: int) -> bool:
        return 2 * nbytes <= self.chip.memory_bytes

    def duration(self, stage: Stage, buffers: Program) -> Cost:
        if stage.tiling:
            plan = Scheduler(buffers, self.chip).tiles_for(stage)
            if plan is None:
                return Cost(0, objection="no tile can hold it")
            return Cost(plan.choice.nbytes + LAUNCH_BYTES * (2 if stage.axes else 1))
        body = stage.interior.body if stage.interior else stage.body
        count = instructions(body.interior_nodes, self.chip) + len(stage.reads) + len(stage.writes)
        moved, points = value_of(stage.bytes_moved(buffers.specs)), value_of(math.prod(stage.shape))
        return Cost(overlapped(_UNTILED_OVERHEAD * moved, count * points) + LAUNCH_BYTES)

    def cost(self, stage: Stage, buffers: Program) -> Cost:
        moved = stage.bytes_moved(buffers.specs)
        wasted = _wasted_bytes(stage, buffers) if stage.axes else 0
        if not stage.body.is_row_program:
            return Cost(moved + wasted, not wasted)
        rows = Scheduler(buffers, self.chip).row_program(stage)
        if rows.objection:
            return Cost(moved, objection=rows.objection)
        layout = rows.launches[0].layout
        blocks = layout.blocks * layout.cluster
        if not stage.column_axes and blocks < self._least_blocks(moved):
            return Cost(moved, objection="its rows are too few to fill the card")
        if not rows.is_simple:
            wasted += moved // _UNUSUAL_SHARE
        if rows.sums_lanes and layout.cluster > 1:
            wasted += moved  # Each block then reads a narrow strip, at half the memory's speed.
        return Cost(moved + wasted, rows.is_simple and not wasted)

    def _least_blocks(self, nbytes: int) -> int:
        """Return how many blocks it takes to move so many bytes at the memory's speed."""
        return min(2 * self.chip.processors, nbytes // _MOST_IN_BLOCK)


def _wasted_bytes(stage: Stage, buffers: Program) -> int:
    """Count the rest of each sector that a transposed operand moves. Only an elementwise loop has
    tiles for those."""
    operands = []
    for access in (*stage.reads, *stage.writes):
        spec = buffers.specs[access.buffer]
        strides = access.strides(spec, len(stage.shape))
        is_whole = all(
            stride or size == 1 for stride, size in zip(strides, stage.shape, strict=True)
        )
        if is_whole and not (access.is_indirect or access.buffer.startswith("iota[")):
            operands.append((spec.dtype.itemsize, strides))
    fastest = [
        [axis for axis in memory_order(stage.shape, [strides]) if stage.shape[axis] != 1][-1:]
        for _, strides in operands
    ]
    usual = max(fastest, key=fastest.count, default=[])
    return math.prod(stage.shape) * sum(
        max(min(abs(strides[axis]), SECTOR_BYTES) - itemsize, 0)
        for (itemsize, strides), fastest_axes in zip(operands, fastest, strict=True)
        for axis in usual
        if fastest_axes != usual
    )
