"""Follow a loop's steps, and write its branches, its inner loops and its exits."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, NoReturn

from rtckern.ir.dtypes import BOOL, INT32
from rtckern.ir.linear import Linear, Symbol, counter_to
from rtckern.ir.nest import statements as nest
from rtckern.ir.nest.statements import Buffer, Label
from rtckern.ir.nest.values import element
from rtckern.ir.nest.whole_arrays import as_count
from rtckern.ir.script import (
    Block,
    Branch,
    Free,
    HostCall,
    Jump,
    Live,
    Loop,
    Looping,
    Move,
    Return,
    Scope,
    Script,
    Section,
    Step,
    Variable,
    is_endless,
)
from rtckern.loops.dependences import facts_within
from rtckern.loops.translate.blocks import BlockCompiler
from rtckern.loops.translate.endings import Ending, endings_of
from rtckern.loops.translate.growing import GrowingList, Growth, trips_in_a_round
from rtckern.loops.translate.lists import ListValue, is_list_call
from rtckern.loops.translate.merging import Edge, Merger, State
from rtckern.loops.translate.regions import Region
from rtckern.loops.translate.shrinking import Axis, Sizes, shrinking_axes
from rtckern.loops.translate.statements import Root
from rtckern.loops.translate.values import Form, Value, joined, with_room_to_count
from rtckern.loops.translate.variables import assigned_in, may_end_early, reads_its_counter
from rtckern.loops.unfit import Unfit
from rtckern.ops.array import Array

_MOST_PEELED = 2  # trips


class BuildAgain(Exception):
    """Ends an attempt that has guessed a variable's type wrong."""


class _Unassigned(Unfit):
    def __init__(self, variables: set[Variable]) -> None:
        super().__init__("a variable may be read before it is assigned")
        self.variables = variables


@dataclass
class Guesses:
    """What one attempt has learnt for the next. All is kept for each copy of a loop."""

    peeled: Counter[Hashable] = field(default_factory=Counter)  # trips that run ahead of the loop
    forms: dict[tuple[Hashable, Variable], Form] = field(default_factory=dict)
    growths: dict[tuple[Hashable, Variable], Growth] = field(default_factory=dict)
    shrinking: dict[Hashable, set[Axis]] = field(default_factory=lambda: defaultdict(set))


class Exit(NamedTuple):
    """A way out of the nest, and the results that hold what it has assigned."""

    target: Scope | Return | Ending | None
    values: State
    live: Collection[Variable] = ()  # after it


