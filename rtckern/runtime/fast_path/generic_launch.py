"""A generic launch makes cached launches for calls that differ only in their sizes and strides."""

import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from rtckern.frontend.trace import Static, static_key
from rtckern.fusion.memory import SCRATCH
from rtckern.fusion.plan import Traits
from rtckern.ir.dtypes import UINT8
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.stage import STATUS
from rtckern.runtime import stopwatch
from rtckern.runtime.call import Call, is_host_scalar
from rtckern.runtime.captures import CURRENT_STREAMS
from rtckern.runtime.context import CHECK_VARIABLE, Context
from rtckern.runtime.fast_path.cached_launch import DECLINED, UNLIKE, CachedLaunch, CallHandler
from rtckern.runtime.fast_path.parameters import LaunchFields, PackedParameters
from rtckern.runtime.memory.transfers import on_device
from rtckern.runtime.overlap import Conflict, overlaps
from rtckern.runtime.planner import Interface, Planned
from rtckern.runtime.view import Condition, View
from rtckern.targets.base import Device
from rtckern.targets.cpu.device import CPU
from rtckern.util.picking import picker

_MOST_PAIRS = 8192  # of arrays that must not overlap, which are compared one by one


_overlaps = functools.lru_cache(maxsize=256)(overlaps)


def is_cacheable(call: Call, context: Context) -> bool:
    """Tell whether the kernels ran on the user's own arrays, and a guard can tell others like
    them."""
    views, library = call.views, context.library
    return (
        library.guard is not None
        and not stopwatch.running
        and all(setting() == expected for setting, expected in library.guard.conditions)
        and call.options.stream is None
        and not context.device.may_be_capturing(context.stream)
        and (context.device is CPU or not context.is_host)
        and bool(views)
        and all(call.outs)
        and all(
            view.library is library and view.is_direct and not is_host_scalar(view)
            for view in views
        )
    )


def has_few_writes(planned: Planned, call: Call) -> bool:
    return len(planned.interface.exclusive) * len(call.views) <= _MOST_PAIRS


