"""A graph as plain data: the stored form of a pickled kernel.

Version 1 names ops, the internal ones included, by their names in the op table. So an op that has
been released keeps its name and its operands.
"""

import dataclasses
from typing import Any

import numpy as np

from rtckern.dtypes import as_dtype
from rtckern.errors import BadValue
from rtckern.graph.nodes import CONSTANT, OPERAND, Check, Graph, Node
from rtckern.ops import BUILTIN
from rtckern.ops.custom import custom_op
from rtckern.ops.record import Custom, Op

VERSION = 1
_LEAVES = {op.name: op for op in (OPERAND, CONSTANT)}


def dump_graph(graph: Graph) -> dict[str, Any]:
    return {
        "version": VERSION,
        "operands": graph.operands,
        "nodes": [_dump_node(node) for node in graph.nodes],
        "outputs": graph.outputs,
        "checks": [tuple(check) for check in graph.checks],
        "framing": graph.framing,
        "is_gradient": graph.is_gradient,
    }


def load_graph(data: dict[str, Any]) -> Graph:
    if data["version"] > VERSION:
        raise BadValue("this kernel was pickled by a newer rtckern; upgrade to load it")
    return Graph(
        operands=data["operands"],
        nodes=tuple(_load_node(*row) for row in data["nodes"]),
        outputs=data["outputs"],
        checks=tuple(Check(*check) for check in data["checks"]),
        framing=data["framing"],
        is_gradient=data["is_gradient"],
    )


def _dump_node(node: Node) -> tuple[Any, ...]:
    op = dataclasses.asdict(node.op.custom) if node.op.custom else node.op.name
    value = node.value
    if isinstance(value, np.generic):
        value = value.dtype.name, value.item()
    dtype = node.dtype.name if node.dtype else None
    return op, node.args, value, dtype, node.axis, node.keepdims, node.as_operator


def _load_node(op: Any, args: Any, value: Any, dtype: str | None, *settings: Any) -> Node:
    if isinstance(value, tuple):
        value = as_dtype(value[0]).numpy.type(value[1])
    return Node(_load_op(op), args, value, as_dtype(dtype) if dtype else None, *settings)


def _load_op(stored: str | dict[str, Any]) -> Op:
    if isinstance(stored, dict):
        return custom_op(Custom(**stored))
    op = _LEAVES.get(stored) or BUILTIN.get(stored)
    if op is None:
        raise BadValue(f"this kernel uses the op {stored!r} of a newer rtckern; upgrade to load it")
    return op
