"""Find the loops that may share a kernel with the steps around them.

This is a quick guess from the ops alone. Whether they do share one is decided for each call.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rtckern.ir.op import Kind, Op
from rtckern.ir.script import Block, Branch, Free, HostCall, Live, Loop, Move, Section, Step
from rtckern.ops.core import LOCAL_COMPOSITES


class Placed(NamedTuple):
    """A step, and the variables that are live before it and after it."""

    step: Step
    before: Live
    after: Live


def in_sections(placed: Sequence[Placed]) -> Iterator[Step]:
    """Yield the same steps, with each run that may be one kernel in a section."""
    for may_share, group in groupby(placed, lambda each: _may_share_a_kernel(each.step)):
        run = list(group)
        steps = [each.step for each in run]
        loops = [step for step in steps if isinstance(step, Loop)]
        if may_share and loops and len(loops) + sum(map(_makes_arrays, steps)) > 1:
            yield Section(loops[0].line, steps, run[0].before, run[-1].after)
        else:
            yield from steps


def _may_share_a_kernel(step: Step) -> bool:
    if isinstance(step, Loop):
        return step.count is not None and all(map(_is_elementwise, step.body))
    return _is_elementwise(step)


def _is_elementwise(step: Step) -> bool:
    match step:
        case Block(graph):
            return all(_is_local(node.op) for node in graph.nodes)
        case HostCall():
            return not (step.waits or step.takes_arrays or step.has_effect)
        case Branch(waits=False):
            return all(map(_is_elementwise, (*step.if_true, *step.if_false)))
    return isinstance(step, Move | Free)


def _is_local(op: Op) -> bool:
    """Tell whether an element of the result needs only one element of each operand."""
    return (
        op.kind in (Kind.POINTWISE, Kind.STRUCTURAL) or bool(op.aliasing) or op in LOCAL_COMPOSITES
    )


def _makes_arrays(step: Step) -> bool:
    return isinstance(step, Block) and step.is_on_device
