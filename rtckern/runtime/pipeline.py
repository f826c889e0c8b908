"""Host arrays through a GPU, a chunk at a time, so that their size does not matter.

Each worker thread has a staging buffer. While one copies a chunk into pinned memory, others have
theirs on the bus or in a kernel.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from rtckern import workers
from rtckern.arrays.numpy_arrays import NUMPY
from rtckern.arrays.view import View
from rtckern.codegen.schedule import Access, Pass
from rtckern.codegen.step_shapes import without_axes
from rtckern.dtypes import INT64, as_dtype
from rtckern.runtime.plan import Plan, Planner, Routine
from rtckern.shapes import (
    ArraySpec,
    Shape,
    dense_spec,
    divide_up,
    memory_order,
    padded,
    power_of_two_below,
    strides_within,
)
from rtckern.targets.cuda.gpu import Gpu
from rtckern.targets.cuda.staging import STAGING_BYTES, StagingBuffer

_MOST_THREADS = 8
_ALIGNMENT = 256
_LEAST_REDUCED = 256  # of a chunk, so that partial results are far fewer than the elements

Array = np.ndarray[Any, Any]


class _Counter(NamedTuple):
    start: int
    strides: Shape


class _Packing(NamedTuple):
    """How a chunk of one shape lies in a staging: the inputs, then the outputs, then scratch."""

    specs: list[ArraySpec]
    offsets: list[int]
    routine: Routine


def run_through_gpu(planner: Planner, plan: Plan, slots: Sequence[Any], device: Gpu) -> None:
    """`slots` has the value of each of the plan's: a host view, an argument, a counter's start."""
    for work in plan.passes:
        ports: list[Array | _Counter] = []
        for slot, shape in (*work.reads, *work.writes):
            value, spec = slots[slot], plan.specs[slot]
            assert spec is not None
            if isinstance(value, View):
                ports.append(value.as_numpy().reshape(padded(shape, len(work.shape))))
            else:
                ports.append(_Counter(value, strides_within(spec, shape, len(work.shape))))
        _Pipeline(planner, work, ports, [slots[slot] for slot in work.arguments], device).run()


class _Pipeline:
    def __init__(
        self, planner: Planner, work: Pass, ports: list[Any], arguments: list[Any], device: Gpu
    ) -> None:
        self._planner = planner
        self._work = work
        self._ports = [_without_repeats(it) if isinstance(it, np.ndarray) else it for it in ports]
        self._arguments = arguments
        self._device = device
        self._box = _chunk_shape(work, [it for it in self._ports if isinstance(it, np.ndarray)])
        self._grid = tuple(
            divide_up(size, step) or 1 for size, step in zip(work.shape, self._box, strict=True)
        )
        self._partials: set[int] = set()  # the ports that have one entry a chunk along reduced axes

    def run(self) -> None:
        work, axes = self._work, self._work.axes or ()
        if not work.has_results:
            return
        finishing = self._split_reductions() if any(self._grid[axis] > 1 for axis in axes) else None
        # Every shape of chunk is compiled before the first is written.
        sizes = [
            {min(step, size), size % step or min(step, size)}
            for size, step in zip(work.shape, self._box, strict=True)
        ]
        packings = {shape: self._pack(shape) for shape in itertools.product(*sizes)}
        cells = itertools.product(*map(range, self._grid))
        staging = min(math.prod(self._grid), workers.core_count(), _MOST_THREADS)
        workers.run_all([lambda: self._drain(cells, packings)] * staging)
        if finishing is not None:
            finishing.run()

    def _split_reductions(self) -> "_Pipeline":
        work, axes = self._work, self._work.axes or ()
        shape = tuple(self._grid[n] if n in axes else size for n, size in enumerate(work.shape))
        self._work, second = work.split(shape, axes, len(self._ports))
        finals, partials = [], []
        for number, out in enumerate(work.body.outputs, start=len(work.reads)):
            if out.reducer:
                finals.append(self._ports[number])
                partials.append(NUMPY.empty(dense_spec(shape, out.reducer.dtype), None, 0).array)
                self._ports[number] = partials[-1]
                self._partials.add(number)
        return _Pipeline(self._planner, second, [*partials, *finals], [], self._device)

    def _pack(self, shape: Shape) -> _Packing:
        work, axes = self._work, self._work.axes or ()
        specs, offsets = [], [0]
        for number, port in enumerate(self._ports):
            if isinstance(port, _Counter):
                specs.append(ArraySpec(shape, port.strides, INT64))
                offsets.append(offsets[-1])
                continue
            own = tuple(
                1 if whole == 1 else size for whole, size in zip(port.shape, shape, strict=True)
            )
            own = without_axes(own, axes, keepdims=True) if number in self._partials else own
            specs.append(dense_spec(own, as_dtype(port.dtype), memory_order(own, [port.strides])))
            offsets.append(offsets[-1] + _aligned(specs[-1].nbytes))
        accesses = tuple(Access(number, spec.shape) for number, spec in enumerate(specs))
        chunk = work._replace(
            shape=shape,
            reads=accesses[: len(work.reads)],
            writes=accesses[len(work.reads) :],
            arguments=tuple(range(len(specs), len(specs) + len(self._arguments))),
        )
        all_specs = [*specs, *[None] * len(self._arguments)]
        routine = self._planner.prepare([chunk], all_specs, self._device)
        for spec, _ in routine.scratch:
            offsets.append(offsets[-1] + _aligned(spec.nbytes))
        assert offsets[len(specs)] <= STAGING_BYTES
        assert offsets[-1] <= 2 * STAGING_BYTES
        return _Packing(specs, offsets, routine)

    def _drain(self, cells: Iterator[Shape], packings: dict[Shape, _Packing]) -> None:
        with self._device.staging.take() as staging:
            for cell in cells:  # shared between the threads; `product` hands each cell out once
                sizes = zip(cell, self._box, self._work.shape, strict=True)
                spans = [slice(n * step, min((n + 1) * step, size)) for n, step, size in sizes]
                self._run_chunk(
                    staging, cell, spans, packings[tuple(it.stop - it.start for it in spans)]
                )

    def _run_chunk(
        self, staging: StagingBuffer, cell: Shape, spans: list[slice], packing: _Packing
    ) -> None:
        specs, offsets, routine = packing
        first_output = len(self._work.reads)
        values, outputs = [], []
        for number, (port, spec, offset) in enumerate(
            zip(self._ports, specs, offsets, strict=False)
        ):
            if isinstance(port, _Counter):
                skipped = sum(it.start * n for it, n in zip(spans, port.strides, strict=True))
                values.append(port.start + skipped // spec.dtype.itemsize)
                continue
            values.append(staging.address + offset)
            if spec.size:
                pinned = np.ndarray(spec.shape, port.dtype, staging.host, offset, spec.strides)
                chunk = port[self._index(number, cell, spans)]
                if number < first_output:
                    np.copyto(pinned, chunk)
                else:
                    outputs.append((chunk, pinned))
        values += self._arguments + [
            staging.address + offset for offset in offsets[len(specs) : -1]
        ]
        staging.send(0, offsets[first_output])
        routine.run(values, staging.stream)
        staging.receive(offsets[first_output], offsets[len(specs)])
        for chunk, pinned in outputs:
            np.copyto(chunk, pinned)

    def _index(self, number: int, cell: Shape, spans: list[slice]) -> Any:
        cuts = [
            slice(None) if n == 1 else it
            for n, it in zip(self._ports[number].shape, spans, strict=True)
        ]
        for axis in (self._work.axes or ()) if number in self._partials else ():
            cuts[axis] = slice(cell[axis], cell[axis] + 1)
        return *cuts, ...


def _chunk_shape(work: Pass, arrays: Sequence[Array]) -> Shape:
    """The largest box that fits a staging, grown from the fastest axis of the largest array."""
    # Partial results may be wider than what they replace, so a reduction's count at their widest.
    element_bytes = sum(it.itemsize for it in arrays) + 4 * sum(
        bool(it.reducer) for it in work.body.outputs
    )
    room = power_of_two_below((STAGING_BYTES - _ALIGNMENT * len(arrays)) // element_bytes)
    lead = max(arrays, key=lambda it: it.size)
    fastest_first = memory_order(lead.shape, [lead.strides])[::-1]
    box = [1] * len(work.shape)
    reduced = [axis for axis in fastest_first if axis in (work.axes or ())]
    for axes, limit in ((reduced, _LEAST_REDUCED), (fastest_first, room)):
        for axis in axes:
            others = math.prod(box) // box[axis]
            box[axis] = max(min(work.shape[axis], limit // others), box[axis])
    return tuple(box)


def _without_repeats(array: Array) -> Array:
    """A broadcast view with its repeated axes cut to size 1, so that they cross the bus once."""
    cuts = (slice(None) if stride or not array.size else slice(1) for stride in array.strides)
    return array[(*cuts, ...)]


def _aligned(nbytes: int) -> int:
    return divide_up(nbytes, _ALIGNMENT) * _ALIGNMENT
