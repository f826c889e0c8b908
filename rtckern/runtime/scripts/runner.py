"""Follow a script's steps."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rtckern.errors import BadType, BadValue, Error
from rtckern.ir.lines import located
from rtckern.ir.lists import Appended, Rows
from rtckern.ir.script import (
    UNBOUND,
    Block,
    Branch,
    Free,
    HostCall,
    Jump,
    Loop,
    Looping,
    Move,
    Return,
    Scope,
    Script,
    Section,
    Step,
    Variable,
)
from rtckern.loops.purposes import Purpose
from rtckern.runtime.context import Context
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.scripts.arrays import Arrays
from rtckern.runtime.scripts.blocks import BlockRunner, Settings
from rtckern.runtime.scripts.host_values import Weak, fetched, is_array, unbound, without_weak
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.runtime.scripts import nests, recorded_nests
    from rtckern.runtime.scripts.linked_nests import Outcome
else:
    recorded_nests = LazyModule("rtckern.runtime.scripts.recorded_nests")
    nests = LazyModule("rtckern.runtime.scripts.nests")

_NONE: frozenset[int] = frozenset()


class Called(NamedTuple):
    """One call of a kernel, as a gradient needs it. `backward` takes the operands, the results'
    gradients, and which operands' gradients are wanted. None stands for each that is missing."""

    backward: Callable[[Sequence[Any], Sequence[Any], Sequence[bool]], Sequence[Any]]
    operands: Sequence[Any]
    results: Sequence[Any]


class ScriptRunner:
    """Holds a script's kernels from one call to the next."""

    def __init__(self, script: Script, settings: Settings) -> None:
        self.script = script
        steps = list(script.all_steps())
        blocks = [step for step in steps if isinstance(step, Block)]
        written = script.written_in_blocks()
        self.blocks = {block: BlockRunner(block, settings, written) for block in blocks}
        self._settings, self._nests = settings, dict[Looping, "nests.NestRunner"]()
        self.is_plain = all(step.is_plain for step in steps if isinstance(step, Return))
        self.assigns = any(step.assigns for step in steps if isinstance(step, Return))
        self.initial = [
            script.constants.get(variable, UNBOUND) for variable in range(len(script.names))
        ]

    def nest_of(self, loop: Looping) -> "nests.NestRunner":
        if loop not in self._nests:
            self._nests[loop] = nests.NestRunner(loop, self.script, self._settings)
        return self._nests[loop]

    def run(
        self,
        arrays: Arrays,
        owners: Sequence[Any],
        on_call: Callable[[Called], None] | None = None,
        kept: frozenset[int] | None = None,
    ) -> Any:
        """`on_call` hears of each kernel's call. `kept` are operands that must not be written."""
        if self.script.writes_to_views and not arrays.is_in_place:
            raise BadType(
                "a view outlives a loop's trip or a branch, and it or the array under it is "
                "written, which a gradient or a framework's trace cannot follow; give it a .copy()"
            )
        run = _Run(self, arrays, owners, on_call, kept or _NONE)
        try:
            with np.errstate(all="ignore"):
                run.follow(self.script.steps)
        finally:
            arrays.close()
        return run.finish()


