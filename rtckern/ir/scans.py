"""A scan whose rows are cut into parts runs as three stages."""

import dataclasses

from rtckern.ir.access import Access
from rtckern.ir.body import Body, Input, Output, Reducer
from rtckern.ir.node import Node
from rtckern.ir.primitives import LOAD
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Stage
from rtckern.ir.types import Type

START = "part_start"  # the input that has the total of the parts before


def in_parts(stage: Stage, shape: Shape, buffer: str) -> tuple[Stage, Stage, Stage]:
    """Return stages that find the parts' totals, scan those, and scan each part from its start."""
    body, scan = stage.body, stage.body.scan
    assert scan is not None
    dtype = scan.type.dtype
    kept = (None if axis in stage.axes else axis for axis in range(len(stage.shape)))
    by_row, whole = Access.along(buffer, (None, *kept)), Access.along(buffer, range(len(shape)))

    total = Output(dtype, scan, Reducer(scan.op, dtype))
    totals = dataclasses.replace(body, name=f"{body.name}_totals", outputs=(total,))
    load = Node(LOAD, (), {"index": 0}, Type(dtype))
    start = Output(dtype, Node(scan.op, (load,), {"exclusive": True}, Type(dtype)))
    comment = ("Scans the totals of the parts of rows.",)
    inputs = (Input(dtype, "partial0", "the parts' totals"),)
    starts = Body(f"{body.name}_starts", comment, inputs, (), (start,), body.fast_math)
    last = dataclasses.replace(body, inputs=(*body.inputs, Input(dtype, START, "of each part")))
    why = "the rows are too few to fill the GPU, so their parts start from the totals before them"
    return (
        stage._replace(body=totals, writes=(by_row,)),
        Stage(starts, shape, (0,), (whole,), (whole,), (), why),
        stage._replace(body=last, reads=(*stage.reads, by_row), reason=why),
    )
