"""Run one of a script's loops as a kernel, wherever that can be done and pays."""

import importlib.util
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rtckern.config import logger
from rtckern.errors import Error
from rtckern.ir.lists import Appended, Rows
from rtckern.ir.script import UNBOUND, Loop, Script, Variable
from rtckern.ir.shapes import ArraySpec
from rtckern.loops.plan import Machine, NestPlan, plan_loop
from rtckern.loops.translate.nests import ArrayInput, ListInput, check_steps, integers_of
from rtckern.loops.translate.steps import Exit
from rtckern.loops.translate.variables import inputs_of, passed_on_in, writable_variables
from rtckern.loops.unfit import Unfit
from rtckern.runtime.context import Context
from rtckern.runtime.libraries import view_of
from rtckern.runtime.scripts.arrays import DeviceArrays
from rtckern.runtime.scripts.blocks import Settings
from rtckern.runtime.scripts.host_values import Weak, is_array
from rtckern.runtime.scripts.linked_nests import LinkedNest
from rtckern.transforms.call_type import CallType, Modes
from rtckern.util.memo import remember

_FREE_PLANS = 24  # After so many, a loop that needs ever new plans gets them ever more rarely.
_MOST_LOOSE_ITEMS = 4
_NUMBERS = bool, int, float, complex, np.generic


class NestRunner:
    """Holds a loop's plans. One serves the calls whose sizes are within a factor of four, and meet
    its guards."""

    def __init__(self, loop: Loop, script: Script, settings: Settings) -> None:
        self._loop, self._script, self._settings = loop, script, settings
        self.variables = inputs_of(loop, script)
        self._writable = writable_variables(script)
        self._passed_on = self._writable & passed_on_in(loop)
        self._plans: dict[Hashable, list[LinkedNest] | None] = {}
        self._planned = self._missed = 0

    def plan(self, inputs: Mapping[Variable, Any], machine: Machine, modes: Modes) -> NestPlan:
        """Raise Unfit if the host is to drive the loop."""
        if not importlib.util.find_spec("islpy"):
            raise Unfit("islpy is not installed")
        check_steps(self._loop)
        if not all(
            isinstance(v, (ArrayInput, ListInput, *_NUMBERS)) or v is UNBOUND
            for v in inputs.values()
        ):
            raise Unfit("it uses an object, or a list that the host has filled")
        name, _, fast_math = self._settings
        call = CallType({}, moves_elements=True, modes=modes, fast_math=fast_math, is_in_nest=True)
        try:
            with np.errstate(all="ignore"):
                return plan_loop(
                    self._loop, self._script, self._writable, inputs, call, machine, name
                )
        except (Error, ArithmeticError, IndexError, RecursionError) as error:
            # If this is the user's mistake, the host's loop raises it, and only if it gets there.
            reason = f"it cannot be typed for all trips at once ({str(error).splitlines()[0]})"
            raise Unfit(reason, getattr(error, "line", None)) from error

    def inputs_for(
        self,
        given: Mapping[Variable, Any],
        specs: Mapping[Variable, ArraySpec],
        values: Sequence[Any],
        operands: Sequence[Any],
    ) -> dict[Variable, Any]:
        """Return what a plan needs to know of the loop's inputs. `values` has all the variables."""
        inputs, firsts = dict(given), dict[int, Variable]()
        for variable, spec in specs.items():
            array = given[variable]
            is_borrowed = variable not in self._passed_on or self._is_borrowed(
                array, values, operands
            )
            inputs[variable] = ArrayInput(
                spec, firsts.setdefault(id(array), variable), type(array) is Weak, is_borrowed
            )
        return inputs

    def run(self, values: list[Any], arrays: DeviceArrays) -> Exit | None:
        """Run the loop and assign its variables, or return None if the host has to."""
        given = with_lists_spread({variable: values[variable] for variable in self.variables})
        views = {
            v: view_of(x.array if type(x) is Weak else x) for v, x in given.items() if is_array(x)
        }
        if not all(view.is_plain for view in views.values()):
            return None
        specs = {variable: view.spec for variable, view in views.items()}
        inputs = self.inputs_for(given, specs, values, arrays.operands)
        context, integers = arrays.context, integers_of(inputs)
        machine = machine_of(context)
        modes = Modes(is_deterministic=context.library.is_deterministic())
        sizes = [abs(number).bit_length() // 2 for number in integers]
        key = context.device, machine, modes, *map(_kind_of, inputs.values()), *sizes
        if (plans := self._plans.get(key, [])) is None:
            return None
        scalars = list(inputs.values())
        try:
            calls = (plan.call_for(integers, scalars) for plan in plans)
            call = next(filter(None, calls), None)
            if call is None and (plan := self._link(key, inputs, machine, modes, context)):
                call = plan.call_for(integers, scalars)
        except Error:  # Python's numbers fail, which counts only on a trip that gets to them.
            return None
        return call and call.run(given, views, values, arrays)

    def _link(
        self,
        key: Hashable,
        inputs: Mapping[Variable, Any],
        machine: Machine,
        modes: Modes,
        context: Context,
    ) -> LinkedNest | None:
        self._missed += 1
        if self._planned >= _FREE_PLANS and self._missed < 1 << (self._planned - _FREE_PLANS):
            return None
        self._planned, self._missed = self._planned + 1, 0
        try:
            linked = LinkedNest(self.plan(inputs, machine, modes), context.device)
            if machine.chip and not linked.fits(context.stream):
                smaller = machine._replace(chip=machine.chip._replace(most_cluster=1))
                linked = LinkedNest(self.plan(inputs, smaller, modes), context.device)
        except Unfit as unfit:
            logger.debug(
                "the host drives the loop at %s, because %s", self._loop.line, unfit.reason
            )
            return remember(self._plans, key, None)
        remember(self._plans, key, [linked, *(self._plans.get(key) or ())[:7]])
        return linked

    def _is_borrowed(self, array: Any, values: Sequence[Any], operands: Sequence[Any]) -> bool:
        others = (value for n, value in enumerate(values) if n not in self.variables)
        has_lists = any(type(value) is Appended for value in values)
        is_held = any(value is array for value in (*operands, *others))
        return is_held or has_lists or self._script.writes_to_views


def with_lists_spread(values: Mapping[Variable, Any]) -> dict[Variable, Any]:
    """Return some variables' values, with each list's arrays and numbers as entries of their own."""
    spread: dict[Variable, Any] = {}

    def entry(part: Any) -> Variable:
        spread[variable := -1 - len(spread)] = part
        return variable

    for variable, value in values.items():
        if type(value) is Appended and isinstance(rows := value.shared, Rows):
            kinds = tuple((type.is_weak, type.is_host) for type in rows.types)
            value = ListInput(tuple(map(entry, rows.columns)), kinds, entry(value.length), ())
        elif type(value) is Appended and value.length <= _MOST_LOOSE_ITEMS:
            value = ListInput((), (), None, tuple(tuple(map(entry, item)) for item in value.items))
        spread[variable] = value
    return spread


def machine_of(context: Context) -> Machine:
    device = context.device
    if device.ordinal is None:
        return Machine(None)
    return Machine(device.chip, has_whole_card=not device.partition_of(context.stream))


def _kind_of(value: Any) -> Hashable:
    if type(value) is not ArrayInput:
        return value if type(value) is ListInput else type(value)
    return value.spec.dtype, len(value.spec.shape), *value[1:]
