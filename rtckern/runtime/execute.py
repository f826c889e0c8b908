"""Run a call on views: copy what is aliased, allocate, order the streams, and launch."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from rtckern.errors import BadValue
from rtckern.frontend.definition import GraphDefinition
from rtckern.frontend.parse import parse
from rtckern.ir.dtypes import UINT8
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import STATUS
from rtckern.runtime.arguments import Options
from rtckern.runtime.call import Call
from rtckern.runtime.context import Context
from rtckern.runtime.executable import Executable
from rtckern.runtime.memory.device import BUFFERS
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.memory.transfers import downloaded, on_device, uploaded
from rtckern.runtime.overlap import near_pairs, overlaps, refuse_self_overlap
from rtckern.runtime.planner import Planned, Planner
from rtckern.runtime.view import View
from rtckern.targets.cuda.gpu import Gpu
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.runtime import host_chunks
else:
    host_chunks = LazyModule("rtckern.runtime.host_chunks")


class Outcome(NamedTuple):
    results: list[View]
    written: Sequence[str]  # the operands that were assigned to
    planned: Planned | None = None  # what ran, if that was on the arrays themselves and unchecked
    is_repeated: bool = False  # whether it had run before


class Prepared(NamedTuple):
    planned: Planned
    values: dict[str, Any]  # of its arguments and iotas
    views: dict[str, View]  # the operands and out=
    copied: list[str]  # those that kernels cannot use where they are


def prepare(planner: Planner, call: Call, context: Context) -> Prepared:
    """Raises for all that can be known before a kernel runs."""
    for out in filter(None, call.outs):
        _refuse_unwritable(out, "out=")
    operands, modes = call.values, context.modes(planner.definition)
    request = call.request(operands, context.library.keeps_memory_order, modes)
    planned, values = planner.plan(request, operands)
    executable = planned.executable
    given = zip((*call.operands, *executable.outputs), (*operands, *call.outs), strict=False)
    views = {name: it for name, it in given if isinstance(it, View)}
    for name in executable.written:
        _refuse_unwritable(views[name], f"{name}, which is assigned to,")
    _refuse_overlapping_writes({name: views[name] for name in executable.exclusive})
    _refuse_reading_what_is_written(executable, views)
    unusable = [name for name, view in views.items() if not view.is_plain]
    if unusable and planned.graph.needs_strides:
        raise BadValue(
            f"a write depends on whether a reshape is a view, which cannot be told of "
            f"{unusable[0]}, since it is misaligned or byte-swapped; pass a plain copy of it"
        )
    return Prepared(planned, values, views, _aliased_operands(executable, views) + unusable)


def execute(planner: Planner, call: Call, context: Context) -> Outcome:
    """Nothing is written until nothing can be refused. Only indices are checked afterwards."""
    planned, values, views, copied = prepare(planner, call, context)
    executable = planned.executable
    if copied:
        return _execute_on_copies(planner, call, context, planned, copied)
    if context.goes_through_gpu and not host_chunks.runs_in_chunks(executable):
        return _execute_uploaded(planner, call, context, planned)

    for name in executable.outputs:
        if name not in views:
            spec = executable.specs[name]
            views[name] = context.library.empty(spec, context.memory, context.stream)
    is_repeated = executable.is_loaded(context.device)
    run(executable, views, values, context)
    results = [views[name] for name in executable.outputs]
    is_checked = executable.traits.can_fail and context.waits
    return Outcome(results, executable.written, None if is_checked else planned, is_repeated)


def run(
    executable: Executable, views: Mapping[str, View], values: Mapping[str, Any], context: Context
) -> None:
    """`views` has the operands and the outputs, and `values` the arguments and the iotas."""
    if not (executable.traits.can_fail and context.waits):
        _launch(executable, views, values, context)
        return
    with context.device.status.private() as status:
        _launch(executable, views, {**values, STATUS: status.address}, context)
        if not context.is_host:
            context.device.wait_for(context.stream)


def _launch(
    executable: Executable, views: Mapping[str, View], values: Mapping[str, Any], context: Context
) -> None:
    device = context.device
    constants = executable.constants
    if context.goes_through_gpu:
        arrays = {name: view.as_numpy() for name, view in views.items()}
        arrays |= {name: constant.values for name, constant in constants.items()}
        with device.waiting():
            host_chunks.run_through_gpu(executable, arrays, values, cast(Gpu, device))
        return
    loaded = executable.load(device, context.stream)
    views = {**views, **{name: context.temporary(spec) for name, spec in loaded.scratch.items()}}
    views |= {name: on_device(constant, device) for name, constant in constants.items()}
    with in_order(views.values(), context):
        addresses = {name: view.pointer for name, view in views.items()}
        loaded.launch(addresses | dict(values), context.stream)


def in_order(views: Collection[View], context: Context) -> AbstractContextManager[None]:
    """Launches within this take their turn with all other work on the arrays."""
    return context.device.ordered(
        context.stream,
        [view.block for view in views if view.block is not None],
        [view.stream for view in views if view.stream is not None],
        [view.borrowed for view in views if view.borrowed is not None],
    )


def compact_copy(view: View, context: Context) -> View:
    copy = context.temporary(view.spec.compacted())
    _copy(view, copy, context)
    copy.is_written = view.is_written
    return copy


def _refuse_unwritable(view: View, name: str) -> None:
    if view.read_only:
        raise BadValue(f"{name} is {view.read_only}")
    if not view.is_plain:  # the planner sees only its stand-in
        refuse_self_overlap(view.spec, name)


def _refuse_overlapping_writes(written: Mapping[str, View]) -> None:
    if len(written) < 2:
        return
    names, views = list(written), list(written.values())
    for m, n in near_pairs((it.spec.reach for it in views), (it.pointer for it in views)):
        if overlaps(views[m].spec, views[n].spec, views[n].pointer - views[m].pointer):
            raise BadValue(f"{names[m]} and {names[n]} overlap; give each its own memory")


def _refuse_reading_what_is_written(executable: Executable, views: Mapping[str, View]) -> None:
    """A kernel reads its operands as they were before the call, where NumPy would see the write."""
    for names in executable.apart:
        written, read = (views[name] for name in names)
        if overlaps(written.spec, read.spec, read.pointer - written.pointer):
            raise BadValue(
                f"{names[1]} is read after {names[0]} is written, and they overlap; pass a copy as "
                f"{names[1]}, or take both from one argument inside the function"
            )


def _aliased_operands(executable: Executable, views: Mapping[str, View]) -> list[str]:
    """The operands that a write could change before they are read."""
    aliased = []
    for check in executable.alias_checks:
        out, other = views[check.out], views[check.other]
        distance = other.pointer - out.pointer
        is_near = check.may_overlap(distance) or not (out.is_plain and other.is_plain)
        if is_near and overlaps(out.spec, other.spec, distance):
            aliased.append(check.other)
    return aliased


def _execute_on_copies(
    planner: Planner, call: Call, context: Context, planned: Planned, copied: list[str]
) -> Outcome:
    originals = dict(zip(planned.executable.outputs, call.outs, strict=False))
    operands = {
        name: compact_copy(it, context) if name in copied else it
        for name, it in call.operands.items()
    }
    outs = [
        _stand_in(out, call, context) if out and name in copied else out
        for name, out in originals.items()
    ]
    on_copies = Call(operands, outs, call.options, planned.graph.for_any_strides)
    results, written, *_ = execute(planner, on_copies, context)
    for number, (name, out) in enumerate(originals.items()):
        if out and name in copied:
            _copy(results[number], out, context)
            results[number] = out
    for name in set(written).intersection(copied):
        _copy(operands[name], call.operands[name], context)
    pairs = zip(planned.executable.outputs, results, strict=True)
    return Outcome([call.operands.get(name, it) for name, it in pairs], written)


def _execute_uploaded(planner: Planner, call: Call, context: Context, planned: Planned) -> Outcome:
    """Host arrays that cannot go through the GPU a chunk at a time go there whole."""

    def moved(it: Any) -> Any:
        return uploaded(it, context.device) if isinstance(it, View) else it

    operands = dict(zip(call.operands, map(moved, call.values), strict=True))
    there = Call(operands, list(map(moved, call.outs)), call.options, planned.graph.for_any_strides)
    on_gpu = Context(context.device, context.stream, BUFFERS, is_host=False, stands_for=context)
    found, written, *_ = execute(planner, there, on_gpu)
    pairs = zip(planned.executable.outputs, found, strict=True)
    results = [call.operands.get(name) or downloaded(it, context.library) for name, it in pairs]
    for number, out in enumerate(call.outs):
        if out:
            _copy(results[number], out, context)
            results[number] = out
    for name in written:
        _copy(downloaded(operands[name], NUMPY), call.operands[name], context)
    return Outcome(results, written)


def _stand_in(out: View, call: Call, context: Context) -> View:
    is_read = call.options.accumulate
    return compact_copy(out, context) if is_read else context.temporary(out.spec.compacted())


def _copy(source: View, target: View, context: Context) -> None:
    if context.is_host:
        np.copyto(target.as_numpy(), source.as_numpy())
        return
    if not (source.is_plain and target.is_plain):
        source, target = _as_bytes(source), _as_bytes(target)
    execute(_copier(), Call({"x": source}, [target], Options(outs=(target,))), context)


def _as_bytes(view: View) -> View:
    shape, strides, dtype, misalignment = view.spec
    spec = ArraySpec((*shape, dtype.itemsize), (*strides, 1), UINT8, misalignment)
    return dataclasses.replace(view, spec=spec)


@functools.cache
def _copier() -> Planner:
    return Planner(GraphDefinition("copy", parse("x")), fast_math=False)
