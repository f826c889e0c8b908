"""Find the steps that need Python, but run only on the way out of a loop.

In `print("converged after", step); break`, or before a `raise`, the kernel can end early and leave
the rest to the host.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rtckern.ir.lines import Line
from rtckern.ir.script import HostCall, Jump, Live, Looping, Return, Step, bodies_of, each_step
from rtckern.loops.translate.blocks import can_compile
from rtckern.loops.translate.lists import is_list_call
from rtckern.loops.translate.variables import live_before


@dataclass(frozen=True, eq=False)
class Ending:
    steps: Sequence[Step]  # The first needs Python, and the last leaves the loop.
    live: Live  # before them
    line: Line | None


def needs_python(step: Step) -> bool:
    return isinstance(step, HostCall) and not (can_compile(step) or is_list_call(step))


def endings_of(loop: Looping) -> dict[Step, Ending]:
    """Return each of a loop's endings, under its first step."""
    inside = set(each_step(loop.body))
    bodies = (body for step in each_step([loop]) for body in bodies_of(step))
    return {ending.steps[0]: ending for body in bodies for ending in _ending_in(body, inside)}


def _ending_in(body: Sequence[Step], inside: set[Step]) -> Iterator[Ending]:
    first = next((step for step in body if needs_python(step)), None)
    if not isinstance(first, HostCall):
        return
    steps = []
    for step in body[body.index(first) :]:
        steps.append(step)
        if bodies_of(step) or (isinstance(step, Jump) and step.out_of in inside):
            return
        if isinstance(step, Jump | Return) or (isinstance(step, HostCall) and step.raises):
            after = step.out_of.live if isinstance(step, Jump) else frozenset()
            yield Ending(steps, live_before(steps, after), first.line)
            return
