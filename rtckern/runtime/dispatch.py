"""The one way in for every call of a kernel."""

import importlib
import sys
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from rtckern.arrays.adapters import is_instance, library_of
from rtckern.arrays.view import View
from rtckern.graph import trace
from rtckern.graph.gradient import differentiate
from rtckern.graph.nodes import Graph
from rtckern.runtime.arguments import Options, Signature, read_options
from rtckern.runtime.execute import execute
from rtckern.runtime.memo import remember
from rtckern.runtime.operands import (
    Site,
    find_site,
    is_host_scalar,
    read_operand,
    read_out,
    with_host_scalars,
)
from rtckern.runtime.plan import Plan, Planner
from rtckern.runtime.shortcut import PROBES, Shortcut, make_shortcut

_modules = sys.modules


class Dispatcher:
    def __init__(
        self, name: str, graph: Graph, defaults: Mapping[str, Any], fast_math: bool = False
    ) -> None:
        self.graph = graph
        self.signature = Signature(name, graph.operands, defaults)
        self.planner = Planner(graph, fast_math)
        self._arity = len(graph.operands)
        self._shortcuts: dict[Hashable, Shortcut] = {}
        self._gradients: dict[Hashable, Dispatcher] = {}

    def call(self, operands: Sequence[Any], keywords: dict[str, Any]) -> Any:
        """Takes the shortcut that an equal call has left, if there is one."""
        if "torch._dynamo" in _modules and _modules["torch"].compiler.is_dynamo_compiling():
            # Dynamo cannot follow raw pointers, so it is told to run the call as it is.
            return _modules["torch"].compiler.disable(self.call)(operands, keywords)
        if len(operands) != self._arity:
            operands = self.signature.bind(operands, keywords)
        key: list[Any] = []
        values = []
        outs: Sequence[Any] = ()
        try:
            if keywords:
                key, outs = _split_keywords(keywords)
            for operand in (*operands, *outs) if outs else operands:
                kind, value = PROBES[type(operand)](operand)
                key.append(kind)
                values.append(value)
            shortcut = self._shortcuts[tuple(key)]
        except (KeyError, TypeError, RuntimeError):  # new, unhashable, or a tensor without strides
            pass
        else:
            results = shortcut(values, outs)
            if results is not None:
                return results
        return self._call_in_full(operands, keywords)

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
            autograd = importlib.import_module("rtckern.runtime.autograd")
            return autograd.call(self, operands, options, site), None, site

        results, plan = execute(self.planner, with_host_scalars(read), outs, options, site)
        for out in filter(None, outs):
            out.library.note_write([out.array])
        pairs = zip(options.outs, results, strict=True)
        arrays = [site.library.publish(view) if out is None else out for out, view in pairs]
        is_uniform = views and all(view.library is site.library for view in views)
        is_repeatable = is_uniform and not site.is_host and not any(map(is_host_scalar, views))
        return arrays, plan if is_repeatable and options.stream is None else None, site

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
                self._leave_shortcut(operands, keywords, plan, site)
        return results[0] if len(results) == 1 else tuple(results)

    def _leave_shortcut(
        self, operands: Sequence[Any], keywords: dict[str, Any], plan: Plan, site: Site
    ) -> None:
        key, outs = _split_keywords(keywords) if keywords else ([], ())
        for operand in (*operands, *outs):
            if library_of(operand) is site.library and site.library.probe is not None:
                PROBES[type(operand)] = site.library.probe
            probe = PROBES.get(type(operand))
            key.append(probe(operand)[0] if probe else None)
        is_hashable = not any(
            isinstance(value, list) for name, value in keywords.items() if name != "out"
        )
        if is_hashable and all(kind is not None for kind in key):
            routine = self.planner.routine(plan, site.device)
            shortcut = make_shortcut(plan, routine, site, has_outs=bool(outs))
            remember(self._shortcuts, tuple(key), shortcut)


def _split_keywords(keywords: dict[str, Any]) -> tuple[list[Any], Sequence[Any]]:
    """The start of a shortcut's key, and the `out=` arrays."""
    out = keywords.get("out")
    outs = () if out is None else out if type(out) in (tuple, list) else (out,)
    if out is not None and len(keywords) == 1:
        return [], outs
    return [item for item in keywords.items() if item[0] != "out"], outs
