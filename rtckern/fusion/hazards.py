"""Keep a write to an operand from changing what is still to be read of it.

Such a write goes to a temporary instead, and a last stage copies that into place.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from rtckern.ir.access import Access
from rtckern.ir.affine import loop_index, variables_of
from rtckern.ir.body import Body, Input, Output
from rtckern.ir.dtypes import DType
from rtckern.ir.node import Node
from rtckern.ir.primitives import LOAD
from rtckern.ir.stage import Stage, Staged
from rtckern.ir.types import Dims, Type
from rtckern.util.integers import common_divisor

_Copy = tuple[Access, Access, DType]


def without_hazards(staged: Staged, written: Collection[str], name: str) -> Staged:
    stages, temporaries = list(staged.stages), dict(staged.temporaries)
    copies: dict[Dims, list[_Copy]] = defaultdict(list)
    for number, stage in enumerate(stages):
        writes = list(stage.writes)
        for place, (write, out) in enumerate(zip(stage.writes, stage.body.outputs, strict=True)):
            if write.buffer in written and _endangers(write, out, stages[number:]):
                axes = variables_of(write.at)
                shape = tuple(size if n in axes else 1 for n, size in enumerate(stage.shape))
                writes[place] = Access(f"new[{sum(map(len, copies.values()))}]", loop_index(shape))
                temporaries[writes[place].buffer] = Type(out.dtype, shape)
                copies[shape].append((writes[place], write, out.dtype))
        stages[number] = stage._replace(writes=tuple(writes))
    return Staged([*stages, *(_copying(name, *it) for it in copies.items())], temporaries)


def _endangers(write: Access, out: Output, stages: Sequence[Stage]) -> bool:
    """`stages` begins with its own, in which a thread may read the element that it writes."""
    own = stages[0]
    return any(
        read.buffer == write.buffer
        and not (stage is own and read == write and not out.is_reduced)
        and _may_meet(write, own.shape, read, stage.shape)
        for stage in stages
        for read in stage.reads
    )


def _may_meet(write: Access, written: Any, read: Access, shape: Any) -> bool:
    for first, second in () if read.is_indirect else zip(write.at, read.at, strict=True):
        (low, high), (other_low, other_high) = first.bounds(written), second.bounds(shape)
        step = common_divisor(factor for _, factor in first.terms + second.terms)
        if high < other_low or other_high < low or (first.constant - second.constant) % step:
            return False
    return True


def _copying(name: str, shape: Dims, copies: Sequence[_Copy]) -> Stage:
    reads, writes, dtypes = zip(*copies, strict=True)
    inputs = tuple(Input(it, f"in{n}", "from an earlier launch") for n, it in enumerate(dtypes))
    outputs = tuple(
        Output(it, Node(LOAD, (), {"index": n}, Type(it))) for n, it in enumerate(dtypes)
    )
    body = Body(f"{name}_write", ("Copies results into place.",), inputs, (), outputs, False)
    return Stage(body, shape, (), reads, writes, (), "it writes what an earlier launch had to read")