class StepCompiler:
    def __init__(
        self,
        script: Script,
        writable: Live,
        blocks: BlockCompiler,
        merger: Merger,
        guesses: Guesses,
    ) -> None:
        self._script, self._writable, self._guesses = script, writable, guesses
        self._blocks, self._merger = blocks, merger
        self._inference, self._trace = blocks.inference, blocks.inference.trace
        self._edges: dict[Scope | Return | Ending | None, list[Edge]] = {}
        self._endings: dict[Step, Ending] = {}
        self._outermost: Collection[Step] = ()  # a section's own steps
        self._peeling: list[tuple[Loop, int]] = []
        self.exits: list[Exit] = []
        self.exit_number = Buffer("exit", INT32, is_given=True)

    def compile(self, loop: Looping, state: State) -> nest.Body:
        outside = self._trace.region
        self._trace.region = inside = outside.inner()
        self._endings = endings_of(loop)
        if isinstance(loop, Loop):
            last = self._loop(loop, state, is_outermost=True)
        else:
            self._outermost = loop.body
            last = self._follow(loop.body, state)
        targets = self._edges
        if last is not None:
            targets[None] = [Edge(inside, last)]
        if not targets:
            raise Unfit("it never ends", loop.line)
        label, assigned = Label(), assigned_in([loop])
        for number, (target, edges) in enumerate(targets.items()):
            live: Collection[Variable]
            if target is None:  # A loop without a count goes on, with another launch.
                live = loop.live if is_endless(loop) else loop.live_after
            else:
                live = target.inputs if isinstance(target, Return) else target.live
            values = self._merger.results(edges, assigned.intersection(live), live)
            self.exits.append(Exit(target, values, live))
            for edge in edges:
                if len(targets) > 1:
                    self._trace.region = edge.region
                    code = Array(self._inference, self._inference.constant(number)).astype(INT32)
                    self._blocks.write([Root(code.node, self.exit_number)])
                edge.close(label)
        return (nest.Scope(label, _finished(inside)),)

    def _follow(self, steps: Sequence[Step], state: State) -> State | None:
        """Compile some steps. Return the state after them, unless they end with a jump."""
        state = state.copy()
        for position, step in enumerate(steps):
            if ending := self._endings.get(step):
                self._edges.setdefault(ending, []).append(Edge(self._trace.region, state, ending))
                return None
            match step:
                case Block():
                    self._block(step, state)
                case HostCall() if is_list_call(step):
                    state[step.target] = self._list_call(step, state, steps[position + 1 :][:1])
                case HostCall():
                    state[step.target] = self._blocks.host_call(step, _read(state, step.inputs))
                case Move(sources):
                    moved = {to: state[source] for to, source in sources.items() if source in state}
                    state = {
                        key: value for key, value in state.items() if key not in sources
                    } | moved
                case Jump() | Return():
                    target = step.out_of if isinstance(step, Jump) else step
                    self._edges.setdefault(target, []).append(Edge(self._trace.region, state, step))
                    return None
                case Branch() | Loop() | Section() | Scope():
                    if (after := self._compound(step, state)) is None:
                        return None
                    state = after
                case Free(variables):
                    lists = {v for v in variables if isinstance(state.get(v), ListValue)}
                    state = {key: value for key, value in state.items() if key not in lists}
        return state

    def _compound(self, step: Branch | Looping | Scope, state: State) -> State | None:
        match step:
            case Branch():
                return self._branch(step, state)
            case Loop():
                return self._loop(step, state)
            case Scope():
                return self._scope(step, state)
        return self._follow(step.body, state)

    def _block(self, block: Block, state: State) -> None:
        are_writable = [variable in self._writable for variable in block.outputs]
        names = [self._script.names[variable] or "value" for variable in block.outputs]
        outputs = self._blocks.block(block, _read(state, block.inputs), are_writable, names)
        state.update(zip(block.outputs, outputs, strict=True))
        if block in self._outermost:
            arrays = (value.buffer for value in outputs if value.node.type.shape)
            self._blocks.made_once.update(filter(None, arrays))

    def _list_call(self, call: HostCall, state: State, following: Sequence[Step]) -> Any:
        inputs = _read(state, call.inputs, takes_lists=True)
        freed = {v for step in following if isinstance(step, Free) for v in step.variables}
        lists = ((v, value) for v, value in state.items() if isinstance(value, ListValue))
        columns = inputs[0].columns if inputs and isinstance(inputs[0], ListValue) else None
        holders = {variable for variable, value in lists if value.columns == columns}
        return self._merger.lists.call(call, inputs, is_last_use=holders <= freed)

    def _branch(self, branch: Branch, state: State) -> State | None:
        inference, outside = self._inference, self._trace.region
        inference.line = branch.line
        condition = Array(inference, self._blocks.present(*_read(state, [branch.condition])))
        if condition.size != 1:
            raise Unfit("a condition is an array", branch.line)
        if (answer := inference.decided(condition.node)) is not None:
            return self._follow(branch.if_true if answer else branch.if_false, state)
        truth = nest.Place(Buffer("condition", BOOL))
        self._blocks.write([Root(condition.reshape(()).astype(BOOL).node, truth.buffer)])
        arms = [branch.if_true, branch.if_false]
        regions = [
            outside.inner(inference.facts_if(condition.node, holds)) for holds in (True, False)
        ]
        outside.statements.append(_Branch(truth, regions, branch))
        since, edges = Symbol("", 0), []
        for number in sorted(range(2), key=lambda number: _goes_on(arms[number])):
            if _goes_on(arms[number]) and not _goes_on(arms[1 - number]):
                # The only arm that goes on need not be within the branch.
                self._trace.region, outside.facts = outside, regions[number].facts
                return self._follow(arms[number], state)
            self._trace.region = regions[number]
            if (after := self._follow(arms[number], state)) is not None:
                edges.append(Edge(regions[number], after))
        merged = self._merger.merged(edges, state, branch.live, since, outside) if edges else None
        self._trace.region = outside
        return merged

    def _scope(self, scope: Scope, state: State) -> State | None:
        outside, label, since = self._trace.region, Label(), Symbol("", 0)
        self._trace.region = inside = outside.inner()
        outside.statements.append(_Scope(label, inside))
        after = self._follow(scope.body, state)
        edges = self._edges.pop(scope, []) + ([] if after is None else [Edge(inside, after)])
        merged = self._merger.merged(edges, state, scope.live, since, outside) if edges else None
        for edge in edges:
            edge.close(label)
        self._trace.region = outside
        return merged

    def _loop(self, loop: Loop, state: State, *, is_outermost: bool = False) -> State | None:
        inference, trace, key = self._inference, self._trace, (loop, *self._peeling)
        count = None
        if loop.count is not None:
            count = self._blocks.as_linear(_read(state, [loop.count])[0].node)
        peeled = self._guesses.peeled[key]
        for trip in range(peeled):
            self._peeling.append((loop, trip))
            after = self._follow(loop.body, state | {loop.counter: Value(inference.constant(trip))})
            self._peeling.pop()
            if after is None:
                return None
            state = after
        count = count and as_count(count) - peeled
        carried = sorted(loop.live & assigned_in(loop.body))
        known = {
            variable: self._guesses.growths.get((key, variable), Growth())
            for variable in carried
            if isinstance(state.get(variable), ListValue)
        }
        if count is None and known and is_outermost and not reads_its_counter(loop):
            count = trips_in_a_round(known.values(), trace)
        runs = count is None or trace.proves(count - 1)
        has_exits = may_end_early(loop)
        growing = partial(GrowingList, may_end_early=has_exits)
        lists = {
            variable: growing(
                state[variable], (key, variable), growth, count, self._merger.lists, trace
            )
            for variable, growth in known.items()
        }
        carried = [variable for variable in carried if variable not in lists]
        forms = {v: self._form_at_head(key, v, state[v]) for v in carried if v in state}
        outside = trace.region
        heads = self._merger.assign(Edge(outside, state), forms, loop.live)
        sizes, counter = Sizes(self._guesses.shrinking[key], state, trace), counter_to(count)
        statement = nest.For(counter, count, (), origin=nest.Origin(loop.line))
        trace.region = inside = outside.inner(facts_within(statement))
        outside.statements.append(_For(statement, inside))
        position = Value(inference.integer(Linear.of(counter) + peeled))
        self._blocks.start_trips()
        at_head = sizes.read(forms)
        heads = {v: self._merger.renewed(head, at_head[v].type) for v, head in heads.items()}
        first_lists = {variable: whole.at(Linear.of(counter)) for variable, whole in lists.items()}
        # A trip that ran ahead would leave with its lists in no buffers.
        may_peel = runs and peeled < _MOST_PEELED and not (lists and has_exits)
        try:
            end = self._follow(loop.body, state | heads | first_lists | {loop.counter: position})
        except _Unassigned as error:
            if may_peel and not peeled and error.variables.issubset(carried):  # as by `if i == 0`
                self._peel(key)
            raise
        if end is not None:
            self._check_forms(loop, key, at_head, end, may_peel)
            growths = {
                (key, v): whole.end_trip(first_lists[v], end[v]) for v, whole in lists.items()
            }
            if any(
                self._guesses.growths.get(k, Growth()) != growth for k, growth in growths.items()
            ):
                self._guesses.growths.update(growths.items())
                raise BuildAgain
            # A variable that the first trip has to assign has a value only after the loop.
            late = {v: self._merger.form_of(end[v]) for v in carried if v in end and v not in state}
            self._merger.assign(Edge(inside, end), forms, loop.live, heads)
            sizes.write(end)
            if runs and count is not None:
                heads |= self._merger.assign(Edge(inside, end), late, loop.live, since=counter)
        trace.region = outside
        if count is None:
            return None
        types = {variable: form.type for variable, form in sizes.read(forms).items()}
        state = state | {variable: whole.after() for variable, whole in lists.items()}
        return state | {v: self._merger.renewed(head, types.get(v)) for v, head in heads.items()}

    def _peel(self, key: Hashable) -> NoReturn:
        """Start again, with one more trip ahead of a loop."""
        self._guesses.peeled[key] += 1
        self._guesses.forms.clear()
        self._guesses.shrinking.clear()
        self._guesses.growths.clear()
        raise BuildAgain

    def _form_at_head(self, key: Hashable, variable: Variable, value: Value) -> Form:
        form = with_room_to_count(self._merger.form_of(value))
        return joined(form, self._guesses.forms.get((key, variable), form)) or form

    def _check_forms(
        self, loop: Loop, key: Hashable, forms: dict[Variable, Form], end: State, may_peel: bool
    ) -> None:
        """Start again unless each variable ends a trip in a form that its register can hold."""
        wider, is_outdated = {}, False
        for variable, form in forms.items():
            last = with_room_to_count(self._merger.form_of(*_read(end, [variable])))
            axes = shrinking_axes(variable, form.type, last.type, self._trace)
            if not axes <= self._guesses.shrinking[key]:
                self._guesses.shrinking[key] |= axes
                is_outdated = True
            sizes = zip(form.type.shape, last.type.shape, strict=False)
            if axes and all((variable, n) in axes or a == b for n, (a, b) in enumerate(sizes)):
                continue
            if (both := joined(form, last)) == form:
                continue
            is_other_type = both is None or both.python_type != form.python_type
            if may_peel and is_other_type and not last.python_type:
                self._peel(key)
            if both is None:
                name = self._script.names[variable] or "a variable"
                raise Unfit(f"{name} changes its shape or its dtype from trip to trip", loop.line)
            wider[key, variable] = both
        if wider or is_outdated:
            self._guesses.forms |= wider
            raise BuildAgain


