"""Build the nest of one loop, for inputs of some types and layouts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.ir.dtypes import INT64, as_scalar, scalar_type
from rtckern.ir.linear import ZERO, Linear, product
from rtckern.ir.nest.queries import buffers_in
from rtckern.ir.nest.statements import Body, Buffer
from rtckern.ir.node import Node
from rtckern.ir.primitives import OPERAND, SIZE_OF, HostArray
from rtckern.ir.script import UNBOUND, Block, Live, Looping, Script, Variable, each_step
from rtckern.ir.shapes import ArraySpec
from rtckern.ir.sizes import untraced, value_of
from rtckern.ir.types import Type
from rtckern.loops.optimise.private_arrays import with_private_arrays
from rtckern.loops.solver import proves
from rtckern.loops.translate.blocks import BlockCompiler
from rtckern.loops.translate.endings import endings_of, needs_python
from rtckern.loops.translate.growing import Growth
from rtckern.loops.translate.inference import LoopInference
from rtckern.loops.translate.lists import ListValue, NeedsColumns
from rtckern.loops.translate.merging import ListResult, Merger, State
from rtckern.loops.translate.numbers import LoopTrace
from rtckern.loops.translate.regions import Region
from rtckern.loops.translate.steps import BuildAgain, Exit, Guesses, StepCompiler
from rtckern.loops.translate.values import Value
from rtckern.loops.unfit import Unfit
from rtckern.transforms.call_type import CallType
from rtckern.transforms.fitting import HostArgument

_MOST_NODES = 4000
_MOST_SPARE_ELEMENTS = 1 << 24
_MOST_ATTEMPTS = 64
_LARGEST_FIXED_SIZE = 4  # An axis of up to this size is compiled in, so that its loops unroll.


class ArrayInput(NamedTuple):
    spec: ArraySpec
    first: Variable  # the first of the variables that hold this very array
    is_weak: bool
    is_borrowed: bool  # whether anything but the script's variables may refer to it


class ListInput(NamedTuple):
    """A list, whose parts are further inputs. Those have negative numbers for variables."""

    columns: tuple[Variable, ...]
    kinds: tuple[tuple[bool, bool], ...]  # whether each column's items are weak, and on the host
    rows: Variable | None
    loose: tuple[tuple[Variable, ...], ...]


class Built(NamedTuple):
    body: Body
    trace: LoopTrace
    buffers: Mapping[Variable, Buffer]  # of the inputs that are arrays
    constants: Mapping[HostArray, Buffer]
    exits: Sequence[Exit]
    exit_number: Buffer
    assertions: Sequence[Node]
    arguments: Sequence[HostArgument]
    has_varying_shapes: bool
    has_varying_views: bool

    @property
    def inputs(self) -> dict[Buffer, Variable]:
        """Return each input's buffer, with the first variable that holds it."""
        return {buffer: variable for variable, buffer in reversed([*self.buffers.items()])}

    @property
    def waits(self) -> bool:
        """Tell whether the host has to read something before it can go on after the loop."""
        values = (value for way_out in self.exits for value in way_out.values.values())
        return len(self.exits) > 1 or any(
            isinstance(v.length, Buffer)
            if isinstance(v, ListResult)
            else isinstance(v, Value) and (v.python_type or v.node.type.is_host)
            for v in values
        )


def check_steps(loop: Looping) -> None:
    """Refuse a loop that no inputs could make fit."""
    last_steps = {step for ending in endings_of(loop).values() for step in ending.steps}
    for step in each_step([loop]):
        if needs_python(step) and step not in last_steps:
            raise Unfit(f"it needs Python for {step.what}", step.line)
    blocks = (step for step in each_step([loop]) if isinstance(step, Block))
    if sum(len(block.graph.nodes) for block in blocks) > _MOST_NODES:
        raise Unfit(f"it has over {_MOST_NODES:,} nodes", loop.line)


