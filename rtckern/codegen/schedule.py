"""Split a program into passes: one for each shape that has to be looped over.

Most programs are a single pass. Outputs of different shapes need one each, and a reduction whose
result is used again, as in some gradients, goes through a temporary.

Passes name what they touch by slot. The slots are the operands, the outputs, the launch
arguments, and then the schedule's `extras`.
"""

import itertools
import math
from collections import Counter as Tally
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rtckern.codegen.body import Body, Input, Output, Statements
from rtckern.codegen.step_shapes import StepShapes, without_axes
from rtckern.dtypes import INT64, DType, type_name
from rtckern.graph.printer import print_graph
from rtckern.graph.program import Kind, Program
from rtckern.shapes import ArraySpec, Shape, dense_spec, dense_strides, resolve_axes

_MOST_REDUCTIONS = 8  # in one pass, so that their accumulators fit in shared memory
_MOST_COMMENT_LINES = 40


class Access(NamedTuple):
    slot: int
    shape: Shape  # the array's, give or take axes of size 1; it broadcasts to the pass's


class Pass(NamedTuple):
    body: Body
    shape: Shape
    axes: Shape | None  # those that its reductions run over
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    arguments: tuple[int, ...]
    divisor: int = 1  # what a mean divides by

    @property
    def has_results(self) -> bool:
        return 0 not in without_axes(self.shape, self.axes or (), keepdims=True)

    def split(self, shape: Shape, axes: Shape, first_slot: int) -> tuple["Pass", "Pass"]:
        """A pass that leaves partial results of `shape` in new slots, and one to combine them."""
        partials = (Access(slot, shape) for slot in itertools.count(first_slot))
        pairs = list(zip(self.body.outputs, self.writes, strict=True))
        writes = tuple(next(partials) if out.reducer else write for out, write in pairs)
        reads = tuple(new for new, (out, _) in zip(writes, pairs, strict=True) if out.reducer)
        final = tuple(write for out, write in pairs if out.reducer)
        first = self._replace(body=self.body.partial(), writes=writes)
        return first, Pass(self.body.finishing(), shape, axes, reads, final, (), self.divisor)


class Extra(NamedTuple):
    """A temporary array or, with a `start`, a counter: positions that need no memory."""

    spec: ArraySpec
    start: int | None = None


class Window(NamedTuple):
    """Where the operands lie within larger ones, for positions that ignore chunking."""

    shape: Shape
    origin: Shape


class Schedule(NamedTuple):
    passes: tuple[Pass, ...]
    result_shapes: tuple[Shape, ...]
    extras: tuple[Extra, ...]


class _Job(NamedTuple):
    step: int
    slot: int
    dtype: DType
    reduces: bool


def schedule(
    program: Program,
    slot_shapes: Sequence[Shape | None],
    shape: Shape | None = None,
    window: Window | None = None,
    fast_math: bool = False,
) -> Schedule:
    return _Scheduler(program, StepShapes(program, slot_shapes, shape), window, fast_math).run()


