"""A traced function gets a Tracer in the place of each array or number."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue, NoAttribute
from rtckern.frontend.aliasing import ArgumentCell, Cell, ConstantCell, constant_written
from rtckern.frontend.elementwise import require_elementwise
from rtckern.frontend.host_values import host_array
from rtckern.frontend.ndarray import NumpyMethods, refusing_the_rest
from rtckern.frontend.numpy_calls import (
    call_function,
    call_ufunc,
    numpy_name,
    op_name,
    put_along_axis_arguments,
    ufunc_op_name,
)
from rtckern.frontend.numpy_casts import CastByNumpy
from rtckern.frontend.trace import Trace, current_trace
from rtckern.ir.dtypes import as_dtype, as_scalar
from rtckern.ir.node import Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.operators import EQUALITIES
from rtckern.ir.primitives import ARRAY, HostArray
from rtckern.ir.printer import describe
from rtckern.ir.shapes import check_rank
from rtckern.ir.structure import flatten
from rtckern.ops import BUILTIN
from rtckern.ops.binding import bind_op
from rtckern.ops.core import GETITEM
from rtckern.ops.ufuncs import AT_METHODS, for_keywords
from rtckern.ops.unfusable import WHY_UNFUSABLE
from rtckern.util.pytree import leaves, map_leaves

_NO_TRUTH = (
    "has no truth value, so `if`, `and`, `or`, max() and min() cannot see it; "
    "write rk.where(c, a, b), (a) & (b), (a) | (b), rk.maximum or rk.minimum"
)
_NO_NUMBER = (
    "is not a Python number; call rk.exp(x) or np.exp(x) in place of math.exp(x), "
    "and convert with x.astype(dtype)"
)
NO_ARRAY = (
    "has no data for NumPy to read; leave out np.asarray, convert with x.astype(dtype), index a "
    "constant with rk.take(table, x), and assign to rk.zeros(shape) in place of np.zeros(shape)"
)


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: function(self._pinned(_NO_NUMBER))


def _on_count(function: Callable[..., Any], refusal: str = _NO_NUMBER) -> Callable[..., Any]:
    return lambda self, *args: function(self._pinned(refusal, is_count=True), *args)


def _as_function(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, **keywords: function(*args, **keywords)


@refusing_the_rest("do this outside the fused function")
class Tracer(NumpyMethods):
    """A value in a trace. Sizes and the call's scalars give their values when Python needs them."""

    def __init__(self, trace: Trace, cell: Cell) -> None:
        self._trace = trace
        self._cell = cell

    @property
    def _is_scalar(self) -> bool:
        return self._cell.is_scalar

    @property
    def _node(self) -> Node:
        return self._cell.node

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._trace.type_of(self._node).dtype.numpy

    @property
    def ndim(self) -> int:
        if self._trace.has_views:  # after a squeeze it depends on sizes
            return operator.index(self._call("ndim", (self,), {}))
        return len(self._trace.type_of(self._node).shape)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self._call("size", (self, axis), {}) for axis in range(self.ndim))

    @shape.setter
    def shape(self, shape: Any) -> None:
        if isinstance(self._cell, ArgumentCell):
            raise NoAttribute("an argument's shape cannot be assigned; write x = x.reshape(shape)")
        reshaped = self.reshape(shape)
        if not reshaped._cell.is_view_of(self._cell):
            raise NoAttribute("this shape needs a copy of the array; write x = x.reshape(shape)")
        self._cell = reshaped._cell

    @property
    def size(self) -> Any:
        return self._call("size", (self,), {})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for a number, so that `isinstance(axis, int)` holds for a Python integer."""
        if not (node_type := self._trace.type_of(self._node)).is_host:
            return Tracer
        return (
            node_type.element if isinstance(node_type.element, type) else node_type.dtype.numpy.type
        )

    def __len__(self) -> int:
        if not self.ndim:
            raise BadType(f"{describe(self._node)} is a scalar, so it has no length")
        return operator.index(self.shape[0])

    # So that they are refused by name.
    argsort = _as_function(np.argsort)
    dot = _as_function(np.dot)
    nonzero = _as_function(np.nonzero)
    sort = _as_function(np.sort)

    __bool__ = _on_count(bool, _NO_TRUTH)
    __index__ = _on_count(operator.index)
    __int__ = _on_count(int)
    __float__ = _on_value(float)
    __complex__ = _on_value(complex)
    __hash__ = _on_count(hash)
    __round__ = _on_count(round)
    __trunc__ = _on_count(math.trunc)
    __floor__ = _on_count(math.floor)
    __ceil__ = _on_count(math.ceil)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if dtype is not None and not self._trace.type_of(self._node).is_host:
            return _CastTracer.of(self, dtype)
        return np.asarray(self._pinned(NO_ARRAY), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        has_op = ufunc_op_name(ufunc) is not None
        if has_op and method == "outer" and not keywords:
            return ufunc(self._call("before_axes_of", args, {}), args[1])
        if has_op and method == "at" and ufunc.__name__ in AT_METHODS:
            return _writable(args[0])._write(AT_METHODS[ufunc.__name__], *args[1:])
        if name := ufunc_op_name(ufunc, method):
            return call_ufunc(self, name, method, args, keywords)
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _call_on_numbers(getattr(ufunc, method), name, args, keywords)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, keywords: dict[str, Any]
    ) -> Any:
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        if function is np.result_type:
            return function(
                *(arg._for_promotion() if isinstance(arg, Tracer) else arg for arg in args)
            )
        if function is np.put_along_axis:
            array, key, values = put_along_axis_arguments(args, keywords)
            return _writable(array)._write("with_along_axis", key, values)
        if function is np.where and len(args) == 1:
            function = np.nonzero
        if op_name(function):
            return call_function(self, function, args, keywords)
        return _call_on_numbers(function, numpy_name(function), args, keywords)

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        return self._call("getitem", (self, key), {})

    def __setitem__(self, key: Any, value: Any) -> None:
        # After `x[key] += y`, Python assigns a view to the place that it has just written.
        is_item = isinstance(value, Tracer) and value._node.op is GETITEM
        if not (is_item and value._node is self[key]._node and value._cell.is_view_of(self._cell)):
            self._write("setitem", key, value)

    def __setattr__(self, name: str, value: Any) -> None:
        attribute = getattr(Tracer, name, None)
        if not (name.startswith("_") or (isinstance(attribute, property) and attribute.fset)):
            raise NoAttribute(f"a traced value's {name} cannot be assigned")
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise BadType(f"the traced value {describe(self._node)} has no data to pickle")

    def __repr__(self) -> str:
        return f"<traced {describe(self._node)}>"

    def __format__(self, spec: str) -> str:
        return format(self._pinned(_NO_NUMBER, is_count=True), spec) if spec else repr(self)

    def _call(
        self, name: str, args: tuple[Any, ...], keywords: dict[str, Any], as_operator: bool = False
    ) -> Any:
        op, keywords = for_keywords(BUILTIN[name], keywords)
        out = keywords.pop("out", None)
        result = call_traced(self._trace, op, bind_op(op, args, keywords), as_operator)
        return result if out is None else written_to(out, result)

    def _operate(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in EQUALITIES and (args[1] is None or isinstance(args[1], str | type | np.dtype)):
            return NotImplemented
        return self._call(name, args, {}, as_operator=True)

    def _pinned(self, refusal: str, *, is_count: bool = False) -> Any:
        node = node_of(self._trace, self)
        if not self._trace.type_of(node).is_host:
            raise BadType(f"the traced value {describe(node)} {refusal}")
        return self._trace.pin(node, is_count=is_count)

    def _for_promotion(self) -> Any:
        element = self._trace.type_of(self._node).element
        return element() if isinstance(element, type) else element.numpy

    def _write(self, name: str, *args: Any) -> None:
        assign(self, self._call(name, (self, *args), {})._node)

    def _update(self, name: str, other: Any) -> Any:
        result = self._operate(name, (self, other))
        if self._cell.is_immutable:
            return result
        self._write("in_place", result)
        return self

    def _apply_elementwise(self, function: Any) -> Any:
        argument = self._call("identity", (self,), {})  # the function may write to it
        start, result = argument._node, function(argument)
        if isinstance(result, Tracer):
            require_elementwise(result._node, start)
        return result

    def _in_own_order(self, other: Any) -> Any:
        return self._call("ordered_like", (other, self), {})


class _CastTracer(Tracer, CastByNumpy):  # type: ignore[misc]
    pass


def written_to(out: Any, result: Any) -> Any:
    """Write results to out=, which is an array or a tuple with one for each result."""
    outs, results = (given if type(given) in (tuple, list) else (given,) for given in (out, result))
    if len(outs) != len(results):
        raise BadValue(f"out= has {len(outs)} arrays for {len(results)} results")
    for array, value in zip(outs, results, strict=True):
        if array is not None:
            _writable(array)._write("in_place", value)
    written = tuple(
        value if array is None else array for array, value in zip(outs, results, strict=True)
    )
    return written[0] if len(written) == 1 else written


def call_traced(trace: Trace, op: Op, bound: Mapping[str, Any], as_operator: bool = False) -> Any:
    """Call an op on tracers, numbers and host arrays, and return tracers."""
    if op.kind is Kind.COMPOSITE:
        return _call_nested(trace, op, bound)
    nodes = {
        name: value if name in op.settings else node_of(trace, value)
        for name, value in bound.items()
    }
    result = trace.call_op(op, nodes, as_operator)
    if isinstance(result, tuple):
        return tuple(Tracer(trace, Cell(trace, node)) for node in result)
    first = next(iter(bound.values()), None)
    return Tracer(
        trace, Cell(trace, result, op, [first._cell] if isinstance(first, Tracer) else [])
    )


def _call_nested(trace: Trace, op: Op, bound: Mapping[str, Any]) -> Any:
    values: list[Any] = []
    structure = flatten(tuple(bound.values()), values)
    parts = op.count_parts(bound) if op.count_parts else 0
    args = [node_of(trace, value) for value in values]
    nodes = trace.call_composite(op, structure, args, parts)

    def cell_of(value: Any, node: Node) -> Cell:
        return value._cell if isinstance(value, Tracer) else ConstantCell(trace, node, value)

    is_first_traced = isinstance(next(iter(bound.values())), Tracer)
    sources = list(map(cell_of, values, args)) if is_first_traced else []
    tracers = [Tracer(trace, Cell(trace, node, op, sources)) for node in nodes]
    return tracers if parts else tracers[0]


def assign(array: Any, value: Node) -> None:
    tracer = _writable(array)
    node_of(tracer._trace, tracer)
    tracer._cell.write(value)


def _writable(array: Any) -> Tracer:
    if not isinstance(array, Tracer):
        raise constant_written(array)
    return array


def _call_on_numbers(function: Any, name: str, args: Any, keywords: dict[str, Any]) -> Any:
    """Let NumPy run a function that has no op, which it can if it gets only sizes and scalars."""
    why = WHY_UNFUSABLE.get(name, "rtckern has no such op; rk.list_ops() names those it has")
    refusal = f"is given to {name}, which cannot be fused: {why}"

    def plain(leaf: Any) -> Any:
        return leaf._pinned(refusal) if isinstance(leaf, Tracer) else leaf

    return function(*map_leaves(plain, args), **map_leaves(plain, keywords))


def has_tracer(tree: Any) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in leaves(tree))


def node_of(trace: Trace, value: Any) -> Any:
    """Return the node of a traced value, a number or a host array. None stays None."""
    if isinstance(value, Tracer):
        if value._trace is not trace or current_trace.get() is not trace:
            raise escaped()
        if trace.written and isinstance(root := value._cell.root(), ArgumentCell) and root.name:
            trace.note_read(root.name)
        return value._node
    if value is None:
        return None
    number = as_scalar(value)
    if number is not None:
        return trace.constant(number)
    values = _constant_array(value)
    if not values.ndim:
        return trace.constant(values[()])
    return trace.add(ARRAY, (), {"array": HostArray(values)})


def is_traced(operands: Sequence[Any]) -> bool:
    """Tell whether a call on `operands` belongs to the function that is being traced."""
    if any(isinstance(operand, Tracer) for operand in operands):
        return True
    return current_trace.get() is not None and all(
        operand is None or as_scalar(operand) is not None for operand in operands
    )


def escaped() -> BadType:
    return BadType("a traced value was used outside the function that made it")


def _constant_array(value: Any) -> np.ndarray[Any, Any]:
    kind = type(value).__name__
    is_plain_tensor = getattr(value, "is_cpu", False) and not value.requires_grad
    if not (is_plain_tensor or isinstance(value, np.ndarray | list | tuple | range)):
        what = "a device array" if hasattr(value, "__dlpack__") else "neither an array nor a number"
        what = "tracked by autograd" if getattr(value, "requires_grad", False) else what
        raise BadType(
            f"a fused function met a {kind} that is not one of its operands, and is {what}; "
            "only numbers and NumPy's arrays can be constants, so make it a parameter"
        )
    values = host_array(value)
    as_dtype(values.dtype)
    check_rank(values.shape)
    return values
