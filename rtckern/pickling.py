"""The state of a pickled kernel: its graph or, if it is traced when called, its function."""

import sys
from functools import reduce
from typing import Any

from rtckern.errors import BadValue
from rtckern.frontend.definition import (
    Definition,
    FunctionDefinition,
    GradientDefinition,
    GraphDefinition,
)
from rtckern.ir.storage import VERSION, dump_graph, load_graph
from rtckern.migration import STORED_OPS, load_version_1
from rtckern.runtime.call import is_static


def dump_definition(definition: Definition) -> dict[str, Any]:
    gradients: list[tuple[tuple[str, ...], int]] = []
    primal = definition
    while isinstance(primal, GradientDefinition):
        gradients.insert(0, (primal.wrt, primal.outputs))
        primal = primal.primal
    if isinstance(primal, FunctionDefinition) and (not primal.graph or _has_other_graphs(primal)):
        _name_by_decorator(primal.function)
        return {"graph": {"version": VERSION}, "function": primal.function, "gradients": gradients}
    assert definition.graph is not None
    return {
        "name": definition.name,
        "graph": dump_graph(definition.graph),
        "defaults": dict(definition.defaults),
        "origin": definition.origin if definition.upstream_count else None,
    }


def load_definition(state: dict[str, Any]) -> Definition:
    data = state["graph"]
    if data["version"] > VERSION:
        raise BadValue("this kernel was pickled by a newer rtckern; upgrade to load it")
    if "function" in state:
        definition: Definition = FunctionDefinition(state["function"])
        for wrt, outputs in state["gradients"]:
            definition = GradientDefinition(definition, wrt, outputs)
        return definition
    graph = load_version_1(data) if data["version"] == 1 else load_graph(data, STORED_OPS)
    return GraphDefinition(state["name"], graph, state["defaults"], origin=state.get("origin"))


def _has_other_graphs(definition: FunctionDefinition) -> bool:
    """Whether a default such as `bias=None` needs the function, and pickle can name that."""
    defaults = (value for name, value in definition.defaults.items() if name != "seed")
    has_name = "<" not in getattr(definition.function, "__qualname__", "<")
    return has_name and any(is_static(definition, value) for value in defaults)


def _name_by_decorator(function: Any) -> None:
    """Pickle finds a function by its name. After `@fuse` that is the kernel's, which has it."""
    path = getattr(function, "__qualname__", "").split(".")
    module = sys.modules.get(getattr(function, "__module__", ""))
    owner = reduce(lambda scope, name: getattr(scope, name, None), path, module)
    is_decorated = getattr(owner, "__wrapped__", None) is function
    if is_decorated:
        function.__qualname__ += ".__wrapped__"
