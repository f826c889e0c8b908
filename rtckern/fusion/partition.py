"""Cut a lowered graph into groups of jobs, each of which could be a stage.

A reduction ends a group, and what needs its result goes in a later one, which computes the rest of
what it needs again from the operands. A value's `level` counts the groups that must end before it
can be had. Work of one level over one shape and the same axes shares a group.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rtckern.fusion.jobs import Group, Job, Source
from rtckern.fusion.nests import Nest, Nests, is_unit_reshape
from rtckern.ir.affine import ZERO, broadcast_index, combined
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import Kind
from rtckern.ir.primitives import (
    ARGUMENT,
    ARRAY,
    CONSTANT,
    CONVERT,
    FINAL,
    IOTA,
    KEYS,
    LOOP,
    OPERAND,
    RESHAPE,
    SCATTER,
    STORE,
    Combine,
)
from rtckern.ir.shapes import Shape
from rtckern.ir.types import Dims, Type
from rtckern.transforms.index_space import IndexSpace
from rtckern.util.forking import cached_property
from rtckern.util.integers import divide_up

MOST_REDUCTIONS = 8  # in one stage, so that their accumulators fit in shared memory
_ACCUMULATOR_BYTES = 16  # the room for each
_LONGEST_EPILOGUE = 16  # nodes; the loops have several copies of one
# A value that reads more temporaries is stored. Or each step of an iteration would redo all before.
_MOST_TEMPORARIES_READ = 16


_NONE: frozenset[Source] = frozenset()


class Partition(NamedTuple):
    groups: list[Group]
    sources: dict[Node, Source]
    temporaries: dict[str, Type]


def name_leaves(nodes: Sequence[Node]) -> dict[Node, Source]:
    """The buffers of the operands, in their order, and then of constant arrays and iotas."""
    operands = sorted((it for it in nodes if it.op is OPERAND), key=lambda it: it.attrs["index"])
    others = enumerate((it for it in nodes if it.op in (ARRAY, IOTA)), start=len(operands))
    sources = {node: Source(node.attrs["name"], 0, n) for n, node in enumerate(operands)}
    return sources | {node: Source(f"{node.op.name}[{n}]", 0, n) for n, node in others}


def partition(nodes: Sequence[Node], leaves: Mapping[Node, Source]) -> Partition:
    """`nodes` is the whole graph, in order."""
    partitioner = _Partitioner(nodes, leaves)
    return Partition(list(partitioner.groups()), partitioner.sources, partitioner.temporaries)


class _Partitioner:
    def __init__(self, order: Sequence[Node], leaves: Mapping[Node, Source]) -> None:
        self.sources = dict(leaves)
        self._operands = [it for it in leaves if it.op is OPERAND]
        self.temporaries: dict[str, Type] = {}
        self._jobs: list[tuple[int, Dims, Job]] = []
        self._outputs: list[tuple[int, Dims, Job]] = []  # those that nothing waits for
        self._order = order
        self._nests = Nests(order)
        self._place(order)

    def groups(self) -> Iterator[Group]:
        """Within a level, reductions come first. A scatter or a scan has a group to itself."""
        by_level = sorted([*self._jobs, *self._outputs], key=lambda it: it[0])
        last = {shape: level for level, shape, _ in by_level}
        # An output can share the reads of the last stage of its shape.
        outputs = [(last[shape], shape, job) for _, shape, job in self._outputs]
        waiting: dict[tuple[int, Dims, Shape, Node | None], list[Job]] = defaultdict(list)
        for level, shape, job in (*self._jobs, *outputs):
            waiting[level, shape, job.axes, job.scatter or job.scan].append(job)
        for key in sorted(waiting, key=lambda key: (key[0], not key[2])):
            for jobs in _in_batches(waiting[key]):
                yield Group(*key[:3], tuple(jobs))

    def _place(self, order: Sequence[Node]) -> None:
        reads: dict[Node, frozenset[Source]] = {}  # the temporaries that a value is computed from
        done: set[Node] = set()
        costly: set[Node] = set()  # those of them that take more than a few instructions
        for node in order:
            if node in done:
                continue
            needed = _NONE.union(*[reads[arg] for arg in node.args if arg in reads])
            level = max(source.level for source in needed) if needed else 0
            if node.op.kind is Kind.REDUCTION or node.op is SCATTER:
                chain = self._with_store(node) if node.op is SCATTER else self._with_epilogue(node)
                done.update(chain)
                reads[chain[-1]] = (self._scatter if node.op is SCATTER else self._reduce)(
                    chain, level
                )
            elif node.op.kind is Kind.SCAN:
                reads[node] = self._fill(node, level, node, self._nests.of_rows(node))
            elif node.op is STORE:
                nest = self._nests.of_store(node.args[0], node.type.shape)
                self._fill(node, level, node.args[0], nest)
            elif node.carries or node.op is LOOP:
                reads[node] = needed
            elif node.op is FINAL and (self._fans_out(node) or node in self._awaited):
                reads[node] = self._fill(node, level, node, self._nests.of_temporary(node))
            elif needed or node in self._nests.stored:
                if not (node.op.is_cheap and costly.isdisjoint(node.args)):
                    costly.add(node)
                is_shared = node in self._nests.stored or (node in costly and self._fans_out(node))
                if is_shared or len(needed) > _MOST_TEMPORARIES_READ:
                    costly.discard(node)
                    needed = self._fill(node, level, node, self._nests.of_temporary(node))
                reads[node] = needed

    def _reduce(self, chain: Sequence[Node], level: int) -> frozenset[Source]:
        steps = tuple(it for it in chain if it.op is not STORE)
        nest = self._nests.of_rows(chain[0])
        return self._fill(chain[-1], level, chain[0].args[0], nest, steps)

    def _scatter(self, chain: Sequence[Node], level: int) -> frozenset[Source]:
        """Its buffer first gets what the scatter starts from, unless it holds that already."""
        node, target = chain[0], chain[-1]
        (base, values, _), (buffer, type) = node.args, self._buffer(target, level + 2)
        if not self._is_operand(base, buffer):
            nest = self._nests.of_store(base, type.shape)
            for index in nest.indices:
                job = Job(buffer, type, base, broadcast_index(index, base.type.shape), index)
                self._jobs.append((level, nest.shape, job))
        nest = self._nests.of_scatter(node)
        job = Job(buffer, type, values, nest.indices[0], (ZERO,) * len(type.shape), scatter=node)
        self._jobs.append((level + 1, nest.shape, job))
        return frozenset([Source(buffer, level + 2)])

    def _fill(
        self, target: Node, level: int, value: Node, nest: Nest, chain: tuple[Node, ...] = ()
    ) -> frozenset[Source]:
        """`target` is a store, or else a value to keep in a temporary."""
        buffer, type = self._buffer(target, level + 1)
        for index in nest.indices:
            written = index
            if chain:
                total = chain[0].type.shape
                written = IndexSpace(nest.shape).reshaped(
                    broadcast_index(index, total), total, type.shape
                )
            if "box" in target.attrs and target.op is STORE:
                pairs = zip(written, target.attrs["box"], strict=True)
                written = tuple(combined([(it, span.step)], span.start) for it, span in pairs)
            own = broadcast_index(index, value.type.shape)
            job = Job(buffer, type, value, own, written, nest.axes, chain)
            job = job._replace(scan=target) if target.op.kind is Kind.SCAN else job
            (self._outputs if target.op is STORE else self._jobs).append((level, nest.shape, job))
        return frozenset([Source(buffer, level + 1)])

    def _buffer(self, target: Node, ready: int) -> tuple[str, Type]:
        """A narrow float's temporary is float32, so that no bit depends on it."""
        if target.op is STORE:
            return target.attrs["name"], target.type
        name = f"tmp[{len(self.temporaries)}]"
        self.temporaries[name] = Type(target.type.dtype.widened, target.type.shape)
        self.sources[target] = Source(name, ready, len(self.sources))
        return name, self.temporaries[name]

    def _fans_out(self, node: Node) -> bool:
        """Whether many elements need a value, on their way to outputs alone. To store it for a
        reduction would put that off until a later read."""
        users = [it for it in self._users[node] if it.op is not RESHAPE]
        users = [it for it in users if it.op.kind is not Kind.MOVEMENT]
        is_broadcast = any(it.type.shape != node.type.shape for it in users)
        return is_broadcast and node not in self._reduced and node.op is not KEYS

    @cached_property
    def _reduced(self) -> set[Node]:
        """The values that a reduction needs."""
        return set(toposort(it for it in self._order if it.op.kind is Kind.REDUCTION))

    @cached_property
    def _awaited(self) -> set[Node]:
        """The values of the reductions that a later stage waits for, and may compute again."""
        reductions = (it for it in self._order if it.op.kind is Kind.REDUCTION)
        return set(toposort(it for it in reductions if self._with_epilogue(it)[-1].op is not STORE))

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
            if not (is_unit_reshape(user) or (is_pointwise and is_alone and is_in_shape)):
                break
            chain.append(user)
        return chain

    def _with_store(self, scatter: Node) -> list[Node]:
        """A scatter, and the store whose buffer it can work in, if there is one. An operand will do
        only if the scatter starts from it, and nothing else reads it."""
        store, *others = self._users[scatter]
        is_plain = store.op is STORE and store.type == scatter.type and "box" not in store.attrs
        adds_narrow = scatter.attrs["combine"] is Combine.ADD and scatter.type.dtype.is_narrow
        if others or not is_plain or adds_narrow:
            return [scatter]
        name = store.attrs["name"]
        readers = [self._users[it] for it in self._operands if self._is_operand(it, name)]
        uses = [n for n, it in enumerate(scatter.args) if self._is_operand(it, name)]
        is_safe = not readers or (readers == [{scatter}] and uses == [0])
        return [scatter, store] if is_safe else [scatter]

    @staticmethod
    def _is_operand(node: Node, name: str) -> bool:
        return node.op is OPERAND and node.attrs["name"] == name


def _in_batches(jobs: Sequence[Job]) -> list[list[Job]]:
    batches, used = [list[Job]()], 0
    for job in jobs:
        places = divide_up(job.chain[0].type.dtype.itemsize, _ACCUMULATOR_BYTES) if job.chain else 0
        if used + places > MOST_REDUCTIONS:
            batches, used = [*batches, []], 0
        batches[-1].append(job)
        used += places
    return batches
