"""Host chunks and Dask's tasks share these: programs that run a chunk at a time, and positions."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from rtckern.ir.access import Access
from rtckern.ir.dtypes import INT64
from rtckern.ir.program import Program
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.ir.stage import Fusion, stages_of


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


def chunked_programs(program_for: Callable[[Fusion], Program]) -> tuple[Program, ...]:
    """Return the programs whose stages can run a chunk at a time, the most fused first.

    Only the first may ask for whole rows, other than those of a scan."""

    def can_be_chunked(program: Program) -> bool:
        return all(stage.can_be_chunked for stage in stages_of(program))

    rows, plain = program_for(Fusion.ROWS), program_for(Fusion.SPLIT)
    last = plain if can_be_chunked(plain) else program_for(Fusion.REGIONS)
    return tuple(filter(can_be_chunked, [last] if rows is plain else [rows, last]))
