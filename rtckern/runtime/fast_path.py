"""The warm path: a call like an earlier one, with only what may have changed looked at again.

A launch costs about 3 µs, and loops over operands in Python would cost as much again. So each
fast_path is straight-line code, rendered from a template just as the kernels are.
"""

import builtins
import functools
from collections import deque
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, Protocol

import numpy as np

from rtckern.arrays.view import Probe
from rtckern.codegen.library import ENVIRONMENT
from rtckern.dtypes import WEAK_DEFAULTS
from rtckern.runtime.operands import Site
from rtckern.runtime.plan import Plan, Routine

# Runs a call, given its positional arguments and its keywords.
Call = Callable[[Sequence[Any], dict[str, Any]], Any]


class FastPath(Protocol):
    def __call__(
        self,
        operands: Sequence[Any],
        keywords: dict[str, Any],
        outs: Sequence[Any] = ...,
        instead: Call = ...,
        /,
    ) -> Any:
        """A call that differs goes to `instead`, by default the `look_up` that it was made with.
        So does any with keywords, unless `outs` says that they have been matched already."""


# By exact type. An array class is added when a call on it first succeeds.
PROBES: dict[type, Probe] = dict.fromkeys((*WEAK_DEFAULTS, *np.sctypeDict.values()), type)


def make_fast_path(
    plan: Plan,
    routine: Routine,
    site: Site,
    operands: Sequence[Any],
    outs: Sequence[Any],
    *,
    look_up: Call,
) -> FastPath:
    library, device = site.library, site.device
    guard, current_stream = library.guard, library.stream_getter(device)
    assert guard is not None
    bound: dict[str, Any] = {
        "__builtins__": vars(builtins),  # Dynamo expects it, should it look in
        "launch_arguments": plan.arguments,
        "current_stream": current_stream,
        "note_write": library.note_write,
        **guard.names,
    }
    given = []
    for n, value in enumerate((*operands, *outs)):
        bound[f"type{n}"] = type(value)
        if (spec := plan.specs[n]) is None:
            given.append((n, "", f"x{n}"))
            continue
        bound |= {f"expected{n}": guard.expected(value), f"misalignment{n}": spec.misalignment}
        test = guard.test.format(array=f"x{n}", expected=f"expected{n}")
        given.append((n, test, guard.address.format(array=f"x{n}")))

    results = range(len(operands), len(operands) + len(plan.results))
    arguments = range(results.stop, results.stop + len(plan.program.arguments))
    allocated = {} if outs else dict(zip(results, plan.results, strict=True))
    for n, (spec, start) in enumerate((*plan.extras, *routine.scratch), start=arguments.stop):
        if start is None:
            allocated[n] = spec
        else:
            bound[f"v{n}"] = start
    for n, spec in allocated.items():
        bound |= {f"{name}{n}": it for name, it in library.allocator_state(spec, device).items()}
    # Launchers of its own: the full path may leave one set to another stream.
    for n, ready in enumerate(routine.launches):
        bound |= {f"idle{n}": deque(), f"make{n}": ready.launchers.make}
    for n, hazard in enumerate(plan.hazards):
        bound |= {f"low{n}": hazard.low, f"high{n}": hazard.high}

    code = _code(
        operands=len(operands),
        given=tuple(given),
        results=results,
        arguments=arguments,
        allocated=tuple(allocated),
        hazards=tuple((it.out, it.other, it.allows_in_place) for it in plan.hazards),
        launches=tuple(ready.slots for ready in routine.launches),
        allocation=guard.allocation,
        address=guard.address,
        precondition=guard.precondition,
        checks_address=not guard.covers_address,
        has_outs=bool(outs),
        has_scalars=plan.has_scalars,
        has_streams=current_stream is not None,
    )
    # The interpreter specializes code to the globals that it meets, so each fast_path has a copy.
    return FunctionType(code.replace(), bound, argdefs=(None, look_up))


@functools.lru_cache(maxsize=256)
def _code(**outline: Any) -> CodeType:
    """Calls that differ only in numbers compile once."""
    text = ENVIRONMENT.get_template("fast_path.py.jinja").render(outline)
    scope: dict[str, FunctionType] = {}
    exec(compile(text, "<rtckern fast_path>", "exec"), scope)
    return scope["fast_path"].__code__
