"""Host arrays through a GPU, a chunk at a time, so that their size does not matter.

Each worker thread has a staging buffer. While one copies a chunk into pinned memory, others have
theirs on the bus or in a kernel. What passes between stages waits in host memory.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern.ir.dtypes import COMPLEX128, as_dtype
from rtckern.ir.shapes import (
    BUFFER_ALIGNMENT,
    ArraySpec,
    Shape,
    dense_spec,
    memory_order,
    reduced_shape,
)
from rtckern.ir.stage import CHUNKED_FUSIONS, STATUS, Fusion, Stage
from rtckern.runtime.executable import Executable, Iota, Loaded
from rtckern.runtime.memory.host import NUMPY
from rtckern.targets.base import DEFAULT_STREAM
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.cuda.staging import STAGING_BYTES, StagingBuffer
from rtckern.util import workers
from rtckern.util.integers import divide_up, power_of_two_below, round_up

_MOST_THREADS = 8
_LEAST_REDUCED = 256  # of a chunk, so that partial results are far fewer than the elements

Array = np.ndarray[Any, Any]


class _Packing(NamedTuple):
    """How a chunk of one shape lies in a staging buffer: inputs, outputs, then partial results."""

    specs: Mapping[str, ArraySpec]
    loaded: Loaded
    offsets: dict[str, int]
    end_of_inputs: int
    end_of_outputs: int


def runs_in_chunks(executable: Executable) -> bool:
    staged = map(executable.staged, CHUNKED_FUSIONS[1:])
    return any(it.can_be_chunked and all(map(_has_room_for_scan, it.stages)) for it in staged)


def _has_room_for_scan(stage: Stage) -> bool:
    count, row = len(stage.reads + stage.writes), (stage.shape[axis] for axis in stage.axes)
    return not stage.body.scan or math.prod(row) <= _room(count, count * COMPLEX128.itemsize)


def _room(arrays: int, element_bytes: int) -> int:
    """How many elements a chunk may have."""
    return power_of_two_below((STAGING_BYTES - BUFFER_ALIGNMENT * arrays) // element_bytes)


def run_through_gpu(
    executable: Executable, arrays: Mapping[str, Array], values: Mapping[str, Any], device: Gpu
) -> None:
    # All are compiled before the first chunk is written.
    attempts = (_plan(executable, it, arrays, values, device) for it in CHUNKED_FUSIONS)
    for pipeline in next(it for it in attempts if it is not None):
        pipeline.run()


def _plan(
    executable: Executable,
    fusion: Fusion,
    given: Mapping[str, Array],
    values: Mapping[str, Any],
    device: Gpu,
) -> list["_Pipeline"] | None:
    """None if a chunk has no room for rows that must be whole."""
    stages, temporaries = staged = executable.staged(fusion)
    if not staged.can_be_chunked:
        return None
    arrays = {**given, **{name: _empty(spec) for name, spec in temporaries.items()}}
    work = []
    for stage in stages:
        rank = len(stage.shape)
        operands = [
            _without_repeats(access.in_stage(arrays[access.buffer], stage.shape))
            if access.buffer in arrays
            else executable.iota(access, rank, values)
            for access in (*stage.reads, *stage.writes)
        ]
        if stage.body.needs_whole_rows and not stage.runs_on(_chunk_shape(stage, operands)):
            return None
        work += [(stage, operands)] * stage.has_results
    return [it for stage, operands in work for it in _pipelines(stage, operands, values, device)]


def _empty(spec: ArraySpec) -> Array:
    return NUMPY.empty(spec._replace(dtype=spec.dtype.carrier), None, 0).array


def _pipelines(
    stage: Stage, operands: list[Any], values: Mapping[str, Any], device: Gpu
) -> list["_Pipeline"]:
    """One for the stage and, if its chunks cut a reduced axis, more for their partial results."""
    box = _chunk_shape(stage, operands)
    grid = [divide_up(size, step) or 1 for size, step in zip(stage.shape, box, strict=True)]
    if all(grid[axis] == 1 for axis in stage.axes):
        return [_Pipeline(stage, operands, box, grid, values, device)]
    shape = tuple(grid[n] if n in stage.axes else size for n, size in enumerate(stage.shape))
    partials, finals = [], []
    for number, out in enumerate(stage.body.outputs, start=len(stage.reads)):
        if out.reducer:
            finals.append(operands[number])
            partials.append(_empty(dense_spec(shape, out.reducer.dtype)))
            operands[number] = partials[-1]
    first, second = stage.split(shape, stage.axes, [f"partial[{n}]" for n in range(len(partials))])
    rest = _pipelines(second, [*partials, *finals], values, device)
    return [_Pipeline(first, operands, box, grid, values, device), *rest]


class _Pipeline:
    """`operands` has an Iota or an array, with the stage's axes, for each read and write. That of
    a reduction has an entry for each chunk along the reduced axes."""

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
        executable = Executable.of_stage(self._stage.on_chunk(shape), specs)
        loaded = executable.load(self._device, DEFAULT_STREAM)
        partials = loaded.scratch
        sizes = [
            0 if isinstance(operand, Iota) else spec.nbytes
            for operand, spec in zip(self._operands, specs, strict=True)
        ]
        sizes += [spec.nbytes for spec in partials.values()]
        offsets = [0, *itertools.accumulate(map(_aligned, sizes))]
        assert offsets[len(specs)] <= STAGING_BYTES
        assert offsets[-1] <= 2 * STAGING_BYTES
        named = dict(zip((*executable.specs, *partials), offsets, strict=False))
        ends = offsets[len(self._stage.reads)], offsets[len(specs)]
        return _Packing(executable.specs, loaded, named, *ends)

    def _chunk_spec(self, number: int, shape: Shape) -> ArraySpec:
        operand = self._operands[number]
        if isinstance(operand, Iota):
            return operand.spec(shape)
        own = tuple(1 if whole == 1 else n for whole, n in zip(operand.shape, shape, strict=True))
        own = reduced_shape(own, self._stage.axes, keepdims=True) if number in self._totals else own
        return dense_spec(own, as_dtype(operand.dtype), memory_order(own, [operand.strides]))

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
                values[name] = operand.start_at([span.start for span in spans])
            elif spec.size:
                pinned = np.ndarray(spec.shape, operand.dtype, staging.host, offset, spec.strides)
                cuts = [
                    slice(None) if n == 1 else it
                    for n, it in zip(operand.shape, spans, strict=True)
                ]
                for axis in self._stage.axes if number in self._totals else ():
                    cuts[axis] = slice(cell[axis], cell[axis] + 1)
                chunk = operand[(*cuts, ...)]
                if number < len(self._stage.reads):
                    np.copyto(pinned, chunk)
                else:
                    outputs.append((chunk, pinned))
        staging.send(0, packing.end_of_inputs)
        packing.loaded.launch(values | self._arguments, staging.stream)
        staging.receive(packing.end_of_inputs, packing.end_of_outputs)
        for chunk, pinned in outputs:
            np.copyto(chunk, pinned)


def _chunk_shape(stage: Stage, operands: Sequence[Array | Iota]) -> Shape:
    """The largest box that fits a staging buffer, grown from the largest array's fastest axis."""
    arrays = [it for it in operands if isinstance(it, np.ndarray)]
    # Partial results may be wider than what they replace, so a reduction's count at their widest.
    element_bytes = sum(it.itemsize for it in arrays) + sum(
        out.reducer.dtype.itemsize for out in stage.body.outputs if out.reducer
    )
    room = _room(len(arrays), element_bytes)
    lead = max(arrays, key=lambda it: it.size)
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
    """A broadcast view with its repeated axes cut to size 1, so that they cross the bus once."""
    cuts = (slice(None) if stride or not array.size else slice(1) for stride in array.strides)
    return array[(*cuts, ...)]


def _aligned(nbytes: int) -> int:
    return round_up(nbytes, BUFFER_ALIGNMENT)