class _Scheduler:
    def __init__(
        self, program: Program, shapes: StepShapes, window: Window | None, fast_math: bool
    ) -> None:
        self._program = program
        self._steps = program.steps
        self._shapes = shapes
        self._window = window
        self._fast_math = fast_math
        self._first_output = len(program.graph.operands)
        self._first_argument = self._first_output + len(program.results)
        self._first_extra = self._first_argument + len(program.arguments)
        self._extras: list[Extra] = []
        self._sources: dict[int, Access] = {}  # the steps that a pass reads instead of computing
        self._stages: dict[int, int] = {}  # how many passes must end before a step can be computed
        self._jobs: dict[tuple[int, Shape, Shape | None], list[_Job]] = {}

    def run(self) -> Schedule:
        results = self._program.results
        result_shapes = tuple(self._shapes.result(number) for number in range(len(results)))
        live = self._needed([result.step for result in results])
        uses = Tally(arg for place in live for arg in set(self._steps[place].reads))
        uses.update(result.step for result in results)
        direct = {
            result.step: (self._first_output + number, result.dtype)
            for number, result in enumerate(results)
            if result.step in self._shapes.reduced_axes
            and uses[result.step] == 1
            and result_shapes[number] == self._shapes.of[result.step]
        }
        for place in live:
            self._place(place, direct.get(place))
        for number, (step, dtype) in enumerate(results):
            if step not in direct:
                self._store(step, self._first_output + number, dtype, result_shapes[number])
        passes = tuple(self._pass(*group) for group in self._groups())
        return Schedule(passes, result_shapes, tuple(self._extras))

    def _needed(self, roots: Sequence[int]) -> list[int]:
        seen, waiting = set(roots), list(roots)
        while waiting:
            place = waiting.pop()
            fresh = set() if place in self._sources else set(self._steps[place].reads) - seen
            seen |= fresh
            waiting += fresh
        return sorted(seen)

    def _place(self, place: int, direct: tuple[int, DType] | None) -> None:
        step, shape = self._steps[place], self._shapes.of[place]
        self._stages[place] = max((self._stages[arg] for arg in step.reads), default=0)
        if step.kind is Kind.LOAD:
            self._sources[place] = Access(step.slot, shape)
        elif step.kind in (Kind.POSITION, Kind.COUNT):
            self._sources[place] = Access(self._add(self._counter(place)), shape)
        elif place in self._shapes.reduced_axes:
            slot, dtype = direct or (self._add(Extra(dense_spec(shape, step.dtype))), step.dtype)
            key = (
                self._stages[place],
                self._shapes.of[step.args[0]],
                self._shapes.reduced_axes[place],
            )
            self._jobs.setdefault(key, []).append(_Job(place, slot, dtype, reduces=True))
            self._sources[place] = Access(slot, shape)
            self._stages[place] += 1
        elif place in self._shapes.views:
            self._sources[place] = Access(self._in_memory(place), self._shapes.views[place])

    def _in_memory(self, spread: int) -> int:
        """The slot of an array that holds a spread's argument."""
        arg = self._steps[spread].args[0]
        if arg in self._sources:
            return self._sources[arg].slot
        dtype, shape = self._steps[arg].dtype.widened, self._shapes.of[arg]
        slot = self._add(Extra(dense_spec(shape, dtype)))
        self._store(arg, slot, dtype, shape)
        self._stages[spread] += 1
        return slot

    def _store(self, step: int, slot: int, dtype: DType, shape: Shape) -> None:
        job = _Job(step, slot, dtype, reduces=False)
        self._jobs.setdefault((self._stages[step], shape, None), []).append(job)

    def _add(self, extra: Extra) -> int:
        self._extras.append(extra)
        return self._first_extra + len(self._extras) - 1

    def _counter(self, place: int) -> Extra:
        step = self._steps[place]
        if step.kind is Kind.COUNT:
            shape = self._shapes.of[step.args[0]]
            count = math.prod(shape[axis] for axis in resolve_axes(step.axis, len(shape)))
            return Extra(ArraySpec((), (), INT64), count)
        shape = self._shapes.of[place]
        whole, origin = self._window or (shape, (0,) * len(shape))
        if step.axis is None:
            steps = dense_strides(whole, 1)
        else:
            is_absent = step.name == "matrix_index" and -step.axis[0] > len(shape)
            axes = () if is_absent else resolve_axes(step.axis, len(shape))
            steps = tuple(int(axis in axes) for axis in range(len(shape)))
        start = sum(offset * stride for offset, stride in zip(origin, steps, strict=True))
        return Extra(ArraySpec(shape, tuple(INT64.itemsize * n for n in steps), INT64), start)

    def _groups(self) -> Iterable[tuple[Shape, Shape | None, list[_Job]]]:
        """Reductions first within a stage, so that they take the stores of their shape along."""
        for stage, shape, axes in sorted(self._jobs, key=lambda key: (key[0], key[2] is None)):
            jobs = self._jobs.pop((stage, shape, axes), [])
            most = len(jobs) if axes is None else _MOST_REDUCTIONS
            while jobs:
                yield shape, axes, jobs[:most] + self._jobs.pop((stage, shape, None), [])
                jobs = jobs[most:]

    def _pass(self, shape: Shape, axes: Shape | None, jobs: list[_Job]) -> Pass:
        roots = [self._steps[job.step].args[0] if job.reduces else job.step for job in jobs]
        order = self._needed(roots)
        inputs = [place for place in order if place in self._sources]
        inputs.sort(key=lambda place: self._sources[place].slot)
        arguments = [place for place in order if self._steps[place].kind is Kind.ARGUMENT]
        code = Statements(self._steps, order, _numbered(inputs), _numbered(arguments))
        names = (self._steps[place].name for place in [*order, *(job.step for job in jobs)])
        body = Body(
            name=["copy", *filter(None, names)][-1],
            comment=self._comment(),
            inputs=tuple(map(self._input, inputs)),
            arguments=tuple(map(self._argument, arguments)),
            streams=tuple(code.streams),
            statements=tuple(code.lines),
            outputs=tuple(
                Output(job.dtype, code.names[root], self._steps[job.step].reducer)
                if job.reduces
                else Output(job.dtype, code.stored(root, job.dtype.storage))
                for job, root in zip(jobs, roots, strict=True)
            ),
            helpers=tuple(code.helpers),
            fast_math=self._fast_math,
        )
        kept = without_axes(shape, axes or (), keepdims=True)
        return Pass(
            body,
            shape,
            axes,
            reads=tuple(self._sources[place] for place in inputs),
            writes=tuple(Access(job.slot, kept if job.reduces else shape) for job in jobs),
            arguments=tuple(self._first_argument + self._steps[place].slot for place in arguments),
            divisor=math.prod(shape[axis] for axis in axes or ()),
        )

    def _input(self, place: int) -> Input:
        slot = self._sources[place].slot
        if slot >= self._first_extra:
            spec, start = self._extras[slot - self._first_extra]
            return Input(
                spec.dtype, "temporary" if start is None else "position", start is not None
            )
        if slot >= self._first_output:
            return Input(self._program.results[slot - self._first_output].dtype, "out=, to add to")
        dtype = self._program.operand_types[slot].type
        assert isinstance(dtype, DType)
        return Input(dtype, self._program.graph.operands[slot])

    def _argument(self, place: int) -> Input:
        argument = self._program.arguments[self._steps[place].slot]
        return Input(argument.dtype, print_graph(self._program.graph, [argument.node])[-1])

    def _comment(self) -> tuple[str, ...]:
        program = self._program
        lines = print_graph(program.graph)
        if len(lines) > _MOST_COMMENT_LINES:
            lines[_MOST_COMMENT_LINES - 2 : -1] = ["..."]
        pairs = zip(program.graph.operands, program.operand_types, strict=True)
        operands = ", ".join(f"{name}: {type_name(of.type)}" for name, of in pairs)
        results = ", ".join(result.dtype.name for result in program.results)
        return *lines, f"({operands}) -> {results}" + ", with fast_math" * self._fast_math


def _numbered(places: Sequence[int]) -> dict[int, int]:
    return {place: number for number, place in enumerate(places)}
