"""Plan a call without making it."""

from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, NamedTuple

from rtckern.codegen.recipe import Recipe
from rtckern.errors import BadType, Error
from rtckern.frontend.definition import Definition
from rtckern.fusion.plan import Plan
from rtckern.ir.dtypes import as_dtype, is_dtype_object
from rtckern.ir.program import Program
from rtckern.ir.routines import MathLibrary
from rtckern.ir.script import Block, Loop, Looping, Script, Step, each_step
from rtckern.ir.shapes import dense_spec, is_sequence
from rtckern.ir.types import Type
from rtckern.runtime.call import Call, read_call, without_data
from rtckern.runtime.callers import Caller
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.executable import link
from rtckern.runtime.graphs import IsScript
from rtckern.runtime.scripts.allocations import Allocation, allocations_in
from rtckern.runtime.scripts.blocks import BlockRunner, Settings
from rtckern.runtime.scripts.host_values import Weak, inference_for, is_array
from rtckern.runtime.seeds import with_seed
from rtckern.runtime.view import View
from rtckern.schedule.cost import OnChip
from rtckern.schedule.launches import schedule
from rtckern.targets.chip import H100, Chip
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.cuda.libraries import loading
from rtckern.targets.cuda.nvrtc import capability_of
from rtckern.targets.records import SourceText
from rtckern.tools.loop_ways import AsScans, InBatches, LoopWay, nests_among
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.codegen import nests
    from rtckern.loops.plan import NestPlan
    from rtckern.tools import loop_plans
else:
    nests = LazyModule("rtckern.codegen.nests")
    loop_plans = LazyModule("rtckern.tools.loop_plans")

_DEFAULT_LENGTH = 1024


class Described(NamedTuple):
    name: str
    call: Call
    plan: Plan

    @property
    def parts(self) -> list["Described"]:
        return [self]

    @property
    def gpu(self) -> Gpu | None:
        return _gpu_of(self.call)

    def chip(self, arch: Any = None) -> Chip:
        return _chip(self.gpu, arch)

    def schedule(self, chip: Chip, *, skips: bool = True) -> Program:
        return schedule(self.plan.program(OnChip(chip)), chip, skips=skips)

    def sources(self, arch: Any) -> dict[SourceText, Recipe | None]:
        """Return the CUDA source of each distinct kernel, even if the arrays are empty."""
        chip = self.chip(arch)
        recipes = (
            kernel.recipe("cuda") for kernel in link(self.schedule(chip, skips=False)).kernels
        )
        return {recipe.render(): recipe for recipe in recipes}


class DescribedScript(NamedTuple):
    name: str
    script: Script
    # Each block's kernel on the trace's examples; None if the host does all its work; or why the
    # examples cannot be planned, as in a branch that they do not take.
    blocks: dict[Block, Described | Error | None]
    loops: dict[Looping, LoopWay]
    batches: dict[Looping, Described]  # each loop's usual batch of trips, or its block of scans
    gpu: Gpu | None

    @property
    def parts(self) -> list["Described | DescribedNest"]:
        """Return what has kernels, in the script's order."""
        nests = nests_among(self.loops).items()
        blocks = self.blocks.items()
        parts: dict[Step, Described | DescribedNest] = {
            **{block: part for block, part in blocks if isinstance(part, Described)},
            **{loop: DescribedNest(plan, self.gpu) for loop, plan in nests},
        }
        parts |= self.batches.items()
        return [parts[step] for step in self.script.all_steps() if step in parts]


class DescribedNest(NamedTuple):
    plan: "NestPlan"
    gpu: Gpu | None

    def sources(self, arch: Any) -> dict[SourceText, Recipe | None]:
        return {nests.render_nest(self.plan.nest, "cuda").source: None}


