"""Run a call on views: copy what is aliased, allocate, order the streams, and launch."""

import dataclasses
import functools
from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from rtckern.errors import BadValue
from rtckern.frontend.parse import parse
from rtckern.fusion.memory import SCRATCH
from rtckern.ir.dtypes import UINT8
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import STATUS, is_tiled
from rtckern.runtime.arguments import Options
from rtckern.runtime.call import Call
from rtckern.runtime.context import Context
from rtckern.runtime.executable import Executable
from rtckern.runtime.memory.device import BUFFERS
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.memory.transfers import downloaded, on_device, takes_at_most, uploaded
from rtckern.runtime.overlap import Conflict, near_pairs, overlaps, refuse_self_overlap
from rtckern.runtime.planner import Interface, Planned, Planner, Purpose
from rtckern.runtime.view import View
from rtckern.targets.cuda.gpu import Gpu
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.runtime import host_chunks
else:
    host_chunks = LazyModule("rtckern.runtime.host_chunks")

_SMALL_SHARE = 1 / 8  # of a GPU's memory


class Outcome(NamedTuple):
    results: list[View]
    written: Sequence[str]  # the operands that were assigned to
    planned: Planned | None = None  # what ran, if that was on the arrays themselves and unchecked


class Prepared(NamedTuple):
    planned: Planned
    values: dict[str, Any]  # of its arguments and iotas
    views: dict[str, View]  # the operands and out=
    copied: list[str]  # those that kernels cannot use where they are


def prepare(planner: Planner, call: Call, context: Context) -> Prepared:
    """Plan a call, and raise all that can be known before a kernel runs."""
    for out in filter(None, call.outs):
        _refuse_unwritable(out, "out=")
    operands, modes = call.values, context.modes(planner.definition)
    request = call.request(operands, context.library.keeps_memory_order, modes)
    if context.goes_through_gpu:
        planned, values = planner.plan(request, operands, Purpose.CHUNKS)
    else:
        planned, values = planner.plan_for(request, operands, context.device, context.stream)
    interface = planned.interface
    given = zip((*call.operands, *interface.results), (*operands, *call.outs), strict=False)
    views = {name: value for name, value in given if isinstance(value, View)}
    for name in interface.written:
        _refuse_unwritable(views[name], f"{name}, which is assigned to,")
    aliased = _aliased_operands(interface, views) if interface.exclusive else []
    unusable = [name for name, view in views.items() if not view.is_plain]
    if unusable and planned.interface.graph.needs_strides:
        raise BadValue(
            f"a write depends on whether a reshape is a view, which cannot be told of "
            f"{unusable[0]}, since it is misaligned or byte-swapped; pass a plain copy of it"
        )
    return Prepared(planned, values, views, aliased + unusable)


def execute(planner: Planner, call: Call, context: Context) -> Outcome:
    """Run a call. Nothing is written until nothing can be refused, but for indices out of range."""
    planned, values, views, copied = prepare(planner, call, context)
    interface = planned.interface
    if copied:
        return _execute_on_copies(planner, call, context, planned, copied)
    chunked = host_chunks.choose_program(planned.programs) if context.goes_through_gpu else None
    # Stencils that a device can hold cross the bus just once, and not for each pass.
    is_whole = chunked is None or (
        is_tiled(chunked) and takes_at_most(views.values(), _SMALL_SHARE, context.device)
    )
    if context.goes_through_gpu and is_whole:
        return _execute_uploaded(planner, call, context, planned)
    for name, spec in planned.new_arrays.items():
        views[name] = context.empty(spec)
    results = [views[name] for name in interface.results]
    if chunked:
        arrays = {name: view.as_numpy() for name, view in views.items()}
        arrays |= {name: constant.values for name, constant in interface.constants.items()}
        work = host_chunks.work_of(chunked, arrays)
        host_chunks.run_through_gpu(work, values, cast(Gpu, context.device))
        return Outcome(results, interface.written)
    views |= {name: on_device(array, context.device) for name, array in interface.constants.items()}
    run(planned.executable, views, values, context)
    is_checked = interface.traits.can_fail and context.waits
    return Outcome(results, interface.written, None if is_checked else planned)


def run(
    executable: Executable, views: Mapping[str, View], values: Mapping[str, Any], context: Context
) -> None:
    """Launch an executable. `views` has every array but the scratch, and `values` the scalars."""
    assert not context.goes_through_gpu  # a kernel cannot read the host's arrays
    executable.load(context.device)
    if executable.scratch_bytes:
        views = {**views, SCRATCH: context.scratch(executable.scratch_bytes)}
    values = {SCRATCH: 0, **{name: view.pointer for name, view in views.items()}, **values}
    if not (executable.can_fail and context.waits):
        with in_order(views.values(), context):
            executable.launch(values, context.device, context.stream)
        context.note_launch(executable, values, views)
        return
    with context.device.status.private() as status:
        with in_order(views.values(), context):
            executable.launch({**values, STATUS: status.address}, context.device, context.stream)
        if not context.is_host:
            context.device.wait_for(context.stream)


