"""Plan a script's loops without running it. Each array is only its type and its layout."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rtckern.errors import Error
from rtckern.ir.lists import Join, Joined, Length, Take
from rtckern.ir.script import (
    UNBOUND,
    Block,
    Example,
    Free,
    HostCall,
    Loop,
    Looping,
    Move,
    Scope,
    Script,
    Section,
    Step,
    Variable,
    bodies_of,
)
from rtckern.ir.shapes import dense_spec
from rtckern.ir.structure import unflatten
from rtckern.loops.plan import Machine, Request
from rtckern.loops.purposes import Purpose
from rtckern.loops.unfit import Unfit
from rtckern.runtime.scripts.blocks import Settings
from rtckern.runtime.scripts.host_values import (
    StandIn,
    Weak,
    evaluator,
    inference_for,
    is_array,
    type_of_value,
    without_weak,
)
from rtckern.runtime.scripts.kernels import ScriptKernels
from rtckern.runtime.scripts.nests import NestRunner, inputs_for
from rtckern.runtime.view import View
from rtckern.targets.chip import Chip
from rtckern.tools.loop_ways import AsScans, InBatches, InOneKernel, LoopWay, OnHost
from rtckern.transforms.call_type import NO_MODES

_MANY_TRIPS = 100  # taken for a count that comes from data


def plan_loops(
    script: Script, settings: Settings, operands: Sequence[Any], chip: Chip
) -> dict[Looping, LoopWay]:
    """Return the way in which each loop runs. A loop within a compiled one has none."""
    values = [script.constants.get(variable, UNBOUND) for variable in range(len(script.names))]
    values[: len(operands)] = [StandIn(x.spec) if isinstance(x, View) else x for x in operands]
    arguments = values[: len(operands)]
    blocks = [step for step in script.all_steps() if isinstance(step, Block)]
    examples = {v: e for b in blocks for v, e in zip(b.inputs, b.examples, strict=True)}
    plans: dict[Looping, LoopWay] = {}

    kernels = ScriptKernels(script, settings)

    def plan(loop: Looping) -> LoopWay:
        if isinstance(loop, Loop) and (block := kernels.as_scans(loop, values, chip)):
            typed = [Example(type_of_value(values[v]), values[v]) for v in block.inputs]
            return AsScans(replace(block, examples=typed))
        batcher = kernels.batcher_for(loop, values) if isinstance(loop, Loop) else None
        if batcher and (sample := batcher.sample(values, chip, may_write=True)):
            return InBatches(sample)
        runner = NestRunner(loop, script, settings)
        given = runner.given(values)
        if isinstance(loop, Loop) and loop.count is not None and values[loop.count] is not UNBOUND:
            given[loop.count] = max(values[loop.count], 1)
        specs = {v: without_weak(x).spec for v, x in given.items() if is_array(x)}
        inputs = inputs_for(given, specs, runner.owned(values, arguments))
        request = Request(inputs, Machine(chip), NO_MODES, Purpose.IN_PLACE)
        try:
            return InOneKernel(runner.plan(request))
        except Unfit as unfit:
            return OnHost(unfit)

    def follow(steps: Sequence[Step], is_compiled: bool, is_only_path: bool) -> None:
        """Take one trip of each loop, and both arms of each branch."""
        for step in steps:
            match step:
                case Block():
                    with suppress(Error, UnboundLocalError):
                        _evaluate(step, values)
                case HostCall(function=Take(leaf)):
                    items = getattr(values[step.inputs[0]], "items", None)
                    values[step.target] = items[-1][leaf] if items else UNBOUND
                case HostCall(target=target):
                    values[target] = _outcome(step, [values[v] for v in step.inputs], examples)
                case Move(sources):
                    for target, value in [(to, values[source]) for to, source in sources.items()]:
                        values[target] = value
                case Free(variables) if is_only_path:  # Another arm may still need them.
                    for variable in variables:
                        values[variable] = UNBOUND
                case Loop() | Section() if not is_compiled:
                    plans[step] = plan(step)
            if isinstance(step, Loop):
                values[step.counter] = 0
            has_plan = isinstance(step, Looping) and isinstance(plans.get(step), InOneKernel)
            for body in bodies_of(step):
                follow(
                    body,
                    is_compiled or has_plan,
                    is_only_path and isinstance(step, Scope | Section),
                )

    follow(script.steps, is_compiled=False, is_only_path=True)
    return plans


def _outcome(call: HostCall, inputs: Sequence[Any], examples: Mapping[Variable, Example]) -> Any:
    """Call a pure function of the host's own values. Any other gives what the trace saw."""
    is_list = isinstance(call.function, Join | Joined)
    if is_list or not (call.waits or call.has_effect or call.takes_arrays):
        with suppress(ArithmeticError, AttributeError, TypeError, ValueError):
            return call.function(*inputs)
    if isinstance(call.function, Length):
        return _MANY_TRIPS
    if call.takes_arrays:
        structure = call.function.args[0] if isinstance(call.function, partial) else None
        with suppress(Error, AttributeError, IndexError, TypeError):
            array, key = unflatten(structure, inputs)  # type: ignore[arg-type]
            shape = np.broadcast_to(0, array.shape)[key].shape
            return StandIn(dense_spec(shape, array.spec.dtype))
        return object()
    example = examples.get(call.target)
    return _MANY_TRIPS if example is None or example.value is None else example.value


def _evaluate(block: Block, values: list[Any]) -> None:
    graph, inputs = block.graph, [values[variable] for variable in block.inputs]
    if any(value is UNBOUND or type(value) is object for value in inputs):
        return
    inference = inference_for(graph, inputs)
    for variable, output in zip(block.outputs, graph.outputs, strict=True):
        dtype, shape, is_weak, is_host = inference.type_of(output)
        array = StandIn(dense_spec(shape, dtype))
        if is_host:
            (values[variable],) = evaluator(graph, [output])(inputs)
        else:
            values[variable] = Weak(array) if is_weak and not shape else array
