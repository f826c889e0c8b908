"""A stage: one loop over a shape, what it does to each element, and the buffers that it touches."""

import dataclasses
import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from rtckern.dtypes import DTYPES, DType
from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import ARGUMENT, CONSTANT, LOAD
from rtckern.ir.storage import dump_nodes, load_nodes, load_op
from rtckern.ir.types import Type
from rtckern.ops.record import Kind, Op
from rtckern.shapes import ArraySpec, Shape


class Fusion(enum.Enum):
    """The ways to cut one graph into stages, from the fewest reads to the fewest demands."""

    COLUMNS = enum.auto()  # row programs, with their sums down the columns
    ROWS = enum.auto()  # row programs
    TUPLES = enum.auto()  # every reduction ends a stage, but reducers over tuples spare some
    NONE = enum.auto()


# Those whose stages can run a chunk at a time. The last always can.
CHUNKED_FUSIONS = (Fusion.ROWS, Fusion.NONE)

# A chunk has no other fusion to fall back on, so its row program must do well on any card.
_LONGEST_CHUNKED_ROW = 1 << 16
_MOST_CHUNKED_TOTALS = 16


class Input(NamedTuple):
    dtype: DType
    name: str  # valid in C, and unique in its body
    label: str
    is_iota: bool = False  # its value is its own offset, so it touches no memory
    per_row: bool = False  # in a row program: it is the same all along a row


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

    @cached_property
    def nodes(self) -> list[Node]:
        return toposort(out.value for out in self.outputs)

    @cached_property
    def is_row_program(self) -> bool:
        return any(node.op.kind is Kind.REDUCTION for node in self.nodes)

    @cached_property
    def statement_count(self) -> int:
        return sum(node.op not in (ARGUMENT, CONSTANT) for node in self.nodes)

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
        roots = [node for out in self.outputs for node in (out.value, out.epilogue) if node]
        rows, numbers = dump_nodes(roots)
        outputs = [
            (out._replace(value=None, epilogue=None), numbers[out.value], numbers.get(out.epilogue))  # type: ignore[arg-type]
            for out in self.outputs
        ]
        fields = self.name, self.comment, self.inputs, self.arguments
        return _load_body, (fields, rows, outputs, self.fast_math)


class Access(NamedTuple):
    buffer: str
    axes: tuple[int | None, ...]  # the stage's axis that each of the buffer's runs along, if any

    def strides(self, spec: ArraySpec, rank: int) -> Shape:
        """In bytes, along each of the stage's axes."""
        strides = [0] * rank
        for axis, size, stride in zip(self.axes, spec.shape, spec.strides, strict=True):
            if axis is not None and size != 1:
                strides[axis] = stride
        return tuple(strides)

    def in_stage(self, array: Any, rank: int) -> Any:
        """A NumPy or Dask array of the buffer's shape, with the stage's axes."""
        return _with_axes(array, self.axes, tuple(range(rank)))

    def in_buffer(self, array: Any) -> Any:
        """The other way round."""
        return _with_axes(array, tuple(range(array.ndim)), self.axes)


class Stage(NamedTuple):
    body: Body
    shape: Any  # Dims in a plan, and a Shape in an executable
    axes: Shape  # those that its reductions run over
    reads: tuple[Access, ...]
    writes: tuple[Access, ...]
    arguments: tuple[str, ...]
    reason: str = ""  # why it is not part of the stage before it
    column_axes: Shape = ()  # in a row program, those that its outputs are reduced over

    @property
    def has_results(self) -> bool:
        return all(size or axis in self.axes for axis, size in enumerate(self.shape))

    def runs_on(self, chunk: Shape) -> bool:
        """Whether a row program can run on chunks of which this is the largest."""
        row = [self.shape[axis] for axis in self.axes]
        is_whole = row == [chunk[axis] for axis in self.axes]
        totals = sum(node.op.kind is Kind.REDUCTION for node in self.body.nodes)
        is_small = math.prod(row) <= _LONGEST_CHUNKED_ROW and totals <= _MOST_CHUNKED_TOTALS
        return is_whole and is_small and 0 not in self.shape

    def split(self, shape: Shape, axes: Shape, buffers: Sequence[str]) -> tuple["Stage", "Stage"]:
        """A stage that leaves partial results of `shape` in `buffers`, one for each reduction, and
        a stage that combines them over `axes`. `shape` may have more axes, in front."""
        added, names = len(shape) - len(self.shape), iter(buffers)
        kept = (None,) * added + tuple(
            None if axis in self.axes else axis for axis in range(len(self.shape))
        )
        pairs = list(zip(self.body.outputs, self.writes, strict=True))
        writes = tuple(Access(next(names), kept) if out.reducer else it for out, it in pairs)
        reads = tuple(Access(name, tuple(range(len(shape)))) for name in buffers)
        final = tuple(
            Access(write.buffer, tuple(None if it is None else it + added for it in write.axes))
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
        accesses = tuple(Access(f"chunk[{number}]", axes) for number in range(count))
        reads, writes = accesses[: len(self.reads)], accesses[len(self.reads) :]
        return self._replace(shape=shape, reads=reads, writes=writes)


class Staged(NamedTuple):
    stages: Sequence[Stage]
    temporaries: Mapping[str, Any]  # the Type of each in a plan, and its spec in an executable


def _with_axes(array: Any, given: Sequence[int | None], wanted: Sequence[int | None]) -> Any:
    """Drops and adds axes of size 1. Those that are on both sides keep their order."""
    shared = set(given).intersection(wanted) - {None}
    if [it in shared for it in given] == [it in shared for it in wanted]:
        return array
    array = array[(*(slice(None) if it in shared else 0 for it in given), ...)]
    return array[(*(slice(None) if it in shared else None for it in wanted), ...)]


def _load_reducer(name: str, dtype: DType) -> Reducer:
    return Reducer(load_op(name), dtype)


def _load_body(fields: Any, rows: Any, stored: Any, fast_math: bool) -> Body:
    nodes = load_nodes(rows)
    outputs = tuple(
        out._replace(value=nodes[value], epilogue=None if epilogue is None else nodes[epilogue])
        for out, value, epilogue in stored
    )
    name, comment, inputs, arguments = fields
    return Body(name, comment, inputs, arguments, outputs, fast_math)
