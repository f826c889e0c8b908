"""What the partition hands on: buffers to fill, in groups that share a loop."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.affine import Affine, IndexMap, broadcast_index, substituted
from rtckern.ir.dtypes import DType
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.shapes import Shape
from rtckern.ir.types import Type
from rtckern.transforms.index_space import Indexed, IndexSpace


class Source(NamedTuple):
    """A value that stages read from a buffer, from `level` on."""

    buffer: str
    level: int = 0
    number: int = 0  # orders a stage's inputs
    dtype: DType | None = None  # the buffer's, unless that is the value's own


class Job(NamedTuple):
    """A buffer to fill: with `value`, or with what a reduction and its epilogue make of it."""

    buffer: str
    type: Type
    value: Node
    at: IndexMap  # where the value is needed
    written: IndexMap
    axes: Shape = ()  # of the loop, that it is reduced over, scanned or the same along
    chain: tuple[Node, ...] = ()  # the reduction, and then its epilogue
    scatter: Node | None = None  # if the value goes to positions of its own
    scan: Node | None = None  # if the value is one, which this job is to find
    base: str | None = None  # if it updates in place: the version whose other elements stay

    def moved(self, axes: Sequence[Affine]) -> "Job":
        """In another loop, in which `axes` are those of its own."""
        return self._replace(at=substituted(self.at, axes), written=substituted(self.written, axes))


class Group(NamedTuple):
    """The jobs of one stage."""

    level: int
    shape: Shape
    axes: Shape
    jobs: tuple[Job, ...]
    inner: tuple[Job, ...] = ()  # those whose results a row program or a scan uses itself
    column_axes: Shape = ()
    reason: str = ""

    @property
    def is_scatter(self) -> bool:
        return self.jobs[0].scatter is not None

    @property
    def updates_in_place(self) -> bool:
        """Whether it changes a part of a buffer. No other group may then be moved across it."""
        return any(job.base for job in self.jobs)

    @property
    def is_scan(self) -> bool:
        return any(job.scan for job in (*self.inner, *self.jobs))


class Walk:
    """The values that a group needs, in order, each at the index that it is needed at."""

    def __init__(self, group: Group, sources: Mapping[Node, Source]) -> None:
        self.space = IndexSpace(group.shape)
        self._group = group
        self._sources = sources
        jobs = (*group.inner, *group.jobs)
        self._own = {job.buffer for job in jobs}
        self._reduced = {job.chain[0]: (job.value, job.at) for job in jobs if job.chain}
        self.order = toposort([it for job in group.jobs for it in self.roots(job)], self.args)
        self.loads = [it for it in self.order if self.is_loaded(it[0])]

    def is_loaded(self, node: Node) -> bool:
        source = self._sources.get(node)
        return source is not None and not (source.level and source.buffer in self._own)

    def is_per_row(self, job: Job) -> bool:
        return bool(self._group.inner) and job.axes == self._group.axes and not job.scan

    def roots(self, job: Job) -> Sequence[Indexed]:
        """Its value and, for a scatter, its position."""
        if job.scatter:
            return [(it, job.at) for it in job.scatter.args[1:]]
        if not (job.chain and self.is_per_row(job)):
            return [(job.value, job.at)]
        total, last = job.chain[0].type.shape, job.chain[-1]
        index = broadcast_index(job.at, total)
        return [(last, self.space.reshaped(index, total, last.type.shape))]

    def args(self, user: Indexed) -> list[Indexed]:
        node, _ = user
        if self.is_loaded(node):
            return []
        return [self._reduced[node]] if node.op.kind is Kind.REDUCTION else self.space.args(user)
