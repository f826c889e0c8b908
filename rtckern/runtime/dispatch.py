"""The one way in for every call of a kernel."""

import importlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from rtckern.arrays.adapters import is_instance, library_of
from rtckern.arrays.view import View
from rtckern.graph import trace
from rtckern.graph.gradient import differentiate
from rtckern.graph.nodes import Graph
from rtckern.runtime.arguments import Options, Signature, read_options
from rtckern.runtime.dynamo import is_tracing, untraced
from rtckern.runtime.execute import execute
from rtckern.runtime.fast_path import PROBES, Call, FastPath, make_fast_path
from rtckern.runtime.memo import remember
from rtckern.runtime.operands import (
    Site,
    find_site,
    read_operand,
    read_out,
    with_host_scalars,
)
from rtckern.runtime.plan import Plan, Planner


class Dispatcher:
    def __init__(
        self, name: str, graph: Graph, defaults: Mapping[str, Any], fast_math: bool = False
    ) -> None:
        self.graph = graph
        self.signature = Signature(name, graph.operands, defaults)
        self.planner = Planner(graph, fast_math)
        self._arity = len(graph.operands)
        self._fast_paths: dict[Hashable, tuple[FastPath, Call]] = {}  # each with its `call`
        self._gradients: dict[Hashable, Dispatcher] = {}
        self._autograd: Any = None  # the module, once a call has needed it
        self._latest: Call = self._look_up  # or the last fast_path taken without keywords
        # The way in. It changes, so read it anew for each call.
        self.call: Call = self._call_latest

    def gradient(self, wrt: tuple[str, ...], unused: tuple[int, ...] = ()) -> "Dispatcher":
        if (found := self._gradients.get((wrt, unused))) is None:
            graph = differentiate(self.graph, wrt, unused)
            name, defaults = f"{self.signature.name}.grad", self.signature.defaults
            found = Dispatcher(name, graph, defaults, self.planner.fast_math)
            remember(self._gradients, (wrt, unused), found)
        return found

    def run(self, operands: Sequence[Any], options: Options) -> tuple[list[Any], Plan | None, Site]:
        """The results; and the plan, if a repeated call could follow it without a second look."""
        names = self.graph.operands
        read = [read_operand(name, it) for name, it in zip(names, operands, strict=True)]
        outs = [read_out(out) for out in options.outs]
        site = find_site(names, read, outs, options)
        views = [it for it in (*read, *outs) if isinstance(it, View)]
        if any(view.needs_gradient for view in views):
            self._autograd = importlib.import_module("rtckern.runtime.autograd")
            return self._autograd.call(self, operands, options, site), None, site

        results, plan = execute(self.planner, with_host_scalars(read), outs, options, site)
        for out in filter(None, outs):
            out.library.note_write([out.array])
        pairs = zip(options.outs, results, strict=True)
        arrays = [site.library.publish(view) if out is None else out for out, view in pairs]
        is_repeatable = (
            site.library.guard is not None
            and options.stream is None
            and bool(views)
            and all(it.library is site.library and it.device and it.is_direct for it in views)
        )
        return arrays, plan if is_repeatable else None, site

    def _call_latest(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Stands before a fast path for tensors: Dynamo would recompile for each that it saw."""
        if is_tracing():
            return untraced(self._call_latest)(operands, keywords)
        return self._latest(operands, keywords)

    def _look_up(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Takes the fast_path that an equal call has left, if there is one."""
        if is_tracing():
            return untraced(self._look_up)(operands, keywords)
        if len(operands) != self._arity:
            operands = self.signature.bind(operands, keywords)
        try:
            key, outs = _key_and_outs(operands, keywords)
            found = self._fast_paths.get(key)
        except (KeyError, TypeError, RuntimeError):  # new, unhashable, or a tensor without strides
            found = None
        if found is None:
            return self._call_in_full(operands, keywords)
        fast_path, call = found
        if not keywords:
            self._latest, self.call = fast_path, call
        return fast_path(operands, keywords, outs, self._call_declined)

    def _call_declined(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Operands that have left a fast_path need no second look before autograd takes them."""
        if self._autograd and not keywords and self._autograd.is_recording(operands):
            return _unwrapped(self._autograd.FusedKernel.apply(self, {}, *operands))
        return self._call_in_full(operands, keywords)

    def _call_in_full(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        self.signature.refuse_strays(keywords)
        if trace.is_traced(operands):
            return trace.inline(self.graph, operands, keywords)
        options = read_options(keywords, len(self.graph.outputs))
        seeded = self.signature.with_entropy(operands)
        if any(is_instance(it, "dask.array", "Array") for it in (*operands, *options.outs)):
            results = importlib.import_module("rtckern.runtime.lazy").call(self, seeded, options)
        else:
            results, plan, site = self.run(seeded, options)
            if plan is not None:
                self._leave_fast_path(operands, keywords, plan, site)
        return _unwrapped(results)

    def _leave_fast_path(
        self, operands: Sequence[Any], keywords: dict[str, Any], plan: Plan, site: Site
    ) -> None:
        guard = site.library.guard
        assert guard is not None
        for array in (*operands, *_outs(keywords)):
            if library_of(array) is site.library:
                PROBES[type(array)] = guard.probe
        try:
            key, outs = _key_and_outs(operands, keywords)
            hash(key)
        except (KeyError, TypeError):  # such as a seed of None, or a list for a keyword
            return
        routine = self.planner.routine(plan, site.device)
        fast_path = make_fast_path(plan, routine, site, operands, outs, look_up=self._look_up)
        call = self._call_latest if guard.meets_dynamo else fast_path
        remember(self._fast_paths, key, (fast_path, call))


def _unwrapped(results: Sequence[Any]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


def _key_and_outs(
    operands: Sequence[Any], keywords: dict[str, Any]
) -> tuple[Hashable, Sequence[Any]]:
    outs = _outs(keywords)
    key = [PROBES[type(it)](it) for it in (*operands, *outs)]
    if len(keywords) > bool(outs):
        key += [item for item in keywords.items() if item[0] != "out"]
    return tuple(key), outs


def _outs(keywords: dict[str, Any]) -> Sequence[Any]:
    out = keywords.get("out")
    return () if out is None else out if isinstance(out, tuple | list) else (out,)
