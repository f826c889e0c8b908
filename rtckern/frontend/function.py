"""Definitions that run Python on tracers. They are traced when called, and never before."""

import inspect
import os
from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.aliasing import ArgumentCell, ConstantCell
from rtckern.frontend.definition import Arg, Definition, Emitted
from rtckern.frontend.foreign import refusing_foreign
from rtckern.frontend.source import check_operand_names
from rtckern.frontend.text.syntax import checked_names
from rtckern.frontend.trace import Static, Trace, static_key
from rtckern.frontend.tracer import Tracer, node_of
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONSTANT
from rtckern.util.pytree import container_of

_NO_RESULTS = "a fused function must return its results, or write to an argument"
_PROCESS = os.urandom(8).hex()


class PythonDefinition(Definition):
    def __init__(
        self, name: str, operands: tuple[str, ...], defaults: Mapping[str, Any], origin: str
    ) -> None:
        check_operand_names(operands)
        self.name, self.operands, self.defaults = name, operands, defaults
        self._origin = origin

    @property
    def origin(self) -> str:
        return self._origin

    @abstractmethod
    def run(self, trace: Trace, values: Sequence[Any]) -> Any:
        """Run on tracers and plain values, and return one result, a sequence of them or None."""

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        values = [_as_python(trace, arg) for arg in args]
        outputs = self._outputs(trace, values)
        writes = {
            number: value._node
            for number, value in enumerate(values)
            if isinstance(value, Tracer) and value._node is not args[number]
        }
        if not (outputs or writes):
            raise BadType(_NO_RESULTS)
        return Emitted(outputs, writes)

    def _emit_on(self, trace: Trace, operands: Sequence[Any], args: Sequence[Arg]) -> list[Node]:
        """Pass on the caller's own values, so that the code sees which of them share memory."""

        def passed(operand: Any, arg: Arg) -> Any:
            if isinstance(operand, Tracer):
                return operand
            if isinstance(arg, Static) or np.isscalar(operand):
                return _as_python(trace, arg)
            return Tracer(trace, ConstantCell(trace, arg, operand))

        return self._outputs(trace, list(map(passed, operands, args)))

    def _outputs(self, trace: Trace, values: Sequence[Any]) -> list[Node]:
        with refusing_foreign(trace):
            result = self.run(trace, values)
            # `isinstance` would make a tracer infer its type, which can wait for the plan.
            results = result if container_of(result) in (tuple, list) else [result]
            outputs = [] if result is None else [node_of(trace, value) for value in results]
        if None in outputs:
            raise BadType(_NO_RESULTS)
        return outputs


class FunctionDefinition(PythonDefinition):
    takes_statics = True

    def __init__(self, function: Callable[..., Any], origin: str | None = None) -> None:
        parameters = _parameters(function)
        super().__init__(
            getattr(function, "__name__", "the function"),
            checked_names([parameter.name for parameter in parameters], "the parameters"),
            {p.name: p.default for p in parameters if p.default is not p.empty},
            origin or origin_of(function),
        )
        self.function = function
        self._positional_count = sum(p.kind is not p.KEYWORD_ONLY for p in parameters)

    @property
    def key(self) -> Hashable:
        """Return a key that is equal for functions that run the same code on the same values."""
        function = self.function
        if type(function) is not FunctionType:
            return id(self)
        values = *self.defaults.values(), *_values_used_by(function)
        return function.__code__, id(function.__globals__), *map(_identity_of, values)

    def run(self, trace: Trace, values: Sequence[Any]) -> Any:
        count = self._positional_count
        keywords = dict(zip(self.operands[count:], values[count:], strict=True))
        return self.function(*values[:count], **keywords)

    def mentions(self, names: set[str]) -> bool:
        """Tell whether the function, or a helper that it refers to, has any of these names."""
        waiting, seen = [self.function], set()
        while waiting:
            function = waiting.pop()
            if type(function) is FunctionType and function not in seen:
                if not names.isdisjoint(_names_in(function.__code__)):
                    return True
                seen.add(function)
                waiting += _values_used_by(function)
        return False


def origin_of(owner: object) -> str:
    """Return a name for a live object that no object of another process has."""
    return f"{_PROCESS} {id(owner)}"


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _values_used_by(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # the cell is still empty
            yield cell.cell_contents
    yield from map(function.__globals__.get, _names_in(function.__code__))


def _identity_of(value: Any) -> Hashable:
    return static_key(value) if type(value) in (int, float, str) else id(value)


def _as_python(trace: Trace, arg: Arg) -> Any:
    if isinstance(arg, Static):
        return arg.value
    return arg.attrs["value"] if arg.op is CONSTANT else Tracer(trace, ArgumentCell(trace, arg))


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:
        raise BadType(f"{function!r} has no signature; wrap it in a lambda") from None
    if any(
        parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        for parameter in parameters
    ):
        raise BadType("a fused function must name each operand; it cannot take *args or **kwargs")
    return parameters
