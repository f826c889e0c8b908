"""Host chunks and Dask's tasks share these: programs that run a chunk at a time, and positions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from rtckern.ir.access import Access
from rtckern.ir.cost import Cost, Machine
from rtckern.ir.dtypes import INT64
from rtckern.ir.program import Program
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.ir.sizes import value_of
from rtckern.ir.stage import Stage, is_tiled, stages_of
from rtckern.runtime.windows import Stretch, on_window
from rtckern.schedule.launches import Scheduler
from rtckern.targets.chip import Chip

_LEAST_CHIP = Chip.of(75)


class Iota(NamedTuple):
    """Positions over a whole stage, from which a chunk takes its own."""

    strides: Shape  # in bytes, as if it were an array
    start: int

    @classmethod
    def of(cls, access: Access, spec: ArraySpec, rank: int) -> "Iota":
        return cls(access.strides(spec, rank), access.offset(spec) // INT64.itemsize)

    def spec(self, shape: Shape) -> ArraySpec:
        return ArraySpec(shape, self.strides, INT64)

    def as_array(self, shape: Shape, library: Any) -> Any:
        """Return the positions in an array of NumPy's or of Dask's."""
        array = library.full((1,) * len(shape), self.start, dtype=INT64.numpy)
        for axis, (size, stride) in enumerate(zip(shape, self.strides, strict=True)):
            along = [size if n == axis else 1 for n in range(len(shape))]
            array = array + library.arange(size).reshape(along) * (stride // INT64.itemsize)
        return array

    def from_origin(self, origin: Sequence[int]) -> "Iota":
        """Return the positions of the chunk that begins at `origin`."""
        offset = sum(n * stride for n, stride in zip(origin, self.strides, strict=True))
        return self._replace(start=self.start + offset // INT64.itemsize)


class InChunks(NamedTuple):
    """A machine that runs each stage a chunk at a time, on a card that is not yet known."""

    has_whole_rows: bool
    needs_slices: bool = True
    runs_tiles: bool = False

    def has_room_for(self, nbytes: int) -> bool:
        return True  # The card sees only a chunk at a time.

    def duration(self, stage: Stage, buffers: Program) -> Cost:
        """Only the bytes count, since they cross a bus or a network."""
        moved = stage.bytes_moved(buffers.specs)
        if stage.tiling:
            whole, specs = on_window(stage, [Stretch(0, size, 0) for size in stage.shape])
            names = dict(zip((*whole.read_buffers, *whole.written_buffers), specs, strict=True))
            if not Scheduler(buffers._replace(specs=names), _LEAST_CHIP).tiles_for(whole):
                return Cost(moved, objection="some cards have no tile that can hold it")
        return Cost(value_of(moved))

    def cost(self, stage: Stage, buffers: Program) -> Cost:
        moved = stage.bytes_moved(buffers.specs)
        if stage.body.is_row_program and not (self.has_whole_rows and _runs_anywhere(stage)):
            return Cost(moved, objection="its chunks may not hold whole rows")
        return Cost(moved, objection="" if _keeps_its_axes(stage) else "its chunks would differ")


def chunked_programs(program_for: Callable[[Machine], Program]) -> tuple[Program, ...]:
    """Return the programs whose stages can run a chunk at a time, the most fused first.

    The last asks for no tiles, and for no whole rows other than those of a scan."""
    programs = [program_for(InChunks(has_whole_rows=True, runs_tiles=True))]
    if is_tiled(programs[0]):
        programs.append(program_for(InChunks(has_whole_rows=True)))
    if any(stage.body.is_row_program for stage in stages_of(programs[-1])):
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
