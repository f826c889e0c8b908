"""From a Python function to a graph, by calling it once on symbols."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

import numpy as np

from rtckern.dtypes import as_scalar
from rtckern.errors import BadType
from rtckern.graph.nodes import OPERAND, Builder, Graph, Ref, ancestors
from rtckern.graph.parse import call_op, missing_operand
from rtckern.graph.text import checked_names
from rtckern.ops import BUILTIN
from rtckern.ops.operators import NUMPY_SPELLINGS
from rtckern.ops.syntax import ArraySyntax

_tracing: ContextVar[Builder | None] = ContextVar("rtckern_tracing", default=None)

_NUMPY_KEYWORDS = {"a_min": "lo", "a_max": "hi", "min": "lo", "max": "hi"}


class Symbol(ArraySyntax):
    """Stands for an operand, or a value computed from operands, while a function is traced."""

    __slots__ = ("_builder", "_ref")

    def __init__(self, builder: Builder, ref: Ref) -> None:
        self._builder = builder
        self._ref = ref

    def _call(
        self, name: str, args: tuple[Any, ...], keywords: dict[str, Any], as_operator: bool = False
    ) -> Any:
        if name not in BUILTIN:
            raise BadType(f"{name} cannot be fused; rk.list_ops() names what can")
        op, builder = BUILTIN[name], self._builder
        bound = {
            key: value if key in op.settings else _ref_of(builder, value)
            for key, value in op.bind(args, keywords).items()
        }
        result = call_op(builder, op, bound, as_operator)
        return _symbols(builder, result if isinstance(result, tuple) else [result])

    def _operate(self, name: str, args: tuple[Any, ...]) -> Any:
        return self._call(name, args, {}, as_operator=True)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **keywords: Any) -> Any:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return self._call(name, args, keywords)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, keywords: dict[str, Any]
    ) -> Any:
        name = NUMPY_SPELLINGS.get(function.__name__, function.__name__)
        renamed = {_NUMPY_KEYWORDS.get(key, key): value for key, value in keywords.items()}
        return self._call(name, args, renamed)

    def __bool__(self) -> NoReturn:
        raise BadType(
            "a traced value has no truth value, so `if`, `and`, `or`, max() and min() cannot see "
            "it; write rk.where(c, a, b), (a) & (b), (a) | (b), rk.maximum or rk.minimum"
        )

    def __float__(self) -> NoReturn:
        raise BadType(
            "a traced value is not a Python number; call rk.exp(x) or np.exp(x) in place of "
            "math.exp(x), and convert with x.astype(dtype)"
        )

    __int__ = __index__ = __complex__ = __float__

    def __getitem__(self, key: Any) -> NoReturn:
        raise BadType("a traced value cannot be indexed; pass the slice as an operand")

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        raise BadType("a traced value cannot be written; return the result and call with out=")

    @property
    def shape(self) -> NoReturn:
        raise BadType("a traced value has no shape or dtype: one trace serves them all")

    dtype = ndim = shape

    def __repr__(self) -> str:
        return f"<traced {self._builder.nodes[self._ref].op.name}>"


def trace(function: Callable[..., Any]) -> tuple[Graph, dict[str, Any]]:
    """The function's graph, and its parameters' defaults."""
    parameters = _parameters(function)
    builder = Builder()
    names = checked_names([parameter.name for parameter in parameters], "the parameters")
    symbols = {name: Symbol(builder, builder.operand(name)) for name in names}
    named = {it.name: symbols.pop(it.name) for it in parameters if it.kind is it.KEYWORD_ONLY}
    token = _tracing.set(builder)
    try:
        result = function(*symbols.values(), **named)
        results = result if isinstance(result, tuple | list) else [result]
        outputs = [_ref_of(builder, value) for value in results]
    finally:
        _tracing.reset(token)
    if not outputs or None in outputs:
        raise BadType("a fused function must return its results; to update arrays, call with out=")
    defaults = {it.name: it.default for it in parameters if it.default is not it.empty}
    return builder.finish(outputs), defaults


def is_traced(operands: Sequence[Any]) -> bool:
    """Whether a call on `operands` belongs to the function that is being traced."""
    if any(isinstance(operand, Symbol) for operand in operands):
        return True
    return _tracing.get() is not None and all(
        operand is None or as_scalar(operand) is not None for operand in operands
    )


def inline(graph: Graph, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    """Call a kernel from the function that is being traced."""
    builder = _tracing.get()
    if builder is None:
        raise _escaped()
    if keywords:
        raise BadType(f"{next(iter(keywords))}= belongs on the call of the outer kernel")
    read = (graph.nodes[place] for place in ancestors(graph.nodes, graph.outputs))
    for position in (node.value for node in read if node.op is OPERAND):
        if operands[position] is None:
            raise missing_operand("the kernel", graph.operands[position])
    refs = [_ref_of(builder, 0 if operand is None else operand) for operand in operands]
    places = builder.inline(graph, refs)
    return _symbols(builder, [places[output] for output in graph.outputs])


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise BadType(f"{function!r} has no signature; wrap it in a lambda") from None
    if any(it.kind in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters):
        raise BadType("a fused function must name each operand; it cannot take *args or **kwargs")
    return parameters


def _symbols(builder: Builder, refs: Sequence[Ref]) -> Any:
    symbols = tuple(Symbol(builder, ref) for ref in refs)
    return symbols[0] if len(symbols) == 1 else symbols


def _ref_of(builder: Builder, value: Any) -> Any:
    if isinstance(value, Symbol):
        if value._builder is not builder or _tracing.get() is not builder:
            raise _escaped()
        return value._ref
    if value is None:
        return None
    number = as_scalar(value[()] if isinstance(value, np.ndarray) and not value.ndim else value)
    if number is None:
        raise BadType(
            f"a fused function met a {type(value).__name__} that is not one of its operands; "
            "only numbers can be constants, so make it a parameter"
        )
    return builder.constant(number)


def _escaped() -> BadType:
    return BadType("a traced value was used outside the function that made it")
