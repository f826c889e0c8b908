"""Follow a script's steps."""

import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rtckern.errors import BadType, BadValue, Error
from rtckern.ir.lines import located
from rtckern.ir.lists import Appended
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
    Script,
    Step,
)
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.scripts.arrays import Arrays, DeviceArrays
from rtckern.runtime.scripts.blocks import BlockRunner, Settings
from rtckern.runtime.scripts.host_values import Weak, fetched, is_array, unbound
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.runtime.scripts import nests
else:
    nests = LazyModule("rtckern.runtime.scripts.nests")

_NONE: frozenset[int] = frozenset()


class Called(NamedTuple):
    """One call of a block's kernel, as a gradient needs it."""

    dispatcher: Dispatcher
    operands: Sequence[Any]
    results: Sequence[Any]


class ScriptRunner:
    """Holds a script's kernels from one call to the next."""

    def __init__(self, script: Script, settings: Settings) -> None:
        self.script = script
        steps = list(script.all_steps())
        blocks = [step for step in steps if isinstance(step, Block)]
        written = {variable for block in blocks for variable in block.written}
        self.blocks = {block: BlockRunner(block, settings, written) for block in blocks}
        self._settings, self._nests = settings, dict[Loop, "nests.NestRunner"]()
        self.is_plain = all(step.is_plain for step in steps if isinstance(step, Return))
        self.assigns = any(step.assigns for step in steps if isinstance(step, Return))
        self.initial = [
            script.constants.get(variable, UNBOUND) for variable in range(len(script.names))
        ]

    def nest_of(self, loop: Loop) -> "nests.NestRunner":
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
        for variable, number in runner.script.owners.items():
            values[variable] = _Owner(owners[number])
        self._callers = {id(each) for n, each in enumerate(arrays.operands) if n not in kept}
        self._listed: set[int] = set()  # the ids of arrays that a list may hold
        self.finish: Callable[[], Any] = lambda: None

    def follow(self, steps: Sequence[Step]) -> Scope | Return | None:
        """Run some steps. Return what a jump among them leaves, if there is one."""
        for step in steps:
            try:
                if left := _METHODS[type(step)](self, step):
                    return left
            except Error as error:
                located(
                    error,
                    step.lines[0]
                    if isinstance(step, Block) and step.lines
                    else getattr(step, "line", None),
                )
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
            values[block.outputs[allocation.number]] = arrays.empty(allocation.spec_for(inputs))
        if dispatcher is None:
            return
        if has_weak:
            inputs = [value.array if type(value) is Weak else value for value in inputs]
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
            self._on_call(Called(dispatcher, inputs, results))

    def _replace(self, old: Any, new: Any) -> None:
        """Give every variable and every list that holds an array its new value."""
        values = self._values
        for variable, value in enumerate(values):
            if value is old:
                values[variable] = new
            elif type(value) is Appended and id(old) in self._listed:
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
        values, arrays = self._values, self._arrays
        has_trips = loop.count is None or values[loop.count] > 0
        if has_trips and isinstance(arrays, DeviceArrays) and arrays.is_in_place:
            way_out = self._runner.nest_of(loop).run(values, arrays)
            if way_out is not None:
                target = way_out.target
                return self._return(target) if isinstance(target, Return) else target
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
    Scope: _Run._scope,
    Jump: _Run._jump,
    Return: _Run._return,
}
