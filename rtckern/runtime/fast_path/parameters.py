"""A repeat's launches, and their parameters packed with all but the arrays' addresses."""

import functools
from collections.abc import Mapping, Sequence
from operator import is_
from typing import Any, NamedTuple

from rtckern.codegen.parameters import spans_of
from rtckern.runtime.executable import LoadedLaunch
from rtckern.runtime.fast_path.cached_launch import RepeatedLaunch
from rtckern.targets.records import Grid
from rtckern.transforms.scalars import ScalarProgram


class LaunchFields(NamedTuple):
    """Where the fields of a launch's parameter come from."""

    loaded: LoadedLaunch
    addresses: tuple[tuple[int, int], ...]
    fixed: list[tuple[int, int]]  # a field, and the address that is added to it in every call
    arguments: list[tuple[int, int]]  # a field, and which of the scalar program's results it is

    @classmethod
    def of(
        cls,
        loaded: LoadedLaunch,
        slots: Mapping[str, int],
        fixed: Mapping[str, int],
        arguments: Mapping[str, int],
    ) -> "LaunchFields":
        named = [(n, it.name) for n, it in enumerate(loaded.parameters) if it.name]
        words = [span.start // 8 for span in spans_of(loaded.formats)]
        return cls(
            loaded,
            tuple([(words[n], slots[name]) for n, name in named if name in slots]),
            [(n, fixed[name]) for n, name in named if fixed.get(name)],
            [(n, arguments[name]) for n, name in named if name in arguments],
        )

    def on(self, number: int, grid: Grid) -> RepeatedLaunch:
        function = self.loaded.function
        launch = functools.partial(function.launch, grid)
        return number, launch, function.driver_call(grid), self.addresses, []


class PackedParameters:
    """Scalars are immutable, so the same objects as last time give the same parameters."""

    def __init__(
        self, launches: Sequence[LaunchFields], fields: Sequence[Any], scalars: ScalarProgram
    ) -> None:
        self._launches, self._fields, self._scalars = launches, fields, scalars
        self._pick = scalars.pick_operands
        self._last: tuple[Any, Any] = (), None

    def of(self, given: Sequence[Any]) -> tuple[bytes, ...] | None:
        own, (known, parameters) = self._pick(given), self._last
        if known and all(map(is_, own, known)):
            return parameters
        if (arguments := self._scalars.arguments(given)) is None:
            return None
        packed = []
        for launch, fields in zip(self._launches, self._fields, strict=True):
            values = [*fields]
            for field, address in launch.fixed:
                values[field] = (values[field] + address) % (1 << 64)
            for field, number in launch.arguments:
                values[field] = arguments[number]
            packed.append(launch.loaded.packing.pack(*values))
        self._last = own, (parameters := tuple(packed))
        return parameters
