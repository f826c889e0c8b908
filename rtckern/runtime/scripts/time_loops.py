"""Tell quickly whether a loop may be a stencil's time loop, which is worth a trial in batches."""

import math
from collections.abc import Sequence
from typing import Any

from rtckern.fusion import plan
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.node import Node
from rtckern.ir.primitives import OPERAND
from rtckern.ir.script import Block, Loop, Section, each_step
from rtckern.ops.core import SHIFTS
from rtckern.runtime.scripts.host_values import is_array

LEAST_BYTES = 24 << 20  # The host could not keep up with smaller trips.
_LEAST_TRIPS = 13


def has_shifts(loop: Loop) -> bool:
    """Tell whether an innermost loop takes a slice or a roll that does not follow its counter."""
    steps = list(each_step(loop.body))
    if any(isinstance(step, Loop | Section) for step in steps):
        return False
    for block in (step for step in steps if isinstance(step, Block)):
        counting: set[Node] = set()
        for node in block.graph.nodes:
            is_counter = node.op is OPERAND and block.inputs[node.attrs["index"]] == loop.counter
            if is_counter or not counting.isdisjoint(node.args):
                counting.add(node)
            elif node.op in SHIFTS:
                return True
    return False


def is_large(loop: Loop, values: Sequence[Any]) -> bool:
    if loop.count is not None and values[loop.count] in range(_LEAST_TRIPS):
        return False
    return are_large([values[variable] for variable in loop.live])


def are_large(values: Sequence[Any]) -> bool:
    """Tell whether the grids among some values take long enough to hide the host's work."""
    arrays = {id(value): value for value in values if is_array(value)}.values()
    grids = (array for array in arrays if math.prod(array.shape) >= plan.LEAST_TILED)
    return sum(math.prod(x.shape) * as_dtype(x.dtype).itemsize for x in grids) >= LEAST_BYTES
