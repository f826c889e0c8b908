"""The executable: all that follows from a call's dtypes, shapes and strides, worked out once.

Every way of calling runs one: the full path, the fast path, host chunks and Dask's tasks. Its
buffers have names, and whoever runs it gives an address or a value for each.
"""

import struct
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from rtckern.codegen.parameters import formats_of, numbers_of, packing_for
from rtckern.codegen.recipe import Recipe
from rtckern.fusion.plan import Traits
from rtckern.ir.access import Access
from rtckern.ir.body import Body
from rtckern.ir.dtypes import INT64, UINT8
from rtckern.ir.primitives import CHECKED, LOOP, HostArray
from rtckern.ir.shapes import ArraySpec, Shape, dense_spec
from rtckern.ir.stage import STATUS, Fusion, Stage, Staged
from rtckern.runtime.binaries import function_for
from rtckern.runtime.overlap import AliasCheck
from rtckern.schedule.fusion import schedule
from rtckern.schedule.layout import Loop
from rtckern.schedule.records import Launch, Parameter, Schedule
from rtckern.targets import at_exit
from rtckern.targets.base import Device, Function
from rtckern.targets.chip import Chip
from rtckern.targets.records import Grid
from rtckern.util.imports import LazyModule
from rtckern.util.integers import power_of_two_below

if TYPE_CHECKING:
    from rtckern.targets import interrupts
else:
    interrupts = LazyModule("rtckern.targets.interrupts")

# So that a new shape renders nothing.
_functions: WeakKeyDictionary[Body, dict[tuple[Loop, Device, bool], Function]] = WeakKeyDictionary()


class LoadedLaunch(NamedTuple):
    function: Function
    body: Body
    loop: Loop
    grid: Grid
    parameters: list[Parameter]
    formats: tuple[str, ...]  # of the parameters, for `struct`
    numbers: tuple[int, ...]  # which follow them
    packing: struct.Struct  # of both


class Loaded(NamedTuple):
    launches: list[LoadedLaunch]
    scratch: dict[str, ArraySpec]  # the temporaries to allocate, as bytes
    chip: Chip  # what it was scheduled for
    status: int  # the address of the device's shared one

    def launch(self, values: Mapping[str, Any], stream: int) -> None:
        """`values` also has an address for each part of the scratch, and perhaps for a status."""
        values = {STATUS: self.status, **values}
        for launch in self.launches:
            given = [it.value(values) for it in launch.parameters]
            parameter = launch.packing.pack(*given, *launch.numbers)
            launch.function.launch(launch.grid, parameter, stream)


@dataclass(eq=False)
class Executable:
    staged: Callable[[Fusion], Staged]
    specs: Mapping[str, ArraySpec]  # of every buffer that the stages name, but for temporaries
    outputs: Sequence[str] = ()
    constants: Mapping[str, HostArray] = field(default_factory=dict)
    iotas: Sequence[str] = ()  # the value of each is the position that it starts from
    arguments: Sequence[str] = ()
    alias_checks: Sequence[AliasCheck] = ()
    exclusive: Sequence[str] = ()  # written, so none may overlap
    apart: Sequence[tuple[str, str]] = ()  # a written operand, and one that is read afterwards
    written: Sequence[str] = ()  # operands
    traits: Traits = field(default_factory=Traits)
    _loaded: dict[tuple[Device, Chip, bool], Loaded] = field(default_factory=dict, init=False)

    @classmethod
    def of_stage(cls, stage: Stage, specs: Sequence[ArraySpec]) -> "Executable":
        """`specs` has one for each of its reads, and then one for each write."""
        names, only = [it.buffer for it in (*stage.reads, *stage.writes)], Staged([stage], {})
        ops = {node.op for node in stage.body.nodes}
        traits = Traits(can_fail=CHECKED in ops, has_loops=LOOP in ops)
        named = dict(zip(names, specs, strict=True))
        return cls(lambda _: only, named, names[len(stage.reads) :], traits=traits)

    def schedule(self, chip: Chip) -> Schedule:
        return schedule(self.staged, self.specs, chip)

    def read_buffers(self) -> set[str]:
        return {it.buffer for stage in self.staged(Fusion.ROWS).stages for it in stage.reads}

    def iota(self, access: Access, rank: int, values: Mapping[str, Any]) -> "Iota":
        spec = self.specs[access.buffer]
        start = values[access.buffer] + access.offset(spec) // INT64.itemsize
        return Iota(access.strides(spec, rank), start)

    def is_loaded(self, device: Device) -> bool:
        return (device, device.chip, False) in self._loaded

    def load(self, device: Device, stream: int, *, in_tables: bool = False) -> Loaded:
        """Compiles what is missing. After this, nothing can be refused."""
        if self.traits.has_loops:
            interrupts.watch(device.end_loops)
        if self.traits.can_fail:
            at_exit.watch(device)
        chip = device.chip
        while True:
            key = device, chip, in_tables
            loaded = self._loaded.get(key) or self._loaded.setdefault(key, self._load(*key))
            clustered = (it for it in loaded.launches if it.grid.cluster > 1)
            too_large = [
                it.grid.cluster for it in clustered if not it.function.fits(it.grid, stream)
            ]
            if not too_large:
                return loaded
            chip = chip._replace(most_cluster=power_of_two_below(min(too_large) - 1))

    def _load(self, device: Device, chip: Chip, in_tables: bool) -> Loaded:
        launches, temporaries, _ = self.schedule(chip)
        packings = [packing_for(launch.stage.body, launch.layout) for launch in launches]
        specs = {**self.specs, **temporaries}
        loaded = [
            LoadedLaunch(
                _function(launch, device, in_tables),
                launch.stage.body,
                launch.layout.loop,
                launch.layout.grid,
                launch.parameters(specs),
                formats_of(launch.stage.body),
                numbers_of(launch.layout),
                packing,
            )
            for launch, packing in zip(launches, packings, strict=True)
        ]
        scratch = {name: dense_spec((it.nbytes,), UINT8) for name, it in temporaries.items()}
        return Loaded(loaded, scratch, chip, device.status.shared.address)


class Iota(NamedTuple):
    """Positions over a whole stage, from which a chunk takes its own."""

    strides: Shape  # in bytes, as if it were an array
    start: int  # not 0 if the stage is itself a chunk's

    def spec(self, shape: Shape) -> ArraySpec:
        return ArraySpec(shape, self.strides, INT64)

    def start_at(self, origin: Sequence[int]) -> int:
        offset = sum(n * stride for n, stride in zip(origin, self.strides, strict=True))
        return (self.start + offset // INT64.itemsize) % (1 << 64)


def _function(launch: Launch, device: Device, in_tables: bool) -> Function:
    body, loop = launch.stage.body, launch.layout.loop
    known, key = _functions.setdefault(body, {}), (loop, device, in_tables)
    if key not in known:
        target = "cpu" if device.ordinal is None else "cuda"
        recipe = Recipe(body, loop, target, device.table_bytes if in_tables else 0)
        known[key] = function_for(recipe, device)
    return known[key]