# These stand for statements whose regions may still grow, since a later merge adds to them.
class _Branch(NamedTuple):
    condition: nest.Place
    arms: Sequence[Region]
    step: Branch


class _Scope(NamedTuple):
    label: Label
    region: Region


class _For(NamedTuple):
    loop: nest.For
    region: Region


def _finished(region: Region) -> nest.Body:
    def statement(draft: object) -> nest.Statement:
        match draft:
            case _Branch(condition, arms, step):
                body, otherwise = map(_finished, arms)
                return nest.If(element(condition), body, otherwise, step.line)
            case _Scope(label, inner):
                return nest.Scope(label, _finished(inner))
            case _For(loop, inner):
                return replace(loop, body=_finished(inner))
        return draft  # type: ignore[return-value]

    return tuple(map(statement, region.statements))


def _goes_on(steps: Sequence[Step]) -> bool:
    raises = any(isinstance(step, HostCall) and step.raises for step in steps)
    return not (raises or (steps and isinstance(steps[-1], Jump | Return)))


def _read(state: State, variables: Iterable[Variable], *, takes_lists: bool = False) -> list[Any]:
    if missing := set(variables := list(variables)) - state.keys():
        raise _Unassigned(missing)
    if not takes_lists and any(isinstance(state[variable], ListValue) for variable in variables):
        raise Unfit("the host has to read a list")
    return [state[variable] for variable in variables]
