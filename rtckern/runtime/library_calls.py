"""Link a library call so that it is launched just as a kernel is.

Its parameter has the address of each operand and result, and then their sizes and strides. So the
fast path, shape-generic plans and the frameworks' graphs need nothing of their own for it.
"""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rtckern.codegen.parameters import packing_for
from rtckern.ir.dtypes import DType
from rtckern.ir.library_call import LibraryCall
from rtckern.ir.routines import Routine
from rtckern.ir.shapes import ArraySpec
from rtckern.runtime.binaries import load_source
from rtckern.runtime.view import numpy_at
from rtckern.targets.base import Device, Function
from rtckern.targets.cpu import routines as on_cpu
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.cuda.libraries import loading, running
from rtckern.targets.cuda.libraries.session import Buffer
from rtckern.targets.records import Grid
from rtckern.util.imports import LazyModule

if TYPE_CHECKING:
    from rtckern.codegen import render
else:
    render = LazyModule("rtckern.codegen.render")


class RoutineCode:
    """A routine on arrays of some dtypes and ranks. It is to a library call what a KernelCode is to
    a launch."""

    def __init__(self, routine: Routine, kinds: Sequence[tuple[DType, int]]) -> None:
        self.routine, self._kinds = routine, kinds
        self.formats = ("q",) * sum(1 + 2 * rank for _, rank in kinds)
        self.packing = packing_for(self.formats)
        self.functions: dict[tuple[Device, bool], Function] = {}
        self._specs_of = functools.lru_cache(maxsize=64)(self._read_specs)

    def is_available(self, device: Device) -> bool:
        return not isinstance(device, Gpu) or loading.version(self.routine.library) is not None

    def load(self, device: Device) -> None:
        if (device, False) not in self.functions:
            if isinstance(device, Gpu):
                loading.require(self.routine.library, self.routine.name)
            self.functions[device, False] = _LibraryFunction(self, device)

    def buffers(self, parameter: bytes) -> list[Buffer]:
        fields, count = self.packing.unpack(parameter), len(self._kinds)
        return list(map(Buffer, fields[:count], self._specs_of(fields[count:])))

    def _read_specs(self, numbers: tuple[int, ...]) -> list[ArraySpec]:
        rest = iter(numbers)
        return [
            ArraySpec(
                tuple(itertools.islice(rest, rank)), tuple(itertools.islice(rest, rank)), dtype
            )
            for dtype, rank in self._kinds
        ]


def code_for(call: LibraryCall) -> RoutineCode:
    views = *call.operands, *call.results
    return _code(call.routine, tuple((view.spec.dtype, len(view.spec.shape)) for view in views))


_code = functools.lru_cache(maxsize=1024)(RoutineCode)


class _LibraryFunction(Function):
    def __init__(self, code: RoutineCode, device: Device) -> None:
        self._code, self._device = code, device
        self._helper = functools.cache(self._load_helper)

    def launch(self, grid: Grid, parameter: bytes, stream: int) -> None:
        routine, buffers = self._code.routine, self._code.buffers(parameter)
        if isinstance(self._device, Gpu):
            running.run(routine, buffers, self._device, stream, self._helper)
        else:
            on_cpu.run(routine, [numpy_at(*buffer) for buffer in buffers])

    def _load_helper(self, name: str, dtype: DType) -> Function:
        return load_source(render.render_helper(name, dtype), self._device)
