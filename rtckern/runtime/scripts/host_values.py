"""Compute a block's numbers on the host: counters, bounds, sizes and conditions."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import BadType, Error
from rtckern.ir.dtypes import as_dtype, as_scalar, scalar_type
from rtckern.ir.graph import Graph, bits_of
from rtckern.ir.lists import Appended
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import CONSTANT, OPERAND
from rtckern.ir.script import UNBOUND, Variable
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.ir.types import Type
from rtckern.ops.core import OPERATOR_OF, SIZE
from rtckern.runtime.libraries import view_of
from rtckern.runtime.view import View
from rtckern.transforms.call_type import CallType
from rtckern.transforms.infer import Inference
from rtckern.transforms.scalars import compute, host_function
from rtckern.util.memo import remember

NUMBERS = bool, int, float, complex, np.generic

Evaluate = Callable[[Sequence[Any]], Sequence[Any]]


class Weak(NamedTuple):
    """A Python number that lies in a 0-d array, as `float(x.sum())` does."""

    array: Any

    @property
    def dtype(self) -> Any:
        return self.array.dtype

    @property
    def shape(self) -> tuple[()]:
        return ()


@dataclass(eq=False)
class StandIn:
    """Takes the place of an array where a script is followed without being run."""

    spec: ArraySpec

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> Any:
        return self.spec.dtype.numpy


def is_array(value: Any) -> bool:
    return hasattr(value, "shape") and not isinstance(value, np.generic)


def without_weak(value: Any) -> Any:
    return value.array if type(value) is Weak else value


def views_of(values: Mapping[Variable, Any]) -> dict[Variable, View]:
    """Return a view of each array among some variables."""
    return {v: view_of(without_weak(x)) for v, x in values.items() if is_array(x)}


def fetched(value: Any) -> Any:
    """Return a value as Python and NumPy have it. For an array on a device, this waits."""
    if type(value) is Appended:
        return Appended([tuple(map(fetched, item)) for item in value.items], value.length)
    if value is UNBOUND:
        raise unbound()
    if not is_array(value):
        return value
    array = without_weak(value)
    try:
        numbers = array.tolist() if array.shape else array.item()
    except (TypeError, AttributeError, RuntimeError) as error:
        if isinstance(error, Error):
            raise
        numbers = None
    if type(numbers) not in (list, bool, int, float, complex):
        raise BadType(
            "it needs an array's value on the host, which a framework's trace or a lazy array does "
            "not have; choose with np.where, loop with rk.while_loop, or make the call outside"
        )
    return numbers if type(value) is Weak else np.array(numbers, as_dtype(array.dtype).numpy)[()]


def unbound(name: str = "a variable") -> UnboundLocalError:
    return UnboundLocalError(f"{name} is read on a path where it has not been assigned")


def type_of_value(value: Any) -> Type:
    if not is_array(value):
        return Type.of_scalar(scalar_type(as_scalar(value)))
    return Type(as_dtype(value.dtype), tuple(map(int, value.shape)), type(value) is Weak)


def inference_for(graph: Graph, values: Sequence[Any]) -> Inference:
    """Return what types a block's nodes, for some values of its inputs."""
    types = dict(zip(graph.operands, map(type_of_value, values), strict=True))
    scalars = [None if is_array(value) else value for value in values]
    return Inference(CallType(types, moves_elements=True), scalars)


def evaluator(graph: Graph, roots: Sequence[Node]) -> Evaluate:
    """Return a function that computes some nodes from the inputs' values."""
    nodes = toposort(roots)
    functions: list[Any] = [_function_of(node) for node in nodes]
    if None in functions:
        return partial(_by_inference, graph, roots, {})
    slots = {node: slot for slot, node in enumerate(nodes)}
    steps = [
        (node, function, [slots[arg] for arg in node.args])
        for node, function in zip(nodes, functions, strict=True)
    ]
    results = [slots[root] for root in roots]

    def evaluate(inputs: Sequence[Any]) -> Sequence[Any]:
        values: list[Any] = []
        for node, function, args in steps:
            given = [values[arg] for arg in args] if args else [inputs]
            values.append(compute(node, function, given))
        return [values[slot] for slot in results]

    return evaluate


def _function_of(node: Node) -> Callable[..., Any] | None:
    """Return how to compute a node from its arguments. One that has none gets the inputs."""
    op, attrs = node.op, node.attrs
    if op is OPERAND:
        return operator.itemgetter(attrs["index"])
    if op is CONSTANT:
        return lambda inputs: attrs["value"]
    if op is SIZE and node.args[0].op is OPERAND and len(attrs["axis"] or ()) == 1:
        return lambda array: array.shape[attrs["axis"][0]]
    if op.expansion is not None or host_function(op, attrs) is None:
        return None
    is_operator = attrs.get("as_operator") and op in OPERATOR_OF
    return OPERATOR_OF[op].function if is_operator else partial(_call_ufunc, op.rule.ufunc)  # type: ignore[union-attr]


def _call_ufunc(ufunc: np.ufunc, *args: Any) -> Any:
    result = ufunc(*args)
    is_weak = not any(isinstance(arg, np.generic) for arg in args)
    return result.item() if is_weak and isinstance(result, np.generic) else result


def _by_inference(
    graph: Graph, roots: Sequence[Node], known: dict[Any, Any], inputs: Sequence[Any]
) -> Any:
    """Compute numbers that follow from the sizes of arrays which are never made."""
    key = tuple(
        (value.dtype, *value.shape) if is_array(value) else bits_of(value) for value in inputs
    )
    if key in known:
        return known[key]
    inference, values = inference_for(graph, inputs), []
    for root in roots:
        type, value = inference.type_of(root), inference.value_of(root)
        values.append(value if type.is_weak else type.dtype.numpy.type(value))
    return remember(known, key, values)
