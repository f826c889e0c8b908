"""What a traced function gets in place of an array or a number."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np

from rtckern.dtypes import as_dtype, as_scalar
from rtckern.errors import BadType
from rtckern.frontend.parse import call_op
from rtckern.frontend.trace import Trace, current_trace
from rtckern.ir.node import Node
from rtckern.ir.primitives import ARRAY, OPERAND, VARIABLE, HostArray
from rtckern.ir.printer import describe
from rtckern.ops import BUILTIN
from rtckern.ops.operators import NUMPY_SPELLINGS
from rtckern.ops.syntax import ArraySyntax, op_method
from rtckern.shapes import check_rank

_NUMPY_KEYWORDS = {"a_min": "lo", "a_max": "hi", "min": "lo", "max": "hi", "correction": "ddof"}

_NO_TRUTH = (
    "has no truth value, so `if`, `and`, `or`, max() and min() cannot see it; "
    "write rk.where(c, a, b), (a) & (b), (a) | (b), rk.maximum or rk.minimum"
)
_NO_NUMBER = (
    "is not a Python number; call rk.exp(x) or np.exp(x) in place of math.exp(x), "
    "and convert with x.astype(dtype)"
)
_NO_ARRAY = "has no data for NumPy to read; leave out np.asarray, and convert with x.astype(dtype)"


def _on_value(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda self: function(self._pinned(_NO_NUMBER))


def _on_count(function: Callable[..., Any], refusal: str = _NO_NUMBER) -> Callable[..., Any]:
    return lambda self, *args: function(self._pinned(refusal, is_count=True), *args)


class Tracer(ArraySyntax):
    """A value in a trace. Sizes and the call's scalars give their values when Python needs them."""

    __slots__ = ("_node", "_trace")

    def __init__(self, trace: Trace, node: Node) -> None:
        self._trace = trace
        self._node = node

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._trace.type_of(self._node).dtype.numpy

    @property
    def ndim(self) -> int:
        return len(self._trace.type_of(self._node).shape)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(self._call("size", (self, axis), {}) for axis in range(self.ndim))

    @property
    def size(self) -> Any:
        return self._call("size", (self,), {})

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """So that `isinstance(axis, int)` holds for a Python integer."""
        if not (self._trace.has_call and (own := self._trace.type_of(self._node)).is_host):
            return Tracer
        return own.element if isinstance(own.element, type) else own.dtype.numpy.type

    def __len__(self) -> int:
        if not self.ndim:
            raise BadType(f"{describe(self._node)} is a scalar, so it has no length")
        return operator.index(self.shape[0])

    # A DeviceArray has none of these, so that np.var and its kin keep giving NumPy's own results.
    argmax = op_method("argmax")
    argmin = op_method("argmin")
    var = op_method("var")
    std = op_method("std")

    # torch's.
    detach = op_method("detach")
    log_softmax = op_method("log_softmax")
    logsumexp = op_method("logsumexp")
    softmax = op_method("softmax")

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
        return np.asarray(self._pinned(_NO_ARRAY), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self._call_numpy(getattr(ufunc, method), name, args, keywords)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, keywords: dict[str, Any]
    ) -> Any:
        if function in (np.shape, np.ndim):
            return getattr(self, function.__name__)
        if function is np.result_type:
            return function(*(it._for_promotion() if type(it) is Tracer else it for it in args))
        name = NUMPY_SPELLINGS.get(function.__name__, function.__name__)
        return self._call_numpy(function, name, args, keywords)

    def __getitem__(self, key: Any) -> NoReturn:
        self._defer_if_operand()
        raise BadType(
            "a traced value cannot be indexed; pass the slice as an operand, "
            "or keep a reduced axis with keepdims=True"
        )

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise BadType("a traced value cannot be written; return the result and call with out=")

    def __repr__(self) -> str:
        return f"<traced {describe(self._node)}>"

    def __format__(self, spec: str) -> str:
        return format(self._pinned(_NO_NUMBER, is_count=True), spec) if spec else repr(self)

    def _call(
        self, name: str, args: tuple[Any, ...], keywords: dict[str, Any], as_operator: bool = False
    ) -> Any:
        op, trace = BUILTIN[name], self._trace
        bound = {
            key: value if key in op.settings else node_of(trace, value)
            for key, value in op.bind(args, keywords).items()
        }
        result = call_op(trace, op, bound, as_operator)
        return tracers_of(trace, result if isinstance(result, tuple) else [result])

    def _operate(self, name: str, args: tuple[Any, ...]) -> Any:
        is_equality = name in ("equal", "not_equal")
        if is_equality and (args[1] is None or isinstance(args[1], str | type | np.dtype)):
            self._trace.the_call()  # in a call the operand may be such a thing itself
            return NotImplemented
        return self._call(name, args, {}, as_operator=True)

    def _call_numpy(
        self, function: Callable[..., Any], name: str, args: Any, keywords: dict[str, Any]
    ) -> Any:
        if name in BUILTIN:
            given = (item for item in keywords.items() if item[1] is not None)
            return self._call(name, args, {_NUMPY_KEYWORDS.get(key, key): it for key, it in given})
        # NumPy can run it itself if it is a function of sizes and scalars, such as np.linspace.
        refusal = f"is given to {name}, which cannot be fused; rk.list_ops() names what can"

        def plain(value: Any) -> Any:
            if type(value) in (list, tuple):
                return type(value)(map(plain, value))
            return value._pinned(refusal) if type(value) is Tracer else value

        return function(*plain(args), **{key: plain(it) for key, it in keywords.items()})

    def _pinned(self, refusal: str, *, is_count: bool = False) -> Any:
        node = node_of(self._trace, self)
        if not self._trace.type_of(node).is_host:
            raise BadType(f"the traced value {describe(node)} {refusal}")
        return self._trace.pin(node, is_count=is_count)

    def _for_promotion(self) -> Any:
        element = self._trace.type_of(self._node).element
        return element() if isinstance(element, type) else element.numpy

    def _defer_if_operand(self) -> None:
        """A call may pass a tuple for it, or some other Python object."""
        if self._node.op in (OPERAND, VARIABLE):
            self._trace.the_call()


