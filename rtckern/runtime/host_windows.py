"""Send host arrays through a GPU for a tiled stage. Each chunk crosses the bus once for all of the
stage's steps."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rtckern.fusion.memory import SCRATCH
from rtckern.ir.dtypes import UINT8
from rtckern.ir.shapes import Shape, dense_spec
from rtckern.ir.stage import Stage
from rtckern.ir.tiling import Arc
from rtckern.runtime.chunks import Iota
from rtckern.runtime.executable import load_chunk
from rtckern.runtime.memory.buffer import DeviceBuffer, upload
from rtckern.runtime.memory.device import BUFFERS
from rtckern.runtime.memory.host import NUMPY
from rtckern.runtime.memory.transfers import downloaded
from rtckern.runtime.windows import Stretch, arcs_of, halos_of, on_window
from rtckern.targets.base import DEFAULT_STREAM, Device
from rtckern.util.integers import divide_up

CHUNK_BYTES = 1 << 29  # of all a chunk's inputs and outputs
_LEAST_HALOS = 8  # in a chunk's length, so that little is sent twice

Array = np.ndarray[Any, Any]


def run_in_windows(
    stage: Stage,
    operands: Sequence[Array | Iota],
    chunks: Sequence[Sequence[Stretch]],
    values: Mapping[str, Any],
    device: Device,
) -> None:
    """`operands` has an Iota or an array with the stage's axes, for each read and write. That of
    a total has an entry for each chunk."""
    reads, writes = arcs_of(stage)
    arrays = [
        operand.as_array(shape, np) if isinstance(operand, Iota) else operand
        for operand, shape in zip(operands, itertools.chain(*stage.loop_shapes), strict=True)
    ]
    inputs, homes = arrays[: len(reads)], arrays[len(reads) :]
    # Later chunks still need what an earlier one would write over.
    outputs = [
        np.empty_like(home) if any(np.may_share_memory(home, x) for x in inputs) else home
        for home in homes
    ]
    for number, chunk in enumerate(chunks):
        windows = [
            _window(array, arcs, chunk, stage.shape)
            for array, arcs in zip(inputs, reads, strict=True)
        ]
        for position, result in enumerate(results_on(stage, chunk, windows, values, device)):
            if stage.body.outputs[position].reducer:
                outputs[position][number] = result
            else:
                spans = ((arc.start, chunk[arc.axis].within(arc)) for arc in writes[position])
                key = tuple(slice(span.start - start, span.stop - start) for start, span in spans)
                outputs[position][key] = result
    for home, output in zip(homes, outputs, strict=True):
        if output is not home:
            np.copyto(home, output)


def chunks_of(stage: Stage) -> list[tuple[Stretch, ...]]:
    """Cut the first axes first, and as evenly as can be."""
    point_bytes = sum(dtype.itemsize for dtype in stage.body.dtypes)
    excess, axes = divide_up(math.prod(stage.shape) * point_bytes, CHUNK_BYTES), []
    for size, halo in zip(stage.shape, halos_of(stage), strict=True):
        count = max(min(excess, size // max(_LEAST_HALOS * halo, 2)), 1)
        ends = itertools.pairwise(size * n // count for n in range(count + 1))
        depth = halo if count > 1 else 0  # A whole ring needs no halo.
        axes.append([Stretch(start, end - start, depth) for start, end in ends])
        excess = divide_up(excess, count)
    return list(itertools.product(*axes))


def _window(array: Array, arcs: Sequence[Arc], chunk: Sequence[Stretch], rings: Shape) -> Array:
    for axis, first, _ in arcs:
        start, size, halo = chunk[axis]
        indices = (np.arange(start - halo, start + size + halo) - first) % rings[axis]
        if indices[-1] - indices[0] == len(indices) - 1 and indices[-1] < array.shape[axis]:
            array = array[(*[slice(None)] * axis, slice(indices[0], indices[-1] + 1))]
        else:
            array = array.take(indices, axis, mode="clip")
    return np.ascontiguousarray(array)


def results_on(
    stage: Stage,
    chunk: Sequence[Stretch],
    windows: Sequence[Array],
    values: Mapping[str, Any],
    device: Device,
) -> list[Array]:
    """Return what a stage gives within one chunk, from a window of each input in C order."""
    local, specs = on_window(stage, chunk)
    executable = load_chunk(local, specs, device, DEFAULT_STREAM)
    inputs = [BUFFERS.view(upload(DeviceBuffer, window, device)) for window in windows]
    outputs = [BUFFERS.empty(spec, device, DEFAULT_STREAM) for spec in specs[len(inputs) :]]
    scratch = BUFFERS.empty(dense_spec((executable.scratch_bytes,), UINT8), device, DEFAULT_STREAM)
    names = *local.read_buffers, *local.written_buffers, SCRATCH
    addresses = {
        name: view.pointer for name, view in zip(names, (*inputs, *outputs, scratch), strict=True)
    }
    executable.launch({**values, **addresses}, device, DEFAULT_STREAM)
    return [downloaded(output, NUMPY).as_numpy() for output in outputs]