class _Run:
    def __init__(
        self,
        runner: ScriptRunner,
        arrays: Arrays,
        owners: Sequence[Any],
        on_call: Any,
        kept: frozenset[int],
    ) -> None:
        self._runner, self._arrays, self._on_call = runner, arrays, on_call
        self._values = values = runner.initial.copy()
        values[: len(arrays.operands)] = arrays.operands
        for variable, number in runner.script.owners.items() if owners else ():
            values[variable] = _Owner(owners[number])
        self._callers = {id(each) for n, each in enumerate(arrays.operands) if n not in kept}
        self._listed: set[int] = set()  # the ids of arrays that a list may hold
        self._unset: list[Any] = []  # the arrays of np.empty that are never written in place
        self.finish: Callable[[], Any] = lambda: None

    def follow(self, steps: Sequence[Step]) -> Scope | Return | None:
        """Run some steps. Return what a jump among them leaves, if there is one."""
        for step in steps:
            try:
                if left := _METHODS[type(step)](self, step):
                    return left
            except Error as error:
                lines = step.lines if isinstance(step, Block) else [getattr(step, "line", None)]
                located(error, next(iter(lines), None))
                raise
        return None

    def _block(self, block: Block) -> None:
        values, arrays = self._values, self._arrays
        inputs, kept = [values[variable] for variable in block.inputs], _NONE
        if not arrays.is_in_place:
            kept = frozenset(v for v in block.written if id(values[v]) not in self._callers)
        on_host, evaluate, dispatcher, outputs, replaced, needs_anchor, has_weak, allocations = (
            self._runner.blocks[block].division(inputs, kept, arrays)
        )
        if on_host:
            for variable, value in zip(on_host, evaluate(inputs), strict=True):
                values[variable] = value
        for allocation in allocations:
            new = arrays.empty(allocation.spec_for(inputs))
            values[block.outputs[allocation.number]] = new
            self._unset += [] if arrays.is_in_place else [new]
        if dispatcher is None:
            return
        if has_weak:
            inputs = list(map(without_weak, inputs))
        if allocations:
            inputs += [
                values[block.outputs[each.number]] for each in allocations if each.is_assigned
            ]
        if needs_anchor:
            inputs.append(arrays.anchor)
        results = dispatcher.call(inputs, {**arrays.keywords})
        results = results if type(results) is tuple else () if results is None else (results,)
        for (variable, is_weak), result in zip(outputs, results, strict=False):
            values[variable] = Weak(result) if is_weak else result
        for variable, result in zip(replaced, results[len(outputs) :], strict=False):
            self._replace(values[variable], result)
        if self._on_call:
            self._on_call(Called(partial(_backward_of, dispatcher), inputs, results))

    def _replace(self, old: Any, new: Any) -> None:
        """Give every variable and every list that holds an array its new value."""
        values = self._values
        for variable, value in enumerate(values):
            if value is old:
                values[variable] = new
            elif type(value) is Appended and id(old) in self._listed and type(value.shared) is list:
                value.shared[:] = [
                    tuple(new if leaf is old else leaf for leaf in item) for item in value.shared
                ]
                self._listed.add(id(new))

    def _host_call(self, call: HostCall) -> None:
        inputs = [self._values[variable] for variable in call.inputs]
        if call.takes_arrays:
            if any(value is UNBOUND for value in inputs):
                raise unbound()
            self._listed.update(() if self._arrays.is_in_place else map(id, inputs))
        else:
            inputs = list(map(self._read, inputs))
        self._values[call.target] = call.function(*inputs)

    def _read(self, value: Any) -> Any:
        if type(value) is _Owner:
            return value.container
        if is_array(value):
            self._arrays.before_read()
        return fetched(value)

    def _move(self, move: Move) -> None:
        values = self._values
        for target, value in [(target, values[source]) for target, source in move.sources.items()]:
            values[target] = value

    def _free(self, free: Free) -> None:
        for variable in free.variables:
            self._values[variable] = UNBOUND

    def _branch(self, branch: Branch) -> Scope | Return | None:
        condition = self._read(self._values[branch.condition])
        try:
            answer = bool(condition)
        except ValueError as error:
            raise BadValue(str(error)) from None
        return self.follow(branch.if_true if answer else branch.if_false)

    def _loop(self, loop: Loop) -> Scope | Return | None:
        values, context = self._values, self._arrays.context
        if context and (loop.count is None or values[loop.count] > 0):
            run = self._as_kernel if self._arrays.is_in_place else self._as_recorded_kernel
            # A `while` loop that fills its lists' room comes back, and is launched again.
            while outcome := run(loop, context):
                for variable, value in outcome.values.items():
                    values[variable] = value
                match outcome.target:
                    case Scope() as scope:
                        return scope
                    case Return() as step:
                        return self._return(step)
                    case None if loop.count is not None:
                        return None
                    case ending if ending:
                        return self.follow(ending.steps)
        return self._by_host(loop)

    def _section(self, section: Section) -> Scope | Return | None:
        context = self._arrays.context
        if context and self._arrays.is_in_place and (outcome := self._as_kernel(section, context)):
            for variable in section.live - section.live_after:
                self._values[variable] = UNBOUND
            for variable, value in outcome.values.items():
                self._values[variable] = value
            return None
        return self.follow(section.body)

    def _as_kernel(self, loop: Looping, context: Context) -> "Outcome | None":
        runner = self._runner.nest_of(loop)
        given, owned = runner.given(self._values), runner.owned(self._values, self._arrays.operands)
        call = runner.call_for(given, owned, context, Purpose.IN_PLACE)
        return call.launch() if call and call.can_wait and call.can_write else None

    def _as_recorded_kernel(self, loop: Loop, context: Context) -> "Outcome | None":
        runner, arrays = self._runner.nest_of(loop), self._arrays
        given, owned = runner.given(self._values), runner.owned(self._values, arrays.operands)
        call = runner.call_for(given, owned, context, Purpose.RECORDED)
        if not (call and call.can_wait):
            return None
        written = {variable: given[variable] for variable in call.linked.written_variables}
        if not self._callers.isdisjoint(map(id, written.values())):
            return None
        unset = {v for v, array in written.items() if any(array is each for each in self._unset)}
        nest = recorded_nests.RecordedNest(
            runner, call, owned, unset, partial(_by_blocks, self._runner, loop)
        )
        results = arrays.call_loop(nest, [without_weak(given[v]) for v in nest.variables])
        for old, new in zip(written.values(), results, strict=False):
            self._replace(old, new)
        _, values = outcome = nest.take_outcome()
        for variable, value in values.items():
            if type(value) is Appended and isinstance(value.shared, Rows):
                values[variable] = value._replace(shared=arrays.rows(value.shared))
        return outcome

    def _by_host(self, loop: Loop) -> Scope | Return | None:
        values = self._values
        for trip in itertools.count() if loop.count is None else range(values[loop.count]):
            values[loop.counter] = trip
            if left := self.follow(loop.body):
                return left
        return None

    def _scope(self, scope: Scope) -> Scope | Return | None:
        left = self.follow(scope.body)
        return None if left is scope else left

    def _jump(self, jump: Jump) -> Scope:
        return jump.out_of

    def _return(self, step: Return) -> Return:
        values = [self._values[variable] for variable in step.inputs]
        exported = self._arrays.exported
        self.finish = lambda: step.finish(
            *(v.container if type(v) is _Owner else exported(v) for v in values)
        )
        return step


