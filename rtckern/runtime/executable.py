"""A scheduled Program, linked so that it is quick to run and quick to remake for other sizes.

Its buffers have names, and whoever runs it gives an address or a value for each.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple
from weakref import WeakKeyDictionary

from rtckern.codegen.parameters import (
    entry_name,
    formats_of,
    number_formats,
    numbers_of,
    packing_for,
)
from rtckern.codegen.recipe import Recipe
from rtckern.fusion.memory import SCRATCH, Location, plan_memory
from rtckern.ir.body import Body
from rtckern.ir.faults import Fault, number_of
from rtckern.ir.library_call import LibraryCall
from rtckern.ir.primitives import CHECKED, LOOP
from rtckern.ir.program import Program, Storage
from rtckern.ir.routines import Product
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.sizes import map_numbers, untraced
from rtckern.ir.stage import STATUS, Stage, Stride
from rtckern.runtime import stopwatch
from rtckern.runtime.binaries import load_functions
from rtckern.runtime.stopwatch import Label
from rtckern.schedule.launches import schedule
from rtckern.schedule.layout import Loop
from rtckern.schedule.records import Chain, Launch, launches_of
from rtckern.targets import at_exit
from rtckern.targets.base import MAX_PARAMETER_BYTES, Device, Function
from rtckern.targets.chip import Chip
from rtckern.targets.records import Grid
from rtckern.util.imports import LazyModule
from rtckern.util.integers import power_of_two_below

if TYPE_CHECKING:
    from rtckern.runtime import library_calls, spill
    from rtckern.targets import interrupts
else:
    library_calls = LazyModule("rtckern.runtime.library_calls")
    spill = LazyModule("rtckern.runtime.spill")
    interrupts = LazyModule("rtckern.targets.interrupts")

_LARGEST_PARAMETER = MAX_PARAMETER_BYTES - 16  # so that a table of lists has room for one too
_NO_GRID = Grid(blocks=0, threads=0, cluster=1, shared_bytes=0)  # A library chooses its own.

# The loaded functions of a body in a loop, by device and by whether they take a table.
_functions: WeakKeyDictionary[Body, dict[Loop, dict[tuple[Device, bool], Function]]]
_functions = WeakKeyDictionary()


class KernelCode:
    """A body in a loop, or a chain of them. All the launches that run it share this, and its loaded
    functions."""

    def __init__(self, parts: Sequence[Launch], loop: Loop) -> None:
        self.bodies, self.loop = tuple([part.stage.body for part in parts]), loop
        self.formats = tuple(
            [
                format
                for stage, layout in parts
                for format in (*formats_of(stage.body), *number_formats(layout))
            ]
        )
        self.is_spilled = packing_for(self.formats).size > _LARGEST_PARAMETER
        if self.is_spilled:
            self.formats = "q", *self.formats
        self.packing = packing_for(self.formats)
        # The first body is key enough for a chain, because its loop holds every part's steps.
        self.functions = _functions.setdefault(self.bodies[0], {}).setdefault(loop, {})

    def recipe(self, target: str, table_bytes: int = 0) -> Recipe:
        return Recipe(self.bodies, self.loop, target, table_bytes, self.is_spilled)


class LinkedLaunch(NamedTuple):
    kernel: "KernelCode | library_calls.RoutineCode"
    grid: Grid
    names: tuple[tuple[int, str], ...]  # each field that takes a named value, and that name
    fields: tuple[int, ...]  # all of the parameter, before the named values are added
    label: Label


class Executable(NamedTuple):
    launches: tuple[LinkedLaunch, ...]
    kernels: tuple[KernelCode, ...]
    routines: tuple["library_calls.RoutineCode", ...]
    scratch_bytes: int
    can_fail: bool
    has_loops: bool

    def load(self, device: Device, *, in_tables: bool = False) -> None:
        """Compile what is missing. After this, nothing can be refused."""
        if self.has_loops:
            interrupts.watch(device.end_loops)
        if self.can_fail:
            at_exit.watch(device)
        for routine in self.routines:
            routine.load(device)
        key = device, in_tables
        if missing := [kernel for kernel in self.kernels if key not in kernel.functions]:
            target = "cpu" if device.ordinal is None else "cuda"
            table_bytes = device.table_bytes if in_tables else 0
            recipes = [kernel.recipe(target, table_bytes) for kernel in missing]
            for kernel, function in zip(missing, load_functions(recipes, device), strict=True):
                is_spilled = kernel.is_spilled
                kernel.functions[key] = (
                    spill.SpilledFunction(function, device) if is_spilled else function
                )

    def smaller_chip(self, chip: Chip, device: Device, stream: int) -> Chip | None:
        """Return the chip to schedule for instead, if the device lacks cuBLAS or the stream has no
        room for its clusters."""
        products = (code for code in self.routines if isinstance(code.routine, Product))
        if not all(code.is_available(device) for code in products):
            return chip._replace(has_blas=False)
        clustered = [launch for launch in self.launches if launch.grid.cluster > 1]
        if not clustered:
            return None
        self.load(device)
        too_large = [
            grid.cluster
            for kernel, grid, *_ in clustered
            if not kernel.functions[device, False].fits(grid, stream)
        ]
        if not too_large:
            return None
        return chip._replace(most_cluster=power_of_two_below(min(too_large) - 1))

    def launch(self, values: Mapping[str, Any], device: Device, stream: int) -> None:
        """Run it once it is loaded. `values` has the scratch too, and perhaps a status."""
        values = {STATUS: device.status.shared.address, **values}
        for kernel, grid, names, initial, label in self.launches:
            fields: list[Any] = [*initial]
            for field, name in names:
                fields[field] = values[name] + fields[field] if fields[field] else values[name]
            function, parameter = kernel.functions[device, False], kernel.packing.pack(*fields)
            stopwatch.launch(function, label, device, grid, parameter, stream)


def link(scheduled: Program) -> Executable:
    """Give each temporary its place, and each launch its kernel and its packed fields."""
    specs, (locations, scratch_bytes) = scheduled.specs, plan_memory(scheduled)
    kernels: dict[tuple[Body, Loop], KernelCode] = {}
    launches, routines, spilled_bytes = [], [], 0
    for position, launch in enumerate(launches_of(scheduled)):
        label = _label_of(launch, position, specs)
        if isinstance(launch, LibraryCall):
            routines.append(library_calls.code_for(launch))
            fields = _fields_of_call(launch, locations)
            launches.append(_linked(routines[-1], _NO_GRID, fields, label))
            continue
        # The loop is compiled in, so it must be the same at all sizes that this serves.
        body, loop = launch.parts[0].stage.body, map_numbers(untraced, launch.layout.loop)
        if (body, loop) not in kernels:
            kernels[body, loop] = KernelCode(launch.parts, loop)
        kernel = kernels[body, loop]
        fields = [
            field
            for part in launch.parts
            for field in _fields(part, specs, locations, launch.on_chip)
        ]
        if kernel.is_spilled:
            fields.insert(0, _Field(SCRATCH, scratch_bytes))
            spilled_bytes = max(spilled_bytes, kernel.packing.size)
        launches.append(_linked(kernel, launch.layout.grid, fields, label))
    ops = {node.op for kernel in kernels.values() for body in kernel.bodies for node in body.nodes}
    total_bytes = scratch_bytes + spilled_bytes
    return Executable(
        tuple(launches),
        tuple(kernels.values()),
        tuple(routines),
        total_bytes,
        CHECKED in ops,
        LOOP in ops,
    )


def load_chunk(stage: Stage, specs: Sequence[ArraySpec], device: Device, stream: int) -> Executable:
    """Load a stage that runs on one chunk. `specs` has one for each read, then for each write."""
    buffers = dict(zip((*stage.read_buffers, *stage.written_buffers), specs, strict=True))
    program = Program(buffers, dict.fromkeys(buffers, Storage.GIVEN), [stage])
    chip: Chip | None = device.chip
    while chip:
        executable = link(schedule(program, chip))
        chip = executable.smaller_chip(chip, device, stream)
    executable.load(device)
    return executable


class _Field(NamedTuple):
    """A named address or scalar plus a number, or that number alone."""

    name: str | None
    number: int = 0


def _linked(code: Any, grid: Grid, fields: Sequence[_Field], label: Label) -> LinkedLaunch:
    names = tuple([(number, field.name) for number, field in enumerate(fields) if field.name])
    return LinkedLaunch(code, grid, names, tuple([field.number for field in fields]), label)


def _label_of(
    launch: Launch | Chain | LibraryCall, position: int, specs: Mapping[str, ArraySpec]
) -> Label:
    """Describe a launch for a profile. Its bytes are counted only while one is being taken, since
    that slows planning and ties the plan to its sizes."""
    if isinstance(launch, LibraryCall):
        name, lines = launch.routine.name, launch.lines
    else:
        stages = [part.stage for part in launch.parts]
        name = entry_name(stages[0].body, launch.layout.loop)
        lines = tuple(sorted({line for stage in stages for line in stage.lines}))
    traffic = launch.traffic(specs) if stopwatch.running else ()
    return Label(name, lines, position, sum(sum(side.values()) for side in traffic))


def _fields_of_call(call: LibraryCall, locations: Mapping[str, Location]) -> list[_Field]:
    addresses, numbers = [], []
    for name, spec, offset in (*call.operands, *call.results):
        buffer, start = locations.get(name, (name, 0))
        addresses.append(_Field(buffer, start + offset))
        numbers += [_Field(None, number) for number in (*spec.shape, *spec.strides)]
    return addresses + numbers


def _fields(
    launch: Launch,
    specs: Mapping[str, ArraySpec],
    locations: Mapping[str, Location],
    on_chip: Mapping[str, int],
) -> Iterator[_Field]:
    """Yield the addresses, the scalars and the layout's numbers that a launch is given."""
    stage = launch.stage

    def named(name: str, offset: int = 0) -> _Field:
        if name in on_chip:
            return _Field(None, on_chip[name] + offset)
        buffer, start = locations.get(name, (name, 0))
        return _Field(buffer, start + offset)

    for access, input in zip(stage.reads, stage.body.inputs, strict=True):
        spec = specs[access.buffer]
        if input.is_iota:  # it counts elements, and those of a table from its address
            start = access.offset(spec) // spec.dtype.itemsize
            yield _Field(None if access.is_indirect else access.buffer, start)
        else:
            yield named(access.buffer, access.offset(spec))
    for access in stage.writes:
        yield named(access.buffer, access.offset(specs[access.buffer]))
    for argument in stage.arguments:
        if isinstance(argument, Stride):
            yield _Field(None, argument.within(specs[argument.buffer]))
        elif isinstance(argument, Fault):
            yield _Field(None, number_of(argument))
        else:
            yield named(argument) if isinstance(argument, str) else _Field(None, argument)
    yield from (_Field(None, number) for number in numbers_of(launch.layout))
