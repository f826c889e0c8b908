"""What calls that differ only in their sizes and strides have in common, and a Repeat from that."""

import functools
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rtckern.codegen.parameters import numbers_of
from rtckern.codegen.recipe import are_alike
from rtckern.frontend.trace import Static, static_key
from rtckern.fusion.plan import Traits
from rtckern.ir.dtypes import UINT8
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.sizes import SizeProgram, SizeTrace, if_traceable
from rtckern.ir.stage import STATUS
from rtckern.runtime.call import Call, Request, is_host_scalar
from rtckern.runtime.captures import CURRENT_STREAMS
from rtckern.runtime.context import CHECK_VARIABLE, Context
from rtckern.runtime.executable import Executable
from rtckern.runtime.fast_path.cached_launch import DECLINED, UNLIKE, CallHandler, Repeat
from rtckern.runtime.fast_path.parameters import LaunchFields, PackedParameters
from rtckern.runtime.memory.transfers import on_device
from rtckern.runtime.overlap import AliasCheck, overlaps
from rtckern.runtime.planner import Planned, Planner
from rtckern.runtime.view import Condition, View
from rtckern.targets.base import Device
from rtckern.targets.cpu.device import CPU
from rtckern.targets.records import Grid
from rtckern.transforms.scalars import ScalarProgram
from rtckern.util.picking import picker

_MOST_WRITTEN = 64  # arrays, which are compared pair by pair

# All of a call that follows from its sizes and strides, as lists in the order of `_numbers`.
Numbers = Sequence[tuple[Any, ...]]

_overlaps = functools.lru_cache(maxsize=256)(overlaps)


def is_repeatable(call: Call, context: Context) -> bool:
    """Whether the kernels ran on the user's own arrays, and a guard can tell others like them."""
    views, library = call.views, context.library
    return (
        library.guard is not None
        and all(setting() == expected for setting, expected in library.guard.conditions)
        and call.options.stream is None
        and not context.device.may_be_capturing(context.stream)
        and (context.device is CPU or not context.is_host)
        and bool(views)
        and all(call.outs)
        and all(it.library is library and it.is_direct and not is_host_scalar(it) for it in views)
    )


def has_few_writes(executable: Executable) -> bool:
    return len(executable.exclusive) <= _MOST_WRITTEN


