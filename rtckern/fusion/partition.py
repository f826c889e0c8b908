"""Cut a lowered graph into groups of stores, each of which could be a stage.

A reduction ends a group, and what needs its result goes in a later one, which computes the rest of
what it needs again from the operands. A value's `level` counts the groups that must end before it
can be had. Work of one level over one shape and the same axes shares a group.

Library calls and pipelines cut the levels into *phases*. Each runs once all the groups of its phase
have, so it never comes between two groups that could fuse.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from rtckern.fusion.budget import can_be_stored
from rtckern.fusion.groups import Call, Group, Source, Store
from rtckern.fusion.in_place import (
    Family,
    changes_nothing,
    choose_in_place,
    find_families,
    is_assignment,
    with_changed_parts,
)
from rtckern.fusion.nests import Nest, Nests, is_unit_reshape
from rtckern.ir.affine import ZERO, IndexMap, broadcast_index, combined
from rtckern.ir.geometry import Box, are_apart, hull_of
from rtckern.ir.node import Node, toposort
from rtckern.ir.op import KEEP_ROWS, Kind
from rtckern.ir.primitives import (
    ARGUMENT,
    ARRAY,
    CONSTANT,
    CONVERT,
    FINAL,
    IOTA,
    KEYS,
    OPERAND,
    RESHAPE,
    ROUTINE,
    STORE,
    UPDATE,
)
from rtckern.ir.shapes import Shape
from rtckern.ir.types import Type
from rtckern.transforms.index_space import IndexSpace
from rtckern.util.forking import cached_property
from rtckern.util.integers import divide_up

MOST_REDUCTIONS = 8  # in one stage, so that their accumulators fit in shared memory
MOST_OUTPUTS = 64
_ACCUMULATOR_BYTES = 16  # the room for each
_LONGEST_EPILOGUE = 16  # nodes; the loops have several copies of one
# A value that reads more temporaries is stored. Or each step of an iteration would redo all before.
_MOST_TEMPORARIES_READ = 16


_LEVELS_IN_PHASE = 1 << 32  # more than any graph has
_NONE: frozenset[Source] = frozenset()


class Phase(NamedTuple):
    groups: list[Group]
    calls: list[Call]


class Partition(NamedTuple):
    phases: list[Phase]
    sources: dict[Node, Source]
    temporaries: dict[str, Type]
    homes: dict[str, str]  # for each version of an array that is updated in place, its buffer


class _Run(NamedTuple):
    """The state of a family after some of its assignments."""

    home: str
    type: Type
    version: str
    level: int  # that of its last write
    hull: Box | None  # holds all that is written at that level


def name_leaves(nodes: Sequence[Node]) -> dict[Node, Source]:
    """Return the buffers of the operands, in their order, and then of constant arrays and iotas."""
    operands = sorted(
        (node for node in nodes if node.op is OPERAND), key=lambda node: node.attrs["index"]
    )
    others = enumerate((node for node in nodes if node.op in (ARRAY, IOTA)), start=len(operands))
    sources = {node: Source(node.attrs["name"], 0, n) for n, node in enumerate(operands)}
    return sources | {node: Source(f"{node.op.name}[{n}]", 0, n) for n, node in others}


def partition(nodes: Sequence[Node], leaves: Mapping[Node, Source]) -> Partition:
    """Cut a whole graph, given in order, into groups."""
    in_place = choose_in_place(nodes)
    order, families, nests = _arrange(nodes, in_place)
    if in_place != (more := in_place | choose_in_place(nodes, nests.stored)):
        order, families, nests = _arrange(nodes, more)
    cutter = _Partitioner(order, leaves, families, nests)
    return Partition(cutter.phases(), cutter.sources, cutter.temporaries, cutter.homes)


def _arrange(nodes: Sequence[Node], in_place: set[Node]) -> tuple[list[Node], list[Family], Nests]:
    if not any(is_assignment(node) or changes_nothing(node) for node in nodes):
        return list(nodes), [], Nests(nodes, [])
    families = find_families(nodes, in_place)
    last_versions = [family.versions[-1] for family in families if family.store]
    order = toposort([*last_versions, *with_changed_parts(nodes, families)])
    return order, families, Nests(order, families)


class _Partitioner:
    def __init__(
        self,
        order: Sequence[Node],
        leaves: Mapping[Node, Source],
        families: Sequence[Family],
        nests: Nests,
    ) -> None:
        self.sources = dict(leaves)
        self.temporaries: dict[str, Type] = {}
        self.homes: dict[str, str] = {}
        self._stores: list[tuple[int, Shape, Store]] = []
        self._outputs: list[tuple[int, Shape, Store]] = []  # those that nothing waits for
        self._calls: dict[str, tuple[int, Call]] = {}  # by first result, with their phases
        self._filled_by_calls: set[str] = set()
        self._order = order
        self._nests = nests
        self._families = {version: family for family in families for version in family.versions}
        self._owners = {family.base: family for family in families if family.owns_base}
        self._runs: dict[Node, _Run] = {}
        self._place(order)

    def phases(self) -> list[Phase]:
        """Return the groups in order. Within a level, reductions come first, and a scatter, a
        scan or a sort has a group to itself."""
        by_level = sorted([*self._stores, *self._outputs], key=lambda entry: entry[0])
        last = {shape: level for level, shape, _ in by_level}
        # An output can share the reads of the last stage of its shape.
        outputs = [(last[shape], shape, store) for _, shape, store in self._outputs]
        waiting: dict[tuple[int, Shape, Shape, Node | None], list[Store]] = defaultdict(list)
        for level, shape, store in (*self._stores, *outputs):
            waiting[level, shape, store.axes, store.scatter or store.scan].append(store)
        phases: dict[int, Phase] = defaultdict(lambda: Phase([], []))
        for key in sorted(waiting, key=lambda key: (key[0], not key[2])):
            for stores in _in_batches(waiting[key]):
                group = Group(*key[1:3], tuple(stores), is_row_program=stores[0].sorts)
                phases[key[0] // _LEVELS_IN_PHASE].groups.append(group)
        for number, call in self._calls.values():
            phases[number].calls.append(call)
        return [phases[number] for number in sorted(phases)]

    def _place(self, order: Sequence[Node]) -> None:
        reads: dict[Node, frozenset[Source]] = {}  # the temporaries that a value is computed from
        done: set[Node] = set()
        costly: set[Node] = set()  # those that need one, and take more than a few instructions
        for node in order:
            if node in done:
                continue
            needed = _NONE.union(*[reads[arg] for arg in node.args if arg in reads])
            level = _level_of(needed)
            if node.op.kind is Kind.REDUCTION:
                chain = self._with_epilogue(node)
                done.update(chain)
                reads[chain[-1]] = self._reduce(chain, level)
            elif node in self._families:
                base_level = _level_of(reads.get(node.args[0], _NONE))
                value_level = max(_level_of(reads.get(arg, _NONE)) for arg in node.args[1:])
                reads[node] = self._assign(node, base_level, value_level)
            elif node in self._owners:
                reads[node] = self._held_by(node, self._start(self._owners[node], level))
            elif node.op.kind in KEEP_ROWS:
                reads[node] = self._fill(node, level, node, self._nests.of_rows(node))
            elif node.op is ROUTINE:
                reads[node] = self._call(node, level // _LEVELS_IN_PHASE)
            elif node.op is STORE:
                if node.attrs["name"] not in self._filled_by_calls:
                    nest = self._nests.of_store(node.args[0], node.type.shape)
                    reads[node] = self._fill(node, level, node.args[0], nest)
            else:
                if needed and not (node.op.is_cheap and costly.isdisjoint(node.args)):
                    costly.add(node)
                is_too_large = len(needed) > _MOST_TEMPORARIES_READ
                if self._is_stored(node, is_too_large, is_costly=node in costly):
                    costly.discard(node)
                    needed = self._fill(node, level, node, self._nests.of_temporary(node))
                reads[node] = needed

    def _is_stored(self, node: Node, is_too_large: bool, *, is_costly: bool) -> bool:
        if not can_be_stored(node):
            return False
        if _unpacks_a_scan(node):
            return True
        if node.op is FINAL and (self._fans_out(node) or node in self._awaited):
            return True
        return is_too_large or node in self._nests.stored or (is_costly and self._fans_out(node))

    def _reduce(self, chain: Sequence[Node], level: int) -> frozenset[Source]:
        steps = tuple(node for node in chain if node.op is not STORE)
        nest = self._nests.of_rows(chain[0])
        return self._fill(chain[-1], level, chain[0].args[0], nest, steps)

    def _call(self, node: Node, phase: int) -> frozenset[Source]:
        call, ready = node.attrs["call"], (phase + 1) * _LEVELS_IN_PHASE
        buffer = call.results[node.attrs["part"]].buffer
        self._calls[call.results[0].buffer] = phase, call
        self._filled_by_calls.add(buffer)
        self.sources[node] = Source(buffer, ready, len(self.sources), node.type.dtype)
        return frozenset([Source(buffer, ready)])

    def _assign(self, node: Node, base_level: int, value_level: int) -> frozenset[Source]:
        """Add the stores of an update or a scatter that runs in place."""
        family, base = self._families[node], node.args[0]
        is_first = node is family.versions[0] and not family.owns_base
        before = self._start(family, base_level) if is_first else self._runs[base]
        box = node.attrs.get("box")
        # A version that nothing else reads needs no name, and no launch to itself.
        is_unread = self._users[base] == {node} and base not in node.args[1:]
        is_unread &= before.version in self.homes
        can_join = is_unread and box and before.hull and are_apart(box, before.hull)
        level = max(value_level, before.level if can_join else before.level + 1)
        hull = hull_of(box, before.hull) if box and before.hull and level == before.level else box
        version = before.version if is_unread else self._new_version(before.home)
        run = before._replace(version=version, level=level, hull=hull)
        if box:
            value = node.args[1]
            nest = self._nests.of_store(value, value.type.shape)
            stores = [
                Store(version, run.type, value, index, _within(box, index), base=before.version)
                for index in nest.indices
            ]
        else:
            nest, origin = self._nests.of_scatter(node), (ZERO,) * len(run.type.shape)
            store = Store(version, run.type, node.args[1], nest.indices[0], origin, scatter=node)
            stores = [store._replace(base=before.version)]
        self._stores += [(level, nest.shape, store) for store in stores]
        return self._held_by(node, run)

    def _held_by(self, node: Node, run: _Run) -> frozenset[Source]:
        self._runs[node] = run
        self.sources[node] = Source(run.version, run.level + 1, len(self.sources), run.type.dtype)
        return frozenset([Source(run.version, run.level + 1)])

    def _start(self, family: Family, level: int) -> _Run:
        """Find a family its buffer, and put there what it starts from."""
        base, first = family.base, family.versions[0]
        if family.store:
            home, type = family.store.attrs["name"], family.store.type
        else:
            home, type = self._new_temporary(first)
        if family.is_loaded:
            return _Run(home, type, home, -1, None)
        version = self._new_version(home)
        if first.attrs.get("fills") and base.op is not UPDATE:  # nothing of the base is left
            return _Run(home, type, version, -1, None)
        nests = self._nests
        nest = nests.of_temporary(base) if family.owns_base else nests.of_store(base, type.shape)
        for index in nest.indices:
            store = Store(version, type, base, broadcast_index(index, base.type.shape), index)
            self._stores.append((level, nest.shape, store))
        return _Run(home, type, version, level, None)

    def _new_version(self, home: str) -> str:
        name = f"version[{len(self.homes)}]"
        self.homes[name] = home
        return name

    def _fill(
        self, target: Node, level: int, value: Node, nest: Nest, chain: tuple[Node, ...] = ()
    ) -> frozenset[Source]:
        """Add the stores that fill a buffer. `target` is a STORE node, or a value to keep in a
        temporary."""
        buffer, type = self._buffer(target, level + 1)
        stores: dict[IndexMap, Store] = {}
        for index in nest.indices:
            written, at = index, broadcast_index(index, value.type.shape)
            if chain:
                total = chain[0].type.shape
                written = IndexSpace(nest.shape).reshaped(
                    broadcast_index(index, total), total, type.shape
                )
            if "box" in target.attrs and target.op is STORE:
                written = _within(target.attrs["box"], written)
            if first := stores.get(written):  # a reduced axis is unrolled
                stores[written] = first._replace(also_at=(*first.also_at, at))
            else:
                scan = target if target.op.kind in KEEP_ROWS else None
                stores[written] = Store(
                    buffer, type, value, at, written, nest.axes, chain, scan=scan
                )
        is_output = target.op is STORE and not target.attrs.get("is_awaited")
        waiting = self._outputs if is_output else self._stores
        waiting += [(level, nest.shape, store) for store in stores.values()]
        return frozenset([Source(buffer, level + 1)])

    def _buffer(self, target: Node, ready: int) -> tuple[str, Type]:
        if target.op is STORE:
            return target.attrs["name"], target.type
        name, type = self._new_temporary(target)
        self.sources[target] = Source(name, ready, len(self.sources), type.dtype)
        return name, type

    def _new_temporary(self, value: Node) -> tuple[str, Type]:
        """Add a temporary. That of a narrow float is float32, so that no bit depends on what is
        stored."""
        name = f"tmp[{len(self.temporaries)}]"
        self.temporaries[name] = Type(value.type.dtype.widened, value.type.shape)
        return name, self.temporaries[name]

    def _fans_out(self, node: Node) -> bool:
        """Tell whether many elements need a value, on their way to outputs alone. To store it for a
        reduction would put that off until a later read."""
        users = [user for user in self._users[node] if user.op is not RESHAPE]
        users = [user for user in users if user.op.kind is not Kind.MOVEMENT]
        is_broadcast = any(user.type.shape != node.type.shape for user in users)
        is_repeated = is_broadcast and not self._nests.is_computed_once(node)
        return is_repeated and node not in self._reduced and node.op is not KEYS

    @cached_property
    def _reduced(self) -> set[Node]:
        """Return the values that a reduction needs."""
        return set(toposort(node for node in self._order if node.op.kind is Kind.REDUCTION))

    @cached_property
    def _awaited(self) -> set[Node]:
        """Return the values of the reductions that a later stage waits for, and may compute
        again."""
        reductions = (node for node in self._order if node.op.kind is Kind.REDUCTION)
        return set(
            toposort(
                reduction
                for reduction in reductions
                if self._with_epilogue(reduction)[-1].op is not STORE
            )
        )

    @cached_property
    def _users(self) -> dict[Node, set[Node]]:
        users = defaultdict(set)
        for node in self._order:
            for arg in node.args:
                users[arg].add(node)
        return users

    @cached_property
    def _uniform(self) -> set[Node]:
        """Return the values that are the same for every element."""
        uniform: set[Node] = set()
        for node in self._order:
            is_scalar = node.op.kind is Kind.POINTWISE or node.op in (ARGUMENT, CONSTANT, CONVERT)
            if is_scalar and uniform.issuperset(node.args):
                uniform.add(node)
        return uniform

    def _with_epilogue(self, reduction: Node) -> list[Node]:
        """Return a reduction, and what follows from it and from scalars alone, up to a store at
        most."""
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


def accumulators_of(store: Store) -> int:
    return divide_up(store.chain[0].type.dtype.itemsize, _ACCUMULATOR_BYTES) if store.chain else 0


def _in_batches(stores: Sequence[Store]) -> list[list[Store]]:
    batches, used = [list[Store]()], 0
    for store in stores:
        places = accumulators_of(store)
        if used + places > MOST_REDUCTIONS or len(batches[-1]) == MOST_OUTPUTS:
            batches.append([])
            used = 0
        batches[-1].append(store)
        used += places
    return batches


def _unpacks_a_scan(node: Node) -> bool:
    """Tell whether it takes a number from a scan's structs. If a later stage needs the scan's
    result, those numbers then go to memory, and not the whole structs."""
    source = node.args[0] if node.args else node
    return source.op.kind is Kind.SCAN and source.type.dtype.kind == "V"


def _level_of(sources: frozenset[Source]) -> int:
    return max(source.level for source in sources) if sources else 0


def _within(box: Box, index: IndexMap) -> IndexMap:
    """Turn an index into a box into one into the whole array."""
    pairs = zip(index, box, strict=True)
    return tuple(combined([(part, span.step)], span.start) for part, span in pairs)