class GenericLaunch:
    """Built from one call. `given` are its operands and then its outs, and `call` is their
    reading."""

    def __init__(
        self,
        planned: Planned,
        context: Context,
        call: Call,
        given: Sequence[Any],
        defaults: Mapping[str, Any],
        look_up: CallHandler,
    ) -> None:
        interface, executable = planned.interface, planned.executable
        library, device = context.library, context.device
        assert library.guard is not None
        self.interface, self.context, self._guard = interface, context, library.guard
        outputs = [name for name in interface.results if name not in call.operands]
        names = [*call.operands, *outputs, *([SCRATCH] if executable.scratch_bytes else [])]
        slots = {name: slot for slot, name in enumerate(names)}
        read = [*call.operands.values(), *call.outs]
        self._views = {
            slot: value.spec for slot, value in enumerate(read) if isinstance(value, View)
        }
        arrays = [names[slot] for slot in self._views]
        self._alias_checks = [
            (slots[written], slots[other], conflict is Conflict.UNLESS_IN_PLACE)
            for written, other, conflict in _conflicts(interface, arrays)
        ]
        constants = {name: on_device(array, device) for name, array in interface.constants.items()}
        status = device.status.shared.address
        fixed = {name: view.pointer for name, view in constants.items()} | {STATUS: status}
        arguments = {name: number for number, name in enumerate(interface.arguments)}
        self._launches = [
            LaunchFields.of(launch, device, slots, fixed, arguments)
            for launch in executable.launches
        ]
        self._has_scratch = SCRATCH in slots
        self._has_clusters = any(launch.grid.cluster > 1 for launch in executable.launches)
        self._asked_shape = call.options.shape or ()
        self._static_checks: list[tuple[Any, ...]] = [
            (slot, static_key, value.key)
            for slot, value in enumerate(read)
            if isinstance(value, Static)
        ]
        # Any of these may be an index, a bound or a shift.
        self._integers = [slot for slot, value in enumerate(given) if type(value) is int]
        self._pick_integers = picker(self._integers)
        self._distinct = [*{id(given[slot]): slot for slot in self._views}.values()]
        self._kind_checks = self._checks(given, any_sizes=True)
        self._pick_distinct, joint = picker(self._distinct), self._guard.joint_check
        self._joint_kind_check = joint and joint(self._pick_distinct(given), True)
        results = tuple([slots[name] for name in interface.results])
        test = library.recording_test(given)
        current_stream = None if context.is_host else library.stream_getter(device)
        conditions = [*self._guard.conditions, *settings_of(context, interface.traits)]
        self._current_stream = current_stream or int
        if self._has_clusters or any(launch.grid.is_cooperative for launch in executable.launches):
            partition = functools.partial(_partition, device, self._current_stream)
            conditions.append((partition, partition()))
        joins_captures = current_stream is None and device.ordinal is not None
        self._blank = CachedLaunch(
            operands=tuple([(name, defaults.get(name, UNLIKE)) for name in call.operands]),
            types=tuple(enumerate(map(type, given))),
            conditions=tuple(conditions),
            checks=(),
            joint_check=None,
            address=self._guard.address,
            arrays=tuple([(slot, view.misalignment) for slot, view in self._views.items()]),
            parameters=(),
            recording=test and (test, _decline),
            alias_checks=(),
            status=(status, device.status.shared),
            current_stream=current_stream,
            other_streams=(CURRENT_STREAMS if joins_captures else [], device.ordinal),
            may_be_capturing=device.may_be_capturing,
            allocators=(),
            launches=(),
            written=(*results[: len(call.outs)], *(slots[name] for name in interface.written)),
            note_write=library.note_write,
            results=results,
            look_up=look_up,
            constants=constants,
        )

    def resized(self, given: Sequence[Any]) -> CachedLaunch | None:
        """Return the cached launch for arrays of other sizes, or None if the generic plan does not
        fit."""
        for slot, getter, expected in self._kind_checks:
            if getter(given[slot]) != expected:
                return None
        if self._joint_kind_check and not self._joint_kind_check(*self._pick_distinct(given)):
            return None
        assert self.interface.replay is not None
        planned = self.interface.replay(self._inputs(given))
        if planned is None or bool(planned.executable.scratch_bytes) != self._has_scratch:
            return None
        if self._has_clusters:
            context, stream = self.context, self._current_stream()
            if planned.executable.smaller_chip(context.device.chip, context.device, stream):
                return None
        return self.cached_launch_for(planned, given)

    def cached_launch_for(self, planned: Planned, given: Sequence[Any]) -> CachedLaunch:
        """Build the cached launch for some arrays, from the plan for their sizes."""
        _, scalars, new_arrays, executable, _ = planned
        allocated = [*new_arrays.values()]
        if self._has_scratch:
            allocated.append(ArraySpec((executable.scratch_bytes,), (1,), UINT8))
        launches = zip(self._launches, executable.launches, strict=True)
        parameters = PackedParameters(self._launches, executable.launches, scalars)
        fixed = None if scalars.program.reads_operands else parameters.of(())  # or if a guard fails
        library, memory, joint = self.context.library, self.context.memory, self._guard.joint_check
        return self._blank._replace(
            checks=self._checks(given, any_sizes=False),
            joint_check=joint and (self._pick_distinct, joint(self._pick_distinct(given), False)),
            parameters=parameters.of if fixed is None else fixed,
            alias_checks=self._alias_bounds(given) if self._alias_checks else (),
            allocators=tuple([library.allocator(spec, memory) for spec in allocated]),
            launches=tuple(
                [source.on(n, launch.grid) for n, (source, launch) in enumerate(launches)]
            ),
        )

    def _alias_bounds(self, given: Sequence[Any]) -> tuple[Any, ...]:
        specs, reaches = {}, {}
        for slot, like in self._views.items():
            geometry, rank = self._guard.geometry(given[slot]), len(like.shape)
            specs[slot] = ArraySpec(geometry[:rank], geometry[rank:], like.dtype)
            reaches[slot] = specs[slot].reach
        return tuple([
            (out, other, reaches[out][0] - reaches[other][1], reaches[out][1] - reaches[other][0],
             allows_in_place, functools.partial(_overlaps, specs[out], specs[other]))
            for out, other, allows_in_place in self._alias_checks
        ])  # fmt: skip

    def _checks(self, given: Sequence[Any], *, any_sizes: bool) -> tuple[Any, ...]:
        """Return the checks for a call's arrays. One that is given twice gets a joint check to
        itself."""
        checks, checks_of = self._static_checks.copy(), self._guard.checks
        for slot in self._views:
            for getter, expected in checks_of(given[slot], any_sizes):
                checks.append((slot, getter, expected))
            if slot not in self._distinct and (joint := self._guard.joint_check):
                checks.append((slot, joint([given[slot]], any_sizes), True))
        return tuple(checks)

    def _inputs(self, given: Sequence[Any]) -> list[int]:
        inputs: list[int] = []
        for slot in self._views:
            inputs += self._guard.geometry(given[slot])
        inputs += self._pick_integers(given)
        inputs += self._asked_shape
        return inputs


def _decline(*given: Any) -> Any:
    return DECLINED


def _conflicts(interface: Interface, arrays: Sequence[str]) -> Iterator[tuple[str, str, Conflict]]:
    """Yield each pair of a written array and another that may not overlap as they like."""
    for first, second in (*itertools.combinations(interface.exclusive, 2), *interface.apart):
        yield first, second, Conflict.ANY_OVERLAP
    for written, other in itertools.product(interface.exclusive, arrays):
        conflict = interface.uses.conflict(written, other)
        if other not in interface.exclusive and conflict is not Conflict.NONE:
            yield written, other, conflict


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
