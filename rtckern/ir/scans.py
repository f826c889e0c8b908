"""The stages of a scan whose rows are cut into parts."""

import dataclasses

from rtckern.ir.access import Access
from rtckern.ir.body import Body, Input, Output, Reducer
from rtckern.ir.dtypes import UINT64
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONSTANT, LOAD
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Stage
from rtckern.ir.types import Type

START = "part_start"  # the input that has the total of the parts before
BOARD = "board"  # the input on which blocks post their totals, for later ones to read
_WHY = "the rows are too few to fill the GPU, so their parts start from the totals before them"


def looking_back(stage: Stage, size: int, buffer: str) -> tuple[Stage, Stage]:
    """Return a stage that clears a board of so many words, and the scan that uses it."""
    body, zero = stage.body, Node(CONSTANT, (), {"value": 0}, Type(UINT64))
    comment = ("Clears the board on which the parts of rows post their totals.",)
    clearing = Body(f"{body.name}_clear", comment, (), (), (Output(UINT64, zero),), body.fast_math)
    scan = dataclasses.replace(body, inputs=(*body.inputs, Input(UINT64, BOARD, "of totals")))
    reads = *stage.reads, Access.along(buffer, [None])
    board = (Access.along(buffer, [0]),)
    return (
        Stage(clearing, (size,), (), (), board, (), stage.reason, lines=stage.lines),
        stage._replace(body=scan, reads=reads, reason=_WHY),
    )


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
    combining = {name: value for name, value in scan.attrs.items() if name == "combine"}
    start = Output(dtype, Node(scan.op, (load,), {**combining, "exclusive": True}, Type(dtype)))
    comment = ("Scans the totals of the parts of rows.",)
    inputs = (Input(dtype, "partial0", "the parts' totals"),)
    starts = Body(f"{body.name}_starts", comment, inputs, (), (start,), body.fast_math)
    last = dataclasses.replace(body, inputs=(*body.inputs, Input(dtype, START, "of each part")))
    return (
        stage._replace(body=totals, writes=(by_row,)),
        Stage(starts, shape, (0,), (whole,), (whole,), (), _WHY, lines=stage.lines),
        stage._replace(body=last, reads=(*stage.reads, by_row), reason=_WHY),
    )
