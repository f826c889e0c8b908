"""Decide where a call runs, and what kind of array it returns."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rtckern.errors import BadValue
from rtckern.frontend.definition import Definition
from rtckern.ir.dtypes import UINT8
from rtckern.ir.shapes import ArraySpec, dense_spec
from rtckern.runtime.arguments import Options
from rtckern.runtime.call import Call, is_host_scalar
from rtckern.runtime.captures import capturing_stream
from rtckern.runtime.memory.device import BUFFERS
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.view import Library, View
from rtckern.targets.base import DEFAULT_STREAM, Device
from rtckern.targets.cpu.device import CPU
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.devices import find_device, parse_device
from rtckern.transforms.call_type import Modes

CHECK_VARIABLE = "RTCKERN_CHECK"


@dataclass
class Context:
    device: Device
    stream: int
    library: Library
    is_host: bool  # whether the arrays, results included, are in host memory
    stands_for: "Context | None" = None  # the call's own, if the arrays are copies of host arrays

    @property
    def waits(self) -> bool:
        """Tell whether a call raises its own kernels' faults. A graph capture cannot wait for
        them."""
        if self.is_host or self.stands_for:
            return True
        return are_calls_checked() and not self.device.is_capturing(self.stream)

    def modes(self, definition: Definition) -> Modes:
        if self.stands_for:
            return self.stands_for.modes(definition)
        is_autocast = definition.follows_autocast and self.library.autocast_test(self.memory)()
        return Modes(self.waits, self.library.is_deterministic(), is_autocast)

    @property
    def goes_through_gpu(self) -> bool:
        return self.is_host and isinstance(self.device, Gpu)

    @property
    def memory(self) -> Device | None:
        return None if self.is_host else self.device

    def empty(self, spec: ArraySpec) -> View:
        """Return a new array for a result."""
        return self.library.empty(spec, self.memory, self.stream)

    def scratch(self, nbytes: int) -> View:
        return self.temporary(dense_spec((nbytes,), UINT8))

    def note_launch(
        self, executable: Any, values: Mapping[str, Any], views: Mapping[str, View]
    ) -> None:
        """This hook is called after each launch, so that a subclass can log it."""

    def temporary(self, spec: ArraySpec) -> View:
        library = NUMPY if self.is_host else self.library if self._lends_scratch() else BUFFERS
        return library.empty(spec, self.memory, self.stream)

    def _lends_scratch(self) -> bool:
        """Tell whether the library may allocate the scratch. One with streams keeps it safe on
        them, but a captured graph needs it for ever."""
        current_stream = self.library.stream_getter(self.device)
        if current_stream is None:
            return False
        if self.device.may_be_capturing(current_stream()):
            return self.library.reserves_for_graphs
        return not self.device.may_be_capturing(self.stream)


def are_calls_checked() -> bool:
    return os.environ.get(CHECK_VARIABLE, "").strip() not in ("", "0")


def find_context(call: Call, default_library: Library, *, makes_arrays: bool = False) -> Context:
    """Find a call's context. `default_library` makes results that no other library has a claim
    to."""
    options = call.options
    arrays = [("out=", out) for out in call.outs if out]
    pairs = call.operands.items()
    arrays += [
        (name, value)
        for name, value in pairs
        if isinstance(value, View) and not is_host_scalar(value)
    ]
    if not arrays:
        is_fill = makes_arrays or options.shape is not None
        library = default_library if is_fill else _library_of_scalars(call) or default_library
        device = find_device(options.device)
        return Context(
            device, _stream(options, device, None), library, is_host=library is not default_library
        )

    first_name, first = arrays[0]
    for name, view in arrays:
        if view.device is not first.device:
            fix = "copy one with to_device" if None in (view.device, first.device) else "move one"
            raise BadValue(
                f"{first_name} is {_place(first)}, but {name} is {_place(view)}; "
                f"a call's arrays must be in one place, so {fix}"
            )
    if first.device is None:
        return Context(find_device(options.device), DEFAULT_STREAM, first.library, is_host=True)
    if options.device is not None:
        _check_device(options.device, first.device, first_name)
    stream = _stream(options, first.device, first.stream)
    library = default_library if first.library is BUFFERS else first.library
    return Context(first.device, stream, library, is_host=False)


def _stream(options: Options, device: Device, owners: int | None) -> int:
    """Choose the call's stream. `owners` is the current stream of the deciding array's library."""
    if options.stream is not None:
        return options.stream
    return (capturing_stream(device) or DEFAULT_STREAM) if owners is None else owners


def _library_of_scalars(call: Call) -> Library | None:
    if views := call.views:
        return views[0].library
    return (
        NUMPY
        if any(isinstance(operand, np.generic) for operand in call.operands.values())
        else None
    )


def _check_device(asked: Any, device: Device, name: str) -> None:
    """Refuse a `device=` that would have to move an array which is already on a device."""
    kind, ordinal = parse_device(asked)
    if (kind == "cpu") != (device is CPU) or ordinal not in (None, device.ordinal):
        raise BadValue(f"device={asked!r} was asked for, but {name} is on {device}")


def _place(view: View) -> str:
    return "a host array" if view.device is None else f"a device array on {view.device}"
