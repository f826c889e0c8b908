"""A stage: one loop over a shape, what it does to each element, and the buffers that it touches."""

import dataclasses
import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from rtckern.dtypes import DTYPES, DType
from rtckern.forking import cached_property
from rtckern.ir.access import Access
from rtckern.ir.affine import Affine, substituted
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import ARGUMENT, CONSTANT, LOAD, LOAD_AT, LOOP, RANDOM
from rtckern.ir.storage import dump_nodes, load_nodes, load_op
from rtckern.ir.types import Type
from rtckern.ops.indexing.geometry import Box
from rtckern.ops.record import Kind, Op
from rtckern.shapes import ArraySpec, Shape


class Fusion(enum.Enum):
    """The ways to cut one graph into stages, from the fewest reads to the fewest demands."""

    COLUMNS = enum.auto()  # row programs, with their sums down the columns
    ROWS = enum.auto()  # row programs
    TUPLES = enum.auto()  # every reduction ends a stage, but reducers over tuples spare some
    NONE = enum.auto()
    REGIONS = enum.auto()  # the same, and each edge of a stencil has a stage of its own


# Those whose stages can run a chunk at a time. Only the first asks for whole rows.
CHUNKED_FUSIONS = (Fusion.ROWS, Fusion.NONE, Fusion.REGIONS)

POSITIONS = "iota[]"  # the buffer 0, 1, 2, ..., from which a body takes its own indices

# A chunk has no other fusion to fall back on, so its row program must do well on any card.
_LONGEST_CHUNKED_ROW = 1 << 16
_MOST_CHUNKED_TOTALS = 16

_LOOP_STATEMENTS = 1000
_FEW_CALLS, _CALL_STATEMENTS, _CALLS_IN_A_DRAW = 24, 8, 2


class Input(NamedTuple):
    dtype: DType
    name: str  # valid in C, and unique in its body
    label: str
    is_iota: bool = False  # its value is its own offset, so it touches no memory
    per_row: bool = False  # in a row program: it is the same all along a row
    is_table: bool = False  # an argument that is the address of elements of its dtype


class Reducer(NamedTuple):
    op: Op
    dtype: DType  # of partial results

    @property
    def accumulator(self) -> DType:
        """What a thread keeps its total in: at least 32 bits, or each step would trim it."""
        is_small = self.dtype.kind in "biu" and self.dtype.itemsize < 4
        return DTYPES["int32"] if is_small else self.dtype

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_reducer, (self.op.name, self.dtype)


class Output(NamedTuple):
    dtype: DType
    value: Node  # what is stored, or reduced
    reducer: Reducer | None = None
    epilogue: Node | None = None  # what is stored of a reduction, from its TOTAL
    per_row: bool = False
    position: Node | None = None  # of a scatter: where the value goes, in C order
    adds: bool = False

    @property
    def is_reduced(self) -> bool:
        return self.per_row or self.reducer is not None


@dataclass(frozen=True, eq=False)
class Body:
    """What a stage does to one element. It is free of shapes and strides.

    In a row program there are reductions among the nodes, and its outputs' run down the columns.
    """

    name: str
    comment: tuple[str, ...]
    inputs: tuple[Input, ...]
    arguments: tuple[Input, ...]
    outputs: tuple[Output, ...]
    fast_math: bool
    interior: tuple[Node, ...] = ()  # the outputs' values away from the edges
    most_inlined: float = math.inf  # set for rendering: ops that cost more are called

    @cached_property
    def nodes(self) -> list[Node]:
        return toposort(it for out in self.outputs for it in (out.value, out.position) if it)

    @cached_property
    def is_row_program(self) -> bool:
        return any(node.op.kind is Kind.REDUCTION for node in self.nodes)

    @cached_property
    def scan(self) -> Node | None:
        return next((node for node in self.nodes if node.op.kind is Kind.SCAN), None)

    @property
    def needs_whole_rows(self) -> bool:
        return self.is_row_program or self.scan is not None

    @cached_property
    def statement_count(self) -> int:
        return statement_count(self.nodes)

    @cached_property
    def calls_functions(self) -> bool:
        return any(map(_is_call, self.nodes))

    @cached_property
    def indices(self) -> frozenset[str]:
        """The inputs from which it computes where to load."""
        needed = toposort(arg for node in self.nodes if node.op is LOAD_AT for arg in node.args)
        return frozenset(self.inputs[it.attrs["index"]].name for it in needed if it.op is LOAD)

    @cached_property
    def interior_nodes(self) -> list[Node]:
        return toposort(self.interior) if self.interior else self.nodes

    @cached_property
    def partial(self) -> "Body":
        """The same, but its reductions store raw totals for `combining` to read."""
        outputs = (
            Output(out.reducer.dtype, out.value, out.reducer) if out.reducer else out
            for out in self.outputs
        )
        return dataclasses.replace(self, outputs=tuple(outputs))

    @cached_property
    def combining(self) -> "Body":
        inputs: list[Input] = []
        outputs = []
        for out in self.outputs:
            if out.reducer:
                load = Node(LOAD, (), {"index": len(inputs)}, Type(out.reducer.dtype))
                inputs.append(Input(out.reducer.dtype, f"partial{len(inputs)}", "partial results"))
                outputs.append(out._replace(value=load))
        name = self.name.removesuffix("_combine") + "_combine"
        comment = ("Combines the partial results of a reduction.",)
        arguments = self.arguments if any(out.epilogue for out in outputs) else ()
        return Body(name, comment, tuple(inputs), arguments, tuple(outputs), self.fast_math)

    def __reduce__(self) -> tuple[Any, ...]:
        """Nodes go as rows, since pickle would recurse through them."""
        rows, numbers = dump_nodes([it for out in self.outputs for it in out if type(it) is Node])
        outputs = [
            [[numbers[it]] if type(it) is Node else it for it in out] for out in self.outputs
        ]
        fields = self.name, self.comment, self.inputs, self.arguments
        return _load_body, (fields, rows, outputs, self.fast_math)


