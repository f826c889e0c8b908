"""torch's symbolic sizes: their example values, and the shapes of a call's results in them.

Inference runs on traced numbers that stand for the symbols. The trace's arithmetic is then done on
the symbols themselves, and its guards become torch's.
"""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from rtckern.errors import BadValue
from rtckern.ir.graph import Graph
from rtckern.ir.primitives import GUARD
from rtckern.ir.replay import Guard, guards_of
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.ir.sizes import Atom, SizeTrace, TracedNumber, simplest, untraced
from rtckern.runtime.call import Request
from rtckern.runtime.graphs import call_type_of
from rtckern.transforms.infer import Inference

SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
_UNKNOWN_SIZE = 64  # the example for a symbol that comes from data
_SYMBOLIC = operator.mul, operator.floordiv, operator.mod


def example_value(value: Any) -> Any:
    """Return a symbol's value in this call. That leaves no guard."""
    if not isinstance(value, SYMBOLS):
        return value
    node = value.node
    if node.hint is not None:
        return node.pytype(node.hint)
    known = node.expr.xreplace(node.shape_env.backed_var_to_val)
    ranges = {symbol: node.shape_env.var_to_range[symbol] for symbol in known.free_symbols}
    examples = {
        symbol: min(max(_UNKNOWN_SIZE, bounds.lower), bounds.upper)
        for symbol, bounds in ranges.items()
    }
    example = node.pytype(known.subs(examples))
    # A size of 0 or 1 would broadcast, or be dropped, and the real one may be larger.
    return 2 if isinstance(value, torch.SymInt) and example in (0, 1) else example


def pinned(value: Any) -> Any:
    """Return a symbol's value. torch's graph then holds only for that value."""
    if not isinstance(value, SYMBOLS):
        return value
    example, known = example_value(value), value.node.pytype(value)
    if known != example:
        raise BadValue(f"the function needs {value}, which comes from data")
    return known


def result_shapes(graph: Graph, request: Request, operands: Sequence[Any]) -> list[list[Any]]:
    """Return the shapes of a graph's outputs. `request` describes the operands' example sizes."""
    sizes = [
        operand.shape if isinstance(operand, torch.Tensor) else [operand] for operand in operands
    ]
    symbols = {
        size.node.expr: size for shape in sizes for size in shape if isinstance(size, torch.SymInt)
    }
    trace = SizeTrace(list(map(example_value, symbols.values())), shapes_only=True)
    inputs = dict(zip(symbols, trace.inputs, strict=True))

    def traced(size: Any) -> Any:
        return inputs[size.node.expr] if isinstance(size, torch.SymInt) else example_value(size)

    specs = [
        spec._replace(shape=tuple(map(traced, shape))) if isinstance(spec, ArraySpec) else spec
        for spec, shape in zip(request.operands, sizes, strict=True)
    ]
    values = [
        None if isinstance(operand, torch.Tensor) else traced(operand) for operand in operands
    ]
    call = call_type_of(graph.operands, request._replace(operands=tuple(specs)), graph)
    shapes = _infer_shapes(graph, Inference(call, values))
    evaluator = _Evaluator(trace, list(symbols.values()))
    for guard in guards_of(trace):
        evaluator.require(guard)
    # torch takes a symbol to be neither 0 nor 1.
    return [
        [
            pinned(size) if example_value(size) in (0, 1) else size
            for size in map(evaluator.of, shape)
        ]
        for shape in shapes
    ]


def _infer_shapes(graph: Graph, inference: Inference) -> list[Shape]:
    inference.domain = inference.typed(graph.domain)
    for guard in (node for node in graph.assertions if node.op is GUARD):
        untraced(inference.value_of(guard.args[0]))
    return [inference.filled(inference.typed(output)).type.shape for output in graph.outputs]


class _Evaluator:
    def __init__(self, trace: SizeTrace, symbols: Sequence[Any]) -> None:
        atoms = (number.atom for number in trace.inputs)
        self._values: dict[Atom, Any] = dict(zip(atoms, symbols, strict=True))

    def of(self, number: Any) -> Any:
        return self._as_traced(simplest(number))

    def require(self, guard: Guard) -> None:
        value, (low, high) = self._atom(guard.atom), guard.bounds
        if guard.atom.is_pinned:
            pinned(value)
        elif low == high:
            torch._check(value == low)
        elif not ((low == -math.inf or value >= low) and (high == math.inf or value <= high)):
            raise BadValue(f"the function needs to know {value}, which comes from data")

    def _as_traced(self, number: Any) -> Any:
        if type(number) is not TracedNumber:
            return number
        value = self._atom(number.atom)
        value = value if number.factor == 1 else number.factor * value
        return value + number.offset if number.offset else value

    def _atom(self, atom: Atom) -> Any:
        if atom not in self._values:
            if atom.function is None:
                value = sum(self._as_traced(TracedNumber(*term)) for term in atom.terms)
            else:
                args = map(self._as_traced, atom.args)
                value = atom.function(*(args if atom.function in _SYMBOLIC else map(pinned, args)))
            self._values[atom] = value
        return self._values[atom]
