"""What a script's loop reads and assigns, and which of its variables may hold written arrays."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from rtckern.ir.node import toposort
from rtckern.ir.script import (
    Block,
    Branch,
    HostCall,
    Jump,
    Live,
    Loop,
    Looping,
    Move,
    Return,
    Script,
    Step,
    Variable,
    each_step,
)


def assigned_in(steps: Sequence[Step]) -> set[Variable]:
    return {variable for step in each_step(steps) for variable in _targets(step)}


def inputs_of(looping: Looping, script: Script) -> list[Variable]:
    """Return the variables whose values from before a loop or a section matter to it."""
    used = {variable for step in each_step([looping]) for variable in _sources(step)}
    live = looping.live.union(_sources(looping))
    return sorted((live & (used | assigned_in([looping]))) - script.constants.keys())


def live_before(steps: Sequence[Step], after: Live) -> Live:
    """Return the variables that matter before some steps, of which none has a body."""
    for step in reversed(steps):
        after = after.difference(_targets(step)).union(_sources(step))
    return after


def reads_its_counter(loop: Loop) -> bool:
    return any(loop.counter in _sources(step) for step in each_step(loop.body))


def tests_on_the_device(loop: Loop) -> bool:
    return any(isinstance(step, Branch) and step.waits for step in each_step(loop.body))


def may_gain_from_a_graph(loop: Loop, has_large_trips: bool) -> bool:
    """Tell whether a CUDA graph may be quicker than the host's launches.

    A graph cannot call Python. It also pauses between trips, so the host is quicker for large
    trips, unless it has to wait for a test on each."""
    calls = (step for step in loop.body if isinstance(step, HostCall))
    needs_python = any(call.waits or call.has_effect or call.takes_arrays for call in calls)
    return not needs_python and (not has_large_trips or tests_on_the_device(loop))


def may_end_early(loop: Loop) -> bool:
    steps = set(each_step(loop.body))
    jumps = (step for step in steps if isinstance(step, Jump))
    return any(isinstance(step, Return) for step in steps) or any(
        j.out_of not in steps for j in jumps
    )


def passed_on_in(loop: Looping) -> set[Variable]:
    """Return the variables that a loop assigns, or whose values it gives to others."""
    return assigned_in([loop]).union(
        *(pair for step in each_step([loop]) for pair in _shared_by(step))
    )


def writable_variables(script: Script) -> frozenset[Variable]:
    """Return the variables that may hold an array which some block writes in place."""
    relatives = defaultdict[Variable, list[Variable]](list)
    written: list[Variable] = []
    for step in script.all_steps():
        for first, second in _shared_by(step):
            relatives[first].append(second)
            relatives[second].append(first)
        written += step.written if isinstance(step, Block) else ()
    return frozenset(toposort(written, relatives.__getitem__))


def _shared_by(step: Step) -> Iterable[tuple[Variable, Variable]]:
    match step:
        case Move(sources):
            return sources.items()
        case HostCall(takes_arrays=True):
            return [(step.target, source) for source in step.inputs]
        case Block(graph):
            inputs = dict(zip(graph.operands, step.inputs, strict=True))
            return [(step.outputs[n], inputs[name]) for n, name in graph.returned_operands.items()]
    return ()


def _targets(step: Step) -> Iterable[Variable]:
    match step:
        case Block():
            return step.outputs
        case HostCall():
            return [step.target]
        case Move(sources):
            return sources
        case Loop():
            return [step.counter]
    return ()


def _sources(step: Step) -> Iterable[Variable]:
    match step:
        case Block() | HostCall() | Return():
            return step.inputs
        case Move(sources):
            return sources.values()
        case Branch():
            return [step.condition]
        case Loop(count=int(count)):
            return [count]
    return ()
