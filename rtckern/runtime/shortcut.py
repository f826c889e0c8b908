"""The warm path: a call like an earlier one, with only what depends on addresses done again."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rtckern.arrays.view import Probe
from rtckern.dtypes import WEAK_DEFAULTS
from rtckern.runtime.operands import Site
from rtckern.runtime.plan import Plan, Routine

# Takes the probed values of the operands and of any `out=` arrays, and those arrays.
# Returns the results, or None if the call has to take the long way after all.
Shortcut = Callable[[list[Any], Sequence[Any]], Any]


def _probe_scalar(value: Any) -> tuple[type, Any]:
    return type(value), value


# By exact type. An array class is added when a call on it first succeeds.
PROBES: dict[type, Probe] = dict.fromkeys((*WEAK_DEFAULTS, *np.sctypeDict.values()), _probe_scalar)


def make_shortcut(plan: Plan, routine: Routine, site: Site, *, has_outs: bool) -> Shortcut:
    library, device = site.library, site.device
    launchers, hazards, note_write = routine.launchers, plan.hazards, library.note_write
    current_stream = library.stream_getter(device)
    arguments = plan.arguments if plan.has_scalars else None
    allocators = [] if has_outs else [library.allocator(form, device) for form in plan.results]
    extras = [
        library.allocator(form, device) if start is None else _counter(start)
        for form, start in (*plan.extras, *routine.scratch)
    ]
    is_bare = len(plan.results) == 1

    def run(values: list[Any], outs: Sequence[Any]) -> Any:
        for out, other, low, high, allows_in_place in hazards:
            distance = values[other] - values[out]
            if low < distance < high and (distance or not allows_in_place):
                return None
        scalars = arguments(values) if arguments else ()
        if scalars is None:
            return None
        results = list(outs)
        for allocate in allocators:
            array, pointer = allocate()
            results.append(array)
            values.append(pointer)
        values += scalars
        temporaries = [allocate() for allocate in extras] if extras else ()
        for _, value in temporaries:
            values.append(value)
        stream = current_stream() if current_stream else 0
        for launch in launchers:
            launch(values, stream)
        if outs:
            note_write(outs)
        return results[0] if is_bare else tuple(results)

    if has_outs or extras or arguments or not is_bare or len(launchers) != 1:
        return run
    (allocate_result,), (launch_once,) = allocators, launchers

    def run_simplest(values: list[Any], outs: Sequence[Any]) -> Any:
        array, pointer = allocate_result()
        values.append(pointer)
        launch_once(values, current_stream() if current_stream else 0)
        return array

    return run_simplest


def _counter(start: int) -> Callable[[], tuple[None, int]]:
    return lambda: (None, start)
