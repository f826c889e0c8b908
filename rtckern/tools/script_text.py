"""Print a script's loops, branches and waits, each with the user's line."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence

from rtckern.ir.lines import Line
from rtckern.ir.nest.statements import Memory
from rtckern.ir.script import (
    Block,
    Branch,
    HostCall,
    Jump,
    Loop,
    Looping,
    Return,
    Scope,
    Script,
    Section,
    Step,
    each_step,
)
from rtckern.loops.translate.variables import may_gain_from_a_graph
from rtckern.loops.unfit import LargeTrips, Unfit
from rtckern.tools.loop_ways import AsScans, InBatches, InOneKernel, LoopWay, OnHost
from rtckern.tools.nest_text import ways_of

_INDENT = "    "
_WAITING = "wait for the device, and "


def print_script(
    script: Script,
    lines_of: Callable[[Block | Loop], Sequence[str]],
    loops: Mapping[Looping, LoopWay],
) -> list[str]:
    """`lines_of` says what a block, or a batch of a loop's trips, does on the device."""
    return list(_lines(script.steps, lines_of, loops))


def _lines(
    steps: Sequence[Step],
    lines_of: Callable[[Block | Loop], Sequence[str]],
    loops: Mapping[Looping, LoopWay],
) -> Iterator[str]:
    def indented(body: Sequence[Step]) -> list[str]:
        return [_INDENT + line for line in _lines(body, lines_of, loops)]

    for step in steps:
        match step:
            case Block() if details := lines_of(step):
                yield _headed("run", step.lines)
                yield from (_INDENT + line for line in details)
            case HostCall() if step.waits or step.has_effect:
                what = step.what if step.has_effect else f"read {step.what}"
                yield _headed(_WAITING + what if step.waits else what, [step.line])
            case Branch():
                yield _headed(_WAITING + "branch" if step.waits else "branch", [step.line])
                yield from indented(step.if_true)
                if otherwise := indented(step.if_false):
                    yield from ("else", *otherwise)
            case Loop() if isinstance(loops[step], AsScans):
                yield _headed("take all of a loop's trips as an associative scan", [step.line])
                yield from (_INDENT + line for line in lines_of(step))
            case Loop() if isinstance(batches := loops[step], InBatches):
                yield _headed(f"loop in batches of {batches.sample.trips} trips", [step.line])
                yield from (_INDENT + line for line in lines_of(step))
                yield f"{_INDENT}and singly for the first trip, and the few that are left over"
                yield from indented(step.body)
            case Loop() if isinstance(on_host := loops[step], OnHost):
                yield _headed("loop on the host", [step.line])
                why = on_host.why
                place = f" (line {why.line.number})" if why.line and why.line != step.line else ""
                yield f"{_INDENT}because {why.reason}{place}"
                if _may_be_replayed(step, why, loops):
                    yield f"{_INDENT}as a CUDA graph with a while node, once its trips repeat"
                yield from indented(step.body)
            case Loop() | Section() if isinstance(nest := loops[step], InOneKernel):
                plan = nest.plan
                crew = "one thread" if plan.launch.shape.size == 1 else plan.nest.crew.value
                yield _headed(f"loop in one kernel, on {crew}", [step.line])
                if others := _lines_around_loops(step):
                    yield _INDENT + _headed("with the work around it", others)
                if names := sorted(
                    {b.name for b in plan.nest.on_chip if b.memory is Memory.SHARED}
                ):
                    yield f"{_INDENT}in shared memory: {', '.join(names)}"
                for depth, line, way in ways_of(plan.nest):
                    yield f"{_INDENT * (depth + 1)}{f'line {line.number}: ' if line else ''}{way}"
            case Scope() | Section():
                yield from _lines(step.body, lines_of, loops)
            case Jump():
                yield _headed(step.word, [step.line])
            case Return():
                yield "return"


def _may_be_replayed(loop: Loop, why: Unfit, loops: Mapping[Looping, LoopWay]) -> bool:
    inner = (step for step in each_step(loop.body) if isinstance(step, Loop))
    are_compiled = all(isinstance(loops[step], InOneKernel) for step in inner if step in loops)
    return are_compiled and may_gain_from_a_graph(loop, isinstance(why, LargeTrips))


def _lines_around_loops(looping: Looping) -> list[Line]:
    """Return the lines of the array statements that a section has outside its loops."""
    steps = looping.body if isinstance(looping, Section) else []
    blocks = (step for step in steps if isinstance(step, Block) and step.is_on_device)
    return sorted({line for block in blocks for line in block.lines})


def _headed(words: str, lines: Sequence[Line | None]) -> str:
    """Put one line's place and text after some words, or the places of several."""
    by_file: dict[str, list[Line]] = {}
    for line in filter(None, lines):
        by_file.setdefault(os.path.basename(line.file), []).append(line)
    places = "; ".join(
        f"{file}:{', '.join(str(line.number) for line in each)}" for file, each in by_file.items()
    )
    text = f": {lines[0].text}" if len(lines) == 1 and lines[0] and lines[0].text else ""
    return f"{words} ({places}){text}" if places else words
