"""A library call: the step of a Program that runs a routine on whole buffers."""

from collections.abc import Hashable, Mapping
from typing import NamedTuple

from rtckern.ir.lines import Line
from rtckern.ir.routines import Routine
from rtckern.ir.shapes import ArraySpec


class BufferView(NamedTuple):
    """An array that lies within a buffer."""

    buffer: str
    spec: ArraySpec
    offset: int = 0  # in bytes


class LibraryCall(NamedTuple):
    routine: Routine
    operands: tuple[BufferView, ...]
    results: tuple[BufferView, ...]
    lines: tuple[Line, ...] = ()  # of the user's source

    @property
    def steps(self) -> tuple["LibraryCall"]:
        return (self,)

    @property
    def read_buffers(self) -> list[str]:
        return [operand.buffer for operand in self.operands]

    @property
    def written_buffers(self) -> list[str]:
        overwritten = (view for n, view in enumerate(self.operands) if self.routine.overwrites(n))
        return list(dict.fromkeys(view.buffer for view in (*self.results, *overwritten)))

    def places(self, specs: Mapping[str, ArraySpec]) -> Mapping[str, Hashable]:
        return {}

    def describe(self) -> list[str]:
        shapes = " and ".join(str(operand.spec.shape) for operand in self.operands)
        return [
            f"{self.routine.name} of {shapes}, by {self.routine.library}",
            f"reads {', '.join(self.read_buffers)}",
            f"writes {', '.join(self.written_buffers)}",
        ]

    def find_fault(self, specs: Mapping[str, ArraySpec]) -> str | None:
        for buffer, spec, offset in (*self.operands, *self.results):
            (low, high), (start, end) = spec.reach, specs[buffer].reach
            if offset + low < start or offset + high > end:
                return f"reaches outside {buffer}"
        return None

    def traffic(self, specs: Mapping[str, ArraySpec]) -> tuple[dict[str, int], dict[str, int]]:
        """Return the least bytes that it reads and writes, by buffer."""
        reads, writes = (
            {view.buffer: view.spec.distinct_bytes for view in views}
            for views in (self.operands, self.results)
        )
        return reads, writes
