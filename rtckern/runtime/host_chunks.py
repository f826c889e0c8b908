"""Send host arrays through a GPU a chunk at a time, so that their size does not matter.

Each worker thread has a staging buffer. While one copies a chunk into pinned memory, others have
theirs on the bus or in a kernel. What passes between stages waits in host memory.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rtckern.fusion.memory import SCRATCH, plan_memory
from rtckern.ir.dtypes import UINT8, as_dtype
from rtckern.ir.program import Program, Storage
from rtckern.ir.shapes import (
    BUFFER_ALIGNMENT,
    ArraySpec,
    Shape,
    dense_spec,
    memory_order,
    reduced_shape,
)
from rtckern.ir.stage import STATUS, Stage, stages_of
from rtckern.runtime import host_windows
from rtckern.runtime.chunks import Iota
from rtckern.runtime.executable import Executable, load_chunk
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.view import numpy_at
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.cuda.staging import STAGING_BYTES, StagingBuffer
from rtckern.util import workers
from rtckern.util.integers import divide_up, power_of_two_below, round_up

_MOST_THREADS = 8
_LEAST_REDUCED = 256  # of a chunk, so that partial results are far fewer than the elements

Array = np.ndarray[Any, Any]


class Work(NamedTuple):
    stage: Stage
    operands: list[Any]  # an Iota or an array with the stage's axes, for each read and write


class _Packing(NamedTuple):
    """Says how a chunk of one shape lies in a staging buffer: inputs, outputs, then the scratch."""

    specs: Mapping[str, ArraySpec]
    executable: Executable
    offsets: dict[str, int]
    end_of_inputs: int
    end_of_outputs: int


def choose_program(programs: Sequence[Program]) -> Program | None:
    """Return the first program for whose whole rows a chunk has room, if there is one."""
    for program in programs:
        if len(stages_of(program)) < len(program.steps):  # A library needs whole arrays.
            continue
        stages = [stage for stage in stages_of(program) if stage.body.needs_whole_rows]
        if not stages:
            return program
        # These arrays have only their geometry.
        arrays = {
            name: numpy_at(0, spec._replace(dtype=spec.dtype.carrier))
            for name, spec in program.specs.items()
            if program.storage[name] is not Storage.IOTA
        }
        if all(fits_chunks(stage, _operands(stage, program, arrays)) for stage in stages):
            return program
    return None


def fits_chunks(stage: Stage, operands: Sequence[Array | Iota]) -> bool:
    """Tell whether a chunk has room for the rows that a stage needs whole."""
    return not stage.body.needs_whole_rows or stage.runs_on(_chunk_shape(stage, operands))


def _room(arrays: int, element_bytes: int) -> int:
    """Return how many elements a chunk may have."""
    return power_of_two_below((STAGING_BYTES - BUFFER_ALIGNMENT * arrays) // element_bytes)


def work_of(program: Program, given: Mapping[str, Array]) -> list[Work]:
    """Return each stage that has results, with its operands in host memory."""
    arrays = {**given, **_temporaries(program, given)}
    stages = (stage for stage in stages_of(program) if stage.has_results)
    return [Work(stage, _operands(stage, program, arrays)) for stage in stages]


def run_through_gpu(work: Sequence[Work], values: Mapping[str, Any], device: Gpu) -> None:
    """Run some stages in turn, and raise any fault that their kernels report."""
    with device.status.private() as status, device.waiting():
        values = {**values, STATUS: status.address}
        # All are compiled before the first chunk is written.
        jobs = [job for stage, operands in work for job in _jobs(stage, operands, values, device)]
        for job in jobs:
            job()


def _temporaries(program: Program, given: Mapping[str, Array]) -> dict[str, Array]:
    """Lay the temporaries out in host memory, as they would lie on a device."""
    locations, scratch_bytes = plan_memory(program)
    if not locations:
        return {}
    owners = {**given, SCRATCH: _empty(dense_spec((scratch_bytes,), UINT8))}
    temporaries = {}
    for name, (buffer, offset) in locations.items():
        spec, owner = program.specs[name], owners[buffer]
        carried = spec._replace(dtype=spec.dtype.carrier)
        temporaries[name] = numpy_at(owner.ctypes.data + offset, carried, owner)
    return temporaries


def _operands(stage: Stage, program: Program, arrays: Mapping[str, Array]) -> list[Any]:
    shapes = itertools.chain(*stage.loop_shapes)
    return [
        _without_repeats(access.in_stage(arrays[access.buffer], shape))
        if access.buffer in arrays
        else Iota.of(access, program.specs[access.buffer], len(stage.shape))
        for access, shape in zip((*stage.reads, *stage.writes), shapes, strict=True)
    ]


def _empty(spec: ArraySpec) -> Array:
    return NUMPY.empty(spec._replace(dtype=spec.dtype.carrier), None, 0).array


def _jobs(
    stage: Stage, operands: list[Any], values: Mapping[str, Any], device: Gpu
) -> list[Callable[[], None]]:
    """Return what runs a stage and, if its chunks cut a reduced axis, what combines their partial
    results."""
    if stage.tiling:
        chunks = host_windows.chunks_of(stage)
        shape, axes = (len(chunks), *(1 for _ in stage.shape)), (0,)
        first, rest = _with_partials(stage, operands, shape, axes, values, device)
        return [
            partial(host_windows.run_in_windows, first, operands, chunks, values, device),
            *rest,
        ]
    box = _chunk_shape(stage, operands)
    grid = [divide_up(size, step) or 1 for size, step in zip(stage.shape, box, strict=True)]
    if all(grid[axis] == 1 for axis in stage.axes):
        return [_Conveyor(stage, operands, box, grid, values, device).run]
    shape = tuple(grid[n] if n in stage.axes else size for n, size in enumerate(stage.shape))
    first, rest = _with_partials(stage, operands, shape, stage.axes, values, device)
    return [_Conveyor(first, operands, box, grid, values, device).run, *rest]


def _with_partials(
    stage: Stage,
    operands: list[Any],
    shape: Shape,
    axes: Shape,
    values: Mapping[str, Any],
    device: Gpu,
) -> tuple[Stage, list[Callable[[], None]]]:
    """Put partial results of a shape in the place of a stage's totals among its operands. Return
    the stage that fills those, and what combines them along some axes."""
    partials, finals = [], []
    added = (None,) * (len(shape) - len(stage.shape))
    for number, out in enumerate(stage.body.outputs, start=len(stage.reads)):
        if out.reducer:
            finals.append(operands[number][(*added, ...)])
            partials.append(_empty(dense_spec(shape, out.reducer.dtype)))
            operands[number] = partials[-1]
    if not partials:
        return stage, []
    first, second = stage.split(shape, axes, [f"partial[{n}]" for n in range(len(partials))])
    return first, _jobs(second, [*partials, *finals], values, device)


class _Conveyor:
    """Runs a stage chunk by chunk. `operands` has an Iota or an array with the stage's axes for
    each read and write. That of a reduction has an entry for each chunk along the reduced axes."""

    def __init__(
        self,
        stage: Stage,
        operands: Sequence[Array | Iota],
        box: Shape,
        grid: Sequence[int],
        values: Mapping[str, Any],
        device: Gpu,
    ) -> None:
        self._stage = stage
        self._operands = operands
        self._box = box
        self._grid = grid
        self._arguments = {
            name: values[name] for name in (*stage.scalars, STATUS) if name in values
        }
        self._device = device
        outputs = enumerate(stage.body.outputs, start=len(stage.reads))
        self._totals = {number for number, out in outputs if out.is_reduced}
        sizes = [
            {min(step, size), size % step or min(step, size)}
            for size, step in zip(stage.shape, box, strict=True)
        ]
        self._packings = {shape: self._pack(shape) for shape in itertools.product(*sizes)}

    def run(self) -> None:
        cells = itertools.product(*map(range, self._grid))
        threads = min(math.prod(self._grid), workers.core_count(), _MOST_THREADS)
        workers.run_together(lambda: self._drain(cells), threads)

    def _pack(self, shape: Shape) -> _Packing:
        specs = [self._chunk_spec(number, shape) for number in range(len(self._operands))]
        stage = self._stage.on_chunk(shape)
        executable = load_chunk(stage, specs, self._device, DEFAULT_STREAM)
        sizes = [
            0 if isinstance(operand, Iota) else spec.nbytes
            for operand, spec in zip(self._operands, specs, strict=True)
        ]
        offsets = [0, *itertools.accumulate(map(_aligned, sizes))]
        assert offsets[-1] <= STAGING_BYTES
        assert offsets[-1] + executable.scratch_bytes <= 2 * STAGING_BYTES
        names = *stage.read_buffers, *stage.written_buffers
        return _Packing(
            dict(zip(names, specs, strict=True)),
            executable,
            dict(zip((*names, SCRATCH), offsets, strict=True)),
            end_of_inputs=offsets[len(stage.reads)],
            end_of_outputs=offsets[-1],
        )

    def _chunk_spec(self, number: int, shape: Shape) -> ArraySpec:
        operand = self._operands[number]
        if isinstance(operand, Iota):
            return operand.spec(shape)
        sizes = tuple(1 if whole == 1 else n for whole, n in zip(operand.shape, shape, strict=True))
        sizes = (
            reduced_shape(sizes, self._stage.axes, keepdims=True)
            if number in self._totals
            else sizes
        )
        return dense_spec(sizes, as_dtype(operand.dtype), memory_order(sizes, [operand.strides]))

    def _drain(self, cells: Iterator[Shape]) -> workers.Steps:
        with self._device.staging.take() as staging:
            for cell in cells:  # shared between the threads; `product` hands each cell out once
                self._run_chunk(staging, cell)
                yield

    def _run_chunk(self, staging: StagingBuffer, cell: Shape) -> None:
        sizes = zip(cell, self._box, self._stage.shape, strict=True)
        spans = [slice(n * step, min((n + 1) * step, size)) for n, step, size in sizes]
        packing = self._packings[tuple(span.stop - span.start for span in spans)]
        values = {name: staging.address + offset for name, offset in packing.offsets.items()}
        outputs = []
        for number, (name, spec) in enumerate(packing.specs.items()):
            operand, offset = self._operands[number], packing.offsets[name]
            if isinstance(operand, Iota):
                values[name] = operand.from_origin([span.start for span in spans]).start
            elif spec.size:
                pinned = np.ndarray(spec.shape, operand.dtype, staging.host, offset, spec.strides)
                cuts = [
                    slice(None) if n == 1 else span
                    for n, span in zip(operand.shape, spans, strict=True)
                ]
                for axis in self._stage.axes if number in self._totals else ():
                    cuts[axis] = slice(cell[axis], cell[axis] + 1)
                chunk = operand[(*cuts, ...)]
                if number < len(self._stage.reads):
                    np.copyto(pinned, chunk)
                else:
                    outputs.append((chunk, pinned))
        staging.send(0, packing.end_of_inputs)
        packing.executable.launch(values | self._arguments, self._device, staging.stream)
        staging.receive(packing.end_of_inputs, packing.end_of_outputs)
        for chunk, pinned in outputs:
            np.copyto(chunk, pinned)


def _chunk_shape(stage: Stage, operands: Sequence[Array | Iota]) -> Shape:
    """Return the largest box that fits a staging buffer, grown from the largest array's fastest
    axis."""
    arrays = [operand for operand in operands if isinstance(operand, np.ndarray)]
    # Partial results may be wider than what they replace, so a reduction's count at their widest.
    element_bytes = sum(array.itemsize for array in arrays) + sum(
        out.reducer.dtype.itemsize for out in stage.body.outputs if out.reducer
    )
    room = _room(len(arrays), element_bytes)
    lead = max(arrays, key=lambda array: array.size)
    fastest_first = memory_order(lead.shape, [lead.strides])[::-1]
    box = [1] * len(stage.shape)
    reduced = [axis for axis in fastest_first if axis in stage.axes]
    least_reduced = room if stage.body.needs_whole_rows else _LEAST_REDUCED
    for axes, limit in ((reduced, least_reduced), (fastest_first, room)):
        for axis in axes:
            others = math.prod(box) // box[axis]
            box[axis] = max(min(stage.shape[axis], limit // others), box[axis])
    return tuple(box)


def _without_repeats(array: Array) -> Array:
    """Cut a broadcast view's repeated axes to size 1, so that they cross the bus once."""
    cuts = (slice(None) if stride or not array.size else slice(1) for stride in array.strides)
    return array[(*cuts, ...)]


def _aligned(nbytes: int) -> int:
    return round_up(nbytes, BUFFER_ALIGNMENT)
