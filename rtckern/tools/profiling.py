"""Run a call, or a whole program, and time each of its launches."""

import functools
import os
import runpy
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from rtckern.arrays.device_array import DEVICE_ARRAYS
from rtckern.errors import BadType
from rtckern.frontend.parse import parse
from rtckern.ir.dtypes import UINT32
from rtckern.ir.shapes import dense_spec
from rtckern.runtime import stopwatch
from rtckern.runtime.call import Call, read_call
from rtckern.runtime.callers import Caller, caller_of
from rtckern.runtime.context import find_context
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.fast_path.table import outs_in
from rtckern.runtime.functions.caller import FunctionCaller
from rtckern.runtime.functions.variant import Variant
from rtckern.runtime.graphs import IsScript
from rtckern.runtime.libraries import recorder_of
from rtckern.runtime.scripts.arrays import copy_of
from rtckern.runtime.scripts.host_values import is_array
from rtckern.runtime.seeds import with_seed
from rtckern.runtime.stopwatch import Label, Total
from rtckern.targets.base import DEFAULT_STREAM, Device
from rtckern.tools.profile import Profile, Step
from rtckern.util.pytree import map_leaves

_MOST_RUNS, _ENOUGH_SECONDS, _LONG_SECONDS = 5, 0.2, 10
_COPIED_BYTES = 1 << 29  # to measure a memory's speed; that is far beyond any cache

Totals = Mapping[Label, Total]
Run = Callable[[], object]


def profile_call(caller: Caller, operands: Sequence[Any], keywords: dict[str, Any]) -> Profile:
    # The kernel's own caller has cached launches, which would skip the stopwatch. A new one also
    # plans again, and so counts each launch's bytes.
    fresh = caller_of(caller.definition, DEVICE_ARRAYS, caller.fast_math)
    totals = _median_run(lambda: _on_copies(fresh, operands, keywords.copy()))
    return _profile_of(caller.definition.name, totals)


def profile_program(path: str, arguments: Sequence[str]) -> Profile:
    """Run a file as Python's main program. Only an error keeps it from giving a profile."""
    sys.argv[:] = path, *arguments
    sys.path.insert(0, os.path.dirname(os.path.abspath(path)))
    with stopwatch.started() as watch:
        try:
            runpy.run_path(path, run_name="__main__")
        except SystemExit as ending:
            if ending.code:
                raise
    return _profile_of(os.path.basename(path), watch.totals())


def _median_run(prepare: Callable[[], Run]) -> Totals:
    """Time a few runs, but not their preparation.

    The first also sets up the math libraries, so it counts only if it is too long to repeat."""

    def timed() -> Totals:
        run = prepare()
        with stopwatch.started() as watch:
            run()
        return watch.totals()

    if _cost_of(first := timed()) > _LONG_SECONDS:
        return first
    runs = [timed()]
    while len(runs) < _MOST_RUNS and sum(map(_cost_of, runs)) < _ENOUGH_SECONDS:
        runs.append(timed())
    return sorted(runs, key=_cost_of)[(len(runs) - 1) // 2]


def _cost_of(totals: Totals) -> float:
    return sum(total.seconds + total.count * stopwatch.DELAY_SECONDS for total in totals.values())


def _on_copies(caller: Caller, operands: Sequence[Any], keywords: dict[str, Any]) -> Run:
    """Return the call, with a copy in the place of each array and container that it writes."""

    def of_variant(variant: Variant, given: Sequence[Any], owners: Sequence[Any]) -> Run:
        given, own_keywords = _copies(variant.dispatcher, variant.with_uploads(given), keywords)
        return lambda: variant.call(given, [{} for _ in owners], own_keywords)

    if isinstance(caller, FunctionCaller):
        return caller.with_variant(caller.bind(operands, keywords), of_variant)
    if isinstance(caller, Dispatcher):
        operands, keywords = _copies(caller, operands, keywords)
    elif keywords.get("out") is not None:  # A gradient writes nothing else.
        keywords["out"] = caller.resolved(operands, keywords.copy(), _copies)[1]["out"]
    return lambda: caller.call(operands, keywords)


def _copies(
    dispatcher: Dispatcher, operands: Sequence[Any], keywords: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Return a call's operands and keywords, with copies of the arrays that it writes."""
    dispatcher = dispatcher.for_call(operands, keywords)
    definition, keywords = dispatcher.definition, keywords.copy()
    if recorder_of(operands):
        raise BadType("profile runs the call, so it cannot be part of a framework's graph")
    operands = dispatcher.signature.bind(operands, keywords)
    dispatcher.signature.refuse_unknown(keywords)
    call = read_call(definition, with_seed(definition, operands, draws=False), keywords)
    if not all(view.has_data for view in call.views):
        raise BadType("profile needs arrays with data; explain can describe a call on lazy ones")
    context = find_context(call, DEVICE_ARRAYS, makes_arrays=definition.makes_arrays)
    written = [operands[number] for number in _written_by(dispatcher, call)]
    arrays = filter(is_array, [*written, *outs_in(keywords)])
    copies = {id(array): copy_of(array, context) for array in arrays}

    def replaced(value: Any) -> Any:
        return copies.get(id(value), value)

    if keywords.get("out") is not None:
        keywords["out"] = map_leaves(replaced, keywords["out"])
    return list(map(replaced, operands)), keywords


def _written_by(dispatcher: Dispatcher, call: Call) -> list[int]:
    """Return the positions of the operands that a call may write."""
    try:
        graph = dispatcher.planner.graphs.for_call(call)
    except IsScript as script:
        return sorted(script.graph.script.written)
    return [graph.operands.index(name) for name, _ in graph.writes]


def _profile_of(name: str, totals: Totals) -> Profile:
    steps = tuple(
        Step(label.name, label.lines, x.count, x.seconds, x.nbytes, x.nbytes / _copy_rate(x.device))
        for label, x in totals.items()
    )
    return Profile(name, tuple(dict.fromkeys(x.device.name for x in totals.values())), steps)


@functools.cache
def _copy_rate(device: Device) -> float:
    """Measure the bytes that a plain copy reads and writes in a second."""
    nbytes = int(min(_COPIED_BYTES, device.total_bytes / 32))
    spec = dense_spec((nbytes // UINT32.itemsize,), UINT32)
    source, target = (DEVICE_ARRAYS.empty(spec, device, DEFAULT_STREAM).array for _ in range(2))
    copy = Dispatcher(parse("x"), DEVICE_ARRAYS)
    source[...] = target[...] = 1  # The host's memory has no pages until it is written.
    (total,) = _median_run(lambda: lambda: copy.call([source], {"out": target})).values()
    return total.nbytes / total.seconds
