"""A cached launch's parameters, packed with all but the arrays' addresses."""

import functools
import struct
from collections.abc import Mapping, Sequence
from operator import is_
from typing import Any, NamedTuple

from rtckern.codegen.parameters import spans_of
from rtckern.runtime.executable import LinkedLaunch
from rtckern.runtime.fast_path.cached_launch import KernelLaunch
from rtckern.targets.base import Device, Function
from rtckern.targets.records import Grid
from rtckern.transforms.scalars import Scalars


class LaunchFields(NamedTuple):
    """Says where the fields of a launch's parameter come from, whatever the sizes."""

    function: Function
    packing: struct.Struct
    addresses: tuple[tuple[int, int], ...]  # a word, and the slot whose address is added to it
    fixed: list[tuple[int, int]]  # a field, and the address that is added to it in every call
    arguments: list[tuple[int, int]]  # a field, and which of the scalar program's results it is

    @classmethod
    def of(
        cls,
        launch: LinkedLaunch,
        device: Device,
        slots: Mapping[str, int],
        fixed: Mapping[str, int],
        arguments: Mapping[str, int],
    ) -> "LaunchFields":
        kernel, names = launch.kernel, launch.names
        words = [span.start // 8 for span in spans_of(kernel.formats)]
        return cls(
            kernel.functions[device, False],
            kernel.packing,
            tuple([(words[field], slots[name]) for field, name in names if name in slots]),
            [(field, fixed[name]) for field, name in names if name in fixed],
            [(field, arguments[name]) for field, name in names if name in arguments],
        )

    def on(self, number: int, grid: Grid) -> KernelLaunch:
        launch = functools.partial(self.function.launch, grid)
        return number, launch, self.function.driver_call(grid), self.addresses, []


class PackedParameters:
    """Packs the parameters for a call's scalars. Those are immutable, so the same objects as last
    time give the same bytes."""

    def __init__(
        self, sources: Sequence[LaunchFields], launches: Sequence[LinkedLaunch], scalars: Scalars
    ) -> None:
        self._sources, self._launches, self._scalars = sources, launches, scalars
        self._pick = scalars.program.pick_operands
        self._last: tuple[Any, Any] = (), None

    def of(self, given: Sequence[Any]) -> tuple[bytes, ...] | None:
        scalars, (last_scalars, parameters) = self._pick(given), self._last
        if last_scalars and all(map(is_, scalars, last_scalars)):
            return parameters
        program, numbers = self._scalars
        if (arguments := program.arguments(given, numbers)) is None:
            return None
        packed = []
        for source, launch in zip(self._sources, self._launches, strict=True):
            values = [*launch.fields]
            for field, address in source.fixed:
                values[field] += address
            for field, number in source.arguments:
                values[field] = arguments[number]
            packed.append(source.packing.pack(*values))
        self._last = scalars, (parameters := tuple(packed))
        return parameters
