"""A stage: a body in one loop over a shape, and the buffers that it touches."""

import dataclasses
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, cast

from rtckern.ir.access import Access
from rtckern.ir.affine import Affine, substituted, variables_of
from rtckern.ir.body import Body, Input
from rtckern.ir.faults import Fault
from rtckern.ir.geometry import Box
from rtckern.ir.library_call import LibraryCall
from rtckern.ir.lines import Line
from rtckern.ir.op import Kind
from rtckern.ir.primitives import LOAD_AT, Rows
from rtckern.ir.program import Program
from rtckern.ir.shapes import ArraySpec, Shape
from rtckern.ir.sizes import untraced
from rtckern.ir.tiling import Tiling

POSITIONS = "iota[]"  # the buffer 0, 1, 2, ..., from which a body takes its own indices
STATUS = "status[]"  # where a kernel reports a fault, and is told to stop

# A chunk's stage cannot be split any more, so its row program must do well on any card.
_LONGEST_CHUNKED_ROW = 1 << 16
_MOST_CHUNKED_TOTALS = 16


class Stride(NamedTuple):
    """A buffer's stride along one of its axes, in elements."""

    buffer: str
    axis: int
    # The next axis's stride is subtracted this many times. If that is the next axis's size, and
    # the buffer is dense, the result is 0.
    beyond: int = 0

    def within(self, spec: ArraySpec) -> int:
        stride = spec.strides[self.axis]
        if self.beyond:
            stride -= self.beyond * spec.strides[self.axis + 1]
        return stride // spec.dtype.itemsize


# A host scalar's name, or a buffer's for its address; or something that comes to a number.
Argument = str | Stride | Fault | int


class Interior(NamedTuple):
    """The simpler code that a stencil runs within a box of its loop, and what that code reads."""

    box: Box
    body: Body
    reads: tuple[Access, ...]
    arguments: tuple[Argument, ...]


