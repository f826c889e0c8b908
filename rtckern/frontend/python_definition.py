"""Definitions that run Python on tracers. They are traced when called, and never before."""

import os
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rtckern.errors import BadType
from rtckern.frontend.aliasing import ArgumentCell, ConstantCell
from rtckern.frontend.definition import Arg, Definition, Emitted
from rtckern.frontend.foreign import refusing_foreign
from rtckern.frontend.trace import Static, Trace
from rtckern.frontend.tracer import Tracer, nodes_of_values
from rtckern.ir.node import Node
from rtckern.ir.primitives import CONSTANT
from rtckern.util.pytree import container_of

NO_RESULTS = "a fused function must return its results, or write to an argument"
_PROCESS = os.urandom(8).hex()


class PythonDefinition(Definition):
    def __init__(
        self, name: str, operands: tuple[str, ...], defaults: Mapping[str, Any], origin: str
    ) -> None:
        self.name, self.operands, self.defaults = name, operands, defaults
        self._origin = origin

    @property
    def origin(self) -> str:
        return self._origin

    @abstractmethod
    def run(self, trace: Trace, values: Sequence[Any]) -> Any:
        """Run on tracers and plain values, and return one result, a sequence of them or None."""

    def emit(self, trace: Trace, args: Sequence[Arg]) -> Emitted:
        values = [as_python(trace, arg) for arg in args]
        return emitted(self._outputs(trace, values), values, args)

    def _emit_on(self, trace: Trace, operands: Sequence[Any], args: Sequence[Arg]) -> list[Node]:
        """Pass on the caller's own values, so that the code sees which of them share memory."""

        def passed(operand: Any, arg: Arg) -> Any:
            if isinstance(operand, Tracer):
                return operand
            if isinstance(arg, Static) or np.isscalar(operand):
                return as_python(trace, arg)
            return Tracer(trace, ConstantCell(trace, arg, operand))

        return self._outputs(trace, list(map(passed, operands, args)))

    def _outputs(self, trace: Trace, values: Sequence[Any]) -> list[Node]:
        with refusing_foreign(trace):
            result = self.run(trace, values)
            # `isinstance` would make a tracer infer its type, which can wait for the plan.
            results = result if container_of(result) in (tuple, list) else [result]
            outputs = [] if result is None else nodes_of_values(trace, results)
        if None in outputs:
            raise BadType(NO_RESULTS)
        return outputs


def emitted(outputs: list[Node], values: Sequence[Any], args: Sequence[Arg]) -> Emitted:
    """Join some outputs to what has been written to the `values` that stand for `args`."""
    writes = {
        number: value._node
        for number, value in enumerate(values)
        if isinstance(value, Tracer) and value._node is not args[number]
    }
    if not (outputs or writes):
        raise BadType(NO_RESULTS)
    return Emitted(outputs, writes)


def origin_of(owner: object) -> str:
    """Return a name for a live object that no object of another process has."""
    return f"{_PROCESS} {id(owner)}"


def as_python(trace: Trace, arg: Arg) -> Any:
    if isinstance(arg, Static):
        return arg.value
    return arg.attrs["value"] if arg.op is CONSTANT else Tracer(trace, ArgumentCell(trace, arg))
