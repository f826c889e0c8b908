"""Run a tiled stage on Dask arrays. Chunks exchange a deep halo once for all of its steps."""

import dataclasses
import itertools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np

from rtckern.interop.dask.stored_stages import decoded, encoded
from rtckern.ir.shapes import Shape
from rtckern.ir.stage import Stage
from rtckern.ir.tiling import Arc
from rtckern.runtime.arguments import Options
from rtckern.runtime.call import Call
from rtckern.runtime.context import find_context
from rtckern.runtime.host_windows import results_on
from rtckern.runtime.libraries import view_of
from rtckern.runtime.view import Library
from rtckern.runtime.windows import Stretch, arcs_of, halos_of

_LEAST_HALOS = 3  # in a chunk's length


class Placing(NamedTuple):
    """This is what a task needs besides its stage and its arrays."""

    arguments: tuple[tuple[str, Any], ...]
    device: Any
    default_library: Library


def in_windows(stage: Stage, inputs: Sequence[Any], placing: Placing) -> list[Any]:
    """Return a tiled stage's outputs, with its axes. A total has an entry for each chunk."""
    reads, writes = arcs_of(stage)
    covering = [
        _on_torus(array, arcs, stage.shape) for array, arcs in zip(inputs, reads, strict=True)
    ]
    lead = max(inputs, key=operator.attrgetter("size"))
    stretches = tuple(map(_stretches, lead.chunks, stage.shape, halos_of(stage)))
    windows = [
        _windows(array, arcs, stretches) for array, arcs in zip(covering, reads, strict=True)
    ]
    task = _Task(encoded(stage), stretches, placing)
    rank, counts = len(stage.shape), tuple((1,) * len(axis) for axis in stretches)
    mapped = da.map_blocks(task, *windows, chunks=counts, meta=np.empty((0,) * rank, object))
    results = []
    for number, (out, arcs) in enumerate(zip(stage.body.outputs, writes, strict=True)):
        sizes = tuple(tuple(len(part.within(arc)) for part in stretches[arc.axis]) for arc in arcs)
        meta = np.empty((0,) * rank, out.dtype.carrier.numpy)
        result = mapped.map_blocks(
            operator.getitem, number, chunks=counts if out.reducer else sizes, meta=meta
        )
        # A chunk that lies outside the output gives nothing.
        results.append(result.blocks[tuple(map(_filled_chunks, result.chunks))])
    return results


def _stretches(chunks: Sequence[int], ring: int, halo: int) -> tuple[Stretch, ...]:
    """Cut a ring as an array on it is cut, but into no part that is small beside its halo."""
    least, starts = max(_LEAST_HALOS * halo, 2), [0]
    for start in itertools.accumulate(chunks[:-1]):
        if starts[-1] + least <= start <= ring - least:
            starts.append(start)
    ends = itertools.pairwise([*starts, ring])
    depth = halo if len(starts) > 1 else 0  # A whole ring needs no halo.
    return tuple(Stretch(start, end - start, depth) for start, end in ends)


def _on_torus(array: Any, arcs: Sequence[Arc], rings: Shape) -> Any:
    """Return an array that covers the rings along which an input runs."""
    for axis, start, size in arcs:
        if size < rings[axis]:
            gap = (*array.shape[:axis], rings[axis] - size, *array.shape[axis + 1 :])
            chunks = (*array.chunks[:axis], -1, *array.chunks[axis + 1 :])
            array = da.concatenate([array, da.ones(gap, dtype=array.dtype, chunks=chunks)], axis)
        if start:
            array = da.roll(array, start, axis)
    return array


def _windows(array: Any, arcs: Sequence[Arc], stretches: Sequence[Sequence[Stretch]]) -> Any:
    axes = [arc.axis for arc in arcs]
    array = array.rechunk({axis: tuple(part.size for part in stretches[axis]) for axis in axes})
    depths = {axis: stretches[axis][0].halo if axis in axes else 0 for axis in range(array.ndim)}
    if not any(depths.values()):
        return array
    return da.overlap.overlap(array, depths, "periodic", allow_rechunk=False)


def _filled_chunks(sizes: Sequence[int]) -> slice:
    filled = [number for number, size in enumerate(sizes) if size]
    return slice(filled[0], filled[-1] + 1)


@dataclasses.dataclass(frozen=True)
class _Task:
    """Runs a stage on one window. It holds only plain data, so it pickles and tokenizes."""

    __name__ = "rtckern"  # for Dask's keys

    stage: str
    stretches: tuple[tuple[Stretch, ...], ...]
    placing: Placing

    def __call__(self, *windows: Any, block_id: Any = None) -> tuple[Any, ...]:
        arguments, device, default_library = self.placing
        arrays = [np.ascontiguousarray(window) for window in windows]
        call = Call({"window": view_of(arrays[0])}, (), Options(device=device))
        chunk = [axis[number] for axis, number in zip(self.stretches, block_id, strict=True)]
        target = find_context(call, default_library).device
        return tuple(results_on(decoded(self.stage), chunk, arrays, dict(arguments), target))