class Pattern:
    """`given` are a call's operands and then its outs, and `call` is what was read of them."""

    def __init__(
        self,
        planned: Planned,
        context: Context,
        call: Call,
        given: Sequence[Any],
        defaults: Mapping[str, Any],
        look_up: CallHandler,
    ) -> None:
        executable, self._scalars, self.graph = planned
        library, device = context.library, context.device
        assert library.guard is not None
        self._context, self._guard = context, library.guard
        self._program: SizeProgram | None = None
        loaded, scratch, self._chip, status = executable.load(device, context.stream)
        outputs = [name for name in executable.outputs if name not in call.operands]
        self._fresh = outputs[len(call.outs) :]  # the results that a call allocates
        names = [*call.operands, *outputs, *scratch]
        slots = {name: slot for slot, name in enumerate(names)}
        read = [*call.operands.values(), *call.outs]
        self._views = {slot: it.spec for slot, it in enumerate(read) if isinstance(it, View)}
        self._alias_checks = [
            (slots[it.out], slots[it.other], it.allows_in_place) for it in _alias_checks(executable)
        ]
        self._results = [executable.specs[it].dtype for it in self._fresh]
        constants = {name: on_device(it, device) for name, it in executable.constants.items()}
        fixed = dict.fromkeys(executable.iotas, 0) | {n: it.pointer for n, it in constants.items()}
        fixed[STATUS] = status
        arguments = {name: number for number, name in enumerate(executable.arguments)}
        self._launches = [LaunchFields.of(it, slots, fixed, arguments) for it in loaded]
        self._static_checks: list[tuple[Any, ...]] = [
            (slot, static_key, it.key) for slot, it in enumerate(read) if isinstance(it, Static)
        ]
        # Any of these may be an index, a bound or a shift.
        self._integers = [slot for slot, it in enumerate(given) if type(it) is int]
        self._pick_integers = picker(self._integers)
        self._distinct = [*{id(given[slot]): slot for slot in self._views}.values()]
        self._kind_checks = self._checks(given, any_sizes=True)
        self._pick_distinct, joint = picker(self._distinct), self._guard.joint_check
        self._joint_kind_check = joint and joint(self._pick_distinct(given), True)
        results = tuple([slots[name] for name in executable.outputs])
        test = library.recording_test(given)
        current_stream = None if context.is_host else library.stream_getter(device)
        conditions = [*self._guard.conditions, *settings_of(context, executable.traits)]
        self._current_stream = current_stream or int
        if any(it.grid.cluster > 1 for it in loaded):
            partition = functools.partial(_partition, device, self._current_stream)
            conditions.append((partition, partition()))
        joins_captures = current_stream is None and device.ordinal is not None
        self._blank = Repeat(
            operands=tuple([(name, defaults.get(name, UNLIKE)) for name in call.operands]),
            types=tuple(enumerate(map(type, given))),
            conditions=tuple(conditions),
            checks=(),
            joint_check=None,
            address=self._guard.address,
            arrays=tuple([(slot, it.misalignment) for slot, it in self._views.items()]),
            parameters=(),
            recording=test and (test, _decline),
            alias_checks=(),
            status=(status, device.status.shared),
            current_stream=current_stream,
            other_streams=(CURRENT_STREAMS if joins_captures else [], device.ordinal),
            may_be_capturing=device.may_be_capturing,
            allocators=(),
            launches=(),
            written=(*results[: len(call.outs)], *(slots[name] for name in executable.written)),
            note_write=library.note_write,
            results=results,
            look_up=look_up,
            constants=constants,
        )

    def repeat_of(self, planned: Planned, given: Sequence[Any]) -> Repeat:
        """Of the call that it was made from."""
        executable = planned.executable
        loaded, scratch, *_ = executable.load(self._context.device, self._context.stream)
        launches = [(it.grid, it.parameters, it.numbers) for it in loaded]
        numbers = self._numbers(executable, [*self._views.values()], scratch, launches)
        return self._repeat(given, numbers, planned.scalars)

    def trace(self, planner: Planner, call: Call, given: Sequence[Any]) -> bool:
        """Finds how its numbers follow from sizes and strides, if it can."""
        with if_traceable(planner.definition.name):
            self._program = self._traced(planner, call, given)
        return self._program is not None

    def _traced(self, planner: Planner, call: Call, given: Sequence[Any]) -> SizeProgram | None:
        trace = SizeTrace(self._inputs(given))
        inputs, specs = iter(trace.inputs), dict[int, ArraySpec]()
        for slot, spec in self._views.items():
            unit = spec.dtype.itemsize if self._guard.strides_count_elements else 1
            shape = tuple([next(inputs) for _ in spec.shape])
            strides = tuple([next(inputs) * unit for _ in spec.shape])
            specs[slot] = spec._replace(shape=shape, strides=strides)  # type: ignore[arg-type]
        context, values = self._context, call.values
        modes = context.modes(planner.definition)
        request = call.request(values, context.library.keeps_memory_order, modes)
        traced = [next(inputs) if n in self._integers else it for n, it in enumerate(values)]
        executable, scalars = planner.resize(request, values, _with_specs(request, specs), traced)
        scheduled, temporaries, _ = executable.schedule(self._chip)
        # These comparisons leave guards, on all that is compiled in and on what needs no copy.
        is_same = are_alike(
            [(it.stage.body, it.layout.loop) for it in scheduled],
            [(it.loaded.body, it.loaded.loop) for it in self._launches],
        )
        if not (is_same and all(it.has_aligned_elements for it in specs.values())):
            return None
        every = {**executable.specs, **temporaries}
        launches = [
            (it.layout.grid, it.parameters(every), numbers_of(it.layout)) for it in scheduled
        ]
        numbers = self._numbers(executable, [*specs.values()], temporaries, launches)
        return trace.program([scalars, *numbers])

    def resized(self, given: Sequence[Any]) -> Repeat | None:
        """After `trace`: the repeat for these arrays, if they take the same way through it."""
        for slot, getter, expected in self._kind_checks:
            if getter(given[slot]) != expected:
                return None
        if self._joint_kind_check and not self._joint_kind_check(*self._pick_distinct(given)):
            return None
        assert self._program is not None
        if (found := self._program.run(self._inputs(given))) is None:
            return None
        scalars, numbers = self._scalars.with_numbers(found[0]), found[1:]
        for launch, sizes in zip(self._launches, numbers[2::2], strict=False):
            is_clustered, function = (grid := Grid(*sizes)).cluster > 1, launch.loaded.function
            if is_clustered and not function.fits(grid, self._current_stream()):
                return None
        return self._repeat(given, numbers, scalars)

    def _numbers(
        self,
        executable: Executable,
        arrays: Sequence[ArraySpec],
        temporaries: Mapping[str, ArraySpec],
        launches: Sequence[tuple[Any, ...]],
    ) -> Numbers:
        checks = _alias_checks(executable)
        assert len(checks) == len(self._alias_checks)
        specs = [*(executable.specs[name] for name in self._fresh), *(arrays if checks else ())]
        numbers = [tuple([bound for it in checks for bound in (it.low, it.high)])]
        numbers.append(tuple([it.nbytes for it in temporaries.values()]))
        for grid, parameters, layout in launches:
            pluses = (it.plus % (1 << 64) if it.name else it.plus for it in parameters)
            numbers += grid, (*pluses, *layout)
        return numbers + [sizes for spec in specs for sizes in (spec.shape, spec.strides)]

    def _repeat(self, given: Sequence[Any], numbers: Numbers, scalars: ScalarProgram) -> Repeat:
        take, context = iter(numbers).__next__, self._context
        bounds, scratch = iter(take()), take()
        launches, fields = [], []
        for number, launch in enumerate(self._launches):
            launches.append(launch.on(number, Grid(*take())))
            fields.append(take())
        allocated = [ArraySpec(take(), take(), dtype) for dtype in self._results]
        allocated += [ArraySpec((nbytes,), (1,), UINT8) for nbytes in scratch]
        views = self._views.items() if self._alias_checks else ()
        specs = {slot: ArraySpec(take(), take(), it.dtype) for slot, it in views}
        parameters = PackedParameters(self._launches, fields, scalars)
        fixed = None if scalars.reads_operands else parameters.of(())  # or if its guards fail
        joint = self._guard.joint_check
        return self._blank._replace(
            checks=self._checks(given, any_sizes=False),
            joint_check=joint and (self._pick_distinct, joint(self._pick_distinct(given), False)),
            parameters=parameters.of if fixed is None else fixed,
            alias_checks=tuple([
                (out, other, next(bounds), next(bounds), in_place,
                 functools.partial(_overlaps, specs[out], specs[other]))
                for out, other, in_place in self._alias_checks
            ]),
            allocators=tuple([context.library.allocator(it, context.memory) for it in allocated]),
            launches=tuple(launches),
        )  # fmt: skip

    def _checks(self, given: Sequence[Any], *, any_sizes: bool) -> tuple[Any, ...]:
        """An array that is given again, as in place, has a joint check to itself."""
        checks, checks_of = self._static_checks.copy(), self._guard.checks
        for slot in self._views:
            for getter, expected in checks_of(given[slot], any_sizes):
                checks.append((slot, getter, expected))
            if slot not in self._distinct and (joint := self._guard.joint_check):
                checks.append((slot, joint([given[slot]], any_sizes), True))
        return tuple(checks)

    def _inputs(self, given: Sequence[Any]) -> list[int]:
        found: list[int] = []
        for slot in self._views:
            found += self._guard.geometry(given[slot])
        found += self._pick_integers(given)
        return found