def integers_of(inputs: Mapping[Variable, Any]) -> list[int]:
    """Return the numbers that a nest is traced on: sizes, strides and integer scalars."""
    numbers: list[int] = []
    for value in inputs.values():
        if type(value) is ArrayInput:
            shape, strides, dtype, _ = value.spec
            numbers += shape
            numbers += [stride // dtype.itemsize for stride in strides]
        elif type(value) is int or type(value) is np.int64:
            numbers.append(int(value))
    return numbers


def build(
    loop: Looping,
    script: Script,
    writable: Live,
    inputs: Mapping[Variable, Any],
    call: CallType,
    *,
    is_for_gpu: bool,
    is_differentiated: bool,
) -> Built:
    """Translate a loop into a nest, again and again until its variables' types settle.

    Each input is a number, an ArrayInput, a ListInput or unbound."""
    trace = LoopTrace(
        integers_of(inputs), is_for_gpu=is_for_gpu, is_differentiated=is_differentiated
    )
    guesses = Guesses()
    for _ in range(_MOST_ATTEMPTS):
        trace.region = Region()
        blocks = BlockCompiler(inference := LoopInference(call, list(inputs.values()), trace))
        inference.is_differentiating = is_differentiated
        state = _first_state(script, inputs, inference)
        arrays = {v: state[v].buffer for v, given in inputs.items() if type(given) is ArrayInput}
        blocks.changing.update(
            buffer for variable, buffer in arrays.items() if variable in writable
        )
        borrowed = {buffer for variable, buffer in arrays.items() if inputs[variable].is_borrowed}
        merger = Merger(script, writable, blocks, borrowed)
        steps = StepCompiler(script, writable, blocks, merger, guesses)
        try:
            body = steps.compile(loop, state)
        except BuildAgain:
            continue
        except NeedsColumns as need:
            if need.source is None or need.source in guesses.growths:
                raise
            guesses.growths[need.source] = Growth(need.types)  # type: ignore[index]
            continue
        if merger.objection:
            raise merger.objection
        needed = loop.live_after.union(*(way_out.live for way_out in steps.exits))
        held = (
            v.buffer
            for way_out in steps.exits
            for v in way_out.values.values()
            if isinstance(v, Value)
        )
        unneeded = {*arrays.values()} - borrowed - {arrays.get(v) for v in needed} - {*held}
        body = with_private_arrays(body, unneeded)
        _refuse_loose_bounds(body, arrays.values(), trace)
        return Built(
            body, trace, arrays, blocks.constants, steps.exits, steps.exit_number,
            list(inference.assertions), list(blocks.lowering.arguments),
            inference.has_varying_shapes, inference.has_varying_views,
        )  # fmt: skip
    raise Unfit("the types of its variables do not settle", loop.line)


def _refuse_loose_bounds(body: Body, inputs: Iterable[Buffer], trace: LoopTrace) -> None:
    """Refuse room for the largest array that a trip could make, if that dwarfs the inputs. The host
    allocates only what a trip needs."""
    most = Linear.sum([_MOST_SPARE_ELEMENTS, *(product(buffer.shape) for buffer in inputs)])
    for buffer in trace.bounded & buffers_in(body):
        if not proves((), most - product(buffer.shape)):
            raise Unfit("an array's size changes from trip to trip, and its bound is too large")


def _first_state(script: Script, inputs: Mapping[Variable, Any], inference: LoopInference) -> State:
    trace, state = inference.trace, State()
    numbers, sizes = iter(trace.inputs), dict[int, Any]()

    def size() -> Any:
        number = next(numbers)
        if number <= _LARGEST_FIXED_SIZE:
            return untraced(number)
        # Sizes that are equal become one, so that what is computed from them is equal too.
        earlier = sizes.setdefault(value_of(number), number)
        return earlier if earlier == number else number

    def stride(length: Any) -> Linear:
        number = next(numbers)
        return ZERO if length == 1 else trace.linear(1 if number == 1 else number)

    for position, (variable, given) in enumerate(inputs.items()):
        name = (script.names[variable] or "value") if variable >= 0 else "item"
        if type(given) is ArrayInput:
            shape = tuple([size() for _ in given.spec.shape])
            lengths, strides = tuple(map(trace.linear, shape)), tuple(map(stride, shape))
            buffer = Buffer(name, given.spec.dtype, lengths, strides, is_given=True)
            value = Value(inference.contents(buffer, Type(buffer.dtype, shape, given.is_weak)))
            state[variable] = state.get(given.first, value)
        elif type(given) is int:
            state[variable] = Value(inference.number(next(numbers)))
        elif type(given) is np.int64:
            state[variable] = Value(
                Node(SIZE_OF, (), {"number": next(numbers)}, Type.of_scalar(INT64))
            )
        elif type(given) is ListInput:
            state[variable] = _list_of(given, state, inference)
        elif given is not UNBOUND:
            type_ = Type.of_scalar(scalar_type(as_scalar(given)))
            state[variable] = Value(Node(OPERAND, (), {"name": name, "index": position}, type_))
    for variable, constant in script.constants.items():
        if constant is not UNBOUND and (number := as_scalar(constant)) is not None:
            state[variable] = Value(inference.constant(number))
    return state


def _list_of(given: ListInput, parts: State, inference: LoopInference) -> ListValue:
    columns = [parts[variable] for variable in given.columns]
    types = (
        Type(column.node.type.dtype, column.node.type.shape[1:], *kind)
        for column, kind in zip(columns, given.kinds, strict=True)
    )
    rows = ZERO if given.rows is None else inference.as_linear(parts[given.rows].node) or ZERO
    loose = tuple(tuple(parts[variable] for variable in item) for item in given.loose)
    return ListValue(tuple(column.buffer for column in columns), tuple(types), rows, rows, loose)
