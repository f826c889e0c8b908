"""The loop for many short scans whose rows suit no vector.

A slab is a row or, if the scanned axis is not the fastest, the rows that are interleaved. Where all
arrays have whole slabs end to end, a block passes some through shared memory in flat vectors.
"""

import math

from rtckern.ir.shapes import Shape
from rtckern.schedule.layout import THREADS, Layout, LayoutBuilder, access_pattern
from rtckern.schedule.reduction import Reduction
from rtckern.schedule.tuning import Tuning
from rtckern.util.integers import divide_up, power_of_two_above


def plan_scan_slabs(rows: Reduction, total_bytes: int, tuning: Tuning) -> Layout | None:
    width, run, count = tuning.width, rows.reduced[-1], math.prod(rows.shape)
    columns = 1 if rows.is_inner else rows.kept[-1]
    slab, operands = run * columns, [*rows.inputs, *rows.stores]
    dense: Shape
    if rows.is_inner:
        dense, is_awkward = (run, 1), run % width > 0 and run != power_of_two_above(run)
    else:
        dense = slab, 1, columns
        is_awkward = columns % width > 0 or columns < tuning.least_scan_columns * width
    room = tuning.scan_slab_bytes // (total_bytes * THREADS * width)
    unroll = max(min(tuning.scan_slab_vectors, room), divide_up(slab + width, THREADS * width))
    if (
        not is_awkward
        or not 0 < unroll <= room
        or run > tuning.most_slab_steps * columns**0.5
        or count < THREADS * width
        or any(operand.strides != dense for operand in operands)
    ):
        return None
    each = (THREADS * unroll - 1) * width // slab
    builder = LayoutBuilder((count,), ())
    builder.number(count=count, span=each * slab, run=run, slab=slab)
    builder.number(lead=rows.stores[0].misalignment // rows.stores[0].itemsize)
    builder.extents("rows", (each, columns))
    flat = (operand._replace(strides=(1,)) for operand in operands)
    patterns = {operand.name: access_pattern(operand, width, is_anywhere=True) for operand in flat}
    blocks = divide_up(count, each * slab)
    return builder.finish("scan_slabs", blocks, patterns, width=width, unroll=unroll)
