"""A traced function gets a Tracer in the place of each array or number."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np

from rtckern.errors import BadType, BadValue, NoAttribute, NotIterable, NoTruthValue
from rtckern.frontend import masks
from rtckern.frontend.aliasing import ArgumentCell, Cell, ConstantCell, nodes_of, refuse_write
from rtckern.frontend.elementwise import require_elementwise
from rtckern.frontend.flat import FlatIterator
from rtckern.frontend.host_calls import on_host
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
from rtckern.frontend.script.variation import Facet
from rtckern.frontend.trace import Trace, current_trace
from rtckern.ir.dtypes import as_dtype, as_scalar
from rtckern.ir.node import Node
from rtckern.ir.op import Kind, Op
from rtckern.ir.operators import EQUALITIES
from rtckern.ir.primitives import ARRAY, IS_VIEW, HostArray
from rtckern.ir.printer import describe
from rtckern.ir.shapes import check_rank
from rtckern.ir.structure import flatten
from rtckern.ir.types import Type
from rtckern.ops import BUILTIN
from rtckern.ops.binding import bind_op
from rtckern.ops.core import GETITEM, NDIM
from rtckern.ops.ufuncs import AT_METHODS, for_keywords
from rtckern.ops.unfusable import WHY_UNFUSABLE
from rtckern.util.pytree import leaves, map_leaves

# NumPy's functions that are written in others. Each may decline by returning NotImplemented.
# SciPy's are here under their names, such as "scipy.fft.fft", so that SciPy need not be imported.
LIBRARY: dict[Callable[..., Any] | str, Callable[..., Any]] = {}

_NO_TRUTH = (
    "has no truth value here. A branch needs the function's source, and cannot be in a generator "
    "or in a call that is one graph; write rk.where(c, a, b), (a) & (b), (a) | (b), rk.maximum or "
    "rk.minimum"
)
_NO_NUMBER = (
    "is on the device, but is needed here as a Python number; use NumPy's functions on it, as in "
    "np.exp(x), and convert with x.astype(dtype)"
)
NO_ARRAY = (
    "has no data for a library's own code to read; call that outside the function, or use one of "
    "the functions that the op reference lists"
)
_DIVISIONS = "div", "floor_divide", "mod"
_MOST_UNPACKED = 4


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
    def _type(self) -> Type:
        """Return its dtype and its rank, which may be only examples."""
        return self._trace.type_of(masks.stand_in(self._cell))

    @property
    def _is_known(self) -> bool:
        """Tell whether Python can have its value."""
        return self._trace.is_known(masks.stand_in(self._cell))

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._trace.type_of(masks.stand_in(self._cell), Facet.DTYPE).dtype.numpy

    @property
    def ndim(self) -> int:
        trace, node = self._trace, masks.stand_in(self._cell)
        rank = len(trace.type_of(node, Facet.RANK).shape)
        # After a squeeze it depends on sizes.
        return trace.pin(trace.add(NDIM, (node,)), is_count=True) if trace.has_squeezes else rank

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

    @property
    def strides(self) -> tuple[int, ...]:
        trace, node = self._trace, self._cell.example
        each = (trace.add(IS_VIEW, (node,), {"axis": axis}) for axis in range(self.ndim))
        return tuple(trace.pin(stride, is_count=True) for stride in each)

    @property
    def flags(self) -> Any:
        def is_dense(array: "Tracer") -> bool:
            step = array.itemsize
            for size, stride in zip(array.shape[::-1], array.strides[::-1], strict=True):
                if size != 1 and stride != step:
                    return bool(array.size == 0)
                step = step * size
            return True

        is_c, is_f = is_dense(self), is_dense(self.T)
        return SimpleNamespace(
            c_contiguous=is_c, contiguous=is_c, f_contiguous=is_f, fnc=is_f and not is_c
        )

    @property
    def flat(self) -> FlatIterator:
        return FlatIterator(self)

    @flat.setter
    def flat(self, values: Any) -> None:
        FlatIterator(self)[:] = values

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Pass for the real value, so that `isinstance` answers as it would for that."""
        cell, type = self._cell, self._type
        if type.shape or not cell.is_scalar:
            return np.ndarray
        is_python = type.is_weak and (type.is_host or cell.is_python_number)
        return type.element if is_python else type.dtype.numpy.type  # type: ignore[return-value]

    def __len__(self) -> int:
        length, trace = self._length(), self._trace
        if trace.variation(length._node) and trace.flow:
            # A few values are most often unpacked, so they are taken to stay that few.
            count = trace.call_info.value_of(length._node)
            if 1 < count <= _MOST_UNPACKED:
                error = ValueError(f"an array's length changed from {count}, but Python needs it")
                trace.flow.require(length == count, error)
                return count
        return operator.index(length)

    # So that they go where NumPy's functions do, and are refused by name if those are.
    choose = _as_function(np.choose)
    nonzero = _as_function(np.nonzero)
    put = _as_function(np.put)
    trace = _as_function(np.trace)

    def compress(self, condition: Any, axis: Any = None) -> Any:
        return np.compress(condition, self, axis)

    def item(self, *index: Any) -> Any:
        value = (
            self.flat[index[0]] if len(index) == 1 else self[index] if index else self.reshape(())
        )
        return self._trace.flow.as_python_number(value)

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.ndim else self.item()

    def bit_count(self) -> Any:
        return self._trace.flow.ask_number(self, "bit_count")

    def bit_length(self) -> Any:
        return self._trace.flow.ask_number(self, "bit_length")

    def is_integer(self) -> Any:
        return self._trace.flow.ask_number(self, "is_integer")

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np.empty(0).__array_namespace__(api_version=api_version)  # type: ignore[arg-type]

    device = "cpu"  # what NumPy's arrays say, and all that its functions take

    def __bool__(self) -> bool:
        self._require_one_element()
        return bool(self._pinned(_NO_TRUTH, is_count=True))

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
            if not keywords and _are_python_numbers(args):
                return _ufunc_of_numbers(ufunc, name, method, args)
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
        if function in LIBRARY:
            result = LIBRARY[function](*args, **keywords)
            if result is not NotImplemented:
                return result
        if op_name(function):
            return call_function(self, function, args, keywords)
        return _call_on_numbers(function, numpy_name(function), args, keywords)

    def __iter__(self) -> Iterator[Any]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, key: Any) -> Any:
        key = self._closed(key, is_key=True)
        picked = masks.indexed(self, key)
        return self._call("getitem", (self, key), {}) if picked is None else picked

    def __setitem__(self, key: Any, value: Any) -> None:
        key, value = self._closed(key, is_key=True), self._closed(value)
        if masks.assigned(self, key, value):
            return
        # After `x[key] += y`, Python assigns a view to the place that it has just written.
        is_item = (
            isinstance(value, Tracer) and value._node.op is GETITEM and not masks.has_mask(key)
        )
        if not (is_item and value._node is self[key]._node and value._cell.is_view_of(self._cell)):
            self._write("setitem", key, value)

    def __setattr__(self, name: str, value: Any) -> None:
        attribute = getattr(Tracer, name, None)
        if not (name.startswith("_") or (isinstance(attribute, property) and attribute.fset)):
            error = NoAttribute(f"a traced value's {name} cannot be assigned")
            error.obj, error.name = self, name
            raise error
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise BadType(f"the traced value {describe(self._node)} has no data to pickle")

    def __repr__(self) -> str:
        if self._trace.flow and self._is_known and current_trace.get() is self._trace:
            return repr(self._pinned(_NO_NUMBER, is_count=True))
        return f"<traced {describe(masks.stand_in(self._cell))}>"

    def __str__(self) -> str:
        return format(self, "")

    def __format__(self, spec: str) -> str:
        if self._is_known:
            return format(self._pinned(_NO_NUMBER, is_count=True), spec)
        flow = self._trace.flow
        return flow.texts.of(lambda value: format(value, spec), [self]) if flow else repr(self)

    def _wrap(self, cell: Cell) -> "Tracer":
        return Tracer(self._trace, cell)

    def _closed(self, value: Any, *, is_key: bool = False) -> Any:
        trace = self._trace
        return trace.flow.with_lists_closed(value, is_key) if trace.has_open_lists else value

    def _length(self) -> "Tracer":
        if not self.ndim:
            raise NotIterable(f"{describe(self._node)} is a scalar, so it has no length")
        return self._call("size", (self, 0), {})

    def _require_one_element(self) -> None:
        trace, node = self._trace, masks.stand_in(self._cell)
        shape = trace.type_of(node).shape
        if shape and math.prod(shape) != 1 and not trace.variation(node).only(Facet.SHAPE):
            raise NoTruthValue(
                f"the array {describe(node)} has no truth value; test its .any() or .all(), or "
                "choose for each element with rk.where(c, a, b), rk.maximum or rk.minimum"
            )

    def _call(
        self, name: str, args: tuple[Any, ...], keywords: dict[str, Any], as_operator: bool = False
    ) -> Any:
        op, keywords = for_keywords(BUILTIN[name], keywords)
        args = self._closed(args)
        out = keywords.pop("out", None)
        result = call_traced(self._trace, op, bind_op(op, args, keywords), as_operator)
        return result if out is None else written_to(out, result)

    def _operate(self, name: str, args: tuple[Any, ...]) -> Any:
        if name in EQUALITIES and (args[1] is None or isinstance(args[1], str | type | np.dtype)):
            return NotImplemented
        has_sequence = not {list, tuple, str}.isdisjoint(map(type, args))
        if name == "mul" and has_sequence and self.__class__ is int:  # as in [0] * n
            return operator.mul(*(operator.index(arg) if arg is self else arg for arg in args))
        if not _are_python_numbers(args):
            return self._call(name, args, {}, as_operator=True)
        divisor = args[-1]
        if name in _DIVISIONS and isinstance(divisor, Tracer) and not divisor._type.is_host:
            self._trace.flow.require(divisor != 0, ZeroDivisionError("division by zero"))
        result = self._call(name, args, {}, as_operator=True)
        if name == "power" and not result._type.is_host and result.dtype.kind == "f":
            is_real = (result == result) | (args[0] != args[0]) | (args[1] != args[1])
            error = ValueError("a power of a negative float would be complex; use np.power")
            self._trace.flow.require(is_real, error)
        if isinstance(result, Tracer):
            result._cell.is_python_number = True
        return result

    def _pinned(self, refusal: str, *, is_count: bool = False) -> Any:
        node = node_of(self._trace, self)
        if not self._trace.type_of(node).is_host:
            self._trace.leave_to_numpy(node)
            raise BadType(f"the traced value {describe(node)} {refusal}")
        return self._trace.pin(node, is_count=is_count)

    def _for_promotion(self) -> Any:
        element = self._trace.type_of(masks.stand_in(self._cell), Facet.DTYPE).element
        return element() if isinstance(element, type) else element.numpy

    def _write(self, name: str, *args: Any) -> None:
        op = BUILTIN[name]
        assign(self, _call_on_nodes(self._trace, op, bind_op(op, (self, *args), {}))._node)

    def _update(self, name: str, other: Any) -> Any:
        result = self._operate(name, (self, other))
        if self._cell.is_immutable:
            return result
        if not masks.updated(self, result):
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