def _decline(*given: Any) -> Any:
    return DECLINED


def _alias_checks(executable: Executable) -> list[AliasCheck]:
    specs = executable.specs
    pairs = *itertools.combinations(executable.exclusive, 2), *executable.apart
    apart = (AliasCheck.of(a, specs[a].reach, b, specs[b].reach) for a, b in pairs)
    return [*executable.alias_checks, *apart]


def settings_of(context: Context, traits: Traits) -> list[Condition]:
    """Return the state of the process that a call's plan depends on, with its present values."""
    getters: list[Callable[[], Any]] = []
    if context.is_host:
        getters.append(functools.partial(os.environ.get, "RTCKERN_DEVICE"))
    if traits.can_fail:
        getters.append(functools.partial(os.environ.get, CHECK_VARIABLE))
    if traits.adds_atomically:
        getters.append(context.library.is_deterministic)
    if traits.has_narrow_totals:
        getters.append(context.library.autocast_test(context.memory))
    return [(getter, getter()) for getter in getters]


def _partition(device: Device, current_stream: Callable[[], int]) -> int:
    return device.partition_of(current_stream())


def _with_specs(request: Request, specs: Mapping[int, ArraySpec]) -> Request:
    kinds = [specs.get(n, it) for n, it in enumerate((*request.operands, *(request.outs or ())))]
    count = len(request.operands)
    outs: Any = request.outs and tuple(kinds[count:])
    return request._replace(operands=tuple(kinds[:count]), outs=outs)  # type: ignore[arg-type]