class Stride(NamedTuple):
    """A buffer's stride along one of its axes, in elements."""

    buffer: str
    axis: int


# A host scalar's name, or a buffer's for its address; or a number.
Argument = str | Stride | int


class Interior(NamedTuple):
    """What a stage has instead if it uses simpler code within a box of its loop."""

    box: Box
    body: Body
    reads: tuple[Access, ...]
    arguments: tuple[Argument, ...]


class Stage(NamedTuple):
    body: Body
    shape: Any  # Dims in a plan, and a Shape in an executable
    axes: Shape  # those that its reductions or its scan run over
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    arguments: tuple[Argument, ...]
    reason: str = ""  # why it is not part of the stage before it
    column_axes: Shape = ()  # in a row program, those that its outputs are reduced over
    interior: Interior | None = None

    @property
    def has_results(self) -> bool:
        reduced = () if self.body.scan else self.axes
        return all(size or axis in reduced for axis, size in enumerate(self.shape))

    @property
    def scalars(self) -> list[str]:
        """The names of the host scalars among its arguments."""
        pairs = zip(self.arguments, self.body.arguments, strict=True)
        return [name for name, it in pairs if isinstance(name, str) and not it.is_table]

    def traffic(self, specs: Mapping[str, ArraySpec]) -> tuple[dict[str, int], dict[str, int]]:
        """The bytes that it reads and writes, by buffer. No byte counts twice."""
        pairs = zip(self.reads, self.body.inputs, strict=True)
        reads = [access for access, it in pairs if access.is_indirect or not it.is_iota]
        found: tuple[dict[str, int], dict[str, int]] = {}, {}
        for sizes, accesses in zip(found, (reads, self.writes), strict=True):
            for access in accesses:
                spec = specs[access.buffer]
                total = sizes.get(access.buffer, 0) + access.nbytes(spec, self.shape)
                if access.buffer.startswith("partial["):  # its first axis is no axis of the loop
                    total = spec.distinct_bytes
                sizes[access.buffer] = min(total, spec.distinct_bytes)
        return found

    def runs_on(self, chunk: Shape) -> bool:
        """Whether a row program or a scan can run on chunks of which this is the largest."""
        row = [self.shape[axis] for axis in self.axes]
        is_whole = row == [chunk[axis] for axis in self.axes]
        totals = sum(node.op.kind is Kind.REDUCTION for node in self.body.nodes)
        is_small = math.prod(row) <= _LONGEST_CHUNKED_ROW and totals <= _MOST_CHUNKED_TOTALS
        return is_whole and (self.body.scan is not None or (is_small and 0 not in self.shape))

    def split(self, shape: Shape, axes: Shape, buffers: Sequence[str]) -> tuple["Stage", "Stage"]:
        """A stage that leaves partial results of `shape` in `buffers`, one for each reduction, and
        a stage that combines them over `axes`. `shape` may have more axes, in front."""
        added, names = len(shape) - len(self.shape), iter(buffers)
        kept = (None,) * added + tuple(
            None if axis in self.axes else axis for axis in range(len(self.shape))
        )
        pairs = list(zip(self.body.outputs, self.writes, strict=True))
        writes = tuple(Access.along(next(names), kept) if out.reducer else it for out, it in pairs)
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
        return first, Stage(body, shape, axes, reads, final, arguments, reason)

    def on_chunk(self, shape: Shape) -> "Stage":
        """The stage over a part of its shape. Each access has a buffer of its own, with the
        stage's axes: "chunk[0]", "chunk[1]" and so on, the reads and then the writes."""
        count, axes = len(self.reads) + len(self.writes), tuple(range(len(shape)))
        accesses = tuple(Access.along(f"chunk[{number}]", axes) for number in range(count))
        reads, writes = accesses[: len(self.reads)], accesses[len(self.reads) :]
        return self._replace(shape=shape, reads=reads, writes=writes, interior=None)


class Staged(NamedTuple):
    stages: Sequence[Stage]
    temporaries: Mapping[str, Any]  # the Type of each in a plan, and its spec in an executable

    @property
    def can_be_chunked(self) -> bool:
        """Whether a part of each stage's loop needs only a slice of each buffer."""
        return all(
            access.is_slicing or access.buffer.startswith("iota[")
            for stage in self.stages
            for access in (*stage.reads, *stage.writes)
        )


def statement_count(nodes: Sequence[Node]) -> int:
    """About how many are run for an element. A few functions are short beside the wait for memory;
    many count for what they are."""
    counted = [it for it in nodes if it.op not in (ARGUMENT, CONSTANT)]
    calls = sum(_CALLS_IN_A_DRAW if it.op is RANDOM else _is_call(it) for it in counted)
    extra = _CALL_STATEMENTS * calls * (calls > _FEW_CALLS)
    return sum(_LOOP_STATEMENTS if it.op is LOOP else 1 for it in counted) + extra


def _is_call(node: Node) -> bool:
    return bool(node.op.code or node.op.custom) and not node.op.is_cheap


def _load_reducer(name: str, dtype: DType) -> Reducer:
    return Reducer(load_op(name), dtype)


def _load_body(fields: Any, rows: Any, stored: Any, fast_math: bool) -> Body:
    nodes = load_nodes(rows)
    outputs = tuple(
        Output._make(nodes[it[0]] if type(it) is list else it for it in out) for out in stored
    )
    name, comment, inputs, arguments = fields
    return Body(name, comment, inputs, arguments, outputs, fast_math)
