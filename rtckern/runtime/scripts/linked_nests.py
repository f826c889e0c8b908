"""A compiled loop, linked so that it is quick to launch for any sizes that meet its guards."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from rtckern.codegen.nests import render_nest
from rtckern.codegen.parameters import packing_for
from rtckern.fusion.memory import SCRATCH
from rtckern.ir.faults import number_of
from rtckern.ir.linear import Linear
from rtckern.ir.lines import Line
from rtckern.ir.lists import Appended, Rows
from rtckern.ir.nest.queries import read_buffers, walk, written_buffers
from rtckern.ir.nest.statements import Buffer, Check, Crew, For, Nest, Poll
from rtckern.ir.replay import compile_replay
from rtckern.ir.script import Return, Scope, Variable
from rtckern.ir.shapes import ArraySpec, Shape, dense_spec
from rtckern.ir.stage import STATUS
from rtckern.ir.types import Type
from rtckern.loops.plan import NestPlan
from rtckern.loops.solver import host_number
from rtckern.loops.translate.endings import Ending
from rtckern.loops.translate.merging import ListResult
from rtckern.loops.translate.values import Value
from rtckern.loops.unfit import Unfit
from rtckern.runtime.binaries import load_source
from rtckern.runtime.context import Context
from rtckern.runtime.executable import Executable, LinkedLaunch
from rtckern.runtime.execute import run
from rtckern.runtime.memory.transfers import on_device
from rtckern.runtime.overlap import Reach, near_pairs, overlaps, overlaps_itself
from rtckern.runtime.scripts.host_values import Weak, fetched
from rtckern.runtime.stopwatch import Label
from rtckern.runtime.view import View
from rtckern.targets.base import MAX_PARAMETER_BYTES, Device, Function
from rtckern.targets.records import Grid
from rtckern.transforms.scalars import ScalarProgram

_ADDRESS_BYTES, _COUNTER_BYTES = 8, 4


class _Sizes(NamedTuple):
    """All that a launch takes from the sizes."""

    numbers: list[int]
    scalar_numbers: tuple[int, ...]
    blocks: int
    scratch_bytes: int
    shared_bytes: int
    shapes: list[Shape]  # of the results
    integers: list[int]  # the integer results, and the lengths of lists, that the host knows


class _Cooperative(Function):
    """A kernel whose blocks count their arrivals at barriers, at the start of its scratch."""

    def __init__(self, function: Function, device: Device) -> None:
        self._function, self._device = function, device

    def launch(self, grid: Grid, parameter: bytes, stream: int) -> None:
        scratch = int.from_bytes(parameter[:_ADDRESS_BYTES], "little")
        self._device.clear(scratch, _COUNTER_BYTES, stream)
        self._function.launch(grid, parameter, stream)


class LinkedNest:
    def __init__(self, plan: NestPlan, device: Device) -> None:
        nest, built, launch, blocks, scratch_bytes, shared_bytes, self.kept = plan
        rendered = render_nest(nest, "cpu" if device.ordinal is None else "cuda")
        self.formats, self.packing = tuple(rendered.formats), packing_for(rendered.formats)
        if self.packing.size > MAX_PARAMETER_BYTES:
            raise Unfit("it has too many arrays and sizes for one launch")
        self._device, self._crew, self._shape = device, nest.crew, launch.shape
        self.arrays, self.exits, self.exit_number = rendered.arrays, built.exits, built.exit_number
        self.inputs = built.inputs
        self.constants = {buffer: array for array, buffer in built.constants.items()}
        outer = self.inputs.keys() | self.constants.keys()
        values = [value for way_out in self.exits for value in way_out.values.values()]
        lists = [value for value in values if isinstance(value, ListResult)]
        held = [value.buffer for value in values if isinstance(value, Value) and value.buffer]
        held += [column for whole in lists for column in whole.columns]
        integers = *values, *(whole.length for whole in lists)
        self.integers = [number for number in integers if isinstance(number, Linear)]
        self.results = [b for b in dict.fromkeys([*self.arrays, *held]) if b not in outer]
        self.written = written_buffers(nest.body) & self.inputs.keys()
        self.written_variables = [v for buffer, v in self.inputs.items() if buffer in self.written]
        # The written inputs come first, as `near_pairs` takes them.
        self.variables = list(dict.fromkeys([*self.written_variables, *self.inputs.values()]))
        self.names = {buffer: str(number) for number, buffer in enumerate(self.arrays)}
        self.waits = built.waits
        # The parts of a list that comes in have negative variables.
        self.has_lists = bool(lists) or min(self.inputs.values(), default=0) < 0
        self._faults = list(map(number_of, rendered.faults))
        self._touched = [*read_buffers(nest.body), *written_buffers(nest.body)]
        self._label = Label(rendered.source.entry, _lines_in(nest))
        self._can_fail = any(isinstance(statement, Check) for statement in walk(nest.body))
        self._polls = any(isinstance(statement, Poll) for statement in walk(nest.body))
        self._scalars = ScalarProgram(built.assertions, built.arguments)
        sizes = _Sizes(
            list(map(host_number, rendered.numbers)),
            self._scalars.numbers,
            host_number(blocks),
            host_number(scratch_bytes),
            host_number(shared_bytes),
            [tuple(map(host_number, buffer.shape)) for buffer in self.results],
            list(map(host_number, self.integers)),
        )
        self._replay = compile_replay(built.trace, sizes)
        function = load_source(rendered.source, device)
        self.functions = {
            (device, False): _Cooperative(function, device) if nest.crew is Crew.GRID else function
        }

    def fits(self, stream: int) -> bool:
        function, grid = self.functions[self._device, False], self._grid(self._shape.blocks)
        return self._crew is not Crew.CLUSTER or function.fits(grid, stream)

    def sized(self, integers: Sequence[int], inputs: Mapping[Variable, Any]) -> "SizedNest | None":
        """Return the launch for some inputs, if they meet the guards."""
        sizes: _Sizes | None = self._replay(integers)
        arguments = sizes and self._scalars.arguments([*inputs.values()], sizes.scalar_numbers)
        if sizes is None or arguments is None:
            return None
        names = tuple(enumerate([SCRATCH, STATUS, *self.names.values()]))
        fields = *[0] * len(names), *sizes.numbers, *self._faults, *arguments
        shapes = zip(self.results, sizes.shapes, strict=True)
        results = {buffer: dense_spec(shape, buffer.dtype) for buffer, shape in shapes}
        specs = [inputs[variable].spec for variable in self.variables]
        arrays = results | {buffer: inputs[v].spec for buffer, v in self.inputs.items()}
        nbytes = sum(arrays[buffer].distinct_bytes for buffer in self._touched if buffer in arrays)
        grid = self._grid(sizes.blocks, sizes.shared_bytes)
        launch = LinkedLaunch(self, grid, names, fields, self._label._replace(nbytes=nbytes))  # type: ignore[arg-type]
        executable = Executable((launch,), (), (), sizes.scratch_bytes, self._can_fail, self._polls)
        return SizedNest(
            self,
            executable,
            results,
            dict(zip(self.integers, sizes.integers, strict=True)),
            [spec.reach for spec in specs],
            any(map(overlaps_itself, specs[: len(self.written)])),
        )

    def _grid(self, blocks: int, shared_bytes: int = 0) -> Grid:
        threads = self._shape.threads
        if self._device.ordinal is None:
            # The CPU's kernel learns the number of blocks from the field for shared memory.
            return Grid(blocks, threads, 1, shared_bytes=blocks)
        if self._crew is Crew.CLUSTER:
            return Grid(1, threads, blocks, shared_bytes)
        return Grid(blocks, threads, 1, shared_bytes, is_cooperative=self._crew is Crew.GRID)


class Outcome(NamedTuple):
    target: Scope | Return | Ending | None  # what a jump has left, or what the host has yet to do
    values: dict[Variable, Any]


class SizedNest(NamedTuple):
    """This is a nest's launch for one set of layouts and numbers, which calls can reuse."""

    linked: LinkedNest
    executable: Executable
    results: Mapping[Buffer, ArraySpec]
    integers: Mapping[Linear, int]
    reaches: Sequence[Reach]  # of its `variables`
    writes_an_element_twice: bool  # as it would in a broadcast view