class _CastTracer(Tracer, CastByNumpy):  # type: ignore[misc, override]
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
    if trace.has_selections:
        result = masks.applied(op, bound, partial(call_traced, trace, op, as_operator=as_operator))
        if result is not None:
            return result
    return _call_on_nodes(trace, op, bound, as_operator)


def _call_on_nodes(
    trace: Trace, op: Op, bound: Mapping[str, Any], as_operator: bool = False
) -> Any:
    if op.kind is Kind.COMPOSITE:
        return _call_nested(trace, op, bound)
    names = [name for name in bound if name not in op.settings]
    given = nodes_of_values(trace, [bound[name] for name in names])
    nodes = {**bound, **dict(zip(names, given, strict=True))}
    result = trace.call_op(op, nodes, as_operator)
    if isinstance(result, tuple):
        return tuple(Tracer(trace, Cell(trace, node)) for node in result)
    first = next(iter(bound.values()), None)
    return Tracer(
        trace, Cell(trace, result, op, [first._cell] if isinstance(first, Tracer) else [])
    )


def _call_nested(trace: Trace, op: Op, bound: Mapping[str, Any]) -> Any:
    values: list[Any] = []
    structure = flatten(tuple(_with_sizes_on_host(op, *item) for item in bound.items()), values)
    parts = op.count_parts(bound) if op.count_parts else 0
    args = nodes_of_values(trace, values)
    nodes = trace.call_composite(op, structure, args, parts)

    def cell_of(value: Any, node: Node) -> Cell:
        return value._cell if isinstance(value, Tracer) else ConstantCell(trace, node, value)

    is_first_traced = isinstance(next(iter(bound.values())), Tracer)
    sources = list(map(cell_of, values, args)) if is_first_traced else []
    tracers = [Tracer(trace, Cell(trace, node, op, sources)) for node in nodes]
    if op.raises and trace.flow:
        trace.flow.keep_error(tracers[0], op.raises())
    if not parts:
        return tracers[0]
    if op.record:
        return op.record(*tracers)
    return tracers if op.aliasing else tuple(tracers)  # NumPy's splits alone give lists