def in_order(views: Collection[View], context: Context) -> AbstractContextManager[None]:
    """Make launches within a `with` block take their turn with all other work on the arrays."""
    return context.device.ordered(
        context.stream,
        [view.block for view in views if view.block is not None],
        [view.stream for view in views if view.stream is not None],
        [view.borrowed for view in views if view.borrowed is not None],
    )


def compact_copy(view: View, context: Context) -> View:
    copy = context.temporary(view.spec.compacted())
    copy_into(view, copy, context)
    copy.is_written = view.is_written
    return copy


def _refuse_unwritable(view: View, name: str) -> None:
    if view.read_only:
        raise BadValue(f"{name} is {view.read_only}")
    if not view.is_plain:  # the planner sees only its stand-in
        refuse_self_overlap(view.spec, name)


def _aliased_operands(interface: Interface, views: Mapping[str, View]) -> list[str]:
    """Return the operands that a write could change before they are read.

    It raises for written arrays that overlap, and for an operand that NumPy would read after a
    write to it, since a kernel reads its operands as they were before the call."""
    count = len(interface.exclusive)
    names = list(dict.fromkeys((*interface.exclusive, *views)))
    arrays = [views[name] for name in names]
    reaches, addresses = (view.spec.reach for view in arrays), (view.pointer for view in arrays)
    aliased = []
    for first, second in near_pairs(reaches, addresses, written=count):
        pair, written, other = (names[first], names[second]), arrays[first], arrays[second]
        distance = other.pointer - written.pointer
        conflict = interface.uses.conflict(*pair)
        is_in_place = not distance and written.is_plain and other.is_plain
        is_safe = conflict is Conflict.NONE or (
            conflict is Conflict.UNLESS_IN_PLACE and is_in_place
        )
        is_refused = second < count or pair in interface.apart
        if (is_safe and not is_refused) or not overlaps(written.spec, other.spec, distance):
            continue
        if second < count:
            raise BadValue(f"{pair[0]} and {pair[1]} overlap; give each its own memory")
        if is_refused:
            raise BadValue(
                f"{pair[1]} is read after {pair[0]} is written, and they overlap; pass a copy as "
                f"{pair[1]}, or take both from one argument inside the function"
            )
        aliased.append(pair[1])
    return aliased


def _execute_on_copies(
    planner: Planner, call: Call, context: Context, planned: Planned, copied: list[str]
) -> Outcome:
    originals = dict(zip(planned.interface.results, call.outs, strict=False))
    operands = {
        name: compact_copy(operand, context) if name in copied else operand
        for name, operand in call.operands.items()
    }
    outs = [
        _stand_in(out, call, context) if out and name in copied else out
        for name, out in originals.items()
    ]
    on_copies = Call(operands, outs, call.options, planned.interface.graph.for_any_strides)
    results, written, *_ = execute(planner, on_copies, context)
    for number, (name, out) in enumerate(originals.items()):
        if out and name in copied:
            copy_into(results[number], out, context)
            results[number] = out
    for name in set(written).intersection(copied):
        copy_into(operands[name], call.operands[name], context)
    pairs = zip(planned.interface.results, results, strict=True)
    return Outcome([call.operands.get(name, result) for name, result in pairs], written)


def _execute_uploaded(planner: Planner, call: Call, context: Context, planned: Planned) -> Outcome:
    """Run a call on whole copies of host arrays that cannot go through the GPU a chunk at a
    time."""

    def moved(value: Any) -> Any:
        return uploaded(value, context.device) if isinstance(value, View) else value

    operands = dict(zip(call.operands, map(moved, call.values), strict=True))
    there = Call(
        operands, list(map(moved, call.outs)), call.options, planned.interface.graph.for_any_strides
    )
    on_gpu = Context(context.device, context.stream, BUFFERS, is_host=False, stands_for=context)
    on_device, written, *_ = execute(planner, there, on_gpu)
    pairs = zip(planned.interface.results, on_device, strict=True)
    results = [
        call.operands.get(name) or downloaded(result, context.library) for name, result in pairs
    ]
    for number, out in enumerate(call.outs):
        if out:
            copy_into(results[number], out, context)
            results[number] = out
    for name in written:
        copy_into(downloaded(operands[name], NUMPY), call.operands[name], context)
    return Outcome(results, written)


def _stand_in(out: View, call: Call, context: Context) -> View:
    is_read = call.options.accumulate
    return compact_copy(out, context) if is_read else context.temporary(out.spec.compacted())


def copy_into(source: View, target: View, context: Context) -> None:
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
    return Planner(parse("x"), fast_math=False)