class Stage(NamedTuple):
    body: Body
    shape: Shape
    axes: Shape  # those that its reductions or its scan run over
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    arguments: tuple[Argument, ...]
    reason: str = ""  # why it is not part of the stage before it
    column_axes: Shape = ()  # in a row program, those that its outputs are reduced over
    interior: Interior | None = None
    segment_axes: Shape = ()  # in a row program, the last of its axes, for totals of parts of a row
    rows: Rows | None = None  # of a scatter
    tiling: Tiling | None = None  # if it is a pass of a pipeline
    lines: tuple[Line, ...] = ()  # of the user's source, whose work it does

    @property
    def has_results(self) -> bool:
        reduced = () if self.body.scans or self.body.sorts else self.axes
        return all(size or axis in reduced for axis, size in enumerate(self.shape))

    @property
    def scalars(self) -> list[str]:
        """Return the names of the host scalars among its arguments."""
        pairs = zip(self.arguments, self.body.arguments, strict=True)
        return [name for name, argument in pairs if isinstance(name, str) and not argument.is_table]

    @property
    def all_reads(self) -> tuple[Access, ...]:
        """Return its reads, including those that only its interior makes."""
        return self.interior.reads if self.interior else self.reads

    @property
    def read_buffers(self) -> list[str]:
        return [access.buffer for access in self.all_reads]

    @property
    def written_buffers(self) -> list[str]:
        return [access.buffer for access in self.writes]

    @property
    def can_be_chunked(self) -> bool:
        """Tell whether a part of its loop needs only a slice of each buffer."""
        accesses = *self.reads, *self.writes
        return all(access.is_slicing or access.buffer.startswith("iota[") for access in accesses)

    @property
    def loop_shapes(self) -> tuple[list[Shape], list[Shape]]:
        """Return the part of the loop that each read covers, and each write."""
        if self.tiling is None:
            return [self.shape] * len(self.reads), [self.shape] * len(self.writes)
        tiling, rank = self.tiling, len(self.shape)
        return (
            [tiling.shape_of(cover, rank) for cover in tiling.reads],
            [tiling.shape_of(cover, rank) for cover in tiling.writes],
        )

    def reads_before_writing(self, read: int, write: int) -> bool:
        """Tell whether a write may overwrite what a read takes, since both have the same elements.
        A tile's schedule sees to it that its neighbours' halos stay as they were."""
        source, target, output = self.all_reads[read], self.writes[write], self.body.outputs[write]
        if (
            output.is_reduced
            or target.is_indirect
            or source != target._replace(buffer=source.buffer)
        ):
            return False
        tiling = self.tiling
        return tiling is None or tiling.reads[read].arcs == tiling.writes[write].arcs

    def places(self, specs: Mapping[str, ArraySpec]) -> dict[str, Hashable]:
        if self.tiling:
            return {}
        pairs = zip(self.writes, self.body.outputs, strict=True)
        scattered = {write.buffer for write, out in pairs if out.is_reduced}
        places: dict[str, Hashable] = {}
        for access in (*self.all_reads, *self.writes):
            spec = specs[access.buffer]
            place = access.offset(spec), access.strides(spec, len(self.shape)), spec.dtype.itemsize
            if access.is_indirect or places.setdefault(access.buffer, place) != place:
                scattered.add(access.buffer)
        return {name: place for name, place in places.items() if name not in scattered}

    def describe(self) -> list[str]:
        axes = f", along the axes {self.axes}" if self.axes else ""
        return [
            f"{self.body.name} over {self.shape}{axes}",
            f"reads {', '.join(map(str, self.reads)) or 'nothing'}",
            f"writes {', '.join(map(str, self.writes))}",
        ]

    def find_fault(self, specs: Mapping[str, ArraySpec]) -> str | None:
        body = self.body
        if (len(self.reads), len(self.writes)) != (len(body.inputs), len(body.outputs)):
            return "has not one access for each input and output of its body"
        read_shapes, write_shapes = self.loop_shapes
        reads = zip(self.reads, read_shapes, body.inputs, strict=True)
        loads = [(access, shape) for access, shape, input in reads if not input.is_iota]
        for access, shape in (*loads, *zip(self.writes, write_shapes, strict=True)):
            if 0 not in shape and not access.lies_within(specs[access.buffer].shape, shape):
                return f"reaches outside its buffer at {access}"
        return None

    def renamed(self, names: Mapping[str, str]) -> "Stage":
        """Return the stage on other buffers, which have the same shapes."""

        def access(old: Access) -> Access:
            return old._replace(buffer=names[old.buffer]) if old.buffer in names else old

        def argument(old: Argument) -> Argument:
            if isinstance(old, Stride):
                return old._replace(buffer=names.get(old.buffer, old.buffer))
            return names.get(old, old) if isinstance(old, str) else old

        def inputs(part: Any) -> Any:
            reads, arguments = map(access, part.reads), map(argument, part.arguments)
            return part._replace(reads=tuple(reads), arguments=tuple(arguments))

        interior = self.interior and inputs(self.interior)
        return inputs(self)._replace(writes=tuple(map(access, self.writes)), interior=interior)

    def with_known_strides(self, specs: Mapping[str, ArraySpec]) -> "Stage":
        """Compile in the strides of 0 and 1 with which the body looks elements up. The stage must
        not be renamed afterwards."""

        def known(declared: Input, argument: Argument) -> Input:
            stride = argument.within(specs[argument.buffer]) if type(argument) is Stride else None
            return declared._replace(known=untraced(stride)) if stride in (0, 1) else declared

        def specialised(part: Any) -> Any:
            arguments = tuple(map(known, part.body.arguments, part.arguments))
            if arguments == part.body.arguments:
                return part
            return part._replace(body=dataclasses.replace(part.body, arguments=arguments))

        return specialised(self)._replace(interior=self.interior and specialised(self.interior))

    def traffic(self, specs: Mapping[str, ArraySpec]) -> tuple[dict[str, int], dict[str, int]]:
        """Return the bytes that it reads and writes, by buffer. No byte counts twice."""
        body = self.body
        pairs = zip(self.reads, body.inputs, strict=True)
        reads = [(access, input.dtype) for access, input in pairs if not input.is_iota]
        # Several look-ups may share one access, which holds only the strided part of their indices.
        look_ups = (node for node in body.nodes if node.op is LOAD_AT)
        reads += [(self.reads[node.args[-1].attrs["index"]], node.type.dtype) for node in look_ups]
        writes = zip(self.writes, (out.dtype for out in body.outputs), strict=True)
        totals: tuple[dict[str, int], dict[str, int]] = {}, {}
        hollow = self._hollow_accesses()
        for sizes, accesses in zip(totals, (reads, writes), strict=True):
            for access, dtype in accesses:
                spec = specs[access.buffer]
                count = 0 if access in hollow else access.size(spec, self.shape)
                is_along_row = access.is_indirect or len(self.shape) - 1 in variables_of(access.at)
                if self.rows and is_along_row:
                    count = count * self.rows.share[0] // self.rows.share[1]
                total = sizes.get(access.buffer, 0) + count * dtype.itemsize
                if access.buffer.startswith("partial["):  # its first axis is no axis of the loop
                    total = spec.distinct_bytes
                sizes[access.buffer] = min(total, spec.distinct_bytes)
        return totals

    def _hollow_accesses(self) -> list[Access]:
        """Return the accesses whose bytes are too few to count: those that skip a hole, and those
        that move only the borders of tiles."""
        if self.tiling is None:
            return []
        if any(name.startswith("border[") for name in self.read_buffers):
            return [*self.reads, *self.writes]
        pairs = zip(self.reads + self.writes, self.tiling.reads + self.tiling.writes, strict=True)
        return [x for x, cover in pairs if cover.hole or x.buffer.startswith("border[")]

    def bytes_moved(self, specs: Mapping[str, ArraySpec]) -> int:
        return sum(sum(side.values()) for side in self.traffic(specs))

    def runs_on(self, chunk: Shape) -> bool:
        """Tell whether a row program or a scan can run on chunks of which this is the largest."""
        row = [self.shape[axis] for axis in self.axes]
        is_whole = row == [chunk[axis] for axis in self.axes]
        totals = sum(node.op.kind is Kind.REDUCTION for node in self.body.nodes)
        is_small = math.prod(row) <= _LONGEST_CHUNKED_ROW and totals <= _MOST_CHUNKED_TOTALS
        return is_whole and (self.body.scan is not None or (is_small and 0 not in self.shape))

    def split(self, shape: Shape, axes: Shape, buffers: Sequence[str]) -> tuple["Stage", "Stage"]:
        """Return a stage that leaves partial results of `shape` in `buffers`, one for each
        reduction, and a stage that combines them over `axes`. `shape` may have more axes, in
        front."""
        added, names = len(shape) - len(self.shape), iter(buffers)
        kept = (None,) * added + tuple(
            None if axis in self.axes else axis for axis in range(len(self.shape))
        )
        pairs = list(zip(self.body.outputs, self.writes, strict=True))
        writes = tuple(
            Access.along(next(names), kept) if out.reducer else write for out, write in pairs
        )
        reads = tuple(Access.along(name, range(len(shape))) for name in buffers)
        moved = [Affine.of(axis) for axis in range(added, len(shape))]
        final = tuple(
            Access(write.buffer, substituted(write.at, moved))
            for out, write in pairs
            if out.reducer
        )
        body, reason = self.body.combining, "it combines the partial results of the one before"
        arguments = self.arguments if body.arguments else ()
        first = self._replace(body=self.body.partial, writes=writes)
        return first, Stage(body, shape, axes, reads, final, arguments, reason, lines=self.lines)

    def on_chunk(self, shape: Shape) -> "Stage":
        """Return the stage over a part of its shape. Each access gets a buffer of its own with the
        stage's axes: "chunk[0]", "chunk[1]" and so on, first the reads and then the writes."""
        count, axes = len(self.reads) + len(self.writes), tuple(range(len(shape)))
        accesses = tuple(Access.along(f"chunk[{number}]", axes) for number in range(count))
        reads, writes = accesses[: len(self.reads)], accesses[len(self.reads) :]
        return self._replace(shape=shape, reads=reads, writes=writes, interior=None)


# A step of a program that has not been scheduled.
Work = Stage | LibraryCall


def work_in(program: Program) -> Sequence[Work]:
    return cast(Sequence[Work], program.steps)


def stages_of(program: Program) -> list[Stage]:
    return [step for step in program.steps if isinstance(step, Stage)]


def is_tiled(program: Program) -> bool:
    return any(stage.tiling for stage in stages_of(program))