def tracers_of(trace: Trace, nodes: Sequence[Node]) -> Any:
    tracers = tuple(Tracer(trace, node) for node in nodes)
    return tracers[0] if len(tracers) == 1 else tracers


def node_of(trace: Trace, value: Any) -> Any:
    """The node of a traced value, a number or a host array. None stays None."""
    if type(value) is Tracer:
        if value._trace is not trace or current_trace.get() is not trace:
            raise escaped()
        return value._node
    if value is None:
        return None
    number = as_scalar(value)
    if number is not None:
        return trace.constant(number)
    values = _host_array(value)
    if not values.ndim:
        return trace.constant(values[()])
    return trace.add(ARRAY, (), {"array": HostArray(values)})


def is_traced(operands: Sequence[Any]) -> bool:
    """Whether a call on `operands` belongs to the function that is being traced."""
    if any(type(operand) is Tracer for operand in operands):
        return True
    return current_trace.get() is not None and all(
        operand is None or as_scalar(operand) is not None for operand in operands
    )


def escaped() -> BadType:
    return BadType("a traced value was used outside the function that made it")


def _host_array(value: Any) -> np.ndarray[Any, Any]:
    kind = type(value).__name__
    is_plain_tensor = getattr(value, "is_cpu", False) and not value.requires_grad
    if not (is_plain_tensor or isinstance(value, np.ndarray | list | tuple | range)):
        what = "a device array" if hasattr(value, "__dlpack__") else "neither an array nor a number"
        what = "tracked by autograd" if getattr(value, "requires_grad", False) else what
        raise BadType(
            f"a fused function met a {kind} that is not one of its operands, and is {what}; "
            "only numbers and NumPy's arrays can be constants, so make it a parameter"
        )
    if hasattr(value, "mask"):
        raise BadType("a masked array would lose its mask; use its .filled() or .data")
    try:
        values = np.asarray(value)
    except BadType:
        raise
    except (TypeError, ValueError) as error:
        raise BadType(f"a {kind} in a fused function is not an array of numbers: {error}") from None
    as_dtype(values.dtype)
    check_rank(values.shape)
    return values