def describe_call(
    caller: Caller, given: Sequence[Any], keywords: dict[str, Any], arch: Any = None
) -> Any:
    """Plan a call, as a Described or as a DescribedScript."""

    def describe(dispatcher: Dispatcher, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        dispatcher, call = _read(dispatcher, operands, keywords)
        try:
            return _describe(dispatcher, call)
        except IsScript as error:
            script, name = error.graph.script, dispatcher.definition.name
        settings = Settings(name, dispatcher.default_library, dispatcher.fast_math)
        gpu, loops = _gpu_of(call), {}
        if any(isinstance(step, Loop) for step in script.all_steps()):
            loops = loop_plans.plan_loops(script, settings, call.values, _chip(gpu, arch))
        scans = {loop: x.block for loop, x in loops.items() if isinstance(x, AsScans)}
        compiled = set(each_step([*nests_among(loops), *scans]))
        blocks = (s for s in script.all_steps() if isinstance(s, Block) and s not in compiled)
        written = script.written_in_blocks()
        described = {
            block: _describe_block(block, settings, allocations_in(block, written))
            for block in blocks
        }
        batches: dict[Looping, Any] = {
            loop: _describe_block(block, settings, ()) for loop, block in scans.items()
        }
        batches |= {
            loop: _describe(*_read(plan.sample.dispatcher, plan.sample.operands, {}))
            for loop, plan in loops.items()
            if isinstance(plan, InBatches)
        }
        return DescribedScript(name, script, described, loops, batches, gpu)

    return caller.resolved(given, keywords, describe)


def _describe_block(
    block: Block, settings: Settings, allocations: Sequence[Allocation]
) -> Described | Error | None:
    def stand_in(type: Type, value: Any) -> Any:
        if type.is_host:
            return value
        array = SimpleNamespace(shape=type.shape, dtype=type.dtype.numpy)
        return Weak(array) if type.is_weak and not type.shape else array

    values = [stand_in(*example) for example in block.examples]
    try:
        division = BlockRunner(block, settings).divide(values, allocations=allocations)
        if division.dispatcher is None:
            return None
        operands = [without_data(None, v.shape, v.dtype) if is_array(v) else v for v in values]
        assigned = (block.graph.outputs[each.number] for each in allocations if each.is_assigned)
        types = map(inference_for(block.graph, values).type_of, assigned)
        operands += [without_data(None, type.shape, type.dtype.numpy) for type in types]
        operands += [without_data(None, (), "uint8")] if division.needs_anchor else []
        return _describe(*_read(division.dispatcher, operands, {}))
    except Error as error:
        return error


def _read(
    dispatcher: Dispatcher, given: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Dispatcher, Call]:
    """Read a call. A dtype stands for a contiguous vector as long as the others' last axis."""
    dispatcher = dispatcher.for_call(given, keywords)
    signature, definition = dispatcher.signature, dispatcher.definition
    operands = with_seed(definition, signature.bind(given, keywords), draws=False)
    signature.refuse_unknown(keywords)
    stand_ins: list[View] = []

    def stand_in(value: Any, name: str = "") -> Any:
        if not _stands_for_array(definition, name, value):
            return value
        stand_ins.append(without_data(None, (), value))
        return stand_ins[-1]

    out = keywords.get("out")
    keywords["out"] = list(map(stand_in, out)) if is_sequence(out) else stand_in(out)
    call = read_call(definition, list(map(stand_in, operands, definition.operands)), keywords)
    shapes = [*(view.spec.shape for view in call.views), call.options.shape or ()]
    length = max((shape[-1] for shape in shapes if shape), default=_DEFAULT_LENGTH)
    for view in stand_ins:
        view.spec = dense_spec((length,), view.spec.dtype)
    return dispatcher, call


def _describe(dispatcher: Dispatcher, call: Call) -> Described:
    call = dispatcher.planner.graphs.with_written_scalars(call)
    planner, values = dispatcher.planner, call.values
    lower = partial(planner.lower, planner.graphs.for_call(call), call.request(values), values)
    plan = lower(H100)
    if plan.traits.calls_libraries and _gpu_of(call) and not loading.version(MathLibrary.BLAS):
        plan = lower(H100._replace(has_blas=False))
    plan.scalars.arguments(values)  # a scalar that the call would refuse is refused here too
    return Described(dispatcher.definition.name, call, plan)


def _chip(gpu: Gpu | None, arch: Any) -> Chip:
    if (capability := capability_of(arch)) is not None:
        return Chip.of(capability)
    return gpu.chip if gpu else H100


def _gpu_of(call: Call) -> Gpu | None:
    return next((view.device for view in call.views if isinstance(view.device, Gpu)), None)


def _stands_for_array(definition: Definition, name: str, value: Any) -> bool:
    """Tell whether a text or a dtype stands for an array. A function may also take one as it is."""
    if not (isinstance(value, str) or is_dtype_object(value)):
        return False
    if not (name and definition.takes_statics):
        return True
    default = definition.defaults.get(name)
    if isinstance(default, str) or is_dtype_object(default):
        return False
    if definition.graph:
        return True
    try:
        as_dtype(value)
    except BadType:
        return False
    return not name.endswith("dtype")
