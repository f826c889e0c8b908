"""Follow a loop's trips without launching anything. Each new array is only a promise."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from rtckern.ir.graph import Graph
from rtckern.ir.lists import Appended, Join, Length
from rtckern.ir.op import Kind
from rtckern.ir.script import (
    UNBOUND,
    Block,
    Branch,
    Free,
    HostCall,
    Jump,
    Loop,
    Move,
    Return,
    Scope,
    Step,
    Variable,
    each_step,
)
from rtckern.ir.types import Type
from rtckern.runtime.scripts.blocks import BlockRunner, Division
from rtckern.runtime.scripts.host_values import NUMBERS, Weak, inference_for, without_weak
from rtckern.util.forking import cached_property

_NOT_ARRAYS = *NUMBERS, Weak, type(UNBOUND)


class Obstacle(Exception):
    """A trip needs its arrays at once, or leaves the loop. So the host must take it by itself."""


class Entry(NamedTuple):
    """This is one call of a block's kernel."""

    graph: Graph
    operands: Sequence[Any]


class Promise:
    """Stands for one result of an entry. Its type is inferred only if something asks for it."""

    def __init__(self, entry: Entry, position: int, part: int) -> None:
        self.entry, self.position, self.part = entry, position, part

    @cached_property
    def _type(self) -> Type:
        graph, operands = self.entry
        return inference_for(graph, operands).type_of(graph.outputs[self.part])

    @property
    def shape(self) -> tuple[int, ...]:
        return self._type.shape

    @property
    def dtype(self) -> Any:
        return self._type.dtype.numpy


class Guess(NamedTuple):
    """A branch on the device is taken to go as it last went."""

    condition: Any
    answer: bool


class LoopFacts:
    """This is what all the recordings of one loop share."""

    def __init__(
        self, loop: Loop, runners: Mapping[Block, BlockRunner], changing: Collection[Variable]
    ) -> None:
        self.loop, self.changing = loop, changing
        self.scopes = {step for step in each_step(loop.body) if isinstance(step, Scope)}
        self._runners = runners
        self._divisions: dict[Hashable, Division | None] = {}

    def division(self, block: Block, inputs: Sequence[Any]) -> Division:
        key = block, *map(_kind_of, inputs)
        if key not in self._divisions:
            division = self._runners[block].divide(inputs)
            graph = division.dispatcher and division.dispatcher.definition.graph
            self._divisions[key] = None if graph and _needs_its_own_call(graph) else division
        if (known := self._divisions[key]) is None:
            raise Obstacle
        return known

    def usual_answer(self, branch: Branch) -> bool:
        """Return the answer that keeps the loop going."""
        return not any(
            isinstance(step, Return) or (isinstance(step, Jump) and step.out_of not in self.scopes)
            for step in branch.if_true
        )


class Recording:
    """Holds the entries of some trips, and the variables as they would be afterwards.

    A `trial` is never run, so it passes over what only has an effect, such as a print."""

    def __init__(
        self,
        facts: LoopFacts,
        values: Sequence[Any],
        answers: Mapping[Branch, bool],
        anchor: Any,
        *,
        is_trial: bool = False,
    ) -> None:
        self.values, self.trips = list(values), 0
        self.entries: list[Entry] = []
        self.sources: list[Sequence[Hashable]] = []  # of each entry's scalars
        self.guesses: list[Guess] = []
        self.lists: dict[int, Appended] = {}  # each list's items, and how many it had before
        self._facts, self.answers, self._anchor = facts, dict(answers), anchor
        self._is_trial = is_trial

    def take(self, first: int, count: int) -> bool:
        """Follow some trips, and tell whether all of them could be. `trips` counts those."""
        loop = self._facts.loop
        try:
            for trip in range(first, first + count):
                self.values[loop.counter] = trip
                self._follow(loop.body)
                self.trips += 1
        except Exception:  # If it is the user's error, the host's own trip will raise it.
            self.forget()
            return False
        return True

    def forget(self) -> None:
        """Take its items out of the lists again."""
        for shared, length in self.lists.values():
            del shared[length:]  # type: ignore[union-attr]

    def _follow(self, steps: Sequence[Step]) -> Scope | None:
        values = self.values
        for step in steps:
            match step:
                case Block():
                    self._block(step)
                case Free():
                    for variable in step.variables:
                        values[variable] = UNBOUND
                case Move():
                    moved = [values[source] for source in step.sources.values()]
                    for target, value in zip(step.sources, moved, strict=True):
                        values[target] = value
                case HostCall():
                    values[step.target] = self._host_call(step)
                case Branch():
                    if left := self._follow(step.if_true if self._answer(step) else step.if_false):
                        return left
                case Scope():
                    if (left := self._follow(step.body)) not in (None, step):
                        return left
                case Jump() if step.out_of in self._facts.scopes:
                    return step.out_of
                case _:
                    raise Obstacle
        return None

    def _block(self, block: Block) -> None:
        values, changing = self.values, self._facts.changing
        inputs = [values[variable] for variable in block.inputs]
        division = self._facts.division(block, inputs)
        if division.on_host:
            for variable, value in zip(division.on_host, division.evaluate(inputs), strict=True):
                values[variable] = value
        if division.dispatcher is None:
            return
        graph, position = division.dispatcher.definition.graph, len(self.entries)
        assert graph is not None
        operands = [*map(without_weak, inputs), *([self._anchor] if division.needs_anchor else [])]
        self.entries.append(entry := Entry(graph, operands))
        self.sources.append([(v, position) if v in changing else v for v in block.inputs])
        for part, (variable, is_weak) in enumerate(division.outputs):
            name = graph.returned_operands.get(part)
            array = operands[graph.operands.index(name)] if name else Promise(entry, position, part)
            values[variable] = Weak(array) if is_weak else array

    def _host_call(self, call: HostCall) -> Any:
        inputs = [self.values[variable] for variable in call.inputs]
        if call.has_effect and self._is_trial:
            return UNBOUND
        if isinstance(call.function, Join | Length):
            return self._on_lists(call, inputs)
        if call.has_effect or not all(isinstance(value, NUMBERS) for value in inputs):
            raise Obstacle
        return call.function(*inputs)

    def _on_lists(self, call: HostCall, inputs: Sequence[Any]) -> Any:
        if any(value is UNBOUND for value in inputs):
            raise Obstacle
        for whole in inputs:
            if type(whole) is Appended and type(whole.shared) is list:
                self.lists.setdefault(id(whole.shared), Appended(whole.shared, len(whole.shared)))
        result = call.function(*inputs)
        if type(result) is Appended and type(result.shared) is list:
            self.lists.setdefault(id(result.shared), result._replace(length=0))
        return result

    def _answer(self, branch: Branch) -> bool:
        condition = without_weak(self.values[branch.condition])
        if condition is UNBOUND:
            raise Obstacle
        if isinstance(condition, NUMBERS):
            self.answers[branch] = bool(condition)
            return self.answers[branch]
        if branch not in self.answers:
            self.answers[branch] = self._facts.usual_answer(branch)
        self.guesses.append(Guess(condition, self.answers[branch]))
        return self.answers[branch]


def _needs_its_own_call(graph: Graph) -> bool:
    """Tell whether a graph counts positions in its call, or holds only for some strides."""
    return graph.needs_strides or any(node.op.kind is Kind.POSITIONAL for node in graph.nodes)


def _kind_of(value: Any) -> type | None:
    """Return a value's class, or None for an array of any library or a promise of one."""
    return type(value) if isinstance(value, _NOT_ARRAYS) else None
