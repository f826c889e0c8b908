"""Read a call's operands and outputs as views, scalars and statics.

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
        return [value for value in (*self.operands.values(), *self.outs) if isinstance(value, View)]

    @property
    def values(self) -> list[Any]:
        """Return the operands. A 0-d host array becomes a typed scalar, so it goes with any
        device."""
        return [
            as_scalar(operand.as_numpy()[()]) if is_host_scalar(operand) else operand
            for operand in self.operands.values()
        ]

    def checked(self, given: Sequence[Any]) -> "Call":
        """Check what the operands mean together, once they have been read from those `given`."""
        refuse_misaligned(
            (name, original)
            for (name, operand), original in zip(self.operands.items(), given, strict=False)
            if isinstance(operand, View) and operand.array is not original
        )
        return _with_unified_placed(self)

    def request(
        self, values: Sequence[Any], keeps_memory_order: bool = True, modes: Modes = NO_MODES
    ) -> Request:
        """Describe the call. An array that kernels cannot use in place counts as the copy that they
        get."""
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
            tuple(
                [n for n, operand in enumerate(self.operands.values()) if _is_immutable(operand)]
            ),
            self.graph,
        )


def read_call(definition: Definition, operands: Sequence[Any], keywords: Mapping[str, Any]) -> Call:
    options = read_options(keywords)
    pairs = zip(definition.operands, operands, strict=True)
    read = {name: read_operand(definition, name, operand) for name, operand in pairs}
    return Call(read, list(map(read_out, options.outs or ())), options).checked(operands)


def read_operand(definition: Definition, name: str, value: Any) -> Any:
    return Static(value) if is_static(definition, value) else _read(f"operand {name}", value)


def read_out(value: Any) -> View | None:
    return None if value is None else _read("out=", value, is_out=True)


def is_static(definition: Definition, value: Any) -> bool:
    """Tell whether a function gets this operand as it is. To one with a graph, a tuple is an array,
    unless the function may be indexing it."""
    if not definition.takes_statics:
        return False
    if isinstance(value, tuple):
        parts = (as_scalar(item) is not None or is_static(definition, item) for item in value)
        return (definition.graph is None or definition.graph.moves_elements) and all(parts)
    is_setting = isinstance(value, str | enum.Enum) and not isinstance(value, int)
    return (
        value is None
        or value is np._NoValue
        or is_setting
        or is_dtype_object(value)
        or callable(value)
    )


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
    """Treat managed and mapped arrays as device arrays if there is one, and else as the host's."""
    on_device = [view for view in call.views if view.device is not None]
    if not on_device or not all(isinstance(view.array, np.ndarray) for view in on_device):
        return call

    def on_host(value: Any) -> Any:
        return view_of(value.array) if isinstance(value, View) and value.device else value

    operands = {name: on_host(operand) for name, operand in call.operands.items()}
    return Call(operands, list(map(on_host, call.outs)), call.options)


def _kind_of(value: Any) -> ArraySpec | ElementType | Static:
    if isinstance(value, View):
        return _spec_of(value)
    return value if isinstance(value, Static) else scalar_type(value)


def _spec_of(view: View) -> ArraySpec:
    return view.spec if view.is_plain else view.spec.compacted()
