"""The state of a pickled kernel: its graph or, if it is traced when called, its function."""

import itertools
import sys
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

from rtckern.errors import BadType, BadValue
from rtckern.frontend.definition import (
    Arg,
    Definition,
    Emitted,
    FunctionDefinition,
    GradientDefinition,
    GraphDefinition,
)
from rtckern.frontend.trace import Static, Trace
from rtckern.ir.encoding import GRAPH_VERSION, decode_graph, encode_graph
from rtckern.ir.graph import Graph
from rtckern.pickling.migration import load_version_1, op_of_version_2
from rtckern.runtime.call import is_static

_MOST_DEFAULTS = 6  # with more, a pickle has only the graph that leaves them all out


def dump_definition(definition: Definition) -> dict[str, Any]:
    gradients: list[tuple[tuple[str, ...], int]] = []
    primal = definition
    while isinstance(primal, GradientDefinition):
        gradients.insert(0, (primal.wrt, primal.outputs))
        primal = primal.primal
    if isinstance(primal, FunctionDefinition) and (not primal.graph or _has_other_graphs(primal)):
        _name_by_decorator(primal.function)
        return {
            "graph": {"version": GRAPH_VERSION},
            "function": primal.function,
            "gradients": gradients,
        }
    assert definition.graph is not None
    return {
        "name": definition.name,
        "graph": encode_graph(definition.graph),
        "defaults": dict(definition.defaults),
        "origin": definition.origin if definition.upstream_count else None,
        "variants": [(names, encode_graph(it)) for names, it in _variants(definition).items()],
    }


def load_definition(state: dict[str, Any]) -> Definition:
    data = state["graph"]
    if data["version"] > GRAPH_VERSION:
        raise BadValue("this kernel was pickled by a newer rtckern; upgrade to load it")
    if "function" in state:
        definition: Definition = FunctionDefinition(state["function"])
        for wrt, outputs in state["gradients"]:
            definition = GradientDefinition(definition, wrt, outputs)
        return definition
    graph = load_version_1(data) if data["version"] == 1 else decode_graph(data, op_of_version_2)
    whole = GraphDefinition(state["name"], graph, state["defaults"], origin=state.get("origin"))
    variants = {names: decode_graph(it, op_of_version_2) for names, it in state.get("variants", ())}
    return _WithVariants(whole, variants) if variants else whole


class _WithVariants(Definition):
    """A function's graph, and the graphs for leaving out parameters such as `bias=None`."""

    takes_statics = True

    def __init__(self, whole: GraphDefinition, variants: Mapping[tuple[str, ...], Graph]) -> None:
        self.name, self.operands, self.defaults = whole.name, whole.operands, whole.defaults
        self.graph, self.upstream_count = whole.graph, whole.upstream_count
        self._whole, self._variants = whole, variants

    @property
    def origin(self) -> Hashable:
        return self._whole.origin

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        named = zip(self.operands, args, strict=True)
        statics = {name: it for name, it in named if isinstance(it, Static)}
        if not statics:
            return self._whole.emit(trace, args)
        are_defaults = all(
            name in self.defaults and it == Static(self.defaults[name])
            for name, it in statics.items()
        )
        if not (are_defaults and tuple(statics) in self._variants):
            raise BadType(
                f"{self.name} was pickled without its function, so it cannot be traced for this "
                f"{', '.join(statics)}; define it with def, at the top of a module"
            )
        return GraphDefinition(self.name, self._variants[tuple(statics)]).emit(trace, args)


def _variants(definition: Definition) -> dict[tuple[str, ...], Graph]:
    """Trace a function that pickle cannot name for each choice of defaults that are no numbers."""
    names = _static_defaults(definition)
    sizes = range(1, len(names) + 1) if len(names) <= _MOST_DEFAULTS else [len(names)]
    variants = {}
    for chosen in (it for size in sizes for it in itertools.combinations(names, size)):
        with suppress(Exception):  # the function may well refuse this choice
            statics = {name: Static(definition.defaults[name]) for name in chosen}
            if graph := definition.trace_without_call(statics):
                variants[chosen] = graph
    return variants


def _static_defaults(definition: Definition) -> list[str]:
    defaults = definition.defaults.items()
    return [name for name, value in defaults if name != "seed" and is_static(definition, value)]


def _has_other_graphs(definition: FunctionDefinition) -> bool:
    """Whether a default such as `bias=None` needs the function, and pickle can name that."""
    has_name = "<" not in getattr(definition.function, "__qualname__", "<")
    return has_name and bool(_static_defaults(definition))


def _name_by_decorator(function: Any) -> None:
    """Pickle finds a function by its name. After `@fuse` that is the kernel's, which has it."""
    path = getattr(function, "__qualname__", "").split(".")
    module = sys.modules.get(getattr(function, "__module__", ""))
    owner = reduce(lambda scope, name: getattr(scope, name, None), path, module)
    is_decorated = getattr(owner, "__wrapped__", None) is function
    if is_decorated:
        function.__qualname__ += ".__wrapped__"
