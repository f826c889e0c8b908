"""Say what a call would launch, and how its memory traffic compares with the least possible."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from rtckern.codegen import nests
from rtckern.codegen.parameters import entry_name
from rtckern.ir.library_call import LibraryCall
from rtckern.ir.nest.queries import read_buffers, written_buffers
from rtckern.ir.nest.statements import Buffer
from rtckern.ir.printer import print_program
from rtckern.ir.routines import MathLibrary
from rtckern.ir.script import Block, Loop, Step, each_step
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.loops.estimates import usual_size
from rtckern.runtime.callers import Caller
from rtckern.runtime.executable import link
from rtckern.schedule.records import Chain, Launch, launches_of
from rtckern.tools.describe import Described, DescribedScript, describe_call
from rtckern.tools.loop_ways import nests_among
from rtckern.tools.script_text import print_script

if TYPE_CHECKING:
    from rtckern.loops.plan import NestPlan


class LaunchReport(NamedTuple):
    name: str  # as a profiler shows it
    loop: str  # or the library that is called
    shape: Shape
    axes: Shape  # those that it reduces or scans
    reads: dict[str, int]  # bytes, by buffer
    writes: dict[str, int]
    reason: str  # why it is not part of the launch before it
    later_shapes: tuple[Shape, ...]  # that a chain goes on to loop over, or a library also takes


class Explanation(str):
    """Text to print, which also holds its facts in attributes."""

    launches: tuple[LaunchReport, ...]
    bytes_moved: int
    least_bytes: int
    scratch_bytes: int  # the memory that the call's temporaries take together
    program: str  # its buffers and its steps, with the index of every access

    def __repr__(self) -> str:
        return str(self)


def explain_call(caller: Caller, operands: Sequence[Any], keywords: dict[str, Any]) -> Explanation:
    described = describe_call(caller, operands, keywords)
    return _of_script(described) if isinstance(described, DescribedScript) else _of_graph(described)


def _of_script(described: DescribedScript) -> Explanation:
    """Explain each block for one trip. How often it runs is known only to a run."""
    parts = {
        block: _of_graph(part)
        for block, part in described.blocks.items()
        if isinstance(part, Described)
    }

    batches = {loop: _of_graph(batch) for loop, batch in described.batches.items()}

    def lines_of(block: Block | Loop) -> list[str]:
        if isinstance(block, Loop):
            return batches[block].splitlines()[1:-1]
        if block in parts:
            return parts[block].splitlines()[1:-1]
        error = described.blocks[block]
        return (
            []
            if error is None
            else ["is planned when it runs, since a first trip's sizes do not suit it"]
        )

    plans = nests_among(described.loops)
    reports: dict[Step, Sequence[LaunchReport]] = {
        step: part.launches for step, part in parts.items()
    }
    reports |= {loop: batch.launches for loop, batch in batches.items()}
    reports |= {loop: (_nest_report(plan),) for loop, plan in plans.items()}
    steps, compiled = list(described.script.all_steps()), set(each_step(list(plans)))
    launches = tuple(launch for step in steps for launch in reports.get(step, ()))
    waits = sum(getattr(step, "waits", False) for step in steps if step not in compiled)
    waits += sum(plan.built.waits for plan in plans.values())
    summary = (
        f"{len(launches)} {'launch' if len(launches) == 1 else 'launches'} and "
        f"{waits} {'wait' if waits == 1 else 'waits'}, each counted once"
    )
    lines = [
        f"{described.name} is a script",
        *print_script(described.script, lines_of, described.loops),
        summary,
    ]
    explanation = Explanation("\n".join(lines))
    explanation.launches = launches
    explanation.bytes_moved = sum(part.bytes_moved for part in parts.values())
    explanation.least_bytes = sum(part.least_bytes for part in parts.values())
    each: dict[Step, Explanation] = {**parts, **batches}  # type: ignore[dict-item]
    explanation.scratch_bytes = max((part.scratch_bytes for part in each.values()), default=0)
    programs = print_script(
        described.script,
        lambda step: each[step].program.splitlines() if step in each else [],
        described.loops,
    )
    explanation.program = "\n".join(programs)
    return explanation


def _nest_report(plan: "NestPlan") -> LaunchReport:
    """Report a compiled loop as touching the whole of each array once."""

    def sizes(buffers: Collection[Buffer]) -> dict[str, int]:
        given = sorted((buffer for buffer in buffers if buffer.is_given), key=attrgetter("name"))
        return {b.name: int(usual_size(b.shape)) * b.dtype.itemsize for b in given}

    body = plan.nest.body
    traffic = sizes(read_buffers(body)), sizes(written_buffers(body))
    return LaunchReport(nests.entry_name(plan.nest), "nest", (), (), *traffic, "", ())


def _of_graph(described: Described) -> Explanation:
    name, call, plan = described
    schedule = described.schedule(described.chip())
    specs = schedule.specs
    launches = tuple(_report(launch, specs) for launch in launches_of(schedule))
    moved = sum(sum(launch.reads.values()) + sum(launch.writes.values()) for launch in launches)
    least = _least_bytes(launches, plan.buffers.specs)

    arrays = ", ".join(
        f"{operand}: {_type(specs[operand])}" if operand in specs else operand
        for operand in call.operands
    )
    results = ", ".join(_type(specs[result]) for result in plan.results)
    lines = [f"{name}({arrays}) -> {results or None}"]
    for number, launch in enumerate(launches, start=1):
        lines += _lines(number, launch)
    count = f"{len(launches)} launch{'es move' if len(launches) != 1 else ' moves'}"
    ratio = f", {moved / least:.2f} times the least possible ({_size(least)})" if least else ""
    explanation = Explanation("\n".join([*lines, f"{count} {_size(moved)}{ratio}"]))
    explanation.launches, explanation.bytes_moved, explanation.least_bytes = launches, moved, least
    explanation.scratch_bytes = link(schedule).scratch_bytes
    explanation.program = "\n".join(print_program(schedule))
    return explanation


def _least_bytes(launches: Sequence[LaunchReport], specs: Mapping[str, ArraySpec]) -> int:
    """Return the bytes that are touched of the call's own arrays, counting each once."""
    reads, writes = Counter[str](), Counter[str]()
    for launch in launches:
        reads.update(launch.reads)
        writes.update(launch.writes)
    pairs = (*reads.items(), *writes.items())
    return sum(min(nbytes, specs[name].distinct_bytes) for name, nbytes in pairs if name in specs)


