"""Launch a kernel whose arguments are larger than a driver takes.

Small launches first copy the arguments to the call's scratch, a part at a time and by value. Unlike
a copy from the host, those can be captured in a graph and need no memory that outlives the call.
"""

import struct
from typing import TYPE_CHECKING

from rtckern.runtime.binaries import load_source
from rtckern.targets.base import MAX_PARAMETER_BYTES, Device, Function
from rtckern.targets.records import Grid
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.codegen import render
else:
    render = LazyModule("rtckern.codegen.render")

_WORD = 8
_HEADER = struct.Struct("qq")  # where the part goes, and how many words it has
_PART_BYTES = MAX_PARAMETER_BYTES - _HEADER.size
_ONE_BLOCK = Grid(blocks=1, threads=256, cluster=1, shared_bytes=0)


class SpilledFunction(Function):
    """A function whose parameter is the address that its arguments go to, followed by those."""

    def __init__(self, function: Function, device: Device) -> None:
        self._function = function
        source = render.render_spill(device.compiler.target, _PART_BYTES // _WORD)
        self._copy = load_source(source, device)

    def launch(self, grid: Grid, parameter: bytes, stream: int) -> None:
        (address,), arguments = struct.unpack_from("q", parameter), parameter[_WORD:]
        for start in range(0, len(arguments), _PART_BYTES):
            part = arguments[start : start + _PART_BYTES]
            header = _HEADER.pack(address + start, len(part) // _WORD)
            self._copy.launch(_ONE_BLOCK, header + part.ljust(_PART_BYTES, b"\0"), stream)
        self._function.launch(grid, parameter[:_WORD], stream)

    def fits(self, grid: Grid, stream: int) -> bool:
        return self._function.fits(grid, stream)
