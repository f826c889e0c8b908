"""Plan one of a script's loops as a kernel, and keep its plans from one call to the next."""

import importlib.util
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from rtckern.config import logger
from rtckern.errors import CompileError, Error, TargetError
from rtckern.ir.dtypes import as_dtype
from rtckern.ir.graph import bits_of
from rtckern.ir.lists import Appended, Rows
from rtckern.ir.script import UNBOUND, Looping, Script, Section, Variable
from rtckern.ir.shapes import ArraySpec, strides_within
from rtckern.ir.types import Type
from rtckern.loops.plan import Machine, NestPlan, Request, plan_loop
from rtckern.loops.purposes import Backward, Purpose
from rtckern.loops.translate.nests import ArrayInput, ListInput, check_steps, integers_of
from rtckern.loops.translate.variables import inputs_of, passed_on_in, writable_variables
from rtckern.loops.unfit import LargeTrips, Unfit
from rtckern.runtime.context import Context
from rtckern.runtime.scripts.blocks import Settings
from rtckern.runtime.scripts.host_values import NUMBERS, Weak, views_of
from rtckern.runtime.scripts.linked_nests import LinkedNest, NestCall, SizedNest, row_of
from rtckern.transforms.call_type import CallType, Modes
from rtckern.util import progress
from rtckern.util.memo import remember

_FREE_PLANS = 24  # After so many, a loop that needs ever new plans gets them ever more rarely.
_MOST_ALIKE = 8  # plans for sizes of the same magnitudes
_MOST_LOOSE_ITEMS = 4  # of a list that the host has filled
_INPUTS = ArrayInput, ListInput, *NUMBERS


