"""A variant serves the calls that fit one capture of a function."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from rtckern.errors import BadType, BadValue, Error
from rtckern.frontend.function import CapturedDefinition, FunctionDefinition
from rtckern.frontend.python.guards import compile_reader, is_same_table
from rtckern.frontend.python.places import Capture
from rtckern.ir.graph import Graph, bits_of
from rtckern.ir.node import toposort
from rtckern.ir.primitives import OPERAND
from rtckern.ir.script import Script
from rtckern.runtime.call import Call, read_call
from rtckern.runtime.context import find_context
from rtckern.runtime.dispatcher import Dispatcher
from rtckern.runtime.fast_path.cached_launch import UNLIKE, CallHandler
from rtckern.runtime.fast_path.generic_launch import is_cacheable
from rtckern.runtime.graphs import IsScript
from rtckern.runtime.libraries import library_of, recorder_of, view_of
from rtckern.runtime.memory.buffer import Placement, Role, upload
from rtckern.runtime.scripts import time_loops
from rtckern.runtime.scripts.arrays import Arrays, AutogradArrays, DeviceArrays, HostArrays
from rtckern.runtime.scripts.blocks import Settings
from rtckern.runtime.scripts.host_values import NUMBERS, is_array
from rtckern.runtime.scripts.runner import ScriptRunner
from rtckern.runtime.seeds import with_seed
from rtckern.util.forking import cached_property
from rtckern.util.memo import remember

if TYPE_CHECKING:
    from rtckern.runtime.scripts.replay.calls import CachedCall

_NEED_ONE_GRAPH = frozenset(("out", "out_dtype", "accumulate", "shape"))
_MOST_RECORDED_CALLS = 5000
_SEEN_ONCE = object()


class Variant:
    """`make_dispatcher` makes the way in for the calls whose traces may be scripts."""

    def __init__(
        self,
        source: FunctionDefinition,
        capture: Capture,
        settings: Settings,
        make_dispatcher: Callable[["Variant", CapturedDefinition], Dispatcher],
    ) -> None:
        self.capture, self.settings, self._source = capture, settings, source
        self.read = compile_reader(capture, source.function)
        self.dispatcher = make_dispatcher(self, CapturedDefinition(source, capture, is_flat=False))
        # Whether the dispatcher can take the function's own arguments as they are.
        self.is_direct = capture.is_flat and self.dispatcher.definition.operands == source.operands
        self.is_direct &= not (capture.compares_identity or source.is_variadic)
        self.short_cut: CallHandler | None = None
        self._runners: dict[Script, ScriptRunner] = {}
        self._recent: dict[Hashable, Graph] = {}
        self._cached: dict[Hashable, Any] = {}  # scripts' calls; None for one that cannot be cached
        self._last: CachedCall | None = None
        self._guarded: set[int] = set()  # the scalar operands that some script is tied to
        self._uploads: dict[int, Any] = {}  # each host array as it was, and its upload
        self._default_arrays = {id(v) for v in source.defaults.values() if type(v) is np.ndarray}
        self.is_direct &= not self._default_arrays
        self._from_outside = [
            number
            for number, place in enumerate(capture.operands)
            if place.value is np.ndarray and place not in capture.arguments.values()
        ]

    @cached_property
    def flat(self) -> Dispatcher:
        """Return the dispatcher whose every trace is one graph."""
        definition = CapturedDefinition(self._source, self.capture, is_flat=True)
        return Dispatcher(definition, *self.settings[1:])

    def call(self, operands: Sequence[Any], owners: Sequence[Any], keywords: dict[str, Any]) -> Any:
        if self._from_outside or self._default_arrays:
            operands = self.with_uploads(operands)
        if (
            (last := self._last)
            and not keywords
            and (result := last.attempt(operands)) is not UNLIKE
        ):
            return result
        call = self._read(operands, keywords) if self._recent else None
        graph = call and self._recent.get(self._key(call))
        if not graph:
            try:
                return self.dispatcher.call(operands, keywords.copy())
            except IsScript as script:
                graph = script.graph
            if call := self._read(operands, keywords):
                self._guarded.update(_scalars_in_guards(graph))
                remember(self._recent, self._key(call), graph)
        if needs_one_graph(keywords):
            return self.flat.call(operands, keywords)
        runner = self.runner_for(graph)
        if call is None or not all(view.has_data for view in call.views):
            return self._record(runner, operands, owners, keywords)
        library = self.settings.default_library
        if any(view.needs_gradient for view in call.views):
            return runner.run(AutogradArrays(operands, keywords, call, library), owners)
        seeded = with_seed(self.dispatcher.definition, operands)
        context = find_context(call, library)
        if HostArrays.are_needed(call, context):
            return runner.run(HostArrays(runner.script, seeded, call, context), owners)
        arrays = DeviceArrays(runner.script, seeded, call, context, library)
        is_plain = seeded is operands and not (keywords or arrays.are_copies)
        if is_plain and is_cacheable(call, arrays.context) and not arrays.context.waits:
            return self._call_to_repeat(graph, call, arrays, owners)
        return runner.run(arrays, owners)

    def _call_to_repeat(
        self, graph: Graph, call: Call, arrays: DeviceArrays, owners: Sequence[Any]
    ) -> Any:
        """Make a call that the fast path may take. The second that is just like it is logged."""
        runner, values = self.runner_for(graph), call.values
        numbers = (bits_of(value) for value in values if isinstance(value, NUMBERS))
        key: Any = graph, arrays.context.library, call.request(values), *numbers
        if key not in self._cached:
            remember(self._cached, key, _SEEN_ONCE)
        elif (cached := self._cached.get(key)) is _SEEN_ONCE:
            result, self._last = runner.run_logged(arrays, owners, graph, call)
            remember(self._cached, key, self._last)
            return result
        elif cached and (result := cached.attempt(arrays.operands)) is not UNLIKE:
            self._last = cached
            return result
        return runner.run(arrays, owners)

    def runner_for(self, graph: Graph) -> ScriptRunner:
        if (runner := self._runners.get(graph.script)) is None:
            runner = ScriptRunner(graph.script, self.settings)
            remember(self._runners, graph.script, runner)
        return runner

    def with_uploads(self, operands: Sequence[Any]) -> Sequence[Any]:
        """Put the host arrays that are attributes, globals or defaults beside the call's device
        arrays. Each is uploaded again only if it has changed."""
        others = [value for value in operands if is_array(value) and type(value) is not np.ndarray]
        if not others or recorder_of(others) or getattr(library_of(others[0]), "is_lazy", False):
            return operands
        if (device := view_of(others[0]).device) is None:
            return operands
        moved = list(operands)
        defaults = (n for n, value in enumerate(operands) if id(value) in self._default_arrays)
        for number in (*self._from_outside, *defaults):
            host, (last, copy) = operands[number], self._uploads.get(number, (None, None))
            if (
                last is None
                or copy._placement.device is not device
                or not is_same_table(host, last)
            ):
                copy = upload(self.settings.default_library.array_class, host, device)  # type: ignore[attr-defined]
                copy._placement = Placement.of(copy._placement.spec, device, Role.COPY)
                self._uploads[number] = host.copy(), copy
            moved[number] = copy
        return moved

    def _read(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Call | None:
        """Return the call, or None if a framework is tracing it."""
        definition = self.dispatcher.definition
        self.dispatcher.signature.refuse_unknown(keywords)
        if recorder_of(operands):
            return None
        return read_call(definition, with_seed(definition, operands, draws=False), keywords)

    def _key(self, call: Call) -> Hashable:
        values = call.values
        scalars = [bits_of(values[n]) for n in sorted(self._guarded) if np.isscalar(values[n])]
        return call.request(values), len(self._guarded), *scalars

    def _record(
        self,
        runner: ScriptRunner,
        operands: Sequence[Any],
        owners: Sequence[Any],
        keywords: dict[str, Any],
    ) -> Any:
        """Make a call that a framework records. It is one op, or else one for each block."""
        arrays = Arrays(operands, keywords)
        has_batches = arrays.goal and runner.time_loops and time_loops.are_large(operands)
        if runner.is_plain and not (runner.assigns or has_batches):
            try:
                return self.flat.call(operands, keywords.copy())
            except Error:
                pass
        if runner.assigns and recorder_of(operands):
            raise BadType(
                f"{self.settings.name} assigns to an attribute or an item, which a graph cannot"
            )
        calls = itertools.count()

        def count(called: Any) -> None:
            if next(calls) > _MOST_RECORDED_CALLS:
                raise BadValue(
                    f"a framework would record over {_MOST_RECORDED_CALLS:,} calls for this loop; "
                    "make the call outside its graph, or loop with rk.fori_loop"
                )

        return runner.run(arrays, owners, count)


def needs_one_graph(keywords: Mapping[str, Any]) -> bool:
    return any(keywords.get(name) is not None for name in _NEED_ONE_GRAPH)


def _scalars_in_guards(graph: Graph) -> list[int]:
    """Return the positions of the operands that a graph's guards may read."""
    return [node.attrs["index"] for node in toposort(graph.assertions) if node.op is OPERAND]
