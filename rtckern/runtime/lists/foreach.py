"""The way in for `Kernel.foreach`."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from rtckern.errors import BadType, Error
from rtckern.frontend.derived import ContinuedDefinition
from rtckern.frontend.trace import current_trace, static_key
from rtckern.ir.graph import Graph
from rtckern.ir.node import toposort
from rtckern.runtime.arguments import read_options
from rtckern.runtime.call import Call, read_call, read_operand, read_out, without_data
from rtckern.runtime.context import find_context
from rtckern.runtime.dispatcher import Dispatcher, unwrapped
from rtckern.runtime.fast_path.generic_launch import is_cacheable
from rtckern.runtime.libraries import library_of, recorder_of
from rtckern.runtime.lists.arguments import (
    Lists,
    at_position,
    first_positions,
    has_dimensions,
    read_lists,
)
from rtckern.runtime.lists.execute import element_of, execute_list
from rtckern.runtime.lists.fast_path import ListFastPath
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.recording import graph_without_writes
from rtckern.runtime.seeds import refuse_frozen_seed, with_seed
from rtckern.runtime.view import View
from rtckern.util.memo import remember_another

_MOST_ALIKE = 16  # fast paths for lists of one length


class Foreach:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self.dispatcher = dispatcher
        continued = ContinuedDefinition(dispatcher.definition)
        self._each = Dispatcher(continued, dispatcher.default_library, dispatcher.planner.fast_math)
        self._fast_paths: dict[Hashable, tuple[ListFastPath, ...]] = {}

    def call(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        definition, signature = self.dispatcher.definition, self.dispatcher.signature
        if current_trace.get() is not None:
            raise BadType("foreach cannot be traced; call it on the fused function instead")
        operands = signature.bind(operands, keywords)
        signature.refuse_unknown(keywords)
        out = keywords.pop("out", None)
        lists = read_lists(
            definition, operands, out, lambda partial_lists: len(self._graph(partial_lists).outputs)
        )
        if not lists.length:
            outs = lists.outs or [None] * self._count_outputs(lists)
            return unwrapped([[] if out is None else out for out in outs])
        seeded = with_seed(definition, lists.operands, [*lists.entry(0), *lists.outs_of(0)])
        has_drawn, lists = seeded is not lists.operands, lists._replace(operands=list(seeded))
        key = _key(lists, keywords)
        for fast_path in self._fast_paths.get(key, ()):
            if (results := fast_path(lists)) is not None:
                return unwrapped(results)
        return unwrapped(self._call_in_full(lists, keywords, key, has_drawn))

    def by_output(
        self,
        lists: Lists,
        keywords: Mapping[str, Any],
        each: Sequence[Sequence[Any]],
        stack: Callable[[Sequence[Any]], Any],
    ) -> list[Any]:
        """Regroup a framework's results for `each` entry by output. `stack` makes an array of
        totals."""
        results: list[Any] = [list(column) for column in zip(*each, strict=True)]
        for number, result in enumerate(results):
            if (given := lists.outs[number] if lists.outs else None) is not None:
                results[number] = result if type(given) is list else given
            elif not any(array.ndim for array in result) and self._is_total(
                lists, keywords, number
            ):
                results[number] = stack(result)
        return results

    def _is_total(self, lists: Lists, keywords: Mapping[str, Any], output: int) -> bool:
        """Tell whether an output without axes has lost some, or would if the operands had any."""
        if has_dimensions(lists, keywords):
            return True
        return any(
            "keepdims" in node.attrs for node in toposort([self._graph(lists).outputs[output]])
        )

    def _call_in_full(
        self, lists: Lists, keywords: dict[str, Any], key: Hashable, has_drawn: bool
    ) -> list[Any]:
        if framework := recorder_of(list(lists.items())):
            recorded = framework.record_list(self, lists, keywords)
            return self._call_each(lists, keywords) if recorded is None else recorded
        read, options = self._read(lists), read_options(keywords)
        views = [item for item in read.items() if isinstance(item, View)]
        if not all(view.has_data for view in views):
            return self._call_each(lists, keywords)
        calls, contexts = [], []
        for number, start in enumerate(first_positions(read, keywords)):
            outs = read.outs_of(number, element_of)
            operands = zip(
                self._each.definition.operands, (*read.entry(number), start), strict=True
            )
            with at_position(number):
                call = Call(dict(operands), outs, options._replace(outs=tuple(outs) or None))
                call = call.checked(lists.entry(number))
                calls.append(self._each.planner.graphs.with_written_scalars(call))
                contexts.append(find_context(calls[-1], self.dispatcher.default_library))
        for device in {context.device for context in contexts}:
            device.raise_fault()
        if has_drawn:
            refuse_frozen_seed(self.dispatcher.definition, lists.operands, contexts[0])
        if any(view.needs_gradient for view in views):
            self._refuse_unfollowed_writes(calls)
            return self._call_each(lists, keywords)
        is_total = partial(self._is_total, lists, keywords)
        outcome = execute_list(self._each.planner, read, calls, contexts, is_total)
        for library in {view.library for view in outcome.written}:
            library.note_write([view.array for view in outcome.written if view.library is library])

        context = contexts[0]
        if (
            outcome.joined
            and key
            and all(is_cacheable(_with_given(call), context) for call in calls)
        ):
            fast_path = ListFastPath(lists, read, outcome, outcome.joined, context)
            if fast_path.allows(np.array([view.pointer for view in views], np.int64)):
                remember_another(self._fast_paths, key, fast_path, _MOST_ALIKE)

        def published(view: View, given: Any, number: int = 0) -> Any:
            return contexts[number].library.publish(view) if given is None else given

        return [
            [published(view, given and given[n], n) for n, view in enumerate(result)]
            if isinstance(result, list)
            else published(result, given)
            for result, given in zip(
                outcome.results, lists.outs or [None] * len(outcome.results), strict=True
            )
        ]

    def _refuse_unfollowed_writes(self, calls: Sequence[Call]) -> None:
        for number, call in enumerate(calls):
            if any(view.needs_gradient for view in call.views):
                with at_position(number):
                    graph_without_writes(self._each.planner, call)

    def _read(self, lists: Lists) -> Lists:
        def each(read: Any, value: Any) -> Any:
            if type(value) is not list:
                return read(value)
            entries = []
            for number, entry in enumerate(value):
                with at_position(number):
                    entries.append(read(entry))
            return entries

        definition = self.dispatcher.definition
        pairs = zip(definition.operands, lists.operands, strict=True)
        operands = [
            each(partial(read_operand, definition, name), operand) for name, operand in pairs
        ]
        return Lists(operands, [each(read_out, out) for out in lists.outs], lists.length)

    def _call_each(self, lists: Lists, keywords: Mapping[str, Any]) -> list[Any]:
        """Make one call for each entry, for a framework that must see each."""
        each = []
        for number, start in enumerate(first_positions(lists, keywords)):
            outs = lists.outs_of(number)
            with at_position(number):
                results = self._each.call(
                    (*lists.entry(number), start),
                    {**keywords, "out": outs} if outs else {**keywords},
                )
            each.append(
                results if isinstance(results, tuple) else () if results is None else (results,)
            )
        return self.by_output(lists, keywords, each, _stacked)

    def _count_outputs(self, empty: Lists) -> int:
        """Find how many lists a call on empty ones gives, by tracing it on vectors of floats."""
        vector = np.empty(2, np.float32)
        operands = [[vector] if type(operand) is list else operand for operand in empty.operands]
        try:
            return len(self._graph(Lists(operands, [], 1)).outputs)
        except Error:  # it needs other arrays than those
            return self.dispatcher.definition.output_count

    def _graph(self, lists: Lists) -> Graph:
        """Return the graph of the first entry."""
        planner = self.dispatcher.planner
        if planner.definition.graph:
            return planner.definition.graph
        call = read_call(planner.definition, list(map(_described, lists.entry(0))), {})
        return planner.graphs.for_call(call)


def foreach_of(dispatcher: Dispatcher) -> Foreach:
    dispatcher.foreach = dispatcher.foreach or Foreach(dispatcher)
    return dispatcher.foreach


def _key(lists: Lists, keywords: Mapping[str, Any]) -> Hashable:
    """Return the key of a call's fast paths, or None if its keywords cannot be hashed."""
    are_lists = [type(value) is list for value in (*lists.operands, *lists.outs)]
    key = lists.length, *are_lists, *map(static_key, keywords.items())
    try:
        hash(key)
    except TypeError:
        return None
    return key


def _with_given(call: Call) -> Call:
    return call._replace(outs=[out for out in call.outs if out])


def _described(value: Any) -> Any:
    is_array = hasattr(value, "shape") and not isinstance(value, type)
    if not is_array:
        return value
    library = library_of(value)
    is_immutable = library is not None and library.is_immutable
    return without_data(value, tuple(map(int, value.shape)), value.dtype, is_immutable=is_immutable)


def _stacked(totals: Sequence[Any]) -> Any:
    """Join the totals of a list. Some entries may be plain arrays, which no framework saw."""
    libraries = filter(None, map(library_of, totals))
    return next(library for library in libraries if library is not NUMPY).stack(totals)