class NestRunner:
    """One plan serves the calls whose sizes are within a factor of four, and meet its guards."""

    def __init__(self, loop: Looping, script: Script, settings: Settings) -> None:
        self._loop, self._script, self._settings = loop, script, settings
        self._variables = inputs_of(loop, script)
        self._writable = writable_variables(script)
        # For these it matters whether anything else refers to their arrays.
        passed_on = passed_on_in(loop).union(set(self._variables) - loop.live_after)
        self._passed_on = self._writable.intersection(passed_on, self._variables)
        self._plans: dict[Hashable, list[LinkedNest] | type[Unfit]] = {}
        self._sized: dict[Hashable, SizedNest] = {}
        self._planned = self._missed = 0
        self.has_large_trips = False  # whether that is why the latest call was left to the host

    def given(self, values: Sequence[Any]) -> dict[Variable, Any]:
        """Return the loop's inputs. A list's arrays and numbers get entries of their own."""
        given: dict[Variable, Any] = {}

        def entry(part: Any) -> Variable:
            given[variable := -1 - len(given)] = part
            return variable

        for variable in self._variables:
            value = values[variable]
            if type(value) is Appended and isinstance(rows := value.shared, Rows):
                kinds = tuple((each.is_weak, each.is_host) for each in rows.types)
                value = ListInput(tuple(map(entry, rows.columns)), kinds, entry(value.length), ())
            elif type(value) is Appended and value.length <= _MOST_LOOSE_ITEMS:
                value = ListInput((), (), None, tuple(tuple(map(entry, x)) for x in value.items))
            given[variable] = value
        return given

    def owned(self, values: Sequence[Any], operands: Sequence[Any]) -> frozenset[Variable]:
        """Return the inputs whose arrays nothing but the loop's own variables refers to, among
        those for which that matters."""
        if not self._passed_on or self._script.writes_to_views or Appended in map(type, values):
            return frozenset()
        others = (value for variable, value in enumerate(values) if variable not in self._variables)
        held = set(map(id, (*operands, *others)))
        return frozenset(
            variable for variable in self._passed_on if id(values[variable]) not in held
        )

    def plan(self, request: Request) -> NestPlan:
        """Raise Unfit if the host is to drive the loop."""
        if not importlib.util.find_spec("islpy"):
            raise Unfit("islpy is not installed")
        check_steps(self._loop)
        if not all(isinstance(x, _INPUTS) or x is UNBOUND for x in request.inputs.values()):
            raise Unfit("it uses an object, or a list that the host has filled")
        if isinstance(self._loop, Section) and not all(map(_is_row_major, request.inputs.values())):
            raise Unfit("its results would not keep the memory order of its inputs")
        name, _, fast_math = self._settings
        call = CallType({}, (), None, True, request.modes, fast_math=fast_math, is_in_nest=True)
        try:
            with np.errstate(all="ignore"), progress.showing(f"planning a loop of {name}"):
                return plan_loop(self._loop, self._script, self._writable, request, call, name)
        except (Error, ArithmeticError, IndexError, RecursionError) as error:
            # If this is the user's mistake, the host's loop raises it, and only if it gets there.
            reason = f"it cannot be typed for all trips at once ({str(error).splitlines()[0]})"
            raise Unfit(reason, getattr(error, "line", None)) from error

    def call_for(
        self,
        given: Mapping[Variable, Any],
        owned: frozenset[Variable],
        context: Context,
        purpose: Purpose | Backward,
    ) -> NestCall | None:
        """Return the launch for some inputs, or None if the host has to drive the loop."""
        views, is_deterministic = views_of(given), context.library.is_deterministic()
        machine, firsts = machine_of(context), dict[int, Variable]()
        layouts = (
            (views[v].spec, type(x), firsts.setdefault(id(x), v)) if v in views else _exactly(x)
            for v, x in given.items()
        )
        key: Any = (
            context.device,
            machine.has_whole_card,
            is_deterministic,
            purpose,
            owned,
            *layouts,
        )
        if (sized := self._sized.get(key)) is None:
            if not all(view.is_plain for view in views.values()):
                return None
            inputs = inputs_for(given, {v: view.spec for v, view in views.items()}, owned)
            request = Request(inputs, machine, Modes(is_deterministic=is_deterministic), purpose)
            if (sized := self._sized_for(request, context)) is None:
                return None
            remember(self._sized, key, sized)
        return NestCall(sized, given, views, context)

    def _sized_for(self, request: Request, context: Context) -> SizedNest | None:
        inputs, integers = request.inputs, integers_of(request.inputs)
        sizes = [abs(number).bit_length() // 2 for number in integers]
        key = context.device, *request[1:], *map(_kind_of, inputs.values()), *sizes
        plans = self._plans.get(key, [])
        self.has_large_trips = plans is LargeTrips
        if isinstance(plans, type):
            return None
        try:
            sized = next(filter(None, (plan.sized(integers, inputs) for plan in plans)), None)
            if sized is None and (plan := self._link(key, plans, request, context)):
                return plan.sized(integers, inputs)
        except (CompileError, TargetError):
            raise
        except Error:  # Python's numbers fail, which counts only on a trip that gets to them.
            return None
        return sized

    def _link(
        self, key: Hashable, alike: Sequence[LinkedNest], request: Request, context: Context
    ) -> LinkedNest | None:
        if request.purpose is Purpose.IN_PLACE:
            self._missed += 1
            if self._missed < 2 ** (self._planned - _FREE_PLANS):
                return None
            self._planned, self._missed = self._planned + 1, 0
        try:
            linked, machine = LinkedNest(self.plan(request), context.device), request.machine
            if machine.chip and not linked.fits(context.stream):
                smaller = machine._replace(chip=machine.chip._replace(most_cluster=1))
                linked = LinkedNest(self.plan(request._replace(machine=smaller)), context.device)
        except Unfit as unfit:
            logger.debug("the host drives the loop at %s: %s", self._loop.line, unfit.reason)
            remember(self._plans, key, type(unfit))
            self.has_large_trips = isinstance(unfit, LargeTrips)
            return None
        remember(self._plans, key, [linked, *alike][:_MOST_ALIKE])
        return linked


def with_lists_gathered(given: Mapping[Variable, Any]) -> dict[Variable, Any]:
    """Return the variables that `NestRunner.given` has made some inputs of."""

    def gathered(whole: ListInput) -> Appended:
        if whole.rows is None:
            return Appended([tuple(map(given.get, item)) for item in whole.loose], len(whole.loose))
        columns = [given[variable] for variable in whole.columns]
        pairs = zip(columns, whole.kinds, strict=True)
        types = [Type(as_dtype(x.dtype), tuple(x.shape[1:]), *kind) for x, kind in pairs]
        return Appended(Rows(columns, types, row_of), given[whole.rows])

    return {v: gathered(x) if type(x) is ListInput else x for v, x in given.items() if v >= 0}


def inputs_for(
    given: Mapping[Variable, Any], specs: Mapping[Variable, ArraySpec], owned: Collection[Variable]
) -> dict[Variable, Any]:
    """Return what a plan needs to know of a loop's inputs."""
    inputs, firsts = dict(given), dict[int, Variable]()
    for variable, spec in specs.items():
        first = firsts.setdefault(id(given[variable]), variable)
        inputs[variable] = ArrayInput(
            spec, first, type(given[variable]) is Weak, variable not in owned
        )
    return inputs


def machine_of(context: Context) -> Machine:
    device = context.device
    if device.ordinal is None:
        return Machine(None)
    return Machine(device.chip, has_whole_card=not device.partition_of(context.stream))


def _kind_of(value: Any) -> object:
    if type(value) is not ArrayInput:
        return value if type(value) is ListInput else type(value)
    return value.spec.dtype, len(value.spec.shape), *value[1:]


def _exactly(value: Any) -> Hashable:
    """Return all that a launch takes from an input that is no array."""
    return bits_of(value) if isinstance(value, NUMBERS) else _kind_of(value)


def _is_row_major(value: Any) -> bool:
    if type(value) is not ArrayInput:
        return True
    strides = [abs(stride) for stride in strides_within(value.spec) if stride]
    return strides == sorted(strides, reverse=True)