class NestCall(NamedTuple):
    sized: SizedNest
    given: Mapping[Variable, Any]
    views: Mapping[Variable, View]
    context: Context

    @property
    def linked(self) -> LinkedNest:
        return self.sized.linked

    @property
    def can_wait(self) -> bool:
        """Tell whether the host can read what it has to. In a graph's capture it cannot."""
        return not (self.linked.waits and self.context.device.is_capturing(self.context.stream))

    @property
    def can_write(self) -> bool:
        """Tell whether each array that it writes is writable, and shares no memory."""
        views = [self.views[variable] for variable in self.linked.variables]
        count = len(self.linked.written)
        if self.sized.writes_an_element_twice or any(view.read_only for view in views[:count]):
            return False
        pairs = near_pairs(self.sized.reaches, [view.pointer for view in views], count)
        return not count or not any(
            overlaps(views[a].spec, views[b].spec, views[b].pointer - views[a].pointer)
            for a, b in pairs
        )

    def launch(self) -> Outcome:
        sized, linked, context = self.sized, self.linked, self.context
        views = {buffer: self.views[variable] for buffer, variable in linked.inputs.items()}
        views |= {b: on_device(array, context.device) for b, array in linked.constants.items()}
        context.device.raise_fault()
        for buffer, spec in sized.results.items():
            views[buffer] = context.empty(spec)
        run(sized.executable, {name: views[b] for b, name in linked.names.items()}, {}, context)
        for buffer in linked.written:
            views[buffer].library.note_write([views[buffer].array])
        if linked.waits:
            context.device.wait_for(context.stream)
        held: dict[Any, Any] = {b: self.given[variable] for b, variable in linked.inputs.items()}
        held |= {buffer: context.library.publish(views[buffer]) for buffer in linked.results}
        held |= sized.integers
        number = int(fetched(held[linked.exit_number])) if len(linked.exits) > 1 else 0
        target, values, _ = linked.exits[number]
        return Outcome(target, {variable: _as_held(x, held) for variable, x in values.items()})


