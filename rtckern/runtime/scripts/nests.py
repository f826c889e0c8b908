"""Run one of a script's loops as a kernel, wherever that can be done and pays."""

import importlib.util
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rtckern.config import logger
from rtckern.errors import Error
from rtckern.ir.script import UNBOUND, Appended, Loop, Script, Variable
from rtckern.loops.plan import Machine, NestPlan, plan_loop
from rtckern.loops.translate.nests import ArrayInput, check_steps, integers_of
from rtckern.loops.translate.steps import Exit
from rtckern.loops.translate.variables import inputs_of, passed_on_in, writable_variables
from rtckern.loops.unfit import Unfit
from rtckern.runtime.context import Context
from rtckern.runtime.libraries import view_of
from rtckern.runtime.scripts.arrays import DeviceArrays
from rtckern.runtime.scripts.blocks import Settings
from rtckern.runtime.scripts.host_values import Weak, is_array
from rtckern.runtime.scripts.linked_nests import LinkedNest
from rtckern.runtime.view import View
from rtckern.transforms.call_type import CallType, Modes
from rtckern.util.memo import remember

_FREE_PLANS = 24  # After so many, a loop that needs ever new plans gets them ever more rarely.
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
        if not all(isinstance(v, (ArrayInput, *_NUMBERS)) or v is UNBOUND for v in inputs.values()):
            raise Unfit("it uses a list or an object")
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

    def run(self, values: list[Any], arrays: DeviceArrays) -> Exit | None:
        """Run the loop and assign its variables, or return None if the host has to."""
        inputs, views = dict[Variable, Any](), dict[Variable, View]()
        firsts: dict[int, Variable] = {}
        for variable in self.variables:
            inputs[variable] = value = values[variable]
            if is_array(value):
                views[variable] = view = view_of(value.array if type(value) is Weak else value)
                if not view.is_plain:
                    return None
                is_borrowed = variable not in self._passed_on or self._is_borrowed(
                    value, values, arrays
                )
                first = firsts.setdefault(id(value), variable)
                inputs[variable] = ArrayInput(view.spec, first, type(value) is Weak, is_borrowed)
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
        return call and call.run(values, views, arrays)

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

    def _is_borrowed(self, array: Any, values: Sequence[Any], arrays: DeviceArrays) -> bool:
        others = (value for n, value in enumerate(values) if n not in self.variables)
        has_lists = any(type(value) is Appended for value in values)
        is_held = any(value is array for value in (*arrays.operands, *others))
        return is_held or has_lists or self._script.writes_to_views


def machine_of(context: Context) -> Machine:
    device = context.device
    if device.ordinal is None:
        return Machine(None)
    return Machine(device.chip, has_whole_card=not device.partition_of(context.stream))


def _kind_of(value: Any) -> Hashable:
    if type(value) is not ArrayInput:
        return type(value)
    return value.spec.dtype, len(value.spec.shape), *value[1:]
