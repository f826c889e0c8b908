"""Cut a lowered graph into groups of jobs, each of which could be a stage.

A reduction ends a group, and what needs its result goes in a later one, which computes the rest of
what it needs again from the operands. A value's `level` counts the groups that must end before it
can be had. Work of one level over one shape and the same axes shares a group.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from rtckern.ir.node import Node, toposort
from rtckern.ir.primitives import (
    ARGUMENT,
    ARRAY,
    CONSTANT,
    CONVERT,
    IOTA,
    KEYS,
    OPERAND,
    RESHAPE,
    STORE,
)
from rtckern.ir.types import Dims, Type
from rtckern.ops.record import Kind
from rtckern.shapes import Shape, divide_up

MOST_REDUCTIONS = 8  # in one stage, so that their accumulators fit in shared memory
_ACCUMULATOR_BYTES = 16  # the room for each
_LONGEST_EPILOGUE = 16  # nodes; the loops have several copies of one
# A value that reads more temporaries is stored. Or each step of an iteration would redo all before.
_MOST_TEMPORARIES_READ = 16


class Source(NamedTuple):
    """A value that stages read from a buffer, from `level` on."""

    buffer: str
    level: int = 0


_NONE: frozenset[Source] = frozenset()


class Job(NamedTuple):
    """A buffer to fill: with `value`, or with what a reduction and its epilogue make of it."""

    buffer: str
    type: Type
    value: Node
    chain: tuple[Node, ...] = ()  # the reduction, and then its epilogue


class Group(NamedTuple):
    """The jobs of one stage."""

    level: int
    shape: Dims
    axes: Shape
    jobs: tuple[Job, ...]
    inner: frozenset[str] = frozenset()  # the temporaries that a row program finds and uses itself
    column_axes: Shape = ()
    reason: str = ""


class Partition(NamedTuple):
    groups: list[Group]
    sources: dict[Node, Source]  # operands first, in their order
    temporaries: dict[str, Type]


def name_leaves(nodes: Sequence[Node]) -> dict[Node, Source]:
    """The buffers of the operands, in their order, and then of constant arrays and iotas."""
    operands = sorted((it for it in nodes if it.op is OPERAND), key=lambda it: it.attrs["index"])
    others = enumerate((it for it in nodes if it.op in (ARRAY, IOTA)), start=len(operands))
    sources = {node: Source(node.attrs["name"]) for node in operands}
    return sources | {node: Source(f"{node.op.name}[{number}]") for number, node in others}


def partition(nodes: Sequence[Node], leaves: Mapping[Node, Source]) -> Partition:
    """`nodes` is the whole graph, in order."""
    partitioner = _Partitioner(nodes, leaves)
    return Partition(list(partitioner.groups()), partitioner.sources, partitioner.temporaries)


class _Partitioner:
    def __init__(self, order: Sequence[Node], leaves: Mapping[Node, Source]) -> None:
        self.sources = dict(leaves)
        self.temporaries: dict[str, Type] = {}
        self._jobs: list[tuple[int, Job]] = []
        self._order = order
        self._place(order)

    def groups(self) -> Iterator[Group]:
        """Within a level, reductions come first."""
        last = {_shape_of(job): level for level, job in sorted(self._jobs, key=lambda it: it[0])}
        waiting: dict[tuple[int, Dims, Shape], list[Job]] = defaultdict(list)
        for level, job in self._jobs:
            shape, axes = _shape_of(job), job.chain[0].attrs["axis"] if job.chain else ()
            # Nothing waits for an output, so it can share the reads of the last stage of its shape.
            is_output = job.buffer not in self.temporaries
            waiting[last[shape] if is_output else level, shape, axes].append(job)
        for level, shape, axes in sorted(waiting, key=lambda key: (key[0], not key[2])):
            for jobs in _in_turns(waiting[level, shape, axes]):
                yield Group(level, shape, axes, tuple(jobs))

    def _place(self, order: Sequence[Node]) -> None:
        reads: dict[Node, frozenset[Source]] = {}  # the temporaries that a value is computed from
        done: set[Node] = set()
        dear: set[Node] = set()  # those of them that take more than a few instructions
        for node in order:
            if node in done:
                continue
            needed = _NONE.union(*[reads[arg] for arg in node.args if arg in reads])
            level = max(source.level for source in needed) if needed else 0
            if node.op.kind is Kind.REDUCTION:
                chain = self._with_epilogue(node)
                done.update(chain)
                if chain[-1].op is STORE:
                    *chain, store = chain
                    job = Job(store.attrs["name"], store.type, node.args[0], tuple(chain))
                    self._jobs.append((level, job))
                else:
                    reads[chain[-1]] = self._keep(chain[-1], level, node.args[0], tuple(chain))
            elif node.op is STORE:
                self._jobs.append((level, Job(node.attrs["name"], node.type, node.args[0])))
            elif needed:
                if not (node.op.is_cheap and dear.isdisjoint(node.args)):
                    dear.add(node)
                if len(needed) > _MOST_TEMPORARIES_READ or (node in dear and self._fans_out(node)):
                    dear.discard(node)
                    needed = self._keep(node, level, node)
                reads[node] = needed

    def _fans_out(self, node: Node) -> bool:
        """Whether many elements need a value, on their way to outputs alone. To store it for a
        reduction would put that off until a later read."""
        users = [it for it in self._users[node] if it.op is not RESHAPE]
        is_broadcast = any(it.type.shape != node.type.shape for it in users)
        return is_broadcast and node not in self._reduced and node.op is not KEYS

    @cached_property
    def _reduced(self) -> set[Node]:
        """The values that a reduction needs."""
        return set(toposort(it for it in self._order if it.op.kind is Kind.REDUCTION))

    @cached_property
    def _users(self) -> dict[Node, set[Node]]:
        users = defaultdict(set)
        for node in self._order:
            for arg in node.args:
                users[arg].add(node)
        return users

    @cached_property
    def _uniform(self) -> set[Node]:
        """The values that are the same for every element."""
        uniform: set[Node] = set()
        for node in self._order:
            is_scalar = node.op.kind is Kind.POINTWISE or node.op in (ARGUMENT, CONSTANT, CONVERT)
            if is_scalar and uniform.issuperset(node.args):
                uniform.add(node)
        return uniform

    def _with_epilogue(self, reduction: Node) -> list[Node]:
        """A reduction, and what follows from it and from scalars alone, up to a store at most."""
        chain = [reduction]
        while len(self._users[node := chain[-1]]) == 1 and len(chain) <= _LONGEST_EPILOGUE:
            (user,) = self._users[node]
            is_pointwise = user.op.kind is Kind.POINTWISE or user.op in (CONVERT, STORE)
            is_alone = self._uniform.issuperset(arg for arg in user.args if arg is not node)
            is_in_shape = user.type.shape == node.type.shape and user.op is not KEYS
            if not (user.op is RESHAPE or (is_pointwise and is_alone and is_in_shape)):
                break
            chain.append(user)
        return chain

    def _keep(
        self, node: Node, level: int, value: Node, chain: tuple[Node, ...] = ()
    ) -> frozenset[Source]:
        """Put a value in a temporary. A narrow float's is float32, so no bit depends on it."""
        name = f"tmp[{len(self.temporaries)}]"
        self.temporaries[name] = Type(node.type.dtype.widened, node.type.shape)
        self._jobs.append((level, Job(name, self.temporaries[name], value, chain)))
        self.sources[node] = Source(name, level + 1)
        return frozenset([self.sources[node]])


def _in_turns(jobs: Sequence[Job]) -> list[list[Job]]:
    turns, used = [list[Job]()], 0
    for job in jobs:
        places = divide_up(job.chain[0].type.dtype.itemsize, _ACCUMULATOR_BYTES) if job.chain else 0
        if used + places > MOST_REDUCTIONS:
            turns, used = [*turns, []], 0
        turns[-1].append(job)
        used += places
    return turns


def _shape_of(job: Job) -> Dims:
    return job.value.type.shape if job.chain else job.type.shape
