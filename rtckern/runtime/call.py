"""Reading a call: its operands and outputs as views, scalars and statics.

Running a call, explaining it and showing its source all begin here, on any library's arrays.
"""

import enum
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.errors import Error
from rtckern.frontend.definition import Definition
from rtckern.frontend.trace import Static
from rtckern.ir.dtypes import DType, ElementType, as_dtype, as_scalar, is_dtype_object, scalar_type
from rtckern.ir.graph import Graph
from rtckern.ir.shapes import ArraySpec, Shape, dense_spec
from rtckern.runtime.arguments import Options, read_options
from rtckern.runtime.labels import refuse_misaligned
from rtckern.runtime.libraries import view_of
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.memory.unified import view_unified
from rtckern.runtime.view import View
from rtckern.transforms.call_type import NO_MODES, Modes


class Request(NamedTuple):
    """A call without its data."""

    operands: tuple[ArraySpec | ElementType | Static, ...]
    outs: tuple[ArraySpec | None, ...] | None
    out_dtype: tuple[DType | None, ...] | DType | None
    accumulate: bool
    shape: Shape | None
    keeps_memory_order: bool
    modes: Modes
    immutable: tuple[int, ...]  # the positions of the operands that `+=` does not write
    graph: Graph | None


class Call(NamedTuple):
    operands: dict[str, Any]  # a View, a scalar or a Static for each name
    outs: Sequence[View | None]  # empty if out= is not given
    options: Options
    graph: Graph | None = None  # if the arrays are copies, the graph for the user's own

    @property
    def views(self) -> list[View]:
        return [it for it in (*self.operands.values(), *self.outs) if isinstance(it, View)]

    @property
    def values(self) -> list[Any]:
        """The operands. 0-d host arrays are typed scalars here, so they go with any device."""
        return [
            as_scalar(it.as_numpy()[()]) if is_host_scalar(it) else it
            for it in self.operands.values()
        ]

    def checked(self, given: Sequence[Any]) -> "Call":
        """Once its operands have been read from those `given`, for what they mean together."""
        refuse_misaligned(
            (name, own)
            for (name, it), own in zip(self.operands.items(), given, strict=False)
            if isinstance(it, View) and it.array is not own
        )
        return _with_unified_placed(self)

    def request(
        self, values: Sequence[Any], keeps_memory_order: bool = True, modes: Modes = NO_MODES
    ) -> Request:
        """An array that kernels cannot use in place counts as the copy that they get."""
        options = self.options
        outs = tuple([_spec_of(out) if out else None for out in self.outs])
        return Request(
            tuple([_kind_of(value) for value in values]),
            None if options.outs is None else outs,
            options.out_dtype,
            options.accumulate,
            options.shape,
            keeps_memory_order,
            modes,
            tuple([n for n, it in enumerate(self.operands.values()) if _is_immutable(it)]),
            self.graph,
        )


def read_call(definition: Definition, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Call:
    options = read_options(keywords)
    pairs = zip(definition.operands, operands, strict=True)
    read = {name: read_operand(definition, name, it) for name, it in pairs}
    return Call(read, list(map(read_out, options.outs or ())), options).checked(operands)


def read_operand(definition: Definition, name: str, value: Any) -> Any:
    return Static(value) if is_static(definition, value) else _read(f"operand {name}", value)


def read_out(value: Any) -> View | None:
    return None if value is None else _read("out=", value, is_out=True)


def is_static(definition: Definition, value: Any) -> bool:
    """Whether a function gets this operand as it is. To one with a graph, a tuple is an array,
    unless the function may be indexing it."""
    if not definition.takes_statics:
        return False
    if isinstance(value, tuple):
        parts = (as_scalar(it) is not None or is_static(definition, it) for it in value)
        return (definition.graph is None or definition.graph.moves_elements) and all(parts)
    is_setting = isinstance(value, str | enum.Enum) and not isinstance(value, int)
    return value is None or is_setting or is_dtype_object(value) or callable(value)


def is_host_scalar(operand: Any) -> bool:
    is_on_host = isinstance(operand, View) and operand.device is None and operand.has_data
    return is_on_host and not (operand.spec.shape or operand.is_written)


def without_data(array: Any, shape: Shape, dtype: Any, *, is_immutable: bool = False) -> View:
    spec = dense_spec(shape, as_dtype(dtype))
    return View(array, 0, spec, None, NUMPY, has_data=False, is_immutable=is_immutable)


def _is_immutable(operand: Any) -> bool:
    return not isinstance(operand, View) or operand.is_immutable


def _read(name: str, operand: Any, *, is_out: bool = False) -> Any:
    try:
        if isinstance(operand, View):
            return operand
        if (unified := view_unified(operand)) and unified.is_plain:
            return unified
        scalar = None if is_out else as_scalar(operand)
        return view_of(operand, may_be_lazy=True) if scalar is None else scalar
    except Error as error:
        raise type(error)(f"{name}: {error}") from None


def _with_unified_placed(call: Call) -> Call:
    """Managed and mapped arrays are device arrays beside one, and else the host's."""
    on_device = [it for it in call.views if it.device is not None]
    if not on_device or not all(isinstance(it.array, np.ndarray) for it in on_device):
        return call

    def on_host(it: Any) -> Any:
        return view_of(it.array) if isinstance(it, View) and it.device else it

    operands = {name: on_host(it) for name, it in call.operands.items()}
    return Call(operands, list(map(on_host, call.outs)), call.options)


def _kind_of(value: Any) -> ArraySpec | ElementType | Static:
    if isinstance(value, View):
        return _spec_of(value)
    return value if isinstance(value, Static) else scalar_type(value)


def _spec_of(view: View) -> ArraySpec:
    return view.spec if view.is_plain else view.spec.compacted()
