"""Turn a group of jobs into a stage, by pushing the loop's indices down to the loads.

An index map gives, for each axis of a value, the loop's axis that it runs along. A value is built
once for each map that it is needed at.
"""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import ARGUMENT, BROADCAST, IOTA, LOAD, RESHAPE, TOTAL
from rtckern.ir.stage import Access, Body, Input, Output, Reducer, Stage
from rtckern.ir.types import Dims, Type
from rtckern.ops.record import Kind
from rtckern.passes.partition import Group, Job, Source

IndexMap = tuple[int | None, ...]
Indexed = tuple[Node, IndexMap]

_LONGEST_NAME = 40
_TEMPLATE_SUFFIXES = ("_strides", "_tile", "_start", "_value", "_slab", "_ahead")
_LABELS = {
    "out": "out=, to add to",
    "tmp": "from an earlier launch",
    "array": "a constant",
    "iota": "position",
}


class Heading(NamedTuple):
    """What a body has that does not come from its graph."""

    name: str
    comment: tuple[str, ...]
    fast_math: bool


def argument_name(index: int) -> str:
    return f"arg[{index}]"


def c_word(text: str) -> str:
    """The ASCII letters, digits and underscores of a name. It may be empty."""
    return re.sub(r"\W", "", unicodedata.normalize("NFKD", text), flags=re.ASCII)[:_LONGEST_NAME]


def build_stage(
    group: Group, sources: Mapping[Node, Source], labels: Sequence[str], heading: Heading
) -> Stage:
    """`labels` describes each of the plan's launch arguments."""
    builder = _BodyBuilder(group, sources, labels)
    outputs, writes = zip(*map(builder.output, group.jobs), strict=True)
    inputs, arguments = tuple(builder.inputs), tuple(builder.arguments.values())
    body = Body(heading.name, heading.comment, inputs, arguments, outputs, heading.fast_math)
    names = tuple(map(argument_name, builder.arguments))
    accesses = tuple(builder.reads), writes
    return Stage(body, group.shape, group.axes, *accesses, names, group.reason, group.column_axes)


def loads_of(group: Group, sources: Mapping[Node, Source]) -> list[Indexed]:
    return _Walk(group, sources).loads


class _Walk:
    """The values that a group needs, in order, each at the index that it is needed at."""

    def __init__(self, group: Group, sources: Mapping[Node, Source]) -> None:
        self.loop: IndexMap = tuple(None if it == 1 else n for n, it in enumerate(group.shape))
        self._group = group
        self._sources = sources
        self._own = group.inner.union(job.buffer for job in group.jobs)
        self.order = toposort(map(self.root, group.jobs), self.args)
        self.loads = [it for it in self.order if self.is_loaded(it[0])]

    def is_loaded(self, node: Node) -> bool:
        source = self._sources.get(node)
        return source is not None and not (source.level and source.buffer in self._own)

    def is_per_row(self, job: Job) -> bool:
        if job.chain:
            return bool(self._group.inner) and job.chain[0].attrs["axis"] == self._group.axes
        return job.type.shape != self._group.shape

    def written(self, job: Job) -> IndexMap:
        axes = self._group.axes * self.is_per_row(job)
        axes = job.chain[0].attrs["axis"] if job.chain else axes
        return _reshaped(tuple(None if it in axes else it for it in self.loop), job.type.shape)

    def root(self, job: Job) -> Indexed:
        if not self.is_per_row(job):
            return job.value, _broadcast(self.loop, job.value.type.shape)
        value = job.chain[-1] if job.chain else job.value
        return value, _broadcast(self.written(job), value.type.shape)

    def args(self, user: Indexed) -> list[Indexed]:
        node, index = user
        if self.is_loaded(node):
            return []
        if node.op.kind is Kind.REDUCTION:
            return [(node.args[0], self.loop)]
        move, shape = _reshaped if node.op is RESHAPE else _broadcast, node.type.shape
        return [
            (it, index if it.type.shape == shape else move(index, it.type.shape))
            for it in node.args
        ]


class _BodyBuilder:
    def __init__(self, group: Group, sources: Mapping[Node, Source], labels: Sequence[str]) -> None:
        self.inputs: list[Input] = []
        self.reads: list[Access] = []
        self.arguments: dict[int, Input] = {}  # by their index in the plan
        self._group = group
        self._labels = labels
        self._walk = walk = _Walk(group, sources)
        self._built: dict[Indexed, Node] = {}

        ranks = {node: rank for rank, node in enumerate(sources)}
        for node, index in sorted(walk.loads, key=lambda it: ranks[it[0]]):
            self._built[node, index] = self._load(node, Access(sources[node].buffer, index))
        for user in walk.order:
            if user not in self._built:
                args = [self._built[arg] for arg in walk.args(user)]
                self._built[user] = self._copy(user[0], args)

    def output(self, job: Job) -> tuple[Output, Access]:
        value, per_row = self._built[self._walk.root(job)], self._walk.is_per_row(job)
        write = Access(job.buffer, self._walk.written(job))
        if per_row or not job.chain:
            return Output(job.type.dtype, value, per_row=per_row), write
        reduction, last = job.chain[0], job.chain[-1]
        copies = {reduction: Node(TOTAL, type=reduction.type)}
        for node in toposort([last], lambda it: () if it is reduction else it.args):
            if node is not reduction:
                copies[node] = self._copy(node, [copies[arg] for arg in node.args])
        epilogue = None if copies[last].op is TOTAL else copies[last]
        reducer = Reducer(reduction.op, reduction.type.dtype)
        return Output(job.type.dtype, value, reducer, epilogue), write

    def _copy(self, node: Node, args: Sequence[Node]) -> Node:
        if node.op in (RESHAPE, BROADCAST):
            return args[0]
        if node.op is not ARGUMENT:
            return Node(node.op, tuple(args), node.attrs, node.type)
        index = node.attrs["index"]
        if index not in self.arguments:
            label = self._labels[index]
            word = c_word(label) if label.isidentifier() else ""
            name = _unique("scalar_", word, [*self.arguments.values()])
            self.arguments[index] = Input(node.type.dtype, name, label)
        return Node(ARGUMENT, (), {"index": list(self.arguments).index(index)}, node.type)

    def _load(self, node: Node, access: Access) -> Node:
        kind, is_ours, _ = access.buffer.partition("[")
        dtype = node.type.dtype.widened if is_ours and kind == "tmp" else node.type.dtype
        name, label = _unique("in_", c_word(access.buffer), self.inputs), access.buffer
        per_row = bool(self._group.inner) and set(access.axes).isdisjoint(self._group.axes)
        label = _LABELS[kind] if is_ours else label
        self.inputs.append(Input(dtype, name, label, node.op is IOTA, per_row))
        self.reads.append(access)
        return Node(LOAD, (), {"index": len(self.reads) - 1}, Type(dtype))


def _unique(prefix: str, word: str, earlier: Sequence[Input]) -> str:
    """The templates make other names from an input's, by adding a suffix."""
    name = prefix + word
    is_taken = any(it.name == name for it in earlier) or name.endswith(_TEMPLATE_SUFFIXES)
    return name if word and not is_taken else f"{prefix[:-1]}{len(earlier)}"


def _broadcast(index: IndexMap, shape: Dims) -> IndexMap:
    pairs = zip(shape, index[len(index) - len(shape) :], strict=True)
    return tuple([None if size == 1 else axis for size, axis in pairs])


def _reshaped(index: IndexMap, shape: Dims) -> IndexMap:
    axes = (axis for axis in index if axis is not None)
    return tuple([None if size == 1 else next(axes) for size in shape])