def _with_sizes_on_host(op: Op, name: str, value: Any) -> Any:
    """Read the sizes and the slices' bounds in an argument that are on the device."""
    if name in op.host_parameters:
        return map_leaves(brought_to_host, value) if has_tracer(value) else value
    if name != "key" or not has_tracer(value):
        return value

    def with_bounds(part: Any) -> Any:
        return (
            map_leaves(partial(brought_to_host, is_bound=True), part)
            if type(part) is slice
            else part
        )

    return tuple(map(with_bounds, value)) if type(value) is tuple else with_bounds(value)


def brought_to_host(value: Any, *, is_bound: bool = False) -> Any:
    """Return a scalar that is on the host, if the script can wait for it, and else the value."""
    if not isinstance(value, Tracer) or (type := value._type).is_host:
        return value
    trace = value._trace
    (trace.leave_to_numpy if type.shape else trace.prefer_numpy)(value._node)
    if type.shape or not trace.can_stage:
        return value
    if is_bound and type.dtype.is_integer:  # One plan serves all of Python's integers.
        return value._wrap(on_host(trace, int, [value._cell], trace.constant(1), "a bound"))
    example = trace.constant(type.dtype.numpy.type(1))
    return value._wrap(on_host(trace, as_it_is, [value._cell], example, "a size or a bound"))


