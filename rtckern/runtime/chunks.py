"""Host chunks and Dask's tasks share these: programs that run a chunk at a time, and positions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rtckern.ir.access import Access
from rtckern.ir.cost import Cost, Machine
from rtckern.ir.dtypes import INT64
from rtckern.ir.program import Program
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.ir.stage import Stage, stages_of


class Iota(NamedTuple):
    """Positions over a whole stage, from which a chunk takes its own."""

    strides: Shape  # in bytes, as if it were an array
    start: int

    @classmethod
    def of(cls, access: Access, spec: ArraySpec, rank: int) -> "Iota":
        return cls(access.strides(spec, rank), access.offset(spec) // INT64.itemsize)

    def spec(self, shape: Shape) -> ArraySpec:
        return ArraySpec(shape, self.strides, INT64)

    def from_origin(self, origin: Sequence[int]) -> "Iota":
        """Return the positions of the chunk that begins at `origin`."""
        offset = sum(n * stride for n, stride in zip(origin, self.strides, strict=True))
        return self._replace(start=self.start + offset // INT64.itemsize)


class InChunks(NamedTuple):
    """A machine that runs each stage a chunk at a time, on a card that is not yet known."""

    has_whole_rows: bool
    needs_slices: bool = True
    runs_tiles: bool = False

    def duration(self, stage: Stage, buffers: Program) -> Cost:
        return self.cost(stage, buffers)

    def cost(self, stage: Stage, buffers: Program) -> Cost:
        moved = stage.bytes_moved(buffers.specs)
        if stage.body.is_row_program and not (self.has_whole_rows and _runs_anywhere(stage)):
            return Cost(moved, objection="its chunks may not hold whole rows")
        return Cost(moved, objection="" if _keeps_its_axes(stage) else "its chunks would differ")


def chunked_programs(program_for: Callable[[Machine], Program]) -> tuple[Program, ...]:
    """Return the programs whose stages can run a chunk at a time, the most fused first.

    Only the first may ask for whole rows, other than those of a scan."""
    programs = [program_for(InChunks(has_whole_rows=True))]
    if any(stage.body.is_row_program for stage in stages_of(programs[0])):
        programs.append(program_for(InChunks(has_whole_rows=False)))
    return tuple(
        program for program in programs if all(stage.can_be_chunked for stage in stages_of(program))
    )


def _runs_anywhere(stage: Stage) -> bool:
    """Tell whether a row program needs no registers for its rows, as any card may have too few."""
    return not (stage.column_axes or stage.segment_axes or stage.body.scans)


def _keeps_its_axes(stage: Stage) -> bool:
    orders = ([axis for index in write.at for axis, _ in index.terms] for write in stage.writes)
    return stage.can_be_chunked and all(order == sorted(order) for order in orders)  # type: ignore[type-var]