def _report(launch: Launch | Chain | LibraryCall, specs: Mapping[str, ArraySpec]) -> LaunchReport:
    if isinstance(launch, LibraryCall):
        name, library = launch.routine.name, launch.routine.library.value
        first_shape, *later_shapes = (operand.spec.shape for operand in launch.operands)
        return LaunchReport(
            name, library, first_shape, (), *launch.traffic(specs), "", tuple(later_shapes)
        )
    stages, loop = [part.stage for part in launch.parts], launch.layout.loop
    first, traffic = stages[0], launch.traffic(specs)
    name, later = entry_name(first.body, loop), tuple(stage.shape for stage in stages[1:])
    return LaunchReport(name, loop.template, first.shape, first.axes, *traffic, first.reason, later)


def _lines(number: int, launch: LaunchReport) -> list[str]:
    lines = _heading(number, launch)
    if launch.reason:
        lines.append(f"   split because {launch.reason}")
    for verb, buffers in (("reads", launch.reads), ("writes", launch.writes)):
        sizes = ", ".join(f"{buffer} {_size(nbytes)}" for buffer, nbytes in buffers.items())
        lines.append(f"   {verb} {sizes or 'nothing'}")
    return lines


def _heading(number: int, launch: LaunchReport) -> list[str]:
    if launch.loop in list(MathLibrary):
        shapes = " and ".join(map(str, (launch.shape, *launch.later_shapes)))
        return [f"{number}. {launch.name}: a call of {launch.loop} on {shapes}"]
    verb = "along" if launch.loop.startswith("scan") else "reducing"
    noun = "axis" if len(launch.axes) == 1 else "axes"
    axes = f", {verb} {noun} {', '.join(map(str, launch.axes))}" if launch.axes else ""
    first = f"{number}. {launch.name}: the {launch.loop} loop over {launch.shape}{axes}"
    return [first, *(f"   and then over {shape}" for shape in launch.later_shapes)]


def _type(spec: ArraySpec) -> str:
    return f"{spec.dtype}{list(spec.shape)}"


def _size(nbytes: int) -> str:
    power = min(max(nbytes.bit_length() - 1, 0) // 10, 4)
    return f"{nbytes / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
