"""The fast path: a call like an earlier one, with only what may have changed looked at again.

A launch costs about 3 µs, and loops over operands in Python would cost as much again. So each fast
path is straight-line code, rendered from a template just as the kernels are.
"""

import builtins
import functools
import itertools
import os
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from types import CodeType, FunctionType
from typing import Any, Protocol

import numpy as np

from rtckern.adapters.view import Probe, View
from rtckern.codegen.templates import render_template
from rtckern.dtypes import WEAK_DEFAULTS
from rtckern.frontend.trace import Static, static_key
from rtckern.runtime.call import Call, is_host_scalar
from rtckern.runtime.context import CHECK_VARIABLE, Context
from rtckern.runtime.overlap import AliasCheck, near_pairs
from rtckern.runtime.planner import Planned
from rtckern.runtime.transfers import on_device
from rtckern.schedule.launches import Parameter
from rtckern.targets.cpu import CPU

_MOST_COMPARED = 16  # outputs, pair by pair; sorting more of them is quicker

# Runs a call, given its positional arguments and its keywords.
Entry = Callable[[Sequence[Any], dict[str, Any]], Any]


class FastPath(Protocol):
    def __call__(
        self,
        operands: Sequence[Any],
        keywords: dict[str, Any],
        outs: Sequence[Any] = ...,
        instead: Entry = ...,
        /,
    ) -> Any:
        """A call that differs goes to `instead`, by default the `look_up` that it was made with.
        So does any with keywords, unless `outs` says that they have been matched already."""


# By exact type. The class of an array or a static is added when a call on it first succeeds.
PROBES: dict[type, Probe] = dict.fromkeys((*WEAK_DEFAULTS, *np.sctypeDict.values()), type)


def is_repeatable(call: Call, context: Context) -> bool:
    """Whether the kernels ran on the user's own arrays, and a guard can tell others like them."""
    views, library = call.views, context.library
    return (
        library.guard is not None
        and call.options.stream is None
        and (context.device is CPU or not context.is_host)
        and bool(views)
        and all(call.outs)
        and all(it.library is library and it.is_direct and not is_host_scalar(it) for it in views)
    )


