"""Run a tiled stage a chunk at a time, for host arrays and for Dask.

A chunk's *window* is the chunk with a halo that is deep enough for all the stage's steps. It is a
torus of its own, on which the stage gives the right values within the chunk.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

from rtckern.ir.access import Access
from rtckern.ir.body import Body
from rtckern.ir.shapes import ArraySpec, Shape, dense_spec
from rtckern.ir.stage import Stage
from rtckern.ir.tiling import Arc, Cover, Reach, Tiling, reaches_of


class Stretch(NamedTuple):
    """This is a chunk's part of one ring, with the depth of its halo on either side."""

    start: int
    size: int
    halo: int

    def within(self, arc: Arc) -> range:
        """Return the chunk's points in an output's arc."""
        first = max(self.start, arc.start)
        return range(first, max(min(self.start + self.size, arc.start + arc.size), first))


def halos_of(stage: Stage) -> Shape:
    """Return the depth of halo that a chunk needs along each axis, if that axis is cut."""
    values = [out.value for out in stage.body.outputs]
    reaches = reaches_of(stage.body.nodes, values, len(stage.shape)).values()
    return tuple(map(max, *functools.reduce(Reach.joined, reaches)))


def arcs_of(stage: Stage) -> tuple[list[list[Arc]], list[list[Arc]]]:
    """Return the arcs of each read, and of each write."""
    tiling = stage.tiling
    assert tiling is not None
    reads, writes = (
        [[tiling.arcs[number] for number in cover.arcs] for cover in covers]
        for covers in (tiling.reads, tiling.writes)
    )
    return reads, writes


def on_window(stage: Stage, chunk: Sequence[Stretch]) -> tuple[Stage, list[ArraySpec]]:
    """Return the stage on a chunk's window, and the spec of each of its reads and writes.

    An input covers the window along the axes that it has. An output has only the chunk's points,
    and a total is the chunk's own."""
    tiling, rank = stage.tiling, len(stage.shape)
    assert tiling is not None
    shape = tuple(size + 2 * halo for _, size, halo in chunk)
    arcs = [_in_window(arc, chunk[arc.axis], stage.shape[arc.axis]) for arc in tiling.arcs]
    reads, writes = arcs_of(stage)

    def added(new: Sequence[Arc]) -> Cover:
        arcs.extend(new)
        return Cover(tuple(range(len(arcs) - len(new), len(arcs))))

    whole = added([Arc(axis, 0, size) for axis, size in enumerate(shape)]).arcs
    local = Tiling(
        (),
        tuple(Cover(tuple(whole[arc.axis] for arc in each)) for each in reads),
        tuple(added([_owned(arc, chunk[arc.axis]) for arc in each]) for each in writes),
        tuple(range(rank)),
    )._replace(arcs=tuple(arcs))
    body = _with_arrays_for_iotas(stage.body)
    shapes = [local.shape_of(cover, rank) for cover in local.reads + local.writes]
    for number, out in enumerate(body.outputs, start=len(reads)):
        shapes[number] = (1,) * rank if out.reducer else shapes[number]
    accesses = tuple(Access.along(f"chunk[{n}]", range(rank)) for n in range(len(shapes)))
    dtypes = body.dtypes
    moved = stage._replace(
        body=body,
        shape=shape,
        reads=accesses[: len(reads)],
        writes=accesses[len(reads) :],
        tiling=local,
    )
    return moved, list(map(dense_spec, shapes, dtypes))


def _in_window(arc: Arc, stretch: Stretch, ring: int) -> Arc:
    """Return an arc's points within a window. They are one arc there too, as it also is a ring."""
    length = stretch.size + 2 * stretch.halo
    start = (arc.start - stretch.start + stretch.halo) % ring
    from_start = max(min(arc.size, length - start), 0)
    wrapped = max(min(start + arc.size - ring, length), 0)
    return Arc(arc.axis, start if from_start else 0, from_start + wrapped)


def _owned(arc: Arc, stretch: Stretch) -> Arc:
    points = stretch.within(arc)
    return Arc(arc.axis, points.start - stretch.start + stretch.halo if points else 0, len(points))


@functools.lru_cache(maxsize=64)
def _with_arrays_for_iotas(body: Body) -> Body:
    inputs = tuple(input._replace(is_iota=False) for input in body.inputs)
    return dataclasses.replace(body, inputs=inputs)
