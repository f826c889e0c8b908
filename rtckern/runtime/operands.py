"""A call's operands and outputs as views and scalars, and where they say that it runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from rtckern.arrays.adapters import view_of
from rtckern.arrays.creation import check_device
from rtckern.arrays.numpy_arrays import NUMPY
from rtckern.arrays.own_arrays import OWN
from rtckern.arrays.view import Library, View, launch_stream
from rtckern.dtypes import DType, as_scalar, scalar_type
from rtckern.errors import BadValue, Error
from rtckern.runtime.arguments import Options
from rtckern.runtime.plan import Request
from rtckern.targets.base import DEFAULT_STREAM, Device
from rtckern.targets.devices import find_device


@dataclass
class Site:
    """Where a call runs, and what kind of array it returns."""

    device: Device
    stream: int
    library: Library
    is_host: bool  # whether the arrays, results included, are in host memory

    @property
    def memory(self) -> Device | None:
        return None if self.is_host else self.device


def read_operand(name: str, operand: Any) -> Any:
    """A View, or a scalar."""
    try:
        scalar = as_scalar(operand)
        return view_of(operand) if scalar is None else scalar
    except Error as error:
        raise type(error)(f"operand {name}: {error}") from None


def read_out(out: Any) -> View | None:
    if out is None:
        return None
    try:
        view = view_of(out)
    except Error as error:
        raise type(error)(f"out=: {error}") from None
    if view.read_only:
        raise BadValue(f"out= is {view.read_only}")
    return view


def is_host_scalar(operand: Any) -> bool:
    return isinstance(operand, View) and operand.device is None and not operand.spec.shape


def with_host_scalars(operands: Sequence[Any]) -> list[Any]:
    """0-d host arrays travel as typed scalars, so they go with arrays on any device."""
    return [as_scalar(it.as_numpy()[()]) if is_host_scalar(it) else it for it in operands]


def find_site(
    names: Sequence[str], operands: Sequence[Any], outs: Sequence[View | None], options: Options
) -> Site:
    arrays = [("out=", out) for out in outs if out]
    pairs = zip(names, operands, strict=True)
    arrays += [(name, it) for name, it in pairs if isinstance(it, View) and not is_host_scalar(it)]
    if not arrays:
        library = OWN if options.shape is not None else _library_of_scalars(operands)
        stream = DEFAULT_STREAM if options.stream is None else options.stream
        return Site(find_device(options.device), stream, library, is_host=library is not OWN)

    first_name, first = arrays[0]
    for name, view in arrays:
        if view.device is not first.device:
            fix = "copy one with to_device" if None in (view.device, first.device) else "move one"
            raise BadValue(
                f"{first_name} is {_place(first)}, but {name} is {_place(view)}; "
                f"a call's arrays must be in one place, so {fix}"
            )
    if first.device is None:
        return Site(find_device(options.device), DEFAULT_STREAM, first.library, is_host=True)
    if options.device is not None:
        check_device(options.device, first, first_name)
    stream = launch_stream(first) if options.stream is None else options.stream
    return Site(first.device, stream, first.library, is_host=False)


def request_for(
    operands: Sequence[Any], outs: Sequence[View | None], options: Options, library: Library
) -> Request:
    return Request(
        tuple([it.spec if isinstance(it, View) else scalar_type(it) for it in operands]),
        tuple([out.spec if out else None for out in outs]),
        options.out_dtypes,
        options.accumulate,
        options.shape,
        options.window,
        library.keeps_memory_order,
    )


def _library_of_scalars(operands: Sequence[Any]) -> Library:
    for operand in operands:
        if isinstance(operand, View):
            return operand.library
    return NUMPY if any(isinstance(scalar_type(it), DType) for it in operands) else OWN


def _place(view: View) -> str:
    return "a host array" if view.device is None else f"a device array on {view.device}"
