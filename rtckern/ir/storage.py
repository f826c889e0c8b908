"""Nodes as plain data: the stored form of a graph.

Ops are stored by name, the internal ones included. So an op that has been released keeps its name,
its operands and its attributes, or the migration takes it over.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rtckern.dtypes import DTYPES, STRUCTS, DType
from rtckern.errors import BadValue
from rtckern.ir.graph import Graph
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import PRIMITIVES, HostArray
from rtckern.ir.types import Type
from rtckern.ir.verifier import verify
from rtckern.ops import BUILTIN
from rtckern.ops.custom import custom_op
from rtckern.ops.record import Custom, Op

VERSION = 2
OPS = {**BUILTIN, **PRIMITIVES}
_DTYPES = DTYPES | STRUCTS

Row = tuple[Any, tuple[int, ...], dict[str, Any], str | None]  # op, args, attrs, dtype


def dump_graph(graph: Graph) -> dict[str, Any]:
    rows, numbers = dump_nodes([graph.frame, *graph.assertions, *graph.roots])
    return {
        "version": VERSION,
        "operands": graph.operands,
        "nodes": rows,
        "outputs": [numbers[node] for node in graph.outputs],
        "assertions": [numbers[node] for node in graph.assertions],
        "frame": numbers[graph.frame],
        "writes": [(name, numbers[node]) for name, node in graph.writes],
        "apart": graph.apart,
    }


def load_graph(data: dict[str, Any], ops: Mapping[str, Op] = OPS) -> Graph:
    nodes = load_nodes(data["nodes"], ops)
    verify(nodes)
    outputs, assertions = (tuple(nodes[n] for n in data[key]) for key in ("outputs", "assertions"))
    writes = tuple((name, nodes[number]) for name, number in data.get("writes", ()))
    frame, apart = nodes[data["frame"]], data.get("apart", ())
    return Graph(data["operands"], outputs, assertions, frame, writes, apart)


def dump_nodes(roots: Sequence[Node]) -> tuple[list[Row], dict[Node, int]]:
    """The rows, and the number of each node's. Of a type, only the dtype is kept."""
    numbers = {node: number for number, node in enumerate(toposort(roots))}
    rows: list[Row] = [
        (
            dump_op(node.op),
            tuple(numbers[arg] for arg in node.args),
            {name: dump_attribute(value) for name, value in node.attrs.items()},
            node.type.dtype.name if node.type else None,
        )
        for node in numbers
    ]
    return rows, numbers


def load_nodes(rows: Sequence[Row], ops: Mapping[str, Op] = OPS) -> list[Node]:
    nodes: list[Node] = []
    for op, args, stored, dtype in rows:
        attrs = {name: load_attribute(value) for name, value in stored.items()}
        type = Type(_DTYPES[dtype]) if dtype else None
        nodes.append(Node(load_op(op, ops), tuple(nodes[arg] for arg in args), attrs, type))
    return nodes


def dump_op(op: Op) -> str | dict[str, Any]:
    return dataclasses.asdict(op.custom) if op.custom else op.name


def load_op(stored: str | dict[str, Any], ops: Mapping[str, Op] = OPS) -> Op:
    if isinstance(stored, dict):
        return custom_op(Custom(**stored))
    if stored not in ops:
        raise BadValue(f"this kernel uses the op {stored!r} of a newer rtckern; upgrade to load it")
    return ops[stored]


def dump_attribute(value: Any) -> Any:
    """What is not plain data becomes a list that begins with its kind."""
    match value:
        case DType():
            return ["dtype", value.name]
        case np.generic():
            return ["scalar", value.dtype.name, value.item()]
        case HostArray(values=values):
            return ["array", values.dtype.name, values.shape, values.tobytes()]
        case tuple([Op(), *_]):
            return ["ops", *map(dump_op, value)]
    return value


def load_attribute(stored: Any) -> Any:
    match stored:
        case list(["dtype", name]):
            return _DTYPES[name]
        case list(["scalar", name, item]):
            return DTYPES[name].numpy.type(item)
        case list(["array", name, shape, data]):
            return HostArray(np.frombuffer(data, DTYPES[name].numpy).reshape(shape))
        case list(["ops", *ops]):
            return tuple(map(load_op, ops))
    return stored
