"""Estimate what a stencil's arithmetic costs, in the bytes that memory could move meanwhile."""

from collections.abc import Iterable

from rtckern.ir.dtypes import FLOAT64
from rtckern.ir.node import Node
from rtckern.ir.primitives import OVERLAY
from rtckern.targets.chip import Chip

LAUNCH_BYTES = 8 << 20
_BYTES_AN_INSTRUCTION = 0.16  # of one thread, on an H200
_COSTLY_OP = 12  # instructions for a division or a function
_FAST_DOUBLE, _SLOW_DOUBLE = 1.3, 32  # the same for a float64 op, on either kind of card


def instructions(nodes: Iterable[Node], chip: Chip) -> float:
    return sum(_instructions_of(node, chip) for node in nodes)


def overlapped(moved_bytes: float, instruction_count: float) -> int:
    """Return the cost of moving and computing at once. Neither hides all of the other."""
    return int((moved_bytes**3 + (instruction_count * _BYTES_AN_INSTRUCTION) ** 3) ** (1 / 3))


def _instructions_of(node: Node, chip: Chip) -> float:
    if node.op is OVERLAY:
        return 1 + node.type.dtype.itemsize / 4
    if not (node.op.code or node.op.custom):
        return 0
    dtype = node.attrs.get("operand", node.type.dtype)
    count = (1 if node.op.is_cheap else _COSTLY_OP) * (3 if dtype.kind == "c" else 1)
    if dtype.real is FLOAT64:
        return count * (_FAST_DOUBLE if chip.has_fast_doubles else _SLOW_DOUBLE)
    return count