def make_fast_path(
    planned: Planned,
    context: Context,
    call: Call,
    operands: Mapping[str, Any],
    outs: Sequence[Any],
    *,
    look_up: Entry,
) -> FastPath:
    """`operands` and `outs` are as the user gave them, and `call` is what was read of them."""
    (executable, scalars), library, device = planned, context.library, context.device
    guard = library.guard
    assert guard is not None
    current_stream = None if context.is_host else library.stream_getter(device)
    loaded, scratch = executable.load(device)
    specs = {**executable.specs, **scratch}
    slots = {name: n for n, name in enumerate(
        dict.fromkeys((*operands, *executable.outputs, *executable.arguments, *specs))
    )}  # fmt: skip
    bound: dict[str, Any] = {
        "__builtins__": vars(builtins),  # Dynamo expects it of every frame
        "launch_arguments": scalars.arguments,
        "current_stream": current_stream,
        "may_be_capturing": device.may_be_capturing,
        "note_write": library.note_write,
        "static_key": static_key,
        "environment": os.environ,
        "device_setting": os.environ.get("RTCKERN_DEVICE"),
        "check_setting": os.environ.get(CHECK_VARIABLE),
        **guard.names,
    }

    given = []
    read = (*call.operands.values(), *call.outs)
    for n, (value, kind) in enumerate(zip((*operands.values(), *outs), read, strict=True)):
        bound[f"type{n}"] = type(value)
        if isinstance(kind, View):
            bound[f"expected{n}"] = guard.expected(value)
            bound[f"misalignment{n}"] = kind.spec.misalignment
            test = guard.test.format(array=f"x{n}", expected=f"expected{n}")
            given.append((n, test, guard.address.format(array=f"x{n}")))
        elif isinstance(kind, Static):
            bound[f"expected{n}"] = kind.key
            given.append((n, f"static_key(x{n}) == expected{n}", ""))
        else:
            given.append((n, "", ""))

    allocated = [*(() if outs else executable.outputs), *scratch]
    for name in allocated:
        state = library.allocator_state(specs[name], context.memory)
        bound |= {f"{word}{slots[name]}": value for word, value in state.items()}
    constants = {name: on_device(it, device) for name, it in executable.constants.items()}
    fixed = dict.fromkeys(executable.iotas, 0) | {
        name: it.pointer for name, it in constants.items()
    }
    if not scalars.reads_operands:
        fixed |= zip(executable.arguments, scalars.arguments(()) or (), strict=True)
    bound |= {"constants": constants} | {f"v{slots[name]}": it for name, it in fixed.items()}
    # Launchers of its own: the full path may leave one set to another stream.
    launches = []
    for n, launch in enumerate(loaded):
        bound |= {f"idle{n}": deque(), f"make{n}": launch.launchers.make}
        bound |= {f"plus{n}_{k}": it.plus for k, it in enumerate(launch.parameters)}
        texts = (_text(it, slots, f"plus{n}_{k}") for k, it in enumerate(launch.parameters))
        launches.append((tuple(texts), launch.has_arguments))
    alias_checks, exclusive = list(executable.alias_checks), executable.exclusive
    is_sorted = len(exclusive) > _MOST_COMPARED
    for first, second in itertools.combinations(() if is_sorted else exclusive.items(), 2):
        alias_checks.append(AliasCheck.of(*first, *second))
    bound["near_pairs"] = functools.partial(near_pairs, list(exclusive.values()))
    for n, check in enumerate(alias_checks):
        bound |= {f"low{n}": check.low, f"high{n}": check.high}

    def numbered(names: Sequence[str]) -> tuple[int, ...]:
        return tuple([slots[name] for name in names])

    # Where host arrays run can change between calls.
    is_still_on_cpu = 'environment.get("RTCKERN_DEVICE") == device_setting' * context.is_host
    is_unchecked = (
        f'environment.get("{CHECK_VARIABLE}") == check_setting' * executable.takes_indices
    )
    would_lose_scratch = bool(scratch and current_stream and not library.reserves_for_graphs)
    is_not_captured = "not may_be_capturing(current_stream())" * would_lose_scratch
    code = _code(
        operands=len(operands),
        given=tuple(given),
        results=numbered(executable.outputs),
        arguments=numbered(executable.arguments),
        allocated=numbered(allocated),
        alias_checks=tuple(
            (slots[it.out], slots[it.other], it.allows_in_place) for it in alias_checks
        ),
        exclusive=numbered(list(exclusive)) if is_sorted else (),
        launches=tuple(launches),
        written=numbered(executable.written),
        allocation=guard.allocation,
        address=guard.address,
        precondition=" and ".join(
            filter(None, (guard.precondition, is_still_on_cpu, is_unchecked, is_not_captured))
        ),
        checks_address=not guard.covers_address,
        has_outs=bool(outs),
        has_scalars=scalars.reads_operands,
        has_streams=current_stream is not None,
    )
    # The interpreter specializes code to the globals that it meets, so each fast path has a copy.
    return FunctionType(code.replace(), bound, argdefs=(None, look_up))


def _text(parameter: Parameter, slots: Mapping[str, int], plus: str) -> str:
    return (
        f"v{slots[parameter.name]}" + f" + {plus}" * bool(parameter.plus)
        if parameter.name
        else plus
    )


@functools.lru_cache(maxsize=256)
def _code(**outline: Any) -> CodeType:
    """Calls that differ only in numbers compile once."""
    text = render_template("fast_path.py.jinja", outline)
    scope: dict[str, FunctionType] = {}
    exec(compile(text, "<rtckern fast path>", "exec"), scope)
    return scope["fast_path"].__code__