def _lines_in(nest: Nest) -> tuple[Line, ...]:
    statements = (s.origin if isinstance(s, For) else s for s in walk(nest.body))
    return tuple(sorted(set(filter(None, (getattr(s, "line", None) for s in statements)))))


def _as_held(value: Value | ListResult | Linear, objects: Mapping[Any, Any]) -> Any:
    """Return a result as the host's own loop would have left it in its variable."""
    if isinstance(value, Linear):
        return objects[value]
    if isinstance(value, ListResult):
        columns = [objects[column] for column in value.columns]
        # The sizes in a plan's types are traced.
        types = [
            t._replace(shape=tuple(c.shape[1:])) for t, c in zip(value.types, columns, strict=True)
        ]
        return Appended(Rows(columns, types, row_of), int(fetched(objects[value.length])))
    array, type = objects[value.buffer], value.node.type
    if value.python_type and value.is_python and fetched(objects[value.is_python.attrs["buffer"]]):
        number = fetched(array).item()
        kind: Any = value.python_type.element
        return kind(number if kind is complex else number.real)
    return _as_type(array, type)


def row_of(column: Any, index: int, type: Type) -> Any:
    return _as_type(column[index, ...], type)


def _as_type(array: Any, type: Type) -> Any:
    if type.is_host:
        return fetched(array).item() if type.is_weak else fetched(array)
    is_python_float = type.is_weak and not type.shape and type.dtype.kind in "fc"
    return Weak(array) if is_python_float and not isinstance(array, Weak) else array
