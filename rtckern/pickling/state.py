"""The state of a pickled kernel: its graph, its text or its function, and any gradients taken."""

from typing import Any

from rtckern.errors import BadValue
from rtckern.frontend.definition import Definition, GraphDefinition
from rtckern.frontend.function import FunctionDefinition
from rtckern.frontend.gradient import GradientDefinition
from rtckern.frontend.parse import TextDefinition, parse
from rtckern.ir.encoding import decode_graph, encode_graph
from rtckern.ops import PUBLIC
from rtckern.ops.stored import decode_value, encode_value
from rtckern.pickling.functions import PickledFunction
from rtckern.pickling.migration import GraphWithVariants, load_version_1, op_of_version_2

PICKLE_VERSION = 3


def dump_definition(definition: Definition) -> dict[str, Any]:
    if definition.graph:
        variants = definition.variants if isinstance(definition, GraphWithVariants) else {}
        return {
            "name": definition.name,
            "graph": encode_graph(definition.graph) | {"version": PICKLE_VERSION},
            "defaults": dict(definition.defaults),
            "origin": definition.origin if definition.upstream_count else None,
            "variants": [(names, encode_graph(graph)) for names, graph in variants.items()],
        }
    gradients: list[tuple[tuple[str, ...], int]] = []
    while isinstance(definition, GradientDefinition):
        gradients.insert(0, (definition.wrt, definition.outputs))
        definition = definition.primal
    state: dict[str, Any] = {"graph": {"version": PICKLE_VERSION}, "gradients": gradients}
    if isinstance(definition, TextDefinition):
        user_ops = {name: encode_value(op) for name, op in definition.user_ops.items()}
        return state | {"text": definition.source, "args": definition.operands, "ops": user_ops}
    assert isinstance(definition, FunctionDefinition)
    return state | {"function": PickledFunction(definition.function), "origin": definition.origin}


def load_definition(state: dict[str, Any]) -> Definition:
    data = state["graph"]
    if data["version"] > PICKLE_VERSION:
        raise BadValue("this kernel was pickled by a newer rtckern; upgrade to load it")
    if "gradients" in state:
        definition = _load_python(state)
        for wrt, outputs in state["gradients"]:
            definition = GradientDefinition(definition, wrt, outputs)
        return definition
    graph = load_version_1(data) if data["version"] == 1 else decode_graph(data, op_of_version_2)
    whole = GraphDefinition(state["name"], graph, state["defaults"], origin=state.get("origin"))
    variants = {
        names: decode_graph(variant, op_of_version_2)
        for names, variant in state.get("variants", ())
    }
    return GraphWithVariants(whole, variants) if variants else whole


def _load_python(state: dict[str, Any]) -> Definition:
    if "text" in state:
        user_ops = {name: decode_value(op) for name, op in state["ops"].items()}
        return parse(state["text"], state["args"], PUBLIC | user_ops)
    return FunctionDefinition(state["function"], state.get("origin"))
