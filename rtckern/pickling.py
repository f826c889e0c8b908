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


def dump_definition(definition: Definition) -> dict[str, Any]:
    if definition.graph:
        return {
            "name": definition.name,
            "graph": dump_graph(definition.graph),
            "defaults": dict(definition.defaults),
            "origin": definition.origin if definition.upstream_count else None,
        }
    gradients: list[tuple[tuple[str, ...], int]] = []
    while isinstance(definition, GradientDefinition):
        gradients.insert(0, (definition.wrt, definition.outputs))
        definition = definition.primal
    assert isinstance(definition, FunctionDefinition)
    _name_by_decorator(definition.function)
    return {"graph": {"version": VERSION}, "function": definition.function, "gradients": gradients}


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


def _name_by_decorator(function: Any) -> None:
    """Pickle finds a function by its name. After `@fuse` that is the kernel's, which has it."""
    path = getattr(function, "__qualname__", "").split(".")
    module = sys.modules.get(getattr(function, "__module__", ""))
    owner = reduce(lambda scope, name: getattr(scope, name, None), path, module)
    is_decorated = getattr(owner, "__wrapped__", None) is function
    if is_decorated:
        function.__qualname__ += ".__wrapped__"
