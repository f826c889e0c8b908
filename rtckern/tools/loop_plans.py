"""Plan a script's loops without running it. Each array is only its type and its layout."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from rtckern.errors import Error
from rtckern.ir.script import UNBOUND, Block, HostCall, Loop, Move, Script, Step, bodies_of
from rtckern.ir.shapes import ArraySpec, Shape, dense_spec
from rtckern.loops.plan import Machine, NestPlan
from rtckern.loops.translate.nests import ArrayInput
from rtckern.loops.unfit import Unfit
from rtckern.runtime.scripts.blocks import Settings
from rtckern.runtime.scripts.host_values import Weak, evaluator, inference_for, is_array
from rtckern.runtime.scripts.nests import NestRunner
from rtckern.runtime.view import View
from rtckern.targets.chip import Chip
from rtckern.transforms.call_type import NO_MODES

_MANY_TRIPS = 100  # taken for a count that comes from data


class _StandIn(NamedTuple):
    spec: ArraySpec

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> Any:
        return self.spec.dtype.numpy


def plan_loops(
    script: Script, settings: Settings, operands: Sequence[Any], chip: Chip
) -> dict[Loop, NestPlan | Unfit]:
    """Return each loop's plan, or why the host drives it. A loop within a compiled one has none."""
    values = [script.constants.get(variable, UNBOUND) for variable in range(len(script.names))]
    values[: len(operands)] = [_StandIn(x.spec) if isinstance(x, View) else x for x in operands]
    blocks = [step for step in script.all_steps() if isinstance(step, Block)]
    examples = {v: e.value for b in blocks for v, e in zip(b.inputs, b.examples, strict=True)}
    plans: dict[Loop, NestPlan | Unfit] = {}

    def plan(loop: Loop) -> NestPlan | Unfit:
        runner, firsts = NestRunner(loop, script, settings), dict[int, int]()
        inputs = {variable: values[variable] for variable in runner.variables}
        if loop.count is not None and values[loop.count] is not UNBOUND:
            inputs[loop.count] = max(values[loop.count], 1)
        for variable, value in inputs.items():
            if is_array(value):
                spec = (value.array if type(value) is Weak else value).spec
                first = firsts.setdefault(id(value), variable)
                is_borrowed = script.writes_to_views or any(
                    value is x for x in values[: len(operands)]
                )
                inputs[variable] = ArrayInput(spec, first, type(value) is Weak, is_borrowed)
        try:
            return runner.plan(inputs, Machine(chip), NO_MODES)
        except Unfit as unfit:
            return unfit

    def follow(steps: Sequence[Step], is_compiled: bool) -> None:
        """Take one trip of each loop, and both arms of each branch."""
        for step in steps:
            match step:
                case Block():
                    with suppress(Error, UnboundLocalError):
                        _evaluate(step, values)
                case HostCall(target=target):
                    values[target] = (
                        _MANY_TRIPS if examples.get(target) is None else examples[target]
                    )
                    if not (step.waits or step.has_effect or step.takes_arrays):
                        with suppress(ArithmeticError, TypeError, ValueError):
                            values[target] = step.function(*(values[v] for v in step.inputs))
                    elif step.takes_arrays:
                        values[target] = object()
                case Move(sources):
                    for target, value in [(to, values[source]) for to, source in sources.items()]:
                        values[target] = value
                case Loop():
                    if not is_compiled:
                        plans[step] = plan(step)
                    values[step.counter] = 0
            for body in bodies_of(step):
                follow(body, is_compiled or isinstance(plans.get(step), NestPlan))  # type: ignore[call-overload]

    follow(script.steps, is_compiled=False)
    return plans


def _evaluate(block: Block, values: list[Any]) -> None:
    graph, inputs = block.graph, [values[variable] for variable in block.inputs]
    if any(value is UNBOUND or type(value) is object for value in inputs):
        return
    inference = inference_for(graph, inputs)
    for variable, output in zip(block.outputs, graph.outputs, strict=True):
        dtype, shape, is_weak, is_host = inference.type_of(output)
        array = _StandIn(dense_spec(shape, dtype))
        if is_host:
            (values[variable],) = evaluator(graph, [output])(inputs)
        else:
            values[variable] = Weak(array) if is_weak and not shape else array