def as_it_is(value: Any) -> Any:
    return value


def _are_python_numbers(args: Sequence[Any]) -> bool:
    """Tell whether NumPy would have only Python's own numbers here, one of them computed so."""
    tracers = [arg for arg in args if isinstance(arg, Tracer)]
    if not any(tracer._cell.is_python_number for tracer in tracers):
        return False
    types = (tracer._type for tracer in tracers)
    return all(type.is_weak and not type.shape for type in types) and all(
        type(arg) in (bool, int, float, complex) for arg in args if not isinstance(arg, Tracer)
    )


def _ufunc_of_numbers(ufunc: np.ufunc, name: str, method: str, args: Sequence[Any]) -> Any:
    """Call a ufunc on Python's numbers. As in NumPy, the result has a dtype of its own."""
    tracers = [arg for arg in args if isinstance(arg, Tracer)]
    if all(tracer._is_known and tracer._type.dtype.is_integer for tracer in tracers):
        return _call_on_numbers(getattr(ufunc, method), name, args, {})
    result = call_ufunc(tracers[0], name, method, args, {})
    return map_leaves(lambda part: part._call("cast_like", (part, part), {}), result)


def assign(array: Any, value: Node) -> None:
    tracer = _writable(array)
    node_of(tracer._trace, tracer)
    tracer._cell.write(value)


def _writable(array: Any) -> Tracer:
    if not isinstance(array, Tracer):
        refuse_write(current_trace.get(), array)
    return array


def _call_on_numbers(function: Any, name: str, args: Any, keywords: dict[str, Any]) -> Any:
    """Let NumPy run a function that has no op, which it can if it gets only sizes and scalars."""
    why = WHY_UNFUSABLE.get(name, "rtckern has no such op; rk.list_ops() names those it has")
    refusal = f"is given to {name}, which cannot be fused: {why}"

    def plain(leaf: Any) -> Any:
        return leaf._pinned(refusal) if isinstance(leaf, Tracer) else leaf

    return function(*map_leaves(plain, args), **map_leaves(plain, keywords))


def is_unknown(value: Any) -> bool:
    """Tell whether a value is traced and Python cannot have it until the program runs."""
    return isinstance(value, Tracer) and not value._is_known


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


def nodes_of_values(trace: Trace, values: Sequence[Any]) -> list[Any]:
    """Do what `node_of` does for several values, and all in one block."""
    block, nodes = trace.script.block, [node_of(trace, value) for value in values]
    if trace.script.block is not block:
        fresh = iter(nodes_of([value._cell for value in values if isinstance(value, Tracer)]))
        pairs = zip(values, nodes, strict=True)
        return [next(fresh) if isinstance(value, Tracer) else node for value, node in pairs]
    return nodes


def as_tracer(trace: Trace, value: Any) -> Tracer:
    """Return a number or a host array as a traced constant."""
    if isinstance(value, Tracer):
        return value
    return Tracer(trace, ConstantCell(trace, node_of(trace, value), value))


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