def _by_blocks(
    runner: ScriptRunner, loop: Loop, given: Mapping[Variable, Any], written: Sequence[Variable]
) -> tuple[Sequence[Any], Sequence[Any]]:
    """Drive a loop from some inputs, as a RecordedNest asks."""
    arrays = Arrays([without_weak(value) for value in given.values() if is_array(value)], {})
    arrays.operands = []
    run = _Run(runner, arrays, (), None, _NONE)
    values = run._values
    for variable, value in nests.with_lists_gathered(given).items():
        values[variable] = value
    values += [given[variable] for variable in written]  # So they are replaced too.
    run._by_host(loop)
    return values[len(values) - len(written) :], values


def _backward_of(
    dispatcher: Dispatcher,
    operands: Sequence[Any],
    seeds: Sequence[Any],
    are_wanted: Sequence[bool],
) -> list[Any]:
    names = tuple(itertools.compress(dispatcher.definition.operands, are_wanted))
    unused = tuple(number for number, seed in enumerate(seeds) if seed is None)
    backward = dispatcher.gradient(names, len(seeds), unused)
    parts = backward.call([*operands, *(0.0 if seed is None else seed for seed in seeds)], {})
    found = iter(parts if type(parts) is tuple else [parts])
    return [next(found) if is_wanted else None for is_wanted in are_wanted]


class _Owner(NamedTuple):
    """One of the caller's containers, which must not be taken for an array."""

    container: Any


_METHODS: dict[type, Callable[[_Run, Any], Any]] = {
    Block: _Run._block,
    HostCall: _Run._host_call,
    Move: _Run._move,
    Free: _Run._free,
    Branch: _Run._branch,
    Loop: _Run._loop,
    Section: _Run._section,
    Scope: _Run._scope,
    Jump: _Run._jump,
    Return: _Run._return,
}
